//! The queue of requests that may add an entry, and who takes them to the kernel in batches.
//!
//! Where a commit is a local sync, a lane takes its own and blocks for the answers: nothing is
//! handed between threads, and while one lane commits, the others read and verify. A lane that must
//! stay awake leaves that to committers, which are threads of their own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use paraph_core::{Answer, Fault, Request};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use crate::serve::Shared;

/// Larger batches verify no faster, and make the first request in them wait.
const BATCH: usize = 256;
/// By then its client has turned to another node, or would be better off doing so.
const STALE: Duration = Duration::from_secs(2);

pub(crate) struct Job {
    pub(crate) request: Request,
    pub(crate) queued: Instant,
    /// If this is dropped unused, the request was not decided.
    pub(crate) answer: oneshot::Sender<Result<Answer, Fault>>,
    /// Its place in the queue and its body's bytes, which are what bounds the channel.
    pub(crate) shares: (OwnedSemaphorePermit, Option<OwnedSemaphorePermit>),
}

pub(crate) type Jobs = mpsc::UnboundedReceiver<Job>;

/// Tasks run in turn, so by the time this wakes, every connection that was ready has queued its job.
pub(crate) async fn commit_in_lane(shared: Arc<Shared>, mut jobs: Jobs) {
    let mut batch = vec![];
    while jobs.recv_many(&mut batch, BATCH).await > 0 {
        submit(&shared, &mut batch);
        if !jobs.is_empty() {
            tokio::task::yield_now().await;
        }
    }
}

/// One committer's life. While one is at the sequencer, another verifies the next batch.
pub(crate) fn commit(shared: &Shared, jobs: &Mutex<Jobs>) {
    let mut batch = vec![];
    while jobs.lock().blocking_recv_many(&mut batch, BATCH) > 0 {
        submit(shared, &mut batch);
    }
}

fn submit(shared: &Shared, batch: &mut Vec<Job>) {
    let now = Instant::now();
    let wanted = batch.drain(..).filter(|job| !job.answer.is_closed() && now - job.queued < STALE);
    let (requests, waiters): (Vec<_>, Vec<_>) =
        wanted.map(|job| (job.request, (job.answer, job.shares))).unzip();
    for ((waiter, shares), answer) in waiters.into_iter().zip(shared.kernel.submit_all(requests)) {
        // First, or a client that is quick with its next request would find the queue still full.
        drop(shares);
        let _ = waiter.send(answer);
    }
}
