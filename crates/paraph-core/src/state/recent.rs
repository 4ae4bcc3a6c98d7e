//! What the state remembers only for a while: nonces, idempotency keys and unreported grants.
//!
//! A lookup checks the age itself, so when memory is actually freed changes no decision.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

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
    /// Oldest first. A key that was used again is here more than once.
    uses: VecDeque<Use>,
    /// The number of the first of them. Numbers wrap.
    first: u16,
    /// The number of each key's newest use.
    newest: HashTable<u16>,
    hasher: RandomState,
}

const _: () = assert!(limits::REMEMBERED <= u16::MAX as usize);

#[derive(Debug)]
pub(crate) struct Use {
    key: Salt,
    pub(crate) action: Salt,
    pub(crate) entry: EntryId,
    pub(crate) denied: bool,
    until: Time,
}

impl Keys {
    pub(crate) fn get(&self, key: &Salt, now: Time) -> Option<&Use> {
        let at = |number: &u16| self.uses.get(number.wrapping_sub(self.first).into());
        let is_it = |number: &u16| at(number).is_some_and(|used| used.key == *key);
        at(self.newest.find(self.hasher.hash_one(key), is_it)?).filter(|used| used.until > now)
    }

    pub(crate) fn insert(&mut self, Once { key, action }: Once, leaf: &Leaf) {
        self.forget(leaf.time);
        if self.uses.len() == limits::REMEMBERED {
            self.drop_oldest();
        } else if self.uses.len() == limits::REMEMBERED / 2 {
            // Doubling would overshoot the limit by half.
            self.uses.reserve_exact(limits::REMEMBERED - self.uses.len());
        }
        let from = if let Event::Hold(held) = &leaf.event { held.until } else { leaf.time };
        let (entry, until) = (leaf.about.unwrap_or(leaf.entry), from + limits::KEY_LIFE);
        let number = self.first.wrapping_add(self.uses.len() as u16);
        self.uses.push_back(Use { key, action, entry, denied: leaf.is_denial(), until });

        let key_at =
            |number: &u16| Some(self.uses.get(number.wrapping_sub(self.first).into())?.key);
        let hash_at = |number: &u16| key_at(number).map_or(0, |key| self.hasher.hash_one(key));
        let is_it = |number: &u16| key_at(number) == Some(key);
        self.newest.entry(self.hasher.hash_one(key), is_it, hash_at).insert(number);
    }

    pub(crate) fn forget(&mut self, now: Time) {
        while self.uses.front().is_some_and(|used| used.until <= now) {
            self.drop_oldest();
        }
        if self.uses.is_empty() {
            (self.uses, self.newest) = Default::default();
        }
    }

    fn drop_oldest(&mut self) {
        let Some(Use { key, .. }) = self.uses.pop_front() else { return };
        if let Ok(newest) =
            self.newest.find_entry(self.hasher.hash_one(key), |it| *it == self.first)
        {
            newest.remove();
        }
        self.first = self.first.wrapping_add(1);
    }
}

/// The grants that one identity has redeemed and not yet reported on, by their action's entry.
#[derive(Debug, Default)]
pub(crate) struct Runs(BTreeMap<EntryId, (Arc<Running>, Time)>);

/// Runs that follow each other mostly have the same, and then share it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Running {
    pub(crate) requester: Name,
    pub(crate) basis: Basis,
    pub(crate) on_hub: bool,
}

impl Runs {
    pub(crate) fn get(&self, entry: EntryId, now: Time) -> Option<&Running> {
        self.since(entry, now).map(|(running, _)| running)
    }

    /// With when it was redeemed.
    pub(crate) fn since(&self, entry: EntryId, now: Time) -> Option<(&Running, Time)> {
        let (running, since) = self.0.get(&entry)?;
        can_be_reported(*since, now).then_some((running, *since))
    }

    pub(crate) fn insert(&mut self, entry: EntryId, running: Running, now: Time) {
        self.forget(now);
        if self.0.len() == limits::REMEMBERED {
            self.0.pop_first();
        }
        let running = match self.0.last_key_value() {
            Some((_, (newest, _))) if **newest == running => newest.clone(),
            _ => Arc::new(running),
        };
        self.0.insert(entry, (running, now));
    }

    pub(crate) fn remove(&mut self, entry: EntryId) {
        self.0.remove(&entry);
    }

    pub(crate) fn forget(&mut self, now: Time) {
        while let Some(oldest) =
            self.0.first_entry().filter(|oldest| !can_be_reported(oldest.get().1, now))
        {
            oldest.remove();
        }
    }
}

fn can_be_reported(since: Time, now: Time) -> bool {
    now.since(since) < limits::REPORT_LIFE
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FORMAT;

    #[test]
    fn the_newest_keys_are_kept_however_many_have_gone_before() {
        let key = |number: u64| Salt::from(Digest::of(number.to_be_bytes()));
        let (mut keys, kept, count) = (Keys::default(), limits::REMEMBERED as u64, 70_000);
        let insert = |keys: &mut Keys, number, entry, time| {
            let leaf = format!(r#"{{"v":{FORMAT},"entry":{entry},"time":{time},"event":"done"}}"#);
            keys.insert(Once { key: key(number), action: key(0) }, &Leaf::parse(&leaf).unwrap());
        };
        (0..count).for_each(|number| insert(&mut keys, number, number, 0));
        let found = |keys: &Keys, number| keys.get(&key(number), Time(1)).map(|used| used.entry.0);
        assert!((0..count).all(|it| found(&keys, it) == (it >= count - kept).then_some(it)));

        // Its older use, as it goes, does not take the newer with it.
        insert(&mut keys, count - 1, 7, 1);
        keys.forget(Time(limits::KEY_LIFE.0));
        assert_eq!((found(&keys, count - 1), found(&keys, count - 2)), (Some(7), None));
    }
}
