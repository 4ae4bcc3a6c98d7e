//! From an HTTP request to a page. Every check of where it came from, and from whom, is here.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, to_bytes};
use hyper::body::Incoming;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use maud::Markup;
use paraph_core::{EntryId, Fault, Salt, Site};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::access::{Errand, SESSION_LIFE, Visitor};
use crate::console::Shared;
use crate::pages::{self, Params, Visit, door};

const BODY_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const LIVE_WAIT: Duration = Duration::from_secs(20);
const LIVE_EVERY: Duration = Duration::from_millis(100);

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

type Reply = Response<Body>;

pub(crate) async fn handle(shared: Arc<Shared>, request: Request<Incoming>) -> Reply {
    let mut reply = answer(shared, request).await;
    for (name, value) in HEADERS {
        reply.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    reply
}

async fn answer(shared: Arc<Shared>, request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    let settings = shared.settings.read().clone();
    // A page whose own name has been pointed at this machine sends that name.
    let mut sites = settings.local().into_iter().chain(settings.public_url);
    let Some(site) = sites.find(|site| field(&head, header::HOST) == Some(site.authority())) else {
        let why = "The console is not served under this name. Run `paraph console` for a link.\n";
        return reply(StatusCode::FORBIDDEN, "text/plain", why);
    };
    if head.method != "GET" && field(&head, header::ORIGIN) != Some(site.as_str()) {
        return data(Err(Fault::Denied("this did not come from the console's own page".into())));
    }
    let Ok(Ok(body)) = timeout(BODY_TIMEOUT, to_bytes(Body::new(body), BODY_BYTES)).await else {
        return data(Err(Fault::Malformed("the body is over 64 KiB, or was cut short".into())));
    };
    let (call, deadline) =
        (Arc::new(Call { shared, head, site, body }), Instant::now() + LIVE_WAIT);
    loop {
        let (this, size) = (call.clone(), call.shared.kernel.size());
        match spawn_blocking(move || this.route(Instant::now() < deadline)).await {
            Ok(Some(reply)) => return reply,
            Ok(None) => {}
            Err(_) => return data(Err(Fault::Unavailable("the kernel is stopping".into()))),
        }
        sleep(LIVE_EVERY).await;
        while call.shared.kernel.size() == size && Instant::now() < deadline {
            sleep(LIVE_EVERY).await;
        }
    }
}

/// A request that is for one of the console's sites, and if it is not a GET, from that site.
struct Call {
    shared: Arc<Shared>,
    head: Parts,
    site: Site,
    body: axum::body::Bytes,
}

impl Call {
    /// `None` if it should be tried again once the log has grown.
    fn route(&self, may_wait: bool) -> Option<Reply> {
        let path: Vec<_> = self.head.uri.path().split('/').filter(|it| !it.is_empty()).collect();
        let asset = |kind, text: &'static str| reply(StatusCode::OK, kind, text);
        let (shared, site, method) = (&*self.shared, &self.site, self.head.method.as_str());
        Some(match (method, path.as_slice()) {
            ("GET", ["console.css"]) => asset("text/css", include_str!("../assets/console.css")),
            ("GET", ["console.js"]) => {
                asset("text/javascript", include_str!("../assets/console.js"))
            }
            ("GET", ["icon.svg"]) => asset("image/svg+xml", include_str!("../assets/icon.svg")),
            ("GET", ["link", token]) => self.follow(token),
            ("POST", ["link", token]) => {
                self.admit(self.json().and_then(|made| shared.enrol(site, token, made)))
            }
            ("POST", ["sign-in", "begin"]) => data(Ok(shared.begin_sign_in(site))),
            ("POST", ["sign-in", "finish"]) => {
                self.admit(self.json().and_then(|signed| shared.finish_sign_in(site, signed)))
            }
            (_, path) => match self.session() {
                Some((token, visitor)) => return self.private(token, &visitor, path, may_wait),
                None if method == "GET" => page(StatusCode::UNAUTHORIZED, door::signed_out()),
                None => data(Err(Fault::Denied("you are signed out; reload the page".into()))),
            },
        })
    }

    fn private(&self, token: Salt, who: &Visitor, path: &[&str], may_wait: bool) -> Option<Reply> {
        let params = Params::parse(self.head.uri.query().unwrap_or_default());
        let visit = match Visit::new(&self.shared, who, params) {
            Ok(visit) => visit,
            Err(fault) => return Some(data(Err(fault))),
        };
        let number =
            |text: &str| text.parse::<EntryId>().map_err(|why| Fault::NotFound(why.to_string()));
        let shown = match (self.head.method.as_str(), path) {
            ("GET", ["live"]) => {
                let is_unchanged = visit.params.text("mark") == Some(&visit.mark);
                let news = json!({"mark": visit.mark, "holds": visit.holds.len()});
                return (!is_unchanged || !may_wait).then(|| data(Ok(news)));
            }
            ("POST", ["sign", "begin"]) => {
                return Some(data(self.json().and_then(|wish| self.shared.begin(who, wish))));
            }
            ("POST", ["sign", "finish"]) => {
                return Some(data(self.json().and_then(|signed| self.shared.finish(who, signed))));
            }
            ("POST", ["sign-out"]) => {
                self.shared.sessions.lock().remove(token);
                return Some(redirect());
            }
            ("GET", ["entry", entry, "receipt"]) => {
                match number(entry)
                    .and_then(|entry| self.shared.kernel.receipt_of(&who.name, entry))
                {
                    Ok(receipt) => {
                        let file = format!("attachment; filename=receipt-{}.json", receipt.entry);
                        let reply = data(Ok(json!(receipt)));
                        return Some(with(reply, header::CONTENT_DISPOSITION, &file));
                    }
                    Err(fault) => Err(fault),
                }
            }
            ("GET", []) => pages::holds::list(&visit),
            ("GET", ["history"]) => pages::history::timeline(&visit),
            ("GET", ["entry", entry]) => {
                number(entry).and_then(|it| pages::entry::show(&visit, it))
            }
            ("GET", ["missions"]) => pages::missions::list(&visit),
            ("GET", ["missions", entry]) => {
                number(entry).and_then(|it| pages::missions::show(&visit, it))
            }
            ("GET", ["authority"]) => pages::authority::show(&visit),
            ("GET", ["overview"]) => pages::overview::show(&visit),
            ("GET", ["passkeys"]) => pages::passkeys::list(&visit),
            _ => Err(Fault::NotFound("there is no such page".to_owned())),
        };
        Some(match shown {
            Ok(markup) => page(StatusCode::OK, markup),
            Err(fault) => page(status(&fault), visit.failure(&fault)),
        })
    }

    fn follow(&self, token: &str) -> Reply {
        let spend = |errand: &mut Errand| match errand {
            Errand::SignIn => std::mem::replace(errand, Errand::Spent),
            other => other.clone(),
        };
        match self.shared.with_link(&self.site, token, spend) {
            Some((visitor, Errand::SignIn)) => self.open_session(visitor, redirect()),
            Some((visitor, Errand::MakePasskey { label })) => {
                let options = self.shared.creation_options(&visitor);
                page(StatusCode::OK, door::make_passkey(&visitor, &label, &options))
            }
            Some(_) => page(StatusCode::FORBIDDEN, door::used_link()),
            None => page(StatusCode::FORBIDDEN, door::unknown_link()),
        }
    }

    fn admit(&self, visitor: Result<Visitor, Fault>) -> Reply {
        match visitor {
            Ok(visitor) => self.open_session(visitor, data(Ok(json!({})))),
            Err(fault) => data(Err(fault)),
        }
    }

    /// `Lax`, so that a notification's link arrives signed in. No GET with a cookie changes anything.
    fn open_session(&self, visitor: Visitor, reply: Reply) -> Reply {
        let now = self.shared.kernel.now();
        let token = self.shared.sessions.lock().issue(visitor, (), now, SESSION_LIFE);
        let (name, age) = (self.cookie_name(), SESSION_LIFE.0 / 1000);
        let secure = if self.is_tls() { "; Secure" } else { "" };
        let cookie =
            format!("{name}={token}; Path=/; Max-Age={age}; HttpOnly; SameSite=Lax{secure}");
        with(reply, header::SET_COOKIE, &cookie)
    }

    fn session(&self) -> Option<(Salt, Visitor)> {
        let (name, now) = (self.cookie_name(), self.shared.kernel.now());
        let lines = self.head.headers.get_all(header::COOKIE).iter();
        let cookies = lines.filter_map(|line| str::from_utf8(line.as_bytes()).ok());
        cookies.flat_map(|line| line.split(';')).find_map(|cookie| {
            let token = cookie.trim().strip_prefix(&name)?.strip_prefix('=')?.parse().ok()?;
            let visitor = self.shared.sessions.lock().get(token, now)?.0.clone();
            (visitor.site == self.site && self.shared.admits(&visitor)).then_some((token, visitor))
        })
    }

    /// Browsers share a host's cookies among its ports, and two homes may each have a console.
    fn cookie_name(&self) -> String {
        let prefix = if self.is_tls() { "__Host-" } else { "" };
        format!("{prefix}paraph-{}", self.site.authority().replace(':', "-"))
    }

    fn is_tls(&self) -> bool {
        self.site.as_str().starts_with("https:")
    }

    fn json<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        serde_json::from_slice(&self.body).map_err(|error| Fault::Malformed(error.to_string()))
    }
}

fn field(head: &Parts, name: HeaderName) -> Option<&str> {
    head.headers.get(name)?.to_str().ok()
}

fn status(fault: &Fault) -> StatusCode {
    match fault {
        Fault::Malformed(_) => StatusCode::BAD_REQUEST,
        Fault::Unauthenticated | Fault::Denied(_) => StatusCode::FORBIDDEN,
        Fault::NotFound(_) => StatusCode::NOT_FOUND,
        Fault::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
    }
}

fn data(result: Result<Value, Fault>) -> Reply {
    let (status, value) = match result {
        Ok(value) => (StatusCode::OK, value),
        Err(fault) => (status(&fault), json!({"error": fault.to_string()})),
    };
    reply(status, "application/json", value.to_string())
}

fn page(status: StatusCode, markup: Markup) -> Reply {
    reply(status, "text/html", markup.into_string())
}

fn redirect() -> Reply {
    with(reply(StatusCode::SEE_OTHER, "text/plain", ""), header::LOCATION, "/")
}

fn reply(status: StatusCode, kind: &str, body: impl Into<Body>) -> Reply {
    let mut reply = Response::new(body.into());
    *reply.status_mut() = status;
    with(reply, header::CONTENT_TYPE, &format!("{kind}; charset=utf-8"))
}

fn with(mut reply: Reply, name: HeaderName, value: &str) -> Reply {
    reply.headers_mut().extend(value.parse::<HeaderValue>().map(|value| (name, value)));
    reply
}
