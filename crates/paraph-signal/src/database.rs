//! Opens the SQLite files: private, synced on every commit, and each for one purpose.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::RwLock;
use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction, TransactionBehavior};

use crate::error::{Code, Error, Result, ensure};
use crate::files;

const VERSION: i64 = 1;
const BUSY_TIMEOUT: Duration = Duration::from_secs(15);

/// The databases this process has opened.
static OPENED: RwLock<BTreeSet<PathBuf>> = RwLock::new(BTreeSet::new());

/// What to do when a store does not exist yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    Create,
    Refuse,
}

/// What a file is for. Each is known by a table that no other has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Trust,
    Replay,
    Inbox,
    Relay,
    Learn,
}

impl Role {
    const ALL: [Self; 5] = [Self::Trust, Self::Replay, Self::Inbox, Self::Relay, Self::Learn];

    fn table_and_name(self) -> (&'static str, &'static str) {
        match self {
            Self::Trust => ("trusted_keys", "a trust store"),
            Self::Replay => ("seen", "a replay database"),
            Self::Inbox => ("signals", "an inbox"),
            Self::Relay => ("tickets", "a relay store"),
            Self::Learn => ("observations", "a learn store"),
        }
    }
}

/// Opens the file, and gives it `schema` if it is empty.
pub(crate) fn open(path: &Path, missing: Missing, role: Role, schema: &str) -> Result<Connection> {
    match missing {
        Missing::Create => files::make_folder(path)?,
        Missing::Refuse => {
            ensure!(path.exists(), Code::DatabaseMissing, "{} does not exist", path.display());
        }
    }
    files::require_private_folder(path)?;
    // SQLite does not wait its turn when two connections switch a new file to WAL.
    let _lock = files::lock_folder(path)?;
    if fs::symlink_metadata(path).is_err() {
        files::create(path, b"", files::PRIVATE)?;
    }
    let found = fs::symlink_metadata(path).map_err(Error::io(path))?;
    ensure!(
        found.is_file() && files::is_mine(&found) && found.mode() & 0o077 == 0,
        Code::Local,
        "{} must be a file of your own with mode 600, and not a link",
        path.display()
    );
    let real = path.canonicalize().map_err(Error::io(path))?;
    OPENED.write().insert(real.clone());
    connect(&real, role, schema).map_err(|error| error.in_file(path))
}

/// Starts a transaction that holds the write lock from its first read.
pub(crate) fn write(db: &mut Connection) -> Result<Transaction<'_>> {
    Ok(db.transaction_with_behavior(TransactionBehavior::Immediate)?)
}

/// Whether the file is a database. SQLite is asked, for the reason given at [`is_in_use`].
pub(crate) fn is_database(path: &Path) -> bool {
    let probe = |db: Connection| db.query_row("PRAGMA schema_version", [], |_| Ok(()));
    let opened = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE);
    opened.is_ok_and(|db| {
        probe(db).err().and_then(|error| error.sqlite_error_code()) != Some(ErrorCode::NotADatabase)
    })
}

/// Whether a resolved path is one of this process's databases or their side files.
///
/// Closing any descriptor of a file drops the process's POSIX locks on it, after which another
/// process may delete a write-ahead log that is in use. So only SQLite may open these.
pub(crate) fn is_in_use(real: &Path) -> bool {
    OPENED.read().iter().any(|db| {
        let rest = real.as_os_str().as_bytes().strip_prefix(db.as_os_str().as_bytes());
        matches!(rest, Some(b"" | b"-wal" | b"-shm"))
    })
}

/// For a file that [`open`] has checked.
pub(crate) fn connect(path: &Path, role: Role, schema: &str) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut db = Connection::open_with_flags(path, flags)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    let tables: Vec<String> = db
        .prepare("SELECT name FROM sqlite_schema WHERE type = 'table'")?
        .query_map([], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    if !tables.is_empty() {
        check_role(&tables, role)?;
        let version: i64 = db.query_row("PRAGMA user_version", [], |row| row.get(0))?;
        ensure!(
            version <= VERSION,
            Code::DatabaseSchemaUnsupported,
            "its format is version {version}, and this program reads {VERSION}; upgrade paraph"
        );
    }
    db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
    if tables.is_empty() {
        let setup = write(&mut db)?;
        setup.execute_batch(schema)?;
        setup.pragma_update(None, "user_version", VERSION)?;
        setup.commit()?;
    }
    Ok(db)
}

fn check_role(tables: &[String], role: Role) -> Result<()> {
    let has = |role: &Role| tables.iter().any(|table| table == role.table_and_name().0);
    if has(&role) {
        return Ok(());
    }
    let found = Role::ALL.into_iter().find(has).map(|other| other.table_and_name().1);
    let code = match (role, found) {
        (Role::Learn, _) => Code::LearnStoreIsolated,
        (_, Some(_)) => Code::DatabaseRoleMismatch,
        (_, None) => Code::DatabaseSchemaUnsupported,
    };
    let (found, wanted) = (found.unwrap_or("in another program's format"), role.table_and_name().1);
    Err(code.because(format!("it is {found}; {wanted} needs a file of its own")))
}
