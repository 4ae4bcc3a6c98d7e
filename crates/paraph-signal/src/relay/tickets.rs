//! Tickets: a bounded right to leave envelopes in one mailbox.

use rusqlite::{Connection, OptionalExtension, params};
use serde::Serialize;

use super::Store;
use crate::envelope::Envelope;
use crate::error::{Code, Error, Result, ensure};
use crate::text;
use crate::time::Time;

const MAX_USES: u32 = 1_000_000;
const MAX_TTL_SECONDS: u64 = 31_536_000;

/// A new ticket, with its secret. The relay keeps only the hash of the token.
#[derive(Clone, Serialize)]
pub struct Ticket {
    version: &'static str,
    pub ticket_id: String,
    pub recipient: String,
    /// `None` is anyone.
    pub sender: Option<String>,
    pub token: String,
    pub uses: u32,
    pub expires_at: Time,
}

/// What the relay knows of a ticket.
#[derive(Clone, Debug, Serialize)]
pub struct TicketRecord {
    pub ticket_id: String,
    pub recipient: String,
    pub sender: Option<String>,
    pub uses_remaining: u32,
    pub expires_at: Time,
    pub revoked_at: Option<Time>,
}

impl Store {
    pub fn issue_ticket(
        &self,
        recipient: &str,
        sender: Option<&str>,
        uses: u32,
        ttl_seconds: u64,
    ) -> Result<Ticket> {
        text::party("recipient", recipient, Code::Local)?;
        sender.map(|sender| text::party("sender", sender, Code::Local)).transpose()?;
        ensure!((1..=MAX_USES).contains(&uses), Code::Local, "a ticket has 1 to {MAX_USES} uses");
        ensure!(
            (1..=MAX_TTL_SECONDS).contains(&ttl_seconds),
            Code::Local,
            "a ticket lasts 1 to {MAX_TTL_SECONDS} seconds"
        );
        let ticket = Ticket {
            version: "ithuriel-relay-ticket/1",
            ticket_id: text::random_urn(),
            recipient: recipient.into(),
            sender: sender.map(String::from),
            token: text::random_b64u::<32>(),
            uses,
            expires_at: Time::now().whole().plus(ttl_seconds),
        };
        let hash = text::token_hash(&ticket.token);
        self.db.execute(
            "INSERT INTO tickets VALUES (?, ?, ?, ?, ?, ?, NULL)",
            params![ticket.ticket_id, hash, recipient, sender, uses, ticket.expires_at],
        )?;
        Ok(ticket)
    }

    /// `false` if there is no such ticket, or it was revoked before.
    pub fn revoke_ticket(&self, ticket_id: &str) -> Result<bool> {
        let update = "UPDATE tickets SET revoked_at = ? WHERE ticket_id = ? AND revoked_at IS NULL";
        Ok(self.db.execute(update, (Time::now().whole(), ticket_id))? > 0)
    }

    /// Revokes the tickets made out to a sender, for one recipient or all, and counts them.
    pub fn revoke_tickets_of(&self, sender: &str, recipient: Option<&str>) -> Result<usize> {
        self.db.execute(
            "UPDATE tickets SET revoked_at = ?
             WHERE sender = ? AND recipient = coalesce(?, recipient) AND revoked_at IS NULL",
            (Time::now().whole(), sender, recipient),
        )
    }

    /// The tickets that have not expired, oldest first.
    pub fn tickets(&self, recipient: Option<&str>) -> Result<Vec<TicketRecord>> {
        self.db.with(|db| {
            let mut query = db.prepare(
                "SELECT ticket_id, recipient, sender, uses_remaining, expires_at, revoked_at
                 FROM tickets WHERE recipient = coalesce(?, recipient) AND expires_at > ?
                 ORDER BY rowid",
            )?;
            let records = query.query_map((recipient, Time::now()), |row| {
                let (ticket_id, recipient, sender, uses_remaining, expires_at, revoked_at) =
                    row.try_into()?;
                Ok(TicketRecord {
                    ticket_id,
                    recipient,
                    sender,
                    uses_remaining,
                    expires_at,
                    revoked_at,
                })
            })?;
            Ok(records.collect::<Result<_, _>>()?)
        })
    }
}

/// The id of the live ticket with this token, if it covers the envelope's parties.
pub(super) fn find(
    db: &Connection,
    token: Option<&str>,
    envelope: &Envelope,
    now: Time,
) -> Result<String> {
    let mut query = db.prepare_cached(
        "SELECT ticket_id FROM tickets
         WHERE token_sha256 = ?1 AND recipient = ?2 AND coalesce(sender, ?3) = ?3
           AND expires_at > ?4 AND revoked_at IS NULL",
    )?;
    let values = params![token.map(text::token_hash), envelope.recipient, envelope.sender, now];
    let found = query.query_row(values, |row| row.get(0)).optional()?;
    found.ok_or_else(|| refused("it is absent, unknown, revoked, expired or for other parties"))
}

pub(super) fn spend(change: &Connection, ticket_id: &str) -> Result<()> {
    let update = "UPDATE tickets SET uses_remaining = uses_remaining - 1
                  WHERE ticket_id = ? AND uses_remaining > 0";
    if change.execute(update, [ticket_id])? > 0 { Ok(()) } else { Err(refused("it is used up")) }
}

pub(super) fn refused(why: &str) -> Error {
    Code::InvalidDeliveryTicket.because(format!("the ticket does not serve: {why}"))
}
