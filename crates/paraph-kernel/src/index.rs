//! Which entries have what, kept in memory at a few bytes each and built again at every start.

use std::ops::Range;

use foldhash::HashMap;
use paraph_core::{Decision, EntryId, Erase, Event, Filter, Leaf, Name, Op, Reader};
use roaring::RoaringTreemap;

const STRETCH: u64 = 1024;

#[derive(Default)]
pub(crate) struct Index {
    sets: HashMap<Key, RoaringTreemap>,
    /// For each entry, how far back the action that it is about lies; 0 if there is none.
    back: Vec<u32>,
    /// For each [`STRETCH`] of entries, the oldest action that one of them is about.
    reach: Vec<u64>,
    erasures: Vec<(EntryId, Erase)>,
    erased: RoaringTreemap,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Signer(Name),
    /// An approver or hub that the entry names.
    Party(Name),
    Scope(Name),
    Mission(EntryId),
    Decision(Decision),
    Op(Op),
}

/// The entries that one reader may see.
pub(crate) struct Sight<'a> {
    index: &'a Index,
    /// `None` for all.
    sets: Option<Vec<&'a RoaringTreemap>>,
}

impl Index {
    pub(crate) fn add(&mut self, leaf: &Leaf) {
        let counted =
            if let Event::Denials { identity, .. } = &leaf.event { Some(identity) } else { None };
        let parties = leaf.needs().iter().flat_map(|need| &need.approvers).chain(leaf.executor());
        let keys = [
            leaf.signer().or(counted).cloned().map(Key::Signer),
            leaf.scope.clone().map(Key::Scope),
            leaf.mission.map(Key::Mission),
            leaf.decision().map(Key::Decision),
            leaf.op().map(Key::Op),
        ];
        for key in keys.into_iter().flatten().chain(parties.cloned().map(Key::Party)) {
            self.sets.entry(key).or_default().insert(leaf.entry.0);
        }
        let distance =
            leaf.about.and_then(|about| u32::try_from(leaf.entry.0.checked_sub(about.0)?).ok());
        self.back.push(distance.unwrap_or(0));
        let action = leaf.about.unwrap_or(leaf.entry).0;
        match self.reach.get_mut((leaf.entry.0 / STRETCH) as usize) {
            Some(reach) => *reach = action.min(*reach),
            None => self.reach.push(action.min(leaf.entry.0)),
        }
    }

    pub(crate) fn sight(&self, reader: &Reader) -> Sight<'_> {
        let own = [Key::Signer(reader.name.clone()), Key::Party(reader.name.clone())];
        let keys = own.into_iter().chain(reader.scopes.iter().cloned().map(Key::Scope));
        Sight {
            index: self,
            sets: (!reader.is_owner).then(|| keys.filter_map(|key| self.sets.get(&key)).collect()),
        }
    }

    /// The action, then the entries that are about it, as far as they lie in `range`.
    pub(crate) fn story(&self, action: EntryId, range: &Range<u64>) -> Vec<u64> {
        let start = range.start.max(action.0);
        let stretches = (0..).zip(&self.reach).skip((start / STRETCH) as usize);
        let is_part = |entry: &u64| {
            let back = self.back.get(*entry as usize);
            *entry == action.0 || back.is_some_and(|back| entry - u64::from(*back) == action.0)
        };
        stretches
            .filter(|(number, reach)| **reach <= action.0 || *number == action.0 / STRETCH)
            .flat_map(|(number, _)| {
                start.max(number * STRETCH)..range.end.min((number + 1) * STRETCH)
            })
            .filter(is_part)
            .collect()
    }

    /// Up to `most` entries in `range` that meet the filter, short of its text, in its order.
    pub(crate) fn find(
        &self,
        filter: &Filter,
        range: Range<u64>,
        sight: &Sight,
        most: usize,
    ) -> Vec<u64> {
        let keys = [
            filter.identity.clone().map(Key::Signer),
            filter.scope.clone().map(Key::Scope),
            filter.mission.map(Key::Mission),
            filter.decision.map(Key::Decision),
            filter.op.map(Key::Op),
        ];
        let named: Option<RoaringTreemap> = (!filter.entries.is_empty())
            .then(|| filter.entries.iter().map(|entry| entry.0).collect());
        let story: Option<RoaringTreemap> =
            filter.about.map(|action| self.story(action, &range).into_iter().collect());
        let Some(mut sets) =
            keys.iter().flatten().map(|key| self.sets.get(key)).collect::<Option<Vec<_>>>()
        else {
            return vec![];
        };
        sets.extend(named.iter().chain(&story));
        sets.sort_by_key(|set| set.len());

        let entries: Box<dyn DoubleEndedIterator<Item = u64>> = match sets.first() {
            _ if range.is_empty() => return vec![],
            None => Box::new(range),
            Some(smallest) => {
                let mut entries = smallest.iter();
                entries.advance_to(range.start);
                entries.advance_back_to(range.end - 1);
                Box::new(entries.filter(move |entry| range.contains(entry)))
            }
        };
        let found = entries.filter(|entry| {
            sets.iter().skip(1).all(|set| set.contains(*entry)) && sight.includes(*entry)
        });
        if filter.newest_first {
            found.rev().take(most).collect()
        } else {
            found.take(most).collect()
        }
    }

    /// Gives the actions that it covers.
    pub(crate) fn add_erasure(&mut self, entry: EntryId, erase: &Erase) -> RoaringTreemap {
        self.erasures.push((entry, erase.clone()));
        let mut named = RoaringTreemap::new();
        for range in erase.ranges() {
            // A log that has not been checked yet may name anything.
            named.insert_range(*range.start()..entry.0.min(range.end().saturating_add(1)));
        }
        let actions =
            [Op::Act, Op::Redeem].into_iter().filter_map(|op| self.sets.get(&Key::Op(op)));
        let covered =
            actions.fold(RoaringTreemap::new(), |covered, actions| covered | (actions & &named));
        self.erased |= &covered;
        covered
    }

    pub(crate) fn is_erased(&self, entry: EntryId) -> bool {
        self.erased.contains(entry.0)
    }

    pub(crate) fn erasure_of(&self, entry: EntryId) -> Option<EntryId> {
        self.erasures.iter().find(|(_, erase)| erase.covers(entry)).map(|(erasure, _)| *erasure)
    }

    pub(crate) fn is_denial(&self, entry: u64) -> bool {
        self.sets.get(&Key::Decision(Decision::Deny)).is_some_and(|denials| denials.contains(entry))
    }
}

impl Sight<'_> {
    /// The entries with this decision that are in sight for their own sake.
    pub(crate) fn decided(&self, decision: Decision) -> RoaringTreemap {
        let Some(all) = self.index.sets.get(&Key::Decision(decision)) else {
            return RoaringTreemap::new();
        };
        match &self.sets {
            None => all.clone(),
            Some(sets) => sets.iter().fold(RoaringTreemap::new(), |seen, set| seen | (*set & all)),
        }
    }

    /// Whoever may see an action may see what became of it.
    pub(crate) fn includes(&self, entry: u64) -> bool {
        let Some(back) = usize::try_from(entry).ok().and_then(|entry| self.index.back.get(entry))
        else {
            return false;
        };
        let action = entry - u64::from(*back);
        self.sets
            .as_ref()
            .is_none_or(|sets| sets.iter().any(|set| set.contains(entry) || set.contains(action)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_story_is_found_whole_however_far_apart_its_entries_lie() {
        let abouts =
            HashMap::from_iter([(1024, 1023), (1030, 1025), (5000, 1023), (5001, 7), (8191, 1023)]);
        let mut index = Index::default();
        for entry in 0..9000 {
            let leaf =
                Leaf::parse(&format!(r#"{{"v":1,"entry":{entry},"time":0,"event":"done"}}"#));
            index.add(&Leaf { about: abouts.get(&entry).copied().map(EntryId), ..leaf.unwrap() });
        }
        let story = |action, range| index.story(EntryId(action), &range);
        assert_eq!(story(1023, 0..9000), [1023, 1024, 5000, 8191]);
        assert_eq!(story(1023, 1025..8191), [5000]);
        assert_eq!(story(1025, 0..9000), [1025, 1030]);
        assert_eq!((story(7, 0..9000), story(3000, 0..9000)), (vec![7, 5001], vec![3000]));
        assert_eq!(story(9000, 0..9000), [0; 0]);
    }
}
