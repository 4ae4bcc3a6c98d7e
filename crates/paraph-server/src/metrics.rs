//! What a node counts, and the page that Prometheus reads. No label comes from a request.

use std::fmt::{Display, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use paraph_core::{AnswerKind, Fault};

use crate::room::Room;
use crate::serve::Shared;

const RESULTS: [AnswerKind; 7] = {
    use AnswerKind::{Allow, Deny, Done, Duplicate, Granted, Hold, Repeat};
    [Allow, Deny, Hold, Granted, Done, Repeat, Duplicate]
};
const STATUSES: [u16; 5] = [400, 401, 403, 404, 503];
const CAUSES: [(Shed, &str); 5] = [
    (Shed::Connections, "connections"),
    (Shed::Queue, "queue"),
    (Shed::Stale, "stale"),
    (Shed::Waiters, "waiters"),
    (Shed::Bodies, "bodies"),
];
/// The histogram's upper bounds, in microseconds. The last stands for infinity.
const BUCKETS: [u64; 14] = [
    250,
    500,
    1000,
    2500,
    5000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    u64::MAX,
];

/// Why a request was turned away unheard.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shed {
    Connections,
    Queue,
    Stale,
    Waiters,
    Bodies,
}

#[derive(Default)]
pub(crate) struct Metrics {
    results: [AtomicU64; RESULTS.len()],
    buckets: [AtomicU64; BUCKETS.len()],
    microseconds: AtomicU64,
    queries: AtomicU64,
    faults: [AtomicU64; STATUSES.len()],
    shed: [AtomicU64; CAUSES.len()],
    pub(crate) timed_out: AtomicU64,
    pub(crate) open_holds: AtomicU64,
}

struct Page(String);

impl Metrics {
    pub(crate) fn decided(&self, result: AnswerKind, took: Duration) {
        let took = u64::try_from(took.as_micros()).unwrap_or(u64::MAX);
        count(&self.results, RESULTS.iter().position(|kind| *kind == result));
        count(&self.buckets, BUCKETS.iter().position(|bound| took <= *bound));
        self.microseconds.fetch_add(took, Relaxed);
    }

    pub(crate) fn queried(&self) {
        self.queries.fetch_add(1, Relaxed);
    }

    pub(crate) fn failed(&self, status: u16) {
        count(&self.faults, STATUSES.iter().position(|known| *known == status));
    }

    /// Gives what the client is told.
    pub(crate) fn shed(&self, cause: Shed) -> Fault {
        count(&self.shed, CAUSES.iter().position(|(known, _)| *known == cause));
        let what = match cause {
            Shed::Connections => "it has too many connections",
            Shed::Queue => "its queue is full",
            Shed::Stale => "the request waited too long in its queue",
            Shed::Waiters => "too many are waiting",
            Shed::Bodies => "it is reading too many large requests",
        };
        Fault::Unavailable(format!("the kernel is overloaded: {what}; try again"))
    }

    pub(crate) fn all_shed(&self) -> u64 {
        values(&self.shed).sum()
    }
}

pub(crate) fn page(shared: &Shared) -> String {
    let (metrics, mut page) = (&shared.metrics, Page(String::new()));
    let results = RESULTS.iter().zip(values(&metrics.results));
    page.labelled("decisions_total", "Answers to writes.", "result", results);
    page.histogram(metrics);
    page.single("queries_total", "Authenticated queries.", metrics.queries.load(Relaxed));
    let faults = STATUSES.iter().zip(values(&metrics.faults));
    page.labelled("faults_total", "Requests that got no answer.", "status", faults);
    let shed = CAUSES.iter().map(|(_, name)| name).zip(values(&metrics.shed));
    page.labelled("shed_total", "Requests and connections turned away with 429.", "cause", shed);
    page.single(
        "timeouts_total",
        "Connections closed as idle or slow.",
        metrics.timed_out.load(Relaxed),
    );

    let rooms = |value: fn(&Room) -> usize| {
        shared.rooms.iter().map(move |room| (room.name, value(room) as u64))
    };
    let queued = rooms(|room| room.writes.used() + room.queries.used());
    page.labelled("queue_depth", "Requests queued or being decided.", "listener", queued);
    page.labelled("waiters", "Queries that wait.", "listener", rooms(|room| room.waiters.used()));
    page.labelled("connections", "Open connections.", "listener", rooms(Room::connections));
    page.single("log_entries", "Entries in the log.", shared.kernel.size());
    page.single("open_holds", "Holds that wait for approval.", metrics.open_holds.load(Relaxed));
    page.single("ready", "1 if /readyz succeeds.", shared.readiness().is_ok().into());
    page.0
}

/// Writing to a `String` cannot fail.
impl Page {
    fn single(&mut self, name: &str, help: &str, value: u64) {
        self.head(name, help);
        let _ = writeln!(self.0, "paraph_{name} {value}");
    }

    fn labelled(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        rows: impl Iterator<Item = (impl Display, u64)>,
    ) {
        self.head(name, help);
        for (which, value) in rows {
            let _ = writeln!(self.0, "paraph_{name}{{{label}=\"{which}\"}} {value}");
        }
    }

    fn histogram(&mut self, metrics: &Metrics) {
        let (name, mut so_far) = ("decision_seconds", 0);
        let seconds = |micros| Duration::from_micros(micros).as_secs_f64().to_string();
        self.head(name, "From a write's arrival to its durable answer.");
        for (bound, value) in BUCKETS.into_iter().zip(values(&metrics.buckets)) {
            let bound = if bound == u64::MAX { "+Inf".to_owned() } else { seconds(bound) };
            so_far += value;
            let _ = writeln!(self.0, "paraph_{name}_bucket{{le=\"{bound}\"}} {so_far}");
        }
        let sum = seconds(metrics.microseconds.load(Relaxed));
        let _ = writeln!(self.0, "paraph_{name}_sum {sum}\nparaph_{name}_count {so_far}");
    }

    fn head(&mut self, name: &str, help: &str) {
        let kind = match name.rsplit('_').next() {
            Some("total") => "counter",
            Some("seconds") => "histogram",
            _ => "gauge",
        };
        let _ = writeln!(self.0, "# HELP paraph_{name} {help}\n# TYPE paraph_{name} {kind}");
    }
}

fn count(counters: &[AtomicU64], which: Option<usize>) {
    if let Some(counter) = which.and_then(|which| counters.get(which)) {
        counter.fetch_add(1, Relaxed);
    }
}

fn values(counters: &[AtomicU64]) -> impl Iterator<Item = u64> {
    counters.iter().map(|counter| counter.load(Relaxed))
}
