//! The operations, and the body that each takes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::members::objects;
use crate::{
    AbsPath, Action, AddPasskey, Content, Digest, Duration, EntryId, Json, Kind, Limit,
    MissionStage, Name, Origin, Policy, PublicKey, Query, Salt, Signature, Time, words,
};

macro_rules! operations {
    ($($variant:ident($type:ty) = $word:literal,)+) => {
        words! {
            pub enum Op("an operation") {
                $($variant = $word,)+
            }
        }

        #[derive(Clone, Debug)]
        pub enum Body {
            $($variant($type),)+
        }

        impl Body {
            pub fn op(&self) -> Op {
                match self {
                    $(Self::$variant(_) => Op::$variant,)+
                }
            }

            pub fn to_bytes(&self) -> Vec<u8> {
                // No body has a map whose keys are not strings, so this cannot fail.
                match self {
                    $(Self::$variant(body) => serde_json::to_vec(body).unwrap_or_default(),)+
                }
            }

            pub(crate) fn from_text(op: Op, text: &str) -> serde_json::Result<Self> {
                match op {
                    $(Op::$variant => serde_json::from_str(text).map(Self::$variant),)+
                }
            }
        }
    };
}

operations! {
    Genesis(Genesis) = "genesis",
    Enrol(Enrol) = "enrol",
    Invite(Invite) = "invite",
    Join(Rotate) = "join",
    Rotate(Rotate) = "rotate",
    AddPasskey(AddPasskey) = "add_passkey",
    Freeze(Named) = "freeze",
    Unfreeze(Named) = "unfreeze",
    Retire(Named) = "retire",
    AddScope(AddScope) = "add_scope",
    SetScope(SetScope) = "set_scope",
    ApplyPolicy(ApplyPolicy) = "apply_policy",
    Delegate(Delegate) = "delegate",
    Revoke(Revoke) = "revoke",
    CreateMission(CreateMission) = "create_mission",
    MoveMission(MoveMission) = "move_mission",
    Record(Record) = "record",
    Act(Act) = "act",
    Approve(Approve) = "approve",
    Reject(Reject) = "reject",
    Redeem(Redeem) = "redeem",
    Report(Report) = "report",
    Erase(Erase) = "erase",
    Query(Query) = "query",
}

objects! {
    /// Entry 0. Its signer is the owner.
    pub struct Genesis {
        pub log_key: PublicKey,
        ?
        pub reader: Option<PublicKey>,
        pub previous: Option<Previous>,
    }

    /// The log that this one takes over from.
    pub struct Previous {
        pub origin: Origin,
        /// How many of its entries were found sound.
        pub size: u64,
    }

    /// Removes the bodies of the actions among these entries.
    pub struct Erase {
        /// The first and last of each run, in order.
        pub entries: Vec<(EntryId, EntryId)>,
    }

    pub struct Enrol {
        pub name: Name,
        pub kind: Kind,
        pub key: PublicKey,
        /// The new key's signature over [`Origin::enrolment`](crate::Origin::enrolment).
        pub proof: Signature,
        ?
        /// A second key that signs only queries, so that reading needs no passphrase.
        pub reader: Option<PublicKey>,
    }

    /// Reserves a name for whoever holds the one-time `key`, which can only `join`.
    pub struct Invite {
        pub name: Name,
        pub kind: Kind,
        pub key: PublicKey,
        pub ttl: Duration,
    }

    /// Signed by the old key, with the new key's `proof`.
    pub struct Rotate {
        pub key: PublicKey,
        pub proof: Signature,
        ?
        pub reader: Option<PublicKey>,
        /// Voids every delegation, waiver and unspent approval that the identity has given,
        /// and its passkeys.
        pub compromised: bool,
    }

    pub struct Named {
        pub name: Name,
    }

    pub struct AddScope {
        pub name: Name,
        pub parent: Name,
        pub owner: Name,
        ?
        pub budget: Vec<Limit>,
    }

    pub struct SetScope {
        pub name: Name,
        ?
        /// Replaces the limits of the units that it names.
        pub budget: Vec<Limit>,
        pub unlimited: Vec<Name>,
        pub denials_a_minute: Option<u32>,
    }

    pub struct ApplyPolicy {
        pub scope: Name,
        pub policy: Arc<Policy>,
    }

    /// The signed request is the delegation: it has no time window, and anyone may present it.
    pub struct Delegate {
        pub to: Name,
        ?
        /// A fresh key, which enrols `to` as an agent.
        pub key: Option<PublicKey>,
        /// The issuer's own delegation. Without one, the issuer must own the scope.
        pub parent: Option<Digest>,
        pub scope: Option<Name>,
        pub from: Option<Time>,
        pub until: Option<Time>,
        pub policy: Option<Arc<Policy>>,
        pub budget: Vec<Limit>,
        pub mission: Option<EntryId>,
        /// How many more times it may be passed on.
        pub depth: usize,
        /// Makes it an invite: `key` can only pass it on to fresh keys of the same label.
        pub replicas: Option<Replicas>,
    }

    /// How many more replicas an invite enrols, and until when.
    #[derive(Copy)]
    pub struct Replicas {
        pub uses: u32,
        pub until: Time,
    }

    /// Which chain and mission a request rests on. By default: the caller's newest delegation.
    #[derive(Default, PartialEq, Eq)]
    pub struct Under {
        ?
        pub scope: Option<Name>,
        pub delegation: Option<Digest>,
        pub mission: Option<EntryId>,
    }

    pub struct CreateMission {
        pub goal: String,
        ?
        pub under: Under,
        /// Creating it again under this name finds it, until it has ended.
        pub name: Option<String>,
        /// The only workspace that its actions may have.
        pub workspace: Option<AbsPath>,
        pub start: bool,
    }

    pub struct MoveMission {
        pub mission: EntryId,
        pub to: MissionStage,
        ?
        pub delegation: Option<Digest>,
        pub evidence: Vec<EntryId>,
        pub note: Option<String>,
    }

    pub struct Record {
        pub kind: RecordKind,
        pub text: String,
        ?
        pub under: Under,
        /// Where it came from: a URL, a path, a sender.
        pub source: Option<String>,
        /// The retrieval that it rests on.
        pub from: Option<EntryId>,
        pub content: Option<Content>,
        pub data: Json,
    }

    pub struct Act {
        /// Keeps an erased body from being guessed from its digest.
        pub salt: Salt,
        pub action: Action,
        ?
        pub under: Under,
        /// The idempotency key.
        pub key: Option<String>,
        /// The record, such as a signal, that led to this. No decision reads it.
        pub cause: Option<EntryId>,
        /// The gate will not obey: record what would be decided, and grant and hold nothing.
        pub observe: bool,
    }

    pub struct Approve {
        pub hold: EntryId,
        /// The digest of the held request's body: the exact action.
        pub action: Digest,
        ?
        pub note: Option<String>,
        pub waive: Option<Waive>,
    }

    pub struct Waive {
        pub pattern: String,
        pub ttl: Duration,
    }

    pub struct Reject {
        pub hold: EntryId,
        pub action: Digest,
        ?
        pub note: Option<String>,
    }

    /// From the hub that the action names.
    pub struct Redeem {
        pub salt: Salt,
        pub grant: EntryId,
        pub action: Action,
        ?
        /// Why the hub will not run it. That is always denied, and spends nothing.
        pub refusal: Option<String>,
    }

    pub struct Report {
        pub entry: EntryId,
        pub outcome: Outcome,
    }

    /// What came of a redeemed grant.
    #[derive(Default, PartialEq, Eq)]
    pub struct Outcome {
        ?
        /// 128 + N for a process that signal N ended.
        pub exit: Option<i32>,
        pub error: Option<String>,
        pub input: Option<Content>,
        pub output: Option<Content>,
        pub stderr: Option<Content>,
        /// The confinement that a hub put in force.
        pub enforced: Json,
    }
}

/// A delegation by its id, or a delegation, waiver or passkey by its entry.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Revoke {
    Id(Digest),
    Entry(EntryId),
    /// Only the uses that the invite in this entry has left. Its replicas stay.
    Uses(EntryId),
}

words! {
    pub enum RecordKind("observation, retrieval, note or signal") {
        Observation = "observation",
        Retrieval = "retrieval",
        Note = "note",
        Signal = "signal",
    }
}

impl Act {
    pub fn new(action: Action) -> Self {
        Self {
            salt: Salt::random(),
            action,
            under: Under::default(),
            key: None,
            cause: None,
            observe: false,
        }
    }
}

impl Delegate {
    /// All of the default scope, for good, and not to be passed on.
    pub fn to(to: Name) -> Self {
        Self {
            to,
            key: None,
            parent: None,
            scope: None,
            from: None,
            until: None,
            policy: None,
            budget: vec![],
            mission: None,
            depth: 0,
            replicas: None,
        }
    }
}

impl Erase {
    pub fn ranges(&self) -> impl Iterator<Item = std::ops::RangeInclusive<u64>> {
        self.entries.iter().map(|(first, last)| first.0..=last.0)
    }

    pub fn covers(&self, entry: EntryId) -> bool {
        self.entries
            .get(self.entries.partition_point(|(_, last)| *last < entry))
            .is_some_and(|(first, _)| *first <= entry)
    }
}

impl Record {
    /// A signal gives no authority and takes none away: unless it names a chain or a mission, its
    /// record needs no delegation, and no sender can spend its recipient's budget with it.
    pub fn rests_on_nothing(&self) -> bool {
        self.kind == RecordKind::Signal && self.under == Under::default()
    }

    pub fn new(kind: RecordKind, text: &str) -> Self {
        Self {
            kind,
            text: text.to_owned(),
            under: Under::default(),
            source: None,
            from: None,
            content: None,
            data: Json::Null,
        }
    }
}

impl Op {
    /// Whether its body is an action: the only kind that the state does not depend on.
    pub fn carries_action(self) -> bool {
        matches!(self, Self::Act | Self::Redeem)
    }
}

impl Body {
    /// The identity, other than the signer, that it may give a key.
    pub fn enrols(&self) -> Option<&Name> {
        match self {
            Self::Enrol(Enrol { name, .. }) | Self::Invite(Invite { name, .. }) => Some(name),
            Self::Delegate(delegate) => Some(&delegate.to),
            _ => None,
        }
    }

    pub fn action(&self) -> Option<&Action> {
        match self {
            Self::Act(Act { action, .. })
            | Self::Redeem(Redeem { action, .. })
            | Self::Query(Query::Check { action, .. }) => Some(action),
            _ => None,
        }
    }
}
