//! The sandbox's first process: it confines the command, and outlives it only to clean up.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags, fcntl_getfl, fstat, minor, open};
use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, SocketType, socket};
use rustix::process::{self as sys, DumpableBehavior, Pid, Signal, WaitOptions};
use rustix::stdio;
use rustix::termios::isatty;

use super::bonds::{Bonds, Program};
use super::broker::Judge;
use super::git_index::Git;
use super::landlock::{self, Rights, Rulesets};
use super::mounts::Root;
use super::namespaces::{self, First, Forked};
use super::{Doing, Favour, Launch, Order, Report, WITHOUT_NAMESPACES, tree};
use crate::channel::{Channel, exactly};
use crate::confinement::{Ending, Means};
use crate::environment::USUAL_PATH;
use crate::signals::{self, Signals};
use crate::view::View;

/// How often memory is measured.
const TICK: Duration = Duration::from_millis(100);

struct Init<'a> {
    hub: &'a Channel,
    means: Means,
    /// Without namespaces there is neither.
    root: Option<Root>,
    favours: Option<Channel>,
}

/// The whole life of a process that the hub has started afresh, with its channel as input.
pub(crate) fn be_init(mut args: impl Iterator<Item = OsString>) -> ! {
    let wants_namespaces = args.next().is_none_or(|arg| arg != WITHOUT_NAMESPACES);
    // SAFETY: this is called before the program starts a thread.
    let _ = unsafe { fork(stdio::stdin(), wants_namespaces) };
    // The hub must see the channel close if the child dies, or was never made.
    let _ = stdio::dup2_stdin(stdio::stdout());
    let _ = sys::wait(WaitOptions::empty());
    process::exit(0);
}

/// Makes init, which talks to the hub over `channel`.
///
/// # Safety
///
/// This process must have one thread.
pub(super) unsafe fn fork(channel: BorrowedFd, wants_namespaces: bool) -> io::Result<Pid> {
    // SAFETY: as this function's own.
    let first = match unsafe { namespaces::fork(wants_namespaces) }? {
        Forked::Parent(child) => return Ok(child),
        Forked::Child(first) => first,
    };
    signals::block_only(&[Signal::HUP, Signal::INT, Signal::TERM, Signal::TTOU]);
    // SAFETY: there is one thread, and it never returns to the owners of descriptors.
    if let Ok(hub) = unsafe { keep_only(channel) } {
        let report = serve(&hub, first, wants_namespaces);
        tree::kill_all();
        let _ = hub.send(&report.unwrap_or_else(|error| Report::Failed(error.to_string())), &[]);
    }
    // SAFETY: it takes no pointers. What the program would do at its exit is the parent's to do.
    unsafe { libc::_exit(0) }
}

/// Closes every other descriptor, and wipes the user's variables.
///
/// # Safety
///
/// Nothing may use either of them afterwards, or meanwhile.
unsafe fn keep_only(channel: BorrowedFd) -> io::Result<Channel> {
    unsafe extern "C" {
        static environ: *const *mut libc::c_char;
    }
    stdio::dup2_stdin(channel)?;
    stdio::dup2_stdout(channel)?;
    stdio::dup2_stderr(channel)?;
    // SAFETY: `environ` is a list of writable C strings that ends with a null.
    unsafe {
        signals::checked(libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0))?;
        for variable in (0..).map(|place| *environ.add(place)).take_while(|it| !it.is_null()) {
            variable.write_bytes(0, libc::strlen(variable));
        }
    }
    stdio::stdin().try_clone_to_owned().map(Channel::from)
}

/// Returns the last word to the hub.
fn serve(hub: &Channel, first: io::Result<First>, wants_namespaces: bool) -> io::Result<Report> {
    sys::setsid()?;
    let namespaces = match first.and_then(First::enter) {
        Err(obstacle) if wants_namespaces => return Ok(Report::NoNamespaces(obstacle.to_string())),
        entered => entered.unwrap_or_default(),
    };
    sys::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let means = Means { landlock: landlock::version(), namespaces };
    let mut init = Init { hub, means: means.clone(), root: None, favours: None };
    if means.has_namespaces() {
        let (root, agent) = match Root::prepare() {
            Ok(prepared) => prepared,
            Err(obstacle) => return Ok(Report::NoNamespaces(obstacle.to_string())),
        };
        let proxy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (ours, theirs) = UnixStream::pair()?;
        hub.send(&Report::Ready(means), &[proxy.as_fd(), agent.as_fd(), theirs.as_fd()])?;
        (init.root, init.favours) = (Some(root), Some(ours.into()));
    } else {
        sys::set_child_subreaper(Some(sys::getpid()))?;
        hub.send(&Report::Ready(means), &[])?;
    }
    let (Order::Show(view), _) = hub.receive()? else { return Err(ErrorKind::InvalidData.into()) };
    let (rules, judge) = init.show(view)?;
    loop {
        match hub.receive()? {
            (Order::OpenTerminal, _) => hub.send(&Report::Terminal, &[init.terminal()?.as_fd()])?,
            (Order::Start(launch), files) => {
                let ending = init.run(&launch, exactly(files)?, rules, &judge)?;
                return Ok(Report::Ended(ending, judge.refused()));
            }
            (Order::Kill(reason), _) => return Ok(Report::Ended(Ending::Killed(reason), vec![])),
            (Order::Guard(guard), _) => judge.add(*guard),
            (Order::Signal(_) | Order::Show(_), _) => {}
        }
    }
}

impl Init<'_> {
    fn show(&mut self, view: View) -> io::Result<(Rulesets, Arc<Judge>)> {
        let mut rules = Rulesets::new()?;
        match &mut self.root {
            Some(root) => root.enter(&view, &mut rules)?,
            None => rules.grant_without_mounts(&view)?,
        }
        Ok((rules, Judge::new(view, self.root.is_some()).into()))
    }

    fn terminal(&self) -> io::Result<OwnedFd> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        match &self.root {
            Some(root) => root.open_terminal(flags),
            None => Ok(open("/dev/ptmx", flags, Mode::empty())?),
        }
    }

    fn run(
        &self,
        launch: &Launch,
        streams: [OwnedFd; 3],
        mut rules: Rulesets,
        judge: &Arc<Judge>,
    ) -> io::Result<Ending> {
        let terminal = streams.iter().find(|stream| isatty(stream));
        if let Some(terminal) = terminal {
            rules.grant(terminal, Rights::Device)?;
            control(terminal, judge).doing("taking the terminal")?;
        }
        sys::chdir(&launch.cwd).doing("entering the working folder")?;
        let bonds = Bonds::new(rules, &self.means, Arc::clone(judge))?;
        let children = Signals::catch(&[Signal::CHILD])?;

        let (worktree, hidden) = launch.hidden_from_git.clone().unwrap_or_default();
        let git = Git { bonds: &bonds, env: &launch.env, worktree: worktree.as_ref() };
        let marks = git.mark_unchanged(&hidden);

        let path = launch.env.iter().rfind(|(name, _)| name == "PATH");
        let spawned = bonds.spawn(&Program {
            argv: launch.argv.iter().map(AsRef::as_ref).collect(),
            env: &launch.env,
            path: path.map_or(USUAL_PATH, |(_, path)| path),
            cwd: launch.cwd.as_ref(),
            streams: streams.each_ref().map(AsFd::as_fd),
            terminal: terminal.map(AsFd::as_fd),
            seconds: 0,
        });
        drop(streams);
        let ending = spawned.and_then(|spawned| match spawned {
            Ok(child) => self.supervise(child, launch, &children, judge),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Ending::NotFound),
            Err(error) => Ok(Ending::NotExecutable(error.to_string())),
        });
        tree::kill_all();
        marks.into_iter().for_each(|marks| git.unmark(marks));
        judge.settle_drafts();
        ending
    }

    fn supervise(
        &self,
        command: Pid,
        launch: &Launch,
        children: &Signals,
        judge: &Judge,
    ) -> io::Result<Ending> {
        let started = Instant::now();
        let timeout = launch.limits.timeout.map_or(Duration::MAX, Into::into);
        let (mut next_tick, mut suspended) = (TICK, false);
        loop {
            let wait = next_tick.min(timeout).saturating_sub(started.elapsed());
            let mut files =
                vec![PollFd::new(self.hub, PollFlags::IN), PollFd::new(children, PollFlags::IN)];
            files.extend(self.favours.iter().map(|favours| PollFd::new(favours, PollFlags::IN)));
            retry_on_intr(|| poll(&mut files, wait.try_into().ok().as_ref()))?;
            let [ordered, child_changed, favour_wanted] =
                [0, 1, 2].map(|n| files.get(n).is_some_and(|file| !file.revents().is_empty()));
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
                Some((Order::Guard(guard), _)) => judge.add(*guard),
                _ => {}
            }
            if favour_wanted {
                self.do_favour(judge)?;
            }
            if started.elapsed() >= timeout {
                return Ok(Ending::OutOfTime);
            }
            if started.elapsed() >= next_tick {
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

    fn do_favour(&self, judge: &Judge) -> io::Result<()> {
        let Some(favours) = &self.favours else { return Ok(()) };
        let socket = match favours.receive()?.0 {
            Favour::Socket { ipv6 } => {
                let family = if ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
                socket(family, SocketType::STREAM, None).ok()
            }
            Favour::Admit(effects) => {
                judge.admit(effects);
                None
            }
        };
        favours.send(&(), socket.as_ref().map(AsFd::as_fd).as_slice())
    }
}

/// Makes it the terminal of this session. One that gets no keys is open only for writing.
fn control(terminal: &OwnedFd, judge: &Judge) -> rustix::io::Result<()> {
    if fcntl_getfl(terminal)?.contains(OFlags::RDWR) {
        return sys::ioctl_tiocsctty(terminal);
    }
    let _ = judge.keyless_terminal.set(minor(fstat(terminal)?.st_rdev));
    let path = format!("/proc/self/fd/{}", terminal.as_raw_fd());
    // Only a reader may take it.
    sys::ioctl_tiocsctty(open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?)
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
