//! Erasing actions' bodies, and what can still be checked of an entry that has lost its own.

use super::{Caller, Case, require};
use crate::state::Basis;
use crate::{Denial, Erase, Event, Leaf, Name, State, Under};

impl Case<'_> {
    pub(super) fn erase(&self, caller: Caller, erase: &Erase) -> Result<(), Denial> {
        self.require_governor(caller, &Name::DEFAULT)?;
        for (first, last) in &erase.entries {
            require(*last < self.leaf.entry, || Denial::NotYetLogged { entry: *last })?;
            // An approver must be able to read it, and its grant to be matched to it.
            if let Some((entry, _)) = self.state.pending.range(first..=last).next() {
                return Err(Denial::StillOpen { entry: *entry });
            }
        }
        Ok(())
    }
}

impl State {
    /// Whether deciding this entry takes an action that is not at hand: its own, or its hold's.
    pub fn lacks_action_for(&self, leaf: &Leaf, has_body: bool) -> bool {
        let hold = leaf.about.and_then(|about| self.pending.get(&about));
        leaf.op().is_some_and(|op| op.carries_action())
            && (!has_body || hold.is_some_and(|hold| hold.fingerprint.is_none()))
    }

    /// All that `decide` would check of such an entry but what the rules say of its action: the
    /// key, the nonce, the chain, the budget, and for a redemption the grant.
    pub fn admits(&self, leaf: &Leaf) -> bool {
        let (Some(header), now) = (&leaf.request, leaf.time) else { return false };
        let signer = &header.identity;
        let is_heard = self.recognises(header, now)
            && self.nonces.get(header).is_none()
            && self.next_expiry().is_none_or(|due| due > now);
        let can_pay = |cost| {
            let delegation = leaf.delegation.map(|entry| {
                self.delegations.get(&entry).map(|link| link.id).ok_or(Denial::UnknownDelegation)
            });
            let basis = self.basis(
                signer,
                &Under {
                    scope: leaf.scope.clone(),
                    delegation: delegation.transpose()?,
                    mission: leaf.mission,
                },
            )?;
            self.working_chain(&basis, now)?.afford(cost, now).map(|()| basis)
        };
        let is_its = |basis: &Basis| {
            (Some(&basis.scope), basis.delegation, basis.mission)
                == (leaf.scope.as_ref(), leaf.delegation, leaf.mission)
        };
        is_heard
            && match &leaf.event {
                Event::Deny(_) => true,
                _ if self.active(signer).is_err() => false,
                Event::Redeem { .. } => leaf
                    .about
                    .and_then(|entry| Some((entry, self.pending.get(&entry)?)))
                    .is_some_and(|(entry, grant)| {
                        grant.granted
                            && grant.executor.as_ref().unwrap_or(&grant.requester) == signer
                            && is_its(&grant.basis)
                            && self.footing(entry, grant, now).is_ok()
                    }),
                Event::Record { .. } => false,
                event => {
                    event.cost().is_some_and(|cost| can_pay(cost).is_ok_and(|basis| is_its(&basis)))
                }
            }
    }
}
