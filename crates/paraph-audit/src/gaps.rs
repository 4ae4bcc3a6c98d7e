//! Follows, entry by entry, which actions' bodies are not there, and which of those were erased.

use paraph_core::{Body, EntryId, Event, Leaf};
use roaring::RoaringTreemap;

#[derive(Default)]
pub struct Gaps {
    /// No erasure has named these so far.
    unexplained: RoaringTreemap,
}

impl Gaps {
    /// `body` need only be given for an erasure.
    pub fn note(&mut self, leaf: &Leaf, has_body: bool, body: Option<&Body>) {
        if leaf.request.is_some() && !has_body {
            self.unexplained.insert(leaf.entry.0);
        }
        if let (Event::Done, Some(Body::Erase(erase))) = (&leaf.event, body) {
            for range in erase.ranges() {
                self.unexplained.remove_range(range);
            }
        }
    }

    /// The first body that is missing with no erasure, and how many are.
    pub fn unexplained(&self) -> Option<(EntryId, u64)> {
        Some((EntryId(self.unexplained.min()?), self.unexplained.len()))
    }
}
