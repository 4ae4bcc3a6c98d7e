//! Trust in SQLite, in the reference implementation's schema, so that both can share one file.

use std::collections::hash_map::{Entry, HashMap};
use std::path::Path;

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{Senders, Trust, TrustedKey, check_new, unknown_key};
use crate::connection::Lasting;
use crate::database::{self, Missing, Role};
use crate::error::{Code, Result, ensure};
use crate::key::PublicKey;
use crate::text;
use crate::time::Time;

/// The reference makes these tables as it needs them, so a file may have only some.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS ithuriel_metadata (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS trusted_keys (
        sender TEXT NOT NULL, key_id TEXT NOT NULL, public_key TEXT NOT NULL,
        not_before TEXT, not_after TEXT, revoked_at TEXT, PRIMARY KEY (sender, key_id));
    CREATE TABLE IF NOT EXISTS enrollment_invites (
        invite_id TEXT PRIMARY KEY, recipient TEXT NOT NULL, sender TEXT NOT NULL,
        token_sha256 TEXT NOT NULL, issued_at TEXT NOT NULL, expires_at TEXT NOT NULL,
        consumed_at TEXT, consumed_key_id TEXT);";

/// One recipient's keys and invites.
pub struct TrustDatabase {
    pub(crate) db: Lasting,
    pub(crate) recipient: String,
    decoded: Decoded,
}

/// Keys by their id and text. Decoding one costs more than the query, and never changes.
type Decoded = Mutex<HashMap<(String, String), PublicKey>>;

impl TrustDatabase {
    pub fn open(path: &Path, recipient: &str, missing: Missing) -> Result<Self> {
        text::party("the recipient", recipient, Code::RecipientPolicyRequired)?;
        let db = Lasting::open(path, missing, Role::Trust, SCHEMA)?;
        let owner = db.with(|db| {
            db.execute_batch(SCHEMA)?;
            owner(db)?.map_or_else(|| adopt(db, recipient), Ok)
        })?;
        ensure!(
            owner == recipient,
            Code::RecipientOwnershipMismatch,
            "{} belongs to {owner:?}, not to {recipient:?}",
            path.display()
        );
        Ok(Self { db, recipient: owner, decoded: Decoded::default() })
    }

    pub fn add(&self, sender: &str, key: TrustedKey) -> Result<()> {
        self.db.with(|db| {
            let change = database::write(db)?;
            add_key(&change, sender, key)?;
            Ok(change.commit()?)
        })
    }

    pub fn revoke(&self, sender: &str, key_id: &str, at: Time) -> Result<()> {
        self.db.with(|db| {
            let change = database::write(db)?;
            let mut key = find_key(&change, sender, key_id, &self.decoded)?
                .ok_or_else(|| unknown_key(sender, key_id))?;
            key.revoke(at);
            change.execute(
                "UPDATE trusted_keys SET revoked_at = ? WHERE sender = ? AND key_id = ?",
                params![spell(key.revoked_at), sender, key_id],
            )?;
            Ok(change.commit()?)
        })
    }

    pub fn list(&self) -> Result<Senders> {
        self.db.with(|db| {
            let mut query = db.prepare("SELECT * FROM trusted_keys ORDER BY rowid")?;
            let (mut rows, mut senders) = (query.query([])?, Senders::new());
            while let Some(row) = rows.next()? {
                senders.entry(row.get("sender")?).or_default().push(read_key(row, &self.decoded)?);
            }
            Ok(senders)
        })
    }
}

impl Trust for TrustDatabase {
    fn key(&self, sender: &str, key_id: &str) -> Result<Option<TrustedKey>> {
        self.db.with(|db| find_key(db, sender, key_id, &self.decoded))
    }

    fn owner(&self) -> Option<&str> {
        Some(&self.recipient)
    }
}

fn find_key(
    db: &Connection,
    sender: &str,
    key_id: &str,
    decoded: &Decoded,
) -> Result<Option<TrustedKey>> {
    let mut query =
        db.prepare_cached("SELECT * FROM trusted_keys WHERE sender = ? AND key_id = ?")?;
    query.query([sender, key_id])?.next()?.map(|row| read_key(row, decoded)).transpose()
}

pub(crate) fn add_key(change: &Connection, sender: &str, new: TrustedKey) -> Result<()> {
    let key_id = new.key.id();
    check_new(sender, find_key(change, sender, &key_id, &Decoded::default())?.is_some())?;
    let [not_before, not_after, revoked_at] =
        [new.not_before, new.not_after, new.revoked_at].map(spell);
    change.execute(
        "INSERT INTO trusted_keys (sender, key_id, public_key, not_before, not_after, revoked_at)
         VALUES (?, ?, ?, ?, ?, ?)",
        params![sender, key_id, text::b64u(new.key.to_bytes()), not_before, not_after, revoked_at],
    )?;
    Ok(())
}

fn read_key(row: &Row, decoded: &Decoded) -> Result<TrustedKey> {
    let time = |column| {
        let parsed = row.get::<_, Option<String>>(column)?.map(|text| text.parse::<Time>());
        parsed.transpose().map_err(|error| error.recode(Code::InvalidTrustRecord))
    };
    let key = match decoded.lock().entry((row.get("key_id")?, row.get("public_key")?)) {
        Entry::Occupied(known) => *known.get(),
        Entry::Vacant(new) => {
            let key = PublicKey::from_record(&new.key().0, &new.key().1)?;
            *new.insert(key)
        }
    };
    Ok(TrustedKey {
        key,
        not_before: time("not_before")?,
        not_after: time("not_after")?,
        revoked_at: time("revoked_at")?,
    })
}

fn spell(time: Option<Time>) -> Option<String> {
    time.map(|time| time.to_string())
}

fn owner(db: &Connection) -> Result<Option<String>> {
    let query = "SELECT value FROM ithuriel_metadata WHERE key = 'recipient'";
    Ok(db.query_row(query, [], |row| row.get(0)).optional()?)
}

/// Gives a file that has no owner the one its invites name, or else `recipient`.
fn adopt(db: &mut Connection, recipient: &str) -> Result<String> {
    let change = database::write(db)?;
    let (named, invited): (i64, Option<String>) = change.query_row(
        "SELECT count(DISTINCT recipient), min(recipient) FROM enrollment_invites",
        [],
        |row| row.try_into(),
    )?;
    ensure!(named < 2, Code::RecipientOwnershipConflict, "its invites name several recipients");
    let owner = owner(&change)?.or(invited).unwrap_or_else(|| recipient.to_owned());
    change.execute("INSERT OR IGNORE INTO ithuriel_metadata VALUES ('recipient', ?)", [&owner])?;
    change.commit()?;
    Ok(owner)
}
