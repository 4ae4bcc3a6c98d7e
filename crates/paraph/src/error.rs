//! What can go wrong in opening, using or auditing a home.

use std::path::PathBuf;

use paraph_audit::AuditError;
use paraph_core::{EntryId, Invalid, Name, PolicyError, Printable};
use paraph_kernel::{OpenError, StoreError};
use paraph_witness::Alarm;

use crate::{CallError, ExportError, Stopped};

const WAY_OUT: &str = "Nothing is decided on a log that is not sound. `paraph recover` keeps it, and starts a successor.";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The kernel has answered, and the tool may not run.
    #[error(transparent)]
    Stopped(#[from] Stopped),
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("entry {0} is not a hold; `paraph holds` lists them")]
    NotAHold(EntryId),
    #[error("{0} owns its scope, and rests on no delegation")]
    NoDelegation(Name),
    #[error("this needs a kernel that was opened on a home, not one in memory")]
    NeedsHome,
    #[error("there are no keys in {}; `paraph id join` gets one for a remote kernel", Printable(.0.display()))]
    NoKeys(PathBuf),
    #[error("the exported identity cannot be used: {}", Printable(.0))]
    Token(String),
    #[error(transparent)]
    Client(#[from] paraph_client::Error),
    #[error("{0}\n{WAY_OUT}")]
    Refused(OpenError),
    #[error("{0}\n{WAY_OUT}")]
    NoLogKey(String),
    #[error(
        "{0}\n{WAY_OUT} If it is the witness that is wrong, run `paraph witness remove`, then `paraph stop`."
    )]
    Alarm(#[from] Alarm),
    #[error("{} is a backup, or has a successor, and never serves; `paraph recover` starts a new log from it", Printable(.0.display()))]
    Kept(PathBuf),
    #[error(
        "the log is in {0} already; a further node is a copy of the home that put it there, and `paraph store set` gives it a new address"
    )]
    Elsewhere(String),
    #[error("the log is in the home's SQLite file; `paraph store move` takes it to PostgreSQL")]
    NotShared,
    #[error(transparent)]
    Export(#[from] ExportError),
    #[error("the log cannot be used: {0}")]
    Store(#[from] StoreError),
    #[error("the audit failed: {0}")]
    Audit(#[from] AuditError),
    #[error("the policy is refused at {0}")]
    Policy(#[from] PolicyError),
    #[error("there is no log in {}; `paraph init` makes one", Printable(.0.display()))]
    NoLog(PathBuf),
    #[error("another process is the kernel of {}; if the command line started it, `paraph stop` ends it", Printable(.0.display()))]
    Busy(PathBuf),
}
