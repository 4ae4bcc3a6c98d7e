//! The system calls that the broker carries out, read from a caller's registers and memory.

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, c_long};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, RenameFlags, Timespec, Timestamps, UTIME_NOW};
use rustix::io::Errno;

use super::Result;
use super::resolve::{Given, Process};

const FCHMODAT2: c_long = 452;
/// No file is given these bits. Whoever ran it later, outside, would become the command's user.
pub(super) const SETS_USER: Mode = Mode::SUID.union(Mode::SGID);

/// With the place of the flags among the arguments.
pub(in crate::sandbox) const OPENING: &[(c_long, u32)] = &[
    (libc::SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
];

pub(in crate::sandbox) const BROKERED: &[&[c_long]] = &[
    &[libc::SYS_mkdirat, libc::SYS_mknodat, libc::SYS_symlinkat, libc::SYS_linkat],
    &[RENAMEAT, libc::SYS_renameat2, libc::SYS_unlinkat, libc::SYS_truncate, libc::SYS_utimensat],
    &[libc::SYS_bind],
    &[libc::SYS_fchmod, libc::SYS_fchmodat, FCHMODAT2, libc::SYS_fchown, libc::SYS_fchownat],
    #[cfg(target_arch = "x86_64")]
    &[libc::SYS_creat, libc::SYS_mkdir, libc::SYS_mknod, libc::SYS_symlink, libc::SYS_link],
    #[cfg(target_arch = "x86_64")]
    &[libc::SYS_rename, libc::SYS_unlink, libc::SYS_rmdir],
    #[cfg(target_arch = "x86_64")]
    &[libc::SYS_chmod, libc::SYS_chown, libc::SYS_lchown],
];
const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

pub(super) enum Call {
    Open {
        path: Given,
        flags: OFlags,
        mode: Mode,
    },
    Make {
        path: Given,
        what: New,
    },
    /// With no path, it makes no file.
    Bind {
        socket: i32,
        path: Option<Given>,
    },
    Link {
        from: Given,
        to: Given,
    },
    Rename {
        from: Given,
        to: Given,
        flags: RenameFlags,
    },
    Remove {
        path: Given,
        flags: AtFlags,
    },
    Alter {
        path: Given,
        change: Change,
    },
}

pub(super) enum New {
    Folder(Mode),
    Node(FileType, Mode),
    Symlink(Vec<u8>),
}

pub(super) enum Change {
    Size(u64),
    Mode(Mode),
    /// User and group, where `u32::MAX` leaves one as it is.
    Owner(u32, u32),
    Times(Timestamps),
}

impl Call {
    pub fn read(data: &libc::seccomp_data, process: &Process) -> Result<Self> {
        let (call, [a, b, c, d, e, _]) = newest_form(data.nr.into(), data.args);
        // `AT_EMPTY_PATH` lets an empty path mean the descriptor itself.
        let given = |folder: u64, address: u64, flags: u64| {
            let (text, flags) = (process.text(address)?, flags as i32);
            if text.is_empty() && flags & AT_EMPTY_PATH == 0 {
                return Err(Errno::NOENT);
            }
            Ok(Given { folder: folder as i32, text, follows: flags & AT_SYMLINK_NOFOLLOW == 0 })
        };
        let itself = Given { folder: a as i32, text: vec![], follows: true };
        let mode = |bits: u64| Mode::from_raw_mode(bits as u32) - SETS_USER;
        let owner = |user: u64, group: u64| Change::Owner(user as u32, group as u32);
        let alter = |path, change| Self::Alter { path, change };
        Ok(match call {
            libc::SYS_openat => {
                let flags = OFlags::from_bits_retain(c as u32);
                let path = Given { follows: !flags.contains(OFlags::NOFOLLOW), ..given(a, b, 0)? };
                Self::Open { path, flags, mode: mode(d) }
            }
            libc::SYS_mkdirat => Self::Make { path: given(a, b, 0)?, what: New::Folder(mode(c)) },
            libc::SYS_mknodat => {
                let kind = match c as u32 & libc::S_IFMT {
                    0 => FileType::RegularFile,
                    kind => FileType::from_raw_mode(kind),
                };
                Self::Make { path: given(a, b, 0)?, what: New::Node(kind, mode(c)) }
            }
            libc::SYS_symlinkat => {
                Self::Make { path: given(b, c, 0)?, what: New::Symlink(process.text(a)?) }
            }
            libc::SYS_bind => Self::Bind { socket: a as i32, path: socket_path(process, b, c)? },
            libc::SYS_linkat => {
                let from = Given { follows: e as i32 & AT_SYMLINK_FOLLOW != 0, ..given(a, b, e)? };
                Self::Link { from, to: given(c, d, 0)? }
            }
            libc::SYS_renameat2 => {
                let flags = RenameFlags::from_bits_retain(e as u32);
                Self::Rename { from: given(a, b, 0)?, to: given(c, d, 0)?, flags }
            }
            libc::SYS_unlinkat => {
                Self::Remove { path: given(a, b, 0)?, flags: AtFlags::from_bits_retain(c as u32) }
            }
            libc::SYS_truncate => alter(given(AT_FDCWD as u64, a, 0)?, Change::Size(b)),
            libc::SYS_fchmod => alter(itself, Change::Mode(Mode::from_raw_mode(b as u32))),
            FCHMODAT2 => alter(given(a, b, d)?, Change::Mode(Mode::from_raw_mode(c as u32))),
            libc::SYS_fchown => alter(itself, owner(b, c)),
            libc::SYS_fchownat => alter(given(a, b, e)?, owner(c, d)),
            libc::SYS_utimensat => {
                let path = if b == 0 { itself } else { given(a, b, d)? };
                alter(path, Change::Times(times(process, c)?))
            }
            _ => return Err(Errno::NOSYS),
        })
    }
}

/// The same call in the form that takes folders and flags.
fn newest_form(call: c_long, args: [u64; 6]) -> (c_long, [u64; 6]) {
    let [a, b, c, d, ..] = args;
    match call {
        RENAMEAT => (libc::SYS_renameat2, [a, b, c, d, 0, 0]),
        libc::SYS_fchmodat => (FCHMODAT2, [a, b, c, 0, 0, 0]),
        #[cfg(target_arch = "x86_64")]
        _ => {
            let here = AT_FDCWD as u64;
            let afresh = (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64;
            match call {
                libc::SYS_open => (libc::SYS_openat, [here, a, b, c, 0, 0]),
                libc::SYS_creat => (libc::SYS_openat, [here, a, afresh, b, 0, 0]),
                libc::SYS_mkdir => (libc::SYS_mkdirat, [here, a, b, 0, 0, 0]),
                libc::SYS_mknod => (libc::SYS_mknodat, [here, a, b, c, 0, 0]),
                libc::SYS_symlink => (libc::SYS_symlinkat, [a, here, b, 0, 0, 0]),
                libc::SYS_link => (libc::SYS_linkat, [here, a, here, b, 0, 0]),
                libc::SYS_rename => (libc::SYS_renameat2, [here, a, here, b, 0, 0]),
                libc::SYS_unlink => (libc::SYS_unlinkat, [here, a, 0, 0, 0, 0]),
                libc::SYS_rmdir => {
                    (libc::SYS_unlinkat, [here, a, libc::AT_REMOVEDIR as _, 0, 0, 0])
                }
                libc::SYS_chmod => (FCHMODAT2, [here, a, b, 0, 0, 0]),
                libc::SYS_chown => (libc::SYS_fchownat, [here, a, b, c, 0, 0]),
                libc::SYS_lchown => {
                    (libc::SYS_fchownat, [here, a, b, c, AT_SYMLINK_NOFOLLOW as _, 0])
                }
                _ => (call, args),
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        _ => (call, args),
    }
}

fn socket_path(process: &Process, address: u64, length: u64) -> Result<Option<Given>> {
    let mut bytes = [0; size_of::<libc::sockaddr_un>()];
    let Some(bytes) = bytes.get_mut(..length as u32 as usize) else { return Ok(None) };
    process.read(address, bytes)?;
    let path = bytes.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes());
    let text = path.and_then(|it| it.split(|byte| *byte == 0).next()).filter(|it| !it.is_empty());
    Ok(text.map(|text| Given { folder: AT_FDCWD, text: text.into(), follows: false }))
}

fn times(process: &Process, address: u64) -> Result<Timestamps> {
    let mut words = [0, UTIME_NOW, 0, UTIME_NOW].map(i64::to_ne_bytes);
    if address != 0 {
        process.read(address, words.as_flattened_mut())?;
    }
    let [a, b, c, d] = words.map(i64::from_ne_bytes);
    let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
    Ok(Timestamps { last_access: time(a, b), last_modification: time(c, d) })
}
