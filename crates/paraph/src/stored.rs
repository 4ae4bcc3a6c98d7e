//! The log that a home stores: its key, its kernel and its audit.

use std::fs::{self, File};

use paraph_audit::{AuditError, AuditReport, audit};
use paraph_client::{Error as ClientError, Home, write_private};
use paraph_core::{FORMAT, Invalid};
use paraph_kernel::{Kernel, LogKey, OpenError, Parts, SqliteStore, Store};
use paraph_tlog::{Checkpoint, VerifierKey};
use serde::{Deserialize, Serialize};

use crate::{Error, has_log};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct LogKeyFile {
    version: u32,
    origin: String,
    secret: String,
}

/// Becomes the home's one kernel, for as long as the returned lock is kept.
pub fn open_kernel(home: &Home, daemon: bool) -> Result<(Kernel, File), Error> {
    let key = read_log_key(home)?;
    home.create()?;
    let lock = home.kernel_lock(daemon)?.ok_or_else(|| Error::Busy(home.path().to_owned()))?;
    let open = || {
        let store = SqliteStore::open(&home.database())?;
        // Only set-up may find a log empty.
        store.head()?.ok_or(OpenError::Size { size: 0, signed: 1 })?;
        Kernel::open(Parts { checkpoint_file: Some(home.checkpoint()), ..Parts::new(key, store) })
    };
    Ok((open().map_err(|cause| Error::Refused { home: home.path().to_owned(), cause })?, lock))
}

/// The verifier key of the home's own log.
pub fn log_key(home: &Home) -> Result<VerifierKey, Error> {
    Ok(read_log_key(home)?.signer().verifier().clone())
}

/// Decides the home's log again, straight from its database, whether or not a kernel runs.
pub fn audit_home(
    home: &Home,
    key: &VerifierKey,
    kept: &[Checkpoint],
    progress: impl FnMut(u64, u64),
) -> Result<AuditReport, Error> {
    if !has_log(home) {
        return Err(Error::NoLog(home.path().to_owned()));
    }
    // Read before the database, which a running kernel keeps ahead of it. A read can catch that
    // kernel in the middle of writing it, so one failure is not yet a finding.
    let published = || {
        let note =
            fs::read_to_string(home.checkpoint()).map_err(ClientError::file(&home.checkpoint()))?;
        Ok::<_, Error>(Checkpoint::open(&note, key).map_err(AuditError::Checkpoint)?)
    };
    let kept = [kept, &[published().or_else(|_| published())?]].concat();
    let store = SqliteStore::open_to_read(&home.database())?;
    let (checkpoint, size) = store.head()?.unwrap_or_default();
    let report = audit(key, &checkpoint, &kept, &store, progress)?;
    if size != report.entries {
        return Err(AuditError::OtherRoot.into());
    }
    Ok(report)
}

pub(crate) fn write_log_key(home: &Home, key: &LogKey) -> Result<(), ClientError> {
    let file =
        LogKeyFile { version: FORMAT, origin: key.origin.to_string(), secret: key.secret.reveal() };
    write_private(&home.log_key(), &serde_json::to_vec_pretty(&file).unwrap_or_default(), false)
}

fn read_log_key(home: &Home) -> Result<LogKey, Error> {
    if !has_log(home) {
        return Err(Error::NoLog(home.path().to_owned()));
    }
    let path = home.log_key();
    let bad = |cause: String| ClientError::BadFile { path: path.clone(), what: "a log key", cause };
    let file: LogKeyFile =
        serde_json::from_slice(&fs::read(&path).map_err(ClientError::file(&path))?)
            .map_err(|error| bad(error.to_string()))?;
    if file.version != FORMAT {
        return Err(bad(format!("it is of version {}; upgrade paraph", file.version)).into());
    }
    let parse =
        || Ok::<_, Invalid>(LogKey { origin: file.origin.parse()?, secret: file.secret.parse()? });
    Ok(parse().map_err(|invalid| bad(invalid.to_string()))?)
}
