//! The mechanism: one process tree, confined to a [`View`]. It knows nothing of policies.
//!
//! The hub starts its own program afresh as the sandbox's *init*, so no key is ever in that
//! process. Init makes the namespaces while the hub is still talking to the kernel, then starts
//! the command, enforces its limits, and kills what is left when it or the hub ends.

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
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

pub(crate) use self::init::be_init;
pub(crate) use self::mounts::open as open_without_links;
use crate::Error;
use crate::channel::{Channel, exactly};
use crate::confinement::{Ending, Limits, Means, View};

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
    "Use Linux 5.13 or later, with `landlock` among its security modules (boot option `lsm=`)";

/// A sandbox that is setting itself up, which is best begun early. Dropping it ends it.
pub struct Starting {
    process: Child,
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
    sockets: Mutex<Channel>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub cwd: String,
    pub view: View,
    pub limits: Limits,
    /// A working tree, and the hidden files in it that git may be tracking.
    pub hidden_from_git: Option<(OsString, Vec<OsString>)>,
}

#[derive(Serialize, Deserialize)]
enum Order {
    OpenTerminal,
    /// With standard input, output and error.
    Start(Box<Launch>),
    Signal(i32),
    Kill(String),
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
    Ended(Ending),
    Failed(String),
}

pub(crate) enum Event {
    Stopped,
    Ended(Ending),
}

impl Starting {
    pub fn new() -> Result<Self, Error> {
        Self::spawn(&[])
    }

    fn spawn(args: &[&str]) -> Result<Self, Error> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0(INIT).args(args).env_clear().process_group(0);
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { process: command.spawn()?, channel: ours.into() })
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
                let doors = exactly(files).ok().map(|[proxy, agent, sockets]| Doors {
                    proxy: proxy.into(),
                    agent: agent.into(),
                    sockets: Mutex::new(sockets.into()),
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
        let _ = self.process.wait();
    }
}

impl Sandbox {
    /// Refuses where what is left of the mechanisms would give more than the grant, or too little.
    pub fn require(&self, network: bool) -> Result<(), Error> {
        let lacking = match &self.obstacle {
            _ if self.means.landlock == 0 => {
                let what = "this kernel has no Landlock, which guards the files".into();
                return Err(Error::Unenforceable { what, way_out: GET_LANDLOCK });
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
            "there are no namespaces here ({}), so a command has no network, cannot change a \
             file's mode, and cannot add to a folder that holds a restricted file. {GET_NAMESPACES}",
            self.obstacle.as_ref()?
        ))
    }
    /// The master side of a terminal that has a name inside.
    pub fn open_terminal(&self) -> Result<OwnedFd, Error> {
        self.init.channel.send(&Order::OpenTerminal, &[])?;
        let [master] = exactly(self.init.receive()?.1)?;
        Ok(master)
    }

    pub fn start(&self, launch: Launch, streams: [OwnedFd; 3]) -> Result<(), Error> {
        let streams = streams.each_ref().map(AsFd::as_fd);
        Ok(self.init.channel.send(&Order::Start(Box::new(launch)), &streams)?)
    }

    pub fn next_event(&self) -> Result<Event, Error> {
        match self.init.receive()?.0 {
            Report::Stopped => Ok(Event::Stopped),
            Report::Ended(ending) => Ok(Event::Ended(ending)),
            _ => Err(out_of_turn()),
        }
    }

    /// Like [`Self::kill`], this does nothing once the command has ended.
    pub fn signal(&self, signal: Signal) {
        let _ = self.init.channel.send(&Order::Signal(signal.as_raw()), &[]);
    }

    pub fn kill(&self, reason: String) {
        let _ = self.init.channel.send(&Order::Kill(reason), &[]);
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
        let channel = self.sockets.lock();
        channel.send(&ipv6, &[])?;
        let [socket] = exactly(channel.receive::<()>()?.1)?;
        Ok(socket)
    }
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
