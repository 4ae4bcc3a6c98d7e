//! Finds the file that a path means to the process that gave it.
//!
//! The system does most of it. Links are followed here, since `/proc/self` would otherwise be the
//! broker.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self as sys, AtFlags, CWD, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, Stat};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::listener::Listener;
use super::{Result, errno};
use crate::signals::checked;

/// The system's own limits.
pub(super) const MOST_LINKS: usize = 40;
const PATH_BYTES: usize = 4096;
/// No page is smaller, so a read that stays within one of these cannot fail halfway.
const BLOCK: usize = 512;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// All that a command may read of the broker's own process, as `ps` does.
const PUBLIC: [&str; 6] = ["cgroup", "cmdline", "comm", "stat", "statm", "status"];

pub(super) struct Proc {
    top: OwnedFd,
    /// In here, the name of a descriptor leads to its very file.
    pub own_files: OwnedFd,
}

/// A thread of the command's.
pub(super) struct Process<'a> {
    pub proc: &'a Proc,
    id: u32,
    listener: &'a Listener,
    /// The call that it is waiting in.
    call: u64,
}

/// A path as a call has it.
pub(super) struct Given {
    /// The caller's descriptor for where it starts, or `AT_FDCWD`.
    pub folder: i32,
    pub text: Vec<u8>,
    /// Whether a link at its end is followed.
    pub follows: bool,
}

/// A name in a folder. It need not exist.
pub(super) struct Place {
    pub folder: OwnedFd,
    /// With any `/` at its end, which tells the system to expect a folder.
    pub name: OsString,
    pub real: PathBuf,
}

pub(super) struct Status(String);

impl Proc {
    pub fn open() -> Result<Self> {
        let top = sys::open("/proc", HANDLE, Mode::empty())?;
        Ok(Self { own_files: sys::openat(&top, "self/fd", HANDLE, Mode::empty())?, top })
    }

    pub fn process<'a>(
        &'a self,
        listener: &'a Listener,
        notice: &libc::seccomp_notif,
    ) -> Process<'a> {
        Process { proc: self, id: notice.pid, listener, call: notice.id }
    }

    /// Where a file is now, or last was. A pipe or socket has a name that is no path.
    pub fn real_path(&self, file: impl AsFd) -> Result<PathBuf> {
        let path = sys::readlinkat(&self.own_files, name_of(file), vec![])?.into_bytes();
        Ok(OsString::from_vec(path).into())
    }

    pub fn reopen(&self, file: impl AsFd, flags: OFlags) -> Result<OwnedFd> {
        let flags = flags.difference(OFlags::NOFOLLOW) | OFlags::CLOEXEC | OFlags::NOCTTY;
        sys::openat(&self.own_files, name_of(file), flags, Mode::empty())
    }

    /// A process may see all of itself, so the broker must not look at its own for another.
    pub fn is_private(&self, real: &Path) -> bool {
        let process = real.strip_prefix("/proc").ok().and_then(|below| below.iter().next());
        let is_own = |process| {
            sys::statat(&self.top, Path::new("self/task").join(process), AtFlags::empty()).is_ok()
        };
        process.is_some_and(is_own) && !PUBLIC.iter().any(|name| real.ends_with(name))
    }
}

impl Process<'_> {
    /// Follows each use of its id, which passes to another thread once this one is killed.
    pub fn confirm(&self) -> Result {
        self.listener.is_waiting(self.call).then_some(()).ok_or(Errno::SRCH)
    }

    /// Its very open file, which no name in `/proc` leads to if it is a socket.
    pub fn file(&self, number: i32) -> Result<OwnedFd> {
        let group = Pid::from_raw(self.status()?.number("Tgid", 10)? as _).ok_or(Errno::SRCH)?;
        let group = pidfd_open(group, PidfdFlags::empty())?;
        self.confirm()?;
        pidfd_getfd(group, number, PidfdGetfdFlags::empty())
    }

    pub fn read(&self, address: u64, into: &mut [u8]) -> Result {
        let ours = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let theirs = libc::iovec { iov_base: address as _, iov_len: into.len() };
        // SAFETY: the call writes at most `into.len()` bytes to `into`, and only reads the other's.
        let count = unsafe { libc::process_vm_readv(self.id as _, &ours, 1, &theirs, 1, 0) };
        (checked(count).map_err(errno)? as usize == into.len()).then_some(()).ok_or(Errno::FAULT)
    }

    pub fn text(&self, mut address: u64) -> Result<Vec<u8>> {
        let mut text = vec![];
        while text.len() < PATH_BYTES {
            let (start, count) = (text.len(), BLOCK - address as usize % BLOCK);
            text.resize(start + count, 0);
            self.read(address, text.split_at_mut(start).1)?;
            if let Some(end) = memchr::memchr(0, &text) {
                text.truncate(end);
                return Ok(text);
            }
            address = address.wrapping_add(count as u64);
        }
        Err(Errno::NAMETOOLONG)
    }

    pub fn status(&self) -> Result<Status> {
        self.report("status").map(Status)
    }

    /// The number of its controlling terminal under `/dev/pts`.
    pub fn terminal(&self) -> Result<u32> {
        let line = self.report("stat")?;
        let field = line.rsplit(')').next().and_then(|rest| rest.split_whitespace().nth(4));
        let device = field.and_then(|it| it.parse().ok()).filter(|device| *device != 0);
        device.map(sys::minor).ok_or(Errno::NXIO)
    }

    /// A handle, good for nothing but naming the file.
    pub fn find(&self, path: &Given) -> Result<OwnedFd> {
        self.walk(self.start(path)?, path.text.clone(), path.follows)
    }

    pub fn place(&self, path: &Given) -> Result<Place> {
        self.place_from(self.start(path)?, &path.text)
    }

    pub fn place_from(&self, start: Option<OwnedFd>, text: &[u8]) -> Result<Place> {
        let end = text.iter().rposition(|byte| *byte != b'/').unwrap_or(text.len());
        let cut = text.iter().take(end).rposition(|byte| *byte == b'/').map_or(0, |at| at + 1);
        let (above, name) = text.split_at(cut);
        let name = OsStr::from_bytes(if name.is_empty() { b"." } else { name }).to_owned();
        let folder = self.walk(start, above.to_vec(), true)?;
        let mut real = self.proc.real_path(&folder)?;
        real.extend(Path::new(&name).file_name());
        Ok(Place { folder, name, real })
    }

    /// `None` for a path from the root, which caller and broker share.
    fn start(&self, path: &Given) -> Result<Option<OwnedFd>> {
        let link = match path.folder {
            _ if path.text.starts_with(b"/") => return Ok(None),
            libc::AT_FDCWD => format!("{}/cwd", self.id),
            number => format!("{}/fd/{number}", self.id),
        };
        match sys::openat(&self.proc.top, link, HANDLE, Mode::empty()) {
            Err(Errno::NOENT) => Err(Errno::BADF),
            opened => self.confirm().and(opened.map(Some)),
        }
    }

    fn walk(&self, mut at: Option<OwnedFd>, mut path: Vec<u8>, follows: bool) -> Result<OwnedFd> {
        for _ in 0..=MOST_LINKS {
            if path.is_empty() {
                return at.ok_or(Errno::NOENT);
            }
            let start = at.as_ref().map_or(CWD, AsFd::as_fd);
            let flags = if follows { HANDLE } else { HANDLE | OFlags::NOFOLLOW };
            match without_links(start, &path, flags) {
                Err(Errno::LOOP) => {}
                found => return found,
            }
            // If there is none, it has just been replaced.
            let Some(link) = first_link(start, &path)? else { continue };
            let folder = without_links(start, &[link.above, b"."].concat(), HANDLE)?;
            let (next, target) = match is_proc(&folder)? {
                true => self.follow_in_proc(folder, link.name, link.target)?,
                false => (folder, link.target),
            };
            let here: &[u8] = if target.is_empty() && !link.rest.is_empty() { b"." } else { b"" };
            (at, path) = (Some(next), [&target, here, link.rest].concat());
        }
        Err(Errno::LOOP)
    }

    /// Where to go on from, and with what path.
    fn follow_in_proc(
        &self,
        folder: OwnedFd,
        name: &[u8],
        target: Vec<u8>,
    ) -> Result<(OwnedFd, Vec<u8>)> {
        let real = self.proc.real_path(&folder)?;
        let group = || self.status()?.number("Tgid", 10);
        let target = match name {
            _ if !real.starts_with("/proc") || self.proc.is_private(&real) => {
                return Err(Errno::ACCESS);
            }
            b"self" => group()?.to_string().into(),
            b"thread-self" => format!("{}/task/{}", group()?, self.id).into(),
            _ if real == Path::new("/proc") => target,
            // These lead to an open file itself, whatever their text says.
            _ => return Ok((sys::openat(&folder, name, HANDLE, Mode::empty())?, vec![])),
        };
        Ok((folder, target))
    }

    fn report(&self, name: &str) -> Result<String> {
        let (path, flags) = (format!("{}/{name}", self.id), OFlags::RDONLY | OFlags::CLOEXEC);
        let file = sys::openat(&self.proc.top, path, flags, Mode::empty())?;
        self.confirm()?;
        let mut text = Vec::with_capacity(8 << 10);
        rustix::io::read(file, rustix::buffer::spare_capacity(&mut text))?;
        Ok(String::from_utf8_lossy(&text).into())
    }
}

impl Place {
    /// That a name is taken comes before any refusal, as `mkdir -p` needs.
    pub fn require_vacant(&self) -> Result {
        if self.found().is_ok() { Err(Errno::EXIST) } else { Ok(()) }
    }

    /// What is there. A link is not followed.
    pub fn found(&self) -> Result<Stat> {
        let name = Path::new(&self.name).file_name().unwrap_or(&self.name);
        sys::statat(&self.folder, name, AtFlags::SYMLINK_NOFOLLOW)
    }
}

impl Status {
    pub fn number(&self, field: &str, radix: u32) -> Result<u64> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.and_then(|value| u64::from_str_radix(value.trim(), radix).ok()).ok_or(Errno::SRCH)
    }
}

/// A path, cut around one of its segments.
struct Link<'a> {
    above: &'a [u8],
    name: &'a [u8],
    rest: &'a [u8],
    target: Vec<u8>,
}

fn first_link(start: impl AsFd, path: &[u8]) -> Result<Option<Link<'_>>> {
    let mut begin = 0;
    for name in path.split(|byte| *byte == b'/') {
        let (through, rest) = path.split_at(begin + name.len());
        match sys::readlinkat(&start, through, vec![]) {
            _ if name.is_empty() => {}
            Err(Errno::INVAL) => {}
            target => {
                let (above, target) = (path.split_at(begin).0, target?.into_bytes());
                return Ok(Some(Link { above, name, rest, target }));
            }
        }
        begin += name.len() + 1;
    }
    Ok(None)
}

fn without_links(start: impl AsFd, path: &[u8], flags: OFlags) -> Result<OwnedFd> {
    sys::openat2(start, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

pub(super) fn is_proc(file: impl AsFd) -> Result<bool> {
    Ok(sys::fstatfs(file)?.f_type == PROC_SUPER_MAGIC)
}

/// Its name in [`Proc::own_files`].
pub(super) fn name_of(file: impl AsFd) -> String {
    file.as_fd().as_raw_fd().to_string()
}
