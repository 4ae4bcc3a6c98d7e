//! The `web` toolchain: the hub itself fetches one URL, and asks again at each redirect.

use std::io::Read;
use std::net::SocketAddr;

use std::time::{Duration, Instant};

use paraph_core::{Content, Effect, Hasher};
use paraph_effects::Context;
use ureq::http::{Response, Uri};

use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use ureq::{Agent, Body};
use url::Url;

use crate::net::{Destination, Egress};

const MOST_REDIRECTS: usize = 10;
const USUAL_BYTES: u64 = 64 << 20;
const USUAL_TIME: Duration = Duration::from_secs(30);

/// Takes each piece of the body, or says why no more is wanted.
type Output<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), String>;

pub(crate) struct Fetch {
    url: Url,
    most_bytes: u64,
    most_time: Duration,
}

/// The addresses that were admitted, so that the name is not looked up a second time.
#[derive(Debug)]
struct Admitted(Vec<SocketAddr>);

impl Fetch {
    pub fn plan(
        argv: &[String],
        bytes: Option<u64>,
        time: Option<Duration>,
    ) -> Result<Self, String> {
        let [url] = argv else { return Err("it takes one URL, and nothing else".into()) };
        let url = Url::parse(url).ok().filter(is_web).ok_or("it takes a URL with https or http")?;
        Ok(Self {
            url,
            most_bytes: bytes.unwrap_or(USUAL_BYTES),
            most_time: time.unwrap_or(USUAL_TIME),
        })
    }

    /// Writes the body to `output`. Returns what was written, and why it failed if it did.
    pub fn run(
        &self,
        context: &Context,
        egress: &Egress,
        output: Output,
    ) -> (Content, Result<(), String>) {
        let mut hasher = Hasher::default();
        let fetched = self.follow(context, egress).and_then(|response| {
            let status = response.status();
            self.copy(response.into_body().into_reader(), output, &mut hasher)?;
            status.is_success().then_some(()).ok_or(format!("the server answered {status}"))
        });
        (hasher.finish(), fetched)
    }

    fn follow(&self, context: &Context, egress: &Egress) -> Result<Response<Body>, String> {
        let (mut url, mut time_left) = (self.url.clone(), self.most_time);
        for _ in 0..=MOST_REDIRECTS {
            let to = match (is_web(&url), context.url(url.as_str()).as_slice()) {
                (true, [Effect::Net(net)]) => Destination::parse(&net.to_string(), 0),
                _ => None,
            };
            let to = to.ok_or(format!("{url} is not an address on the web"))?;
            let addresses = egress.admit(&to).map_err(|why| format!("net:{}: {why}", to.net()))?;
            // A wait for an approver does not count against the server.
            let started = Instant::now();
            let response = agent(&url, addresses, time_left).get(url.as_str()).call();
            let response = response.map_err(|error| format!("{url}: {error}"))?;
            time_left = time_left.saturating_sub(started.elapsed());
            match response.headers().get("location").filter(|_| response.status().is_redirection())
            {
                Some(next) => {
                    let next = url.join(&String::from_utf8_lossy(next.as_bytes()));
                    url = next.map_err(|error| format!("{url} redirects to no URL: {error}"))?;
                }
                None => return Ok(response),
            }
        }
        Err(format!("it redirects more than {MOST_REDIRECTS} times"))
    }

    fn copy(&self, mut body: impl Read, to: Output, hasher: &mut Hasher) -> Result<(), String> {
        let (mut buffer, mut room) = (vec![0; 64 << 10], self.most_bytes);
        loop {
            let count =
                body.read(&mut buffer).map_err(|error| format!("the body broke off: {error}"))?;
            let Some(bytes @ [_, ..]) = buffer.get(..count) else { return Ok(()) };
            let too_large = || format!("the body is over the limit of {} bytes", self.most_bytes);
            room = room.checked_sub(count as u64).ok_or_else(too_large)?;
            to(bytes)?;
            hasher.update(bytes);
        }
    }
}

impl Resolver for Admitted {
    fn resolve(
        &self,
        _: &Uri,
        _: &ureq::config::Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let mut addresses = self.empty();
        self.0.iter().take(8).for_each(|address| addresses.push(*address));
        Ok(addresses)
    }
}

fn agent(url: &Url, addresses: Vec<SocketAddr>, time: Duration) -> Agent {
    let config = paraph_outbound::config(url.as_str(), time);
    Agent::with_parts(config, DefaultConnector::new(), Admitted(addresses))
}

fn is_web(url: &Url) -> bool {
    matches!(url.scheme(), "https" | "http")
}
