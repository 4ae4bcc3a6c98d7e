//! Committed entries, read back from the store.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use paraph_audit::{Source, Unreadable};
use paraph_core::{Digest, Entry, EntryId, Fault, Salt, Stored, Time};
use paraph_tlog::{Hash, leaf_hash};
use parking_lot::RwLock;

use crate::{OpenError, Store};

/// The first half of each leaf's hash. People who lack the log key may be able to write to a shared
/// store, so what is read from one is held against these.
#[derive(Clone, Default)]
pub(crate) struct Marks(Arc<RwLock<Vec<Salt>>>);

pub(crate) struct Entries<'a> {
    store: &'a dyn Store,
    size: u64,
    marks: Option<Marks>,
}

impl Marks {
    pub(crate) fn push(&self, leaf: Hash) {
        self.0.write().push(Digest(leaf.0).into());
    }

    fn fit(&self, entry: u64, stored: &Stored) -> bool {
        let mark = Salt::from(Digest(leaf_hash(stored.leaf.as_bytes()).0));
        self.0.read().get(entry as usize) == Some(&mark)
    }
}

impl<'a> Entries<'a> {
    pub(crate) fn new(store: &'a dyn Store, size: u64, marks: Option<Marks>) -> Self {
        Self { store, size, marks }
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn get(&self, id: EntryId) -> Result<(Stored, Entry), Fault> {
        let stored = self.read(id.0..id.0 + 1).map_err(unreadable)?.pop();
        let stored = stored.ok_or_else(|| damaged("an entry is missing"))?;
        let entry = stored.read().map_err(damaged)?;
        Ok((stored, entry))
    }

    /// The first entry at or after a time. Kernel time never falls, so halving finds it.
    pub(crate) fn first_at(&self, time: Time) -> Result<u64, Fault> {
        let (mut low, mut high) = (0, self.size);
        while low < high {
            let middle = low.midpoint(high);
            if self.get(EntryId(middle))?.1.leaf.time < time {
                low = middle + 1
            } else {
                high = middle
            }
        }
        Ok(low)
    }

    /// The entries from one time until another.
    pub(crate) fn span(
        &self,
        since: Option<Time>,
        until: Option<Time>,
    ) -> Result<Range<u64>, Fault> {
        let at = |time: Option<Time>, or| time.map_or(Ok(or), |time| self.first_at(time));
        Ok(at(since, 0)?..at(until, self.size)?)
    }
}

impl Source for Entries<'_> {
    fn read(&self, range: Range<u64>) -> Result<Vec<Stored>, Unreadable> {
        let found = self.store.read(range.clone())?;
        let changed = |marks: &Marks| range.zip(&found).find(|(at, it)| !marks.fit(*at, it));
        match self.marks.as_ref().and_then(changed) {
            Some((entry, _)) => Err(Unreadable::new(entry, "it is not the one that was committed")),
            None => Ok(found),
        }
    }
}

pub(crate) fn unreadable(error: Unreadable) -> Fault {
    if error.is_away { OpenError::from(error).into() } else { damaged(error) }
}

pub(crate) fn damaged(cause: impl Display) -> Fault {
    Fault::Unavailable(format!("the store no longer gives back what was committed: {cause}"))
}
