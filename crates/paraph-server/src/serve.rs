//! Accepts connections and spreads them over the lanes, until it is told to stop.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use paraph_console::Console;
use paraph_kernel::Kernel;
use tokio::net::{TcpListener, UnixListener};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::lane::{Connection, Entrance, Lane};

/// One sequencer cannot keep more than these busy.
const MOST_LANES: usize = 4;

pub struct Listeners {
    pub unix: std::os::unix::net::UnixListener,
    pub tcp: Option<std::net::TcpListener>,
    /// Where the console finds its settings, its port among them.
    pub home: std::path::PathBuf,
}

/// Serves until SIGTERM or SIGINT, or until `is_wanted` says no. `ready` is called once a signal
/// would stop it cleanly. It keeps no handle on the kernel once it returns.
pub fn serve(
    kernel: Arc<Kernel>,
    listeners: Listeners,
    ready: impl FnOnce(),
    is_wanted: impl Fn() -> bool,
) -> io::Result<()> {
    let ((commit, commits), (stop, stopping)) = (watch::channel(()), watch::channel(false));
    kernel.observe(move || commit.send_replace(()));
    let console = Arc::new(Console::new(kernel.clone(), listeners.home.clone()));
    let lane = || Lane::new(kernel.clone(), console.clone(), commits.clone(), stopping.clone());
    let cores = thread::available_parallelism().map_or(1, usize::from);

    thread::scope(|scope| {
        // The first lane shares the acceptor's thread, so a lone client wakes only one.
        let (entrance, first) = lane();
        let mut entrances = vec![entrance];
        for _ in 1..cores.clamp(2, MOST_LANES) {
            let ((entrance, lane), runtime) = (lane(), runtime()?);
            entrances.push(entrance);
            thread::Builder::new()
                .name("lane".to_owned())
                .spawn_scoped(scope, move || runtime.block_on(lane.run()))?;
        }
        let acceptor = async {
            let accepted = accept(&kernel, listeners, entrances, ready, is_wanted).await;
            stop.send_replace(true);
            accepted
        };
        runtime()?.block_on(async { tokio::join!(acceptor, first.run()).0 })
    })
}

fn runtime() -> io::Result<Runtime> {
    // Sockets are polled only between batches of tasks, so that a batch is not cut short.
    Builder::new_current_thread().enable_all().max_blocking_threads(8).event_interval(1024).build()
}

async fn accept(
    kernel: &Kernel,
    listeners: Listeners,
    entrances: Vec<Entrance>,
    ready: impl FnOnce(),
    is_wanted: impl Fn() -> bool,
) -> io::Result<()> {
    listeners.unix.set_nonblocking(true)?;
    let unix = UnixListener::from_std(listeners.unix)?;
    let tcp = listeners
        .tcp
        .map(|tcp| tcp.set_nonblocking(true).and_then(|()| TcpListener::from_std(tcp)))
        .transpose()?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut tick = tokio::time::interval(kernel.tick_every());
    tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut last_fault = None;
    ready();
    loop {
        let accepted = tokio::select! {
            accepted = unix.accept() => accepted.and_then(|(stream, _)| stream.into_std()).map(Connection::Unix),
            Some(accepted) = async { Some(tcp.as_ref()?.accept().await) } => {
                accepted.and_then(|(stream, _)| stream.set_nodelay(true).and_then(|()| stream.into_std())).map(Connection::Tcp)
            }
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
            _ = tick.tick() => {
                if !is_wanted() {
                    return Ok(());
                }
                let fault = kernel.tick().err();
                if let Some(fault) = fault.as_ref().filter(|_| fault != last_fault) {
                    eprintln!("paraph: {fault}");
                }
                last_fault = fault;
                continue;
            }
        };
        match (
            accepted,
            entrances.iter().min_by_key(|entrance| entrance.open.load(Ordering::Relaxed)),
        ) {
            (Ok(connection), Some(entrance)) => {
                entrance.open.fetch_add(1, Ordering::Relaxed);
                let _ = entrance.connections.send(connection);
            }
            // Most likely out of file descriptors, until some connection closes.
            _ => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}
