//! `apply`: what an entry does to the state. It trusts the entry; `decide` is what judges.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use roaring::RoaringTreemap;

use super::{
    Approval, Basis, Delegation, Identity, Mission, Pending, Running, Scope, ScopedWaiver, State,
};
use crate::budget::Ledger;
use crate::{
    Body, Cost, Delegate, EntryId, Event, Header, Kind, Leaf, Limit, MissionStage, Name, Op,
    PublicKey, RecordKind, Revoke, Status, Time, Waive, WaiverText, limits,
};

/// An entry that `decide` could not have made from this state. The state is then of no further use.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("it does not follow from the entries before it")]
pub struct Inapplicable;

/// `body` is needed where [`Leaf::apply_reads_body`], unless it was an action's and is erased.
pub fn apply(state: &mut State, leaf: &Leaf, body: Option<&Body>) -> Result<(), Inapplicable> {
    if leaf.entry != state.next || leaf.time < state.time {
        return Err(Inapplicable);
    }
    (state.next, state.time) = (leaf.entry.next(), leaf.time);
    match (&leaf.request, &leaf.event) {
        (Some(header), _) => state.apply_request(leaf, header, body),
        (None, Event::Expire { fee, .. }) => {
            leaf.about.and_then(|about| state.abandon(about, *fee))
        }
        (None, Event::Denials { .. }) => Some(()),
        (None, _) => None,
    }
    .ok_or(Inapplicable)
}

impl State {
    fn apply_request(&mut self, leaf: &Leaf, header: &Header, body: Option<&Body>) -> Option<()> {
        let (entry, now, signer) = (leaf.entry, leaf.time, &header.identity);
        if header.op == Op::Delegate {
            self.presented.insert(header.id(&self.origin), entry);
        } else {
            self.nonces.insert(header, entry, now);
        }
        if header.passkey.is_some() {
            self.note_use(header);
        }
        if let Some(once) = leaf.once {
            self.identities.get_mut(signer)?.idempotency.insert(once, leaf);
        }
        let basis = || {
            Some(Basis {
                scope: leaf.scope.clone()?,
                delegation: leaf.delegation,
                mission: leaf.mission,
            })
        };
        let pending = |cost: &Cost, until| {
            Some(Pending {
                requester: signer.clone(),
                basis: basis()?,
                cost: cost.clone(),
                needs: leaf.needs().to_vec(),
                approvals: vec![],
                granted: leaf.needs().is_empty(),
                until,
                body: header.body,
                fingerprint: body.and_then(Body::action).map(|action| action.fingerprint()),
                executor: leaf.executor().cloned(),
                withdrawn: None,
            })
        };
        match (&leaf.event, body) {
            (Event::Deny(_), _) => {
                let identity = self.identities.get_mut(signer)?;
                identity.denials.add(now);
                identity.last_denial = entry;
            }
            (Event::Allow(allowed), _) if allowed.executor.is_none() => {
                self.start(entry, signer, signer.clone(), basis()?, &allowed.cost, false)?
            }
            (Event::Allow(allowed), _) => {
                self.open(entry, pending(&allowed.cost, self.grant_ends(leaf.delegation))?)?
            }
            (Event::Hold(held), _) => self.open(entry, pending(&held.cost, held.until)?)?,
            (Event::Approve { released }, Some(Body::Approve(approve))) => {
                let pending = self.pending.get_mut(&approve.hold)?;
                let (by, key, grade) = (signer.clone(), header.key, header.grade());
                pending.approvals.push(Approval { by, entry, key, grade });
                pending.granted = *released;
                if *released {
                    self.reschedule(approve.hold, self.grant_ends(leaf.delegation))?;
                }
                if let Some(waive) = &approve.waive {
                    self.waive(entry, header, approve.hold, waive)?;
                }
            }
            (Event::Reject { fee }, _) => self.abandon(leaf.about?, *fee)?,
            (Event::Redeem { .. }, _) => {
                let pending = self.close(leaf.about?)?;
                self.start(
                    leaf.about?,
                    signer,
                    pending.requester,
                    pending.basis,
                    &pending.cost,
                    pending.executor.is_some(),
                )?;
                self.add_evidence(leaf.mission, entry);
            }
            (Event::Observe { cost, .. }, _) => {
                self.book(&basis()?, |ledger| ledger.spend(cost, now))
            }
            (Event::Record { .. }, _) if leaf.scope.is_none() => {
                self.identities.get_mut(signer)?.signals.add(now)
            }
            (Event::Record { cost }, Some(Body::Record(record))) => {
                self.book(&basis()?, |ledger| ledger.spend(cost, now));
                self.add_evidence(leaf.mission, entry);
                if record.kind == RecordKind::Retrieval {
                    match leaf.mission {
                        Some(mission) => &mut self.missions.get_mut(&mission)?.retrievals,
                        None => &mut self.scopes.get_mut(leaf.scope.as_ref()?)?.retrievals,
                    }
                    .insert(entry.0);
                }
            }
            (Event::Done, _) if header.op == Op::Report => {
                self.identities.get_mut(signer)?.runs.remove(leaf.about?);
                self.add_evidence(leaf.mission, entry);
            }
            (Event::Done, Some(body)) => self.carry_out(leaf, header, body)?,
            _ => return None,
        }
        Some(())
    }

    /// Everything that changes who may do what.
    fn carry_out(&mut self, leaf: &Leaf, header: &Header, body: &Body) -> Option<()> {
        let (entry, signer) = (leaf.entry, &header.identity);
        match body {
            Body::Genesis(genesis) => {
                self.keys.insert(genesis.log_key);
                self.enrol(signer, Kind::Human, header.key, genesis.reader, leaf)?;
                self.add_scope(&Name::DEFAULT, None, signer, &[], entry)?;
            }
            Body::Enrol(enrol) => {
                self.enrol(&enrol.name, enrol.kind, enrol.key, enrol.reader, leaf)?;
            }
            Body::Invite(invite) => {
                let invited = self.enrol(&invite.name, invite.kind, invite.key, None, leaf)?;
                (invited.status, invited.invite_until) = (Status::Invited, leaf.time + invite.ttl);
            }
            Body::Join(rotate) | Body::Rotate(rotate) => {
                let kind = self.identities.get(signer)?.kind;
                let identity = self.enrol(signer, kind, rotate.key, rotate.reader, leaf)?;
                if rotate.compromised {
                    identity.trusted_from = entry;
                    self.revoke_passkeys(entry, |known| known.holder == *signer);
                    self.withdraw_unfounded();
                }
            }
            Body::AddPasskey(add) => self.add_passkey(entry, signer, add),
            // The state never depended on what is erased.
            Body::Erase(_) => {}
            Body::Freeze(named) => self.set_status(&named.name, Status::Frozen)?,
            Body::Unfreeze(named) => self.set_status(&named.name, Status::Active)?,
            Body::Retire(named) => self.set_status(&named.name, Status::Retired)?,
            Body::AddScope(add) => {
                self.add_scope(&add.name, Some(&add.parent), &add.owner, &add.budget, entry)?
            }
            Body::SetScope(set) => {
                let scope = self.scopes.get_mut(&set.name)?;
                scope.ledger.set(&set.budget, &set.unlimited);
                scope.denials_a_minute = set.denials_a_minute.unwrap_or(scope.denials_a_minute);
            }
            Body::ApplyPolicy(apply) => {
                self.scopes.get_mut(&apply.scope)?.policy = Some((entry, apply.policy.clone()))
            }
            Body::Delegate(delegate) => self.delegate(leaf, header, delegate)?,
            Body::Revoke(revoke) => self.revoke(*revoke, signer, entry)?,
            Body::CreateMission(create) => {
                self.mission_names
                    .extend(create.name.clone().map(|name| ((signer.clone(), name), entry)));
                let mission = Mission {
                    scope: leaf.scope.clone()?,
                    creator: signer.clone(),
                    name: create.name.clone(),
                    goal: create.goal.clone(),
                    workspace: create.workspace.clone(),
                    stage: if create.start { MissionStage::Started } else { MissionStage::Created },
                    evidence: RoaringTreemap::new(),
                    retrievals: RoaringTreemap::new(),
                };
                self.missions.insert(entry, mission);
            }
            Body::MoveMission(step) => {
                let mission = self.missions.get_mut(&step.mission)?;
                mission.stage = step.to;
                if step.to.has_ended() {
                    (mission.evidence, mission.retrievals) = Default::default();
                    if let Some(name) = &mission.name {
                        self.mission_names.remove(&(mission.creator.clone(), name.clone()));
                    }
                    self.withdraw_below(step.mission);
                }
            }
            _ => return None,
        }
        Some(())
    }

    /// Gives an identity a key, and makes the identity if it is new.
    fn enrol(
        &mut self,
        name: &Name,
        kind: Kind,
        key: PublicKey,
        reader: Option<PublicKey>,
        leaf: &Leaf,
    ) -> Option<&mut Identity> {
        let sponsor = leaf.signer()?.clone();
        self.keys.extend([key].into_iter().chain(reader));
        let identity = self.identities.entry(name.clone()).or_insert_with(|| Identity {
            kind,
            status: Status::Active,
            key,
            reader,
            history: vec![],
            trusted_from: EntryId(0),
            sponsor,
            invite_until: Time(0),
            enrols_under: None,
            delegations: vec![],
            open_holds: 0,
            joinable: Default::default(),
            idempotency: Default::default(),
            runs: Default::default(),
            denials: Default::default(),
            last_denial: EntryId(0),
            signals: Default::default(),
        });
        (identity.kind, identity.status, identity.key, identity.reader) =
            (kind, Status::Active, key, reader);
        identity.history.push(leaf.entry);
        Some(identity)
    }

    fn set_status(&mut self, name: &Name, status: Status) -> Option<()> {
        self.identities.get_mut(name)?.status = status;
        self.withdraw_unfounded();
        Some(())
    }

    /// A parent comes first and a name once, so the scopes cannot form a loop.
    fn add_scope(
        &mut self,
        name: &Name,
        parent: Option<&Name>,
        owner: &Name,
        budget: &[Limit],
        entry: EntryId,
    ) -> Option<()> {
        let denials_a_minute = match parent {
            Some(parent) => self.scopes.get(parent)?.denials_a_minute,
            None => limits::DENIALS_A_MINUTE,
        };
        let Entry::Vacant(place) = self.scopes.entry(name.clone()) else { return None };
        place.insert(Scope {
            name: name.clone(),
            entry,
            parent: parent.cloned(),
            owner: owner.clone(),
            policy: None,
            ledger: Ledger::new(budget),
            denials_a_minute,
            retrievals: RoaringTreemap::new(),
        });
        Some(())
    }

    fn delegate(&mut self, leaf: &Leaf, header: &Header, delegate: &Delegate) -> Option<()> {
        if leaf.delegation.is_some_and(|parent| !self.delegations.contains_key(&parent)) {
            return None;
        }
        if !self.identities.contains_key(&delegate.to) {
            let fresh = self.enrol(&delegate.to, Kind::Agent, delegate.key?, None, leaf)?;
            fresh.enrols_under = delegate.replicas.map(|_| leaf.entry);
        }
        let parent = leaf.delegation.and_then(|parent| self.delegations.get_mut(&parent));
        if let Some(left) = parent.and_then(|parent| parent.replicas.as_mut()) {
            left.uses = left.uses.checked_sub(1)?;
        }
        let (held, scope) =
            (&mut self.identities.get_mut(&delegate.to)?.delegations, leaf.scope.as_ref()?);
        match held.iter_mut().find(|(name, _)| name == scope) {
            Some((_, entries)) => entries.push(leaf.entry),
            None => {
                // Most act in one scope, and `push` would make room for four.
                held.reserve_exact(1);
                held.push((scope.clone(), vec![leaf.entry]));
            }
        }
        let delegation = Delegation {
            id: header.id(&self.origin),
            entry: leaf.entry,
            issuer: header.identity.clone(),
            holder: delegate.to.clone(),
            scope: leaf.scope.clone()?,
            parent: leaf.delegation,
            from: delegate.from,
            until: delegate.until,
            policy: delegate.policy.clone(),
            ledger: Ledger::new(&delegate.budget),
            mission: leaf.mission,
            depth: delegate.depth,
            replicas: delegate.replicas,
            revoked_by: None,
        };
        self.revoked_unseen.remove(&delegation.id);
        self.delegations.insert(leaf.entry, delegation);
        Some(())
    }

    fn revoke(&mut self, revoke: Revoke, signer: &Name, by: EntryId) -> Option<()> {
        let target = match revoke {
            Revoke::Entry(entry) => entry,
            Revoke::Uses(invite) => {
                self.delegations.get_mut(&invite)?.replicas.as_mut()?.uses = 0;
                return Some(());
            }
            Revoke::Id(id) => match self.presented.get(&id) {
                Some(entry) => *entry,
                None => {
                    self.revoked_unseen.entry(id).or_default().push((signer.clone(), by));
                    return Some(());
                }
            },
        };
        match self.delegations.get_mut(&target) {
            Some(delegation) => {
                delegation.revoked_by = Some(by);
                self.withdraw_below(target);
                return Some(());
            }
            None if self.passkeys.contains_key(&target) => {
                self.revoke_passkeys(by, |known| known.entry == target)
            }
            None => drop(self.waivers.remove(&target)?),
        }
        self.withdraw_unfounded();
        Some(())
    }

    fn waive(
        &mut self,
        entry: EntryId,
        header: &Header,
        hold: EntryId,
        waive: &Waive,
    ) -> Option<()> {
        let (by, pending) = (&header.identity, self.pending.get(&hold)?);
        let rules = pending.needs.iter().filter_map(|need| need.waivable_by(by)).collect();
        let text = WaiverText {
            entry,
            by: by.clone(),
            pattern: waive.pattern.clone(),
            rules,
            until: self.time + waive.ttl,
            passkey: header.grade(),
        };
        let waiver = Arc::new(text.try_into().ok()?);
        self.waivers.insert(
            entry,
            ScopedWaiver { scope: pending.basis.scope.clone(), waiver, key: header.key },
        );
        Some(())
    }

    /// Redeems a grant. It stays charged whether or not an outcome ever follows.
    fn start(
        &mut self,
        action: EntryId,
        redeemer: &Name,
        requester: Name,
        basis: Basis,
        cost: &Cost,
        on_hub: bool,
    ) -> Option<()> {
        let now = self.time;
        self.book(&basis, |ledger| ledger.spend(cost, now));
        self.add_evidence(basis.mission, action);
        self.identities.get_mut(redeemer)?.runs.insert(
            action,
            Running { requester, basis, on_hub },
            now,
        );
        Some(())
    }

    fn add_evidence(&mut self, mission: Option<EntryId>, entry: EntryId) {
        if let Some(mission) = mission.and_then(|mission| self.missions.get_mut(&mission))
            && !mission.stage.has_ended()
        {
            mission.evidence.insert(entry.0);
        }
    }
}
