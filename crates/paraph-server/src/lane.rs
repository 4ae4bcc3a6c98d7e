//! A lane: one thread that reads requests from its own connections, and writes their replies.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::mpsc;

use crate::accept::{Connection, Entrance};
use crate::room::Seat;
use crate::routes::Api;

/// How long requests that the kernel has in hand get to finish once it closes.
const LAST_ANSWERS: Duration = Duration::from_secs(10);
/// The most that is read ahead on a connection, and so the longest head. A slow client can
/// hold several times this much memory.
const BUFFER_BYTES: usize = 16 << 10;

pub(crate) struct Lane {
    connections: mpsc::UnboundedReceiver<(Connection, Seat, Arc<()>)>,
    api: Arc<Api>,
}

impl Lane {
    pub(crate) fn new(api: Api) -> (Entrance, Self) {
        // Each has a seat, so this is as bounded as the room is.
        let (sender, connections) = mpsc::unbounded_channel();
        (
            Entrance { connections: sender, load: Arc::new(()) },
            Self { connections, api: api.into() },
        )
    }

    pub(crate) async fn run(mut self) {
        let shutdown = GracefulShutdown::new();
        while let Some((connection, seat, load)) = self.connections.recv().await {
            let (api, watcher) = (self.api.clone(), shutdown.watcher());
            let serve = async move |seat: Seat| {
                // A client that goes away is no concern of the kernel's.
                let _ = greet(connection, &api, &seat, watcher).await;
                drop(load);
            };
            seat.occupy(|seat| tokio::spawn(serve(seat)).abort_handle());
        }
        let _ = tokio::time::timeout(LAST_ANSWERS, shutdown.shutdown()).await;
    }
}

async fn greet(connection: Connection, api: &Api, seat: &Seat, watcher: Watcher) -> Option<()> {
    match (connection, &api.shared.tls) {
        (Connection::Unix(stream), _) => {
            converse(UnixStream::from_std(stream).ok()?, api, seat, watcher).await
        }
        (Connection::Tcp(stream), None) => {
            converse(TcpStream::from_std(stream).ok()?, api, seat, watcher).await
        }
        // Boxed, or every connection would be as large as one with TLS.
        (Connection::Tcp(stream), Some(tls)) => {
            let secure = async {
                let stream = tls.acceptor().accept(TcpStream::from_std(stream).ok()?).await.ok()?;
                converse(stream, api, seat, watcher).await
            };
            Box::pin(secure).await
        }
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    api: &Api,
    seat: &Seat,
    watcher: Watcher,
) -> Option<()> {
    let service =
        service_fn(|request| async { Ok::<_, Infallible>(api.handle(request, seat).await) });
    let mut http = http1::Builder::new();
    http.header_read_timeout(None).auto_date_header(false).max_buf_size(BUFFER_BYTES);
    watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await.ok()
}
