//! Receipts: the entries behind one entry, each with its proof of inclusion.

use paraph_core::{
    Digest, Entry, EntryError, EntryId, Name, Origin, Printable, PublicKey, SecretKey, Signature,
    Stored, Story, describe, verify_headers,
};
use paraph_tlog::{
    Checkpoint, Hash, NoteError, VerifierKey, check_consistency, check_inclusion, leaf_hash,
};
use serde::{Deserialize, Serialize};

use crate::{Gaps, is_genesis, links};

const VERSION: u32 = 1;

/// Leaves and bodies are kept as strings, so that re-indenting the file changes no hashed byte.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    pub version: u32,
    /// The entry that it is the receipt of.
    pub entry: EntryId,
    pub checkpoint: String,
    /// In the log's order.
    pub entries: Vec<Proven>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<Timestamp>,
    /// The log key's, over all the rest: no holder can drop an unwelcome outcome.
    pub signature: Signature,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proven {
    pub leaf: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    pub proof: Vec<Digest>,
}

/// The first RFC 3161 timestamp of a tree that has all of a receipt's entries.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Timestamp {
    /// What was timestamped.
    pub checkpoint: String,
    /// That the receipt's own checkpoint extends it.
    pub proof: Vec<Digest>,
    /// The authority's, in base64. Checking it takes the authority's root, and is the caller's part.
    pub reply: String,
}

/// A receipt that holds. Only [`Receipt::verify`] makes one.
#[derive(Debug)]
pub struct Verified {
    checkpoint: Checkpoint,
    entries: Vec<Entry>,
    story: Story,
}

#[derive(Debug, thiserror::Error)]
pub enum ReceiptError {
    #[error("this is not a receipt: {}", Printable(.0))]
    Syntax(#[from] serde_json::Error),
    #[error(
        "this receipt is of version {0}, and this paraph reads version {VERSION}; upgrade paraph"
    )]
    Version(u32),
    #[error("its checkpoint is bad: {0}")]
    Checkpoint(#[from] NoteError),
    #[error("it does not start with entry 0 of the log that this key names")]
    Genesis,
    #[error("its list of entries is not the one that the kernel signed")]
    List,
    #[error("its timestamp is not of a tree of this log that has its entries")]
    Timestamp,
    #[error("item {place} of its entries fails: {cause}")]
    Unsound { place: usize, cause: EntryError },
    #[error("entry {entry} fails: {flaw}")]
    Entry { entry: EntryId, flaw: Flaw },
}

/// What is wrong with one entry of a receipt.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("it is not in the log that the checkpoint signs")]
    NotIncluded,
    #[error("its body is missing, and no erasure names it")]
    BodyMissing,
    #[error("its request's signature is not valid")]
    Signature,
    #[error("it is not signed by the key that {0} then had")]
    OtherKey(Name),
    #[error("{0} had no right to this")]
    NoRight(Name),
    #[error("it rests on entry {0}, which is missing or does not fit it")]
    Link(EntryId),
    #[error("it cannot follow the entries before it")]
    OutOfTurn,
}

impl Receipt {
    /// The kernel's part.
    pub fn sign(
        entry: EntryId,
        checkpoint: &Checkpoint,
        entries: Vec<(EntryId, Proven)>,
        timestamp: Option<Timestamp>,
        log_key: &SecretKey,
    ) -> Self {
        let (ids, entries): (Vec<_>, _) = entries.into_iter().unzip();
        let signature = log_key.sign(list(entry, checkpoint, ids, timestamp.as_ref()).as_bytes());
        Self {
            version: VERSION,
            entry,
            checkpoint: checkpoint.note().to_owned(),
            entries,
            timestamp,
            signature,
        }
    }

    pub fn parse(text: &str) -> Result<Self, ReceiptError> {
        #[derive(Deserialize)]
        struct Version {
            version: u32,
        }
        match serde_json::from_str(text)? {
            Version { version: VERSION } => Ok(serde_json::from_str(text)?),
            Version { version } => Err(ReceiptError::Version(version)),
        }
    }

    /// Checks the signatures, the inclusion of every entry, and the links between them.
    pub fn verify(&self, key: &VerifierKey) -> Result<Verified, ReceiptError> {
        let checkpoint = Checkpoint::open(&self.checkpoint, key)?;
        let origin: Origin = key.name().parse().map_err(|_| ReceiptError::Genesis)?;
        let fails = |entry: &Entry, flaw| ReceiptError::Entry { entry: entry.id(), flaw };
        let mut entries: Vec<Entry> = vec![];
        for (place, Proven { leaf, body, proof }) in self.entries.iter().enumerate() {
            let entry = Stored { leaf: leaf.clone(), body: body.clone() }
                .read()
                .map_err(|cause| ReceiptError::Unsound { place, cause })?;
            check_inclusion(
                leaf_hash(leaf.as_bytes()),
                entry.id().0,
                checkpoint.tree(),
                &hashes(proof),
            )
            .map_err(|_| fails(&entry, Flaw::NotIncluded))?;
            if entries
                .last()
                .is_some_and(|last| last.id() >= entry.id() || last.leaf.time > entry.leaf.time)
            {
                return Err(fails(&entry, Flaw::OutOfTurn));
            }
            entries.push(entry);
        }
        let listed =
            list(self.entry, &checkpoint, entries.iter().map(Entry::id), self.timestamp.as_ref());
        if self.version != VERSION
            || !PublicKey(key.key()).verifies(listed.as_bytes(), &self.signature)
        {
            return Err(ReceiptError::List);
        }
        if !entries.first().is_some_and(|first| first.id() == EntryId(0) && is_genesis(first, key))
        {
            return Err(ReceiptError::Genesis);
        }

        if let Some(timestamp) = &self.timestamp {
            let stamped = Checkpoint::open(&timestamp.checkpoint, key)
                .map_err(|_| ReceiptError::Timestamp)?;
            let is_covered = entries.last().is_some_and(|last| last.id().0 < stamped.size());
            if !is_covered
                || check_consistency(stamped.tree(), checkpoint.tree(), &hashes(&timestamp.proof))
                    .is_err()
            {
                return Err(ReceiptError::Timestamp);
            }
        }
        let mut gaps = Gaps::default();
        entries
            .iter()
            .for_each(|entry| gaps.note(&entry.leaf, entry.body.is_some(), entry.body.as_ref()));
        if let Some((entry, _)) = gaps.unexplained() {
            return Err(ReceiptError::Entry { entry, flaw: Flaw::BodyMissing });
        }

        let signed: Vec<_> = entries
            .iter()
            .filter_map(|entry| Some((entry, entry.leaf.request.as_ref()?)))
            .collect();
        let valid = verify_headers(&origin, signed.iter().map(|(_, header)| *header));
        if let Some(((entry, _), _)) = signed.iter().zip(valid).find(|(_, valid)| !valid) {
            return Err(fails(entry, Flaw::Signature));
        }

        let first = entries
            .iter()
            .find(|entry| entry.id() == self.entry)
            .ok_or(ReceiptError::List)?
            .clone();
        let story = Story {
            rest: entries
                .iter()
                .filter(|entry| entry.leaf.about == Some(self.entry))
                .cloned()
                .collect(),
            first,
        };
        links::check(&origin, &entries, &story)
            .map_err(|(entry, flaw)| ReceiptError::Entry { entry, flaw })?;
        Ok(Verified { checkpoint, entries, story })
    }
}

impl Verified {
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// All that the receipt holds, in the log's order.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The entry that it is the receipt of, and what had followed by the checkpoint.
    pub fn story(&self) -> &Story {
        &self.story
    }
}

fn list(
    entry: EntryId,
    checkpoint: &Checkpoint,
    entries: impl IntoIterator<Item = EntryId>,
    timestamp: Option<&Timestamp>,
) -> String {
    let timestamp = timestamp.map(|stamp| {
        format!("{}\n", Digest::of([stamp.checkpoint.as_str(), &stamp.reply].concat()))
    });
    format!(
        "paraph/1 receipt\n{}\n{entry}\n{}\n{}",
        Digest::of(checkpoint.note()),
        describe::list(entries),
        timestamp.unwrap_or_default()
    )
}

fn hashes(proof: &[Digest]) -> Vec<Hash> {
    proof.iter().map(|hash| Hash(hash.0)).collect()
}
