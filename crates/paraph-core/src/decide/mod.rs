//! `decide`: the one judge of every request, for the kernel and for the auditor alike.

mod action;
mod authority;
mod erasure;
mod hold;
mod identity;
mod mission;

use crate::state::{Basis, Identity};
use crate::{
    Action, Authenticated, Body, Denial, EntryId, Event, FORMAT, Header, Kind, Leaf, Malformed,
    Name, Op, Origin, State, Status, Time, Under, limits,
};

pub enum Input<'a> {
    Request(&'a Authenticated),
    /// The hold or grant that is due first.
    Expiry,
    /// How many of an identity's denials were [`Ruling::Counted`].
    Denials {
        identity: &'a Name,
        count: u64,
    },
}

#[derive(Debug, PartialEq, Eq)]
#[must_use]
#[expect(clippy::large_enum_variant, reason = "nearly every ruling is the large one")]
pub enum Ruling {
    /// The entry to append.
    Entry(Leaf),
    /// The same action is already held, or granted to its hub, in that entry.
    Join(EntryId),
    /// The idempotency key, or the mission's name, was settled by that entry.
    Repeat(EntryId),
    /// These very bytes were decided in that entry.
    Duplicate(EntryId),
    /// Denied, past the identity's entries for this minute.
    Counted(Denial),
    Refused(Refusal),
}

/// Not a decision at all, so it leaves no entry.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// Whatever the cause: they must all look alike.
    #[error("the request is not signed, at about this time, by a current key of this log")]
    Unauthenticated,
    #[error(transparent)]
    Malformed(Malformed),
    #[error("an expiry is due before anything else, and only then")]
    OutOfTurn,
}

/// Neither does I/O, reads a clock or draws randomness.
pub fn decide(state: &State, input: &Input, now: Time) -> Ruling {
    let due = state.due.first().filter(|(until, _)| *until <= now).map(|(_, entry)| *entry);
    let mut case = Case::new(state, now);
    match (input, due) {
        _ if now < state.time => Ruling::Refused(Refusal::OutOfTurn),
        (Input::Request(request), None) => case.request(request),
        (Input::Expiry, Some(entry)) => match case.expire(entry) {
            Some(event) => Ruling::Entry(Leaf { event, ..case.leaf }),
            None => Ruling::Refused(Refusal::OutOfTurn),
        },
        (Input::Denials { identity, count }, None) if state.identities.contains_key(identity) => {
            Ruling::Entry(Leaf {
                event: Event::Denials { identity: (*identity).clone(), count: *count },
                ..case.leaf
            })
        }
        _ => Ruling::Refused(Refusal::OutOfTurn),
    }
}

/// What `caller` would be told if it asked for this action now, as if for the first time.
pub fn rehearse(state: &State, caller: &Name, action: &Action, under: &Under, now: Time) -> Event {
    let mut case = Case::new(state, now);
    let size = serde_json::to_vec(action).map_or(0, |bytes| bytes.len());
    let event = state
        .acting(caller)
        .and_then(|identity| case.rehearse(Caller { name: caller, identity }, action, under, size));
    event.unwrap_or_else(Event::Deny)
}

/// One input under judgement. Its leaf is filled in as facts become known, so that a denial too
/// says what the request rested on.
struct Case<'a> {
    state: &'a State,
    now: Time,
    leaf: Leaf,
}

#[derive(Clone, Copy)]
struct Caller<'a> {
    name: &'a Name,
    identity: &'a Identity,
}

/// A request's end short of an accepted entry.
enum Stop {
    Deny(Denial),
    Join(EntryId),
    Repeat(EntryId),
}

impl<'a> Case<'a> {
    fn new(state: &'a State, now: Time) -> Self {
        let (entry, event) = (state.next, Event::Done);
        let leaf = Leaf {
            v: FORMAT,
            entry,
            time: now,
            event,
            request: None,
            scope: None,
            delegation: None,
            mission: None,
            about: None,
            once: None,
        };
        Self { state, now, leaf }
    }

    fn request(mut self, request: &Authenticated) -> Ruling {
        let (state, header) = (self.state, request.header());
        let earlier = match header.op {
            Op::Delegate => state.presented.get(&header.id(&state.origin)).copied(),
            _ => state.nonces.get(header).filter(|_| header.is_timely(self.now)),
        };
        if let Some(entry) = earlier {
            return Ruling::Duplicate(entry);
        }
        self.leaf.request = Some(header.clone());
        let Some(identity) =
            state.identities.get(&header.identity).filter(|_| state.recognises(header, self.now))
        else {
            return self.genesis(request);
        };
        let body = match request.body() {
            Err(malformed) => return Ruling::Refused(Refusal::Malformed(malformed.clone())),
            Ok(Body::Genesis(_) | Body::Query(_)) => {
                return malformed("this operation cannot add an entry");
            }
            Ok(body) => body,
        };
        // Those two may be signed by someone who cannot yet read the log.
        if identity.kind == Kind::Human
            && header.seen.is_none()
            && !matches!(header.op, Op::Delegate | Op::Join)
        {
            return malformed("a human's request must name the newest checkpoint they saw");
        }
        match self.operate(
            Caller { name: &header.identity, identity },
            header,
            body,
            request.bytes().len(),
        ) {
            Ok(event) => Ruling::Entry(Leaf { event, ..self.leaf }),
            Err(Stop::Join(entry)) => Ruling::Join(entry),
            Err(Stop::Repeat(entry)) => Ruling::Repeat(entry),
            Err(Stop::Deny(denial)) if self.is_flooding(identity) => Ruling::Counted(denial),
            Err(Stop::Deny(denial)) => {
                Ruling::Entry(Leaf { event: Event::Deny(denial), ..self.leaf })
            }
        }
    }

    /// The one request from an unknown identity that is heard: the origin names its key.
    fn genesis(mut self, request: &Authenticated) -> Ruling {
        let header = request.header();
        match request.body() {
            Ok(Body::Genesis(genesis))
                if self.leaf.entry == EntryId(0)
                    && header.is_timely(self.now)
                    && Origin::new(&header.key, &genesis.log_key) == self.state.origin
                    && [header.key, genesis.log_key]
                        .iter()
                        .chain(&genesis.reader)
                        .all(|key| key.is_strong()) =>
            {
                self.leaf.scope = Some(Name::DEFAULT);
                Ruling::Entry(self.leaf)
            }
            _ => Ruling::Refused(Refusal::Unauthenticated),
        }
    }

    fn operate(
        &mut self,
        caller: Caller,
        header: &Header,
        body: &Body,
        size: usize,
    ) -> Result<Event, Stop> {
        match header.op {
            Op::Join if caller.identity.status == Status::Invited => {}
            Op::Delegate => self.state.active(caller.name).map(drop)?,
            _ => self.state.acting(caller.name).map(drop)?,
        }
        match body {
            Body::Act(act) => return self.act(caller, act, size),
            Body::Redeem(redeem) => return Ok(self.redeem(caller, redeem)?),
            Body::Approve(approve) => return Ok(self.approve(caller, header, approve)?),
            Body::Reject(reject) => return Ok(self.reject(caller, reject)?),
            Body::Record(record) => return Ok(self.record(caller, record, size)?),
            Body::Report(report) => self.report(caller, report)?,
            Body::Erase(erase) => self.erase(caller, erase)?,
            Body::Enrol(enrol) => self.enrol(caller, enrol)?,
            Body::Invite(invite) => self.invite(caller, invite)?,
            Body::Join(rotate) => self.join(caller, rotate)?,
            Body::Rotate(rotate) => {
                self.take_key(caller.name, &rotate.key, &rotate.proof, rotate.reader)?
            }
            Body::AddPasskey(add) => self.add_passkey(caller, add)?,
            Body::Freeze(named) => self.set_status(caller, &named.name, Status::Frozen)?,
            Body::Unfreeze(named) => self.set_status(caller, &named.name, Status::Active)?,
            Body::Retire(named) => self.set_status(caller, &named.name, Status::Retired)?,
            Body::AddScope(add) => self.add_scope(caller, add)?,
            Body::SetScope(set) => self.set_scope(caller, set)?,
            Body::ApplyPolicy(apply) => self.apply_policy(caller, apply)?,
            Body::Delegate(delegate) => self.delegate(caller, header, delegate)?,
            Body::Revoke(revoke) => self.revoke(caller, *revoke)?,
            Body::CreateMission(create) => self.create_mission(caller, create)?,
            Body::MoveMission(step) => self.move_mission(caller, step)?,
            Body::Genesis(_) | Body::Query(_) => {
                return Err(Denial::Reserved { identity: Name::OWNER }.into());
            }
        }
        Ok(Event::Done)
    }

    fn rest_on(&mut self, basis: &Basis) {
        let is_of_scope = |mission: &EntryId| self.state.mission(*mission, &basis.scope).is_ok();
        self.leaf.mission = basis.mission.filter(is_of_scope);
        (self.leaf.scope, self.leaf.delegation) = (Some(basis.scope.clone()), basis.delegation);
    }

    fn basis(&mut self, caller: Caller, under: &Under) -> Result<Basis, Denial> {
        self.state.basis(caller.name, under).inspect(|basis| self.rest_on(basis))
    }

    fn is_flooding(&self, identity: &Identity) -> bool {
        let scope = self.state.scopes.get(self.leaf.scope.as_ref().unwrap_or(&Name::DEFAULT));
        identity.denials.count(self.now)
            >= scope.map_or(limits::DENIALS_A_MINUTE, |scope| scope.denials_a_minute)
    }
}

impl From<Denial> for Stop {
    fn from(denial: Denial) -> Self {
        Self::Deny(denial)
    }
}

fn malformed(why: &str) -> Ruling {
    Ruling::Refused(Refusal::Malformed(Malformed(why.to_owned())))
}

fn require(holds: bool, otherwise: impl FnOnce() -> Denial) -> Result<(), Denial> {
    if holds { Ok(()) } else { Err(otherwise()) }
}

fn require_kind(name: &Name, identity: &Identity, kinds: &[Kind]) -> Result<(), Denial> {
    require(kinds.contains(&identity.kind), || Denial::WrongKind {
        identity: name.clone(),
        kind: identity.kind,
    })
}
