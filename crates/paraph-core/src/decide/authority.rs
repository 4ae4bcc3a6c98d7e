//! Scopes, policies, delegations and their revocation.

use super::{Caller, Case, require, require_kind};
use crate::budget::Ledger;
use crate::state::Basis;
use crate::{
    AddScope, ApplyPolicy, Delegate, Denial, EntryId, Header, Kind, Name, Revoke, SetScope, Status,
    Under, limits,
};

impl Case<'_> {
    pub(super) fn add_scope(&mut self, caller: Caller, add: &AddScope) -> Result<(), Denial> {
        self.require_governor(caller, &add.parent)?;
        self.leaf.scope = Some(add.parent.clone());
        require(!self.state.scopes.contains_key(&add.name), || Denial::NameTaken {
            name: add.name.clone(),
        })?;
        require(self.state.scopes_from(&add.parent).count() < limits::CHAIN_DEPTH, || {
            Denial::ChainTooLong
        })?;
        // An owner is the approver of last resort.
        require_kind(&add.owner, self.state.active(&add.owner)?, &[Kind::Human, Kind::Service])?;
        self.leaf.scope = Some(add.name.clone());
        Ok(())
    }

    /// A scope's limits are set from above, or its owner could lift them.
    pub(super) fn set_scope(&mut self, caller: Caller, set: &SetScope) -> Result<(), Denial> {
        let scope = self.state.scope(&set.name)?;
        self.leaf.scope = Some(set.name.clone());
        self.require_governor(caller, scope.parent.as_ref().unwrap_or(&set.name))?;
        let mut ledger = Ledger::new(&scope.ledger.limits().cloned().collect::<Vec<_>>());
        ledger.set(&set.budget, &set.unlimited);
        require(ledger.limits().count() <= limits::UNITS, || Denial::TooManyLimits)
    }

    pub(super) fn apply_policy(
        &mut self,
        caller: Caller,
        apply: &ApplyPolicy,
    ) -> Result<(), Denial> {
        let owner = &self.state.scope(&apply.scope)?.owner;
        self.leaf.scope = Some(apply.scope.clone());
        require(owner == caller.name, || Denial::Reserved { identity: owner.clone() })
    }

    /// Rights, time and budget need no comparing here: every use is checked at every link.
    pub(super) fn delegate(
        &mut self,
        caller: Caller,
        header: &Header,
        delegate: &Delegate,
    ) -> Result<(), Denial> {
        let (state, to) = (self.state, &delegate.to);
        let basis = match delegate.parent {
            Some(_) => self.basis(
                caller,
                &Under {
                    scope: delegate.scope.clone(),
                    delegation: delegate.parent,
                    mission: delegate.mission,
                },
            )?,
            None => {
                let of_mission = delegate
                    .mission
                    .and_then(|mission| state.missions.get(&mission))
                    .map(|mission| &mission.scope);
                let scope =
                    delegate.scope.as_ref().or(of_mission).cloned().unwrap_or(Name::DEFAULT);
                self.require_governor(caller, &scope)?;
                let basis = Basis { scope, delegation: None, mission: delegate.mission };
                self.rest_on(&basis);
                basis
            }
        };
        let chain = state.chain(&basis, self.now)?;
        if let Some(invite) = caller.identity.enrols_under {
            self.enrol_replica(caller, invite, delegate)?;
        }
        match chain.delegations.first() {
            Some(parent) => require(delegate.depth < parent.depth, || Denial::TooDeep {
                delegation: parent.entry,
                depth: parent.depth,
            })?,
            None => require(delegate.depth < limits::CHAIN_DEPTH, || Denial::ChainTooLong)?,
        }
        // It would become the newest delegation of someone above, who would then act under it.
        require(chain.delegations.iter().all(|link| link.issuer != *to), || Denial::Cycle {
            identity: to.clone(),
        })?;

        match (state.identities.get(to), &delegate.key) {
            (Some(holder), _) if holder.status == Status::Retired => {
                return Err(Denial::Retired { identity: to.clone() });
            }
            (Some(holder), key) => require(
                key.is_none_or(|key| key == holder.key) && delegate.replicas.is_none(),
                || Denial::NameTaken { name: to.clone() },
            )?,
            (None, None) => return Err(Denial::UnknownIdentity { name: to.clone() }),
            (None, Some(key)) => {
                require(key.is_named(to), || Denial::NameReserved { name: to.clone() })?;
                self.require_new(key)?;
            }
        }
        let mut revokers =
            state.revoked_unseen.get(&header.id(&state.origin)).into_iter().flatten();
        match revokers.find(|(revoker, _)| {
            revoker == caller.name
                || revoker == to
                || self.is_above(revoker, &basis.scope, basis.delegation)
        }) {
            Some((_, by)) => Err(Denial::AlreadyRevoked { by: *by }),
            None => Ok(()),
        }
    }

    /// The one thing that an invite's key can do: pass its own delegation on to a new replica.
    fn enrol_replica(
        &self,
        caller: Caller,
        invite: EntryId,
        delegate: &Delegate,
    ) -> Result<(), Denial> {
        let identity = || caller.name.clone();
        let is_replica = self.leaf.delegation == Some(invite)
            && !self.state.identities.contains_key(&delegate.to)
            && delegate.to.label() == caller.name.label()
            && delegate.replicas.is_none();
        let left = self.state.delegations.get(&invite).and_then(|link| link.replicas);
        let left = left
            .filter(|_| is_replica)
            .ok_or_else(|| Denial::OnlyEnrols { identity: identity() })?;
        require(self.now < left.until, || Denial::InviteExpired {
            identity: identity(),
            at: left.until,
        })?;
        require(left.uses > 0, || Denial::InviteSpent { identity: identity() })
    }

    /// Anyone may name an id that the log has not seen. Their right is judged when it is presented.
    pub(super) fn revoke(&mut self, caller: Caller, revoke: Revoke) -> Result<(), Denial> {
        let state = self.state;
        let target = match revoke {
            Revoke::Entry(entry) => entry,
            Revoke::Uses(entry) => {
                let invite = state.delegations.get(&entry).filter(|link| link.replicas.is_some());
                invite.ok_or(Denial::NotInvite { entry })?.entry
            }
            Revoke::Id(id) => match state.presented.get(&id) {
                Some(entry) => *entry,
                None => return Ok(()),
            },
        };
        if let Some(delegation) = state.delegations.get(&target) {
            self.leaf.scope = Some(delegation.scope.clone());
            require(self.is_above(caller.name, &delegation.scope, Some(target)), || {
                Denial::NotAbove
            })?;
            return delegation.revoked_by.map_or(Ok(()), |by| Err(Denial::AlreadyRevoked { by }));
        }
        if let Some(passkey) = state.passkeys.get(&target) {
            return self.revoke_passkey(caller, passkey);
        }
        let scoped = state
            .waivers
            .get(&target)
            .filter(|scoped| scoped.waiver.text.until > self.now)
            .ok_or(Denial::UnknownDelegation)?;
        self.leaf.scope = Some(scoped.scope.clone());
        require(
            scoped.waiver.text.by == *caller.name || state.governs(caller.name, &scoped.scope),
            || Denial::NotAbove,
        )
    }

    pub(super) fn require_governor(&self, caller: Caller, scope: &Name) -> Result<(), Denial> {
        let owner = &self.state.scope(scope)?.owner;
        require(self.state.governs(caller.name, scope), || Denial::Reserved {
            identity: owner.clone(),
        })
    }

    /// Whether `who` governs the scope, or holds or issued this delegation or one above it.
    fn is_above(&self, who: &Name, scope: &Name, delegation: Option<EntryId>) -> bool {
        self.state.governs(who, scope)
            || self
                .state
                .delegations_from(delegation)
                .any(|link| link.holder == *who || link.issuer == *who)
    }
}
