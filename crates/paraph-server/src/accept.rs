//! Accepts a listener's connections, and spreads them over its lanes.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use crate::metrics::Shed;
use crate::room::{QUIET, Room, Seat};
use crate::serve::{Phase, Shared};

pub(crate) enum Listener {
    Unix(std::os::unix::net::UnixListener),
    Tcp(std::net::TcpListener),
}

pub(crate) enum Connection {
    Unix(std::os::unix::net::UnixStream),
    Tcp(std::net::TcpStream),
}

/// How the acceptor reaches a lane. Dropping it stops the lane.
pub(crate) struct Entrance {
    pub(crate) connections: mpsc::UnboundedSender<(Connection, Seat, Arc<()>)>,
    /// Each of the lane's connections has a copy, so its count is the lane's load.
    pub(crate) load: Arc<()>,
}

/// Returns when the kernel closes, and with that closes the listener and stops the lanes.
pub(crate) async fn accept(
    listener: Listening,
    room: Arc<Room>,
    entrances: Vec<Entrance>,
    shared: Arc<Shared>,
) {
    let (mut phase, mut is_crowded) = (shared.phase.clone(), false);
    let each = async {
        loop {
            let Ok(connection) = listener.next().await else {
                // Most likely out of file descriptors, until some connection closes.
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            let mut seat = room.admit();
            // Those that came just before it may turn out to be idle.
            if seat.is_none() && !is_crowded {
                tokio::time::sleep(QUIET + QUIET / 10).await;
                seat = room.admit();
            }
            is_crowded = seat.is_none();
            match (seat, entrances.iter().min_by_key(|it| Arc::strong_count(&it.load))) {
                (Some(seat), Some(lane)) => {
                    let _ = lane.connections.send((connection, seat, lane.load.clone()));
                }
                _ => turn_away(connection, &shared),
            }
        }
    };
    tokio::select! {
        biased;
        _ = phase.wait_for(|phase| *phase == Phase::Closing) => {}
        () = each => {}
    }
}

pub(crate) enum Listening {
    Unix(tokio::net::UnixListener),
    Tcp(tokio::net::TcpListener),
}

impl Listener {
    /// With the runtime that is current.
    pub(crate) fn register(self) -> io::Result<Listening> {
        match self {
            Self::Unix(unix) => {
                unix.set_nonblocking(true)?;
                unix.try_into().map(Listening::Unix)
            }
            Self::Tcp(tcp) => {
                tcp.set_nonblocking(true)?;
                tcp.try_into().map(Listening::Tcp)
            }
        }
    }
}

impl Listening {
    async fn next(&self) -> io::Result<Connection> {
        match self {
            Self::Unix(unix) => unix.accept().await?.0.into_std().map(Connection::Unix),
            Self::Tcp(tcp) => {
                let (stream, _) = tcp.accept().await?;
                // It fails only on a connection that is gone already.
                let _ = stream.set_nodelay(true);
                stream.into_std().map(Connection::Tcp)
            }
        }
    }
}

/// With a word of why, where that takes no handshake and no waiting.
fn turn_away(connection: Connection, shared: &Shared) {
    fn say(mut stream: impl Read + Write, words: &str) {
        // Closing on unread bytes would reset the connection, reply and all.
        let _ = stream.read(&mut [0; 16 << 10]);
        let _ = stream.write(words.as_bytes());
    }
    let body = serde_json::to_string(&shared.metrics.shed(Shed::Connections)).unwrap_or_default();
    let words = format!(
        "HTTP/1.1 429 Too Many Requests\r\nretry-after: 1\r\nconnection: close\r\nparaph-time: {}\r\n\
         content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        shared.kernel.now().0,
        body.len()
    );
    match connection {
        Connection::Unix(stream) => say(stream, &words),
        Connection::Tcp(stream) if shared.tls.is_none() => say(stream, &words),
        Connection::Tcp(_) => {}
    }
}
