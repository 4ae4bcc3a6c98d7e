//! The log in one SQLite file. It has no index and no hash: start-up works those out, so there is
//! nothing in the file that the checkpoint does not vouch for.
//!
//! The checkpoint is the row after the last entry, so that a commit mostly writes one page.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use paraph_audit::{Source, Unreadable};
use paraph_core::{Stored, limits};
use parking_lot::{Mutex, RwLock};
use rusqlite::ffi::SQLITE_IOERR_SHMSIZE;
use rusqlite::types::{FromSqlError, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension};

use super::packed::{pack, unpack};
use super::room::{Room, beside};
use super::{READ_BYTES, Store, StoreError};

const APPLICATION_ID: u32 = u32::from_be_bytes(*b"prph");
/// In its place, once the log has moved to another store.
const MOVED_ID: u32 = u32::from_be_bytes(*b"prpm");
const VERSION: u32 = 1;

const IDLE_READERS: usize = 4;
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// What a WAL comes to before SQLite starts over in it: 1,000 pages, each with a header.
const WAL_BYTES: u64 = 1000 * (4096 + 24);
const OVERGROWN_BYTES: u64 = 16 * WAL_BYTES;
/// A kernel that makes this many commits is likely to make many more.
const FEW_COMMITS: u64 = 24;

pub struct SqliteStore {
    path: PathBuf,
    /// The device and inode that `path` led to at first.
    file: (u64, u64),
    // Declared first, so closed first: only a writer that closes last folds the WAL into the file.
    readers: Mutex<Vec<Connection>>,
    /// `None` if it could not be opened again.
    writer: Mutex<Option<Connection>>,
    /// Shared by those who have taken a reader out.
    reading: RwLock<()>,
    room: Room,
    /// Then `writer` only reads, within one transaction, and is the only reader.
    is_snapshot: bool,
    /// Since the WAL was last empty.
    commits: AtomicU64,
}

impl SqliteStore {
    /// Makes a new, empty log.
    pub fn create(path: &Path) -> Result<Self, StoreError> {
        create_private(path)?;
        connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?.execute_batch(&format!(
            "PRAGMA journal_mode = WAL;
             BEGIN;
             PRAGMA application_id = {APPLICATION_ID};
             PRAGMA user_version = {VERSION};
             CREATE TABLE entries (entry INTEGER PRIMARY KEY, leaf BLOB, body TEXT, checkpoint TEXT);
             INSERT INTO entries (entry) VALUES (0);
             COMMIT;"
        ))?;
        Self::open(path)
    }

    /// Never makes a file: a log that has gone missing must not come back empty.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Self::open_with(path, OpenFlags::SQLITE_OPEN_READ_WRITE)
    }

    /// The log as it is now, whatever a running kernel goes on to add or erase.
    pub fn snapshot(path: &Path) -> Result<Self, StoreError> {
        let store = Self::open_with(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let store = Self { is_snapshot: true, ..store };
        store.with_writer(|only| Ok(only.execute_batch("BEGIN")?))?;
        store.head()?;
        Ok(store)
    }

    /// From now on it can be read, and never opened for a kernel. This can be repeated.
    pub fn mark_moved(path: &Path) -> Result<(), StoreError> {
        let writer = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        Ok(writer.pragma_update(None, "application_id", MOVED_ID)?)
    }

    fn open_with(path: &Path, flags: OpenFlags) -> Result<Self, StoreError> {
        let writer = connect_to_log(path, flags)?;
        Ok(Self {
            path: path.to_owned(),
            file: file_at(path)?,
            readers: Mutex::default(),
            writer: Mutex::new(Some(writer)),
            reading: RwLock::default(),
            room: Room::around(path),
            is_snapshot: false,
            commits: AtomicU64::new(0),
        })
    }

    /// SQLite goes on writing to a file that has lost its name, where no one will find the entries.
    /// And a new connection would pair the old WAL with whatever has that name now.
    fn require_same_file(&self) -> Result<(), StoreError> {
        let is_same = self.is_snapshot || file_at(&self.path)? == self.file;
        is_same.then_some(()).ok_or(StoreError::Replaced)
    }

    /// Syncing a file that has grown takes half as long again, so the WAL gets its whole length at
    /// once. SQLite stops reading it at the first zeros. The caller holds the write lock.
    fn lengthen_wal(&self) -> std::io::Result<()> {
        let mut wal = File::options().append(true).open(beside(&self.path, "-wal"))?;
        let missing = WAL_BYTES.saturating_sub(wal.metadata()?.len());
        wal.write_all(&vec![0; missing as usize])
    }

    fn with_writer<T>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut writer = self.writer.lock();
        self.require_same_file()?;
        let done = work(match &mut *writer {
            Some(open) => open,
            closed => closed.insert(connect_to_log(&self.path, OpenFlags::SQLITE_OPEN_READ_WRITE)?),
        });
        drop(writer);
        done.inspect_err(|error| self.reopen_after(error))
    }

    fn with_reader(
        &self,
        read: impl FnOnce(&Connection) -> rusqlite::Result<()>,
    ) -> Result<(), StoreError> {
        if self.is_snapshot {
            return self.with_writer(|only| Ok(read(only)?));
        }
        let with_own = || {
            self.room.for_reading()?;
            let _reading = self.reading.read();
            let idle = self.readers.lock().pop();
            let another = || {
                self.require_same_file()?;
                connect(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY)
            };
            let reader = idle.map_or_else(another, Ok)?;
            read(&reader)?;
            let mut readers = self.readers.lock();
            if readers.len() < IDLE_READERS {
                readers.push(reader);
            }
            Ok(())
        };
        with_own().inspect_err(|error| self.reopen_after(error))
    }

    /// Whoever is in the way may be this very process.
    fn reopen_after(&self, error: &StoreError) {
        if matches!(error, StoreError::Locked | StoreError::StillRead) {
            self.reopen();
        }
    }

    /// SQLite does not notice when it fails to release a lock, and holds that lock until the
    /// process has no connection left.
    fn reopen(&self) {
        if self.is_snapshot {
            return;
        }
        let (_no_reader, mut writer) = (self.reading.write(), self.writer.lock());
        if self.require_same_file().is_err() {
            return;
        }
        self.readers.lock().clear();
        *writer = None;
        // If this fails, its next use tries again and says why.
        *writer = connect_to_log(&self.path, OpenFlags::SQLITE_OPEN_READ_WRITE).ok();
        self.commits.store(0, Ordering::Relaxed);
    }
}

fn connect_to_log(path: &Path, flags: OpenFlags) -> Result<Connection, StoreError> {
    if matches!(path.try_exists(), Ok(false)) {
        return Err(StoreError::Damaged("its file is missing".to_owned()));
    }
    let log = connect(path, flags)?;
    let pragma = |name| log.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
    match (pragma("application_id")?, pragma("user_version")?) {
        (MOVED_ID, VERSION) if flags.contains(OpenFlags::SQLITE_OPEN_READ_WRITE) => {
            return Err(StoreError::Moved);
        }
        (APPLICATION_ID | MOVED_ID, VERSION) => {}
        (APPLICATION_ID | MOVED_ID, newer) => return Err(StoreError::Newer(newer)),
        _ => return Err(StoreError::Foreign),
    }
    // A trigger could drop what is appended, after the checks at start-up have passed.
    let others = "SELECT count(*) FROM sqlite_schema WHERE type IN ('trigger', 'view')";
    if log.query_one(others, [], |row| row.get::<_, u32>(0))? > 0 {
        return Err(StoreError::Foreign);
    }
    if flags.contains(OpenFlags::SQLITE_OPEN_READ_WRITE) {
        use_wal(&log)?;
    }
    Ok(log)
}

/// A copy made by `VACUUM INTO` has no WAL. A power cut could then undo a commit, and a snapshot
/// would hold up every write.
fn use_wal(log: &Connection) -> Result<(), StoreError> {
    let mode: String = log.query_one("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
    (mode == "wal").then_some(()).ok_or_else(|| {
        StoreError::Failed(
            "SQLite cannot keep a WAL there; put the home on a local disk".to_owned(),
        )
    })
}

fn file_at(path: &Path) -> Result<(u64, u64), StoreError> {
    match path.metadata() {
        Ok(file) => Ok((file.dev(), file.ino())),
        Err(error) if error.kind() == ErrorKind::NotFound => Err(StoreError::Replaced),
        Err(error) => Err(StoreError::Failed(format!("{}: {error}", path.display()))),
    }
}

/// Adds to `found` until the range ends, an entry is missing or there is enough.
fn read_into(
    reader: &Connection,
    range: &Range<u64>,
    found: &mut Vec<Stored>,
) -> rusqlite::Result<()> {
    let mut select = reader.prepare_cached(
        "SELECT entry, leaf, body FROM entries WHERE entry >= ? AND entry < ? ORDER BY entry",
    )?;
    let mut rows = select.query([row_id(range.start), row_id(range.end)])?;
    let mut bytes = 0;
    while bytes < READ_BYTES
        && let Some(row) = rows.next()?
        && row.get::<_, i64>(0)? == row_id(range.start + found.len() as u64)
        && let Some(leaf) = row.get_ref(1)?.as_bytes_or_null()?
    {
        let leaf = unpack(leaf).ok_or_else(|| FromSqlError::Other("its leaf is garbled".into()))?;
        let body = match row.get_ref(2)? {
            ValueRef::Blob(zeros) if zeros.iter().all(|byte| *byte == 0) => None,
            _ => row.get(2)?,
        };
        let stored = Stored { leaf, body };
        bytes += stored.bytes();
        found.push(stored);
    }
    Ok(())
}

fn connect(path: &Path, flags: OpenFlags) -> Result<Connection, StoreError> {
    Room::around(path).for_opening()?;
    let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // macOS flushes the drive's own cache only under `fullfsync`. `secure_delete` wipes the first
    // page when its rows move down the tree.
    connection.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;
         PRAGMA cache_size = -512;",
    )?;
    Ok(connection)
}

/// SQLite gives a WAL the mode of its database.
fn create_private(path: &Path) -> Result<(), StoreError> {
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
        .map(drop)
        .map_err(|error| StoreError::Failed(error.to_string()))
}

fn row_id(entry: u64) -> i64 {
    i64::try_from(entry).unwrap_or(i64::MAX)
}

impl Source for SqliteStore {
    fn read(&self, range: Range<u64>) -> Result<Vec<Stored>, Unreadable> {
        let mut found = vec![];
        match self.with_reader(|reader| read_into(reader, &range, &mut found)) {
            // The next read starts at the bad entry, and names it.
            _ if !found.is_empty() => Ok(found),
            Ok(()) => Err(Unreadable::missing(range.start)),
            Err(passing @ (StoreError::Locked | StoreError::Full | StoreError::Replaced)) => {
                Err(Unreadable { is_away: true, ..Unreadable::new(range.start, passing) })
            }
            Err(error) => Err(Unreadable::new(range.start, error)),
        }
    }
}

impl Store for SqliteStore {
    fn head(&self) -> Result<Option<(String, u64)>, StoreError> {
        self.room.for_reading()?;
        // One statement, so that a kernel which is appending cannot come between its parts.
        let select = "SELECT checkpoint, entry + (leaf IS NOT NULL), (SELECT min(entry) FROM entries) FROM entries ORDER BY entry DESC LIMIT 1";
        let row = self
            .with_writer(|it| Ok(it.query_one(select, [], |row| row.try_into()).optional()?))?;
        match row.unwrap_or_default() {
            (None::<String>, 0_i64, 0_i64) => Ok(None),
            (_, _, ..0) => Err(StoreError::Conflict),
            (checkpoint, size, _) => {
                Ok(Some((checkpoint.unwrap_or_default(), size.unsigned_abs())))
            }
        }
    }

    fn append(&self, first: u64, entries: &[Stored], checkpoint: &str) -> Result<(), StoreError> {
        let write = |writer: &Connection| {
            self.room.for_writing(|| entries.iter().map(|stored| stored.bytes() as u64).sum())?;
            writer.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
            if self.commits.fetch_add(1, Ordering::Relaxed) == FEW_COMMITS
                && self.room.for_writing(|| WAL_BYTES).is_ok()
            {
                // Without it, commits are only slower.
                let _ = self.lengthen_wal();
            }
            let (mut replace, mut insert) = (
                writer.prepare_cached("UPDATE entries SET leaf = ?2, body = ?3, checkpoint = ?4 WHERE entry = ?1 AND leaf IS NULL")?,
                writer.prepare_cached("INSERT INTO entries VALUES (?, ?, ?, ?)")?,
            );
            let rows = entries
                .iter()
                .map(|stored| (Some(pack(&stored.leaf)), stored.body.as_deref(), None));
            for (entry, (leaf, body, checkpoint)) in
                (first..).zip(rows.chain([(None, None, Some(checkpoint))]))
            {
                let statement = if entry == first { &mut replace } else { &mut insert };
                if statement.execute((row_id(entry), leaf, body, checkpoint))? != 1 {
                    return Err(StoreError::Conflict);
                }
            }
            Ok(writer.prepare_cached("COMMIT")?.execute([])?)
        };
        self.with_writer(|writer| {
            let written = write(writer);
            if !writer.is_autocommit() {
                writer.execute_batch("ROLLBACK")?;
            }
            written.map(drop)
        })
    }

    /// Zeros of the same length are written over the body where it lies. Removing it would move its
    /// neighbours, and a row that moves can leave a copy behind in the free part of its old page.
    fn erase(&self, entries: &[u64], patient: bool) -> Result<(), StoreError> {
        self.with_writer(|writer| {
            self.room.for_reading()?;
            let transaction = writer.transaction()?;
            for entry in entries {
                self.room.for_writing(|| limits::BODY_BYTES as u64)?;
                transaction
                    .prepare_cached(
                        "UPDATE entries SET body = zeroblob(octet_length(body)) WHERE entry = ?",
                    )?
                    .execute([row_id(*entry)])?;
            }
            transaction.commit()?;
            writer.busy_timeout(if patient { BUSY_TIMEOUT / 5 } else { Duration::ZERO })?;
            let is_busy = writer.query_one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
            writer.busy_timeout(BUSY_TIMEOUT)?;
            self.commits.store(0, Ordering::Relaxed);
            if is_busy? { Err(StoreError::StillRead) } else { Ok(()) }
        })
    }

    /// A lock that was never released can also fail nothing, and only keep the WAL growing. And
    /// closing saves what is in a WAL that someone has removed, which a crash would lose.
    fn tidy(&self) {
        if !beside(&self.path, "-wal").metadata().is_ok_and(|wal| wal.len() <= OVERGROWN_BYTES) {
            self.reopen();
        }
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        let detail = error.sqlite_error().map(|it| it.extended_code.get());
        match error.sqlite_error_code() {
            Some(ErrorCode::ConstraintViolation) => Self::Conflict,
            Some(ErrorCode::NotADatabase) => Self::Foreign,
            Some(ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed) => Self::Locked,
            Some(ErrorCode::DiskFull) => Self::Full,
            _ if detail == Some(SQLITE_IOERR_SHMSIZE) => Self::Full,
            Some(ErrorCode::SystemIoFailure | ErrorCode::CannotOpen) => {
                Self::Failed(format!("{error}; see whether the home's disk is full or failing"))
            }
            None | Some(ErrorCode::DatabaseCorrupt | ErrorCode::Unknown) => {
                Self::Damaged(error.to_string())
            }
            _ => Self::Failed(error.to_string()),
        }
    }
}
