//! The system calls that lead around Landlock and the namespaces, and a filter that refuses them.
//! It also hands the calls on files to the broker.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, EACCES,
    ENOSYS, EOPNOTSUPP, EPERM, c_long, sock_filter,
};

use super::broker::{BROKERED, OPENING};
use crate::confinement::Means;
use crate::signals::checked;

/// `AUDIT_ARCH_*`. Calls made through another architecture's table are all refused.
const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xc000_003e)
} else if cfg!(all(target_arch = "aarch64", target_endian = "little")) {
    Some(0xc000_00b7)
} else {
    None
};
/// The first call that is newer than this filter. It, and all above, the x32 table too, are absent.
const UNKNOWN: u32 = 470;
/// `open_tree` up to `fspick`, and `open_tree_attr`, the same on every architecture.
const MOUNT_CALLS: [c_long; 7] = [428, 429, 430, 431, 432, 433, 467];

/// Programs fall back to older calls if these seem not to exist. A filter cannot see what they do,
/// and Landlock rules of a command's own would not bind the broker.
const ABSENT: &[c_long] = &[
    libc::SYS_clone3,
    libc::SYS_io_uring_setup,
    libc::SYS_openat2,
    libc::SYS_landlock_create_ruleset,
];

const REFUSED: &[c_long] = &[
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_keyctl,
    libc::SYS_mount,
    libc::SYS_mount_setattr,
    libc::SYS_open_by_handle_at,
    libc::SYS_perf_event_open,
    libc::SYS_pivot_root,
    libc::SYS_request_key,
    libc::SYS_setns,
    libc::SYS_syslog,
    libc::SYS_umount2,
    libc::SYS_userfaultfd,
];

/// Only a read-only mount governs a file's attributes. Programs take it that it can have none.
const ATTRIBUTES: &[c_long] = &[
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    463, // setxattrat
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    466, // removexattrat
    469, // file_setattr
];

/// Landlock governs neither System V and POSIX messages nor priorities.
const REFUSED_WITHOUT_NAMESPACES: &[c_long] = &[
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    libc::SYS_msgctl,
    libc::SYS_msgget,
    libc::SYS_msgrcv,
    libc::SYS_msgsnd,
    libc::SYS_semctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_shmget,
    libc::SYS_ioprio_set,
    libc::SYS_setpriority,
];

/// No C library of today makes these calls.
#[cfg(target_arch = "x86_64")]
const OLD_FORMS: &[c_long] = &[libc::SYS_futimesat, libc::SYS_utime, libc::SYS_utimes];
#[cfg(not(target_arch = "x86_64"))]
const OLD_FORMS: &[c_long] = &[];

/// Their first argument is a process, and 0 is the caller.
const ONLY_ON_ITSELF: &[c_long] = &[
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
];

/// So many calls are tested one by one.
const FEW: usize = 4;

pub(super) struct Filter(Vec<sock_filter>);

/// For each call that is not simply allowed, the instructions that decide it.
#[derive(Default)]
struct Verdicts(Vec<(u32, Vec<sock_filter>)>);

impl Filter {
    pub fn new(means: &Means) -> io::Result<Self> {
        let architecture = ARCHITECTURE
            .ok_or_else(|| io::Error::other("the hub runs only on x86-64 and 64-bit Arm"))?;
        let head = [
            load(4),
            jump(BPF_JEQ, architecture, 1, 0),
            refuse(ENOSYS),
            load(0),
            jump(BPF_JGE, UNKNOWN, 0, 1),
            refuse(ENOSYS),
        ];
        let Verdicts(mut verdicts) = Verdicts::of(means);
        verdicts.sort_by_key(|(call, _)| *call);
        Ok(Self([&head[..], &search(&verdicts)?].concat()))
    }

    /// Binds this thread, and all that it starts, for good. Returns the broker's end.
    pub fn install(&self) -> io::Result<OwnedFd> {
        let program =
            libc::sock_fprog { len: self.0.len() as _, filter: self.0.as_ptr().cast_mut() };
        // Once the broker has begun a call, a signal must not make its caller repeat it.
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: the call only reads `program` and its instructions, which outlive it. It returns
        // a descriptor that nothing else owns.
        unsafe {
            let made =
                libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program);
            checked(made).map(|listener| OwnedFd::from_raw_fd(listener as _))
        }
    }
}

impl Verdicts {
    fn of(means: &Means) -> Self {
        let mut verdicts = Self::default();
        verdicts.hand_to_broker();
        verdicts.always(&[ABSENT, OLD_FORMS].concat(), ENOSYS);
        verdicts.always(&[REFUSED, &MOUNT_CALLS].concat(), EPERM);
        for call in [libc::SYS_clone, libc::SYS_unshare] {
            let new_user = jump(BPF_JSET, libc::CLONE_NEWUSER as u32, 0, 1);
            verdicts.on(call, &[argument(0), new_user, refuse(EPERM)]);
        }
        let mut requests = vec![libc::TIOCSTI as u32, libc::TIOCLINUX as u32];
        if means.has_namespaces() {
            let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
            verdicts.only(libc::SYS_socket, &[argument(0)], &families, EACCES);
        } else {
            requests.extend([libc::FS_IOC_SETFLAGS as u32, 0x401c_5820]); // and FSSETXATTR
            verdicts.stand_in_for_namespaces();
        }
        let checks = requests.iter().flat_map(|code| [jump(BPF_JEQ, *code, 0, 1), refuse(EPERM)]);
        verdicts.on(libc::SYS_ioctl, &[argument(1)].into_iter().chain(checks).collect::<Vec<_>>());
        verdicts
    }

    fn hand_to_broker(&mut self) {
        let to_broker = statement(BPF_RET, libc::SECCOMP_RET_USER_NOTIF);
        let has = |flags: i32, skip_if_so, skip_if_not| {
            jump(BPF_JSET, flags as u32, skip_if_so, skip_if_not)
        };
        for (call, flags) in OPENING {
            // A mere handle, or a folder to list, gives no file's content.
            let unnamed = libc::O_TMPFILE & !libc::O_DIRECTORY;
            let tests = [
                has(libc::O_PATH, 3, 0),
                has(unnamed | libc::O_CREAT, 1, 0),
                has(libc::O_DIRECTORY, 1, 0),
            ];
            self.on(*call, &[&[argument(*flags)][..], &tests, &[to_broker]].concat());
        }
        self.on_each(&BROKERED.concat(), to_broker);
        // The broker could not read the paths of a process that did this, so it only seems to work.
        let hides = jump(BPF_JEQ, libc::PR_SET_DUMPABLE as u32, 0, 1);
        self.on(libc::SYS_prctl, &[argument(0), hides, refuse(0)]);
        // The broker would wait for the holder of a lease, and the holder for the broker.
        let leases = jump(BPF_JEQ, libc::F_SETLEASE as u32, 0, 1);
        self.on(libc::SYS_fcntl, &[argument(1), leases, refuse(libc::EINVAL)]);
    }

    fn stand_in_for_namespaces(&mut self) {
        self.always(REFUSED_WITHOUT_NAMESPACES, EPERM);
        self.always(ATTRIBUTES, EOPNOTSUPP);
        for call in ONLY_ON_ITSELF {
            self.only(*call, &[argument(0)], &[0], EPERM);
        }
        if super::landlock_guards_sockets() {
            self.only(libc::SYS_socket, &[argument(0)], &[libc::AF_UNIX], EACCES);
        } else {
            self.always(&[libc::SYS_socket], EACCES);
            // One of a pair of datagram sockets can still send to any path.
            let kind = [argument(1), statement(BPF_ALU | BPF_AND, 0xf)];
            let kinds = [libc::SOCK_STREAM, libc::SOCK_SEQPACKET];
            self.only(libc::SYS_socketpair, &kind, &kinds, EACCES);
        }
    }

    fn always(&mut self, calls: &[c_long], error: i32) {
        self.on_each(calls, refuse(error));
    }

    fn on_each(&mut self, calls: &[c_long], verdict: sock_filter) {
        self.0.extend(calls.iter().map(|call| (*call as u32, vec![verdict])));
    }

    fn only(&mut self, call: c_long, fetch: &[sock_filter], values: &[i32], error: i32) {
        let checks = values.iter().flat_map(|value| [jump(BPF_JEQ, *value as u32, 0, 1), allow()]);
        let body: Vec<_> = fetch.iter().copied().chain(checks).chain([refuse(error)]).collect();
        self.on(call, &body);
    }

    /// Runs `body` for one call, and allows it if that does not decide.
    fn on(&mut self, call: c_long, body: &[sock_filter]) {
        self.0.push((call as u32, [body, &[allow()]].concat()));
    }
}

/// By halves: to install a filter, the system runs it once for every call that there is.
fn search(verdicts: &[(u32, Vec<sock_filter>)]) -> io::Result<Vec<sock_filter>> {
    let length = |code: &[sock_filter]| u8::try_from(code.len()).map_err(io::Error::other);
    let mut code = vec![];
    match verdicts.split_at(verdicts.len() / 2) {
        (lower, upper @ [(middle, _), ..]) if verdicts.len() > FEW => {
            let lower = search(lower)?;
            code.push(jump(BPF_JGE, *middle, length(&lower)?, 0));
            code.extend(lower.into_iter().chain(search(upper)?));
        }
        _ => {
            for (call, body) in verdicts {
                code.push(jump(BPF_JEQ, *call, 0, length(body)?));
                code.extend(body);
            }
            code.push(allow());
        }
    }
    Ok(code)
}

/// The low half, which is all that the kernel looks at in an `int`.
fn argument(place: u32) -> sock_filter {
    load(16 + 8 * place)
}

/// From `struct seccomp_data`.
fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn allow() -> sock_filter {
    statement(BPF_RET, libc::SECCOMP_RET_ALLOW)
}

fn refuse(error: i32) -> sock_filter {
    statement(BPF_RET, libc::SECCOMP_RET_ERRNO | error as u32)
}

fn jump(test: u32, k: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt: skip_if_true, jf: skip_if_false, k }
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}
