//! Puts verified signals into the inbox. Those that arrive together share one synced commit.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use rusqlite::{Connection, params};
use serde::Serialize;

use super::{Inbox, SCHEMA};
use crate::batch;
use crate::connection::Lasting;
use crate::database::{self, Missing, Role};
use crate::envelope::{self, Envelope};
use crate::error::{Code, Error, Result, ensure};
use crate::replay::{id_conflict, nonce_conflict};
use crate::time::Time;
use crate::verify::Verified;

/// How much an inbox may hold. Purged signals do not count.
#[derive(Clone, Copy, Debug)]
pub struct Quota {
    pub max_bytes: u64,
    pub max_records: u64,
}

impl Default for Quota {
    fn default() -> Self {
        Self { max_bytes: 512 << 20, max_records: 10_000 }
    }
}

/// What became of a signal. All three are success: a sender may always retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrival {
    Accepted,
    AlreadyAccepted,
    Purged,
}

/// The writing end of an inbox.
pub struct Intake {
    inbox: Arc<Inbox>,
    quota: Quota,
    writer: Option<(mpsc::Sender<Vec<Job>>, JoinHandle<()>)>,
}

struct Job {
    signal: Verified,
    fingerprint: String,
    envelope: String,
    done: mpsc::Sender<Result<Arrival>>,
}

#[derive(Clone, Copy)]
struct Usage {
    records: u64,
    bytes: u64,
}

impl Intake {
    pub fn new(inbox: Arc<Inbox>, quota: Quota) -> Result<Self> {
        // A connection of its own, so that readers do not wait for the disk.
        let db = Lasting::open(&inbox.path, Missing::Refuse, Role::Inbox, SCHEMA)?;
        let (jobs, queue) = mpsc::channel::<Vec<Job>>();
        let write = move || {
            while let Ok(first) = queue.recv() {
                let batch: Vec<_> = first.into_iter().chain(queue.try_iter().flatten()).collect();
                let outcomes = db.with(|db| commit(db, &batch, quota));
                let outcomes = outcomes.unwrap_or_else(|error| vec![Err(error); batch.len()]);
                for (job, outcome) in batch.iter().zip(outcomes) {
                    let _ = job.done.send(outcome);
                }
            }
        };
        let thread = thread::Builder::new().spawn(write).map_err(Error::io(&inbox.path))?;
        Ok(Self { inbox, quota, writer: Some((jobs, thread)) })
    }

    pub fn inbox(&self) -> &Arc<Inbox> {
        &self.inbox
    }

    pub fn quota(&self) -> Quota {
        self.quota
    }

    /// Returns once the signal is on disk.
    pub fn keep(&self, signal: Verified) -> Result<Arrival> {
        batch::next(self.keep_all(vec![signal]))
    }

    pub(crate) fn keep_all(&self, signals: Vec<Verified>) -> Vec<Result<Arrival>> {
        let (done, outcomes) = mpsc::channel();
        let job = |signal: Verified| {
            let (fingerprint, envelope) =
                (signal.envelope().fingerprint(), signal.envelope().to_indented());
            Job { signal, fingerprint, envelope, done: done.clone() }
        };
        if let (Some((jobs, _)), false) = (&self.writer, signals.is_empty()) {
            let _ = jobs.send(signals.into_iter().map(job).collect());
        }
        drop(done);
        outcomes.into_iter().collect()
    }

    /// Before a fetch: answers a retry, and refuses a conflict or an object that might not fit.
    pub(crate) fn screen(&self, envelope: &Envelope, largest: u64) -> Result<Option<Arrival>> {
        let fingerprint = envelope.fingerprint();
        self.inbox.db.with(|db| {
            let view = db.transaction()?;
            let known = earlier(&view, envelope, &fingerprint)?;
            if known.is_none() {
                Usage::read(&view)?
                    .adding(largest.saturating_add(envelope::MAX_BYTES as u64), self.quota)?;
            }
            Ok(known)
        })
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.writer.take() {
            drop(jobs);
            let _ = thread.join();
        }
    }
}

impl Usage {
    fn read(db: &Connection) -> Result<Self> {
        let mut query = db.prepare_cached("SELECT records, bytes FROM usage")?;
        let (records, bytes): (i64, i64) = query.query_row([], |row| row.try_into())?;
        Ok(Self { records: records.cast_unsigned(), bytes: bytes.cast_unsigned() })
    }

    fn adding(self, bytes: u64, quota: Quota) -> Result<Self> {
        let more = Self { records: self.records + 1, bytes: self.bytes.saturating_add(bytes) };
        ensure!(
            more.bytes <= quota.max_bytes,
            Code::InboxCapacityExceeded,
            "the inbox holds {} of {} bytes and needs room for {bytes}; consume, then run inbox-gc",
            self.bytes,
            quota.max_bytes
        );
        ensure!(
            more.records <= quota.max_records,
            Code::InboxRecordLimitExceeded,
            "the inbox holds its limit of {} signals; consume, then run inbox-gc",
            quota.max_records
        );
        Ok(more)
    }
}

/// One refusal leaves the rest of the batch alone. A storage fault fails them all.
fn commit(db: &mut Connection, batch: &[Job], quota: Quota) -> Result<Vec<Result<Arrival>>> {
    let change = database::write(db)?;
    let (now, mut usage) = (Time::now(), Usage::read(&change)?);
    let mut admit = |job: &Job| {
        job.signal.envelope().check_unexpired(now)?;
        if let Some(known) = earlier(&change, job.signal.envelope(), &job.fingerprint)? {
            return Ok(known);
        }
        usage = usage.adding((job.envelope.len() + job.signal.bytes().len()) as u64, quota)?;
        insert(&change, job, now).map(|()| Arrival::Accepted)
    };
    let mut outcomes = Vec::with_capacity(batch.len());
    for job in batch {
        match admit(job) {
            Err(fault @ Error { code: Code::Storage | Code::Overloaded, .. }) => return Err(fault),
            outcome => outcomes.push(outcome),
        }
    }
    change
        .prepare_cached("UPDATE usage SET records = ?, bytes = ?")?
        .execute([usage.records.cast_signed(), usage.bytes.cast_signed()])?;
    change.commit()?;
    Ok(outcomes)
}

fn insert(change: &Connection, job: &Job, now: Time) -> Result<()> {
    let envelope = job.signal.envelope();
    let seq = change
        .prepare_cached(
            "INSERT INTO signals (nonce, envelope_id, fingerprint, accepted_at, expires_at)
             VALUES (?, ?, ?, ?, ?)",
        )?
        .insert(params![envelope.nonce, envelope.id, job.fingerprint, now, envelope.expires()])?;
    change.prepare_cached("INSERT INTO payloads VALUES (?, ?, ?)")?.execute(params![
        seq,
        job.envelope.as_bytes(),
        job.signal.bytes()
    ])?;
    Ok(())
}

/// What became of this very packet before. Another packet with its nonce or id is an error.
fn earlier(db: &Connection, envelope: &Envelope, fingerprint: &str) -> Result<Option<Arrival>> {
    let mut by_nonce = db
        .prepare_cached("SELECT fingerprint = ?, status = 'purged' FROM signals WHERE nonce = ?")?;
    if let Some(row) = by_nonce.query([fingerprint, &envelope.nonce])?.next()? {
        return match row.try_into()? {
            (true, false) => Ok(Some(Arrival::AlreadyAccepted)),
            (true, true) => Ok(Some(Arrival::Purged)),
            (false, _) => Err(nonce_conflict()),
        };
    }
    let mut by_id = db.prepare_cached("SELECT 1 FROM signals WHERE envelope_id = ?")?;
    if by_id.exists([&envelope.id])? { Err(id_conflict()) } else { Ok(None) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{Desk, code};

    #[test]
    fn a_retry_succeeds_and_a_reused_nonce_or_id_does_not() {
        let desk = Desk::new(Quota::default());
        let first = desk.deliver("one");
        assert_eq!(desk.receive(first.clone()), Ok(Arrival::AlreadyAccepted));
        let same_nonce = desk.pair.signal_with("two", |m| m.nonce.clone_from(&first.nonce));
        assert_eq!(code(desk.receive(same_nonce)), Code::NonceConflict);
        let same_id = desk.pair.signal_with("two", |m| m.id.clone_from(&first.id));
        assert_eq!(code(desk.receive(same_id)), Code::EnvelopeIdConflict);
        let kept = desk.inbox.list(10).unwrap();
        assert_eq!(kept.len(), 1);
        assert_eq!(desk.inbox.bytes(&kept[0]).unwrap(), b"one");
    }

    #[test]
    fn racing_senders_are_each_accepted_once_and_never_past_the_quota() {
        let desk = Desk::new(Quota { max_records: 30, ..Quota::default() });
        let signals: Vec<_> = (0..40).map(|n| desk.pair.signal(&n.to_string())).collect();
        let accepted: usize = thread::scope(|scope| {
            let send = |from| {
                let turn = signals.iter().cycle().skip(from).take(40);
                turn.filter(|&signal| desk.receive(signal.clone()) == Ok(Arrival::Accepted)).count()
            };
            let senders: Vec<_> = (0..8).map(|n| scope.spawn(move || send(n / 2 * 10))).collect();
            senders.into_iter().map(|sender| sender.join().unwrap()).sum()
        });
        assert_eq!((accepted, desk.inbox.list(100).unwrap().len()), (30, 30));
        assert_eq!(code(desk.receive(desk.pair.signal("late"))), Code::InboxRecordLimitExceeded);
    }

    #[test]
    fn damaged_bytes_are_not_handed_out() {
        let desk = Desk::new(Quota::default());
        let kept = desk.inbox.get(&desk.deliver("plan").id).unwrap();
        desk.inbox.db.execute("UPDATE payloads SET object = x'00'", []).unwrap();
        assert_eq!(code(desk.inbox.bytes(&kept)), Code::CanonicalDigestMismatch);
    }
}
