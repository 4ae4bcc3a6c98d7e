//! The thread that talks to PostgreSQL. A caller may itself be inside an async runtime, and so
//! cannot run another.

use std::error::Error;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::time::Duration;

use paraph_core::Printable;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, NoTls};

use super::Database;
use crate::StoreError;

pub(super) struct Driver {
    database: Database,
    runtime: Handle,
    /// Dropping it ends the thread.
    _running: oneshot::Sender<()>,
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
        let (handle, (running, stopped)) = (runtime.handle().clone(), oneshot::channel());
        std::thread::Builder::new()
            .name("postgres".to_owned())
            .spawn(move || runtime.block_on(stopped))
            .map_err(failed)?;
        Ok(Self { database: database.clone(), runtime: handle, _running: running })
    }

    pub(super) fn database(&self) -> &Database {
        &self.database
    }

    pub(super) fn connect(&self) -> Result<Connection, StoreError> {
        let (config, tls) = (self.database.config.clone(), self.database.tls()?);
        let each = config.get_connect_timeout().copied().unwrap_or_default();
        let patience = each.saturating_mul(config.get_hosts().len() as u32 + 1);
        self.run(patience, async move {
            match tls {
                Some(tls) => config.connect(tls).await.map(Connection::new),
                None => config.connect(NoTls).await.map(Connection::new),
            }
        })
    }

    pub(super) fn run<T: Send + 'static>(
        &self,
        patience: Duration,
        work: impl Future<Output = Result<T, tokio_postgres::Error>> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (sender, done) = sync_channel(1);
        self.runtime
            .spawn(async move { sender.send(tokio::time::timeout(patience, work).await).is_ok() });
        let why = match done.recv() {
            Ok(Ok(Ok(value))) => return Ok(value),
            Ok(Ok(Err(error))) if error.code() == Some(&SqlState::UNIQUE_VIOLATION) => {
                return Err(StoreError::Conflict);
            }
            Ok(Ok(Err(error))) => explain(&error),
            _ => format!("no answer within {} s", patience.as_secs()),
        };
        Err(StoreError::Failed(format!("{}: {}", self.database, Printable(why))))
    }
}

/// A server's detail is left out, since it can quote a row.
fn explain(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(said), _) => said.message().to_owned(),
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
