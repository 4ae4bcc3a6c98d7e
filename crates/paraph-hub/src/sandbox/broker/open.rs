//! `open`, for a file that is there and for one that is not.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use paraph_core::Access;
use rustix::fs::{self as sys, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::pipe::{SpliceFlags, tee};

use super::listener::{Listener, Reply};
use super::resolve::{Given, MOST_LINKS, Place, Proc, Process, is_proc};
use super::{Errand, Result};
use crate::sandbox::mounts::kind_of;
use crate::streams::is_readable;
use crate::survey::ANY_NAME;

/// How often the other end of a named pipe is looked for.
const GLANCE: Duration = Duration::from_millis(2);
/// `ERESTARTSYS`: the system runs the signal's handler, and then repeats or fails the call.
const INTERRUPTED: i32 = 512;

/// A named pipe, whose opening waits for its other end.
pub(super) struct Pipe {
    handle: OwnedFd,
    flags: OFlags,
}

impl Errand<'_> {
    pub(super) fn open(&self, path: Given, flags: OFlags, mode: Mode) -> Result<Reply> {
        let create = |folder: &OwnedFd, name: &Path, flags: OFlags| {
            self.with_umask(|| sys::openat(folder, name, flags | OFlags::CLOEXEC, mode))
        };
        if flags.contains(OFlags::TMPFILE) {
            let folder = self.process.find(&path)?;
            self.judge
                .check(Access::Create, &self.process.proc.real_path(&folder)?.join(ANY_NAME))?;
            return create(&folder, Path::new("."), flags).map(|file| opened(file, flags));
        }
        if flags.contains(OFlags::CREATE) && path.text.ends_with(b"/") {
            return self.process.place(&path).and(Err(Errno::ISDIR));
        }
        let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
        // The one that the last turn found a link at.
        let mut linked: Option<Place> = None;
        for _ in 0..=MOST_LINKS {
            match (!is_exclusive).then(|| self.process.find(&path)) {
                Some(Ok(handle)) => return self.open_existing(handle, flags),
                Some(Err(error)) if error != Errno::NOENT || !flags.contains(OFlags::CREATE) => {
                    return Err(error);
                }
                _ => {}
            }
            let place = match linked.take() {
                Some(link) => {
                    let target = sys::readlinkat(&link.folder, &link.name, vec![])?;
                    self.process.place_from(Some(link.folder), target.as_bytes())?
                }
                None => self.process.place(&path)?,
            };
            let given = self.judge.if_absent(&place, || self.terms_of_creation(&place, flags));
            match given.and_then(|given| create(&place.folder, place.name.as_ref(), given)) {
                Err(Errno::EXIST) if !is_exclusive => {
                    let kind = place.found().map(|it| FileType::from_raw_mode(it.st_mode));
                    linked = (kind == Ok(FileType::Symlink)).then_some(place);
                }
                created => return created.map(|file| opened(file, flags)),
            }
        }
        Err(Errno::LOOP)
    }

    /// The flags to create it with.
    fn terms_of_creation(&self, place: &Place, flags: OFlags) -> Result<OFlags> {
        let flags = flags | OFlags::EXCL;
        if self.judge.is_part_of_new_repository(&place.real) {
            // libgit2 makes the settings empty first. What fills them comes by `rename`.
            let is_settings = place.real.ends_with("config");
            return Ok(if is_settings { flags.difference(OFlags::ACCMODE) } else { flags });
        }
        self.judge.check(Access::Create, &place.real)?;
        if reads(flags) {
            self.judge.check(Access::Read, &place.real)?;
        }
        Ok(flags)
    }

    fn open_existing(&self, handle: OwnedFd, flags: OFlags) -> Result<Reply> {
        let (proc, found) = (self.process.proc, sys::fstat(&handle)?);
        let (kind, real) = (FileType::from_raw_mode(found.st_mode), proc.real_path(&handle)?);
        match kind {
            FileType::Symlink => return Err(Errno::LOOP),
            FileType::Directory => return Ok(opened(proc.reopen(&handle, flags)?, flags)),
            _ if proc.is_private(&real) || writes(flags) && is_proc(&handle)? => {
                return Err(Errno::ACCESS);
            }
            _ => {}
        }
        if reads(flags) {
            self.judge.check_file(Access::Read, &real)?;
        }
        let is_device = matches!(kind, FileType::CharacterDevice | FileType::BlockDevice);
        if writes(flags) {
            self.judge.check_file(Access::Write, &real)?;
            // What a terminal does on being opened depends on who opens it.
            if is_device && [OFlags::WRONLY, OFlags::RDWR].contains(&(flags & OFlags::ACCMODE)) {
                return Ok(Reply::GoAhead);
            }
        }
        if let Some(text) = self.judge.text_for(&real) {
            let stand_in = sys::memfd_create("paraph", sys::MemfdFlags::CLOEXEC)?;
            rustix::io::write(&stand_in, text)?;
            return proc.reopen(&stand_in, flags).map(|file| opened(file, flags));
        }
        if is_device && real == Path::new("/dev/tty") {
            let own = format!("/dev/pts/{}", self.process.terminal()?);
            let terminal = sys::open(own, flags | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty());
            return terminal.map(|file| opened(file, flags));
        }
        let waits = !flags.contains(OFlags::NONBLOCK) && flags & OFlags::ACCMODE != OFlags::RDWR;
        if kind == FileType::Fifo && real.is_absolute() && waits {
            return Ok(Reply::Later(Pipe { handle, flags }));
        }
        proc.reopen(&handle, flags).map(|file| opened(file, flags))
    }
}

impl Pipe {
    /// On a thread of its own, as the call that opens the other end must get its turn.
    pub fn open_aside(
        self,
        listener: &Arc<Listener>,
        proc: &Arc<Proc>,
        notice: &libc::seccomp_notif,
    ) {
        let (own, proc, id, caller) =
            (Arc::clone(listener), Arc::clone(proc), notice.id, notice.pid);
        let spawned = thread::Builder::new().spawn(move || {
            let caller = proc.process(caller);
            let file = self.open(&proc, || own.is_waiting(id) && !has_signal(&caller));
            own.answer(id, file.map(|file| opened(file, self.flags)));
        });
        if spawned.is_err() {
            listener.answer(id, Err(Errno::NOMEM));
        }
    }

    /// It never blocks, so that it can give up when its caller does.
    fn open(&self, proc: &Proc, is_wanted: impl Fn() -> bool) -> Result<OwnedFd> {
        let go_on = || is_wanted().then_some(()).ok_or(Errno::from_raw_os_error(INTERRUPTED));
        let file = loop {
            match proc.reopen(&self.handle, self.flags | OFlags::NONBLOCK) {
                Err(Errno::NXIO) if kind_of(&self.handle)? == FileType::Fifo => go_on()?,
                file => break file?,
            }
            thread::sleep(GLANCE);
        };
        if reads(self.flags) {
            // With no writer this finds the pipe's end, and with a silent one it would wait.
            let (_reader, spare) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
            while tee(&file, &spare, 1, SpliceFlags::NONBLOCK) == Ok(0)
                && !is_readable(&file, GLANCE)
            {
                go_on()?;
            }
        }
        sys::fcntl_setfl(&file, self.flags)?;
        Ok(file)
    }
}

fn has_signal(caller: &Process) -> bool {
    let pending = || {
        let status = caller.status()?;
        // A signal for the whole process goes to its first thread, unless that has it blocked.
        let is_first = status.number("Tgid", 10)? == status.number("Pid", 10)?;
        let shared = if is_first { status.number("ShdPnd", 16)? } else { 0 };
        Result::Ok((status.number("SigPnd", 16)? | shared) & !status.number("SigBlk", 16)?)
    };
    pending().is_ok_and(|signals| signals != 0)
}

fn opened(file: OwnedFd, flags: OFlags) -> Reply {
    Reply::File { file, closes_on_exec: flags.contains(OFlags::CLOEXEC), is_written: writes(flags) }
}

fn reads(flags: OFlags) -> bool {
    flags & OFlags::ACCMODE != OFlags::WRONLY
}

fn writes(flags: OFlags) -> bool {
    flags.intersects(OFlags::ACCMODE | OFlags::TRUNC)
}
