//! The sandbox's first process: it confines the command, and outlives it only to clean up.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, SocketType, socket};
use rustix::process::{self as sys, DumpableBehavior, Pid, Signal, WaitOptions};
use rustix::termios::{isatty, tcsetpgrp};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::landlock::{self, Rights, Ruleset};
use super::mounts::Root;
use super::seccomp::Filter;
use super::{Doing, Launch, Order, Report, WITHOUT_NAMESPACES, git_index, namespaces, tree};
use crate::channel::{Channel, exactly};
use crate::confinement::{Ending, Means};
use crate::signals::{self, Signals};

/// How often memory is measured and masks are checked.
const TICK: Duration = Duration::from_millis(100);
const GIT_SECONDS: u32 = 10;
/// Root keeps its hold on the files that it is shown, and nothing else.
const ROOT_KEEPS: CapabilitySet =
    CapabilitySet::CHOWN.union(CapabilitySet::DAC_OVERRIDE).union(CapabilitySet::FOWNER);

struct Init<'a> {
    hub: &'a Channel,
    means: Means,
    /// Without namespaces there is neither.
    root: Option<Root>,
    sockets: Option<Channel>,
}

/// What a process takes on between `fork` and `exec`.
struct Bonds {
    ruleset: OwnedFd,
    filter: Filter,
}

/// The whole life of the process that the hub starts. It has one thread, and has opened nothing.
pub(crate) fn be_init(mut args: impl Iterator<Item = OsString>) -> ! {
    // SAFETY: nothing in this process owns a descriptor above the standard three yet.
    let closed = unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    signals::block_only(&[Signal::HUP, Signal::INT, Signal::TERM, Signal::TTOU]);
    let entered = match args.next() {
        Some(arg) if arg == WITHOUT_NAMESPACES => Ok(vec![]),
        _ => namespaces::enter(),
    };
    // SAFETY: with one thread, the child inherits no lock that is held and no half-made state.
    if unsafe { libc::fork() } != 0 {
        // The hub must see the channel close if the child dies, or was never made.
        let _ = rustix::stdio::dup2_stdin(rustix::stdio::stdout());
        let _ = sys::wait(WaitOptions::empty());
    } else if let Ok(hub) = io::stdin().as_fd().try_clone_to_owned().map(Channel::from) {
        let report = signals::checked(closed).and_then(|_| serve(&hub, entered));
        tree::kill_all();
        let _ = hub.send(&report.unwrap_or_else(|error| Report::Failed(error.to_string())), &[]);
    }
    process::exit(0);
}

/// Returns the last word to the hub.
fn serve(hub: &Channel, namespaces: io::Result<Vec<String>>) -> io::Result<Report> {
    let means = match namespaces {
        Ok(namespaces) => Means { landlock: landlock::version(), namespaces },
        Err(obstacle) => return Ok(Report::NoNamespaces(obstacle.to_string())),
    };
    sys::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    sys::setsid()?;
    let mut init = Init { hub, means: means.clone(), root: None, sockets: None };
    if means.has_namespaces() {
        let (root, agent) = match Root::prepare() {
            Ok(prepared) => prepared,
            Err(obstacle) => return Ok(Report::NoNamespaces(obstacle.to_string())),
        };
        let proxy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (ours, theirs) = UnixStream::pair()?;
        hub.send(&Report::Ready(means), &[proxy.as_fd(), agent.as_fd(), theirs.as_fd()])?;
        (init.root, init.sockets) = (Some(root), Some(ours.into()));
    } else {
        sys::set_child_subreaper(Some(sys::getpid()))?;
        hub.send(&Report::Ready(means), &[])?;
    }
    loop {
        match hub.receive()? {
            (Order::OpenTerminal, _) => hub.send(&Report::Terminal, &[init.terminal()?.as_fd()])?,
            (Order::Start(launch), files) => {
                return init.run(&launch, exactly(files)?).map(Report::Ended);
            }
            (Order::Kill(reason), _) => return Ok(Report::Ended(Ending::Killed(reason))),
            (Order::Signal(_), _) => {}
        }
    }
}

impl Init<'_> {
    fn terminal(&self) -> io::Result<OwnedFd> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        match &self.root {
            Some(root) => root.open_terminal(flags),
            None => Ok(rustix::fs::open("/dev/ptmx", flags, Mode::empty())?),
        }
    }

    fn run(&mut self, launch: &Launch, streams: [OwnedFd; 3]) -> io::Result<Ending> {
        let terminal = streams.iter().find(|stream| isatty(stream));
        let terminal = terminal.map(OwnedFd::try_clone).transpose()?;
        let mut ruleset = Ruleset::new()?;
        if let Some(terminal) = &terminal {
            ruleset.grant(terminal, Rights::Write)?;
            sys::ioctl_tiocsctty(terminal)?;
        }
        match &mut self.root {
            Some(root) => root.enter(&launch.view, &mut ruleset)?,
            None => ruleset.grant_without_mounts(&launch.view)?,
        }
        sys::chdir(&launch.cwd).doing("entering the working folder")?;
        let bonds =
            Arc::new(Bonds { ruleset: ruleset.finish()?, filter: Filter::new(&self.means)? });
        let children = Signals::catch(&[Signal::CHILD])?;

        let (worktree, hidden) = launch.hidden_from_git.clone().unwrap_or_default();
        let git = || {
            let mut git = confined("git", launch, &bonds, None);
            git.env("PATH", "/usr/local/bin:/usr/bin:/bin").current_dir(&worktree);
            // Init keeps no other limit while it waits, and a pipe in `.git` would hang git.
            // SAFETY: `alarm` takes no pointers, and may be called after `fork`.
            unsafe {
                git.pre_exec(|| {
                    libc::alarm(GIT_SECONDS);
                    Ok(())
                })
            };
            git
        };
        let marked = git_index::mark_unchanged(&git, &hidden);

        let (program, args) = launch.argv.split_first().ok_or(ErrorKind::InvalidInput)?;
        let [input, output, errors] = streams;
        let mut command = confined(program, launch, &bonds, terminal);
        let spawned = command.args(args).stdin(input).stdout(output).stderr(errors).spawn();
        // It holds the streams open.
        drop(command);
        let ending = match spawned {
            Ok(child) => self.supervise(Pid::from_child(&child), launch, &children),
            Err(error) if error.raw_os_error() == Some(libc::ENOTRECOVERABLE) => {
                Err(io::Error::other("Landlock or seccomp refused to bind the command"))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Ending::NotFound),
            Err(error) => Ok(Ending::NotExecutable(error.to_string())),
        };
        tree::kill_all();
        git_index::unmark(&git, &marked);
        ending
    }

    fn supervise(
        &mut self,
        command: Pid,
        launch: &Launch,
        children: &Signals,
    ) -> io::Result<Ending> {
        let started = Instant::now();
        let timeout = launch.limits.timeout.map_or(Duration::MAX, Into::into);
        let mounts = File::open("/proc/self/mountinfo")?;
        let (mut next_tick, mut suspended) = (TICK, false);
        loop {
            let wait = next_tick.min(timeout).saturating_sub(started.elapsed());
            let mut files = vec![
                PollFd::new(self.hub, PollFlags::IN),
                PollFd::new(children, PollFlags::IN),
                PollFd::new(&mounts, PollFlags::PRI),
            ];
            files.extend(self.sockets.iter().map(|sockets| PollFd::new(sockets, PollFlags::IN)));
            retry_on_intr(|| poll(&mut files, wait.try_into().ok().as_ref()))?;
            let [ordered, child_changed, mounts_changed, socket_wanted] =
                [0, 1, 2, 3].map(|n| files.get(n).is_some_and(|file| !file.revents().is_empty()));
            let is_tick = started.elapsed() >= next_tick;

            if let Some(root) = self.root.as_mut().filter(|_| mounts_changed || is_tick) {
                root.repair(&launch.view)?;
            }
            if child_changed {
                children.next()?;
            }
            while let Some((child, status)) =
                sys::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)?
            {
                match (child == command, status.exit_status(), status.terminating_signal()) {
                    (false, ..) => {}
                    (_, Some(status), _) => return Ok(Ending::Exited(status as u8)),
                    (_, _, Some(signal)) => return Ok(Ending::Signalled(signal as u8)),
                    _ if suspended => {}
                    _ => self.hub.send(&Report::Stopped, &[])?,
                }
            }
            // This fails if the hub has died, and then so does the command.
            match ordered.then(|| self.hub.receive()).transpose()? {
                Some((Order::Kill(reason), _)) => return Ok(Ending::Killed(reason)),
                Some((Order::Signal(signal), _)) => pass_on(signal, command, &mut suspended),
                _ => {}
            }
            if socket_wanted {
                self.hand_out_socket()?;
            }
            if started.elapsed() >= timeout {
                return Ok(Ending::OutOfTime);
            }
            if is_tick {
                next_tick = started.elapsed() + TICK;
                if launch.limits.memory.is_some_and(|limit| self.exceeds(limit)) {
                    return Ok(Ending::OutOfMemory);
                }
            }
        }
    }

    fn exceeds(&self, limit: u64) -> bool {
        let scratch = self.root.as_ref().map_or(0, Root::scratch_bytes);
        limit.checked_sub(scratch).is_none_or(tree::uses_more_than)
    }

    fn hand_out_socket(&self) -> io::Result<()> {
        let Some(sockets) = &self.sockets else { return Ok(()) };
        let family = if sockets.receive()?.0 { AddressFamily::INET6 } else { AddressFamily::INET };
        let socket = socket(family, SocketType::STREAM, None).ok();
        sockets.send(&(), socket.as_ref().map(AsFd::as_fd).as_slice())
    }
}

/// Sends a signal where it would have gone had the command been started directly.
fn pass_on(signal: i32, command: Pid, suspended: &mut bool) {
    let _ = match Signal::from_named_raw(signal) {
        // While the hub is stopped it sees no revocation, so nothing may run.
        Some(signal @ (Signal::STOP | Signal::CONT)) => {
            *suspended = signal == Signal::STOP;
            return tree::signal_all(signal);
        }
        Some(signal @ (Signal::INT | Signal::QUIT | Signal::TSTP | Signal::HUP)) => {
            sys::kill_process_group(command, signal)
        }
        Some(signal) => sys::kill_process(command, signal),
        None => Ok(()),
    };
}

fn confined(
    program: &str,
    launch: &Launch,
    bonds: &Arc<Bonds>,
    terminal: Option<OwnedFd>,
) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(launch.env.iter().map(|(name, value)| (name, value)));
    command.process_group(0);
    let bonds = Arc::clone(bonds);
    // Only a number gets from the child to its parent, and `exec` never gives this one.
    let failure = |_| io::Error::from_raw_os_error(libc::ENOTRECOVERABLE);
    // SAFETY: init has one thread, so its child inherits no held lock and may run any code.
    unsafe { command.pre_exec(move || bonds.bind(terminal.as_ref()).map_err(failure)) };
    command
}

impl Bonds {
    fn bind(&self, terminal: Option<&OwnedFd>) -> io::Result<()> {
        if let Some(terminal) = terminal {
            tcsetpgrp(terminal, sys::getpid())?;
        }
        signals::block_only(&[]);
        let mut kept = thread::capabilities(None)?.permitted;
        kept &= if sys::geteuid().is_root() { ROOT_KEEPS } else { CapabilitySet::empty() };
        let inheritable = CapabilitySet::empty();
        thread::set_capabilities(
            None,
            CapabilitySets { effective: kept, permitted: kept, inheritable },
        )?;
        // This also keeps `exec` from giving root its capabilities back.
        thread::set_no_new_privs(true)?;
        landlock::restrict_self(&self.ruleset)?;
        self.filter.install()
    }
}
