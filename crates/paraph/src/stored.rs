//! The log that a home stores: its key, its kernel and its audit.

use std::fs::{self, File};

use paraph_audit::{AuditError, AuditReport, audit};
use paraph_client::{Error as ClientError, Home, Version, write_private};
use paraph_core::{Invalid, Origin};
use paraph_kernel::{Kernel, LogKey, OpenError, Parts, Store};
use paraph_tlog::{Checkpoint, VerifierKey};
use paraph_witness::Outsiders;
use serde::{Deserialize, Serialize};

use crate::serving::{Serving, Signed};
use crate::setup::take_up;
use crate::storage::Access;
use crate::{Error, Storage, has_log};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct LogKeyFile {
    version: Version,
    origin: String,
    secret: String,
}

/// Becomes the home's one kernel, for as long as the returned lock is kept.
pub fn open_kernel(home: &Home, daemon: bool) -> Result<(Serving, File), Error> {
    // A caller has just set the home up, or was started by one that holds its start lock.
    take_up(home)?;
    if home.kept_checkpoint().exists() {
        return Err(Error::Kept(home.path().to_owned()));
    }
    let key = read_log_key(home)
        .map_err(|error| if has_log(home) { Error::NoLogKey(error.to_string()) } else { error })?;
    home.create()?;
    let lock = home.kernel_lock(daemon)?.ok_or_else(|| Error::Busy(home.path().to_owned()))?;
    let storage = Storage::of(home)?;
    let open = || {
        let store = storage.open(home, &key.origin, Access::Serve)?;
        // Only set-up may find a log empty.
        store.head()?.ok_or(OpenError::Size { size: 0, signed: 1 })?;
        let attestations = Box::new(Signed(Outsiders::of(home)));
        Kernel::open(Parts {
            checkpoint_file: Some(home.checkpoint()),
            attestations: Some(attestations),
            ..Parts::new(key, store)
        })
    };
    let kernel = open().map_err(|cause| match cause {
        // These are no damage, and a recovery is not the way out.
        OpenError::Store(error) if !error.is_damage() => error.into(),
        cause => Error::Refused(cause),
    })?;
    Ok((Serving::start(kernel, Outsiders::of(home))?, lock))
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
    let Snapshot { store, checkpoint, size, published } = Snapshot::take(home, key)?;
    let report = audit(key, checkpoint.note(), &[kept, &[published]].concat(), &*store, progress)?;
    if size != report.entries {
        return Err(AuditError::OtherRoot.into());
    }
    Ok(report)
}

/// A home's log at one moment.
pub(crate) struct Snapshot {
    pub(crate) store: Box<dyn Store>,
    pub(crate) checkpoint: Checkpoint,
    /// By the database's rows.
    pub(crate) size: u64,
    published: Checkpoint,
}

impl Snapshot {
    pub(crate) fn take(home: &Home, key: &VerifierKey) -> Result<Self, Error> {
        // Read before the database, which a running kernel keeps ahead of it.
        let published = published(home, key)?;
        let store = Storage::of(home)?.open(home, &origin_of(key)?, Access::Snapshot)?;
        let (note, size) = store.head()?.unwrap_or_default();
        let checkpoint = Checkpoint::open(&note, key).map_err(AuditError::Checkpoint)?;
        if checkpoint.size() < published.size() {
            return Err(
                AuditError::RolledBack { size: checkpoint.size(), kept: published.size() }.into()
            );
        }
        Ok(Self { store, checkpoint, size, published })
    }
}

/// The checkpoint that the home keeps outside its database.
pub fn published(home: &Home, key: &VerifierKey) -> Result<Checkpoint, Error> {
    if !has_log(home) {
        return Err(Error::NoLog(home.path().to_owned()));
    }
    let path = Some(home.kept_checkpoint())
        .filter(|kept| kept.exists())
        .unwrap_or_else(|| home.checkpoint());
    let read = || {
        let note = fs::read_to_string(&path).map_err(ClientError::file(&path))?;
        Ok(Checkpoint::open(&note, key).map_err(AuditError::Checkpoint)?)
    };
    // A read can catch a kernel in the middle of writing it, so one failure is not yet a finding.
    read().or_else(|_: Error| read())
}

pub(crate) fn origin_of(key: &VerifierKey) -> Result<Origin, AuditError> {
    key.name().parse().map_err(|_| AuditError::NotALog)
}

pub(crate) fn write_log_key(home: &Home, key: &LogKey) -> Result<(), ClientError> {
    let file = LogKeyFile {
        version: Version,
        origin: key.origin.to_string(),
        secret: key.secret.reveal(),
    };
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
    let parse =
        || Ok::<_, Invalid>(LogKey { origin: file.origin.parse()?, secret: file.secret.parse()? });
    Ok(parse().map_err(|invalid| bad(invalid.to_string()))?)
}
