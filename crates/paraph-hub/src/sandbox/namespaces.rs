//! Makes the namespaces.

use std::os::fd::AsRawFd;
use std::{fs, io, mem};

use rustix::net::{AddressFamily, SocketType, socket};
use rustix::process::{getegid, geteuid};
use rustix::thread::{CapabilitySet, UnshareFlags, capabilities, unshare_unsafe};

use super::Doing;
use crate::signals::checked;

/// Returns the names of the namespaces made. The caller's next child is process 1 in them.
pub(super) fn enter() -> io::Result<Vec<String>> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    let mut flags =
        UnshareFlags::NEWNS | UnshareFlags::NEWNET | UnshareFlags::NEWPID | UnshareFlags::NEWIPC;
    // In a user namespace, root would lose sight of who owns its files.
    let privileged =
        capabilities(None)?.effective.contains(CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN);
    flags.set(UnshareFlags::NEWUSER, !privileged);
    // SAFETY: the table of file descriptors, which is what makes this call unsafe, stays shared.
    unsafe { unshare_unsafe(flags) }.doing("making namespaces")?;
    if !privileged {
        fs::write("/proc/self/setgroups", "deny")
            .and_then(|()| fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")))
            .and_then(|()| fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")))
            .doing("mapping the user")?;
    }
    raise_loopback().doing("starting the private loopback")?;
    let names = ["user", "mount", "network", "pid", "ipc"];
    Ok(names.into_iter().skip(privileged.into()).map(Into::into).collect())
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
