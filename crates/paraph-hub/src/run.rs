//! A command while it runs: the doors that lead to the hub, and the watch on its grant.

use std::collections::BTreeSet;
use std::io::{self, PipeReader, PipeWriter};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use paraph_client::Redeemed;
use paraph_core::{Action, Effect, EntryId, Rules, ShellWord, Verdict};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};

use crate::Error;
use crate::confinement::Limits;
use crate::execution::Execution;
use crate::grant::Permit;
use crate::hub::{Hub, Requester};
use crate::inside::serve_agent;
use crate::launch::Setting;
use crate::net::{Egress, Publish, serve_proxy, serve_published};
use crate::sandbox::{Doors, Sandbox};
use crate::session::Caller;
use crate::streams::{Over, is_readable};
use crate::watch::Watch;

/// How often the kernel is asked whether the grant still stands.
const WATCH_EVERY: Duration = Duration::from_millis(250);
/// After this many turns with no answer, a revocation might have been missed.
const MOST_UNANSWERED: u32 = 40;
const MOST_CONNECTIONS: usize = 256;

pub(crate) struct Run {
    pub hub: Hub,
    pub entry: EntryId,
    pub action: Arc<Action>,
    pub rules: Arc<Rules>,
    pub limits: Limits,
    pub depth: usize,
    /// A fetch has none.
    pub sandbox: Option<Sandbox>,
    pub egress: Egress,
    pub killed: OnceLock<String>,
    /// The entries that were made through the agent's socket: all that it may read or report on.
    pub own_entries: Mutex<BTreeSet<EntryId>>,
    requester: Option<Requester>,
    pinned: OnceLock<Requester>,
    /// Only its standard error is used.
    caller: Caller,
    is_over: PipeReader,
    running: Mutex<Option<PipeWriter>>,
    connections: AtomicUsize,
    unanswered: AtomicU32,
}

/// Dropping it closes the doors and ends the watch.
pub(crate) struct Serving(Arc<Run>);

/// The thread that kept the doors. It takes the run down while its outcome is reported.
pub(crate) struct Sweeper {
    remains: Sender<Box<dyn Send>>,
    thread: JoinHandle<()>,
}

impl Run {
    pub fn new(
        execution: &Execution,
        grant: &Redeemed,
        rules: Rules,
        sandbox: Option<Sandbox>,
        caller: &Caller,
    ) -> io::Result<Arc<Self>> {
        let (is_over, running) = io::pipe()?;
        let (action, rules) = (Arc::new(grant.action().clone()), Arc::new(rules));
        let caller = caller.voice()?;
        Ok(Arc::new_cyclic(|run: &Weak<Self>| {
            let run = run.clone();
            let ask =
                move |it: &Effect| run.upgrade().ok_or("the run has ended")?.ask_to_connect(it);
            Self {
                hub: execution.hub.clone(),
                entry: grant.entry(),
                egress: Egress::new(Arc::clone(&rules), Arc::clone(&action), Box::new(ask)),
                action,
                rules,
                limits: execution.plan.job.limits,
                depth: execution.depth,
                sandbox,
                killed: OnceLock::new(),
                own_entries: Mutex::default(),
                requester: execution.requester.clone(),
                pinned: OnceLock::new(),
                caller,
                is_over,
                running: Mutex::new(Some(running)),
                connections: AtomicUsize::new(0),
                unanswered: AtomicU32::new(0),
            }
        }))
    }

    /// `listeners` are the outer ends of `published`.
    pub fn serve(
        self: &Arc<Self>,
        listeners: Vec<TcpListener>,
        published: &[Publish],
        setting: Setting,
    ) -> io::Result<(Serving, Sweeper)> {
        let ports: Vec<_> =
            listeners.into_iter().zip(published.iter().map(|it| it.inside)).collect();
        let (run, (remains, swept)) = (Arc::clone(self), mpsc::channel());
        let thread = thread::Builder::new().spawn(move || {
            run.keep_doors(&ports, setting);
            drop(ports);
            drop(swept.recv());
        })?;
        Ok((Serving(Arc::clone(self)), Sweeper { remains, thread }))
    }

    /// The requester, held to the very chain and mission of this run.
    pub fn requester(&self) -> Result<&Requester, Error> {
        if let Some(pinned) = self.pinned.get() {
            return Ok(pinned);
        }
        let requester = self.requester.clone().ok_or_else(|| Error::Denied {
            entry: None,
            reason: "a remote hub cannot ask in the requester's name".into(),
        })?;
        let under = self.hub.client.standing(self.entry)?.under;
        Ok(self.pinned.get_or_init(|| Requester { under, ..requester }))
    }

    pub fn kill(&self, reason: String) {
        let reason = self.killed.get_or_init(|| reason);
        self.sandbox.iter().for_each(|sandbox| sandbox.kill(reason.clone()));
    }

    pub fn doors(&self) -> Option<&Doors> {
        self.sandbox.as_ref()?.doors.as_ref()
    }

    pub fn over(&self) -> Over<'_> {
        Over(self.is_over.as_fd())
    }

    fn ask_to_connect(&self, effect: &Effect) -> Result<bool, String> {
        if self.requester.is_none() {
            // The watch notices only the loss of hosts that the run has asked for already.
            let now = self.hub.client.standing(self.entry).map_err(|error| error.to_string())?;
            return match Permit::new(&now.rules, &self.action).verdict(effect) {
                Verdict::Allow { .. } => Ok(false),
                Verdict::Deny(denial) => Err(denial.to_string()),
                Verdict::Hold { .. } => {
                    Err(format!("it is held; ask for it with --with {}", ShellWord(effect)))
                }
            };
        }
        let requester = self.requester().map_err(|error| error.to_string())?;
        let is_over = || is_readable(&self.is_over, Duration::ZERO);
        requester.ask_to_connect(
            effect,
            &self.action,
            self.entry,
            &|it| self.caller.tell(it),
            &is_over,
        )
    }

    fn keep_doors(self: Arc<Self>, ports: &[(TcpListener, u16)], setting: Setting) {
        let doors = self.doors();
        let mut files = vec![self.is_over.as_fd()];
        files.extend(doors.iter().flat_map(|doors| [doors.proxy.as_fd(), doors.agent.as_fd()]));
        files.extend(ports.iter().map(|(listener, _)| listener.as_fd()));
        let watch = Arc::new(Mutex::new(Watch::new(&self.rules, setting)));
        let mut watched = Instant::now();
        loop {
            // When all are taken, new connections wait in the listeners' queues.
            let is_full = self.connections.load(Ordering::Relaxed) >= MOST_CONNECTIONS;
            let open = files.iter().take(if is_full { 1 } else { files.len() });
            let mut polled: Vec<_> = open.map(|file| PollFd::new(file, PollFlags::IN)).collect();
            let wait = WATCH_EVERY.saturating_sub(watched.elapsed());
            let _ = poll(&mut polled, wait.try_into().ok().as_ref());
            let ready = polled.iter().enumerate().filter(|(_, file)| !file.revents().is_empty());
            for (door, _) in ready {
                match (door, doors) {
                    (0, _) | (_, None) => return,
                    (1, Some(doors)) => self.attend(doors.proxy.accept(), |run, (client, _)| {
                        run.with_doors(|doors| serve_proxy(&client, &run.egress, doors, run.over()))
                    }),
                    (2, Some(doors)) => self.attend(doors.agent.accept(), |run, (agent, _)| {
                        serve_agent(run, agent.into())
                    }),
                    _ => ports.get(door - 3).into_iter().for_each(|&(ref listener, port)| {
                        self.attend(listener.accept(), move |run, (visitor, _)| {
                            run.with_doors(|doors| {
                                serve_published(&visitor, doors, port, run.over())
                            })
                        })
                    }),
                }
            }
            if watched.elapsed() >= WATCH_EVERY {
                watched = Instant::now();
                self.look(&watch);
            }
        }
    }

    /// Off this thread, so that a kernel that hangs is noticed too.
    fn look(self: &Arc<Self>, watch: &Arc<Mutex<Watch>>) {
        if self.unanswered.fetch_add(1, Ordering::Relaxed) >= MOST_UNANSWERED {
            self.kill(
                "the kernel has not answered for 10 s, so a revocation could be missed".into(),
            );
        }
        let (run, watch) = (Arc::clone(self), Arc::clone(watch));
        let _ = thread::Builder::new().spawn(move || {
            if watch.try_lock().is_some_and(|mut watch| watch.look(&run)) {
                run.unanswered.store(0, Ordering::Relaxed);
            }
        });
    }

    fn attend<T: Send + 'static>(
        self: &Arc<Self>,
        accepted: io::Result<T>,
        serve: impl FnOnce(&Run, T) + Send + 'static,
    ) {
        // Out of descriptors, the listener stays ready; the pause keeps this thread from spinning.
        let Ok(connection) = accepted else { return thread::sleep(WATCH_EVERY / 10) };
        let run = Arc::clone(self);
        self.connections.fetch_add(1, Ordering::Relaxed);
        let spawned = thread::Builder::new().spawn(move || {
            serve(&run, connection);
            run.connections.fetch_sub(1, Ordering::Relaxed);
        });
        if spawned.is_err() {
            self.connections.fetch_sub(1, Ordering::Relaxed);
        }
    }

    fn with_doors(&self, serve: impl FnOnce(&Doors)) {
        self.doors().map(serve);
    }
}

impl Sweeper {
    /// Drops `remains` while `work` is done.
    pub fn sweep<T>(self, remains: impl Send + 'static, work: impl FnOnce() -> T) -> T {
        let _ = self.remains.send(Box::new(remains));
        let done = work();
        let _ = self.thread.join();
        done
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.running.lock().take();
    }
}
