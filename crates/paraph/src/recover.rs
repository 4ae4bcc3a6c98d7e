//! Recovery: a successor for a log that cannot go on.
//!
//! Entries may have been lost, and any of them could have been a revocation. So the successor has
//! new keys throughout, and no authority until its owner gives it again.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use paraph_audit::salvage;
use paraph_client::{
    Client, Credential, Error as ClientError, Home, Passphrase, Version, write_private,
};
use paraph_core::{
    AddScope, ApplyPolicy, Body, Delegate, Digest, EntryId, Event, Kind, Limit, Name, Policy,
    Previous, Reader, Renewal, Revoke, Rotate, SecretKey, SetScope, State, Status, Under,
};
use paraph_kernel::{Store, StoreError};
use paraph_tlog::VerifierKey;
use serde::{Deserialize, Serialize};

use crate::setup::{Keys, furnish, succeed, take_up};
use crate::storage::Access;
use crate::stored::origin_of;
use crate::{Error, Storage, has_log, log_key};

/// What a recovery did.
#[derive(Debug, Serialize)]
pub struct Recovery {
    /// Where the old log is kept.
    pub previous: PathBuf,
    /// How many of its entries were sound.
    pub sound: u64,
    /// Identities and scopes that the owner must add again, if they are still wanted.
    pub left_behind: Vec<String>,
}

/// A delegation that the owner had given in the old log, and that is not known to have ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Suspended {
    /// In the old log.
    pub id: Digest,
    /// With what was spent taken off each total.
    pub terms: Delegate,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SuspendedFile {
    version: Version,
    delegations: Vec<Suspended>,
}

/// What can be read of the old log.
struct Old {
    store: Option<Box<dyn Store>>,
    state: State,
    /// Named by a freeze, retirement or revocation past the sound entries.
    doubted_names: BTreeSet<Name>,
    doubted_entries: BTreeSet<EntryId>,
    doubted_ids: BTreeSet<Digest>,
    /// Who said there that its key was compromised.
    doubted_issuers: BTreeSet<Name>,
}

/// No kernel may be running. `passphrase` is asked for the new owner's key, where the old key has none.
pub fn recover(
    home: &Home,
    passphrase: impl FnOnce() -> Result<Option<Passphrase>, ClientError>,
) -> Result<Recovery, Error> {
    if !has_log(home) && !home.key(&Name::OWNER).exists() {
        return Err(Error::NoLog(home.path().to_owned()));
    }
    home.start_lock().and_then(|_turn| take_up(home))?;
    let owner = home.credential(&Name::OWNER).ok();
    let kept = owner
        .as_ref()
        .map(Credential::unlock)
        .transpose()?
        .and_then(|(_, passphrase)| passphrase.cloned());
    let passphrase = if kept.is_some() { kept } else { passphrase()? };
    let local = |name: &Name| home.credential(name).ok().filter(|key| key.url.is_none());
    let known =
        [Name::OWNER].iter().chain(&home.key_names()).find_map(local).map(|key| key.log().clone());
    let key = known.map_or_else(|| log_key(home), Ok)?;

    let _turn = home.start_lock()?;
    let _lock = home.kernel_lock(false)?.ok_or_else(|| Error::Busy(home.path().to_owned()))?;
    // First, or what the other nodes add while it is read would be left out.
    let storage = Storage::of(home)?;
    storage.mark_succeeded(&origin_of(&key)?, None)?;
    let old = Old::read(home, &storage, &key)?;
    let (sound, origin) = (old.state.next().0, old.state.origin().clone());
    let keys: Vec<_> = home
        .key_names()
        .into_iter()
        .filter_map(|name| Some((local(&name).filter(|found| *found.log() == key)?, name)))
        .collect();
    let mut left_behind = vec![];
    let previous = succeed(
        home,
        passphrase.as_ref(),
        Previous { origin: origin.clone(), size: sound },
        |new, owner| {
            let credentials = old.carry_over(new, owner, &keys, &mut left_behind);
            old.require_reach()?;
            // The old database must be closed before it is moved.
            drop(old);
            credentials
        },
    )?;
    storage.mark_succeeded(&origin, Some(&origin_of(&log_key(home)?)?))?;
    Ok(Recovery { previous, sound, left_behind })
}

/// The delegations that wait for the owner's word.
pub fn suspended(home: &Home) -> Result<Vec<Suspended>, ClientError> {
    let path = suspended_path(home);
    let bad = |cause: String| ClientError::BadFile {
        path: path.clone(),
        what: "a list of suspended delegations",
        cause,
    };
    match fs::read(&path).ok().map(|bytes| serde_json::from_slice::<SuspendedFile>(&bytes)) {
        None => Ok(vec![]),
        Some(Ok(SuspendedFile { delegations, .. })) => Ok(delegations),
        Some(Err(error)) => Err(bad(error.to_string())),
    }
}

/// Has the owner give a suspended delegation anew. Gives its new id.
pub fn resume(home: &Home, owner: &Client, delegation: &Suspended) -> Result<Digest, ClientError> {
    let (id, _) = owner.delegate(delegation.terms.clone())?;
    keep_suspended(
        home,
        suspended(home)?.into_iter().filter(|other| other.id != delegation.id).collect(),
    )?;
    Ok(id)
}

fn keep_suspended(home: &Home, delegations: Vec<Suspended>) -> Result<(), ClientError> {
    write_private(
        &suspended_path(home),
        &serde_json::to_vec_pretty(&SuspendedFile { version: Version, delegations })
            .unwrap_or_default(),
        true,
    )
}

pub(crate) fn suspended_path(home: &Home) -> PathBuf {
    home.path().join("suspended.json")
}

impl Old {
    fn read(home: &Home, storage: &Storage, key: &VerifierKey) -> Result<Self, Error> {
        let store = match storage.open(home, &origin_of(key)?, Access::Snapshot) {
            Err(newer @ StoreError::Newer(_)) => return Err(newer.into()),
            // A database that is away is not a log that is lost.
            Err(away @ StoreError::Failed(_)) if storage.is_shared() => return Err(away.into()),
            Err(passing @ (StoreError::Full | StoreError::Locked)) => return Err(passing.into()),
            opened => opened.ok(),
        };
        let size = store.as_ref().and_then(|store| store.head().ok()?).map_or(0, |(_, size)| size);
        let state = store
            .as_ref()
            .map_or_else(|| salvage(key, &vec![], 0), |store| salvage(key, &**store, size))?;
        let mut old = Self {
            store,
            state,
            doubted_names: BTreeSet::new(),
            doubted_entries: BTreeSet::new(),
            doubted_ids: BTreeSet::new(),
            doubted_issuers: BTreeSet::new(),
        };

        old.require_reach()?;

        // What follows the damage proves nothing, and is heeded only where it takes away.
        let (mut entry, mut misses) = (old.state.next().0, 0);
        while let Some(store) = old.store.as_ref().filter(|_| entry < size && misses < 100_000) {
            let read = store.read(entry..size).unwrap_or_default();
            (entry, misses) =
                (entry + read.len().max(1) as u64, if read.is_empty() { misses + 1 } else { 0 });
            for stored in read {
                let Some(leaf) = paraph_core::Leaf::parse(&stored.leaf)
                    .ok()
                    .filter(|leaf| leaf.event == Event::Done)
                else {
                    continue;
                };
                match stored.body(&leaf).ok().flatten() {
                    Some(Body::Freeze(named) | Body::Retire(named)) => {
                        old.doubted_names.extend([named.name])
                    }
                    Some(Body::Revoke(Revoke::Entry(entry))) => old.doubted_entries.extend([entry]),
                    Some(Body::Revoke(Revoke::Id(id))) => old.doubted_ids.extend([id]),
                    Some(Body::Rotate(Rotate { compromised: true, .. })) => {
                        old.doubted_issuers.extend(leaf.signer().cloned())
                    }
                    _ => {}
                }
            }
        }
        Ok(old)
    }

    /// A snapshot never connects again, so this fails if any read of it was cut off.
    fn require_reach(&self) -> Result<(), StoreError> {
        self.store
            .iter()
            .filter(|store| store.shared().is_some())
            .try_for_each(|store| store.head().map(drop))
    }

    /// Enters in the new log what gives no one any authority: scopes, policies, budgets, and new
    /// keys for this home's agents and hubs. Gives those keys, each with its file's name.
    fn carry_over(
        &self,
        home: &Home,
        owner: &Client,
        keys: &[(Credential, Name)],
        left_behind: &mut Vec<String>,
    ) -> Result<Keys, Error> {
        let reader =
            self.state.owner().and_then(|name| self.state.reader(name, self.state.time()).ok());
        let identities = reader.as_ref().map(Reader::identities).unwrap_or_default();
        let is_stopped = |name: &Name| {
            self.doubted_names.contains(name)
                || identities
                    .iter()
                    .any(|known| known.name == *name && known.status != Status::Active)
        };
        let mut credentials = vec![];
        for (old, file) in keys {
            let is_repeat = credentials
                .iter()
                .any(|(_, new): &(Name, Credential)| new.identity == old.identity);
            if matches!(old.kind, Kind::Agent | Kind::Hub)
                && !old.identity.as_str().contains('+')
                && !is_stopped(&old.identity)
                && !is_repeat
            {
                let new = owner.credential().peer(
                    old.identity.clone(),
                    old.kind,
                    SecretKey::random(),
                    None,
                )?;
                owner.carry_out(&Body::Enrol(new.enrolment()?))?;
                credentials.push((file.clone(), new));
            }
        }
        let is_carried = |name: &Name| credentials.iter().any(|(_, new)| new.identity == *name);
        let others = identities.iter().skip(1).filter(|known| {
            !is_carried(&known.name)
                && !is_stopped(&known.name)
                && !known.name.as_str().contains('+')
        });
        left_behind.extend(others.map(|known| format!("the {} {}", known.kind, known.name)));

        let Some(reader) = reader
            .filter(|reader| reader.policy(&Name::DEFAULT).is_ok_and(|policy| policy.is_some()))
        else {
            furnish(owner)?;
            left_behind.push(
                "the policy, which could not be read; the starter policy is in force".to_owned(),
            );
            return Ok(credentials);
        };
        let scopes = self.carry_scopes(owner, &reader, left_behind)?;
        let mut delegations = vec![];
        for link in reader.delegations(None, None) {
            let is_doubted = self.doubted_entries.contains(&link.entry)
                || self.doubted_ids.contains(&link.id)
                || self.doubted_issuers.contains(&link.issuer);
            let is_owners =
                link.issuer == reader.name && link.parent.is_none() && link.mission.is_none();
            if is_owners
                && link.fault.is_none()
                && !is_doubted
                && is_carried(&link.holder)
                && scopes.contains(&link.scope)
                && let Some(Body::Delegate(terms)) = self.body(link.entry)
            {
                let budget = self.remaining(
                    &link.holder,
                    Under { delegation: Some(link.id), ..Under::default() },
                    terms.budget.clone(),
                );
                delegations.push(Suspended {
                    id: link.id,
                    terms: Delegate { budget, key: None, ..terms },
                });
            }
        }
        keep_suspended(home, delegations)?;
        Ok(credentials)
    }

    /// The owner's own scopes, parents first.
    fn carry_scopes(
        &self,
        owner: &Client,
        reader: &Reader,
        left_behind: &mut Vec<String>,
    ) -> Result<Vec<Name>, Error> {
        let mut carried = vec![];
        for scope in reader.scopes() {
            if scope.owner != reader.name
                || scope.parent.as_ref().is_some_and(|parent| !carried.contains(parent))
            {
                left_behind.push(format!("the scope {}, of {}", scope.name, scope.owner));
                continue;
            }
            let name = || scope.name.clone();
            if let Some(parent) = scope.parent.clone() {
                owner.carry_out(&Body::AddScope(AddScope {
                    name: name(),
                    parent,
                    owner: Name::OWNER,
                    budget: vec![],
                }))?;
            }
            let budget = self.remaining(
                &reader.name,
                Under { scope: Some(name()), ..Under::default() },
                scope.budget.clone(),
            );
            owner.carry_out(&Body::SetScope(SetScope {
                name: name(),
                budget,
                unlimited: vec![],
                denials_a_minute: Some(scope.denials_a_minute),
            }))?;
            if let Ok(Some(view)) = reader.policy(&scope.name) {
                owner.carry_out(&Body::ApplyPolicy(ApplyPolicy {
                    scope: name(),
                    policy: Policy::parse(view.policy)?.into(),
                }))?;
            }
            carried.push(name());
        }
        Ok(carried)
    }

    /// A total must not start again from nothing.
    fn remaining(&self, holder: &Name, under: Under, mut limits: Vec<Limit>) -> Vec<Limit> {
        let totals = self
            .state
            .reader(holder, self.state.time())
            .and_then(|reader| reader.totals_used(&under))
            .unwrap_or_default();
        for limit in limits.iter_mut().filter(|limit| limit.renewal == Renewal::Never) {
            limit.amount = limit.amount - totals.get(&limit.unit).copied().unwrap_or(limit.amount);
        }
        limits
    }

    fn body(&self, entry: EntryId) -> Option<Body> {
        self.store.as_ref()?.read(entry.0..entry.0 + 1).ok()?.first()?.read().ok()?.body
    }
}
