//! The system's end of the broker: stopped calls come in, and their results go back.

use std::mem;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::{Result, errno};
use crate::signals::checked;

/// `SECCOMP_IOCTL_NOTIF_SET_FLAGS`.
const SET_FLAGS: libc::Ioctl = 0x4008_2104;
/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`: caller and broker take turns on one processor.
const TAKE_TURNS: libc::c_ulong = 1;

pub(super) struct Listener(OwnedFd);

pub(super) enum Reply {
    Done,
    File {
        file: OwnedFd,
        closes_on_exec: bool,
        is_written: bool,
    },
    /// The caller makes the call itself. It can change the path first, so this is only for calls
    /// that its own Landlock rules would refuse on any file but a device.
    GoAhead,
}

impl Listener {
    pub fn new(listener: OwnedFd) -> Self {
        // SAFETY: this request takes a number. Before Linux 6.6 it fails, and calls are just slower.
        unsafe { libc::ioctl(listener.as_raw_fd(), SET_FLAGS, TAKE_TURNS) };
        Self(listener)
    }

    /// `None` once no process is left to call.
    pub fn next(&self) -> Option<libc::seccomp_notif> {
        loop {
            // SAFETY: all zeros is a valid `seccomp_notif`, and the one that the system wants.
            let mut notice: libc::seccomp_notif = unsafe { mem::zeroed() };
            match self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice) {
                Ok(_) => return Some(notice),
                Err(Errno::NOENT | Errno::INTR) if !self.is_deserted() => {}
                Err(_) => return None,
            }
        }
    }

    /// A caller that has been killed meanwhile needs no answer.
    pub fn answer(&self, id: u64, reply: Result<Reply>) {
        let (val, error, flags) = match reply {
            Ok(Reply::Done) => (0, 0, 0),
            Ok(Reply::GoAhead) => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Ok(Reply::File { file, closes_on_exec, is_written }) => {
                let mut gift = libc::seccomp_notif_addfd {
                    id,
                    // A program cannot be started while the broker too has it open for writing, so
                    // a writer goes on only once this copy is closed.
                    flags: if is_written { 0 } else { libc::SECCOMP_ADDFD_FLAG_SEND as u32 },
                    srcfd: file.as_raw_fd() as u32,
                    newfd: 0,
                    newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
                };
                match self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut gift) {
                    Ok(_) if !is_written => return,
                    Ok(number) => (number.into(), 0, 0),
                    Err(error) => (0, -error.raw_os_error(), 0),
                }
            }
            Err(error) => (0, -error.raw_os_error(), 0),
        };
        let mut response = libc::seccomp_notif_resp { id, val, error, flags };
        let _ = self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
    }

    pub fn is_waiting(&self, mut id: u64) -> bool {
        self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id).is_ok()
    }

    fn is_deserted(&self) -> bool {
        let mut files = [PollFd::new(&self.0, PollFlags::IN)];
        let _ = poll(&mut files, Some(&Timespec::default()));
        files.iter().any(|file| file.revents().contains(PollFlags::HUP))
    }

    fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<i32> {
        // SAFETY: each caller above passes the type that its request reads or writes.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut *argument) })
            .map_err(errno)
    }
}
