//! Runs the async client for callers that block. Each does its own talking, since handing that to
//! another thread would take as long again.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::Duration;

use paraph_core::Printable;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::AbortHandle;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, NoTls};

use super::Database;
use crate::StoreError;

/// While no caller is talking, timers fire and closed sockets are noticed this often.
const ROUND: Duration = Duration::from_millis(100);

pub(super) struct Driver {
    database: Database,
    runtime: Arc<Runtime>,
    /// Set when an exchange gets no answer at all.
    pub(super) met_silence: AtomicBool,
    /// Dropped last, it ends the thread that makes the rounds, which then drops the runtime.
    _running: Sender<()>,
}

/// Dropping it closes its socket at once, which ends its transaction.
pub(super) struct Connection {
    pub(super) client: Arc<Client>,
    _task: Task,
}

/// Dropping it ends the task.
pub(super) struct Task(AbortHandle);

impl Driver {
    pub(super) fn start(database: &Database) -> Result<Self, StoreError> {
        let failed = |cause: std::io::Error| StoreError::Failed(cause.to_string());
        let runtime = Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let (runtime, (running, stopped)) = (Arc::new(runtime), channel());
        let own = runtime.clone();
        let rounds = move || {
            while stopped.recv_timeout(ROUND) == Err(RecvTimeoutError::Timeout) {
                own.block_on(async { tokio::time::sleep(Duration::from_millis(1)).await });
            }
        };
        thread::Builder::new().name("postgres".to_owned()).spawn(rounds).map_err(failed)?;
        Ok(Self {
            database: database.clone(),
            runtime,
            met_silence: false.into(),
            _running: running,
        })
    }

    pub(super) fn database(&self) -> &Database {
        &self.database
    }

    pub(super) fn connect(&self) -> Result<Connection, StoreError> {
        let (config, tls) = (&self.database.config, self.database.tls()?);
        let each = config.get_connect_timeout().copied().unwrap_or_default();
        let patience = each.saturating_mul(config.get_hosts().len() as u32 + 1);
        self.run(patience, async move {
            match tls {
                Some(tls) => config.connect(tls).await.map(Connection::new),
                None => config.connect(NoTls).await.map(Connection::new),
            }
        })
    }

    pub(super) fn run<T: Send>(
        &self,
        patience: Duration,
        work: impl Future<Output = Result<T, tokio_postgres::Error>> + Send,
    ) -> Result<T, StoreError> {
        let talk = || self.runtime.block_on(async { tokio::time::timeout(patience, work).await });
        let done = match Handle::try_current() {
            // One runtime cannot be run from inside another.
            Ok(_) => thread::scope(|scope| {
                thread::Builder::new().spawn_scoped(scope, talk).ok()?.join().ok()
            }),
            Err(_) => Some(talk()),
        };
        let why = match done {
            Some(Ok(Ok(value))) => return Ok(value),
            Some(Ok(Err(error))) if error.code() == Some(&SqlState::UNIQUE_VIOLATION) => {
                return Err(StoreError::Conflict);
            }
            Some(Ok(Err(error))) => explain(&error),
            _ => {
                self.met_silence.store(true, Relaxed);
                format!("no answer within {} s", patience.as_secs())
            }
        };
        Err(StoreError::Failed(format!("{}: {}", self.database, Printable(why))))
    }
}

/// A server's detail is left out, since it can quote a row.
fn explain(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(said), _) if *said.code() == SqlState::INSUFFICIENT_PRIVILEGE => {
            format!("{}; grant the role that, or make it the database's owner", said.message())
        }
        (Some(said), _) => said.message().to_owned(),
        // The client gives this no code.
        (None, Some(cause)) if cause.to_string() == "password missing" => {
            "it wants a password; give it in PGPASSWORD, with the URL".to_owned()
        }
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl Connection {
    fn new((client, traffic): (Client, impl Future<Output: Send> + Send + 'static)) -> Self {
        Self { client: client.into(), _task: Task::spawn(traffic) }
    }
}

impl Task {
    pub(super) fn spawn(work: impl Future<Output: Send> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
