//! A plain HTTP server with bounded work: one request a connection, and an answer for each.
//!
//! One thread does all the reading and writing, so a slow client never occupies a worker.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;

use super::rate::RateLimit;
use super::workers::Workers;
use super::{Incoming, Service};
use crate::error::{Code, Result, ensure};

const SOCKET_TIMEOUT: Duration = Duration::from_secs(15);
const LINGER: Duration = Duration::from_secs(1);
const CONNECTIONS_PER_WORKER: usize = 32;
const BACKLOG: i32 = 4096;

/// Where to listen, and how much to take on.
#[derive(Clone, Debug)]
pub struct Listen {
    pub host: String,
    pub port: u16,
    pub max_workers: usize,
    /// Requests a minute from one address. Zero is no limit.
    pub rate_limit: usize,
    /// The server speaks no TLS, so it stays on loopback unless this is set.
    pub allow_public: bool,
}

impl Default for Listen {
    /// Any free port on loopback.
    fn default() -> Self {
        let host = "127.0.0.1".into();
        Self { host, port: 0, max_workers: 16, rate_limit: 120, allow_public: false }
    }
}

/// A bound socket and the service behind it.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    listen: Listen,
    service: Arc<dyn Service>,
}

/// A server on a thread of its own, which stops when this is dropped.
pub struct Running {
    pub address: SocketAddr,
    stop: Option<(oneshot::Sender<()>, JoinHandle<Result<()>>)>,
}

impl Server {
    pub fn bind(listen: Listen, service: impl Service) -> Result<Self> {
        let Listen { host, port, max_workers, .. } = &listen;
        ensure!((1..=4096).contains(max_workers), Code::Local, "--max-workers must be 1 to 4096");
        let failed =
            |error| Code::Local.because(format!("cannot listen on {host}:{port}: {error}"));
        let addresses: Vec<_> = (host.as_str(), *port).to_socket_addrs().map_err(failed)?.collect();
        ensure!(
            listen.allow_public || addresses.iter().all(|address| address.ip().is_loopback()),
            Code::Local,
            "{host} is not loopback and this server has no TLS; put a TLS proxy in front of it, \
             and pass --unsafe-public-bind if the proxy is on another host"
        );
        let listener = TcpListener::bind(addresses.as_slice()).map_err(failed)?;
        // The default backlog would drop the end of a burst before we could answer it.
        rustix::net::listen(&listener, BACKLOG).map_err(|error| failed(error.into()))?;
        listener.set_nonblocking(true).map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        Ok(Self { listener, address, listen, service: Arc::new(service) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until the process ends.
    pub fn run(self) -> Result<()> {
        self.run_until(std::future::pending::<()>())
    }

    pub fn spawn(self) -> Running {
        let (address, (stop, stopped)) = (self.address, oneshot::channel());
        Running { address, stop: Some((stop, thread::spawn(|| self.run_until(stopped)))) }
    }

    fn run_until(self, stop: impl Future) -> Result<()> {
        let failed = |error| Code::Local.because(format!("cannot serve: {error}"));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .max_blocking_threads(self.listen.max_workers)
            .enable_all()
            .build()
            .map_err(failed)?;
        runtime.block_on(async {
            let listener = tokio::net::TcpListener::from_std(self.listener).map_err(failed)?;
            tokio::spawn(accept(listener, self.listen, self.service));
            stop.await;
            Ok(())
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.stop.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn accept(listener: tokio::net::TcpListener, listen: Listen, service: Arc<dyn Service>) {
    let mut rate = RateLimit::new(listen.rate_limit, Instant::now());
    let places = Arc::new(Semaphore::new(listen.max_workers * CONNECTIONS_PER_WORKER));
    let workers = Workers::start(service.clone(), listen.max_workers);
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            // Out of descriptors: the backlog keeps the client until one is free.
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let connection = Connection {
            stream,
            peer,
            within_rate: rate.admit(peer.ip(), Instant::now()),
            place: places.clone().try_acquire_owned().ok(),
            workers: workers.clone(),
            service: service.clone(),
        };
        tokio::spawn(connection.serve());
    }
}

struct Connection {
    stream: TcpStream,
    peer: SocketAddr,
    within_rate: bool,
    place: Option<OwnedSemaphorePermit>,
    workers: Workers,
    service: Arc<dyn Service>,
}

impl Connection {
    async fn serve(mut self) {
        let (reply, unread) = match self.read().await {
            Ok(request) => {
                let unread = request.is_unread();
                (self.workers.answer(request, self.peer.ip()).await, unread)
            }
            Err(code) => (Err(code), true),
        };
        let reply = reply.unwrap_or_else(|code| self.service.refuse(code)).to_http();
        let _ = timeout(SOCKET_TIMEOUT, self.stream.write_all(reply.as_bytes())).await;
        drop(self.place);
        if unread {
            // Closing with input unread would reset the connection, and lose the reply.
            let _ = self.stream.shutdown().await;
            let _ =
                timeout(LINGER, tokio::io::copy(&mut self.stream, &mut tokio::io::sink())).await;
        }
    }

    async fn read(&mut self) -> Result<Incoming, Code> {
        self.place.as_ref().ok_or(Code::Overloaded)?;
        let read = timeout(SOCKET_TIMEOUT, Incoming::read(&mut self.stream)).await;
        let mut request = read.map_err(|_| Code::RequestTimeout)?.map_err(|error| error.code)?;
        request.within_rate = self.within_rate;
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

    use serde_json::json;

    use super::*;
    use crate::fixture::{code, exchange, raw_exchange};
    use crate::http::Reply;

    struct Echo;

    impl Service for Echo {
        fn answer(&self, request: &Incoming) -> Result<Reply> {
            request.check_rate()?;
            Ok(Reply::new(200, json!({"bytes": request.body()?.len()})))
        }
    }

    fn start(listen: Listen) -> Running {
        Server::bind(listen, Echo).unwrap().spawn()
    }

    #[test]
    fn bad_framing_gets_a_code() {
        let server = start(Listen::default());
        let post =
            |headers: &str, body: &str| format!("POST / HTTP/1.1\r\n{headers}\r\n\r\n{body}");
        for (request, status, error) in [
            (post("Content-Length: many", ""), 400, "invalid-content-length"),
            (post("Content-Length: 1\r\nContent-Length: 2", "ab"), 400, "invalid-content-length"),
            (post("Content-Length: -1", ""), 413, "invalid-body-size"),
            (post("Content-Length: 99999999999999999999999", ""), 413, "invalid-body-size"),
            (post("Content-Length: 900000", &"x".repeat(900_000)), 413, "invalid-body-size"),
            (post("Transfer-Encoding: chunked", "0\r\n\r\n"), 413, "invalid-body-size"),
            (post("Content-Length: 9", "short"), 400, "invalid-request"),
            (post(&format!("Long: {}", "x".repeat(90_000)), ""), 400, "invalid-request"),
            ("\u{1}\u{2}".into(), 400, "invalid-request"),
        ] {
            let reply = raw_exchange(server.address, request.as_bytes());
            assert_eq!(reply, (status, json!({"error": error})), "{request:.60}");
        }
        let largest = exchange(server.address, "POST /", "", &"x".repeat(65_536));
        assert_eq!(largest, (200, json!({"bytes": 65_536})));
    }

    #[test]
    fn overload_is_answered_and_passes() {
        let server = start(Listen { max_workers: 1, rate_limit: 0, ..Listen::default() });
        let connect = |_| TcpStream::connect(server.address).unwrap();
        let idle: Vec<_> = (0..CONNECTIONS_PER_WORKER).map(connect).collect();
        assert_eq!(
            exchange(server.address, "POST /", "", "x"),
            (503, json!({"error": "overloaded"}))
        );
        for mut stream in idle {
            stream.write_all(b"POST / HTTP/1.0\r\nContent-Length: 1\r\n\r\nx").unwrap();
            let mut reply = String::new();
            stream.read_to_string(&mut reply).unwrap();
            assert!(reply.starts_with("HTTP/1.1 200 OK\r\n"), "{reply}");
        }
        assert_eq!(exchange(server.address, "POST /", "", "x").0, 200);
    }

    #[test]
    fn too_many_requests_get_429() {
        let server = start(Listen { rate_limit: 2, ..Listen::default() });
        let statuses = [(); 3].map(|()| exchange(server.address, "POST /", "", "x").0);
        assert_eq!(statuses, [200, 200, 429]);
    }

    #[test]
    fn stays_on_loopback_unless_told() {
        let listen = Listen { host: "0.0.0.0".into(), ..Listen::default() };
        assert_eq!(code(Server::bind(listen, Echo)), Code::Local);
    }
}
