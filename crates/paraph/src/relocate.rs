//! Moving a home's log to PostgreSQL, and following a database that has a new address.

use paraph_audit::audit;
use paraph_client::Home;
use paraph_kernel::{SqliteStore, copy};
use paraph_tlog::Checkpoint;

use crate::storage::Access;
use crate::stored::{Snapshot, origin_of};
use crate::{Error, Storage, audit_home, log_key};

/// Copies the log out of the home's SQLite file, audits the copy, and only then closes the file to
/// further entries. If it is cut short, it can be run again. No kernel may be running. Gives how
/// many entries there are.
pub fn move_log(
    home: &Home,
    to: &Storage,
    mut progress: impl FnMut(u64, u64),
) -> Result<u64, Error> {
    let key = log_key(home)?;
    let _turn = home.start_lock()?;
    let _lock = home.kernel_lock(false)?.ok_or_else(|| Error::Busy(home.path().to_owned()))?;
    if home.kept_checkpoint().exists() {
        return Err(Error::Kept(home.path().to_owned()));
    }
    if let from @ Storage::Postgres(_) = Storage::of(home)? {
        return Err(Error::Elsewhere(from.to_string()));
    }
    let source = Snapshot::take(home, &key)?;
    let target = to.open(home, &origin_of(&key)?, Access::Create)?;
    // What is there already may be serving, and must not be added to unless this log extends it.
    let there = target.head()?.and_then(|(note, _)| Checkpoint::open(&note, &key).ok());
    if there.as_ref().is_some_and(|there| there.size() > source.size) {
        return Err(Error::Elsewhere(to.to_string()));
    }
    audit_home(home, &key, there.as_slice(), &mut progress)?;
    copy(&*source.store, &*target, &mut progress)?;
    let entries = audit(&key, source.checkpoint.note(), &[], &*target, progress)?.entries;
    drop(source);
    SqliteStore::mark_moved(&home.database())?;
    to.remember(home)?;
    Ok(entries)
}

/// For a log that is in PostgreSQL: a new host, password or certificate. The next start uses it.
pub fn set_storage(home: &Home, to: &Storage) -> Result<(), Error> {
    let key = log_key(home)?;
    if !Storage::file(home).exists() {
        return Err(Error::NotShared);
    }
    // Whether what it has is sound is for the next start to say, or for a recovery.
    to.open(home, &origin_of(&key)?, Access::Snapshot)?;
    Ok(to.remember(home)?)
}
