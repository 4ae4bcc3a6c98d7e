//! The HTTP API: `POST /v1/OPERATION`, with the signature in the `Authorization` header.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::State;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderName, HeaderValue, Request as HttpRequest, Response, StatusCode};
use axum::routing::post;
use paraph_console::Console;
use paraph_core::{Answer, Fault, Op, Query, Request, limits};
use paraph_kernel::Kernel;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout, timeout_at};

const TIME: HeaderName = HeaderName::from_static("paraph-time");
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// A waiting query looks again at most this often, however busy the log is.
const LOOK_EVERY: Duration = Duration::from_millis(20);

pub(crate) type Job = (Request, oneshot::Sender<Result<Answer, Fault>>);

pub(crate) struct Api {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) console: Arc<Console>,
    pub(crate) jobs: mpsc::UnboundedSender<Job>,
    /// Changes with every commit.
    pub(crate) commits: watch::Receiver<()>,
    pub(crate) stopping: watch::Receiver<bool>,
}

pub(crate) fn router(api: Api) -> Router {
    let unknown = async |State(api): State<Arc<Api>>| api.respond(Err(no_such_operation()));
    Router::new().route("/v1/{op}", post(handle)).fallback(unknown).with_state(Arc::new(api))
}

async fn handle(State(api): State<Arc<Api>>, request: HttpRequest<Body>) -> Response<Body> {
    let result = match read(request).await {
        Ok(request) if request.header.op == Op::Query => api.query(request).await,
        Ok(request) => api.submit(request).await,
        Err(fault) => Err(fault),
    };
    api.respond(result)
}

async fn read(request: HttpRequest<Body>) -> Result<Request, Fault> {
    let (head, body) = request.into_parts();
    let too_large = || {
        Fault::Malformed("the body is larger than the limit of 1 MiB, or was cut short".to_owned())
    };
    if body.size_hint().lower() > limits::BODY_BYTES as u64 {
        return Err(too_large());
    }
    let body = timeout(BODY_TIMEOUT, to_bytes(body, limits::BODY_BYTES))
        .await
        .ok()
        .and_then(Result::ok)
        .ok_or_else(too_large)?;
    // Only now: a reply to an unread body closes the connection under a client that is sending it.
    let op = head
        .uri
        .path()
        .strip_prefix("/v1/")
        .and_then(|op| op.parse().ok())
        .ok_or_else(no_such_operation)?;
    let authorization = head
        .headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok())
        .ok_or(Fault::Unauthenticated)?;
    Request::from_http(op, authorization, body.into()).ok_or(Fault::Unauthenticated)
}

impl Api {
    async fn submit(&self, request: Request) -> Result<Vec<u8>, Fault> {
        let (sender, answer) = oneshot::channel();
        self.jobs.send((request, sender)).map_err(|_| stopping())?;
        serde_json::to_vec(&answer.await.map_err(|_| stopping())??)
            .map_err(|error| Fault::Unavailable(error.to_string()))
    }

    /// A query may be slow, so it runs off the lane's thread, and it waits on no thread at all.
    async fn query(&self, request: Request) -> Result<Vec<u8>, Fault> {
        let (mut commits, mut is_stopping, kernel) =
            (self.commits.clone(), self.stopping.clone(), self.kernel.clone());
        commits.mark_unchanged();
        let console = self.console.clone();
        let first = move || {
            let mut inquiry = kernel.admit(request)?;
            let answer = match (inquiry.query(), inquiry.caller()) {
                (Query::Console(ask), (name, key)) => Some(console.answer(name, key, ask)?),
                _ => kernel.poll(&mut inquiry)?,
            };
            Ok::<_, Fault>((answer, inquiry))
        };
        let (mut answer, mut inquiry) = spawn_blocking(first).await.map_err(|_| stopping())??;
        loop {
            if let Some(answer) = answer {
                return Ok(answer);
            }
            sleep(LOOK_EVERY).await;
            tokio::select! {
                _ = timeout_at(inquiry.deadline().into(), commits.changed()) => {}
                _ = is_stopping.wait_for(|stopping| *stopping) => inquiry.stop_waiting(),
            }
            let kernel = self.kernel.clone();
            let again = move || kernel.poll(&mut inquiry).map(|answer| (answer, inquiry));
            (answer, inquiry) = spawn_blocking(again).await.map_err(|_| stopping())??;
        }
    }

    /// Every reply has the kernel's time, by which a client with a wrong clock can sign.
    fn respond(&self, result: Result<Vec<u8>, Fault>) -> Response<Body> {
        let status = match &result {
            Ok(_) => StatusCode::OK,
            Err(fault) => StatusCode::from_u16(fault.status()).unwrap_or(StatusCode::BAD_REQUEST),
        };
        let mut response = Response::new(Body::from(
            result.unwrap_or_else(|fault| serde_json::to_vec(&fault).unwrap_or_default()),
        ));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response.headers_mut().insert(TIME, self.kernel.now().0.into());
        response
    }
}

fn no_such_operation() -> Fault {
    Fault::NotFound("there is no such operation; requests go to POST /v1/OPERATION".to_owned())
}

fn stopping() -> Fault {
    Fault::Unavailable("the kernel is stopping".to_owned())
}
