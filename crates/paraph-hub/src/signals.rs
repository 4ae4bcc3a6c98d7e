//! Signals as something to read. A handler, unlike a mask, is not handed down to other programs.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicI32, Ordering};
use std::{mem, ptr};

use rustix::process::Signal;

/// These can be passed on to a command that another process attends.
const TERMINATING: &[Signal] =
    &[Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];
const OF_THE_TERMINAL: &[Signal] = &[Signal::TSTP, Signal::CONT, Signal::WINCH];

/// Where the handler writes each signal's number.
static PIPE: AtomicI32 = AtomicI32::new(-1);

/// A process has one at a time. Dropping it puts the former actions back.
pub(crate) struct Signals {
    reader: PipeReader,
    _writer: PipeWriter,
    former: Vec<(Signal, libc::sigaction)>,
}

impl Signals {
    /// What `run` passes on to its command, or acts on for it.
    pub fn relayed() -> io::Result<Self> {
        Self::catch(&[TERMINATING, OF_THE_TERMINAL].concat())
    }

    pub fn terminating() -> io::Result<Self> {
        Self::catch(TERMINATING)
    }

    /// Leaves alone a signal that is ignored, as under `nohup`.
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        PIPE.store(writer.as_raw_fd(), Ordering::SeqCst);
        let handler = action(note as extern "C" fn(libc::c_int) as libc::sighandler_t);
        let former: Vec<_> = signals.iter().map(|it| (*it, replace(*it, &handler))).collect();
        for (signal, former) in &former {
            if former.sa_sigaction == libc::SIG_IGN && *signal != Signal::CHILD {
                replace(*signal, former);
            }
        }
        Ok(Self { reader, _writer: writer, former })
    }

    pub fn next(&self) -> io::Result<Signal> {
        let mut number = [0];
        (&self.reader).read_exact(&mut number)?;
        Signal::from_named_raw(u8::from_ne_bytes(number).into())
            .ok_or_else(|| io::Error::other("a signal that was not asked for"))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for (signal, former) in &self.former {
            replace(*signal, former);
        }
        PIPE.store(-1, Ordering::SeqCst);
    }
}

/// From now on, SIGBUS ends this process with its cause and `status`. SQLite maps a file into
/// memory, and that signal is how the system says that the file's disk has no room for a change.
pub fn exit_on_bus_error(status: u8) {
    static STATUS: AtomicI32 = AtomicI32::new(1);
    extern "C" fn leave(_: libc::c_int) {
        let words =
            b"paraph: a database's disk is full or failing; make room there, and try again\n";
        // SAFETY: both may be called in a handler, and `write` reads only those bytes.
        unsafe {
            libc::write(libc::STDERR_FILENO, words.as_ptr().cast(), words.len());
            libc::_exit(STATUS.load(Ordering::SeqCst))
        }
    }
    STATUS.store(status.into(), Ordering::SeqCst);
    replace(Signal::BUS, &action(leave as extern "C" fn(libc::c_int) as libc::sighandler_t));
}

/// Takes `signal`'s default action now, though it is caught. A stop returns once continued.
pub(crate) fn suffer(signal: Signal) {
    let former = replace(signal, &action(libc::SIG_DFL));
    // SAFETY: `raise` takes no pointers, and no handler runs.
    unsafe { libc::raise(signal.as_raw()) };
    replace(signal, &former);
}

/// Gives a signal its default action, for good.
pub(crate) fn restore(signal: Signal) {
    replace(signal, &action(libc::SIG_DFL));
}

/// Makes these, and no others, the blocked signals of this thread.
pub(crate) fn block_only(signals: &[Signal]) {
    let mut set = action(libc::SIG_DFL).sa_mask;
    // SAFETY: `set` is initialised, every `Signal` is a valid number, and the old mask may be null.
    unsafe {
        for signal in signals {
            libc::sigaddset(&mut set, signal.as_raw());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &set, ptr::null_mut());
    }
}

/// The result of a C call that returns -1 and sets `errno`.
pub(crate) fn checked<T: From<i8> + PartialEq>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}

extern "C" fn note(signal: libc::c_int) {
    // SAFETY: `write` may be called in a handler and reads one live byte. `errno` is this thread's
    // own, and is left as the interrupted code had it.
    unsafe {
        let errno = *libc::__errno_location();
        libc::write(PIPE.load(Ordering::SeqCst), [signal as u8].as_ptr().cast(), 1);
        *libc::__errno_location() = errno;
    }
}

fn action(handler: libc::sighandler_t) -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, with an empty mask.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    (action.sa_sigaction, action.sa_flags) = (handler, libc::SA_RESTART);
    action
}

fn replace(signal: Signal, new: &libc::sigaction) -> libc::sigaction {
    let mut former = action(libc::SIG_DFL);
    // SAFETY: both point to valid actions, and the handler is this file's or was there before.
    unsafe { libc::sigaction(signal.as_raw(), new, &mut former) };
    former
}
