//! What can go wrong in opening, setting up or auditing a home.

use std::path::PathBuf;

use paraph_audit::AuditError;
use paraph_core::{PolicyError, Printable};
use paraph_kernel::{OpenError, StoreError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Client(#[from] paraph_client::Error),
    #[error("{cause}\nNothing is decided until it is sound. Put back the home from a backup, or move {} aside to start a new log.", Printable(.home.display()))]
    Refused { home: PathBuf, cause: OpenError },
    #[error("the log cannot be opened: {0}")]
    Store(#[from] StoreError),
    #[error("the audit failed: {0}")]
    Audit(#[from] AuditError),
    #[error("the policy is refused at {0}")]
    Policy(#[from] PolicyError),
    #[error("there is no log in {}; `paraph init` makes one", Printable(.0.display()))]
    NoLog(PathBuf),
    #[error("another process is the kernel of {}; `paraph stop` ends a daemon", Printable(.0.display()))]
    Busy(PathBuf),
}
