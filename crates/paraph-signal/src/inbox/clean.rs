//! Frees the room that old signals take.

use rusqlite::{Connection, params};

use super::Inbox;
use crate::database;
use crate::error::Result;
use crate::time::Time;

/// What to clean up.
#[derive(Clone, Copy, Debug)]
pub struct CleanUp {
    /// Purge signals consumed at least this long ago.
    pub retain_seconds: u64,
    /// Also purge signals that no one has read, if they arrived at least this long ago.
    pub pending_retain_seconds: Option<u64>,
    /// Past this many tombstones, forget the oldest whose envelopes have expired.
    pub max_tombstones: u32,
    /// Purge at most this many.
    pub limit: u32,
}

impl Default for CleanUp {
    fn default() -> Self {
        Self {
            retain_seconds: 86_400,
            pending_retain_seconds: None,
            max_tombstones: 100_000,
            limit: 1000,
        }
    }
}

/// What a clean-up did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cleaned {
    pub purged: usize,
    pub tombstones_dropped: usize,
}

impl Inbox {
    /// Purges old signals, oldest first. A leased signal is never purged.
    pub fn clean_up(&self, what: CleanUp) -> Result<Cleaned> {
        self.clean_up_at(what, Time::now())
    }

    fn clean_up_at(&self, what: CleanUp, now: Time) -> Result<Cleaned> {
        self.db.with(|db| clean_up(db, what, now))
    }
}

fn clean_up(db: &mut Connection, what: CleanUp, now: Time) -> Result<Cleaned> {
    let change = database::write(db)?;
    let unread_before = what.pending_retain_seconds.map(|seconds| now.minus(seconds));
    let old: Vec<(i64, i64)> = change
        .prepare(
            "SELECT seq, length(envelope) + length(object) FROM payloads JOIN signals USING (seq)
             WHERE status = 'consumed' AND consumed_at <= ?1
                OR status = 'pending' AND accepted_at <= ?2 AND coalesce(leased_until, ?3) <= ?3
             ORDER BY seq LIMIT ?4",
        )?
        .query_map(
            params![now.minus(what.retain_seconds), unread_before, now, what.limit],
            |row| row.try_into(),
        )?
        .collect::<Result<_, _>>()?;
    for (seq, bytes) in &old {
        change.execute("DELETE FROM payloads WHERE seq = ?", [seq])?;
        change.execute("UPDATE signals SET status = 'purged' WHERE seq = ?", [seq])?;
        change.execute("UPDATE usage SET records = records - 1, bytes = bytes - ?", [bytes])?;
    }
    // An expired envelope is refused before its nonce is looked up, so it needs no tombstone.
    // A live one keeps its tombstone whatever the cap.
    let tombstones_dropped = change.execute(
        "DELETE FROM signals WHERE seq IN (
             SELECT seq FROM signals WHERE status = 'purged' AND expires_at <= ?1 ORDER BY seq
             LIMIT max(0, (SELECT count(*) FROM signals WHERE status = 'purged') - ?2))",
        params![now, what.max_tombstones],
    )?;
    change.commit()?;
    Ok(Cleaned { purged: old.len(), tombstones_dropped })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Code;
    use crate::fixture::{Desk, code};
    use crate::inbox::{Arrival, Quota};

    #[test]
    fn unread_signals_stay_unless_told_and_leased_ones_always() {
        let desk = Desk::new(Quota::default());
        let [leased, unread, read] = ["a", "b", "c"].map(|text| desk.deliver(text));
        desk.inbox.lease(u64::MAX).unwrap();
        desk.inbox.consume(&read.id, None).unwrap();
        let purged = |what, now| desk.inbox.clean_up_at(what, now).unwrap().purged;
        let consumed = desk.inbox.get(&read.id).unwrap().consumed_at.unwrap();
        let ages = [86_399, 86_401, 1 << 30];
        assert_eq!(ages.map(|age| purged(CleanUp::default(), consumed.plus(age))), [0, 1, 0]);
        assert_eq!(code(desk.inbox.get(&read.id)), Code::SnapshotNotRetained);
        assert!(desk.inbox.get(&unread.id).is_ok());
        assert_eq!(
            purged(CleanUp { pending_retain_seconds: Some(0), ..CleanUp::default() }, Time::now()),
            1
        );
        assert_eq!(desk.inbox.list(9).unwrap().pop().unwrap().envelope, leased);
    }

    #[test]
    fn the_tombstone_cap_neither_stops_intake_nor_allows_a_replay() {
        let desk = Desk::new(Quota { max_records: 1, max_bytes: 67_000 });
        let eager = CleanUp { retain_seconds: 0, max_tombstones: 2, ..CleanUp::default() };
        for _ in 0..5 {
            let signal = desk.deliver("again");
            desk.inbox.consume(&signal.id, None).unwrap();
            assert_eq!(
                desk.inbox.clean_up(eager),
                Ok(Cleaned { purged: 1, tombstones_dropped: 0 })
            );
            assert_eq!(desk.receive(signal), Ok(Arrival::Purged));
        }
        let later = desk.inbox.clean_up_at(eager, Time::now().plus(601));
        assert_eq!(later, Ok(Cleaned { purged: 0, tombstones_dropped: 3 }));
    }
}
