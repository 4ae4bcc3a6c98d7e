//! A server that is reached by Streamable HTTP, in either era of the protocol.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use paraph_core::Json;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::Server;
use super::events::Events;
use super::message::{self, Envelope, INTERNAL_ERROR, Id};
use super::relay::Relay;
use super::session::Session;
use crate::Error;

/// How long a connection may take, and how long open requests get once the client has gone.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long to wait before a broken stream is taken up again, unless the server says.
const RETRY: Duration = Duration::from_secs(1);

/// Empty once it is closed.
pub(super) struct Upstream(Mutex<Option<(Queue, JoinHandle<()>)>>);

type Queue = UnboundedSender<Vec<u8>>;

struct Link {
    http: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    url: Uri,
    headers: HeaderMap,
    session: Mutex<Session>,
    relay: Arc<Relay>,
}

/// The request that a response is awaited for.
struct Awaited {
    id: Id,
    method: String,
}

/// Why a request has no response.
struct Failure {
    cause: String,
    may_have_arrived: bool,
}

impl Upstream {
    pub(super) fn start(url: &str, headers: &[String], relay: Arc<Relay>) -> Result<Self, Error> {
        let refuse = |cause: &str| Error::Upstream(cause.to_owned());
        let proxied = url.strip_prefix("http+proxy://").map(|rest| format!("http://{rest}"));
        let url = proxied.as_deref().unwrap_or(url).parse::<Uri>().ok();
        let url = url.filter(|it| matches!(it.scheme_str(), Some("http" | "https")));
        let url = url.ok_or_else(|| refuse("write its URL as https://HOST/PATH"))?;
        let is_local = url.host().is_some_and(paraph_outbound::is_local);
        if url.scheme_str() == Some("http") && !is_local && proxied.is_none() {
            return Err(refuse(paraph_outbound::UNENCRYPTED));
        }
        let header = |line: &String| {
            let (name, value) = line.split_once(':')?;
            Some((
                name.trim().parse::<HeaderName>().ok()?,
                value.trim().parse::<HeaderValue>().ok()?,
            ))
        };
        let headers = headers.iter().map(header).collect::<Option<_>>();
        let headers = headers.ok_or_else(|| refuse("write each header as `Name: value`"))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| refuse(&error.to_string()))?;
        let http = Client::builder(TokioExecutor::new()).build(connector(&url)?);
        let link = Arc::new(Link { http, url, headers, session: Mutex::default(), relay });
        let (sender, lines) = unbounded_channel();
        Ok(Self(Mutex::new(Some((
            sender,
            thread::spawn(move || runtime.block_on(link.serve(lines))),
        )))))
    }
}

fn connector(url: &Uri) -> Result<HttpsConnector<HttpConnector>, Error> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(PATIENCE));
    let tls = match url.scheme_str() {
        Some("https") => paraph_outbound::trusting(None),
        _ => paraph_outbound::trusting_nobody(),
    };
    let tls = tls.map_err(|error| Error::Upstream(error.to_string()))?;
    Ok(HttpsConnector::from((tcp, tls)))
}

impl Server for Upstream {
    fn send(&self, line: Vec<u8>) {
        self.0.lock().as_ref().map(|(sender, _)| sender.send(line));
    }

    fn close(&self) -> u8 {
        let thread = self.0.lock().take().map(|(_, thread)| thread);
        u8::from(thread.is_some_and(|thread| thread.join().is_err()))
    }
}

impl Link {
    async fn serve(self: Arc<Self>, mut lines: UnboundedReceiver<Vec<u8>>) {
        let (mut tasks, mut open) = (JoinSet::new(), HashMap::<Id, AbortHandle>::new());
        let mut listener = JoinSet::new();
        while let Some(line) = lines.recv().await {
            while tasks.try_join_next().is_some() {}
            open.retain(|_, task| !task.is_finished());
            let envelope = serde_json::from_slice::<Envelope>(&line).ok();
            let headers = self.session.lock().headers(envelope.as_ref());
            let method = envelope.as_ref().and_then(|it| it.method.clone());
            let id = envelope.as_ref().and_then(|it| Id::of(it.id.as_ref()));
            let params = envelope
                .and_then(|it| it.params)
                .filter(|_| method.as_deref() == Some("notifications/cancelled"));
            let cancelled =
                params.and_then(|it| Id::of(it.get().parse::<Json>().ok()?.get("requestId")));
            // In the stateless era, closing a request's stream is how it is cancelled.
            if let Some(id) = cancelled.filter(|_| self.session.lock().version.is_none()) {
                open.remove(&id).iter().for_each(AbortHandle::abort);
                continue;
            }
            let awaited = id.clone().zip(method.clone()).map(|(id, method)| Awaited { id, method });
            let post = self.clone().post(line, headers, awaited);
            match (id, method.as_deref()) {
                // What follows these must not overtake them.
                (_, Some("initialize")) => post.await,
                (None, Some("notifications/initialized")) => {
                    post.await;
                    listener.abort_all();
                    listener.spawn(self.clone().listen());
                }
                (Some(id), Some(_)) => drop(open.insert(id, tasks.spawn(post))),
                _ => drop(timeout(PATIENCE, post).await),
            }
        }
        let _ = timeout(PATIENCE, tasks.join_all()).await;
        let headers = self.session.lock().headers(None);
        if self.session.lock().id.is_some() {
            // A server need not let a client end its session.
            let _ = timeout(RETRY, self.request(Method::DELETE, headers, vec![])).await;
        }
    }

    /// Sends one message. A request always gets an answer, if only the gate's own error.
    async fn post(
        self: Arc<Self>,
        line: Vec<u8>,
        headers: Vec<(String, String)>,
        awaited: Option<Awaited>,
    ) {
        let mut events = Events::default();
        let mut response =
            self.request(Method::POST, headers, line.trim_ascii_end().to_vec()).await;
        // Only a first try can show that the server did not take the request.
        let is_refused = match &response {
            Ok(response) => (300..500).contains(&response.status().as_u16()),
            Err(failure) => !failure.may_have_arrived,
        };
        let cause = loop {
            let status = response.as_ref().map(Response::status).map_err(|it| it.cause.clone());
            let is_answered = match response {
                Ok(response) => self.read(response, &mut events, awaited.as_ref()).await,
                Err(_) => false,
            };
            match status {
                _ if is_answered => return,
                Err(cause) => break cause,
                Ok(status) if !status.is_success() => break self.refusal(status),
                Ok(_) if awaited.is_none() => return,
                Ok(_) if events.last_id.is_none() => {
                    break "it ended the stream without an answer".into();
                }
                Ok(_) => response = self.take_up(&mut events).await,
            }
        };
        let cause = Error::Upstream(cause).to_string();
        match awaited {
            Some(Awaited { id, .. }) => {
                if !is_refused {
                    self.relay.lose(&id);
                }
                let answer = message::error(Some(&id), INTERNAL_ERROR, &cause);
                self.relay.on_server_line(answer.as_bytes());
            }
            None => eprintln!("paraph: {cause}"),
        }
    }

    fn refusal(&self, status: StatusCode) -> String {
        let advice = match status.as_u16() {
            401 | 403 => "; give its credentials with --header-from",
            404 if self.session.lock().id.is_some() => "; its session has ended, so connect again",
            300..=399 => "; redirects are not followed, so give the final URL",
            _ => "",
        };
        format!("it answered {status}{advice}")
    }

    /// Relays what the server sends unasked, for as long as it offers a stream for that.
    async fn listen(self: Arc<Self>) {
        let mut events = Events::default();
        let headers = self.session.lock().headers(None);
        let mut response = self.request(Method::GET, headers, vec![]).await;
        loop {
            match response {
                Ok(response) if response.status() != StatusCode::OK => return,
                Ok(response) => drop(self.read(response, &mut events, None).await),
                Err(_) => {}
            }
            response = self.take_up(&mut events).await;
        }
    }

    /// Opens a broken stream again, after its last event.
    async fn take_up(&self, events: &mut Events) -> Result<Response<Incoming>, Failure> {
        sleep(events.retry.unwrap_or(RETRY)).await;
        events.restart();
        let mut headers = self.session.lock().headers(None);
        headers.extend(events.last_id.clone().map(|id| ("last-event-id".to_owned(), id)));
        self.request(Method::GET, headers, vec![]).await
    }

    async fn request(
        &self,
        method: Method,
        headers: Vec<(String, String)>,
        body: Vec<u8>,
    ) -> Result<Response<Incoming>, Failure> {
        let start = Request::builder().method(method).uri(&self.url);
        let start = start
            .header(ACCEPT, "application/json, text/event-stream")
            .header(CONTENT_TYPE, "application/json");
        let request =
            headers.iter().fold(start, |request, (name, value)| request.header(name, value));
        let mut request = request
            .body(Full::from(body))
            .map_err(|error| Failure { cause: error.to_string(), may_have_arrived: false })?;
        request.headers_mut().extend(self.headers.clone());
        self.http.request(request).await.map_err(|error| {
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            Failure { cause, may_have_arrived: !error.is_connect() }
        })
    }

    /// Relays a response's messages as they come, and says whether the awaited answer was one.
    async fn read(
        &self,
        response: Response<Incoming>,
        events: &mut Events,
        awaited: Option<&Awaited>,
    ) -> bool {
        let (head, mut body) = response.into_parts();
        let header =
            |name| head.headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
        if awaited.is_some_and(|it| it.method == "initialize") {
            self.session.lock().id = header("mcp-session-id").map(str::to_owned);
        }
        if !header("content-type").is_some_and(|kind| kind.starts_with("text/event-stream")) {
            let bytes = body.collect().await.map(|all| all.to_bytes()).unwrap_or_default();
            // JSON has no newline inside a string, so these are only spacing.
            let line: Vec<_> =
                bytes.trim_ascii().iter().copied().filter(|byte| !b"\r\n".contains(byte)).collect();
            let is_batch = head.status.is_success() && line.starts_with(b"[");
            let is_answer = self.is_answer(&line, awaited);
            if is_answer || is_batch {
                self.relay.on_server_line(&line);
            }
            return is_answer;
        }
        while let Some(Ok(frame)) = body.frame().await {
            for line in events.feed(frame.data_ref().map_or(&[], |data| data)) {
                let is_answer = self.is_answer(&line, awaited);
                self.relay.on_server_line(&line);
                if is_answer {
                    // Read to its end, the connection can be used again.
                    tokio::spawn(timeout(RETRY, body.collect()));
                    return true;
                }
            }
        }
        false
    }

    fn is_answer(&self, line: &[u8], awaited: Option<&Awaited>) -> bool {
        let Some((awaited, answer)) =
            awaited.and_then(|it| Some((it, serde_json::from_slice::<Envelope>(line).ok()?)))
        else {
            return false;
        };
        let is_answer =
            answer.method.is_none() && Id::of(answer.id.as_ref()).as_ref() == Some(&awaited.id);
        if is_answer {
            self.session.lock().learn(&awaited.method, &answer);
        }
        is_answer
    }
}
