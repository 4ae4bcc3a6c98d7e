//! What the state remembers only for a while: nonces, idempotency keys and unreported grants.
//!
//! A lookup checks the age itself, so when memory is actually freed changes no decision.

use std::collections::{BTreeMap, HashMap, VecDeque};

use super::Basis;
use crate::{Digest, EntryId, Event, Header, Leaf, Name, Once, Salt, Time, limits};

/// The nonces of requests that are still inside the time window, by the second that they claim.
#[derive(Debug, Default)]
pub struct Nonces(BTreeMap<u64, HashMap<Salt, EntryId>>);

impl Nonces {
    /// The entry that this very request led to.
    pub fn get(&self, header: &Header) -> Option<EntryId> {
        self.0.get(&(header.time.0 / 1000))?.get(&Self::key(header)).copied()
    }

    pub fn insert(&mut self, header: &Header, entry: EntryId, now: Time) {
        self.forget(now);
        self.0.entry(header.time.0 / 1000).or_default().insert(Self::key(header), entry);
    }

    /// Goes by kernel time alone: no signer's clock can make a nonce be dropped early.
    pub fn forget(&mut self, now: Time) {
        let oldest = now.0.saturating_sub(limits::REQUEST_WINDOW.0) / 1000;
        while let Some(second) = self.0.first_entry().filter(|second| *second.key() < oldest) {
            second.remove();
        }
    }

    /// Tells a request from all others, whoever signed them.
    pub fn key(header: &Header) -> Salt {
        let halves = [Salt::from(Digest(header.key.0)).0, header.nonce.0];
        Digest::of(halves.as_flattened()).into()
    }
}

/// One identity's idempotency keys.
#[derive(Debug, Default)]
pub(crate) struct Keys {
    used: HashMap<Salt, Use>,
    /// Oldest first. A key that was used again is here more than once.
    order: VecDeque<(Salt, Time)>,
}

#[derive(Debug)]
pub(crate) struct Use {
    pub(crate) action: Salt,
    pub(crate) entry: EntryId,
    pub(crate) denied: bool,
    until: Time,
}

impl Keys {
    pub(crate) fn get(&self, key: &Salt, now: Time) -> Option<&Use> {
        self.used.get(key).filter(|used| used.until > now)
    }

    pub(crate) fn insert(&mut self, once: Once, leaf: &Leaf) {
        self.forget(leaf.time);
        if self.order.len() == limits::REMEMBERED {
            self.drop_oldest();
        }
        let from = if let Event::Hold(held) = &leaf.event { held.until } else { leaf.time };
        let (entry, until) = (leaf.about.unwrap_or(leaf.entry), from + limits::KEY_LIFE);
        self.used
            .insert(once.key, Use { action: once.action, entry, denied: leaf.is_denial(), until });
        self.order.push_back((once.key, until));
    }

    pub(crate) fn forget(&mut self, now: Time) {
        while self.order.front().is_some_and(|(_, until)| *until <= now) {
            self.drop_oldest();
        }
        if self.order.is_empty() {
            *self = Self::default();
        }
    }

    fn drop_oldest(&mut self) {
        if let Some((key, until)) = self.order.pop_front()
            && self.used.get(&key).is_some_and(|used| used.until == until)
        {
            self.used.remove(&key);
        }
    }
}

/// The grants that one identity has redeemed and not yet reported on, by their action's entry.
#[derive(Debug, Default)]
pub(crate) struct Runs(BTreeMap<EntryId, Running>);

#[derive(Debug)]
pub(crate) struct Running {
    pub(crate) requester: Name,
    pub(crate) basis: Basis,
    pub(crate) since: Time,
    pub(crate) on_hub: bool,
}

impl Runs {
    pub(crate) fn get(&self, entry: EntryId, now: Time) -> Option<&Running> {
        self.0.get(&entry).filter(|running| running.can_be_reported(now))
    }

    pub(crate) fn insert(&mut self, entry: EntryId, running: Running) {
        self.forget(running.since);
        if self.0.len() == limits::REMEMBERED {
            self.0.pop_first();
        }
        self.0.insert(entry, running);
    }

    pub(crate) fn remove(&mut self, entry: EntryId) {
        self.0.remove(&entry);
    }

    pub(crate) fn forget(&mut self, now: Time) {
        while let Some(oldest) =
            self.0.first_entry().filter(|oldest| !oldest.get().can_be_reported(now))
        {
            oldest.remove();
        }
    }
}

impl Running {
    fn can_be_reported(&self, now: Time) -> bool {
        now.since(self.since) < limits::REPORT_LIFE
    }
}
