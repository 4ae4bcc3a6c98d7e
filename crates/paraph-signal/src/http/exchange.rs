//! One request and its reply, as a service sees them.
//!
//! The protocol gives its own codes to a bad `Content-Length`, in its own order, which a general
//! server would answer before any handler ran. So the head is parsed here, by httparse.

use serde::Serialize;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use ureq::http::StatusCode;

use crate::envelope;
use crate::error::{Code, Error, Result, ensure};
use crate::json;

const MAX_HEAD: usize = 16 << 10;

/// What a [`Server`](super::Server) serves. It is called on a thread that may block.
pub trait Service: Send + Sync + 'static {
    fn answer(&self, request: &Incoming) -> Result<Reply>;

    /// Whether requests that queue up should come to [`Self::answer_all`] together. Only for a
    /// service that never waits on another machine, or one slow request would hold up the rest.
    fn batches(&self) -> bool {
        false
    }

    /// One outcome for each request, in order.
    fn answer_all(&self, requests: &[Incoming]) -> Vec<Result<Reply>> {
        requests.iter().map(|request| self.answer(request)).collect()
    }

    /// How this service words a failure.
    fn refuse(&self, code: Code) -> Reply {
        Reply::error(code)
    }
}

/// A request.
pub struct Incoming {
    method: String,
    target: String,
    pub(super) within_rate: bool,
    media_type: String,
    authorization: String,
    body: Result<Vec<u8>>,
}

/// A status and a JSON body.
pub struct Reply {
    pub(crate) status: u16,
    body: String,
}

impl Incoming {
    /// The method, and the path with any query.
    pub(crate) fn route(&self) -> (&str, &str) {
        (&self.method, &self.target)
    }

    pub(crate) fn check_rate(&self) -> Result<()> {
        ensure!(self.within_rate, Code::RateLimited, "too many requests from this address");
        Ok(())
    }

    pub(crate) fn check_media_type(&self, expected: &str) -> Result<()> {
        let given = self.media_type.split(';').next().unwrap_or_default().trim();
        ensure!(given.eq_ignore_ascii_case(expected), Code::UnsupportedMediaType, "not {expected}");
        Ok(())
    }

    pub(crate) fn body(&self) -> Result<&[u8]> {
        self.body.as_deref().map_err(Error::clone)
    }

    /// The secret in `Authorization: SCHEME SECRET`.
    pub(crate) fn credential(&self, scheme: &str) -> Option<&str> {
        Some(self.authorization.strip_prefix(scheme)?.strip_prefix(' ')?.trim())
    }

    pub(crate) fn not_found(&self) -> Error {
        Code::NotFound.because("no such endpoint")
    }

    /// Whether the client may still be sending a body that was not read.
    pub(super) fn is_unread(&self) -> bool {
        self.body.is_err() && self.method != "GET"
    }

    pub(super) async fn read(stream: &mut TcpStream) -> Result<Self> {
        let mut bytes = Vec::with_capacity(2048);
        let (mut request, head, waits, length) = loop {
            read_more(stream, &mut bytes).await?;
            let mut headers = [httparse::EMPTY_HEADER; 100];
            let mut parsed = httparse::Request::new(&mut headers);
            let status =
                parsed.parse(&bytes).map_err(|error| Code::InvalidRequest.because(error))?;
            if let httparse::Status::Complete(head) = status {
                let waits = header(&parsed, "expect").eq_ignore_ascii_case("100-continue");
                break (Self::from_head(&parsed), head, waits, body_length(&parsed));
            }
            ensure!(bytes.len() < MAX_HEAD, Code::InvalidRequest, "the headers are too long");
        };
        request.body = match length {
            Ok(length) => {
                bytes.drain(..head);
                if waits && bytes.is_empty() {
                    let _ = stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").await;
                }
                while bytes.len() < length {
                    read_more(stream, &mut bytes).await?;
                }
                bytes.truncate(length);
                Ok(bytes)
            }
            Err(error) => Err(error),
        };
        Ok(request)
    }

    fn from_head(head: &httparse::Request) -> Self {
        Self {
            method: head.method.unwrap_or_default().to_owned(),
            target: head.path.unwrap_or_default().to_owned(),
            within_rate: true,
            media_type: header(head, "content-type"),
            authorization: header(head, "authorization"),
            body: Ok(Vec::new()),
        }
    }
}

impl Reply {
    pub(crate) fn new(status: u16, body: impl Serialize) -> Self {
        Self { status, body: json::compact(body) }
    }

    pub(crate) fn error(code: Code) -> Self {
        Self::new(status_of(code), json!({"error": code.as_str()}))
    }

    /// A failure as the direct endpoint words it.
    pub(crate) fn not_accepted(code: Code) -> Self {
        Self::new(status_of(code), json!({"accepted": false, "error": code.as_str()}))
    }

    pub(crate) fn with_status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub(super) fn to_http(&self) -> String {
        let Self { status, body } = self;
        let reason =
            StatusCode::from_u16(*status).ok().and_then(|status| status.canonical_reason());
        let retry = match status {
            429 => "Retry-After: 60\r\n",
            503 => "Retry-After: 1\r\n",
            _ => "",
        };
        format!(
            "HTTP/1.1 {status} {}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\
             Cache-Control: no-store\r\nConnection: close\r\n{retry}\r\n{body}",
            reason.unwrap_or_default(),
            body.len()
        )
    }
}

fn status_of(code: Code) -> u16 {
    match code {
        Code::Unauthorized => 401,
        Code::InvalidDeliveryTicket => 403,
        Code::NotFound | Code::RelayDiscoveryNotConfigured => 404,
        Code::RequestTimeout => 408,
        Code::NonceConflict => 409,
        Code::InvalidBodySize | Code::RelayPageTooSmall => 413,
        Code::UnsupportedMediaType => 415,
        Code::RateLimited | Code::MailboxFull => 429,
        Code::Storage | Code::Internal | Code::EnrollmentInternalError | Code::Local => 500,
        Code::Overloaded => 503,
        Code::InboxCapacityExceeded => 507,
        _ => 400,
    }
}

async fn read_more(stream: &mut TcpStream, bytes: &mut Vec<u8>) -> Result<()> {
    bytes.reserve(2048);
    let count = stream.read_buf(bytes).await.unwrap_or(0);
    ensure!(count > 0, Code::InvalidRequest, "the request ended early");
    Ok(())
}

/// A repeated header is joined with commas, which no header that we read allows.
fn header(head: &httparse::Request, name: &str) -> String {
    let named = head.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
    named.map(|header| String::from_utf8_lossy(header.value)).collect::<Vec<_>>().join(",")
}

fn body_length(head: &httparse::Request) -> Result<usize> {
    let given = header(head, "content-length");
    let digits = given.strip_prefix('-').unwrap_or(&given);
    ensure!(
        digits.bytes().all(|b| b.is_ascii_digit()),
        Code::InvalidContentLength,
        "Content-Length is not a number"
    );
    let framed = header(head, "transfer-encoding").is_empty();
    let length = given.parse().ok().filter(|n| framed && (1..=envelope::MAX_BYTES).contains(n));
    length.ok_or_else(|| Code::InvalidBodySize.because("Content-Length must be 1 to 65536"))
}
