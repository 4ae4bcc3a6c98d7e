//! A long-lived connection to a database, which gets over a lock that was not released.
//!
//! SQLite does not notice when it fails to release a lock, and holds that lock until the process
//! has no connection to the file left. So all of them are closed together.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rusqlite::{Connection, Params};

use crate::database::{self, Missing, Role};
use crate::error::{Code, Error, Result, ensure};

/// A read lock that stays fails nothing, and only keeps the WAL growing.
const OVERGROWN_BYTES: u64 = 64 << 20;
const USES_BETWEEN_LOOKS: u32 = 256;

/// `None` while it is closed.
type Slot = Mutex<Option<Connection>>;

static SLOTS: Mutex<BTreeMap<PathBuf, Vec<Weak<Slot>>>> = Mutex::new(BTreeMap::new());

pub(crate) struct Lasting {
    slot: Arc<Slot>,
    path: PathBuf,
    /// The device and inode that `path` led to at first.
    file: (u64, u64),
    role: Role,
    schema: &'static str,
    uses: AtomicU32,
}

impl Lasting {
    pub(crate) fn open(
        path: &Path,
        missing: Missing,
        role: Role,
        schema: &'static str,
    ) -> Result<Self> {
        let slot = Arc::new(Mutex::new(Some(database::open(path, missing, role, schema)?)));
        let path = path.canonicalize().map_err(Error::io(path))?;
        let mut slots = SLOTS.lock();
        let siblings = slots.entry(path.clone()).or_default();
        siblings.retain(|sibling| sibling.strong_count() > 0);
        siblings.push(Arc::downgrade(&slot));
        Ok(Self { slot, file: file_at(&path)?, path, role, schema, uses: AtomicU32::new(1) })
    }

    /// `work` must use no other connection to the same file.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let done = match &mut *self.slot.lock() {
            Some(open) => work(open),
            closed => self.reconnect().and_then(|new| work(closed.insert(new))),
        };
        let is_locked = done.as_ref().is_err_and(|error| error.code == Code::Overloaded);
        if (is_locked || self.is_overgrown()) && self.require_same_file().is_ok() {
            self.close_all();
        }
        done
    }

    pub(crate) fn execute(&self, statement: &str, values: impl Params) -> Result<usize> {
        self.with(|db| Ok(db.execute(statement, values)?))
    }

    fn reconnect(&self) -> Result<Connection> {
        self.require_same_file()?;
        database::connect(&self.path, self.role, self.schema)
    }

    /// Another file would have forgotten what this one knows, such as nonces and revocations.
    fn require_same_file(&self) -> Result<()> {
        let is_same = file_at(&self.path)? == self.file;
        ensure!(is_same, Code::Storage, "{} was replaced; start again", self.path.display());
        Ok(())
    }

    fn is_overgrown(&self) -> bool {
        self.uses.fetch_add(1, Ordering::Relaxed).is_multiple_of(USES_BETWEEN_LOOKS) && {
            let mut wal = self.path.clone().into_os_string();
            wal.push("-wal");
            fs::metadata(wal).is_ok_and(|wal| wal.len() > OVERGROWN_BYTES)
        }
    }

    fn close_all(&self) {
        let siblings = SLOTS.lock().get(&self.path).cloned().unwrap_or_default();
        let siblings: Vec<_> = siblings.iter().filter_map(Weak::upgrade).collect();
        // All are taken first, and by every thread in the same order.
        let mut taken: Vec<_> = siblings.iter().map(|slot| slot.lock()).collect();
        taken.iter_mut().for_each(|slot| **slot = None);
    }
}

fn file_at(path: &Path) -> Result<(u64, u64)> {
    fs::metadata(path).map(|file| (file.dev(), file.ino())).map_err(Error::io(path))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::fixture::{code, folder};

    #[test]
    fn a_lock_that_stays_costs_one_use_and_no_other_file_is_taken_up() {
        let dir = folder();
        let open = |name| {
            let schema = "CREATE TABLE seen (nonce)";
            Lasting::open(&dir.path().join(name), Missing::Create, Role::Replay, schema).unwrap()
        };
        let insert = |db: &Lasting| {
            db.with(|db| {
                db.busy_timeout(Duration::ZERO)?;
                Ok(db.execute("INSERT INTO seen VALUES (1)", [])?)
            })
        };
        let (keeper, writer) = (open("a.db"), open("a.db"));
        keeper.with(|db| Ok(db.execute_batch("BEGIN IMMEDIATE")?)).unwrap();
        assert_eq!(code(insert(&writer)), Code::Overloaded);
        assert_eq!(insert(&writer), Ok(1));

        drop(open("b.db"));
        fs::rename(dir.path().join("b.db"), dir.path().join("a.db")).unwrap();
        assert_eq!(code(insert(&keeper)), Code::Storage);
    }
}
