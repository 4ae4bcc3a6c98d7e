//! The part of `apply` that opens and ends holds, and grants that are yet to be redeemed.

use std::collections::hash_map::Entry;

use super::{Basis, Pending, State};
use crate::{Amount, EntryId, Name, Time, limits};

impl State {
    /// Reserves a hold's or a grant's cost.
    pub(super) fn open(&mut self, entry: EntryId, pending: Pending) -> Option<()> {
        let requester = self.identities.get_mut(&pending.requester)?;
        requester.open_holds += 1;
        if let Some(fingerprint) = pending.fingerprint.filter(|_| !pending.granted) {
            requester.joinable.insert((pending.basis.clone(), fingerprint), entry);
        }
        self.book(&pending.basis, |ledger| ledger.reserve(&pending.cost));
        self.due.insert((pending.until, entry));
        for ground in self.grounds_of(&pending.basis) {
            *self.resting.entry(ground).or_default() += 1;
        }
        self.pending.insert(entry, pending);
        Some(())
    }

    /// Releases what [`Self::open`] reserved.
    pub(super) fn close(&mut self, entry: EntryId) -> Option<Pending> {
        let pending = self.pending.remove(&entry)?;
        let requester = self.identities.get_mut(&pending.requester)?;
        requester.open_holds -= 1;
        if let Some(fingerprint) = pending.fingerprint
            && let Entry::Occupied(joinable) =
                requester.joinable.entry((pending.basis.clone(), fingerprint))
            && *joinable.get() == entry
        {
            joinable.remove();
        }
        self.book(&pending.basis, |ledger| ledger.release(&pending.cost));
        self.due.remove(&(pending.until, entry));
        for ground in self.grounds_of(&pending.basis) {
            match self.resting.get_mut(&ground)? {
                1 => drop(self.resting.remove(&ground)),
                count => *count -= 1,
            }
        }
        Some(pending)
    }

    /// When a grant that is given now ends: never after a delegation that it rests on.
    pub(super) fn grant_ends(&self, delegation: Option<EntryId>) -> Time {
        let ends = self.delegations_from(delegation).filter_map(|link| link.until);
        ends.fold(self.time + limits::GRANT_LIFE, Time::min)
    }

    pub(super) fn abandon(&mut self, entry: EntryId, fee: Amount) -> Option<()> {
        let (pending, fee, now) = (self.close(entry)?, [(Name::ENERGY, fee)].into(), self.time);
        self.book(&pending.basis, |ledger| ledger.spend(&fee, now));
        Some(())
    }

    pub(super) fn reschedule(&mut self, entry: EntryId, until: Time) -> Option<&mut Pending> {
        let pending = self.pending.get_mut(&entry)?;
        self.due.remove(&(pending.until, entry));
        self.due.insert((until, entry));
        pending.until = until;
        Some(pending)
    }

    /// Makes every hold and grant that has lost its footing due now, so that whoever waits learns
    /// of it at once, and an unfreeze does not bring it back.
    pub(super) fn withdraw_unfounded(&mut self) {
        let check = |(entry, pending): (&EntryId, &Pending)| {
            Some((*entry, self.footing(*entry, pending, self.time).err()?))
        };
        for (entry, cause) in self.pending.iter().filter_map(check).collect::<Vec<_>>() {
            if let Some(pending) = self.reschedule(entry, self.time) {
                pending.withdrawn = Some(cause);
            }
        }
    }

    /// The same, once one mission or delegation has ended. Most have nothing resting on them.
    pub(super) fn withdraw_below(&mut self, ended: EntryId) {
        if self.resting.contains_key(&ended) {
            self.withdraw_unfounded();
        }
    }

    fn grounds_of(&self, basis: &Basis) -> Vec<EntryId> {
        self.delegations_from(basis.delegation)
            .map(|link| link.entry)
            .chain(basis.mission)
            .collect()
    }
}
