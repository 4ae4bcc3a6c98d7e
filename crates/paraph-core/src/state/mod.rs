//! The state: all that the log's entries add up to. Only [`apply`] changes it.

mod apply;
mod chain;
mod passkeys;
mod pending;
mod recent;
mod standing;
mod view;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use roaring::RoaringTreemap;

pub use self::apply::{Inapplicable, apply};
pub(crate) use self::chain::Chain;
pub use self::recent::Nonces;
pub(crate) use self::recent::{Keys, PerMinute, Running, Runs};
pub use self::standing::Footing;
pub use self::view::Reader;
use crate::budget::Ledger;
use crate::{
    AbsPath, Cost, Denial, Digest, EntryId, Grade, Header, Kind, MissionStage, Name, Need, Op,
    Origin, PasskeyView, Policy, PublicKey, Replicas, Status, Time, Waiver,
};

#[derive(Debug)]
pub struct State {
    pub(crate) origin: Origin,
    pub(crate) next: EntryId,
    /// Of the newest entry.
    pub(crate) time: Time,
    pub(crate) nonces: Nonces,
    pub(crate) identities: HashMap<Name, Identity>,
    /// Every key ever enrolled. None is enrolled twice.
    pub(crate) keys: HashSet<PublicKey>,
    pub(crate) passkeys: BTreeMap<EntryId, PasskeyView>,
    pub(crate) scopes: HashMap<Name, Scope>,
    pub(crate) delegations: BTreeMap<EntryId, Delegation>,
    /// The entry of every delegation that was presented, denied ones too.
    pub(crate) presented: HashMap<Digest, EntryId>,
    /// Who has revoked a delegation that the log has yet to see.
    pub(crate) revoked_unseen: HashMap<Digest, Vec<(Name, EntryId)>>,
    pub(crate) missions: BTreeMap<EntryId, Mission>,
    /// Open missions by their creator and the name it gave.
    pub(crate) mission_names: HashMap<(Name, String), EntryId>,
    pub(crate) waivers: BTreeMap<EntryId, ScopedWaiver>,
    /// Holds, and grants that are yet to be redeemed.
    pub(crate) pending: BTreeMap<EntryId, Pending>,
    pub(crate) due: BTreeSet<(Time, EntryId)>,
    /// How many of those rest on each mission and delegation that has any.
    pub(crate) resting: HashMap<EntryId, usize>,
}

#[derive(Debug)]
pub(crate) struct Identity {
    pub(crate) kind: Kind,
    pub(crate) status: Status,
    pub(crate) key: PublicKey,
    pub(crate) reader: Option<PublicKey>,
    /// The entries that gave it a key.
    pub(crate) history: Vec<EntryId>,
    /// What it gave before this entry is void: its key was compromised.
    pub(crate) trusted_from: EntryId,
    /// Who enrolled or invited it.
    pub(crate) sponsor: Name,
    pub(crate) invite_until: Time,
    /// If it is an invite for replicas: the delegation that they join under.
    pub(crate) enrols_under: Option<EntryId>,
    /// The delegations given to it in each scope, oldest first.
    pub(crate) delegations: Vec<(Name, Vec<EntryId>)>,
    pub(crate) open_holds: usize,
    /// Its holds by what was asked, so that an identical action joins.
    pub(crate) joinable: HashMap<(Basis, Digest), EntryId>,
    pub(crate) idempotency: Keys,
    pub(crate) runs: Runs,
    pub(crate) denials: PerMinute,
    pub(crate) last_denial: EntryId,
    pub(crate) signals: PerMinute,
}

#[derive(Debug)]
pub(crate) struct Scope {
    pub(crate) name: Name,
    pub(crate) entry: EntryId,
    pub(crate) parent: Option<Name>,
    pub(crate) owner: Name,
    pub(crate) policy: Option<(EntryId, Arc<Policy>)>,
    pub(crate) ledger: Ledger,
    pub(crate) denials_a_minute: u32,
    /// Those of no mission.
    pub(crate) retrievals: RoaringTreemap,
}

#[derive(Debug)]
pub(crate) struct Delegation {
    pub(crate) id: Digest,
    pub(crate) entry: EntryId,
    pub(crate) issuer: Name,
    pub(crate) holder: Name,
    pub(crate) scope: Name,
    pub(crate) parent: Option<EntryId>,
    pub(crate) from: Option<Time>,
    pub(crate) until: Option<Time>,
    pub(crate) policy: Option<Arc<Policy>>,
    pub(crate) ledger: Ledger,
    /// Its own, or else its parent's.
    pub(crate) mission: Option<EntryId>,
    pub(crate) depth: usize,
    /// What is left, if it is an invite.
    pub(crate) replicas: Option<Replicas>,
    pub(crate) revoked_by: Option<EntryId>,
}

#[derive(Debug)]
pub(crate) struct Mission {
    pub(crate) scope: Name,
    pub(crate) creator: Name,
    pub(crate) name: Option<String>,
    pub(crate) goal: String,
    pub(crate) workspace: Option<AbsPath>,
    pub(crate) stage: MissionStage,
    /// What it could be closed with. Emptied when it ends.
    pub(crate) evidence: RoaringTreemap,
    pub(crate) retrievals: RoaringTreemap,
}

#[derive(Debug)]
pub(crate) struct ScopedWaiver {
    pub(crate) scope: Name,
    pub(crate) waiver: Arc<Waiver>,
    /// The key that signed it.
    pub(crate) key: PublicKey,
}

#[derive(Debug)]
pub(crate) struct Approval {
    pub(crate) by: Name,
    pub(crate) entry: EntryId,
    pub(crate) key: PublicKey,
    pub(crate) grade: Option<Grade>,
}

/// What a request rests on, once its defaults are worked out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Basis {
    pub(crate) scope: Name,
    pub(crate) delegation: Option<EntryId>,
    pub(crate) mission: Option<EntryId>,
}

/// An action whose cost is reserved.
#[derive(Debug)]
pub(crate) struct Pending {
    pub(crate) requester: Name,
    pub(crate) basis: Basis,
    pub(crate) cost: Cost,
    pub(crate) needs: Vec<Need>,
    pub(crate) approvals: Vec<Approval>,
    pub(crate) granted: bool,
    pub(crate) until: Time,
    pub(crate) body: Digest,
    /// From the body and not the leaf, where it would let an erased action be guessed.
    pub(crate) fingerprint: Option<Digest>,
    pub(crate) executor: Option<Name>,
    pub(crate) withdrawn: Option<Denial>,
}

impl State {
    /// The state of an empty log.
    pub fn new(origin: Origin) -> Self {
        Self {
            origin,
            next: EntryId(0),
            time: Time(0),
            nonces: Nonces::default(),
            identities: HashMap::new(),
            keys: HashSet::new(),
            passkeys: BTreeMap::new(),
            scopes: HashMap::new(),
            delegations: BTreeMap::new(),
            presented: HashMap::new(),
            revoked_unseen: HashMap::new(),
            missions: BTreeMap::new(),
            mission_names: HashMap::new(),
            waivers: BTreeMap::new(),
            pending: BTreeMap::new(),
            due: BTreeSet::new(),
            resting: HashMap::new(),
        }
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// The number that the next entry will have, which is how many there are.
    pub fn next(&self) -> EntryId {
        self.next
    }

    /// The time of the newest entry.
    pub fn time(&self) -> Time {
        self.time
    }

    /// When the next hold or grant expires.
    pub fn next_expiry(&self) -> Option<Time> {
        self.due.first().map(|(time, _)| *time)
    }

    /// Whether the header's key speaks for its identity at kernel time `now`.
    pub fn recognises(&self, header: &Header, now: Time) -> bool {
        let has_key = |identity: &Identity| {
            if header.passkey.is_some() {
                return self.passkeys_of(&header.identity).any(|known| known.passkey.fits(header));
            }
            identity.key == header.key
                || (header.op == Op::Query && identity.reader == Some(header.key))
        };
        header.is_timely(now) && self.identities.get(&header.identity).is_some_and(has_key)
    }

    /// Frees what no decision from `now` on can depend on.
    pub fn forget(&mut self, now: Time) {
        self.nonces.forget(now);
        self.waivers.retain(|_, scoped| scoped.waiver.text.until > now);
        for identity in self.identities.values_mut() {
            identity.idempotency.forget(now);
            identity.runs.forget(now);
        }
    }

    /// The log's owner, who also owns the default scope.
    pub fn owner(&self) -> Option<&Name> {
        self.scopes.get(&Name::DEFAULT).map(|scope| &scope.owner)
    }

    pub(crate) fn identity(&self, name: &Name) -> Result<&Identity, Denial> {
        self.identities.get(name).ok_or_else(|| Denial::UnknownIdentity { name: name.clone() })
    }

    pub(crate) fn active(&self, name: &Name) -> Result<&Identity, Denial> {
        let found = self.identity(name)?;
        match found.status {
            Status::Active => Ok(found),
            Status::Invited => Err(Denial::NotJoined { identity: name.clone() }),
            Status::Frozen => Err(Denial::Frozen { identity: name.clone() }),
            Status::Retired => Err(Denial::Retired { identity: name.clone() }),
        }
    }

    /// As [`Self::active`], for anything but enrolling a replica. An invite's key is handed round,
    /// so it has none of the authority that it passes on.
    pub(crate) fn acting(&self, name: &Name) -> Result<&Identity, Denial> {
        match self.active(name)? {
            found if found.enrols_under.is_none() => Ok(found),
            _ => Err(Denial::OnlyEnrols { identity: name.clone() }),
        }
    }

    /// Whether what `name` signed in `entry`, an approval or a waiver, still stands.
    pub(crate) fn stands(&self, name: &Name, entry: EntryId) -> bool {
        self.active(name).is_ok_and(|identity| entry >= identity.trusted_from)
    }

    /// Whether the approvals that still stand, and `also` one more, meet every need.
    pub(crate) fn meets(&self, needs: &[Need], pending: &Pending, also: Option<&Header>) -> bool {
        let standing = pending.approvals.iter().filter(|given| self.stands(&given.by, given.entry));
        let approvals: Vec<_> = standing
            .map(|given| (&given.by, given.grade))
            .chain(also.map(|header| (&header.identity, header.grade())))
            .collect();
        needs.iter().all(|need| need.is_met(&approvals))
    }
}
