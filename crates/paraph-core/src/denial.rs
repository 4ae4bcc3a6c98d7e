//! Why a request was denied. A leaf keeps the cause and its facts; the words are free to improve.

use serde::{Deserialize, Serialize};

use crate::{Amount, EntryId, Link, Name, Printable, RuleRef, Time, limits};

/// No agent's text is kept here, since a leaf cannot be erased. An effect goes by its place, from 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Denial {
    #[error("denied by {rule}")]
    Rule { effect: usize, rule: RuleRef },
    #[error(
        "denied whatever the policy: an agent may not reach paraph's home, its hooks or its owner's commands"
    )]
    Protected { effect: usize },
    #[error("the default scope has no policy yet; its owner can run `paraph policy apply FILE`")]
    NoPolicy,
    #[error("{link} charges the argument `{}` in {unit}, and it is missing, negative or not a number", Printable(.argument))]
    Charge { link: Link, unit: Name, argument: String },
    #[error("over the budget of {link}: it costs {cost} {unit}, and {available} is available")]
    Budget { link: Link, unit: Name, cost: Amount, available: Amount },

    #[error("{identity} is frozen; the owner can run `paraph id unfreeze {identity}`")]
    Frozen { identity: Name },
    #[error("{identity} is retired")]
    Retired { identity: Name },
    #[error(
        "{identity} has not joined yet; until `paraph id join`, its invite can do nothing else"
    )]
    NotJoined { identity: Name },
    #[error("the invite of {identity} expired at {at}; ask the owner for another")]
    InviteExpired { identity: Name, at: Time },
    #[error("the invite of {identity} has no uses left; ask for another")]
    InviteSpent { identity: Name },
    #[error("{identity} is an invite, which can only enrol replicas with `paraph id join`")]
    OnlyEnrols { identity: Name },
    #[error("entry {entry} is not an invite for replicas; `paraph delegations` lists them")]
    NotInvite { entry: EntryId },
    #[error("there is no identity named {name}; `paraph id list` shows them")]
    UnknownIdentity { name: Name },
    #[error("the name {name} is taken; choose another")]
    NameTaken { name: Name },
    #[error("the name {name} does not fit: a `+` is for fresh keys, followed by the key's own tag")]
    NameReserved { name: Name },
    #[error("that key has been used in this log before, or is too weak to sign; make a new one")]
    BadKey,
    #[error("the new key has not signed its own enrolment")]
    NoPossession,
    #[error("{identity} is {status} already")]
    Unchanged { identity: Name, status: crate::Status },
    #[error("the owner cannot be frozen or retired; to replace its key, run `paraph id rotate`")]
    OwnerStays,
    #[error("only {identity} may do this")]
    Reserved { identity: Name },
    #[error("{identity} is of the kind {kind}, which cannot do this")]
    WrongKind { identity: Name, kind: crate::Kind },

    #[error("there is no scope named {name}; `paraph scope list` shows them")]
    UnknownScope { name: Name },
    #[error(
        "{identity} has no delegation there; a scope's owner can run `paraph delegate --to {identity}`"
    )]
    NoDelegation { identity: Name },
    #[error(
        "the log has no such delegation, waiver or passkey; a delegation signed offline must be presented first"
    )]
    UnknownDelegation,
    #[error("that delegation was denied when it was presented; `paraph show {entry}` tells why")]
    NeverValid { entry: EntryId },
    #[error("the delegation in entry {delegation} was given to {holder}")]
    NotHolder { delegation: EntryId, holder: Name },
    #[error("the delegation in entry {delegation} is for scope {scope}")]
    WrongScope { delegation: EntryId, scope: Name },
    #[error("the delegation in entry {delegation} was revoked by entry {by}; a new one is needed")]
    Revoked { delegation: EntryId, by: EntryId },
    #[error("the delegation in entry {delegation} expired at {at}; a new one is needed")]
    Expired { delegation: EntryId, at: Time },
    #[error("the delegation in entry {delegation} is not valid before {from}")]
    NotYetValid { delegation: EntryId, from: Time },
    #[error(
        "the delegation in entry {delegation} can be passed on {depth} more times; its issuer sets that with --depth"
    )]
    TooDeep { delegation: EntryId, depth: usize },
    #[error("{identity} is already above this link; a delegation cannot lead back up its chain")]
    Cycle { identity: Name },
    #[error("entry {by} has revoked it already")]
    AlreadyRevoked { by: EntryId },
    #[error("only its issuer, its holder or someone above them may revoke it")]
    NotAbove,

    #[error("entry {mission} is not a mission of this scope; `paraph mission list` shows them")]
    UnknownMission { mission: EntryId },
    #[error("mission {mission} is {stage}")]
    MissionStage { mission: EntryId, stage: crate::MissionStage },
    #[error("the delegation in entry {delegation} is bound to mission {mission}")]
    OtherMission { delegation: EntryId, mission: EntryId },
    #[error("mission {mission} is pinned to another workspace")]
    OtherWorkspace { mission: EntryId },
    #[error("entry {entry} is not a record, redeemed action or outcome of mission {mission}")]
    NotEvidence { entry: EntryId, mission: EntryId },
    #[error("entry {entry} is not a retrieval of the same mission or scope")]
    NotRetrieval { entry: EntryId },
    #[error("too many signals were recorded in this minute; try again in the next")]
    TooManySignals,
    #[error("the record of a signal is over 64 KiB, which is more than any envelope needs")]
    SignalTooLarge,

    #[error("entry {entry} is not an open hold; `paraph show {entry}` tells what became of it")]
    NotHeld { entry: EntryId },
    #[error("entry {entry} has no grant to redeem: it is held, spent, expired or was never given")]
    NoGrant { entry: EntryId },
    #[error("{hub} refused to run the grant of entry {entry}")]
    Refused { entry: EntryId, hub: Name },
    #[error("this is not the action of entry {entry}")]
    OtherAction { entry: EntryId },
    #[error(
        "the approvals or charges of entry {entry} no longer fit the rules and approvers in force; ask again"
    )]
    Outdated { entry: EntryId },
    #[error("{identity} is not an approver of hold {hold}")]
    NotApprover { identity: Name, hold: EntryId },
    #[error("{identity} asked for hold {hold}, so someone else must answer it")]
    OwnHold { identity: Name, hold: EntryId },
    #[error("{identity} has approved hold {hold} already; it waits for others")]
    AlreadyApproved { identity: Name, hold: EntryId },
    #[error(
        "hold {hold} cannot be waived, since it rests on something that could not be worked out"
    )]
    NotWaivable { hold: EntryId },
    #[error("hold {hold} must be approved with {}; `paraph console` opens it, and `paraph passkey add` makes one", .grade.in_words())]
    NeedsPasskey { hold: EntryId, grade: crate::Grade },
    #[error("this identity has added {} passkeys, which is the limit", limits::PASSKEYS)]
    TooManyPasskeys,
    #[error("a budget has at most {} limits; lift some first", limits::UNITS)]
    TooManyLimits,
    #[error("the idempotency key was used for another action, in entry {entry}; use a new key")]
    KeyReused { entry: EntryId },
    #[error(
        "the outcome of entry {entry} is not this identity's to report: it was not redeemed by it, is reported already, or is too old"
    )]
    NotRunning { entry: EntryId },

    #[error(
        "this identity has {} holds open, which is the limit; answer some first",
        limits::OPEN_HOLDS
    )]
    TooManyHolds,
    #[error("there is no entry {entry} yet")]
    NotYetLogged { entry: EntryId },
    #[error("entry {entry} is an open hold or an unspent grant; reject it, or wait until it ends")]
    StillOpen { entry: EntryId },
    #[error("too many rules hold this one action; split it")]
    TooManyNeeds,
    #[error("a chain has at most {} scopes and as many delegations", limits::CHAIN_DEPTH)]
    ChainTooLong,
}

impl Denial {
    /// The place of the effect that was refused, if one was.
    pub fn effect(&self) -> Option<usize> {
        match self {
            Self::Rule { effect, .. } | Self::Protected { effect } => Some(*effect),
            _ => None,
        }
    }
}
