//! What can be asked of a kernel without adding an entry, and what comes back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::members::objects;
use crate::{
    AbsPath, Action, Balance, Decision, Denial, Digest, Duration, EntryId, Kind, Limit,
    MissionStage, Name, Op, PolicyText, PublicKey, Status, Stored, Time, Under,
};

/// Each is answered with only what the caller may see.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Query {
    /// Gives [`KernelView`].
    Status {},
    /// Gives the [`Answer`](crate::Answer) that the action would get.
    Check {
        action: Action,
        #[serde(default)]
        under: Under,
    },
    /// Gives the [`Rules`](crate::Rules) over the caller.
    Rules(Under),
    /// Gives [`BudgetView`].
    Budget(Under),
    /// Gives a list of [`IdentityView`].
    Identities {},
    /// Gives a list of [`PasskeyView`](crate::PasskeyView).
    Passkeys {},
    /// Gives the [`PublicKey`] of any identity that is active, or null; "not found" if the log has
    /// no such name. With it, one identity checks what another has signed.
    Key { identity: Name },
    /// Gives a list of [`ScopeView`].
    Scopes {},
    /// Gives [`PolicyView`].
    Policy { scope: Name },
    /// Gives a list of [`DelegationView`].
    Delegations { holder: Option<Name>, prefix: Option<String> },
    /// Gives a list of [`MissionView`].
    Missions {},
    /// Gives a list of [`WaiverText`](crate::WaiverText), those in force.
    Waivers {},
    /// Gives a list of [`PendingView`]: the holds and unspent grants.
    Pending {},
    /// Gives true if one of those is part of this mission.
    HasPending { mission: EntryId },
    /// Gives a [`Page`].
    Log(Filter),
    /// Gives a receipt.
    Receipt { entry: EntryId },
    /// Gives [`ConsistencyView`].
    Consistency {
        size: u64,
        /// By default, the newest.
        #[serde(default)]
        to: Option<u64>,
    },
    /// Gives the text of a c2sp.org/tlog-proof, with the leaf as its extra data.
    Proof { entry: EntryId },
    /// Gives [`SignedRun`](crate::SignedRun) for a grant that the caller has redeemed, while its
    /// chain holds.
    Run { entry: EntryId, nonce: crate::Salt },
    /// Gives a list of entries.
    Heartbeat(crate::Heartbeat),
    /// Gives a list of [`HubView`](crate::HubView).
    Hubs {},
    /// Gives [`Delivered`](crate::Delivered).
    Deliver(crate::Deliver),
    /// Gives [`Collected`](crate::Collected).
    Collect(crate::Collect),
    /// Gives true or false.
    Feed(crate::Feed),
    /// Gives [`SignedInput`](crate::SignedInput), or null if that piece has yet to come.
    Draw(crate::Draw),
    /// For the console, where the kernel is served with one.
    Console(crate::ConsoleAsk),
}

impl Query {
    /// How long it lets the kernel wait for something to say, if it is of a kind that may.
    pub fn wait_mut(&mut self) -> Option<&mut Duration> {
        match self {
            Self::Log(filter) => Some(&mut filter.wait),
            Self::Heartbeat(beat) => Some(&mut beat.wait),
            Self::Deliver(parcel) => Some(&mut parcel.wait),
            Self::Collect(ask) => Some(&mut ask.wait),
            Self::Feed(piece) => Some(&mut piece.wait),
            Self::Draw(ask) => Some(&mut ask.wait),
            _ => None,
        }
    }
}

objects! {
    /// Which entries to list. All conditions must hold.
    #[derive(Default)]
    pub struct Filter {
        ?
        pub from: Option<EntryId>,
        pub before: Option<EntryId>,
        /// Only these.
        pub entries: Vec<EntryId>,
        /// This action, and what followed from it.
        pub about: Option<EntryId>,
        pub identity: Option<Name>,
        pub scope: Option<Name>,
        pub mission: Option<EntryId>,
        pub decision: Option<Decision>,
        pub op: Option<Op>,
        pub since: Option<Time>,
        pub until: Option<Time>,
        /// Found in the entry's description or its arguments, whatever the case.
        pub text: Option<String>,
        pub newest_first: bool,
        /// 0 for a full page.
        pub limit: usize,
        /// If nothing matches yet, how long the kernel may wait for something that does.
        pub wait: Duration,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    pub entries: Vec<Stored>,
    /// The next page's `from`, or its `before` if newest first. `None` after the last.
    pub next: Option<EntryId>,
    /// How many entries the log had.
    pub size: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelView {
    pub pid: u32,
    pub size: u64,
    /// The log's C2SP verifier key.
    pub key: String,
    /// The newest signed checkpoint.
    pub checkpoint: String,
    pub time: Time,
    pub open_holds: usize,
}

/// Shows that one tree extends an older one. The checkpoint is the newest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsistencyView {
    pub checkpoint: String,
    pub proof: Vec<Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BudgetView {
    pub scope: Name,
    /// The id and entry of the caller's delegation, unless it owns the scope.
    pub delegation: Option<(Digest, EntryId)>,
    pub units: BTreeMap<Name, Balance>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IdentityView {
    pub name: Name,
    pub kind: Kind,
    pub status: Status,
    pub key: PublicKey,
    /// The entries that gave it a key.
    pub history: Vec<EntryId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScopeView {
    pub name: Name,
    pub entry: EntryId,
    pub parent: Option<Name>,
    pub owner: Name,
    /// Where its policy was logged.
    pub policy: Option<EntryId>,
    pub budget: Vec<Limit>,
    pub denials_a_minute: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PolicyView {
    pub entry: EntryId,
    pub policy: PolicyText,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DelegationView {
    pub id: Digest,
    pub entry: EntryId,
    pub issuer: Name,
    pub holder: Name,
    pub scope: Name,
    pub parent: Option<EntryId>,
    /// When it or a link above it expires.
    pub until: Option<Time>,
    pub has_policy: bool,
    pub budget: Vec<Limit>,
    pub mission: Option<EntryId>,
    pub depth: usize,
    /// What is left, if it is an invite.
    pub replicas: Option<crate::Replicas>,
    /// Why nothing can rest on it now.
    pub fault: Option<Denial>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MissionView {
    pub entry: EntryId,
    pub scope: Name,
    pub creator: Name,
    pub name: Option<String>,
    pub goal: String,
    pub workspace: Option<AbsPath>,
    pub stage: MissionStage,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingView {
    pub entry: EntryId,
    pub requester: Name,
    pub executor: Option<Name>,
    pub approved_by: Vec<Name>,
    pub granted: bool,
    pub until: Time,
}
