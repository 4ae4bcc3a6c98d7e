//! A connection with its settings and statements: all the SQL that a kernel runs.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use paraph_core::{EntryId, Salt, Stored};
use tokio::try_join;
use tokio_postgres::{Error, Row, Statement};

use super::driver::{Connection, Task};
use crate::News;
use crate::store::READ_BYTES;

/// A kernel that falls silent in its turn loses it after a second. A plan that is made while a table
/// is small must still use its index. A commit is synced, whatever the server's default.
const SETTINGS: &str = "
    SET idle_in_transaction_session_timeout = '1s'; SET tcp_user_timeout = '2s';
    SET default_transaction_isolation = 'read committed'; SET jit = off;
    SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET enable_sort = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

const SERVER: &str = "
    SELECT pg_postmaster_start_time(), left(pg_walfile_name(pg_current_wal_lsn()), 8), current_setting('fsync')::boolean";
const LOCK: &str = "SELECT FROM paraph_logs WHERE id = $1 FOR NO KEY UPDATE";
const NEWS: &str = "
    SELECT successor IS NOT NULL, disputed, last.entry + 1, last.checkpoint FROM paraph_logs
    LEFT JOIN LATERAL (SELECT entry, checkpoint FROM paraph_entries WHERE log = $1 ORDER BY entry DESC LIMIT 1) last ON true
    WHERE id = $1";
const READ: &str = "
    SELECT entry, leaf, body FROM (
        SELECT entry, leaf, body, sum(octet_length(leaf) + coalesce(octet_length(body), 0))
            OVER (ORDER BY entry ROWS UNBOUNDED PRECEDING) - octet_length(leaf) - coalesce(octet_length(body), 0) AS before
        FROM paraph_entries WHERE log = $1 AND entry >= $2 AND entry < $3
    ) found WHERE before < $4 ORDER BY entry";
const ANSWERED: &str = "
    SELECT nonce, entry FROM paraph_nonces WHERE log = $1 AND nonce = ANY($2) AND entry IS NOT NULL";
const APPEND: &str = "
    INSERT INTO paraph_entries (log, entry, leaf, body, checkpoint)
    SELECT $1, $2 + place - 1, leaf, body, CASE WHEN place = cardinality($3::bytea[]) THEN $5::text END
    FROM unnest($3::bytea[], $4::bytea[]) WITH ORDINALITY AS new (leaf, body, place)
    WHERE $2 = coalesce((SELECT entry + 1 FROM paraph_entries WHERE log = $1 ORDER BY entry DESC LIMIT 1), 0)";
const NOTE: &str = "
    INSERT INTO paraph_nonces (log, nonce, entry) SELECT $1, * FROM unnest($2::bytea[], $3::bigint[])
    ON CONFLICT DO NOTHING";

/// A kernel that is only busy keeps its turn, for half a minute.
const PULSE: Duration = Duration::from_millis(250);
const PULSES: u32 = 120;
/// No read gives more entries than this.
const READ_ENTRIES: u64 = 2048;

/// Which server a session has reached.
#[derive(Clone, PartialEq)]
pub(super) struct Server {
    started: SystemTime,
    /// A standby that is promoted begins a new one.
    pub(super) timeline: String,
}

pub(super) struct Session {
    connection: Connection,
    log: i32,
    pub(super) server: Server,
    pub(super) is_durable: bool,
    /// While it has a kernel's turn, this tells the server that the kernel is alive.
    turn: Option<Task>,
    lock: Statement,
    news: Statement,
    read: Statement,
    answered: Statement,
    append: Statement,
    note: Statement,
}

/// What the log's row says, and whether the log has a successor.
pub(super) type Standing = (News, bool);

impl Session {
    pub(super) async fn prepare(connection: Connection, log: i32) -> Result<Self, Error> {
        let client = &connection.client;
        let ((), server, lock, news, read, answered, append, note) = try_join!(
            biased;
            client.batch_execute(SETTINGS),
            client.query_one(SERVER, &[]),
            client.prepare(LOCK),
            client.prepare(NEWS),
            client.prepare(READ),
            client.prepare(ANSWERED),
            client.prepare(APPEND),
            client.prepare(NOTE),
        )?;
        let is_durable = server.try_get(2)?;
        let server = Server { started: server.try_get(0)?, timeline: server.try_get(1)? };
        Ok(Self {
            connection,
            log,
            server,
            is_durable,
            turn: None,
            lock,
            news,
            read,
            answered,
            append,
            note,
        })
    }

    pub(super) fn has_turn(&self) -> bool {
        self.turn.is_some()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.connection.client.is_closed()
    }

    /// From now on it sees the database as it is at its next statement.
    pub(super) async fn freeze(&self) -> Result<(), Error> {
        let begin = "SET idle_in_transaction_session_timeout = 0; SET tcp_user_timeout = 0; COMMIT;
            BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
        self.connection.client.batch_execute(begin).await
    }

    pub(super) async fn standing(&self) -> Result<Standing, Error> {
        let Some(row) = self.connection.client.query_opt(&self.news, &[&self.log]).await? else {
            return Ok(Standing::default());
        };
        let (size, note): (Option<i64>, Option<String>) = (row.try_get(2)?, row.try_get(3)?);
        let head = size.map(|size| (note.unwrap_or_default(), size.unsigned_abs()));
        Ok((News { head, disputed: row.try_get(1)?, ..News::default() }, row.try_get(0)?))
    }

    /// Up to the first entry that is missing or is not text.
    pub(super) async fn read(&self, range: Range<u64>) -> Result<Vec<Stored>, Error> {
        let end = range.end.min(range.start.saturating_add(READ_ENTRIES));
        let (start, end, bytes) = (signed(range.start), signed(end), READ_BYTES as i64);
        let rows =
            self.connection.client.query(&self.read, &[&self.log, &start, &end, &bytes]).await?;
        let stored = |(row, entry): (&Row, i64)| {
            let text = |bytes: Vec<u8>| String::from_utf8(bytes).ok();
            let body = match row.try_get(2).ok()? {
                Some(body) => Some(text(body)?),
                None => None,
            };
            (row.try_get(0).ok() == Some(entry))
                .then_some(Stored { leaf: text(row.try_get(1).ok()?)?, body })
        };
        Ok(rows.iter().zip(start..end).map_while(stored).collect())
    }

    /// The statements are sent together, in order, and those after the lock see all before it.
    pub(super) async fn take_turn(
        &mut self,
        size: u64,
        nonces: &[Salt],
    ) -> Result<Standing, Error> {
        let client = self.connection.client.clone();
        self.turn = Some(Task::spawn(async move {
            for _ in 0..PULSES {
                tokio::time::sleep(PULSE).await;
                client.batch_execute("").await?;
            }
            Ok::<_, Error>(())
        }));
        let (client, nonces) = (&self.connection.client, bytes(nonces.iter()));
        let ((), _, (mut news, succeeded), entries, answered) = try_join!(
            biased;
            client.batch_execute("BEGIN"),
            async { client.execute(&self.lock, &[&self.log]).await },
            self.standing(),
            self.read(size..u64::MAX),
            async { client.query(&self.answered, &[&self.log, &nonces]).await },
        )?;
        let pair = |row: &Row| {
            let nonce = row.try_get::<_, &[u8]>(0).ok()?.try_into().ok()?;
            Some((Salt(nonce), EntryId(row.try_get::<_, i64>(1).ok()?.unsigned_abs())))
        };
        (news.entries, news.answered) = (entries, answered.iter().filter_map(pair).collect());
        Ok((news, succeeded))
    }

    /// Says whether the entries were added, and ends the turn if there is one.
    pub(super) async fn append(
        &mut self,
        first: u64,
        entries: &[Stored],
        checkpoint: &str,
    ) -> Result<bool, Error> {
        let leaves: Vec<_> = entries.iter().map(|stored| stored.leaf.as_bytes()).collect();
        let bodies: Vec<_> =
            entries.iter().map(|stored| stored.body.as_deref().map(str::as_bytes)).collect();
        let (client, first, had_turn) =
            (&self.connection.client, signed(first), self.turn.take().is_some());
        let (added, ()) = try_join!(
            biased;
            async { client.execute(&self.append, &[&self.log, &first, &leaves, &bodies, &checkpoint]).await },
            async { if had_turn { client.batch_execute("COMMIT").await } else { Ok(()) } },
        )?;
        Ok(added == entries.len() as u64)
    }

    pub(super) async fn end_turn(&mut self, keep: bool) -> Result<(), Error> {
        self.turn = None;
        self.connection.client.batch_execute(if keep { "COMMIT" } else { "ROLLBACK" }).await
    }

    /// Gives how many of the nonces were new.
    pub(super) async fn note(&self, nonces: &[(Salt, Option<EntryId>)]) -> Result<u64, Error> {
        let entries: Vec<_> =
            nonces.iter().map(|(_, entry)| entry.map(|entry| signed(entry.0))).collect();
        let nonces = bytes(nonces.iter().map(|(nonce, _)| nonce));
        self.connection.client.execute(&self.note, &[&self.log, &nonces, &entries]).await
    }

    /// A request is timely for two minutes at most.
    pub(super) async fn forget(&self) -> Result<u64, Error> {
        let forget =
            "DELETE FROM paraph_nonces WHERE log = $1 AND at < now() - interval '3 minutes'";
        self.connection.client.execute(forget, &[&self.log]).await
    }

    pub(super) async fn erase(&self, entries: &[u64]) -> Result<u64, Error> {
        let erase = "UPDATE paraph_entries SET body = NULL WHERE log = $1 AND entry = ANY($2) AND body IS NOT NULL";
        let entries: Vec<_> = entries.iter().copied().map(signed).collect();
        self.connection.client.execute(erase, &[&self.log, &entries]).await
    }

    pub(super) async fn dispute(&self, checkpoint: &str) -> Result<u64, Error> {
        let dispute =
            "UPDATE paraph_logs SET disputed = $2 WHERE id = $1 AND disputed IS DISTINCT FROM $2";
        self.connection.client.execute(dispute, &[&self.log, &checkpoint]).await
    }

    /// Says whether it had no successor before, or only one that was under way.
    pub(super) async fn succeed(&self, successor: &str) -> Result<bool, Error> {
        let succeed =
            "UPDATE paraph_logs SET successor = $2 WHERE id = $1 AND coalesce(successor, '') = ''";
        Ok(self.connection.client.execute(succeed, &[&self.log, &successor]).await? == 1)
    }
}

fn bytes<'a>(nonces: impl Iterator<Item = &'a Salt>) -> Vec<&'a [u8]> {
    nonces.map(|nonce| nonce.0.as_slice()).collect()
}

fn signed(entry: u64) -> i64 {
    i64::try_from(entry).unwrap_or(i64::MAX)
}
