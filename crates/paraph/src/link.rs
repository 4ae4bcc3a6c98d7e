//! The way from this process to a log's one kernel, wherever that is at the moment.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use paraph_client::{Error as ClientError, Home, Http, Reply, Transport};
use paraph_core::{Answer, Fault, Request};
use paraph_kernel::Kernel;
use parking_lot::Mutex;

use crate::Error;
use crate::host::Host;

/// How long another process that has taken the home gets to start serving it.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

pub(crate) struct Link {
    pub(crate) place: Place,
    is_closed: AtomicBool,
    line: Line,
}

pub(crate) enum Place {
    Memory,
    Home(Home),
    /// With the home that has the keys, if one does.
    Url(String, Option<Home>),
}

/// One process's way. A forked child adds its own, and takes no lock that its parent may have held.
struct Line {
    process: u32,
    way: Mutex<Way>,
    child: OnceLock<Box<Line>>,
}

#[derive(Clone)]
enum Way {
    Embedded(Arc<Host>),
    Served(Arc<Http>),
}

impl Link {
    pub(crate) fn memory(kernel: Kernel) -> Arc<Self> {
        Self::new(Place::Memory, Way::Embedded(Host::new(kernel.into(), None)))
    }

    /// This process is the home's kernel unless another is.
    pub(crate) fn home(home: Home) -> Result<Arc<Self>, Error> {
        let way = embed(&home)?.unwrap_or_else(|| socket(&home));
        Ok(Self::new(Place::Home(home), way))
    }

    pub(crate) fn url(url: &str, home: Option<Home>) -> Result<Arc<Self>, Error> {
        let way = Way::Served(Http::remote(url, home.as_ref())?.into());
        Ok(Self::new(Place::Url(url.to_owned(), home), way))
    }

    pub(crate) fn is_embedded(&self) -> bool {
        self.line().is_ok_and(|line| matches!(*line.way.lock(), Way::Embedded(_)))
    }

    pub(crate) fn is_prompt(&self) -> bool {
        // The lock is held for long only while this process takes over a home.
        let way = self.line().ok().and_then(|line| line.way.try_lock());
        matches!(way.as_deref(), Some(Way::Embedded(host)) if host.is_prompt())
    }

    pub(crate) fn close(&self) {
        let line = self.line();
        self.is_closed.store(true, Ordering::SeqCst);
        if let Ok(Way::Embedded(host)) = line.map(|line| line.way.lock().clone()) {
            host.close();
        }
    }

    fn new(place: Place, way: Way) -> Arc<Self> {
        Arc::new(Self { place, is_closed: false.into(), line: Line::new(way) })
    }

    fn line(&self) -> Result<&Line, ClientError> {
        let (mut line, process) = (&self.line, std::process::id());
        while line.process != process {
            let way = match &self.place {
                Place::Home(home) => socket(home),
                Place::Url(url, home) => Way::Served(Http::remote(url, home.as_ref())?.into()),
                // Its copy would be a second log under the same key, with the same budget to spend.
                Place::Memory => return Err(ClientError::Forked),
            };
            line = line.child.get_or_init(|| Line::new(way).into());
        }
        if self.is_closed.load(Ordering::SeqCst) { Err(ClientError::Closed) } else { Ok(line) }
    }

    /// If whoever served the home has gone, this process takes over. The same bytes are sent again,
    /// and those are never decided twice.
    fn send<T>(
        &self,
        request: Request,
        embedded: impl Fn(&Host, Request) -> Option<Reply<T>>,
        served: impl Fn(&Http, Request) -> Result<Reply<T>, ClientError>,
    ) -> Result<Reply<T>, ClientError> {
        let (mut since, mut is_resent) = (None, false);
        let noted = |reply: Reply<T>, too| Reply { is_resent: reply.is_resent || too, ..reply };
        loop {
            let line = self.line()?;
            let way = line.way.lock().clone();
            let sent = match way {
                Way::Embedded(host) => {
                    let reply = embedded(&host, request).ok_or(ClientError::Closed)?;
                    return Ok(noted(reply, is_resent));
                }
                Way::Served(http) => served(&http, request.clone()),
            };
            let home = match (&sent, &self.place) {
                (Err(error @ ClientError::Unreachable { cause, .. }), Place::Home(home))
                    if cause.kind() != std::io::ErrorKind::TimedOut
                        && since.get_or_insert_with(Instant::now).elapsed() < PATIENCE =>
                {
                    is_resent |= error.may_have_been_logged();
                    home
                }
                _ => return sent.map(|reply| noted(reply, is_resent)),
            };
            if Host::is_inherited(home) && !home.has_kernel() {
                return Err(ClientError::Forked);
            }
            let mut way = line.way.lock();
            if matches!(*way, Way::Served(_)) && !self.is_closed.load(Ordering::SeqCst) {
                let unavailable = |error: Error| Fault::Unavailable(error.to_string());
                match embed(home).map_err(unavailable).map_err(ClientError::Fault)? {
                    Some(embedded) => *way = embedded,
                    None => {
                        drop(way);
                        std::thread::sleep(POLL);
                    }
                }
            }
        }
    }
}

impl Transport for Link {
    fn submit(&self, request: Request) -> Result<Reply<Answer>, ClientError> {
        self.send(request, Host::submit, Http::submit)
    }

    fn query(&self, request: Request) -> Result<Reply<Vec<u8>>, ClientError> {
        self.send(request, Host::query, Http::query)
    }

    fn query_again(&self, request: Request, times: u32) -> Result<Reply<Vec<u8>>, ClientError> {
        self.send(request, Host::query, |http, request| http.query_again(request, times))
    }

    fn is_private(&self) -> bool {
        !matches!(self.place, Place::Url(..))
    }

    fn longest_wait(&self) -> Option<Duration> {
        match &*self.line().ok()?.way.lock() {
            Way::Embedded(_) => None,
            Way::Served(http) => http.longest_wait(),
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
    }
}

impl Line {
    fn new(way: Way) -> Self {
        Self { process: std::process::id(), way: Mutex::new(way), child: OnceLock::new() }
    }
}

/// `None` if it is another process's to serve.
fn embed(home: &Home) -> Result<Option<Way>, Error> {
    if Host::is_inherited(home) {
        return Ok(None);
    }
    match Host::open(home) {
        Err(Error::Busy(_)) => Ok(None),
        opened => opened.map(|host| Some(Way::Embedded(host))),
    }
}

fn socket(home: &Home) -> Way {
    Way::Served(Http::local(home.clone(), None).into())
}
