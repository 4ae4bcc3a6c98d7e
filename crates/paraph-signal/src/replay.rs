//! Remembers nonces for a recipient that verifies without an inbox.

use std::path::Path;

use rusqlite::{Connection, OptionalExtension, params};

use crate::database::{self, Missing, Role};
use crate::error::{Code, Error, Result, ensure};
use crate::time::Time;
use crate::verify::Verified;

/// The reference implementation's schema, so that what either has seen counts for both.
const SCHEMA: &str = "
    CREATE TABLE seen (
        nonce TEXT PRIMARY KEY, envelope_id TEXT NOT NULL, packet_fingerprint TEXT NOT NULL,
        expires_at TEXT NOT NULL, expires_at_us INTEGER, accepted_at TEXT NOT NULL)";

/// A durable set of used nonces.
pub struct ReplayGuard(Connection);

impl ReplayGuard {
    pub fn open(path: &Path) -> Result<Self> {
        database::open(path, Missing::Create, Role::Replay, SCHEMA).map(Self)
    }

    /// Runs `accept` and uses up the signal's nonce, or does neither.
    pub fn claim<T>(&mut self, signal: &Verified, accept: impl FnOnce() -> Result<T>) -> Result<T> {
        let (envelope, change) = (signal.envelope(), database::write(&mut self.0)?);
        let fingerprint = envelope.fingerprint();
        let query = "SELECT packet_fingerprint FROM seen WHERE nonce = ?";
        let seen = change.query_row(query, [&envelope.nonce], |row| row.get::<_, String>(0));
        if let Some(seen) = seen.optional()? {
            ensure!(seen != fingerprint, Code::AlreadyAccepted, "this signal was accepted before");
            return Err(nonce_conflict());
        }
        let (expires, now) = (envelope.expires(), Time::now().whole().to_string());
        change.execute(
            "INSERT INTO seen
                (nonce, envelope_id, packet_fingerprint, expires_at, expires_at_us, accepted_at)
             VALUES (?, ?, ?, ?, ?, ?)",
            params![envelope.nonce, envelope.id, fingerprint, envelope.expires_at, expires, now],
        )?;
        let accepted = accept()?;
        change.commit()?;
        Ok(accepted)
    }
}

pub(crate) fn nonce_conflict() -> Error {
    Code::NonceConflict.because("another packet has used this nonce")
}

pub(crate) fn id_conflict() -> Error {
    Code::EnvelopeIdConflict.because("another packet has used this id")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{Pair, code, folder};

    #[test]
    fn a_nonce_is_used_once_and_only_by_a_success() {
        let (dir, pair) = (folder(), Pair::new());
        let mut guard = ReplayGuard::open(&dir.path().join("replay.db")).unwrap();
        let first = pair.verifier.verify(pair.signal("one")).unwrap();
        let failed = guard.claim(&first, || Err::<(), _>(Code::Local.because("disk full")));
        assert_eq!(code(failed), Code::Local);
        guard.claim(&first, || Ok(())).unwrap();
        assert_eq!(code(guard.claim(&first, || Ok(()))), Code::AlreadyAccepted);
        let reuse = pair.signal_with("two", |m| m.nonce.clone_from(&first.envelope().nonce));
        let reuse = pair.verifier.verify(reuse).unwrap();
        assert_eq!(code(guard.claim(&reuse, || Ok(()))), Code::NonceConflict);
    }
}
