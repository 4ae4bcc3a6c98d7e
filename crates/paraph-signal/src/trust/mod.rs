//! Which keys a recipient accepts for which senders. A key never comes from a packet.

mod json_file;
mod sqlite;

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use self::json_file::TrustFile;
pub use self::sqlite::TrustDatabase;
pub(crate) use self::sqlite::add_key;
use crate::database::{self, Missing};
use crate::error::{Code, Error, Result, ensure};
use crate::key::PublicKey;
use crate::text;
use crate::time::Time;

/// A source of senders' keys. It is asked afresh for every signal, so a revocation acts at once.
pub trait Trust: Send + Sync {
    /// The sender's key with this id, whether or not it is usable now.
    fn key(&self, sender: &str, key_id: &str) -> Result<Option<TrustedKey>>;

    /// The recipient that the keys belong to, if they are tied to one.
    fn owner(&self) -> Option<&str> {
        None
    }
}

/// Keys by sender, in memory.
pub type Senders = BTreeMap<String, Vec<TrustedKey>>;

impl Trust for Senders {
    fn key(&self, sender: &str, key_id: &str) -> Result<Option<TrustedKey>> {
        Ok(self.get(sender).into_iter().flatten().find(|known| known.key.id() == key_id).copied())
    }
}

/// A key and the times between which it counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Record")]
pub struct TrustedKey {
    #[serde(flatten)]
    pub key: PublicKey,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_after: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revoked_at: Option<Time>,
}

impl TrustedKey {
    /// Validity is judged at the envelope's time. Revocation is judged at ours, so that a stolen
    /// key cannot backdate its way past it.
    pub fn is_usable(&self, issued: Time, now: Time) -> bool {
        self.not_before.is_none_or(|start| start <= issued)
            && self.not_after.is_none_or(|end| issued < end)
            && self.revoked_at.is_none_or(|end| now < end)
    }

    /// Revoking again never moves a revocation later.
    fn revoke(&mut self, at: Time) {
        self.revoked_at = Some(self.revoked_at.map_or(at, |earlier| earlier.min(at)));
    }
}

impl From<PublicKey> for TrustedKey {
    fn from(key: PublicKey) -> Self {
        Self { key, not_before: None, not_after: None, revoked_at: None }
    }
}

/// A trust store on disk, in either format.
pub enum TrustStore {
    File(TrustFile),
    Database(TrustDatabase),
}

impl TrustStore {
    /// A new store is SQLite if its name ends in `.db`, `.sqlite` or `.sqlite3`, else JSON.
    /// An existing one is what its content says.
    pub fn open(path: &Path, recipient: &str, missing: Missing) -> Result<Self> {
        let suffix = path.extension().unwrap_or_default().to_ascii_lowercase();
        let is_sqlite = match path.metadata() {
            Ok(file) if file.len() > 0 => database::is_database(path),
            _ => ["db", "sqlite", "sqlite3"].iter().any(|known| suffix == *known),
        };
        match is_sqlite {
            true => TrustDatabase::open(path, recipient, missing).map(Self::Database),
            false => TrustFile::open(path, missing).map(Self::File),
        }
    }

    pub fn add(&self, sender: &str, key: TrustedKey) -> Result<()> {
        match self {
            Self::File(file) => file.add(sender, key),
            Self::Database(db) => db.add(sender, key),
        }
    }

    pub fn revoke(&self, sender: &str, key_id: &str, at: Time) -> Result<()> {
        match self {
            Self::File(file) => file.revoke(sender, key_id, at),
            Self::Database(db) => db.revoke(sender, key_id, at),
        }
    }

    pub fn list(&self) -> Result<Senders> {
        match self {
            Self::File(file) => file.list(),
            Self::Database(db) => db.list(),
        }
    }
}

impl Trust for TrustStore {
    fn key(&self, sender: &str, key_id: &str) -> Result<Option<TrustedKey>> {
        match self {
            Self::File(file) => file.key(sender, key_id),
            Self::Database(db) => db.key(sender, key_id),
        }
    }

    fn owner(&self) -> Option<&str> {
        match self {
            Self::File(file) => file.owner(),
            Self::Database(db) => db.owner(),
        }
    }
}

fn check_new(sender: &str, on_file: bool) -> Result<()> {
    text::party("sender", sender, Code::InvalidTrustRecord)?;
    ensure!(!on_file, Code::DuplicateTrustKey, "{sender:?} already has this key");
    Ok(())
}

pub(crate) fn unknown_key(sender: &str, key_id: &str) -> Error {
    Code::UntrustedSenderKey.because(format!("{sender:?} has no trusted key {key_id}"))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Record {
    key_id: String,
    public_key: String,
    not_before: Option<Time>,
    not_after: Option<Time>,
    revoked_at: Option<Time>,
}

impl TryFrom<Record> for TrustedKey {
    type Error = String;

    fn try_from(record: Record) -> Result<Self, String> {
        let Record { key_id, public_key, not_before, not_after, revoked_at } = record;
        let key = PublicKey::from_record(&key_id, &public_key).map_err(|error| error.message)?;
        Ok(Self { key, not_before, not_after, revoked_at })
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, thread};

    use serde_json::json;

    use super::*;
    use crate::fixture::{code, folder};
    use crate::key::PrivateKey;

    const NAMES: [&str; 2] = ["trust.json", "trust.db"];

    #[test]
    fn parallel_writers_lose_nothing() {
        for name in NAMES {
            let dir = folder();
            let open = || TrustStore::open(&dir.path().join(name), "b", Missing::Create).unwrap();
            thread::scope(|scope| {
                for _ in 0..16 {
                    scope
                        .spawn(|| open().add("a", PrivateKey::generate().public().into()).unwrap());
                }
            });
            assert_eq!(open().list().unwrap()["a"].len(), 16, "{name}");
        }
    }

    #[test]
    fn a_revocation_reaches_open_stores_and_cannot_be_put_off() {
        for name in NAMES {
            let (dir, key, now) = (folder(), PrivateKey::generate().public(), Time::now());
            let open = || TrustStore::open(&dir.path().join(name), "b", Missing::Create).unwrap();
            open().add("a", key.into()).unwrap();
            let reader = open();
            let usable = || reader.key("a", &key.id()).unwrap().unwrap().is_usable(now, now);
            assert!(usable());
            open().revoke("a", &key.id(), now).unwrap();
            open().revoke("a", &key.id(), now.plus(60)).unwrap();
            assert!(!usable(), "{name}");
            assert_eq!(code(open().add("a", key.into())), Code::DuplicateTrustKey);
            assert_eq!(code(open().revoke("c", &key.id(), now)), Code::UntrustedSenderKey);
        }
    }

    #[test]
    fn a_database_has_one_owner_and_is_known_by_its_content() {
        let dir = folder();
        let (path, renamed) = (dir.path().join("t.db"), dir.path().join("t.json"));
        assert_eq!(code(TrustStore::open(&path, "b", Missing::Refuse)), Code::DatabaseMissing);
        TrustStore::open(&path, "b", Missing::Create).unwrap();
        fs::rename(path, &renamed).unwrap();
        let other = TrustStore::open(&renamed, "c", Missing::Refuse);
        assert_eq!(code(other), Code::RecipientOwnershipMismatch);
    }

    #[test]
    fn every_json_form_is_read_and_one_bad_record_fails_the_file() {
        let (dir, key) = (folder(), PrivateKey::generate().public());
        let read = |document: serde_json::Value| {
            fs::write(dir.path().join("t"), format!("\u{feff}{document}\r\n")).unwrap();
            TrustStore::open(&dir.path().join("t"), "b", Missing::Refuse)?.key("a", &key.id())
        };
        for good in [
            json!({"version": "ithuriel-trust/1", "senders": {"a": {"keys": [key]}}}),
            json!({"a": {"keys": [key]}}),
            json!({"a": key}),
        ] {
            assert_eq!(read(good), Ok(Some(key.into())));
        }
        let with = |name: &str, value: &str| {
            let mut record = json!(key);
            record[name] = value.into();
            record
        };
        for bad in [
            json!({"keys": []}),
            json!({"keys": [key, key]}),
            with("note", "mine"),
            with("not_after", "2030-01-01"),
            with("key_id", &PrivateKey::generate().public().id()),
        ] {
            assert_eq!(code(read(json!({"a": key, "z": bad}))), Code::InvalidTrustRecord);
        }
        assert_eq!(code(read(json!({"version": "2", "senders": {}}))), Code::InvalidTrustStore);
    }
}
