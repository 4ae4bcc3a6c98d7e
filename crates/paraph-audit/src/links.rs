//! Checks that a receipt's entries lead from the owner's first key to the outcome, so that the log
//! key alone cannot make one up. Whether a policy was applied rightly is for the audit to say.

use std::collections::{BTreeMap, BTreeSet};

use paraph_core::{
    AddPasskey, Body, Delegate, Entry, EntryId, Event, Grade, Header, Kind, Leaf, Name, Origin,
    PublicKey, Story,
};

use crate::Flaw;

/// What the entries read so far establish.
struct Known<'a> {
    origin: &'a Origin,
    identities: BTreeMap<&'a Name, (Kind, PublicKey)>,
    passkeys: Vec<(&'a Name, &'a AddPasskey)>,
    /// Each scope's owner and parent.
    scopes: BTreeMap<&'a Name, (&'a Name, Option<&'a Name>)>,
    delegations: BTreeMap<EntryId, (&'a Leaf, &'a Header, &'a Delegate)>,
    waivers: BTreeSet<EntryId>,
}

/// Where an action's story stands.
#[derive(Clone, Copy, PartialEq)]
enum Turn<'a> {
    Held,
    Granted,
    RedeemedBy(&'a Name),
    Over,
}

pub(crate) fn check(
    origin: &Origin,
    entries: &[Entry],
    story: &Story,
) -> Result<(), (EntryId, Flaw)> {
    let mut known = Known {
        origin,
        identities: BTreeMap::new(),
        passkeys: vec![],
        scopes: BTreeMap::new(),
        delegations: BTreeMap::new(),
        waivers: BTreeSet::new(),
    };
    for entry in entries {
        known.admit(entry).map_err(|flaw| (entry.id(), flaw))?;
    }
    let first = &story.first;
    let mut turn = match (&first.leaf.event, first.leaf.signer()) {
        (Event::Hold(_), _) => Turn::Held,
        (Event::Allow(allowed), _) if allowed.executor.is_some() => Turn::Granted,
        (Event::Allow(_), Some(signer)) => Turn::RedeemedBy(signer),
        _ => Turn::Over,
    };
    let mut approvers = vec![];
    for entry in story.rest.iter().filter(|entry| !entry.leaf.is_denial()) {
        turn =
            known.follow(first, entry, turn, &mut approvers).map_err(|flaw| (entry.id(), flaw))?;
    }
    Ok(())
}

impl<'a> Known<'a> {
    fn admit(&mut self, entry: &'a Entry) -> Result<(), Flaw> {
        let leaf = &entry.leaf;
        let Some(header) = &leaf.request else {
            return require(
                matches!(leaf.event, Event::Expire { .. } | Event::Denials { .. }),
                || Flaw::Signature,
            );
        };
        let signer = &header.identity;
        if entry.id() == EntryId(0) {
            self.identities.insert(signer, (Kind::Human, header.key));
            self.scopes.insert(&DEFAULT, (signer, None));
            return Ok(());
        }
        let kind = self
            .identities
            .get(signer)
            .filter(|(_, key)| match header.passkey {
                Some(_) => {
                    self.passkeys.iter().any(|(holder, it)| *holder == signer && it.fits(header))
                }
                None => *key == header.key,
            })
            .ok_or_else(|| Flaw::OtherKey(signer.clone()))?
            .0;
        require(header.is_timely(leaf.time), || Flaw::OutOfTurn)?;
        let no_right = || Flaw::NoRight(signer.clone());
        if let Some(waiver) = leaf.waivers().iter().find(|waiver| !self.waivers.contains(waiver)) {
            return Err(Flaw::Link(*waiver));
        }
        let Some(body) = &entry.body else {
            // The action is erased. Who asked, and on what authority, is still there.
            return match leaf.event {
                Event::Deny(_) => Ok(()),
                Event::Redeem { .. } => require(leaf.about.is_some(), || Flaw::OutOfTurn),
                Event::Allow(_) | Event::Hold(_) | Event::Observe { .. } => {
                    self.check_chain(signer, leaf)
                }
                _ => Err(Flaw::OutOfTurn),
            };
        };
        match (&leaf.event, body) {
            (Event::Deny(_), _) => {}
            (Event::Done, Body::Erase(_)) => require(self.governs(signer, &DEFAULT), no_right)?,
            (Event::Done, Body::Enrol(enrol)) => {
                self.enrol(signer, &enrol.name, enrol.kind, enrol.key)?
            }
            (Event::Done, Body::Invite(invite)) => {
                self.enrol(signer, &invite.name, invite.kind, invite.key)?
            }
            (Event::Done, Body::Join(rotate) | Body::Rotate(rotate)) => {
                require(
                    rotate.key.verifies(
                        self.origin.enrolment(signer, &rotate.key).as_bytes(),
                        &rotate.proof,
                    ),
                    || Flaw::Signature,
                )?;
                self.identities.insert(signer, (kind, rotate.key));
                self.passkeys.retain(|(holder, _)| !rotate.compromised || *holder != signer);
            }
            (Event::Done, Body::AddPasskey(add)) => {
                require(kind == Kind::Human, no_right)?;
                self.passkeys.push((signer, add));
            }
            (Event::Done, Body::AddScope(add)) => {
                require(
                    self.governs(signer, &add.parent) && !self.scopes.contains_key(&add.name),
                    no_right,
                )?;
                self.scopes.insert(&add.name, (&add.owner, Some(&add.parent)));
            }
            (Event::Done, Body::Delegate(delegate)) => self.delegate(leaf, header, delegate)?,
            (Event::Allow(_) | Event::Hold(_), Body::Act(act)) => {
                let link = leaf.delegation.and_then(|entry| self.delegations.get(&entry));
                let is_as_asked =
                    act.under.delegation.is_none_or(|id| {
                        link.is_some_and(|(_, header, _)| header.id(self.origin) == id)
                    }) && act.under.mission.is_none_or(|mission| leaf.mission == Some(mission))
                        && act.action.executor.as_ref().map(|executor| &executor.hub)
                            == leaf.executor();
                require(is_as_asked, || Flaw::OutOfTurn)?;
                self.check_chain(signer, leaf)?;
            }
            (Event::Record { .. }, Body::Record(record)) if record.rests_on_nothing() => {}
            (Event::Record { .. }, Body::Record(_))
            | (Event::Observe { .. }, Body::Act(_))
            | (Event::Done, Body::CreateMission(_) | Body::MoveMission(_)) => {
                self.check_chain(signer, leaf)?
            }
            (Event::Approve { .. }, Body::Approve(approve)) => {
                require(
                    kind == Kind::Human || (kind == Kind::Service && approve.waive.is_none()),
                    no_right,
                )?;
                self.waivers.extend(approve.waive.as_ref().map(|_| entry.id()));
            }
            (Event::Reject { .. }, Body::Reject(_))
            | (Event::Redeem { .. }, Body::Act(_) | Body::Redeem(_))
            | (Event::Done, Body::Report(_)) => {
                require(leaf.about.is_some(), || Flaw::OutOfTurn)?;
            }
            (Event::Done, Body::ApplyPolicy(apply)) => {
                require(self.governs(signer, &apply.scope), no_right)?
            }
            (Event::Done, Body::SetScope(set)) => {
                require(self.governs(signer, &set.name), no_right)?
            }
            // Their targets are not in a receipt, so the right to these is the audit's to check.
            (
                Event::Done,
                Body::Freeze(_) | Body::Unfreeze(_) | Body::Retire(_) | Body::Revoke(_),
            ) => {}
            _ => return Err(Flaw::OutOfTurn),
        }
        Ok(())
    }

    fn enrol(
        &mut self,
        signer: &Name,
        name: &'a Name,
        kind: Kind,
        key: PublicKey,
    ) -> Result<(), Flaw> {
        require(self.governs(signer, &Name::DEFAULT), || Flaw::NoRight(signer.clone()))?;
        self.identities.insert(name, (kind, key));
        Ok(())
    }

    fn delegate(
        &mut self,
        leaf: &'a Leaf,
        header: &'a Header,
        delegate: &'a Delegate,
    ) -> Result<(), Flaw> {
        let no_right = || Flaw::NoRight(header.identity.clone());
        self.check_chain(&header.identity, leaf)?;
        let parent = leaf.delegation.and_then(|entry| self.delegations.get(&entry));
        let fits = delegate.parent == parent.map(|(_, header, _)| header.id(self.origin))
            && parent.is_none_or(|(_, _, parent)| delegate.depth < parent.depth)
            && delegate.mission.is_none_or(|mission| leaf.mission == Some(mission))
            && match (&delegate.scope, parent.is_some() || delegate.mission.is_some()) {
                (None, true) => true,
                (scope, _) => leaf.scope.as_ref() == Some(scope.as_ref().unwrap_or(&DEFAULT)),
            };
        require(fits, no_right)?;
        if let Some(key) = delegate.key.filter(|_| !self.identities.contains_key(&delegate.to)) {
            require(key.is_named(&delegate.to), no_right)?;
            self.identities.insert(&delegate.to, (Kind::Agent, key));
        }
        self.delegations.insert(leaf.entry, (leaf, header, delegate));
        Ok(())
    }

    /// That `who` held the leaf's delegation, with every link in date, or else governs its scope.
    fn check_chain(&self, who: &Name, leaf: &Leaf) -> Result<(), Flaw> {
        let (mut holder, mut next) = (who, leaf.delegation);
        while let Some(entry) = next {
            let (link, header, delegate) = self.delegations.get(&entry).ok_or(Flaw::Link(entry))?;
            let fits = delegate.to == *holder
                && link.scope == leaf.scope
                && link.mission.is_none_or(|mission| leaf.mission == Some(mission))
                && delegate.from.is_none_or(|from| from <= leaf.time)
                && delegate.until.is_none_or(|until| leaf.time < until);
            require(fits, || Flaw::Link(entry))?;
            (holder, next) = (&header.identity, link.delegation);
        }
        require(leaf.scope.as_ref().is_some_and(|scope| self.governs(holder, scope)), || {
            Flaw::NoRight(who.clone())
        })
    }

    fn governs(&self, who: &Name, scope: &Name) -> bool {
        std::iter::successors(self.scopes.get(scope), |(_, parent)| self.scopes.get((*parent)?))
            .any(|(owner, _)| *owner == who)
    }

    fn follow<'s>(
        &self,
        first: &'s Entry,
        entry: &'s Entry,
        turn: Turn<'s>,
        approvers: &mut Vec<(&'s Name, Option<Grade>)>,
    ) -> Result<Turn<'s>, Flaw> {
        let (leaf, needs) = (&entry.leaf, first.leaf.needs());
        let misfit = || Flaw::Link(first.id());
        let (Some(signer), body, Some(asked)) = (leaf.signer(), &entry.body, &first.leaf.request)
        else {
            return require(matches!(turn, Turn::Held | Turn::Granted), || Flaw::OutOfTurn)
                .map(|()| Turn::Over);
        };
        let may_answer = |hold, action| {
            require(hold == first.id() && action == asked.body, misfit)?;
            require(
                *signer != asked.identity
                    && needs.iter().any(|need| need.approvers.contains(signer)),
                || Flaw::NoRight(signer.clone()),
            )
        };
        match (turn, &leaf.event, body) {
            (Turn::Held, Event::Approve { released }, Some(Body::Approve(approve))) => {
                may_answer(approve.hold, approve.action)?;
                approvers.push((signer, leaf.request.as_ref().and_then(Header::grade)));
                let is_met = needs.iter().all(|need| need.is_met(approvers));
                require(is_met || !released, || Flaw::OutOfTurn)?;
                Ok(if *released { Turn::Granted } else { Turn::Held })
            }
            (Turn::Held | Turn::Granted, _, Some(Body::Reject(reject))) => {
                may_answer(reject.hold, reject.action).map(|()| Turn::Over)
            }
            (Turn::Granted, Event::Redeem { .. }, _) => {
                let names_it =
                    !matches!(body, Some(Body::Redeem(redeem)) if redeem.grant != first.id());
                require(
                    names_it
                        && entry
                            .action()
                            .zip(first.action())
                            .is_none_or(|(spent, asked)| spent == asked)
                        && leaf.delegation == first.leaf.delegation,
                    misfit,
                )?;
                require(signer == first.leaf.executor().unwrap_or(&asked.identity), || {
                    Flaw::NoRight(signer.clone())
                })?;
                self.check_chain(&asked.identity, leaf).map(|()| Turn::RedeemedBy(signer))
            }
            (Turn::RedeemedBy(redeemer), _, Some(Body::Report(report))) => {
                require(report.entry == first.id(), misfit)?;
                require(signer == redeemer, || Flaw::NoRight(signer.clone())).map(|()| Turn::Over)
            }
            _ => Err(Flaw::OutOfTurn),
        }
    }
}

static DEFAULT: Name = Name::DEFAULT;

fn require(holds: bool, otherwise: impl FnOnce() -> Flaw) -> Result<(), Flaw> {
    if holds { Ok(()) } else { Err(otherwise()) }
}
