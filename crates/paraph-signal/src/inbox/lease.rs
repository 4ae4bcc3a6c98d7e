//! Hands each pending signal to one consumer at a time, until one of them consumes it.

use rusqlite::{OptionalExtension, params};

use super::{Inbox, Kept, select};
use crate::database;
use crate::error::Result;
use crate::text;
use crate::time::Time;

/// A signal that is one consumer's until its `leased_until`. After that it comes back.
#[derive(Debug)]
pub struct Lease {
    pub signal: Kept,
    /// Names this lease when consuming or releasing.
    pub token: String,
}

impl Inbox {
    /// Leases the oldest pending signal that no one holds.
    pub fn lease(&self, seconds: u64) -> Result<Option<Lease>> {
        self.db.with(|db| {
            let change = database::write(db)?;
            // The prefix keeps a token from starting with a dash, and passing for a flag.
            let (now, token) = (Time::now(), format!("lease_{}", text::random_b64u::<16>()));
            let seq: Option<i64> = change
                .query_row(
                    "UPDATE signals SET lease = ?1, leased_until = ?2, leases = leases + 1
                     WHERE seq = (SELECT seq FROM signals
                                  WHERE status = 'pending' AND coalesce(leased_until, ?3) <= ?3
                                  ORDER BY seq LIMIT 1)
                     RETURNING seq",
                    params![token, now.plus(seconds), now],
                    |row| row.get(0),
                )
                .optional()?;
            let signal = select(&change, "WHERE seq = ?", [seq])?.pop();
            change.commit()?;
            Ok(signal.map(|signal| Lease { signal, token }))
        })
    }

    /// Marks a signal as dealt with. Of all callers, one gets `true`.
    ///
    /// A lease that has run out still serves until someone else takes the signal. With no lease,
    /// only a signal that no one holds can be consumed.
    pub fn consume(&self, envelope_id: &str, lease: Option<&str>) -> Result<bool> {
        let changed = self.db.execute(
            "UPDATE signals SET status = 'consumed', consumed_at = ?3, lease = NULL, leased_until = NULL
             WHERE envelope_id = ?1 AND status = 'pending'
               AND iif(?2 IS NULL, coalesce(leased_until, ?3) <= ?3, lease = ?2)",
            params![envelope_id, lease, Time::now()],
        )?;
        Ok(changed > 0)
    }

    /// Gives a leased signal back at once. `false` if the lease is no longer the signal's.
    pub fn release(&self, envelope_id: &str, lease: &str) -> Result<bool> {
        let changed = self.db.execute(
            "UPDATE signals SET lease = NULL, leased_until = NULL WHERE envelope_id = ? AND lease = ?",
            [envelope_id, lease],
        )?;
        Ok(changed > 0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::thread;

    use crate::database::Missing;
    use crate::fixture::Desk;
    use crate::inbox::{Inbox, Quota};

    #[test]
    fn a_crashed_consumers_signal_comes_back() {
        let desk = Desk::new(Quota::default());
        let (inbox, id) = (&desk.inbox, desk.deliver("plan").id.clone());
        let crashed = inbox.lease(0).unwrap().unwrap();
        let second = inbox.lease(600).unwrap().unwrap();
        assert_eq!((&second.signal.envelope.id, second.signal.leases), (&id, 2));
        assert!(inbox.lease(600).unwrap().is_none());
        assert!(!inbox.consume(&id, Some(&crashed.token)).unwrap());
        assert!(!inbox.release(&id, &crashed.token).unwrap());
        assert!(!inbox.consume(&id, None).unwrap());
        assert!(inbox.release(&id, &second.token).unwrap());

        let slow = inbox.lease(0).unwrap().unwrap();
        assert!(inbox.consume(&id, Some(&slow.token)).unwrap());
        assert!(!inbox.consume(&id, None).unwrap());
        assert!(inbox.lease(600).unwrap().is_none());
    }

    #[test]
    fn parallel_consumers_share_the_work_oldest_first() {
        let desk = Desk::new(Quota::default());
        let sent: Vec<_> = (0..40).map(|n| desk.deliver(&n.to_string()).id.clone()).collect();
        let drain = || {
            let inbox = Inbox::open(desk.dir.path(), Missing::Refuse).unwrap();
            let place = |id: &str| sent.iter().position(|sent| sent == id).unwrap();
            let leases = std::iter::from_fn(|| inbox.lease(600).unwrap());
            leases.map(|lease| place(&lease.signal.envelope.id)).collect::<Vec<_>>()
        };
        let taken = thread::scope(|s| [(); 4].map(|()| s.spawn(drain)).map(|t| t.join().unwrap()));
        assert!(taken.iter().all(|places| places.is_sorted()));
        assert_eq!((taken.concat().len(), BTreeSet::from_iter(taken.concat()).len()), (40, 40));
    }
}
