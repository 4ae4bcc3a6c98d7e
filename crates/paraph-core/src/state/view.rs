//! What one reader may see of the state.

use std::collections::{BTreeSet, HashSet};

use super::{Basis, Chain, Delegation, Pending, Running, State};
use crate::{
    BudgetView, DelegationView, Denial, EntryId, IdentityView, Kind, Leaf, MissionView, Name,
    PendingView, PolicyView, PublicKey, Rules, RunView, ScopeView, Status, Time, Under, WaiverText,
};

/// An active identity, with the scopes that it governs or holds a delegation in.
pub struct Reader<'a> {
    pub(super) state: &'a State,
    pub(super) now: Time,
    pub name: Name,
    /// The log's owner sees everything.
    pub is_owner: bool,
    pub scopes: BTreeSet<Name>,
}

impl State {
    pub fn reader(&self, name: &Name, now: Time) -> Result<Reader<'_>, Denial> {
        let identity = self.acting(name)?;
        let mut scopes: BTreeSet<_> =
            self.scopes.keys().filter(|scope| self.governs(name, scope)).cloned().collect();
        for (scope, entries) in &identity.delegations {
            let mut held = entries.iter().rev().filter_map(|entry| self.delegations.get(entry));
            if !scopes.contains(scope) && held.any(|held| self.chain(&held.basis(), now).is_ok()) {
                scopes.insert(scope.clone());
            }
        }
        Ok(Reader {
            state: self,
            now,
            name: name.clone(),
            is_owner: self.owner() == Some(name),
            scopes,
        })
    }

    /// Every key that was ever enrolled.
    pub fn keys(&self) -> &HashSet<PublicKey> {
        &self.keys
    }

    /// The identity's newest denial that has an entry.
    pub fn last_denial(&self, name: &Name) -> EntryId {
        self.identities.get(name).map(|identity| identity.last_denial).unwrap_or_default()
    }

    /// The keys that an identity signs with now.
    pub fn keys_of(&self, name: &Name) -> impl Iterator<Item = PublicKey> {
        self.identities
            .get(name)
            .into_iter()
            .flat_map(|identity| [identity.key].into_iter().chain(identity.reader))
            .chain(self.passkeys_of(name).map(|known| known.key))
    }

    /// Whether that entry is a grant that is yet to be redeemed.
    pub fn is_granted(&self, entry: EntryId) -> bool {
        self.pending.get(&entry).is_some_and(|pending| pending.granted)
    }

    /// Whether a report that is about to be applied is from the hub that its action named.
    pub fn ran_on_hub(&self, report: &Leaf) -> bool {
        let running = |signer| self.identities.get(signer)?.runs.get(report.about?, report.time);
        report.signer().and_then(running).is_some_and(|running| running.on_hub)
    }

    /// The earlier entries that give a leaf's signer its key and its authority.
    pub fn grounds(&self, leaf: &Leaf) -> Vec<EntryId> {
        let signer = leaf.signer().and_then(|name| self.identities.get(name));
        let keys = signer.into_iter().flat_map(|identity| identity.history.iter().copied());
        let scopes =
            leaf.scope.iter().flat_map(|scope| self.scopes_from(scope)).map(|scope| scope.entry);
        let passkey = leaf.request.as_ref().and_then(|header| self.passkey(&header.key));
        keys.chain(scopes)
            .chain(passkey.map(|known| known.entry))
            .chain(leaf.delegation)
            .chain(leaf.mission)
            .filter(|entry| *entry < leaf.entry)
            .collect()
    }
}

impl Delegation {
    fn basis(&self) -> Basis {
        Basis { scope: self.scope.clone(), delegation: Some(self.entry), mission: self.mission }
    }
}

impl Reader<'_> {
    pub fn rules(&self, under: &Under) -> Result<Rules, Denial> {
        let chain = self.state.chain(&self.state.basis(&self.name, under)?, self.now)?;
        Ok(self.rules_over(&chain))
    }

    /// Fails once anything that the run rests on has ended, so that its hub can stop it.
    pub fn run(&self, entry: EntryId) -> Result<RunView, Denial> {
        let Running { requester, basis, .. } = self.running(entry)?;
        self.state.active(requester)?;
        let under = Under {
            scope: Some(basis.scope.clone()),
            delegation: self.state.delegations_from(basis.delegation).next().map(|link| link.id),
            mission: basis.mission,
        };
        let rules = self.rules_over(&self.state.working_chain(basis, self.now)?);
        Ok(RunView { requester: requester.clone(), under, rules })
    }

    /// Who asked for the action that this reader is running.
    pub fn requester_of(&self, entry: EntryId) -> Result<Name, Denial> {
        Ok(self.running(entry)?.requester.clone())
    }

    /// When a hub redeemed this reader's action, unless it has reported the outcome.
    pub fn running_since(&self, entry: EntryId) -> Option<Time> {
        let hubs = self.state.identities.values().filter(|identity| identity.kind == Kind::Hub);
        let mut runs = hubs.filter_map(|hub| hub.runs.since(entry, self.now));
        runs.find(|(running, _)| running.requester == self.name).map(|(_, since)| since)
    }

    pub fn require_kind(&self, wanted: Kind) -> Result<(), Denial> {
        match self.state.identity(&self.name)?.kind {
            kind if kind == wanted => Ok(()),
            kind => Err(Denial::WrongKind { identity: self.name.clone(), kind }),
        }
    }

    /// An ended delegation still shows what was spent under it, and nothing as spendable.
    pub fn budget(&self, under: &Under) -> Result<BudgetView, Denial> {
        let basis = self.state.basis(&self.name, under)?;
        let (chain, has_ended) =
            (self.state.links(&basis)?, self.state.chain(&basis, self.now).is_err());
        let own = chain.delegations.first().map_or(&chain.scope.ledger, |link| &link.ledger);
        let limited =
            chain.ledgers().flat_map(|(_, ledger)| ledger.limits().map(|limit| &limit.unit));
        let energy = Name::ENERGY;
        let balance = |unit: &Name| {
            let tightest =
                chain.ledgers().filter_map(|(_, ledger)| ledger.available(unit, self.now)).min();
            (
                unit.clone(),
                own.balance(
                    unit,
                    if has_ended { Some(Default::default()) } else { tightest },
                    self.now,
                ),
            )
        };
        let units = limited.chain(own.units()).chain([&energy]).map(balance).collect();
        Ok(BudgetView {
            scope: basis.scope,
            delegation: chain.delegations.first().map(|link| (link.id, link.entry)),
            units,
        })
    }

    /// What has been spent against each total of the caller's own link.
    pub fn totals_used(&self, under: &Under) -> Result<crate::Cost, Denial> {
        let chain = self.state.links(&self.state.basis(&self.name, under)?)?;
        Ok(chain.ledgers().next().map(|(_, ledger)| ledger.totals_used()).unwrap_or_default())
    }

    /// A scope's owner sees all, since it chooses whom to delegate to. Others see those they meet.
    pub fn identities(&self) -> Vec<IdentityView> {
        let owns_a_scope = self.state.scopes.values().any(|scope| scope.owner == self.name);
        let visible = self.state.delegations.values().filter(|link| self.sees_delegation(link));
        let met: BTreeSet<_> =
            visible.flat_map(|link| [&link.issuer, &link.holder]).chain([&self.name]).collect();
        let mut views: Vec<_> =
            (self.state.identities.iter().filter(|(name, _)| owns_a_scope || met.contains(name)))
                .map(|(name, found)| IdentityView {
                    name: name.clone(),
                    kind: found.kind,
                    status: found.status,
                    key: found.key,
                    history: found.history.clone(),
                })
                .collect();
        views.sort_by_key(|view| view.history.first().copied());
        views
    }

    /// `None` if there is no such identity, and `Some(None)` if it is not active.
    pub fn key(&self, identity: &Name) -> Option<Option<PublicKey>> {
        let found = self.state.identities.get(identity)?;
        Some((found.status == Status::Active).then_some(found.key))
    }

    pub fn scopes(&self) -> Vec<ScopeView> {
        let mut views: Vec<_> = (self.scopes.iter().filter_map(|name| self.state.scopes.get(name)))
            .map(|scope| ScopeView {
                name: scope.name.clone(),
                entry: scope.entry,
                parent: scope.parent.clone(),
                owner: scope.owner.clone(),
                policy: scope.policy.as_ref().map(|(entry, _)| *entry),
                budget: scope.ledger.limits().cloned().collect(),
                denials_a_minute: scope.denials_a_minute,
            })
            .collect();
        views.sort_by_key(|view| view.entry);
        views
    }

    /// `None` if the scope has no policy of its own.
    pub fn policy(&self, name: &Name) -> Result<Option<PolicyView>, Denial> {
        let scope = self.state.scopes.get(name).filter(|_| self.scopes.contains(name));
        let policy =
            scope.ok_or_else(|| Denial::UnknownScope { name: name.clone() })?.policy.as_ref();
        Ok(policy
            .map(|(entry, policy)| PolicyView { entry: *entry, policy: policy.text().clone() }))
    }

    pub fn delegations(&self, holder: Option<&Name>, prefix: Option<&str>) -> Vec<DelegationView> {
        let state = self.state;
        let is_asked_for = |link: &&Delegation| {
            holder.is_none_or(|holder| *holder == link.holder)
                && prefix.is_none_or(|prefix| link.id.to_string().starts_with(prefix))
        };
        (state.delegations.values().filter(is_asked_for).filter(|link| self.sees_delegation(link)))
            .map(|link| DelegationView {
                id: link.id,
                entry: link.entry,
                issuer: link.issuer.clone(),
                holder: link.holder.clone(),
                scope: link.scope.clone(),
                parent: link.parent,
                until: state.delegations_from(Some(link.entry)).filter_map(|link| link.until).min(),
                has_policy: link.policy.is_some(),
                budget: link.ledger.limits().cloned().collect(),
                mission: link.mission,
                depth: link.depth,
                replicas: link.replicas,
                fault: state
                    .chain(&link.basis(), self.now)
                    .and_then(|_| state.active(&link.holder))
                    .err(),
            })
            .collect()
    }

    pub fn missions(&self) -> Vec<MissionView> {
        self.missions_in(..).collect()
    }

    /// Newest first.
    pub fn missions_before(&self, before: EntryId, most: usize) -> Vec<MissionView> {
        self.missions_in(..before).rev().take(most).collect()
    }

    fn missions_in(
        &self,
        range: impl std::ops::RangeBounds<EntryId>,
    ) -> impl DoubleEndedIterator<Item = MissionView> {
        (self
            .state
            .missions
            .range(range)
            .filter(|(_, mission)| self.scopes.contains(&mission.scope)))
        .map(|(entry, mission)| MissionView {
            entry: *entry,
            scope: mission.scope.clone(),
            creator: mission.creator.clone(),
            name: mission.name.clone(),
            goal: mission.goal.clone(),
            workspace: mission.workspace.clone(),
            stage: mission.stage,
        })
    }

    pub fn waivers(&self) -> Vec<WaiverText> {
        let visible = self.state.waivers_in_force(self.now).filter(|scoped| {
            self.scopes.contains(&scoped.scope) || scoped.waiver.text.by == self.name
        });
        visible.map(|scoped| scoped.waiver.text.clone()).collect()
    }

    pub fn pending(&self) -> impl Iterator<Item = PendingView> {
        (self.state.pending.iter().filter(|(_, pending)| self.sees_pending(pending))).map(
            |(entry, pending)| PendingView {
                entry: *entry,
                requester: pending.requester.clone(),
                executor: pending.executor.clone(),
                approved_by: pending.approvals.iter().map(|given| given.by.clone()).collect(),
                granted: pending.granted,
                until: pending.until,
            },
        )
    }

    /// How many of [`Self::pending`] wait for approval.
    pub fn open_holds(&self) -> usize {
        let holds = self.state.pending.values().filter(|pending| !pending.granted);
        holds.filter(|pending| self.is_owner || self.sees_pending(pending)).count()
    }

    /// Whether one of [`Self::pending`] is part of this mission.
    pub fn has_pending(&self, mission: EntryId) -> bool {
        let is_its = |it: &Pending| it.basis.mission == Some(mission) && self.sees_pending(it);
        self.state.resting.contains_key(&mission) && self.state.pending.values().rev().any(is_its)
    }

    fn rules_over(&self, chain: &Chain) -> Rules {
        Rules { waivers: self.state.waivers_over(chain, self.now), ..chain.rules() }
    }

    fn running(&self, entry: EntryId) -> Result<&Running, Denial> {
        let runs = &self.state.identity(&self.name)?.runs;
        runs.get(entry, self.now).ok_or(Denial::NotRunning { entry })
    }

    pub(super) fn sees_delegation(&self, link: &Delegation) -> bool {
        self.scopes.contains(&link.scope) || link.holder == self.name || link.issuer == self.name
    }

    pub(super) fn sees_pending(&self, pending: &Pending) -> bool {
        self.scopes.contains(&pending.basis.scope)
            || pending.requester == self.name
            || pending.executor.as_ref() == Some(&self.name)
            || pending.needs.iter().any(|need| need.approvers.contains(&self.name))
    }
}
