//! Starts the threads, keeps watch until it is told to stop, and drains.
//!
//! Only the socket's lanes ever block on the kernel, and only where its store is local. So a store
//! that is slow holds up no signal, and on the TCP port no health check and no refusal.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use paraph_console::Console;
use paraph_core::{Level, Notice};
use paraph_kernel::Kernel;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use crate::Tls;
use crate::accept::{Listener, accept};
use crate::health::{self, Health};
use crate::lane::Lane;
use crate::metrics::Metrics;
use crate::room::Room;
use crate::routes::Api;
use crate::writes::{self, Job};

const ROUND: Duration = Duration::from_millis(250);
/// Load that is shed is logged as a count, at most this often.
const REPORT_EVERY: Duration = Duration::from_secs(10);
/// How long a request that is half sent, or a reply that is half taken, gets once the kernel closes.
const LAST_BYTES: Duration = Duration::from_secs(2);
/// One sequencer cannot keep more than these busy.
const MOST_LANES: usize = 4;

pub struct Listeners {
    pub unix: std::os::unix::net::UnixListener,
    pub tcp: Option<std::net::TcpListener>,
    /// For `tcp`.
    pub tls: Option<Tls>,
}

pub struct Options {
    /// Where the console finds its settings, its port among them.
    pub home: PathBuf,
    /// On each listener.
    pub connections: usize,
    /// Writes, and apart from them queries, that each listener has queued.
    pub queue: usize,
    /// How long it goes on serving once it is told to stop, so that a load balancer can notice.
    pub drain: Duration,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Phase {
    Serving,
    /// It still answers, but is not ready, and sends waiters to other nodes.
    Draining,
    /// It takes no more requests.
    Closing,
}

pub(crate) struct Shared {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) console: Console,
    pub(crate) tls: Option<Tls>,
    /// Changes with every commit.
    pub(crate) commits: watch::Receiver<()>,
    pub(crate) phase: watch::Receiver<Phase>,
    pub(crate) health: Health,
    pub(crate) metrics: Metrics,
    pub(crate) rooms: Vec<Arc<Room>>,
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    /// Only with a certificate to read again.
    hangup: Option<Signal>,
}

/// Serves until SIGTERM or SIGINT, or until `is_wanted` says no. `ready` is called once a signal
/// would stop it cleanly. It keeps no handle on the kernel once it returns.
pub fn serve(
    kernel: Arc<Kernel>,
    listeners: Listeners,
    options: Options,
    ready: impl FnOnce(),
    is_wanted: impl Fn() -> bool,
) -> io::Result<()> {
    let ((commit, commits), (set_phase, phase)) =
        (watch::channel(()), watch::channel(Phase::Serving));
    kernel.observe(move || commit.send_replace(()));
    let room = |name| Room::new(name, options.connections, options.queue);
    let mut doors = vec![(Listener::Unix(listeners.unix), room("unix"))];
    doors.extend(listeners.tcp.map(|tcp| (Listener::Tcp(tcp), room("tcp"))));
    let shared = Arc::new(Shared {
        console: Console::new(kernel.clone(), options.home.clone()),
        kernel,
        tls: listeners.tls,
        commits,
        phase,
        health: Health::new(),
        metrics: Metrics::default(),
        rooms: doors.iter().map(|(_, room)| room.clone()).collect(),
    });

    // Whatever ends this closure, the senders that it drops end every thread.
    thread::scope(|scope| {
        let (set_phase, (_ticking, stopped)) = (set_phase, std::sync::mpsc::channel());
        let ticked = shared.clone();
        start(scope, "tick", move || health::tick(&ticked, &stopped))?;
        let (running, mut all_ended) = mpsc::channel::<()>(1);
        for (listener, room) in doors {
            open(scope, &shared, listener, &room, &running)?;
        }
        drop(running);

        runtime()?.block_on(async {
            let mut signals = Signals::new(shared.tls.is_some())?;
            ready();
            shared.log(
                Level::Info,
                "serving",
                format_args!("the log has {} entries", shared.kernel.size()),
            );
            keep_watch(&shared, &mut signals, &is_wanted).await;
            set_phase.send_replace(Phase::Draining);
            shared.log(Level::Info, "draining", "the kernel is told to stop");
            // A second signal cuts this short.
            let _ = timeout(options.drain, keep_watch(&shared, &mut signals, &is_wanted)).await;
            set_phase.send_replace(Phase::Closing);
            while timeout(LAST_BYTES, all_ended.recv()).await.is_err() {
                shared.rooms.iter().for_each(|room| room.clear());
            }
            Ok::<_, io::Error>(())
        })
    })?;
    shared.log(
        Level::Info,
        "stopped",
        format_args!("the log has {} entries", shared.kernel.size()),
    );
    Ok(())
}

impl Shared {
    pub(crate) fn log(&self, level: Level, event: &str, message: impl Display) {
        Notice::new(self.kernel.now(), level, event, message).write(io::stderr());
    }
}

/// Starts a listener's lanes. Each has a copy of `running` until it ends.
fn open<'scope>(
    scope: &'scope Scope<'scope, '_>,
    shared: &Arc<Shared>,
    listener: Listener,
    room: &Arc<Room>,
    running: &mpsc::Sender<()>,
) -> io::Result<()> {
    let cores = thread::available_parallelism().map_or(1, usize::from).clamp(2, MOST_LANES);
    let is_remote = matches!(listener, Listener::Tcp(_));
    let may_block = !is_remote && !shared.kernel.is_shared();
    let queue = (!may_block).then(|| committers(scope, shared, cores)).transpose()?;
    let (mut entrances, mut lanes) = (vec![], vec![]);
    for _ in 0..if queue.is_some() { cores / 2 } else { cores } {
        let runtime = runtime()?;
        let jobs = queue.clone().unwrap_or_else(|| {
            let (sender, jobs) = mpsc::unbounded_channel();
            runtime.spawn(writes::commit_in_lane(shared.clone(), jobs));
            sender
        });
        let (entrance, lane) = Lane::new(Api {
            shared: shared.clone(),
            room: room.clone(),
            jobs,
            is_remote,
            may_block,
        });
        entrances.push(entrance);
        lanes.push((runtime, lane));
    }
    // The first lane shares the acceptor's thread, so a lone client wakes only one.
    let mut door = Some((listener, entrances));
    for (runtime, lane) in lanes {
        let register = |(listener, entrances): (Listener, _)| {
            let _inside = runtime.enter();
            listener.register().map(|listening| (listening, entrances))
        };
        if let Some((listening, entrances)) = door.take().map(register).transpose()? {
            runtime.spawn(accept(listening, room.clone(), entrances, shared.clone()));
        }
        let running = running.clone();
        start(scope, "lane", move || {
            runtime.block_on(lane.run());
            drop(running);
        })?;
    }
    Ok(())
}

fn committers<'scope>(
    scope: &'scope Scope<'scope, '_>,
    shared: &Arc<Shared>,
    count: usize,
) -> io::Result<mpsc::UnboundedSender<Job>> {
    let (sender, jobs) = mpsc::unbounded_channel();
    let jobs = Arc::new(Mutex::new(jobs));
    for (shared, jobs) in std::iter::repeat_n((shared.clone(), jobs), count) {
        start(scope, "committer", move || writes::commit(&shared, &jobs))?;
    }
    Ok(sender)
}

/// Returns when the kernel is to stop.
async fn keep_watch(shared: &Shared, signals: &mut Signals, is_wanted: &impl Fn() -> bool) {
    let (mut reported, mut may_report) = (shared.metrics.all_shed(), Instant::now());
    while is_wanted() {
        tokio::select! {
            _ = signals.terminate.recv() => return,
            _ = signals.interrupt.recv() => return,
            Some(()) = async { signals.hangup.as_mut()?.recv().await } => {
                match shared.tls.iter().try_for_each(Tls::reload) {
                    Ok(()) => shared.log(Level::Info, "certificate", "it has been read again"),
                    Err(error) => shared.log(Level::Error, "certificate", format_args!("the old one stays: {error}")),
                }
            }
            () = sleep(ROUND) => {}
        }
        let (now, shed) = (Instant::now(), shared.metrics.all_shed());
        let timed_out: usize = shared.rooms.iter().map(|room| room.sweep(now)).sum();
        shared.metrics.timed_out.fetch_add(timed_out as u64, Relaxed);
        if shed > reported && now >= may_report {
            shared.log(
                Level::Warning,
                "overloaded",
                format_args!("{} requests were turned away", shed - reported),
            );
            (reported, may_report) = (shed, now + REPORT_EVERY);
        }
    }
}

impl Signals {
    fn new(has_certificate: bool) -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: has_certificate.then(|| signal(SignalKind::hangup())).transpose()?,
        })
    }
}

fn start<'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() + Send + 'scope,
) -> io::Result<()> {
    thread::Builder::new().name(name.to_owned()).spawn_scoped(scope, work).map(drop)
}

fn runtime() -> io::Result<Runtime> {
    // Sockets are polled only between batches of tasks, so that a batch is not cut short.
    Builder::new_current_thread().enable_all().max_blocking_threads(8).event_interval(1024).build()
}
