//! A lane: one thread that serves its own connections from the socket to the commit and back.
//!
//! It submits whatever its connections have sent as one batch, and blocks for the answers. Nothing
//! is handed between threads, and while one lane commits, the others read and verify.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use paraph_console::Console;
use paraph_kernel::Kernel;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{mpsc, watch};

use crate::routes::{Api, Job, router};

/// Larger batches verify no faster, and make the first request in them wait.
const BATCH: usize = 256;
/// A connection that sends no request for this long is closed.
const IDLE: Duration = Duration::from_secs(60);
/// How long requests that have begun get to finish once the kernel is told to stop.
const DRAIN: Duration = Duration::from_secs(2);

pub(crate) enum Connection {
    Unix(std::os::unix::net::UnixStream),
    Tcp(std::net::TcpStream),
}

/// How the acceptor reaches a lane. Dropping it stops the lane.
pub(crate) struct Entrance {
    pub(crate) connections: mpsc::UnboundedSender<Connection>,
    pub(crate) open: Arc<AtomicUsize>,
}

pub(crate) struct Lane {
    connections: mpsc::UnboundedReceiver<Connection>,
    open: Arc<AtomicUsize>,
    kernel: Arc<Kernel>,
    jobs: mpsc::UnboundedReceiver<Job>,
    router: Router,
}

impl Lane {
    pub(crate) fn new(
        kernel: Arc<Kernel>,
        console: Arc<Console>,
        commits: watch::Receiver<()>,
        stopping: watch::Receiver<bool>,
    ) -> (Entrance, Self) {
        // Each connection has one request under way, so the queues are as bounded as connections are.
        let ((send_connection, connections), (send_job, jobs)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let router =
            router(Api { kernel: kernel.clone(), console, jobs: send_job, commits, stopping });
        let open = Arc::new(AtomicUsize::new(0));
        (
            Entrance { connections: send_connection, open: open.clone() },
            Self { connections, open, kernel, jobs, router },
        )
    }

    pub(crate) async fn run(self) {
        let Self { mut connections, open, kernel, jobs, router } = self;
        tokio::spawn(submit(kernel, jobs));
        let shutdown = GracefulShutdown::new();
        while let Some(connection) = connections.recv().await {
            let served = match connection {
                Connection::Unix(stream) => UnixStream::from_std(stream)
                    .map(|stream| serve(stream, &router, &shutdown, &open)),
                Connection::Tcp(stream) => TcpStream::from_std(stream)
                    .map(|stream| serve(stream, &router, &shutdown, &open)),
            };
            if served.is_err() {
                open.fetch_sub(1, Ordering::Relaxed);
            }
        }
        // Whoever is still sending by then has been promised nothing.
        let _ = tokio::time::timeout(DRAIN, shutdown.shutdown()).await;
    }
}

fn serve(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    router: &Router,
    shutdown: &GracefulShutdown,
    open: &Arc<AtomicUsize>,
) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).auto_date_header(false);
    let connection = shutdown.watch(
        http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone())),
    );
    let open = open.clone();
    tokio::spawn(async move {
        // A client that goes away is no concern of the kernel's.
        let _ = connection.await;
        open.fetch_sub(1, Ordering::Relaxed);
    });
}

/// Tasks run in turn, so by the time this wakes, every connection that was ready has queued its job.
async fn submit(kernel: Arc<Kernel>, mut jobs: mpsc::UnboundedReceiver<Job>) {
    let mut batch = vec![];
    while jobs.recv_many(&mut batch, BATCH).await > 0 {
        let (requests, waiters): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        for (waiter, answer) in waiters.into_iter().zip(kernel.submit_all(requests)) {
            let _ = waiter.send(answer);
        }
        if !jobs.is_empty() {
            tokio::task::yield_now().await;
        }
    }
}
