//! What a process takes on between `fork` and `exec`, and init before that.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Arc;

use rustix::process::{geteuid, getpid};
use rustix::termios::tcsetpgrp;
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::Doing;
use super::broker::{self, Judge};
use super::landlock::{self, Rulesets};
use super::seccomp::Filter;
use crate::channel::{Channel, exactly};
use crate::confinement::Means;
use crate::signals;

/// Root keeps its hold on the files that it is shown, and nothing else.
const ROOT_KEEPS: CapabilitySet =
    CapabilitySet::CHOWN.union(CapabilitySet::DAC_OVERRIDE).union(CapabilitySet::FOWNER);

/// Only a number gets from a child to the caller of `spawn`, and `exec` never gives this one.
const UNBOUND: i32 = libc::ENOTRECOVERABLE;

pub(super) struct Bonds {
    ruleset: OwnedFd,
    filter: Filter,
    judge: Arc<Judge>,
}

impl Bonds {
    /// Binds init, so that the broker can do nothing for a command that the grant does not allow.
    pub fn new(rules: Rulesets, means: &Means, judge: Arc<Judge>) -> io::Result<Arc<Self>> {
        let (shared, ruleset) = rules.finish()?;
        // Landlock keeps this from reaching any process but the command's.
        keep_capabilities(CapabilitySet::SYS_PTRACE)?;
        // This also keeps `exec` from giving root its capabilities back.
        thread::set_no_new_privs(true)?;
        landlock::restrict_self(&shared).doing("Landlock")?;
        Ok(Self { ruleset, filter: Filter::new(means)?, judge }.into())
    }

    /// The inner error is the program's own failure to start.
    pub fn spawn(
        self: &Arc<Self>,
        mut command: Command,
        terminal: Option<OwnedFd>,
    ) -> io::Result<io::Result<Child>> {
        let (ours, theirs) = UnixStream::pair()?;
        let (bonds, to_init) = (Arc::clone(self), Channel::from(theirs));
        let listener = move || match Channel::from(ours).receive::<Option<String>>()? {
            (Some(reason), _) => Err(io::Error::other(reason)),
            (None, files) => exactly(files).map(|[listener]| listener),
        };
        let broker = broker::serve(listener, Arc::clone(&self.judge))?;
        let bind = move || {
            let sent = match bonds.bind(terminal.as_ref()) {
                Ok(listener) => to_init.send(&None::<String>, &[listener.as_fd()]),
                Err(error) => to_init.send(&Some(error.to_string()), &[]).and(Err(error)),
            };
            sent.map_err(|_| io::Error::from_raw_os_error(UNBOUND))
        };
        // SAFETY: of the locks that the broker could be holding, this takes only the allocator's,
        // which `fork` leaves free.
        let spawned = unsafe { command.process_group(0).pre_exec(bind) }.spawn();
        // It holds the streams, and the other end of the channel, open.
        drop(command);
        match spawned {
            Err(error) if error.raw_os_error() == Some(UNBOUND) => {
                Err(broker.join().ok().and_then(Result::err).unwrap_or(error))
            }
            spawned => Ok(spawned),
        }
    }

    fn bind(&self, terminal: Option<&OwnedFd>) -> io::Result<OwnedFd> {
        if let Some(terminal) = terminal {
            tcsetpgrp(terminal, getpid())?;
        }
        signals::block_only(&[]);
        keep_capabilities(CapabilitySet::empty())?;
        landlock::restrict_self(&self.ruleset).doing("Landlock")?;
        self.filter.install().map_err(|error| match error.kind() {
            io::ErrorKind::ResourceBusy => io::Error::other(
                "another sandbox already takes over this process's system calls, and Linux allows \
                 only one; start paraph outside it",
            ),
            _ => io::Error::other(format!("seccomp: {error}")),
        })
    }
}

/// Drops all but these, and for root [`ROOT_KEEPS`].
fn keep_capabilities(more: CapabilitySet) -> io::Result<()> {
    let usual = if geteuid().is_root() { ROOT_KEEPS } else { CapabilitySet::empty() };
    let kept = thread::capabilities(None)?.permitted & (usual | more);
    let inheritable = CapabilitySet::empty();
    Ok(thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable },
    )?)
}
