//! Answering holds, and ending those that no one answered.

use super::{Caller, Case, require, require_kind};
use crate::state::Pending;
use crate::{Amount, Approve, Denial, Digest, EntryId, Event, Header, Kind, Name, Reject};

impl<'a> Case<'a> {
    pub(super) fn approve(
        &mut self,
        caller: Caller,
        header: &Header,
        approve: &Approve,
    ) -> Result<Event, Denial> {
        let hold = approve.hold;
        let pending = self.answerable(caller, hold, approve.action)?;
        require(!pending.granted, || Denial::NotHeld { entry: hold })?;
        let has_approved = pending
            .approvals
            .iter()
            .any(|given| given.by == *caller.name && self.state.stands(&given.by, given.entry));
        require(!has_approved, || Denial::AlreadyApproved { identity: caller.name.clone(), hold })?;
        // A person approves once, so that once must do for every rule that names them.
        let named = pending.needs.iter().filter(|need| need.approvers.contains(caller.name));
        if let Some(grade) = named.filter_map(|need| need.passkey).max() {
            require(header.grade() >= Some(grade), || Denial::NeedsPasskey { hold, grade })?;
        }
        self.state.footing(hold, pending, self.now)?;
        if approve.waive.is_some() {
            require_kind(caller.name, caller.identity, &[Kind::Human])?;
            require(
                pending.needs.iter().any(|need| need.waivable_by(caller.name).is_some()),
                || Denial::NotWaivable { hold },
            )?;
        }
        Ok(Event::Approve { released: self.state.meets(&pending.needs, pending, Some(header)) })
    }

    /// One approver's no is final, and comes in time for as long as the grant is unspent.
    pub(super) fn reject(&mut self, caller: Caller, reject: &Reject) -> Result<Event, Denial> {
        Ok(Event::Reject { fee: fee(self.answerable(caller, reject.hold, reject.action)?) })
    }

    pub(super) fn expire(&mut self, entry: EntryId) -> Option<Event> {
        let pending = self.pending(entry)?;
        Some(Event::Expire { fee: fee(pending), withdrawn: pending.withdrawn.clone() })
    }

    fn answerable(
        &mut self,
        caller: Caller,
        hold: EntryId,
        action: Digest,
    ) -> Result<&'a Pending, Denial> {
        let identity = || caller.name.clone();
        let pending = self.pending(hold).ok_or(Denial::NotHeld { entry: hold })?;
        require_kind(caller.name, caller.identity, &[Kind::Human, Kind::Service])?;
        require(pending.needs.iter().any(|need| need.approvers.contains(caller.name)), || {
            Denial::NotApprover { identity: identity(), hold }
        })?;
        require(pending.requester != *caller.name, || Denial::OwnHold {
            identity: identity(),
            hold,
        })?;
        require(pending.body == action, || Denial::OtherAction { entry: hold })?;
        Ok(pending)
    }
}

fn fee(pending: &Pending) -> Amount {
    pending.cost.get(&Name::ENERGY).map_or(Amount::ZERO, |energy| energy.fee())
}
