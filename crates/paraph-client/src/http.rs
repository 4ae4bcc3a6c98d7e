//! HTTP/1.1 to a kernel, over the home's socket or TCP, on connections that are kept open.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use paraph_core::{Answer, Fault, Request, Time};
use parking_lot::Mutex;

use crate::{Error, Home, Reply, Transport};

/// Longer than a kernel ever makes a query wait.
const TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A kernel that is on its way out may still take one more connection, and drop it.
const RESEND_AFTER: [Duration; 3] =
    [Duration::ZERO, Duration::from_millis(20), Duration::from_millis(200)];
const HEAD_BYTES: usize = 16 << 10;
const REPLY_BYTES: usize = 256 << 20;

pub struct Http {
    address: Address,
    /// With the process that opened each: a forked child must not share its parent's.
    idle: Mutex<Vec<(u32, Box<dyn Stream>)>>,
}

enum Address {
    /// With the program that starts its kernel.
    Home(Home, Option<PathBuf>),
    Tcp(String),
}

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

struct Response {
    is_ok: bool,
    time: Time,
    body: Vec<u8>,
}

impl Http {
    /// To the home's kernel. If none is running, `program` is asked to serve in the background.
    pub fn local(home: Home, program: Option<PathBuf>) -> Self {
        Self { address: Address::Home(home, program), idle: Mutex::default() }
    }

    /// To `http://HOST:PORT`.
    pub fn remote(url: &str) -> Result<Self, Error> {
        let is_plain = |authority: &&str| {
            authority.contains(':')
                && authority
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte))
        };
        let authority =
            url.strip_prefix("http://").map(|rest| rest.trim_end_matches('/')).filter(is_plain);
        Ok(Self {
            address: Address::Tcp(
                authority.ok_or_else(|| Error::BadUrl(url.to_owned()))?.to_owned(),
            ),
            idle: Mutex::default(),
        })
    }

    fn connect(&self) -> Result<Box<dyn Stream>, Error> {
        match &self.address {
            Address::Home(home, program) => {
                let stream = match (home.connect(), program) {
                    (Err(_), Some(program)) => home.start_daemon(program)?,
                    (stream, _) => stream.map_err(|cause| self.unreachable(cause))?,
                };
                stream
                    .set_read_timeout(Some(TIMEOUT))
                    .and_then(|()| stream.set_write_timeout(Some(TIMEOUT)))
                    .map_err(|cause| self.unreachable(cause))?;
                Ok(Box::new(stream))
            }
            Address::Tcp(authority) => {
                Ok(Box::new(connect_tcp(authority).map_err(|cause| self.unreachable(cause))?))
            }
        }
    }

    /// A kernel may have closed an idle connection, or be stopping. Sending the same bytes again is
    /// safe, since it decides them only once.
    fn send(&self, request: &Request) -> Result<Reply<Vec<u8>>, Error> {
        let host =
            if let Address::Tcp(authority) = &self.address { authority } else { "localhost" };
        let (op, authorization, length) =
            (request.header.op, request.header.authorization(), request.body.len());
        let mut bytes = format!("POST /v1/{op} HTTP/1.1\r\nhost: {host}\r\nauthorization: {authorization}\r\ncontent-length: {length}\r\n\r\n").into_bytes();
        bytes.extend(&request.body);

        let process = std::process::id();
        let idle = self.idle.lock().pop().filter(|(opener, _)| *opener == process);
        let mut stream = idle.map_or_else(|| self.connect(), |(_, stream)| Ok(stream))?;
        let mut response = exchange(&mut *stream, &bytes);
        for pause in RESEND_AFTER {
            if response.as_ref().is_err_and(is_dropped) {
                std::thread::sleep(pause);
                stream = self.connect()?;
                response = exchange(&mut *stream, &bytes);
            }
        }
        let Response { is_ok, time, body } = response.map_err(|cause| self.unreachable(cause))?;
        self.idle.lock().push((process, stream));
        Ok(Reply { time, result: if is_ok { Ok(body) } else { Err(parse::<Fault>(&body)?) } })
    }

    fn unreachable(&self, cause: io::Error) -> Error {
        let address = match &self.address {
            Address::Home(home, _) => home.socket().display().to_string(),
            Address::Tcp(authority) => format!("http://{authority}"),
        };
        Error::Unreachable { address, cause }
    }
}

impl Transport for Http {
    fn submit(&self, request: Request) -> Result<Reply<Answer>, Error> {
        let Reply { time, result } = self.send(&request)?;
        Ok(Reply {
            time,
            result: match result {
                Ok(body) => Ok(parse(&body)?),
                Err(fault) => Err(fault),
            },
        })
    }

    fn query(&self, request: Request) -> Result<Reply<Vec<u8>>, Error> {
        self.send(&request)
    }

    fn is_private(&self) -> bool {
        matches!(self.address, Address::Home(..))
    }
}

pub(crate) fn parse<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|error| {
        Error::BadReply(format!("{error}; if paraph was upgraded, run `paraph stop`"))
    })
}

fn is_dropped(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
}

fn connect_tcp(authority: &str) -> io::Result<TcpStream> {
    let mut stream = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in authority.to_socket_addrs()? {
        stream = stream.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    let stream = stream?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    Ok(stream)
}

fn exchange(stream: &mut dyn Stream, request: &[u8]) -> io::Result<Response> {
    let not_a_kernel =
        || io::Error::new(io::ErrorKind::InvalidData, "what answers there is not a paraph kernel");
    stream.write_all(request)?;
    let (mut bytes, mut chunk) = (vec![], [0; 4096]);
    while bytes.len() < HEAD_BYTES {
        match stream.read(&mut chunk) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => bytes.extend(chunk.iter().take(count)),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        }
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut head = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(head_length) =
            head.parse(&bytes).map_err(|_| not_a_kernel())?
        else {
            continue;
        };
        let number = |name: &str| {
            let header = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
            header
                .and_then(|header| str::from_utf8(header.value).ok()?.parse::<u64>().ok())
                .ok_or_else(not_a_kernel)
        };
        let (is_ok, time) = (head.code == Some(200), Time(number("paraph-time")?));
        let length = usize::try_from(number("content-length")?)
            .ok()
            .filter(|length| *length <= REPLY_BYTES)
            .ok_or_else(not_a_kernel)?;
        let mut body = bytes.split_off(head_length);
        let received = body.len();
        body.resize(length, 0);
        stream.read_exact(body.get_mut(received..).ok_or_else(not_a_kernel)?)?;
        return Ok(Response { is_ok, time, body });
    }
    Err(not_a_kernel())
}
