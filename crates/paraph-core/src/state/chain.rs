//! Chains: the scopes and delegations above a request, and whether they hold now.

use std::iter::successors;
use std::sync::Arc;

use super::{Basis, Delegation, Mission, Pending, Scope, ScopedWaiver, State};
use crate::budget::Ledger;
use crate::{Bound, Cost, Denial, EntryId, Link, MissionStage, Name, Rules, Time, Under, Waiver};

/// A chain whose every link was in force when it was checked. Both lists run upwards.
pub(crate) struct Chain<'a> {
    pub(crate) scope: &'a Scope,
    pub(crate) scopes: Vec<&'a Scope>,
    pub(crate) delegations: Vec<&'a Delegation>,
}

impl State {
    /// Works out the one chain that a request rests on. If the newest delegation has ended, there
    /// is no falling back to an older one, which could be wider.
    pub(crate) fn basis(&self, caller: &Name, under: &Under) -> Result<Basis, Denial> {
        let of_mission = under
            .mission
            .and_then(|mission| self.missions.get(&mission))
            .map(|mission| &mission.scope);
        let named = under.scope.as_ref().or(of_mission);
        let direct =
            |scope: &Name| Basis { scope: scope.clone(), delegation: None, mission: under.mission };
        let delegation = match under.delegation {
            Some(id) => {
                let entry = *self.presented.get(&id).ok_or(Denial::UnknownDelegation)?;
                self.delegations.get(&entry).ok_or(Denial::NeverValid { entry })?
            }
            None => {
                let scope = self.scope(named.unwrap_or(&Name::DEFAULT))?;
                if self.governs(caller, &scope.name) {
                    return Ok(direct(&scope.name));
                }
                let held = self.identity(caller)?.delegations.iter();
                let held = held.filter(|(scope, _)| named.is_none_or(|named| named == scope));
                let newest = held.filter_map(|(_, entries)| entries.last()).max();
                match newest.and_then(|entry| self.delegations.get(entry)) {
                    Some(newest) => newest,
                    None => {
                        let owned = self
                            .scopes
                            .values()
                            .filter(|scope| named.is_none() && scope.owner == *caller);
                        let first = owned.min_by_key(|scope| scope.entry);
                        return first
                            .map(|scope| direct(&scope.name))
                            .ok_or(Denial::NoDelegation { identity: caller.clone() });
                    }
                }
            }
        };
        let entry = delegation.entry;
        if delegation.holder != *caller {
            return Err(Denial::NotHolder { delegation: entry, holder: delegation.holder.clone() });
        }
        if named.is_some_and(|scope| *scope != delegation.scope) {
            return Err(Denial::WrongScope { delegation: entry, scope: delegation.scope.clone() });
        }
        match (delegation.mission, under.mission) {
            (Some(mission), Some(other)) if mission != other => {
                Err(Denial::OtherMission { delegation: entry, mission })
            }
            (bound, asked) => Ok(Basis {
                scope: delegation.scope.clone(),
                delegation: Some(entry),
                mission: bound.or(asked),
            }),
        }
    }

    /// Checks every link as it is now.
    pub(crate) fn chain(&self, basis: &Basis, now: Time) -> Result<Chain<'_>, Denial> {
        let chain = self.links(basis)?;
        for scope in &chain.scopes {
            self.active(&scope.owner)?;
        }
        for link in &chain.delegations {
            let (delegation, issuer) = (link.entry, self.active(&link.issuer)?);
            if let Some(by) = link
                .revoked_by
                .or((delegation < issuer.trusted_from).then_some(issuer.trusted_from))
            {
                return Err(Denial::Revoked { delegation, by });
            }
            if let Some(at) = link.until.filter(|until| now >= *until) {
                return Err(Denial::Expired { delegation, at });
            }
            if let Some(from) = link.from.filter(|from| now < *from) {
                return Err(Denial::NotYetValid { delegation, from });
            }
        }
        if let Some(mission) = basis.mission {
            let stage = self.mission(mission, &basis.scope)?.stage;
            if stage.has_ended() {
                return Err(Denial::MissionStage { mission, stage });
            }
        }
        Ok(chain)
    }

    /// As [`Self::chain`], for work: its mission, if any, must have started.
    pub(crate) fn working_chain(&self, basis: &Basis, now: Time) -> Result<Chain<'_>, Denial> {
        let chain = self.chain(basis, now)?;
        match basis.mission {
            Some(mission)
                if self.mission(mission, &basis.scope)?.stage == MissionStage::Created =>
            {
                Err(Denial::MissionStage { mission, stage: MissionStage::Created })
            }
            _ => Ok(chain),
        }
    }

    /// Checks all that a hold or a grant rests on: its requester, chain, hub and approvers.
    pub(crate) fn footing(
        &self,
        entry: EntryId,
        pending: &Pending,
        now: Time,
    ) -> Result<Chain<'_>, Denial> {
        for identity in [&pending.requester].into_iter().chain(&pending.executor) {
            self.active(identity)?;
        }
        let chain = self.working_chain(&pending.basis, now)?;
        if pending.granted && !self.meets(&pending.needs, pending, None) {
            return Err(Denial::Outdated { entry });
        }
        Ok(chain)
    }

    /// The links, whether or not they are in force.
    pub(crate) fn links(&self, basis: &Basis) -> Result<Chain<'_>, Denial> {
        let scope = self.scope(&basis.scope)?;
        Ok(Chain {
            scope,
            scopes: self.scopes_from(&scope.name).collect(),
            delegations: self.delegations_from(basis.delegation).collect(),
        })
    }

    pub(crate) fn scope(&self, name: &Name) -> Result<&Scope, Denial> {
        self.scopes.get(name).ok_or_else(|| Denial::UnknownScope { name: name.clone() })
    }

    pub(crate) fn mission(&self, mission: EntryId, scope: &Name) -> Result<&Mission, Denial> {
        self.missions
            .get(&mission)
            .filter(|found| found.scope == *scope)
            .ok_or(Denial::UnknownMission { mission })
    }

    /// Whether `who` owns the scope or one above it.
    pub(crate) fn governs(&self, who: &Name, scope: &Name) -> bool {
        self.scopes_from(scope).any(|scope| scope.owner == *who)
    }

    pub(crate) fn scopes_from<'a>(
        &'a self,
        name: &Name,
    ) -> impl Iterator<Item = &'a Scope> + use<'a> {
        successors(self.scopes.get(name), |scope| self.scopes.get(scope.parent.as_ref()?))
    }

    pub(crate) fn delegations_from(
        &self,
        entry: Option<EntryId>,
    ) -> impl Iterator<Item = &Delegation> {
        successors(entry.and_then(|entry| self.delegations.get(&entry)), |link| {
            self.delegations.get(&link.parent?)
        })
    }

    /// Changes the ledger of every link at once, which is why a child cannot mint.
    pub(crate) fn book(&mut self, basis: &Basis, change: impl Fn(&mut Ledger)) {
        let mut next = basis.delegation;
        while let Some(delegation) = next.and_then(|entry| self.delegations.get_mut(&entry)) {
            change(&mut delegation.ledger);
            next = delegation.parent;
        }
        let mut next = Some(basis.scope.clone());
        while let Some(scope) = next.and_then(|name| self.scopes.get_mut(&name)) {
            change(&mut scope.ledger);
            next = scope.parent.clone();
        }
    }

    pub(crate) fn waivers_over(&self, chain: &Chain, now: Time) -> Vec<Arc<Waiver>> {
        let of_scope = self.waivers_in_force(now).filter(|scoped| scoped.scope == chain.scope.name);
        of_scope.map(|scoped| scoped.waiver.clone()).collect()
    }

    pub(super) fn waivers_in_force(&self, now: Time) -> impl Iterator<Item = &ScopedWaiver> {
        self.waivers.values().filter(move |scoped| {
            let text = &scoped.waiver.text;
            text.until > now && self.stands(&text.by, text.entry)
        })
    }
}

impl Chain<'_> {
    /// The policies, with no waivers: most decisions never need those.
    pub(crate) fn rules(&self) -> Rules {
        let of_scopes = self.scopes.iter().rev().filter_map(|scope| {
            let (entry, policy) = scope.policy.clone()?;
            Some(Bound {
                link: Link::Scope(scope.name.clone()),
                entry,
                owner: scope.owner.clone(),
                policy,
            })
        });
        let of_delegations = self.delegations.iter().rev().filter_map(|link| {
            let (entry, policy) = (link.entry, link.policy.clone()?);
            Some(Bound {
                link: Link::Delegation(entry),
                entry,
                owner: self.scope.owner.clone(),
                policy,
            })
        });
        Rules {
            owner: self.scope.owner.clone(),
            bounds: of_scopes.chain(of_delegations).collect(),
            waivers: vec![],
        }
    }

    /// From the caller's own link upwards.
    pub(crate) fn ledgers(&self) -> impl Iterator<Item = (Link, &Ledger)> {
        let of_delegations =
            self.delegations.iter().map(|link| (Link::Delegation(link.entry), &link.ledger));
        of_delegations
            .chain(self.scopes.iter().map(|scope| (Link::Scope(scope.name.clone()), &scope.ledger)))
    }

    pub(crate) fn afford(&self, cost: &Cost, now: Time) -> Result<(), Denial> {
        for (link, ledger) in self.ledgers() {
            for (unit, cost) in cost {
                if let Some(available) =
                    ledger.available(unit, now).filter(|available| available < cost)
                {
                    return Err(Denial::Budget {
                        link,
                        unit: unit.clone(),
                        cost: *cost,
                        available,
                    });
                }
            }
        }
        Ok(())
    }

    /// When its first link expires.
    pub(crate) fn until(&self) -> Option<Time> {
        self.delegations.iter().filter_map(|link| link.until).min()
    }
}
