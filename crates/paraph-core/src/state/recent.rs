//! What the state remembers only for a while: nonces, idempotency keys, unreported grants and rates.
//!
//! A lookup checks the age itself, so when memory is actually freed changes no decision.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::Basis;
use crate::{Digest, EntryId, Event, Header, Leaf, Name, Once, Period, Salt, Time, limits};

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
    /// The number of each key's newest use. A start replays many uses and looks none up, so this
    /// is made at the first lookup.
    newest: OnceLock<HashTable<u16>>,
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
        let newest = self.newest.get_or_init(|| {
            let mut newest = HashTable::with_capacity(self.uses.len());
            (0..self.uses.len()).for_each(|place| self.enter(&mut newest, place));
            newest
        });
        let is_it = |number: &u16| self.at(*number).is_some_and(|used| used.key == *key);
        self.at(*newest.find(self.hasher.hash_one(key), is_it)?).filter(|used| used.until > now)
    }

    pub(crate) fn insert(&mut self, Once { key, action }: Once, leaf: &Leaf) {
        self.forget(leaf.time);
        if self.uses.len() == limits::REMEMBERED {
            self.drop_oldest();
        }
        make_room(&mut self.uses);
        let from = if let Event::Hold(held) = &leaf.event { held.until } else { leaf.time };
        let (entry, until) = (leaf.about.unwrap_or(leaf.entry), from + limits::KEY_LIFE);
        self.uses.push_back(Use { key, action, entry, denied: leaf.is_denial(), until });
        if let Some(mut newest) = self.newest.take() {
            self.enter(&mut newest, self.uses.len() - 1);
            self.newest = newest.into();
        }
    }

    pub(crate) fn forget(&mut self, now: Time) {
        while self.uses.front().is_some_and(|used| used.until <= now) {
            self.drop_oldest();
        }
        if self.uses.is_empty() {
            (self.uses, self.newest) = Default::default();
        }
    }

    fn at(&self, number: u16) -> Option<&Use> {
        self.uses.get(number.wrapping_sub(self.first).into())
    }

    /// Makes the use at this place its key's newest.
    fn enter(&self, newest: &mut HashTable<u16>, place: usize) {
        let key = |number: &u16| self.at(*number).map(|used| used.key);
        let hash = |number: &u16| key(number).map_or(0, |key| self.hasher.hash_one(key));
        let number = self.first.wrapping_add(place as u16);
        newest.entry(hash(&number), |other| key(other) == key(&number), hash).insert(number);
    }

    fn drop_oldest(&mut self) {
        if let (Some(Use { key, .. }), Some(newest)) =
            (self.uses.pop_front(), self.newest.get_mut())
            && let Ok(found) = newest.find_entry(self.hasher.hash_one(key), |it| *it == self.first)
        {
            found.remove();
        }
        self.first = self.first.wrapping_add(1);
    }
}

/// The grants that one identity has redeemed and not yet reported on, with when, in the order of
/// their actions' entries.
#[derive(Debug, Default)]
pub(crate) struct Runs(VecDeque<(EntryId, Arc<Running>, Time)>);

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
        let (_, running, since) = self.0.get(self.place(entry).ok()?)?;
        can_be_reported(*since, now).then_some((running, *since))
    }

    pub(crate) fn insert(&mut self, entry: EntryId, running: Running, now: Time) {
        self.forget(now);
        if self.0.len() == limits::REMEMBERED {
            self.0.pop_front();
        }
        make_room(&mut self.0);
        let running = match self.0.back() {
            Some((_, newest, _)) if **newest == running => newest.clone(),
            _ => Arc::new(running),
        };
        if let Err(place) = self.place(entry) {
            self.0.insert(place, (entry, running, now));
        }
    }

    pub(crate) fn remove(&mut self, entry: EntryId) {
        if let Ok(place) = self.place(entry) {
            self.0.remove(place);
        }
    }

    pub(crate) fn forget(&mut self, now: Time) {
        while self.0.pop_front_if(|(.., since)| !can_be_reported(*since, now)).is_some() {}
        if self.0.is_empty() {
            self.0.shrink_to(4);
        }
    }

    /// Where it is, or else where it belongs.
    fn place(&self, entry: EntryId) -> Result<usize, usize> {
        match self.0.back() {
            Some((newest, ..)) if *newest < entry => Err(self.0.len()),
            _ => self.0.binary_search_by_key(&entry, |(entry, ..)| *entry),
        }
    }
}

/// How often something has happened in one minute of the clock.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PerMinute {
    minute: u64,
    count: u32,
}

impl PerMinute {
    pub(crate) fn count(self, now: Time) -> u32 {
        if self.minute == Period::Minute.number(now) { self.count } else { 0 }
    }

    pub(crate) fn add(&mut self, now: Time) {
        (self.count, self.minute) = (self.count(now).saturating_add(1), Period::Minute.number(now));
    }
}

/// Doubling to the end would overshoot the limit by more than half.
fn make_room<T>(remembered: &mut VecDeque<T>) {
    if remembered.len() == limits::REMEMBERED / 3 {
        remembered.reserve_exact(limits::REMEMBERED - remembered.len());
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
        for number in 0..count {
            insert(&mut keys, number, number, 0);
            assert!(number < count - 100 || keys.get(&key(number), Time(1)).is_some());
        }
        let found = |keys: &Keys, number| keys.get(&key(number), Time(1)).map(|used| used.entry.0);
        assert!((0..count).all(|it| found(&keys, it) == (it >= count - kept).then_some(it)));

        // Its older use, as it goes, does not take the newer with it.
        insert(&mut keys, count - 1, 7, 1);
        keys.forget(Time(limits::KEY_LIFE.0));
        assert_eq!((found(&keys, count - 1), found(&keys, count - 2)), (Some(7), None));
    }
}
