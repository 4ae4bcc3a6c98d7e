//! `open`, for a file that is there and for one that is not.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use paraph_core::Access;
use rustix::fs::{self as sys, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::pipe::{SpliceFlags, tee};

use super::listener::{Listener, Reply};
use super::repository::{Finding, Part};
use super::resolve::{Given, MOST_LINKS, Place, Proc, Process, is_proc};
use super::{Errand, Result, errno, memory_file};
use crate::sandbox::mounts::kind_of;
use crate::streams::is_readable;
use crate::survey::ANY_NAME;

/// How often the other end of a named pipe is looked for.
const GLANCE: Duration = Duration::from_millis(2);
/// `ERESTARTSYS`: the system runs the signal's handler, and then repeats or fails the call.
const INTERRUPTED: i32 = 512;

pub(super) enum Opened {
    Now(Reply),
    Later(Pipe),
}

/// A named pipe, whose opening waits for its other end.
pub(super) struct Pipe {
    handle: OwnedFd,
    flags: OFlags,
}

impl Errand<'_> {
    pub(super) fn open(&self, path: Given, flags: OFlags, mode: Mode) -> Result<Opened> {
        if flags.contains(OFlags::TMPFILE) {
            let folder = self.process.find(&path)?;
            self.judge
                .check(Access::Create, &self.process.proc.real_path(&folder)?.join(ANY_NAME))?;
            let create = || sys::openat(&folder, ".", flags | OFlags::CLOEXEC, mode);
            return self.with_umask(create).map(|file| opened(file, flags));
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
            match self.create(&place, flags, mode) {
                Err(Errno::EXIST) if !is_exclusive => {
                    let kind = place.found().map(|it| FileType::from_raw_mode(it.st_mode));
                    linked = (kind == Ok(FileType::Symlink)).then_some(place);
                }
                created => return created.map(|file| opened(file, flags)),
            }
        }
        Err(Errno::LOOP)
    }

    fn create(&self, place: &Place, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        let (judge, Place { folder, name, real }) = (self.judge, place);
        place.require_vacant()?;
        if !judge.is_part_of_new_repository(real) {
            judge.check(Access::Create, real)?;
            if reads(flags) {
                judge.check(Access::Read, real)?;
            }
        }
        let create = |flags: OFlags| {
            let flags = flags | OFlags::EXCL | OFlags::CLOEXEC;
            self.with_umask(|| sys::openat(folder, name, flags, mode))
        };
        let finding = self.arriving_at(place)?;
        match finding.part {
            None => create(flags),
            Some(Part::Pointer) => judge.draft(create(OFlags::CREATE | OFlags::WRONLY)?, real),
            // libgit2 makes the settings empty first. What fills them comes by `rename`.
            Some(Part::Settings) if real.parent().is_some_and(|it| judge.is_new(it)) => {
                create(flags.difference(OFlags::ACCMODE))
            }
            Some(_) => judge.refuse_in_git(real).and(Err(Errno::ACCESS)),
        }
    }

    fn open_existing(&self, handle: OwnedFd, flags: OFlags) -> Result<Opened> {
        let (proc, found) = (self.process.proc, sys::fstat(&handle)?);
        let (kind, real) = (FileType::from_raw_mode(found.st_mode), proc.real_path(&handle)?);
        match kind {
            FileType::Symlink => return Err(Errno::LOOP),
            _ if proc.is_private(&real) => return Err(Errno::ACCESS),
            FileType::Directory => return Ok(opened(proc.reopen(&handle, flags)?, flags)),
            // In a `proc` that is mounted elsewhere, the broker could not tell its own files.
            _ if (writes(flags) || found.st_size == 0 && !real.starts_with("/proc"))
                && is_proc(&handle)? =>
            {
                return Err(Errno::ACCESS);
            }
            _ => {}
        }
        if reads(flags) {
            self.judge.check_file(Access::Read, &real)?;
        }
        let is_device = matches!(kind, FileType::CharacterDevice | FileType::BlockDevice);
        if is_device && reads(flags) && self.gets_no_keys(&real) {
            return Err(Errno::NXIO);
        }
        let mut finding = Finding::default();
        if writes(flags) {
            // Without namespaces, `/dev/stderr` may lead to a terminal that the view does not have.
            if !(real.starts_with("/dev/pts")
                && self.process.terminal().is_ok_and(|own| real == terminal_path(own)))
            {
                self.judge.check_file(Access::Write, &real)?;
            }
            finding = self.part_of(&handle, &real)?;
            // What a terminal does on being opened depends on who opens it.
            if is_device && [OFlags::WRONLY, OFlags::RDWR].contains(&(flags & OFlags::ACCMODE)) {
                return Ok(Opened::Now(Reply::GoAhead));
            }
        }
        match finding.part {
            Some(Part::Pointer) if kind == FileType::RegularFile => {
                // To point it elsewhere is to take its repository away.
                self.judge.check(Access::Delete, &real)?;
                let draft = self.judge.draft(proc.reopen(&handle, OFlags::WRONLY)?, &real)?;
                return Ok(opened(draft, flags));
            }
            Some(_) => self.judge.refuse_in_git(&real)?,
            None => {}
        }
        if let Some(text) = self.judge.text_for(&real) {
            let stand_in = memory_file()?;
            (&stand_in).write_all(text).map_err(errno)?;
            return proc.reopen(&stand_in, flags).map(|file| opened(file, flags));
        }
        if is_device && real == Path::new("/dev/tty") {
            let own = terminal_path(self.process.terminal()?);
            let terminal = sys::open(own, flags | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty());
            return terminal.map(|file| opened(file, flags));
        }
        let waits = !flags.contains(OFlags::NONBLOCK) && flags & OFlags::ACCMODE != OFlags::RDWR;
        if kind == FileType::Fifo && real.is_absolute() && waits {
            return Ok(Opened::Later(Pipe { handle, flags }));
        }
        proc.reopen(&handle, flags).map(|file| opened(file, flags))
    }

    /// Whether it is a terminal that a read would wait on for ever.
    fn gets_no_keys(&self, real: &Path) -> bool {
        self.judge.keyless_terminal.get().is_some_and(|number| {
            match real == Path::new("/dev/tty") {
                true => self.process.terminal() == Ok(*number),
                false => real == terminal_path(*number),
            }
        })
    }
}

impl Pipe {
    /// On a thread of its own, as the call that opens the other end must get its turn.
    pub fn open_aside(
        self,
        listener: &Arc<Listener>,
        proc: &Arc<Proc>,
        notice: libc::seccomp_notif,
    ) {
        let (own, proc, id) = (Arc::clone(listener), Arc::clone(proc), notice.id);
        let spawned = thread::Builder::new().spawn(move || {
            let caller = proc.process(&own, &notice);
            let file = self.open(&proc, || caller.confirm().is_ok() && !has_signal(&caller));
            own.answer(id, file.map(|file| gift(file, self.flags)));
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

fn terminal_path(number: u32) -> PathBuf {
    format!("/dev/pts/{number}").into()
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

fn opened(file: OwnedFd, flags: OFlags) -> Opened {
    Opened::Now(gift(file, flags))
}

fn gift(file: OwnedFd, flags: OFlags) -> Reply {
    Reply::File { file, closes_on_exec: flags.contains(OFlags::CLOEXEC), is_written: writes(flags) }
}

fn reads(flags: OFlags) -> bool {
    flags & OFlags::ACCMODE != OFlags::WRONLY
}

fn writes(flags: OFlags) -> bool {
    flags.intersects(OFlags::ACCMODE | OFlags::TRUNC)
}
