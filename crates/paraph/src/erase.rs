//! Works out which entries an erasure must name, and has the owner sign it.

use std::collections::BTreeSet;

use paraph_client::{Client, Error};
use paraph_core::{Body, Entry, EntryId, Erase, Filter, Op, PendingView, Query, Time};

/// Runs in one request: well inside the limit on a body.
const RUNS: usize = 20_000;

/// Which actions to erase.
#[derive(Clone, Copy, Debug)]
pub enum Erasable {
    /// The action that this entry is, or is about.
    Entry(EntryId),
    Mission(EntryId),
    Before(Time),
}

/// An erasure that has been worked out and not yet signed.
#[derive(Debug, Default)]
pub struct Erasure {
    runs: Vec<(EntryId, EntryId)>,
    /// How many bodies it removes. An action that was redeemed apart has two.
    pub bodies: u64,
    /// Holds and grants that it leaves, since they are still open.
    pub still_open: Vec<EntryId>,
}

impl Erasure {
    pub fn plan(owner: &Client, which: Erasable) -> Result<Self, Error> {
        let open: BTreeSet<_> = owner
            .query::<Vec<PendingView>>(Query::Pending {})?
            .iter()
            .map(|pending| pending.entry)
            .collect();
        let mut plan = Self::default();
        let mut add = |entry: &Entry| {
            if open.contains(&entry.id()) {
                return plan.still_open.push(entry.id());
            }
            let is_action = entry.action().is_some();
            plan.bodies += u64::from(is_action);
            // A run may take in entries that have no action to erase, which keeps the list short.
            match plan.runs.last_mut() {
                Some((_, last)) if last.next() == entry.id() => *last = entry.id(),
                _ if is_action => plan.runs.push((entry.id(), entry.id())),
                _ => {}
            }
        };
        match which {
            Erasable::Entry(entry) => {
                owner.story(entry)?.entries().filter(|entry| entry.action().is_some()).for_each(add)
            }
            Erasable::Mission(mission) => owner
                .log(Filter { mission: Some(mission), ..Filter::default() })
                .try_for_each(|entry| entry.map(|entry| add(&entry)))?,
            Erasable::Before(time) => {
                let mut end = EntryId(0);
                for entry in owner.log(Filter { until: Some(time), ..Filter::default() }) {
                    end = entry.inspect(&mut add)?.id().next();
                }
                // A later redemption repeats its action, so it goes too. None comes later than this.
                let until = Some(
                    time + paraph_core::limits::LONGEST_HOLD + paraph_core::limits::GRANT_LIFE,
                );
                for entry in owner.log(Filter { from: Some(end), until, ..Filter::default() }) {
                    entry.map(|entry| {
                        entry
                            .leaf
                            .about
                            .filter(|about| {
                                *about < end && entry.leaf.op().is_some_and(Op::carries_action)
                            })
                            .map(|_| add(&entry))
                    })?;
                }
            }
        }
        Ok(plan)
    }

    /// Gives the entries that record it.
    pub fn sign(&self, owner: &Client) -> Result<Vec<EntryId>, Error> {
        self.runs
            .chunks(RUNS)
            .map(|runs| owner.carry_out(&Body::Erase(Erase { entries: runs.to_vec() })))
            .collect()
    }
}
