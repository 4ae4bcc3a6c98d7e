//! Hands requests to a bounded number of threads, and turns away those that wait too long.

use std::io::{self, Write};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, available_parallelism};
use std::time::Duration;

use serde_json::json;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::{Incoming, Reply, Service};
use crate::error::{Code, Error};
use crate::json;
use crate::time::Time;

/// A request that has found no worker by now gets 503, while its client is still listening.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);
const LOG_BACKLOG: usize = 1000;

/// The way in to the workers. The server bounds the queue by bounding its connections.
#[derive(Clone)]
pub(super) struct Workers(mpsc::UnboundedSender<(Incoming, Asker)>);

struct Asker {
    peer: IpAddr,
    deadline: Instant,
    reply: oneshot::Sender<Result<Reply, Code>>,
}

impl Workers {
    pub(super) fn start(service: Arc<dyn Service>, max_workers: usize) -> Self {
        let (threads, together) = match service.batches() {
            true => {
                // One more than the cores, to work while another waits for the disk.
                let cores = available_parallelism().map_or(1, usize::from);
                let threads = (cores + 1).min(max_workers.div_ceil(4));
                (threads, max_workers / threads)
            }
            false => (max_workers, 1),
        };
        let (requests, mut queue) = mpsc::unbounded_channel::<(Incoming, Asker)>();
        let idle = Arc::new(Semaphore::new(threads));
        let log = start_log();
        tokio::spawn(async move {
            while let Some((request, asker)) = queue.recv().await {
                let Ok(thread) = timeout_at(asker.deadline, idle.clone().acquire_owned()).await
                else {
                    let _ = asker.reply.send(Err(Code::Overloaded));
                    continue;
                };
                let queued = std::iter::from_fn(|| queue.try_recv().ok());
                let batch = [(request, asker)].into_iter().chain(queued).take(together).unzip();
                let (service, log) = (service.clone(), log.clone());
                tokio::task::spawn_blocking(move || {
                    work(&*service, batch, &log);
                    drop(thread);
                });
            }
        });
        Self(requests)
    }

    pub(super) async fn answer(&self, request: Incoming, peer: IpAddr) -> Result<Reply, Code> {
        let ((reply, replied), deadline) = (oneshot::channel(), Instant::now() + QUEUE_TIMEOUT);
        let _ = self.0.send((request, Asker { peer, deadline, reply }));
        replied.await.unwrap_or(Err(Code::Internal))
    }
}

fn work(
    service: &dyn Service,
    (requests, askers): (Vec<Incoming>, Vec<Asker>),
    log: &SyncSender<String>,
) {
    for (outcome, asker) in service.answer_all(&requests).into_iter().zip(askers) {
        let _ = asker.reply.send(outcome.map_err(|error| logged(log, asker.peer, error)));
    }
}

/// If no one reads standard error, lines are dropped and the server goes on.
fn start_log() -> SyncSender<String> {
    let (log, lines) = sync_channel(LOG_BACKLOG);
    thread::spawn(|| lines.into_iter().try_for_each(|line| writeln!(io::stderr(), "{line}")));
    log
}

/// Tells the operator the cause, of which the client gets only the code.
fn logged(log: &SyncSender<String>, from: IpAddr, Error { code, message }: Error) -> Code {
    if !matches!(code, Code::RateLimited | Code::NotFound) {
        let (at, message) = (Time::now().whole(), format!("{message:.500}"));
        let line = json!({"at": at, "from": from, "error": code.as_str(), "message": message});
        let _ = log.try_send(json::compact(line));
    }
    code
}
