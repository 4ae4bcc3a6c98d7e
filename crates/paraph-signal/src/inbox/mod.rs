//! The durable inbox: accepted signals with their exact bytes.
//!
//! A signal is `pending`, then `consumed`, then `purged`. A lease hides a pending signal from
//! other consumers for a while. A purged one is a tombstone that only answers retries.

mod clean;
mod intake;
mod lease;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension, Row};
use serde::Serialize;

pub use self::clean::{CleanUp, Cleaned};
pub use self::intake::{Arrival, Intake, Quota};
pub use self::lease::Lease;
use crate::connection::Lasting;
use crate::database::{Missing, Role};
use crate::envelope::Envelope;
use crate::error::{Code, Error, Result, ensure};
use crate::time::Time;
use crate::{files, json, text};

/// The reference uses this name too, so its inbox is refused and not passed over in silence.
const FILE: &str = ".accepted.sqlite3";

/// `usage` is kept in step with `payloads`, so that a quota check costs the same at any size.
const SCHEMA: &str = "
    CREATE TABLE signals (
        seq INTEGER PRIMARY KEY, nonce TEXT NOT NULL UNIQUE, envelope_id TEXT NOT NULL UNIQUE,
        fingerprint TEXT NOT NULL, status TEXT NOT NULL DEFAULT 'pending',
        accepted_at INTEGER NOT NULL, expires_at INTEGER NOT NULL, consumed_at INTEGER,
        lease TEXT, leased_until INTEGER, leases INTEGER NOT NULL DEFAULT 0, entry INTEGER);
    CREATE INDEX signals_by_status ON signals (status, seq);
    CREATE TABLE payloads (seq INTEGER PRIMARY KEY, envelope BLOB NOT NULL, object BLOB NOT NULL);
    CREATE TABLE usage (records INTEGER NOT NULL, bytes INTEGER NOT NULL);
    INSERT INTO usage VALUES (0, 0);";

const SELECT: &str = "
    SELECT envelope, length(object), status, accepted_at, consumed_at, leased_until, leases, entry
    FROM payloads JOIN signals USING (seq)";

/// One recipient's inbox. Any number of threads and processes may share it.
pub struct Inbox {
    path: PathBuf,
    db: Lasting,
}

/// A signal in the inbox.
#[derive(Clone, Debug, Serialize)]
pub struct Kept {
    #[serde(skip)]
    pub envelope: Envelope,
    /// The size of the object.
    pub canonical_bytes: u64,
    pub status: Status,
    pub accepted_at: Time,
    pub consumed_at: Option<Time>,
    /// The end of its lease, while that runs.
    pub leased_until: Option<Time>,
    /// How often it has been leased. More than once means that a consumer gave up or crashed.
    pub leases: u32,
    /// Where the host recorded it as evidence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pending,
    Consumed,
}

impl Inbox {
    pub fn open(folder: &Path, missing: Missing) -> Result<Self> {
        let path = folder.join(FILE);
        let db = Lasting::open(&path, missing, Role::Inbox, SCHEMA)?;
        Ok(Self { path, db })
    }

    /// The newest signals first, without purged ones.
    pub fn list(&self, limit: u32) -> Result<Vec<Kept>> {
        self.db.with(|db| select(db, "ORDER BY seq DESC LIMIT ?", [limit]))
    }

    /// The oldest pending signals first, leased or not.
    pub fn pending(&self, limit: u32) -> Result<Vec<Kept>> {
        self.db.with(|db| select(db, "WHERE status = 'pending' ORDER BY seq LIMIT ?", [limit]))
    }

    pub fn get(&self, envelope_id: &str) -> Result<Kept> {
        self.db.with(|db| {
            select(db, "WHERE envelope_id = ?", [envelope_id])?
                .pop()
                .ok_or_else(|| absent(db, envelope_id))
        })
    }

    /// The bytes that were verified, hashed again in case the disk has changed them.
    pub fn bytes(&self, signal: &Kept) -> Result<Vec<u8>> {
        let envelope = &signal.envelope;
        let query = "SELECT object FROM payloads JOIN signals USING (seq) WHERE envelope_id = ?";
        let bytes: Vec<u8> = self.db.with(|db| {
            let found = db.query_row(query, [&envelope.id], |row| row.get(0)).optional()?;
            found.ok_or_else(|| absent(db, &envelope.id))
        })?;
        ensure!(
            text::digest(&bytes) == envelope.canonical.digest,
            Code::CanonicalDigestMismatch,
            "the inbox is damaged: the kept bytes no longer match their digest"
        );
        Ok(bytes)
    }

    /// The digests of the objects that the inbox still holds.
    pub fn digests(&self) -> Result<HashSet<String>> {
        self.db.with(|db| {
            let query = "SELECT CAST(envelope AS TEXT) ->> '$.canonical.digest' FROM payloads";
            Ok(db.prepare(query)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
        })
    }

    /// Has `record` put the signal on record unless that is done, and fills in its entry.
    pub fn record(
        &self,
        signal: &mut Kept,
        record: impl FnOnce(&Kept) -> Result<u64>,
    ) -> Result<()> {
        if signal.entry.is_some() {
            return Ok(());
        }
        // Two readers must not both record it. The database's own lock would hold up intake.
        let _lock = files::lock_folder(&self.path)?;
        let id = &signal.envelope.id;
        signal.entry = self.get(id)?.entry;
        if signal.entry.is_none() {
            let entry = record(signal)?;
            let update = "UPDATE signals SET entry = ? WHERE envelope_id = ?";
            self.db.execute(update, (entry.cast_signed(), id))?;
            signal.entry = Some(entry);
        }
        Ok(())
    }
}

impl Kept {
    /// The protocol's listing, with who sent the signal and why.
    pub fn report(&self) -> serde_json::Value {
        let (envelope, mut report) = (&self.envelope, serde_json::json!(self));
        let named = [
            ("envelope_id", &envelope.id),
            ("nonce", &envelope.nonce),
            ("sender", &envelope.sender),
            ("kind", &envelope.kind),
            ("object_id", &envelope.canonical.object_id),
            ("canonical_uri", &envelope.canonical.uri),
            ("canonical_digest", &envelope.canonical.digest),
            ("expires_at", &envelope.expires_at),
        ];
        for (name, value) in named {
            json::set(&mut report, name, value.as_str());
        }
        json::set(&mut report, "payload_retained", true);
        report
    }

    fn from_row(row: &Row) -> Result<Self> {
        let is_pending = row.get::<_, String>(2)? == "pending";
        Ok(Self {
            envelope: Envelope::parse(&row.get::<_, Vec<u8>>(0)?)?,
            canonical_bytes: row.get::<_, i64>(1)?.cast_unsigned(),
            status: if is_pending { Status::Pending } else { Status::Consumed },
            accepted_at: row.get::<_, Time>(3)?.whole(),
            consumed_at: row.get::<_, Option<Time>>(4)?.map(Time::whole),
            leased_until: row.get::<_, Option<Time>>(5)?.filter(|&end| end > Time::now()),
            leases: row.get(6)?,
            entry: row.get::<_, Option<i64>>(7)?.map(i64::cast_unsigned),
        })
    }
}

fn select(db: &Connection, clauses: &str, values: impl rusqlite::Params) -> Result<Vec<Kept>> {
    db.prepare_cached(&format!("{SELECT} {clauses}"))?
        .query_and_then(values, Kept::from_row)?
        .collect()
}

/// Why a signal has no payload.
fn absent(db: &Connection, envelope_id: &str) -> Error {
    match db.query_row("SELECT 1 FROM signals WHERE envelope_id = ?", [envelope_id], |_| Ok(())) {
        Ok(()) => Code::SnapshotNotRetained.because("that signal has been cleaned up"),
        Err(_) => Code::NotFound.because(format!("the inbox has no signal {envelope_id:?}")),
    }
}
