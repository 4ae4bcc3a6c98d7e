//! One HTTP/1.1 connection to a node.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use paraph_core::{Request, Time};

use crate::address::Address;
use crate::tls::Tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Half of what a kernel allows. Firewalls also forget a connection without a word.
const LONGEST_IDLE: Duration = Duration::from_secs(30);
const HEAD_BYTES: usize = 16 << 10;
const REPLY_BYTES: usize = 256 << 20;

pub(crate) struct Connection {
    stream: Box<dyn Stream>,
    /// What has come of the reply so far.
    received: Vec<u8>,
    /// A forked child must not share its parent's.
    opener: u32,
    used: Instant,
}

#[derive(Clone)]
pub(crate) struct Response {
    pub(crate) status: u16,
    pub(crate) time: Time,
    pub(crate) body: Vec<u8>,
    pub(crate) is_last: bool,
}

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

impl Connection {
    /// A read or a write gives up after `silence`.
    pub(crate) fn unix(stream: UnixStream, silence: Duration) -> io::Result<Self> {
        stream.set_read_timeout(Some(silence))?;
        stream.set_write_timeout(Some(silence))?;
        Ok(Self::on(stream))
    }

    pub(crate) fn tcp(address: &Address, tls: Option<&Tls>, silence: Duration) -> io::Result<Self> {
        let (mut stream, to_connect) =
            (Err(ErrorKind::AddrNotAvailable.into()), silence.min(CONNECT_TIMEOUT));
        for found in address.resolve()? {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&found, to_connect));
        }
        let stream = stream?;
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(silence))?;
        let Some(tls) = tls else {
            return stream.set_read_timeout(Some(silence)).map(|()| Self::on(stream));
        };
        stream.set_read_timeout(Some(to_connect))?;
        let stream = tls.shake_hands(&address.host, stream)?;
        stream.sock.set_read_timeout(Some(silence)).map(|()| Self::on(stream))
    }

    pub(crate) fn can_be_reused(&self) -> bool {
        self.opener == std::process::id() && self.used.elapsed() < LONGEST_IDLE
    }

    pub(crate) fn send(&mut self, host: &str, request: &Request) -> io::Result<()> {
        let (op, authorization, length) =
            (request.header.op, request.header.authorization(), request.body.len());
        let mut bytes = format!("POST /v1/{op} HTTP/1.1\r\nhost: {host}\r\nauthorization: {authorization}\r\ncontent-length: {length}\r\n\r\n").into_bytes();
        bytes.extend(&request.body);
        self.used = Instant::now();
        self.stream.write_all(&bytes).and_then(|()| self.stream.flush())
    }

    /// After [`is_silence`] it can be called again, and goes on where it was.
    pub(crate) fn receive(&mut self) -> io::Result<Response> {
        let (mut response, start, length) = loop {
            if let Some(head) = self.head()? {
                break head;
            }
            let mut chunk = [0; 4096];
            match self.stream.read(&mut chunk) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(count) => self.received.extend(chunk.get(..count).unwrap_or_default()),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        };
        let missing = (start + length).checked_sub(self.received.len()).ok_or_else(not_a_kernel)?;
        self.received.reserve_exact(missing);
        if (&mut self.stream).take(missing as u64).read_to_end(&mut self.received)? < missing {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        response.body = std::mem::take(&mut self.received);
        response.body.drain(..start);
        Ok(response)
    }

    fn on(stream: impl Stream + 'static) -> Self {
        let (opener, used) = (std::process::id(), Instant::now());
        Self { stream: Box::new(stream), received: vec![], opener, used }
    }

    /// Once it has all come: the response less its body, and where that starts and how long it is.
    fn head(&self) -> io::Result<Option<(Response, usize, usize)>> {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut head = httparse::Response::new(&mut headers);
        let start = match head.parse(&self.received) {
            Ok(httparse::Status::Complete(start)) => start,
            Ok(httparse::Status::Partial) if self.received.len() < HEAD_BYTES => return Ok(None),
            _ => return Err(not_a_kernel()),
        };
        let text = |name: &str| {
            let header = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
            str::from_utf8(header?.value).ok()
        };
        let status = head.code.unwrap_or_default();
        let Some(time) = text("paraph-time").and_then(|time| time.parse().ok()) else {
            return Err(if status < 500 { not_a_kernel() } else { proxy_fault(status) });
        };
        let length = text("content-length").and_then(|length| length.parse().ok());
        let length = length.filter(|length| *length <= REPLY_BYTES).ok_or_else(not_a_kernel)?;
        let is_last = text("connection").is_some_and(|value| value.eq_ignore_ascii_case("close"));
        Ok(Some((Response { status, time: Time(time), body: vec![], is_last }, start, length)))
    }
}

/// Whether nothing came in time, on a connection that is still open.
pub(crate) fn is_silence(error: &io::Error) -> bool {
    error.kind() == ErrorKind::WouldBlock
}

fn not_a_kernel() -> io::Error {
    let why = "what answers there is not a paraph kernel, or it takes https://";
    io::Error::new(ErrorKind::InvalidData, why)
}

fn proxy_fault(status: u16) -> io::Error {
    io::Error::other(format!("a proxy in front of it answers {status}"))
}
