//! Keeps git working when a file that it tracks is hidden.
//!
//! git would take the mask for a change that it cannot read, and `git add -A` would fail. So for
//! the length of the run the index says that the file is unchanged.

use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{mem, thread};

use rustix::fs::{FlockOperation, Mode, OFlags, flock};
use rustix::io::Errno;
use rustix::process::{WaitOptions, waitpid};

use super::bonds::{Bonds, Program};
use crate::environment::USUAL_PATH;

/// Init keeps no other limit while it waits, and a pipe in `.git` would hang git.
const SECONDS: u32 = 10;
const PAUSE: Duration = Duration::from_millis(10);
/// Another git may have the index locked.
const TO_MARK: Duration = Duration::from_millis(50);
/// For another run's turn, which a command can feign; and to take a mark off, since one that is
/// left behind hides the user's changes.
const PATIENCE: Duration = Duration::from_secs(3);

/// It runs confined, since the repository's settings can run programs.
pub(super) struct Git<'a> {
    pub bonds: &'a Bonds,
    pub env: &'a [(String, String)],
    pub worktree: &'a Path,
}

/// The files that one run needs marked.
///
/// Runs that overlap share the marks, and the last takes them off. Each tells the others of its
/// need by a lock on a byte of `.git`, which cannot outlive it.
pub(super) struct Marks {
    paths: Vec<OsString>,
    dot_git: OwnedFd,
}

impl Git<'_> {
    /// Files that the user had marked are left alone. If this fails, git later refuses the hidden
    /// file by name, and stages nothing wrong.
    pub fn mark_unchanged(&self, hidden: &[OsString]) -> Option<Marks> {
        hidden.first()?;
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let dot_git = rustix::fs::open(self.worktree.join(".git"), flags, Mode::empty()).ok()?;
        let mut marks = Marks { paths: vec![], dot_git };
        marks.await_turn();
        let [unmarked, mut marked] = self.list(hidden);
        marked.retain(|path| marks.is_anothers(path));
        if self.update("--assume-unchanged", &unmarked, TO_MARK) {
            marked.extend(unmarked);
        }
        marked.iter().for_each(|path| _ = marks.lock(libc::F_OFD_SETLK, libc::F_RDLCK, path));
        marks.paths = marked;
        let _ = flock(&marks.dot_git, FlockOperation::Unlock);
        Some(marks)
    }

    pub fn unmark(&self, mut marks: Marks) {
        marks.await_turn();
        let mut paths = mem::take(&mut marks.paths);
        paths.retain(|path| !marks.is_anothers(path));
        if !self.update("--no-assume-unchanged", &paths, Duration::ZERO) {
            // One that the command took out of the index fails them all.
            let [_, marked] = self.list(&paths);
            self.update("--no-assume-unchanged", &marked, PATIENCE);
        }
    }

    /// Those of `paths` that are tracked: without a mark, and with one.
    fn list(&self, paths: &[OsString]) -> [Vec<OsString>; 2] {
        let listing = self.run(&["--literal-pathspecs", "ls-files", "-v", "-z"], paths);
        [b"H ", b"h "].map(|tag| {
            let lines = listing.iter().flat_map(|listing| listing.split(|byte| *byte == 0));
            lines
                .filter_map(|line| Some(OsStr::from_bytes(line.strip_prefix(tag)?).into()))
                .collect()
        })
    }

    fn update(&self, flag: &str, paths: &[OsString], within: Duration) -> bool {
        retry(within, || self.run(&["update-index", flag], paths).is_some())
    }

    /// `None` if it fails.
    fn run(&self, args: &[&str], paths: &[OsString]) -> Option<Vec<u8>> {
        if paths.is_empty() {
            return Some(vec![]);
        }
        let git = ["git", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"];
        let words = git.iter().chain(args).chain(&["--"]).map(OsStr::new);
        self.output(words.chain(paths.iter().map(AsRef::as_ref)).collect()).ok()
    }

    fn output(&self, argv: Vec<&OsStr>) -> io::Result<Vec<u8>> {
        let ((mut reader, writer), null) = (io::pipe()?, std::fs::File::open("/dev/null")?);
        let child = self.bonds.spawn(&Program {
            argv,
            env: self.env,
            path: USUAL_PATH,
            cwd: self.worktree,
            streams: [null.as_fd(), writer.as_fd(), null.as_fd()],
            terminal: None,
            seconds: SECONDS,
        })??;
        drop(writer);
        let mut output = vec![];
        reader.read_to_end(&mut output)?;
        let ended = waitpid(Some(child), WaitOptions::empty())?;
        let is_done = ended.is_some_and(|(_, status)| status.exit_status() == Some(0));
        is_done.then_some(output).ok_or(io::ErrorKind::Other.into())
    }
}

impl Marks {
    /// One run at a time reads and changes the marks.
    fn await_turn(&self) {
        let lock = || flock(&self.dot_git, FlockOperation::NonBlockingLockExclusive);
        retry(PATIENCE, || lock() != Err(Errno::WOULDBLOCK));
    }

    fn is_anothers(&self, path: &OsStr) -> bool {
        self.lock(libc::F_OFD_GETLK, libc::F_WRLCK, path) == Some(libc::F_RDLCK)
    }

    /// On the byte that stands for `path`. Returns the kind of lock that the call answers with.
    fn lock(&self, call: libc::c_int, kind: libc::c_int, path: &OsStr) -> Option<libc::c_int> {
        let mut hasher = DefaultHasher::new();
        path.hash(&mut hasher);
        // SAFETY: all zeros is a valid `flock`.
        let mut range: libc::flock = unsafe { mem::zeroed() };
        (range.l_type, range.l_start, range.l_len) = (kind as _, (hasher.finish() >> 2) as _, 1);
        // SAFETY: both calls use one `flock`, which outlives them.
        let result = unsafe { libc::fcntl(self.dot_git.as_raw_fd(), call, &raw mut range) };
        (result == 0).then_some(range.l_type.into())
    }
}

/// Returns whether it succeeded.
fn retry(within: Duration, attempt: impl Fn() -> bool) -> bool {
    let started = Instant::now();
    while !attempt() {
        if started.elapsed() >= within {
            return false;
        }
        thread::sleep(PAUSE);
    }
    true
}
