//! The console's own thread and port. A slow page or a crowd of browsers never holds up an agent.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot};

use crate::console::Shared;
use crate::routes;

/// The kernel needs its file descriptors for agents.
const CONNECTIONS: usize = 256;
const IDLE: Duration = Duration::from_secs(30);

/// Dropping it closes the port and every connection.
pub(crate) struct Listener {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Listener {
    pub(crate) fn start(shared: Arc<Shared>, port: u16) -> io::Result<Self> {
        let mut sockets = vec![std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))?];
        // Browsers try `::1` first, so whoever listened there would be sent the links.
        match std::net::TcpListener::bind((Ipv6Addr::LOCALHOST, port)) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
            bound => sockets.extend(bound),
        }
        let (stop, stopped) = oneshot::channel();
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().max_blocking_threads(8).build()?;
        let room = Arc::new(Semaphore::new(CONNECTIONS));
        for socket in sockets {
            let _inside = runtime.enter();
            socket.set_nonblocking(true)?;
            runtime.spawn(accept(TcpListener::from_std(socket)?, shared.clone(), room.clone()));
        }
        let run = move || runtime.block_on(stopped).unwrap_or_default();
        let thread = thread::Builder::new().name("console".to_owned()).spawn(run)?;
        Ok(Self { stop: Some(stop), thread: Some(thread) })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stop = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>, room: Arc<Semaphore>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let Ok(place) = room.clone().acquire_owned().await else { return };
        let shared = shared.clone();
        let service = service_fn(move |request| {
            let shared = shared.clone();
            async move { Ok::<_, Infallible>(routes::handle(shared, request).await) }
        });
        tokio::spawn(async move {
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(IDLE);
            // A browser that goes away is no concern of ours.
            let _ = stream.set_nodelay(true);
            let _ = http.serve_connection(TokioIo::new(stream), service).await;
            drop(place);
        });
    }
}
