//! Makes the namespaces.

use std::os::fd::AsRawFd;
use std::{fs, io, mem};

use rustix::net::{AddressFamily, SocketType, socket};
use rustix::process::{Pid, getegid, geteuid};
use rustix::thread::{CapabilitySet, UnshareFlags, capabilities, unshare_unsafe};

use super::Doing;
use crate::signals::checked;

/// A process that has been made the first of its namespace, and has yet to enter the others.
pub(super) struct First {
    /// Its user and group outside, if it has a user namespace.
    mapped: Option<(u32, u32)>,
}

pub(super) enum Forked {
    Parent(Pid),
    Child(io::Result<First>),
}

/// Forks, and if `wanted` and possible, into a new namespace for processes.
///
/// # Safety
///
/// This process must have one thread.
pub(super) unsafe fn fork(wanted: bool) -> io::Result<Forked> {
    // In a user namespace, root would lose sight of who owns its files.
    let privileged =
        capabilities(None)?.effective.contains(CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN);
    let mapped = (!privileged).then(|| (geteuid().as_raw(), getegid().as_raw()));
    let clone = |flags: libc::c_int| {
        let flags = libc::c_long::from(flags | libc::SIGCHLD);
        // SAFETY: with no stack given and no memory shared, this is `fork`. With one thread, the
        // child inherits no lock that is held and no half-made state.
        checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })
    };
    let flags = libc::CLONE_NEWPID | if privileged { 0 } else { libc::CLONE_NEWUSER };
    let tried = if wanted { clone(flags) } else { Err(io::ErrorKind::Unsupported.into()) };
    let (id, first) = match tried.doing("making namespaces") {
        Ok(id) => (id, Ok(First { mapped })),
        Err(obstacle) => (clone(0)?, Err(obstacle)),
    };
    Ok(Pid::from_raw(id as _).map_or(Forked::Child(first), Forked::Parent))
}

impl First {
    /// Returns the names of all the namespaces made.
    pub fn enter(self) -> io::Result<Vec<String>> {
        if let Some((uid, gid)) = self.mapped {
            fs::write("/proc/self/setgroups", "deny")
                .and_then(|()| fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")))
                .and_then(|()| fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")))
                .doing("mapping the user")?;
        }
        let flags = UnshareFlags::NEWNS | UnshareFlags::NEWNET | UnshareFlags::NEWIPC;
        // SAFETY: the table of file descriptors, which is what makes this call unsafe, stays shared.
        unsafe { unshare_unsafe(flags) }.doing("making namespaces")?;
        raise_loopback().doing("starting the private loopback")?;
        let names = ["user", "mount", "network", "pid", "ipc"];
        Ok(names.into_iter().skip(self.mapped.is_none().into()).map(Into::into).collect())
    }
}

fn raise_loopback() -> io::Result<()> {
    let socket = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    let [first, second, ..] = &mut request.ifr_name;
    (*first, *second) = (b'l' as _, b'o' as _);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
    // SAFETY: this request reads one `ifreq`, which outlives the call.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}
