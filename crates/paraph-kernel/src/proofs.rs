//! Receipts and proofs, with whatever outsiders have signed for them.

use std::collections::{BTreeMap, btree_map};
use std::time::Instant;

use paraph_audit::{Proven, Receipt, Timestamp, leaf_hashes};
use paraph_core::{
    Answer, Body, ConsistencyView, Digest, Entry, EntryId, Fault, Op, Reader, Signature, Stored,
};
use paraph_tlog::{Checkpoint, Hash, InclusionProof, TreeError};

use crate::Kernel;
use crate::entries::damaged;
use crate::log::Log;

/// Refused attempts on an action that its receipt shows. Anyone can make more of them.
const DENIALS_SHOWN: usize = 16;

/// What outsiders have signed of this log. The kernel takes only what fits its own tree.
pub trait Attestations: Send + Sync {
    /// The newest checkpoint that has cosignatures, with them.
    fn cosigned(&self) -> Option<String>;

    /// The first checkpoint of at least this size that is timestamped, and the reply in base64.
    fn timestamp(&self, size: u64) -> Option<(String, String)>;
}

impl Kernel {
    /// The newest that any kernel has committed.
    pub fn checkpoint(&self) -> Result<Checkpoint, Fault> {
        let asked = Instant::now();
        self.sequencer.lock().follower.log_as_of(self, asked)?.signed().cloned()
    }

    /// For a transport that others could tamper with. `answer` is the kernel's to that request.
    pub fn sign_allow(&self, request: Digest, answer: &Answer) -> Option<Signature> {
        answer.allowance(request).map(|message| self.log_key.sign(message.as_bytes()))
    }

    pub fn prove_consistency(&self, older: u64, newer: u64) -> Result<Vec<Hash>, Fault> {
        self.with_log(|log, _| self.extension(log, older, newer).map_err(damaged))
    }

    pub(crate) fn consistency(
        &self,
        log: &Log,
        older: u64,
        newer: Option<u64>,
    ) -> Result<ConsistencyView, Fault> {
        let newer = newer.unwrap_or(log.tree.size());
        let proof = self.extension(log, older, newer).map_err(|cause| {
            Fault::NotFound(format!("there is no proof from size {older} to {newer}: {cause}"))
        })?;
        Ok(ConsistencyView { checkpoint: log.signed()?.note().to_owned(), proof: digests(proof) })
    }

    pub(crate) fn proof(
        &self,
        log: &Log,
        reader: &Reader,
        entry: EntryId,
    ) -> Result<String, Fault> {
        require_sight(log, reader, entry)?;
        let checkpoint = self.checkpoint_for(log, entry)?;
        let (extra, hashes) = (
            Some(self.entry(log, entry)?.0.leaf.into_bytes()),
            self.inclusion(log, entry, &checkpoint)?,
        );
        Ok(InclusionProof {
            extra,
            index: entry.0,
            hashes,
            checkpoint: checkpoint.note().to_owned(),
        }
        .to_string())
    }

    /// The receipt of the story that `entry` is part of.
    pub(crate) fn receipt(
        &self,
        log: &Log,
        reader: &Reader,
        entry: EntryId,
    ) -> Result<Receipt, Fault> {
        require_sight(log, reader, entry)?;
        let subject = self.entry(log, entry)?.1.subject();
        let entries = self.gather(log, reader, subject)?;
        let last = entries.keys().next_back().copied().unwrap_or_default();
        let checkpoint = self.checkpoint_for(log, last)?;
        let prove = |(id, Stored { leaf, body })| {
            Ok((id, Proven { leaf, body, proof: digests(self.inclusion(log, id, &checkpoint)?) }))
        };
        let entries = entries.into_iter().map(prove).collect::<Result<_, Fault>>()?;
        Ok(Receipt::sign(
            subject,
            &checkpoint,
            entries,
            self.timestamp(log, last, &checkpoint),
            &self.log_key,
        ))
    }

    /// A story's entries, and all that they rest on.
    fn gather(
        &self,
        log: &Log,
        reader: &Reader,
        subject: EntryId,
    ) -> Result<BTreeMap<EntryId, Stored>, Fault> {
        let story = log.index.story(subject, &(0..log.tree.size()));
        let (denials, story): (Vec<_>, Vec<_>) =
            story.into_iter().partition(|entry| log.index.is_denial(*entry));
        let mut wanted: Vec<_> = story
            .into_iter()
            .chain(denials.into_iter().take(DENIALS_SHOWN))
            .chain([0])
            .map(EntryId)
            .collect();

        // An agent can name any entry as its cause. That must not let it read one, or pull in more.
        if let Some(Body::Act(act)) = self.entry(log, subject)?.1.body
            && let Some(cause) = act
                .cause
                .filter(|cause| *cause < subject && log.index.sight(reader).includes(cause.0))
            && let leaf = self.entry(log, cause)?.1.leaf
            && leaf.op() == Some(Op::Record)
            && !leaf.is_denial()
        {
            wanted.push(cause);
        }
        let mut entries = BTreeMap::new();
        while let Some(id) = wanted.pop() {
            if let btree_map::Entry::Vacant(place) = entries.entry(id) {
                let (stored, entry) = self.entry(log, id)?;
                wanted.extend(log.state.grounds(&entry.leaf).iter().chain(entry.leaf.waivers()));
                wanted.extend(stored.body.is_none().then(|| log.index.erasure_of(id)).flatten());
                place.insert(stored);
            }
        }
        Ok(entries)
    }

    /// The cosigned one if it has this entry, or else the newest.
    fn checkpoint_for(&self, log: &Log, entry: EntryId) -> Result<Checkpoint, Fault> {
        let cosigned = self
            .attestations
            .as_ref()
            .and_then(|attestations| self.own(log, &attestations.cosigned()?));
        cosigned
            .filter(|cosigned| entry.0 < cosigned.size())
            .map_or_else(|| log.signed().cloned(), Ok)
    }

    fn timestamp(&self, log: &Log, last: EntryId, newer: &Checkpoint) -> Option<Timestamp> {
        let (checkpoint, reply) = self.attestations.as_ref()?.timestamp(last.next().0)?;
        let size = self.own(log, &checkpoint).filter(|stamped| last.0 < stamped.size())?.size();
        Some(Timestamp {
            checkpoint,
            proof: digests(self.extension(log, size, newer.size()).ok()?),
            reply,
        })
    }

    /// The checkpoint, if this very log once had it.
    fn own(&self, log: &Log, note: &str) -> Option<Checkpoint> {
        Checkpoint::open(note, self.key())
            .ok()
            .filter(|checkpoint| log.extends(checkpoint, &*self.store).is_ok())
    }

    fn entry(&self, log: &Log, id: EntryId) -> Result<(Stored, Entry), Fault> {
        log.entries(&*self.store).get(id)
    }

    fn inclusion(
        &self,
        log: &Log,
        entry: EntryId,
        checkpoint: &Checkpoint,
    ) -> Result<Vec<Hash>, Fault> {
        log.tree
            .prove_inclusion(entry.0, checkpoint.size(), &|range| {
                leaf_hashes(&log.entries(&*self.store), range)
            })
            .map_err(damaged)
    }

    fn extension(&self, log: &Log, older: u64, newer: u64) -> Result<Vec<Hash>, TreeError> {
        log.tree.prove_consistency(older, newer, &|range| {
            leaf_hashes(&log.entries(&*self.store), range)
        })
    }
}

fn require_sight(log: &Log, reader: &Reader, entry: EntryId) -> Result<(), Fault> {
    let unseen = || {
        Fault::NotFound(format!(
            "there is no entry {entry} that {} may read; `paraph log` lists them",
            reader.name
        ))
    };
    log.index.sight(reader).includes(entry.0).then_some(()).ok_or_else(unseen)
}

fn digests(hashes: Vec<Hash>) -> Vec<Digest> {
    hashes.into_iter().map(|hash| Digest(hash.0)).collect()
}
