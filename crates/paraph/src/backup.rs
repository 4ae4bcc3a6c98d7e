//! A copy of a home's log and keys, made while its kernel serves.

use std::fs;
use std::io;
use std::path::Path;

use paraph_audit::AuditReport;
use paraph_client::{Error as ClientError, Home, write_private};
use paraph_kernel::SqliteStore;
use paraph_witness::Outsiders;

use crate::setup::if_there;
use crate::stored::{Snapshot, published};
use crate::{Error, audit_home, log_key};

/// Makes `folder` a home that can be audited and recovered from, and that never serves. The copy
/// is audited before this returns.
pub fn back_up(
    home: &Home,
    folder: &Path,
    mut progress: impl FnMut(u64, u64),
) -> Result<AuditReport, Error> {
    let (key, copy) = (log_key(home)?, Home::at(folder)?);
    let unfit = |why: &str| {
        ClientError::file(folder)(io::Error::other(format!("{why}; back up to a new folder")))
    };
    if fs::read_dir(folder).is_ok_and(|mut files| files.next().is_some()) {
        return Err(unfit("it is not empty").into());
    }
    // Its own way out is to move the home.
    copy.create().map_err(|error| match error {
        ClientError::BadHome { why, .. } => unfit(&why),
        error => error,
    })?;
    copy.hide_from_git()?;
    write_private(&copy.kept_checkpoint(), published(home, &key)?.note().as_bytes(), false)?;
    paraph_kernel::copy(
        &*Snapshot::take(home, &key)?.store,
        &SqliteStore::create(&copy.database())?,
        &mut progress,
    )?;
    for (from, to) in [
        (home.log_key(), copy.log_key()),
        (home.keys(), copy.keys()),
        (Outsiders::of(home).path().into(), Outsiders::of(&copy).path().into()),
    ] {
        copy_private(&from, &to)?;
    }
    audit_home(&copy, &key, &[], progress)
}

/// A file, or a folder with all in it. What is not there is passed over.
fn copy_private(from: &Path, to: &Path) -> Result<(), ClientError> {
    if from.is_dir() {
        let files = fs::read_dir(from)
            .and_then(Iterator::collect::<io::Result<Vec<_>>>)
            .map_err(ClientError::file(from))?;
        return files
            .iter()
            .try_for_each(|file| copy_private(&file.path(), &to.join(file.file_name())));
    }
    let bytes = if_there(fs::read(from)).map_err(ClientError::file(from))?;
    bytes.map_or(Ok(()), |bytes| write_private(to, &bytes, false))
}
