//! The relay's queue: first in, first out.
//!
//! Sequence numbers are given under the write lock and never reused, so whatever arrives after a
//! cursor was made also sorts after it.

use std::path::Path;

use rusqlite::{Connection, OptionalExtension, params};

use super::{MailboxConfig, Page, tickets};
use crate::connection::Lasting;
use crate::database::{self, Missing, Role};
use crate::envelope::{self, Envelope};
use crate::error::{Code, Result, ensure};
use crate::replay::id_conflict;
use crate::time::Time;
use crate::{json, text};

const MAX_PAGE_ENVELOPES: usize = 100;

/// `store.id` goes into cursors, so that one from a store since replaced is refused.
const SCHEMA: &str = "
    CREATE TABLE store (id TEXT NOT NULL);
    INSERT INTO store VALUES (hex(randomblob(8)));
    CREATE TABLE envelopes (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, recipient TEXT NOT NULL,
        envelope_id TEXT NOT NULL UNIQUE, expires_at INTEGER NOT NULL, packet TEXT NOT NULL);
    CREATE INDEX envelopes_by_recipient ON envelopes (recipient, seq);
    CREATE INDEX envelopes_by_expiry ON envelopes (expires_at);
    CREATE TABLE tickets (
        ticket_id TEXT PRIMARY KEY, token_sha256 TEXT NOT NULL UNIQUE, recipient TEXT NOT NULL,
        sender TEXT, uses_remaining INTEGER NOT NULL, expires_at INTEGER NOT NULL, revoked_at INTEGER);
    CREATE INDEX tickets_by_expiry ON tickets (expires_at);";

/// A relay's envelopes and tickets.
pub struct Store {
    pub(super) db: Lasting,
    id: String,
}

impl Store {
    pub fn open(path: &Path, missing: Missing) -> Result<Self> {
        let db = Lasting::open(path, missing, Role::Relay, SCHEMA)?;
        let id = db.with(|db| Ok(db.query_row("SELECT id FROM store", [], |row| row.get(0))?))?;
        Ok(Self { db, id })
    }

    /// Queues the envelope and spends one use, both or neither. `false` if it was queued already.
    pub(super) fn push(
        &self,
        envelope: &Envelope,
        mailbox: &MailboxConfig,
        token: Option<&str>,
    ) -> Result<bool> {
        self.db.with(|db| {
            let (change, now, packet) =
                (database::write(db)?, Time::now(), json::compact(envelope));
            let ticket =
                mailbox.require_ticket.then(|| tickets::find(&change, token, envelope, now));
            let ticket = ticket.transpose()?;
            drop_expired(&change, now)?;
            let query = "SELECT packet = ? FROM envelopes WHERE envelope_id = ?";
            match change.query_row(query, [&packet, &envelope.id], |row| row.get(0)).optional()? {
                Some(true) => return Ok(false),
                Some(false) => return Err(id_conflict()),
                None => {}
            }
            ticket.map(|ticket| tickets::spend(&change, &ticket)).transpose()?;
            let query = "SELECT count(*) FROM envelopes WHERE recipient = ?";
            let waiting: u32 = change.query_row(query, [&envelope.recipient], |row| row.get(0))?;
            ensure!(
                waiting < mailbox.max_pending,
                Code::MailboxFull,
                "{waiting} envelopes are waiting"
            );
            change.execute(
                "INSERT INTO envelopes VALUES (NULL, ?, ?, ?, ?)",
                params![envelope.recipient, envelope.id, envelope.expires(), packet],
            )?;
            change.commit()?;
            Ok(true)
        })
    }

    /// The oldest live envelopes after the cursor, in a reply of at most `limit_bytes`.
    pub(super) fn page(
        &self,
        recipient: &str,
        cursor: Option<&str>,
        limit_bytes: usize,
    ) -> Result<Page> {
        let after = cursor.map_or(Ok(0), |cursor| self.position(cursor))?;
        let mut page = Page {
            recipient: recipient.into(),
            envelopes: Vec::new(),
            more: false,
            next_cursor: Some(self.cursor(i64::MAX)),
        };
        let mut size = json::compact(&page).len();
        page.next_cursor = None;

        self.db.with(|db| {
            drop_expired(db, Time::now())?;
            let mut query = db.prepare_cached(
                "SELECT seq, packet FROM envelopes WHERE recipient = ? AND seq > ? ORDER BY seq",
            )?;
            for row in query.query_map((recipient, after), |row| <(i64, String)>::try_from(row))? {
                let (seq, packet) = row?;
                size += packet.len() + 1;
                let is_first = page.envelopes.is_empty();
                // Escaped, one envelope can outgrow the largest page. It must not block the mailbox.
                let fits = size <= limit_bytes || is_first && limit_bytes == envelope::MAX_BYTES;
                ensure!(
                    fits || !is_first,
                    Code::RelayPageTooSmall,
                    "the next page needs {size} bytes"
                );
                if !fits || page.envelopes.len() == MAX_PAGE_ENVELOPES {
                    page.more = true;
                    break;
                }
                page.envelopes.push(json::parse(packet.as_bytes())?);
                page.next_cursor = Some(self.cursor(seq));
            }
            Ok(page)
        })
    }

    /// Deletes these envelopes from this mailbox, and counts them.
    pub(super) fn ack(&self, recipient: &str, envelope_ids: &[String]) -> Result<usize> {
        self.db.execute(
            "DELETE FROM envelopes
             WHERE recipient = ? AND envelope_id IN (SELECT value FROM json_each(?))",
            [recipient, &json::canonical(envelope_ids)],
        )
    }

    fn cursor(&self, seq: i64) -> String {
        text::b64u(format!("{}{seq}", self.id))
    }

    fn position(&self, cursor: &str) -> Result<i64> {
        let parse =
            |bytes: Vec<u8>| str::from_utf8(&bytes).ok()?.strip_prefix(&self.id)?.parse().ok();
        text::from_b64u(cursor)
            .and_then(parse)
            .ok_or_else(|| Code::InvalidCursor.because("this relay made no such cursor"))
    }
}

fn drop_expired(db: &Connection, now: Time) -> Result<()> {
    db.prepare_cached("DELETE FROM envelopes WHERE expires_at <= ?")?.execute([now])?;
    db.prepare_cached("DELETE FROM tickets WHERE expires_at <= ?")?.execute([now])?;
    Ok(())
}
