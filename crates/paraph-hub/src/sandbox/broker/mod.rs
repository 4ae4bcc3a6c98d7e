//! Opens, makes, moves and removes files for the command, judging each by its real path just then.
//!
//! A mount can guard only what was there at the start, and goes when its file is replaced. So
//! seccomp stops each such call and hands it here. The broker copies the call's arguments once,
//! finds the file as the caller would have, and acts on that very file: nothing that the command
//! changes meanwhile can lead it elsewhere. It has the command's user, root and Landlock rules.

mod call;
mod changes;
mod judge;
mod listener;
mod open;
mod pointer;
mod repository;
mod resolve;

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;

use paraph_core::Salt;
use rustix::fs::{MemfdFlags, Mode, memfd_create};
use rustix::io::Errno;
use rustix::process::{Signal, umask};

use self::call::Call;
pub(super) use self::call::{BROKERED, OPENING};
pub(super) use self::judge::Judge;
use self::listener::{Listener, Reply};
use self::open::Opened;
use self::resolve::{Proc, Process};
use crate::signals::block_only;

type Result<T = ()> = rustix::io::Result<T>;

/// How the names begin that a broker gives files for an instant. No command may use one, or it could
/// put something else in the place of what another run's broker has judged.
const PASSING: &str = ".paraph-passing-";

/// One call that is being carried out.
struct Errand<'a> {
    judge: &'a Judge,
    process: Process<'a>,
}

/// Serves on a thread of its own, until all the processes under `listener` have ended. If that thread
/// fails, so does each call.
pub(super) fn serve(listener: OwnedFd, judge: Arc<Judge>) -> io::Result<()> {
    let (proc, listener) = (Arc::new(Proc::open()?), Arc::new(Listener::new(listener)));
    thread::Builder::new().spawn(move || {
        // A handler that ran here could cut short the handing over of a file. A file that may not
        // grow must fail the call, and not end init.
        block_only(&[Signal::CHILD, Signal::HUP, Signal::INT, Signal::TERM, Signal::XFSZ]);
        while let Some(notice) = listener.next() {
            judge.settle_drafts();
            let errand = Errand { judge: &judge, process: proc.process(&listener, &notice) };
            match errand.run(&notice.data) {
                Ok(Opened::Now(reply)) => listener.answer(notice.id, Ok(reply)),
                Ok(Opened::Later(pipe)) => pipe.open_aside(&listener, &proc, notice),
                Err(error) => listener.answer(notice.id, Err(error)),
            }
        }
    })?;
    Ok(())
}

impl Errand<'_> {
    fn run(&self, data: &libc::seccomp_data) -> Result<Opened> {
        let call = Call::read(data, &self.process)?;
        self.process.confirm()?;
        match call {
            Call::Open { path, flags, mode } => return self.open(path, flags, mode),
            Call::Make { path, what } => self.make(&path, what),
            Call::Bind { socket, path: Some(path) } => self.bind(socket, &path),
            Call::Bind { path: None, .. } => return Ok(Opened::Now(Reply::GoAhead)),
            Call::Link { from, to } => self.link(&from, &to),
            Call::Rename { from, to, flags } => self.rename(&from, &to, flags),
            Call::Remove { path, flags } => self.remove(&path, flags),
            Call::Alter { path, change } => self.alter(&path, change),
        }
        .map(|()| Opened::Now(Reply::Done))
    }

    /// The system applies the mask, as only it knows when a folder's default ACL overrides that.
    fn with_umask<T>(&self, create: impl FnOnce() -> Result<T>) -> Result<T> {
        let mask = self.process.status()?.number("Umask", 8)?;
        let own = umask(Mode::from_raw_mode(mask as u32));
        let created = create();
        umask(own);
        created
    }
}

fn passing_name() -> String {
    format!("{PASSING}{}", Salt::random())
}

fn memory_file() -> Result<File> {
    memfd_create("paraph", MemfdFlags::CLOEXEC).map(File::from)
}

fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
