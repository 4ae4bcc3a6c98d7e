//! What init takes on before it starts a program, and what that program takes on before `exec`.

use std::ffi::{CString, OsStr};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::Arc;

use rustix::process::{Pid, Signal, WaitOptions, chdir, geteuid, getpid, setpgid, waitpid};
use rustix::stdio;
use rustix::termios::tcsetpgrp;
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::Doing;
use super::broker::{self, Judge};
use super::landlock::{self, Rulesets};
use super::seccomp::Filter;
use crate::confinement::Means;
use crate::signals::{self, checked};

/// Root keeps its hold on the files that it is shown, and nothing else.
const ROOT_KEEPS: CapabilitySet =
    CapabilitySet::CHOWN.union(CapabilitySet::DAC_OVERRIDE).union(CapabilitySet::FOWNER);
/// A child's, less what `execvpe` takes for each argument of a script.
const STACK_BYTES: usize = 64 << 10;

pub(super) struct Bonds {
    ruleset: OwnedFd,
    filter: Filter,
    judge: Arc<Judge>,
}

pub(super) struct Program<'a> {
    pub argv: Vec<&'a OsStr>,
    pub env: &'a [(String, String)],
    /// Where it is looked for, if its name has no `/`.
    pub path: &'a str,
    pub cwd: &'a Path,
    pub streams: [BorrowedFd<'a>; 3],
    /// The one that it takes the foreground of.
    pub terminal: Option<BorrowedFd<'a>>,
    /// After so many it is ended, unless that is 0.
    pub seconds: u32,
}

impl Bonds {
    /// Binds init, so that the broker can do nothing for a command that the grant does not allow.
    pub fn new(rules: Rulesets, means: &Means, judge: Arc<Judge>) -> io::Result<Self> {
        let (shared, ruleset) = rules.finish()?;
        // Landlock keeps this from reaching any process but the command's.
        keep_capabilities(CapabilitySet::SYS_PTRACE)?;
        // This also keeps `exec` from giving root its capabilities back.
        thread::set_no_new_privs(true)?;
        landlock::restrict_self(&shared).doing("Landlock")?;
        Ok(Self { ruleset, filter: Filter::new(means)?, judge })
    }

    /// The inner error is the program's own failure to start.
    pub fn spawn(&self, program: &Program) -> io::Result<io::Result<Pid>> {
        let image = match Image::of(program) {
            Ok(image) => image,
            Err(error) => return Ok(Err(error)),
        };
        let (mut listener, mut failure) = (Err(io::ErrorKind::Interrupted.into()), None);
        let child = lend_thread(STACK_BYTES + size_of_val(image.argv.as_slice()), &mut || {
            listener = self.bind(program.terminal);
            if listener.is_ok() {
                failure = Some(program.settle().err().unwrap_or_else(|| image.exec()));
            }
        })?;
        match (listener, failure) {
            (Ok(listener), None) => {
                broker::serve(listener, Arc::clone(&self.judge)).map(|()| Ok(child))
            }
            (listener, failure) => {
                waitpid(Some(child), WaitOptions::empty())?;
                listener.map(|_| failure.map_or(Ok(child), Err))
            }
        }
    }

    /// Returns the broker's end.
    fn bind(&self, terminal: Option<BorrowedFd>) -> io::Result<OwnedFd> {
        setpgid(None, None)?;
        if let Some(terminal) = terminal {
            tcsetpgrp(terminal, getpid())?;
        }
        keep_capabilities(CapabilitySet::empty())?;
        landlock::restrict_self(&self.ruleset).doing("Landlock")?;
        self.filter.install().map_err(|error| match error.kind() {
            io::ErrorKind::ResourceBusy => io::Error::other(
                "another sandbox already takes over this process's system calls, and Linux allows \
                 only one; start paraph outside it",
            ),
            _ => io::Error::other(format!("seccomp: {error}")),
        })
    }
}

impl Program<'_> {
    /// Gives the calling process a table of descriptors of its own, and all else but the program.
    fn settle(&self) -> io::Result<()> {
        let (none, unshare) = (u32::MAX, libc::CLOSE_RANGE_UNSHARE);
        // SAFETY: neither call takes a pointer, and no descriptor is in that range.
        unsafe {
            checked(libc::syscall(libc::SYS_close_range, none, none, unshare))?;
            libc::alarm(self.seconds);
        }
        let [input, output, errors] = self.streams;
        stdio::dup2_stdin(input).and(stdio::dup2_stdout(output)).and(stdio::dup2_stderr(errors))?;
        signals::restore(Signal::PIPE);
        signals::block_only(&[]);
        Ok(chdir(self.cwd)?)
    }
}

/// A program as `exec` takes it.
struct Image {
    files: Vec<CString>,
    /// Each ends with a null, and points into `_texts`.
    argv: Vec<*const libc::c_char>,
    env: Vec<*const libc::c_char>,
    _texts: [Vec<CString>; 2],
}

impl Image {
    fn of(program: &Program) -> io::Result<Self> {
        let name =
            program.argv.first().filter(|it| !it.is_empty()).ok_or(io::ErrorKind::NotFound)?;
        let folders = if name.as_bytes().contains(&b'/') { "" } else { program.path };
        // With a `/` in it, a name is looked for nowhere else.
        let file = |folder| match Path::new(folder).join(name) {
            file if file.as_os_str().as_bytes().contains(&b'/') => file,
            file => Path::new(".").join(file),
        };
        let files = folders.split(':').map(|it| CString::new(file(it).as_os_str().as_bytes()));
        let argv = program.argv.iter().map(|word| CString::new(word.as_bytes()));
        let env = program.env.iter().map(|(name, value)| CString::new(format!("{name}={value}")));
        let texts: [Vec<_>; 2] = [argv.collect::<Result<_, _>>()?, env.collect::<Result<_, _>>()?];
        let [argv, env] = texts
            .each_ref()
            .map(|texts| texts.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect());
        Ok(Self { files: files.collect::<Result<_, _>>()?, argv, env, _texts: texts })
    }

    /// Tries each file, as a shell does.
    fn exec(&self) -> io::Error {
        let mut failure = io::ErrorKind::NotFound.into();
        for file in &self.files {
            // SAFETY: all are C strings that `self` keeps, and both lists end with a null.
            unsafe { libc::execvpe(file.as_ptr(), self.argv.as_ptr(), self.env.as_ptr()) };
            let error = io::Error::last_os_error();
            match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {}
                io::ErrorKind::PermissionDenied => failure = error,
                _ => return error,
            }
        }
        failure
    }
}

/// Runs `work` in a new process that has this one's memory and descriptors, and waits until that
/// starts a program or ends. It is much quicker than `fork`, which copies the memory's tables.
fn lend_thread(stack_bytes: usize, mut work: &mut dyn FnMut()) -> io::Result<Pid> {
    extern "C" fn begin(work: *mut libc::c_void) -> libc::c_int {
        // SAFETY: this is the pointer from below, to a value that its owner is not using.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        1
    }
    let mut stack = Box::<[u128]>::new_uninit_slice(stack_bytes.div_ceil(size_of::<u128>()));
    let top: *mut MaybeUninit<u128> = stack.as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES | libc::SIGCHLD;
    // SAFETY: this thread stands still while the child uses the stack, `work` and what is local to
    // the thread. So to the other threads, the child is this one.
    let child = checked(unsafe { libc::clone(begin, top.cast(), flags, (&raw mut work).cast()) })?;
    Ok(Pid::from_raw(child).ok_or(io::ErrorKind::InvalidData)?)
}

/// Drops all but these, and for root [`ROOT_KEEPS`].
fn keep_capabilities(more: CapabilitySet) -> io::Result<()> {
    let usual = if geteuid().is_root() { ROOT_KEEPS } else { CapabilitySet::empty() };
    let kept = thread::capabilities(None)?.permitted & (usual | more);
    let inheritable = CapabilitySet::empty();
    Ok(thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable },
    )?)
}
