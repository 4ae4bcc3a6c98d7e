//! The mechanism: one process tree, confined to a [`View`]. It knows nothing of policies.
//!
//! The sandbox's *init* is a process of the hub's own program that has never held a key. It makes
//! the namespaces and mounts while the hub is still talking to the kernel. Then it starts the
//! command, opens its files, enforces its limits, and kills what is left when it or the hub ends.

mod bonds;
mod broker;
mod git_index;
mod init;
mod landlock;
mod mounts;
mod namespaces;
mod seccomp;
mod tree;

use std::ffi::OsString;
use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use paraph_core::Effect;
use parking_lot::Mutex;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions, waitpid};
use serde::{Deserialize, Serialize};

pub(crate) use self::init::be_init;
use crate::Error;
use crate::channel::{Channel, exactly};
use crate::confinement::{Ending, Limits, Means};
use crate::survey::Guard;
use crate::view::View;

/// The name under which the hub's program is init.
pub(crate) const INIT: &str = "paraph-sandbox";
const WITHOUT_NAMESPACES: &str = "--without-namespaces";

/// Inside, the folder that holds the agent's socket and a link to the hub's program.
const HUB_FOLDER: &str = "/dev/paraph";
pub(crate) const PROGRAM_FOLDER: &str = "/dev/paraph/bin";
pub(crate) const TUNNEL: &str = "/dev/paraph/tunnel";
pub(crate) const AGENT_SOCKET: &str = "/dev/paraph/agent.sock";

const GET_NAMESPACES: &str = "Allow unprivileged user namespaces: on Ubuntu, set the \
    sysctl kernel.apparmor_restrict_unprivileged_userns=0; in Docker, add `--security-opt \
    seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`";
const GET_LANDLOCK: &str =
    "Use Linux 5.19 or later, with `landlock` among its security modules (boot option `lsm=`)";
const GET_TRACING: &str = "Set the sysctl kernel.yama.ptrace_scope to 1";

/// A sandbox that is setting itself up, which is best begun early. Dropping it ends it.
pub struct Starting {
    process: Pid,
    channel: Channel,
}

pub(crate) struct Sandbox {
    init: Starting,
    pub means: Means,
    /// Why there are no namespaces, if there are none.
    obstacle: Option<String>,
    pub doors: Option<Doors>,
}

/// The only ways out of the namespaces, all of which lead to the hub.
pub(crate) struct Doors {
    /// On the private loopback.
    pub proxy: TcpListener,
    /// At [`AGENT_SOCKET`].
    pub agent: UnixListener,
    favours: Mutex<Channel>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub cwd: String,
    pub limits: Limits,
    /// A working tree, and the hidden files in it that git may be tracking.
    pub hidden_from_git: Option<(OsString, Vec<OsString>)>,
}

#[derive(Serialize, Deserialize)]
enum Order {
    /// This comes first, and once.
    Show(View),
    OpenTerminal,
    /// With standard input, output and error.
    Start(Box<Launch>),
    Signal(i32),
    Kill(String),
    /// Until the first, no file is allowed.
    Guard(Box<Guard>),
}

/// What the hub asks of init, and waits for, while the command runs.
#[derive(Serialize, Deserialize)]
enum Favour {
    Socket { ipv6: bool },
    Admit(Vec<Effect>),
}

#[derive(Serialize, Deserialize)]
enum Report {
    /// With the [`Doors`], if there are namespaces.
    Ready(Means),
    NoNamespaces(String),
    /// With its master side.
    Terminal,
    Stopped,
    /// Nothing is left running.
    Ended(Ending, Vec<Effect>),
    Failed(String),
}

pub(crate) enum Event {
    Stopped,
    /// With what the broker refused.
    Ended(Ending, Vec<Effect>),
}

impl Starting {
    pub fn new() -> Result<Self, Error> {
        Self::spawn(&[])
    }

    /// Quicker than [`Self::new`], as it copies this process. So call it before any key is read.
    pub fn before_any_key() -> Result<Self, Error> {
        // The folder has two links, and one for each thread.
        if rustix::fs::stat("/proc/self/task").map_err(io::Error::from)?.st_nlink != 3 {
            return Self::new();
        }
        // A heap for each thread costs more to set up than these few threads gain from it.
        #[cfg(target_env = "gnu")]
        // SAFETY: the call takes no pointers, and this is the only thread.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, 1)
        };
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: this is the only thread.
        let process = unsafe { init::fork(theirs.as_fd(), true) }?;
        Ok(Self { process, channel: ours.into() })
    }

    fn spawn(args: &[&str]) -> Result<Self, Error> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0(INIT).args(args).env_clear().process_group(0);
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { process: Pid::from_child(&command.spawn()?), channel: ours.into() })
    }

    /// What it would confine with, and what a command would lack here, if anything.
    pub fn means(self) -> Result<(Means, Option<String>), Error> {
        let sandbox = self.ready()?;
        sandbox.require(false)?;
        Ok((sandbox.means.clone(), sandbox.shortfall()))
    }

    pub(crate) fn ready(self) -> Result<Sandbox, Error> {
        match self.receive()? {
            (Report::Ready(means), files) => {
                let doors = exactly(files).ok().map(|[proxy, agent, favours]| Doors {
                    proxy: proxy.into(),
                    agent: agent.into(),
                    favours: Mutex::new(favours.into()),
                });
                Ok(Sandbox { init: self, means, obstacle: None, doors })
            }
            // That init may be stuck halfway into them, so a fresh one takes over.
            (Report::NoNamespaces(obstacle), _) => {
                let sandbox = Self::spawn(&[WITHOUT_NAMESPACES])?.ready()?;
                Ok(Sandbox { obstacle: Some(obstacle), ..sandbox })
            }
            _ => Err(out_of_turn()),
        }
    }

    fn receive(&self) -> Result<(Report, Vec<OwnedFd>), Error> {
        match self.channel.receive() {
            Ok((Report::Failed(reason), _)) => Err(Error::Confine(reason)),
            Ok(message) => Ok(message),
            Err(error) => Err(Error::Confine(format!("the sandbox went away: {error}"))),
        }
    }
}

impl Drop for Starting {
    fn drop(&mut self) {
        self.channel.close();
        let _ = retry_on_intr(|| waitpid(Some(self.process), WaitOptions::empty()));
    }
}

impl Sandbox {
    /// Refuses where what is left of the mechanisms would give more than the grant, or too little.
    pub fn require(&self, network: bool) -> Result<(), Error> {
        let lacking = match &self.obstacle {
            _ if self.means.landlock < 2 => {
                let what = "this kernel lacks the Landlock that guards the files".into();
                return Err(Error::Unenforceable { what, way_out: GET_LANDLOCK });
            }
            _ if tracing_scope() > if self.means.has_namespaces() { b'2' } else { b'1' } => {
                let what =
                    "no process may read another's memory, so none can judge its paths".into();
                return Err(Error::Unenforceable { what, way_out: GET_TRACING });
            }
            Some(_) if !self.means.landlock_guards_signals() => {
                "only Linux 6.12 or later can keep a command from other processes"
            }
            Some(_) if network => "the network cannot be limited to the granted hosts",
            _ => return Ok(()),
        };
        let obstacle = self.obstacle.as_deref().unwrap_or_default();
        let what = format!("without namespaces ({obstacle}), {lacking}");
        Err(Error::Unenforceable { what, way_out: GET_NAMESPACES })
    }

    /// What a command cannot do here that its grant may allow.
    pub fn shortfall(&self) -> Option<String> {
        Some(format!(
            "there are no namespaces here ({}), so a command has no network, no agent's socket \
             and no /tmp but the folder in TMPDIR. {GET_NAMESPACES}",
            self.obstacle.as_ref()?
        ))
    }

    pub fn show(&self, view: &View) {
        self.order(&Order::Show(view.clone()), &[]);
    }

    /// The master side of a terminal that has a name inside.
    pub fn open_terminal(&self) -> Result<OwnedFd, Error> {
        self.order(&Order::OpenTerminal, &[]);
        let [master] = exactly(self.init.receive()?.1)?;
        Ok(master)
    }

    pub fn start(&self, launch: Launch, streams: [OwnedFd; 3]) {
        self.order(&Order::Start(Box::new(launch)), &streams.each_ref().map(AsFd::as_fd));
    }

    pub fn next_event(&self) -> Result<Event, Error> {
        match self.init.receive()?.0 {
            Report::Stopped => Ok(Event::Stopped),
            Report::Ended(ending, refused) => Ok(Event::Ended(ending, refused)),
            _ => Err(out_of_turn()),
        }
    }

    pub fn signal(&self, signal: Signal) {
        self.order(&Order::Signal(signal.as_raw()), &[]);
    }

    pub fn kill(&self, reason: String) {
        self.order(&Order::Kill(reason), &[]);
    }

    /// From now on this guard too must allow each file.
    pub fn guard(&self, guard: Guard) {
        self.order(&Order::Guard(guard.into()), &[]);
    }

    /// If init has gone, its last report says why.
    fn order(&self, order: &Order, files: &[BorrowedFd]) {
        if self.init.channel.send(order, files).is_err() {
            self.init.channel.close();
        }
    }
}

/// Readable when there is an [`Event`].
impl AsFd for Sandbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.init.channel.as_fd()
    }
}

impl Doors {
    /// A TCP socket, not yet connected, whose loopback is the private one.
    pub fn socket_inside(&self, ipv6: bool) -> io::Result<OwnedFd> {
        let [socket] = exactly(self.ask(&Favour::Socket { ipv6 })?)?;
        Ok(socket)
    }

    /// Lets the command have these very files, which an approver has just signed for, unless a
    /// mask is on them.
    pub fn admit(&self, effects: Vec<Effect>) -> io::Result<()> {
        self.ask(&Favour::Admit(effects)).map(drop)
    }

    fn ask(&self, favour: &Favour) -> io::Result<Vec<OwnedFd>> {
        let channel = self.favours.lock();
        channel.send(favour, &[])?;
        Ok(channel.receive::<()>()?.1)
    }
}

/// The digit of Yama's setting, or 0 without Yama.
fn tracing_scope() -> u8 {
    let setting = std::fs::read("/proc/sys/kernel/yama/ptrace_scope");
    setting.ok().and_then(|text| text.first().copied()).unwrap_or(0)
}

/// If not, Unix sockets in granted folders must be masked.
pub(crate) fn landlock_guards_sockets() -> bool {
    landlock::version() >= 9
}

fn out_of_turn() -> Error {
    Error::Confine("the sandbox spoke out of turn".into())
}

/// Says what was being done when a call failed.
trait Doing<T> {
    fn doing(self, what: impl std::fmt::Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, what: impl std::fmt::Display) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("{what}: {error}"))
        })
    }
}
