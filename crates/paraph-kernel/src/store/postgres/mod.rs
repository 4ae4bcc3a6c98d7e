//! Logs in a PostgreSQL database, which gives them order and durability and is trusted for no more.

mod database;
mod driver;
mod session;

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use paraph_audit::{Source, Unreadable};
use paraph_core::{Origin, Salt, Stored};
use parking_lot::Mutex;

pub use self::database::Database;
use self::driver::Driver;
use self::session::{Server, Session, Standing};
use super::{Answered, News, READ_BYTES, Shared, Store, StoreError};

const VERSION: i32 = 1;
/// For one exchange of ordinary size. It outlasts a silent kernel's turn.
const PATIENCE: Duration = Duration::from_secs(3);
/// For set-up and snapshots, which no agent waits on.
const LONG_PATIENCE: Duration = Duration::from_secs(60);
/// A server that has just taken over may lack entries. Before anyone appends to it, a kernel that
/// saw them gets this long to say so.
const GRACE: Duration = Duration::from_millis(500);
/// And this long if it may first have to give up on the old server, and find the new one.
const LONG_GRACE: Duration = Duration::from_secs(7);
const IDLE_READERS: usize = 4;
const ERASED_AT_ONCE: usize = 2000;

pub struct PostgresStore {
    readers: Mutex<Vec<Session>>,
    writer: Mutex<Option<Session>>,
    /// With the time from which it may be appended to.
    server: Mutex<Option<(Server, Instant)>>,
    /// Then `writer` only reads, within one transaction, and is the only reader.
    is_snapshot: bool,
    log: i32,
    driver: Driver,
}

impl PostgresStore {
    /// Opens the log, after making it and the tables if they are not there.
    pub fn create(database: &Database, origin: &Origin) -> Result<Self, StoreError> {
        let driver = Driver::start(database)?;
        let (connection, name) = (driver.connect()?, origin.to_string());
        driver.run(LONG_PATIENCE, async move {
            let client = &connection.client;
            // Two that make the tables at once would collide.
            client.batch_execute("BEGIN; SELECT pg_advisory_xact_lock(hashtext('paraph'))").await?;
            if !client.query_one_scalar(HAS_TABLES, &[]).await? {
                client.batch_execute(include_str!("schema.sql")).await?;
            }
            let add =
                "INSERT INTO paraph_logs (origin, version) VALUES ($1, $2) ON CONFLICT DO NOTHING";
            client.execute(add, &[&name, &VERSION]).await?;
            client.batch_execute("COMMIT").await
        })?;
        Self::open(database, origin)
    }

    /// Never makes a log: one that has gone missing must not come back empty.
    pub fn open(database: &Database, origin: &Origin) -> Result<Self, StoreError> {
        let driver = Driver::start(database)?;
        let (connection, name) = (driver.connect()?, origin.to_string());
        let found = driver.run(PATIENCE, async move {
            let client = &connection.client;
            if !client.query_one_scalar(HAS_TABLES, &[]).await? {
                return Ok(None);
            }
            let find = "SELECT id, version FROM paraph_logs WHERE origin = $1";
            let row = client.query_opt(find, &[&name]).await?;
            row.map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).transpose()
        })?;
        let store = match found.ok_or_else(|| StoreError::Absent(database.to_string()))? {
            (log, VERSION) => Self {
                readers: Mutex::default(),
                writer: Mutex::default(),
                server: Mutex::default(),
                is_snapshot: false,
                log,
                driver,
            },
            (_, newer) => return Err(StoreError::Newer(newer.unsigned_abs())),
        };
        // An unfit server is refused now, rather than at the first request.
        store.head().map(|_| store)
    }

    /// The log as it is now, whatever running kernels go on to add or erase.
    pub fn snapshot(database: &Database, origin: &Origin) -> Result<Self, StoreError> {
        let store = Self::open(database, origin)?;
        store.write(|session| store.run(session.freeze()))?;
        let store = Self { is_snapshot: true, ..store };
        store.head().map(|_| store)
    }

    /// From now on every kernel refuses the log, and it can still be audited. Once a successor is
    /// named, it can have no other.
    pub fn mark_succeeded(&self, successor: Option<&Origin>) -> Result<(), StoreError> {
        let marked =
            self.ask(|session| self.run(session.succeed(successor.map_or("", Origin::as_str))))?;
        marked.then_some(()).ok_or(StoreError::Succeeded)
    }

    fn connect(&self) -> Result<Session, StoreError> {
        let connection = self.driver.connect()?;
        let session = self.driver.run(PATIENCE, Session::prepare(connection, self.log))?;
        // Each server has its own setting, so one that takes over is asked too.
        if !session.is_durable {
            return Err(StoreError::Failed(format!(
                "{} runs with fsync off, so nothing in it is durable; turn fsync on",
                self.driver.database()
            )));
        }
        let mut server = self.server.lock();
        let met_silence = self.driver.met_silence.swap(false, Ordering::Relaxed);
        let grace = match &*server {
            None => Duration::ZERO,
            Some((known, _)) if *known == session.server => return Ok(session),
            Some((known, _)) if met_silence || known.timeline != session.server.timeline => {
                LONG_GRACE
            }
            Some(_) => GRACE,
        };
        *server = Some((session.server.clone(), Instant::now() + grace));
        Ok(session)
    }

    /// A session that has failed is not kept: no one knows what state it is in.
    fn write<T>(
        &self,
        work: impl FnOnce(&mut Session) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut writer = self.writer.lock();
        // What was begun in a turn must fail with it, not go on without it.
        let mut session = match writer.take().filter(|it| it.has_turn() || !it.is_closed()) {
            Some(session) => session,
            None if self.is_snapshot => {
                let lost = format!("the connection to {} was lost", self.driver.database());
                return Err(StoreError::Failed(lost));
            }
            None => self.connect()?,
        };
        work(&mut session)
            .inspect(|_| *writer = Some(session))
            .inspect_err(|_| self.readers.lock().clear())
    }

    /// Outside any turn.
    fn ask<T>(
        &self,
        work: impl FnOnce(&mut Session) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        if self.is_snapshot {
            return self.write(work);
        }
        let idle = std::iter::from_fn(|| self.readers.lock().pop()).find(|it| !it.is_closed());
        let mut session = idle.map_or_else(|| self.connect(), Ok)?;
        // The other idle ones lead to the same server, and each would take as long to fail.
        let value = work(&mut session).inspect_err(|_| {
            self.readers.lock().clear();
            self.writer.try_lock().map(|mut writer| writer.take_if(|it| !it.has_turn()));
        })?;
        let mut readers = self.readers.lock();
        if readers.len() < IDLE_READERS {
            readers.push(session);
        }
        Ok(value)
    }

    fn run<T: Send>(
        &self,
        work: impl Future<Output = Result<T, tokio_postgres::Error>> + Send,
    ) -> Result<T, StoreError> {
        self.driver.run(if self.is_snapshot { LONG_PATIENCE } else { PATIENCE }, work)
    }
}

const HAS_TABLES: &str = "SELECT to_regclass('paraph_logs') IS NOT NULL";

fn serving((news, succeeded): Standing) -> Result<News, StoreError> {
    if succeeded { Err(StoreError::Succeeded) } else { Ok(news) }
}

impl Source for PostgresStore {
    fn read(&self, range: Range<u64>) -> Result<Vec<Stored>, Unreadable> {
        let start = range.start;
        match self.ask(|session| self.run(session.read(range))) {
            Ok(found) if found.is_empty() => Err(Unreadable::missing(start)),
            Ok(found) => Ok(found),
            Err(error) => Err(Unreadable { is_away: true, ..Unreadable::new(start, error) }),
        }
    }
}

impl Store for PostgresStore {
    fn head(&self) -> Result<Option<(String, u64)>, StoreError> {
        Ok(self.ask(|session| self.run(session.standing()))?.0.head)
    }

    fn append(&self, first: u64, entries: &[Stored], checkpoint: &str) -> Result<(), StoreError> {
        let bytes: usize = entries.iter().map(Stored::bytes).sum();
        let patience = PATIENCE + Duration::from_secs((bytes / READ_BYTES) as u64);
        let added = self.write(|session| {
            self.driver.run(patience, session.append(first, entries, checkpoint))
        })?;
        added.then_some(()).ok_or(StoreError::Conflict)
    }

    /// Old row versions stay in the server's files until it reuses their space.
    fn erase(&self, entries: &[u64], _: bool) -> Result<(), StoreError> {
        let erase = |some| self.ask(|session| self.run(session.erase(some))).map(drop);
        entries.chunks(ERASED_AT_ONCE).try_for_each(erase)
    }

    fn shared(&self) -> Option<&dyn Shared> {
        Some(self)
    }
}

impl Shared for PostgresStore {
    fn news(&self) -> Result<News, StoreError> {
        serving(self.ask(|session| self.run(session.standing()))?)
    }

    fn take_turn(&self, size: u64, nonces: Vec<Salt>) -> Result<News, StoreError> {
        serving(self.write(|session| {
            let from = self.server.lock().as_ref().map(|(_, from)| *from);
            match from.and_then(|from| from.checked_duration_since(Instant::now())) {
                Some(left) if left > GRACE => {
                    return Err(StoreError::Failed(format!(
                        "{} has just failed over; waiting for any node that saw more of the log",
                        self.driver.database()
                    )));
                }
                left => std::thread::sleep(left.unwrap_or_default()),
            }
            self.run(session.take_turn(size, &nonces))
        })?)
    }

    fn note_answered(&self, answered: Vec<Answered>) -> Result<(), StoreError> {
        let answered: Vec<_> =
            answered.into_iter().map(|(nonce, entry)| (nonce, Some(entry))).collect();
        if !answered.is_empty() {
            self.write(|session| self.run(session.note(&answered)))?;
        }
        Ok(())
    }

    fn end_turn(&self, keep: bool) -> Result<(), StoreError> {
        if self.writer.lock().as_ref().is_some_and(Session::has_turn) {
            self.write(|session| self.run(session.end_turn(keep)))?;
        }
        Ok(())
    }

    fn claim(&self, nonce: Salt) -> Result<bool, StoreError> {
        Ok(self.ask(|session| self.run(session.note(&[(nonce, None)])))? == 1)
    }

    fn forget(&self) -> Result<(), StoreError> {
        self.ask(|session| self.run(session.forget())).map(drop)
    }

    fn dispute(&self, checkpoint: &str) -> Result<(), StoreError> {
        self.ask(|session| self.run(session.dispute(checkpoint))).map(drop)
    }
}
