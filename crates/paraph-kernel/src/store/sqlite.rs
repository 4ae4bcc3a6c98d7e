//! The log in one SQLite file. It has no index and no hash: start-up works those out, so there is
//! nothing in the file that the checkpoint does not vouch for.

use std::ops::Range;
use std::path::{Path, PathBuf};

use paraph_audit::{Source, Unreadable};
use paraph_core::{EntryId, Stored};
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension};

use super::{Store, StoreError};

const APPLICATION_ID: u32 = u32::from_be_bytes(*b"prph");
const VERSION: u32 = 1;
/// A read stops once it has this many bytes.
const READ_BYTES: usize = 4 << 20;
const IDLE_READERS: usize = 4;

pub struct SqliteStore {
    path: PathBuf,
    // Declared first, so closed first: only a writer that closes last folds the WAL into the file.
    readers: Mutex<Vec<Connection>>,
    writer: Mutex<Connection>,
}

impl SqliteStore {
    /// Makes a new, empty log.
    pub fn create(path: &Path) -> Result<Self, StoreError> {
        // SQLite gives its WAL the mode of this file.
        let mut options = std::fs::File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options
            .write(true)
            .create_new(true)
            .open(path)
            .map_err(|error| StoreError::Failed(error.to_string()))?;
        connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?.execute_batch(&format!(
            "PRAGMA journal_mode = WAL;
             BEGIN;
             PRAGMA application_id = {APPLICATION_ID};
             PRAGMA user_version = {VERSION};
             CREATE TABLE entries (entry INTEGER PRIMARY KEY, leaf TEXT NOT NULL, body TEXT);
             CREATE TABLE head (checkpoint TEXT NOT NULL);
             COMMIT;"
        ))?;
        Self::open(path)
    }

    /// Never makes a file: a log that has gone missing must not come back empty.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Self::open_with(path, OpenFlags::SQLITE_OPEN_READ_WRITE)
    }

    /// For an audit, beside a running kernel or with none.
    pub fn open_to_read(path: &Path) -> Result<Self, StoreError> {
        Self::open_with(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
    }

    fn open_with(path: &Path, flags: OpenFlags) -> Result<Self, StoreError> {
        let writer = connect(path, flags)?;
        let pragma = |name| writer.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
        match (pragma("application_id")?, pragma("user_version")?) {
            (APPLICATION_ID, VERSION) => {}
            (APPLICATION_ID, newer) => return Err(StoreError::Newer(newer)),
            _ => return Err(StoreError::Foreign),
        }
        // A trigger could drop what is appended, after the checks at start-up have passed.
        if writer.query_one(
            "SELECT count(*) FROM sqlite_schema WHERE type IN ('trigger', 'view')",
            [],
            |row| row.get::<_, u32>(0),
        )? > 0
        {
            return Err(StoreError::Foreign);
        }
        Ok(Self { path: path.to_owned(), readers: Mutex::default(), writer: Mutex::new(writer) })
    }

    /// Adds to `found` until the range ends, an entry is missing or there is enough.
    fn read_into(&self, range: &Range<u64>, found: &mut Vec<Stored>) -> rusqlite::Result<()> {
        let idle = self.readers.lock().pop();
        let reader =
            idle.map_or_else(|| connect(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY), Ok)?;
        {
            let mut select = reader.prepare_cached("SELECT entry, leaf, body FROM entries WHERE entry >= ? AND entry < ? ORDER BY entry")?;
            let mut rows = select.query([row_id(range.start), row_id(range.end)])?;
            let mut bytes = 0;
            while bytes < READ_BYTES
                && let Some(row) = rows.next()?
                && row.get::<_, i64>(0)? == row_id(range.start + found.len() as u64)
            {
                let stored = Stored { leaf: row.get(1)?, body: row.get(2)? };
                bytes += stored.leaf.len() + stored.body.as_ref().map_or(0, String::len);
                found.push(stored);
            }
        }
        let mut readers = self.readers.lock();
        if readers.len() < IDLE_READERS {
            readers.push(reader);
        }
        Ok(())
    }
}

fn connect(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    // macOS flushes the drive's own cache only under `fullfsync`.
    connection.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -512;",
    )?;
    Ok(connection)
}

fn row_id(entry: u64) -> i64 {
    i64::try_from(entry).unwrap_or(i64::MAX)
}

impl Source for SqliteStore {
    fn read(&self, range: Range<u64>) -> Result<Vec<Stored>, Unreadable> {
        let mut found = vec![];
        match self.read_into(&range, &mut found) {
            // The next read starts at the bad entry, and names it.
            _ if !found.is_empty() => Ok(found),
            Ok(()) => Err(Unreadable::missing(range.start)),
            Err(error) => Err(Unreadable { entry: EntryId(range.start), cause: error.to_string() }),
        }
    }
}

impl Store for SqliteStore {
    fn head(&self) -> Result<Option<(String, u64)>, StoreError> {
        // One statement, so that a kernel which is appending cannot come between its parts.
        let select = "SELECT (SELECT group_concat(checkpoint) FROM head), (SELECT min(entry) FROM entries), (SELECT max(entry) FROM entries)";
        let row = self.writer.lock().query_one(select, [], |row| row.try_into()).optional()?;
        match row.unwrap_or_default() {
            (None::<String>, None::<i64>, None::<i64>) => Ok(None),
            (_, Some(..0), _) => Err(StoreError::Conflict),
            (checkpoint, _, last) => Ok(Some((
                checkpoint.unwrap_or_default(),
                last.map_or(0, |last| last.unsigned_abs() + 1),
            ))),
        }
    }

    fn append(&self, first: u64, entries: &[Stored], checkpoint: &str) -> Result<(), StoreError> {
        let writer = self.writer.lock();
        let write = || {
            writer.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
            let mut insert = writer.prepare_cached("INSERT INTO entries VALUES (?, ?, ?)")?;
            for (entry, stored) in (first..).zip(entries) {
                insert.execute((row_id(entry), &stored.leaf, &stored.body))?;
            }
            writer
                .prepare_cached("REPLACE INTO head (rowid, checkpoint) VALUES (1, ?)")?
                .execute([checkpoint])?;
            writer.prepare_cached("COMMIT")?.execute([])
        };
        let written = write();
        if !writer.is_autocommit() {
            writer.execute_batch("ROLLBACK")?;
        }
        Ok(written.map(drop)?)
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::ConstraintViolation) => Self::Conflict,
            Some(ErrorCode::NotADatabase) => Self::Foreign,
            _ => Self::Failed(error.to_string()),
        }
    }
}
