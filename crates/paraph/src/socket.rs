//! The home's socket, served for an embedded kernel: a thread for each caller, and no runtime.
//!
//! Its callers are few and the home's own user: workers, and the `paraph` command.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use paraph_client::{Error as ClientError, Home, Reply};
use paraph_core::{Fault, Op, Request, limits};
use parking_lot::Mutex;

use crate::host::Host;

const HEAD_BYTES: u64 = 16 << 10;

pub(crate) struct Socket {
    home: Home,
    listener: UnixListener,
    /// `None` once it is closed.
    callers: Mutex<Option<HashMap<RawFd, Arc<UnixStream>>>>,
}

impl Socket {
    pub(crate) fn bind(home: &Home) -> Result<Arc<Self>, ClientError> {
        let callers = Mutex::new(Some(HashMap::new()));
        Ok(Arc::new(Self { listener: home.listen()?, home: home.clone(), callers }))
    }

    pub(crate) fn serve(self: Arc<Self>, host: Arc<Host>) -> io::Result<()> {
        let accept = move || {
            for stream in self.listener.incoming() {
                let mut callers = self.callers.lock();
                let Some(open) = callers.as_mut() else { return };
                let Ok(stream) = stream.map(Arc::new) else {
                    // Most likely out of file descriptors, until some caller leaves.
                    drop(callers);
                    thread::sleep(Duration::from_millis(10));
                    continue;
                };
                let (socket, host, caller) = (self.clone(), host.clone(), stream.clone());
                let converse = move || {
                    let mut reader = BufReader::new(&*caller);
                    while answer(&host, &mut reader).is_some() {}
                    let _ = caller.shutdown(Shutdown::Both);
                    socket.callers.lock().as_mut().map(|open| open.remove(&caller.as_raw_fd()))
                };
                if thread::Builder::new().name("paraph-caller".into()).spawn(converse).is_ok() {
                    open.insert(stream.as_raw_fd(), stream);
                }
            }
        };
        thread::Builder::new().name("paraph-socket".into()).spawn(accept).map(drop)
    }

    /// A caller whose request has been read still gets its answer.
    pub(crate) fn close(&self) {
        for caller in self.callers.lock().take().into_iter().flat_map(HashMap::into_values) {
            let _ = caller.shutdown(Shutdown::Read);
        }
        // This wakes the thread that accepts, which then finds the socket closed.
        let _ = self.home.with_socket(|socket| UnixStream::connect(socket));
        let _ = std::fs::remove_file(self.home.socket());
    }

    pub(crate) fn descriptors(&self) -> Vec<RawFd> {
        let callers = self.callers.try_lock();
        let callers = callers.iter().flat_map(|open| open.iter().flat_map(HashMap::keys));
        callers.copied().chain([self.listener.as_raw_fd()]).collect()
    }
}

/// Answers one request. `None` ends the connection.
fn answer(host: &Host, reader: &mut BufReader<&UnixStream>) -> Option<()> {
    let request = read(reader)?;
    // After a request that could not be read, no one knows where the next one starts.
    let may_go_on = request.is_ok();
    let Reply { time, result, .. } = match request {
        Ok(request) if request.header.op == Op::Query => host.query(request)?,
        Ok(request) => {
            let Reply { time, result, .. } = host.submit(request)?;
            let result = result.map(|answer| serde_json::to_vec(&answer).unwrap_or_default());
            Reply::new(time, result)
        }
        Err(fault) => host.with(|_| Err(fault))?,
    };
    let status = result.as_ref().map_or_else(Fault::status, |_| 200);
    let body = result.unwrap_or_else(|fault| serde_json::to_vec(&fault).unwrap_or_default());
    let head = format!(
        "HTTP/1.1 {status} \r\ncontent-type: application/json\r\ncontent-length: {}\r\nparaph-time: {}\r\n{}\r\n",
        body.len(),
        time.0,
        if may_go_on { "" } else { "connection: close\r\n" }
    );
    reader.get_mut().write_all(&[head.into_bytes(), body].concat()).ok().filter(|()| may_go_on)
}

fn read(reader: &mut impl BufRead) -> Option<Result<Request, Fault>> {
    let (mut bytes, mut start) = (vec![], reader.take(HEAD_BYTES));
    while !bytes.ends_with(b"\r\n\r\n") {
        start.read_until(b'\n', &mut bytes).ok().filter(|count| *count > 0)?;
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut head = httparse::Request::new(&mut headers);
    head.parse(&bytes).ok()?;
    let header = |name: &str| {
        let found = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        str::from_utf8(found?.value).ok()
    };
    let op = head.path?.strip_prefix("/v1/").filter(|_| head.method == Some("POST"));
    let Some(op) = op.and_then(|op| op.parse().ok()) else {
        let why = "this home's kernel is embedded in a program, and serves only POST /v1/OPERATION";
        return Some(Err(Fault::NotFound(why.to_owned())));
    };
    let length = header("content-length").and_then(|length| length.parse().ok());
    let Some(length) = length.filter(|length| *length <= limits::BODY_BYTES) else {
        let why = "the body needs a content-length of at most 1 MiB";
        return Some(Err(Fault::Malformed(why.to_owned())));
    };
    let mut body = vec![0; length];
    reader.read_exact(&mut body).ok()?;
    let request = header("authorization").and_then(|signed| Request::from_http(op, signed, body));
    Some(request.ok_or(Fault::Unauthenticated))
}
