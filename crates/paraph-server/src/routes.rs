//! The HTTP API: `POST /v1/OPERATION`, with the signature in the `Authorization` header, and three
//! pages for whoever runs the kernel.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{
    AUTHORIZATION, CONNECTION, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER,
};
use hyper::{Method, StatusCode};
use paraph_core::{Fault, Op, Query, Request, limits};
use paraph_kernel::Inquiry;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::{sleep_until, timeout_at};

use crate::metrics::Shed;
use crate::room::{Room, Seat};
use crate::serve::{Phase, Shared};
use crate::writes::Job;

const TIME: HeaderName = HeaderName::from_static("paraph-time");
const JSON: &str = "application/json";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
/// A waiting query looks again at most this often, however busy the log is.
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// And a crowd of them less often, or its looking would leave the sequencer no time to decide.
const LOOK_APART: Duration = Duration::from_micros(200);
/// A body this small is never refused for want of memory.
const SMALL_BODY: usize = 16 << 10;

type Response = hyper::Response<Full<Bytes>>;

/// What one lane's connections share.
pub(crate) struct Api {
    pub(crate) shared: Arc<Shared>,
    pub(crate) room: Arc<Room>,
    pub(crate) jobs: mpsc::UnboundedSender<Job>,
    /// On the network, where a client may have another node to turn to.
    pub(crate) is_remote: bool,
    /// Whether its thread may wait for the kernel.
    pub(crate) may_block: bool,
}

enum Refusal {
    Fault(Fault),
    /// The kernel has not heard it.
    Shed(Shed),
}

impl Api {
    pub(crate) async fn handle(&self, request: hyper::Request<Incoming>, seat: &Seat) -> Response {
        seat.expect_body(Instant::now());
        let page = matches!(*request.method(), Method::GET | Method::HEAD)
            .then(|| self.page(request.uri().path()));
        let mut response = match page.flatten() {
            Some(page) => page,
            None => self.respond(self.operate(request, seat).await),
        };
        if self.is_remote && *self.shared.phase.borrow() != Phase::Serving {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        seat.expect_next(Instant::now());
        response
    }

    /// These need no signature, so they never reach the kernel and tell only counts.
    fn page(&self, path: &str) -> Option<Response> {
        let status = |word: &str| format!("{{\"status\":\"{word}\"}}\n").into_bytes();
        Some(match path {
            "/healthz" => self.reply(200, JSON, status("alive")),
            "/readyz" => match self.shared.readiness() {
                Ok(()) => self.reply(200, JSON, status("ready")),
                Err(why) => self.reply(503, JSON, status(why)),
            },
            "/metrics" => self.reply(200, METRICS, crate::metrics::page(&self.shared).into_bytes()),
            _ => return None,
        })
    }

    async fn operate(
        &self,
        http: hyper::Request<Incoming>,
        seat: &Seat,
    ) -> Result<Vec<u8>, Refusal> {
        let (head, body) = http.into_parts();
        // First of all: a reply to an unread body closes the connection under a client that sends it.
        let (body, bytes) = self.read(body).await?;
        let op = head.uri.path().strip_prefix("/v1/").filter(|_| head.method == Method::POST);
        let op = op.and_then(|op| op.parse().ok()).ok_or_else(no_such_operation)?;
        let signed = head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let request = signed.and_then(|signed| Request::from_http(op, signed, body));
        let request = request.ok_or(Fault::Unauthenticated)?;
        // It pins the connection's buffer, which could otherwise be used again.
        drop(head);
        seat.wait_for_kernel();
        if op == Op::Query {
            self.query(request, bytes).await
        } else {
            self.submit(request, bytes).await
        }
    }

    /// Memory is counted as the bytes come, so that announcing a large body holds none.
    async fn read(
        &self,
        mut body: Incoming,
    ) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>), Refusal> {
        let too_large =
            || Fault::Malformed("the body is larger than the limit of 1 MiB".to_owned());
        if body.size_hint().lower() > limits::BODY_BYTES as u64 {
            return Err(too_large().into());
        }
        let (mut bytes, mut counted) = (vec![], None::<OwnedSemaphorePermit>);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| Fault::Malformed("the body was cut short".to_owned()))?;
            let Some(data) = frame.data_ref() else { continue };
            bytes.extend_from_slice(data);
            if bytes.len() > limits::BODY_BYTES {
                return Err(too_large().into());
            }
            if bytes.len() > SMALL_BODY {
                let mut more = self.room.body_bytes.take(data.len()).ok_or(Shed::Bodies)?;
                counted.take().into_iter().for_each(|before| more.merge(before));
                counted = Some(more);
            }
        }
        Ok((bytes, counted))
    }

    async fn submit(
        &self,
        request: Request,
        bytes: Option<OwnedSemaphorePermit>,
    ) -> Result<Vec<u8>, Refusal> {
        let shares = (self.room.writes.take(1).ok_or(Shed::Queue)?, bytes);
        let id = self.is_remote.then(|| request.header.id(self.shared.kernel.origin()));
        let ((sender, answer), queued) = (oneshot::channel(), Instant::now());
        self.jobs.send(Job { request, queued, answer: sender, shares }).map_err(|_| stopping())?;
        let mut answer = answer.await.map_err(|_| Shed::Stale)??;
        answer.signature = id.and_then(|id| self.shared.kernel.sign_allow(id, &answer));
        self.shared.metrics.decided(answer.result, queued.elapsed());
        Ok(serde_json::to_vec(&answer).map_err(|error| Fault::Unavailable(error.to_string()))?)
    }

    /// A query that may be slow runs off the lane's thread, and one that waits on no thread at all.
    async fn query(
        &self,
        request: Request,
        bytes: Option<OwnedSemaphorePermit>,
    ) -> Result<Vec<u8>, Refusal> {
        let shares = (self.room.queries.take(1).ok_or(Shed::Queue)?, bytes);
        let (mut commits, shared) = (self.shared.commits.clone(), self.shared.clone());
        commits.mark_unchanged();
        // Handing a brief one to another thread and back would take longer than answering it.
        let admitted =
            if self.may_block { Ok(shared.kernel.admit(request)?) } else { Err(request) };
        let is_brief = admitted.as_ref().is_ok_and(Inquiry::is_brief);
        let first = move || {
            let _shares = shares;
            let mut inquiry = admitted.or_else(|request| shared.kernel.admit(request))?;
            shared.metrics.queried();
            let answer = match (inquiry.query(), inquiry.caller()) {
                (Query::Console(ask), (name, key)) => Some(shared.console.answer(name, key, ask)?),
                _ => shared.kernel.poll(&mut inquiry)?,
            };
            Ok::<_, Fault>((answer, inquiry))
        };
        match if is_brief {
            first()?
        } else {
            spawn_blocking(first).await.map_err(|_| stopping())??
        } {
            (Some(answer), _) => Ok(answer),
            (None, inquiry) => Box::pin(self.wait(inquiry, commits)).await,
        }
    }

    async fn wait(
        &self,
        mut inquiry: Inquiry,
        mut commits: tokio::sync::watch::Receiver<()>,
    ) -> Result<Vec<u8>, Refusal> {
        let _place = self.room.waiters.take(1).ok_or(Shed::Waiters)?;
        let mut phase = self.shared.phase.clone();
        let last = if self.is_remote { Phase::Draining } else { Phase::Closing };
        loop {
            let crowd = u32::try_from(self.room.waiters.used()).unwrap_or(u32::MAX);
            let pause = LOOK_EVERY.max(LOOK_APART * crowd);
            sleep_until(inquiry.deadline().min(Instant::now() + pause).into()).await;
            tokio::select! {
                biased;
                _ = phase.wait_for(|phase| *phase >= last) => match self.is_remote {
                    true => return Err(stopping().into()),
                    false => inquiry.stop_waiting(),
                },
                _ = timeout_at(inquiry.deadline().into(), commits.changed()) => {}
            }
            let shared = self.shared.clone();
            let again = move || shared.kernel.poll(&mut inquiry).map(|answer| (answer, inquiry));
            match spawn_blocking(again).await.map_err(|_| stopping())?? {
                (Some(answer), _) => return Ok(answer),
                (None, waiting) => inquiry = waiting,
            }
        }
    }

    fn respond(&self, result: Result<Vec<u8>, Refusal>) -> Response {
        let (status, fault) = match result {
            Ok(body) => return self.reply(200, JSON, body),
            Err(Refusal::Shed(cause)) => (429, self.shared.metrics.shed(cause)),
            Err(Refusal::Fault(fault)) => {
                self.shared.metrics.failed(fault.status());
                (fault.status(), fault)
            }
        };
        self.reply(status, JSON, serde_json::to_vec(&fault).unwrap_or_default())
    }

    /// Every reply has the kernel's time, by which a client with a wrong clock can sign.
    fn reply(&self, status: u16, kind: &'static str, body: Vec<u8>) -> Response {
        let mut response = Response::new(body.into());
        *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        headers.insert(TIME, self.shared.kernel.now().0.into());
        if matches!(status, 429 | 503) {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Shed> for Refusal {
    fn from(cause: Shed) -> Self {
        Self::Shed(cause)
    }
}

fn no_such_operation() -> Fault {
    Fault::NotFound("there is no such operation; requests go to POST /v1/OPERATION".to_owned())
}

fn stopping() -> Fault {
    Fault::Unavailable("the kernel is stopping".to_owned())
}
