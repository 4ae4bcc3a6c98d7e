//! The audit: every request in a log is decided again, and the result compared with its entry.

use paraph_core::{
    Authenticated, Body, Entry, EntryError, EntryId, Event, Inapplicable, Input, Leaf, Op, Origin,
    Request, Ruling, State, Stored, Time, apply, authenticate, decide, describe,
};
use paraph_tlog::{Checkpoint, Hash, NoteError, Tree, VerifierKey, leaf_hash};
use serde::Serialize;

use crate::{Source, Unreadable, is_genesis, leaf_hashes, read_in_order};

/// What a log that passed holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct AuditReport {
    /// All were decided again.
    pub entries: u64,
    pub first: Time,
    pub last: Time,
    pub allowed: u64,
    pub held: u64,
    pub denied: u64,
    /// Denials past a scope's limit. The kernel's word is all there is for these.
    pub denials_only_counted: u64,
    pub approvals: u64,
    pub approvals_by_passkey: u64,
    pub waivers: u64,
    pub outcomes_by_hub: u64,
    pub outcomes_self_reported: u64,
    /// Grants that were redeemed, with no outcome reported.
    pub outcomes_unknown: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error("the checkpoint is bad: {0}")]
    Checkpoint(#[from] NoteError),
    #[error("this is not the key of a paraph log")]
    NotALog,
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error("entry {entry} fails: {finding}")]
    Entry { entry: EntryId, finding: Finding },
    #[error("the entries are not those that the checkpoint signs")]
    OtherRoot,
    #[error(
        "the log has {size} entries, and a checkpoint kept elsewhere has {kept}: it was rolled back"
    )]
    RolledBack { size: u64, kept: u64 },
    #[error(
        "its first {kept} entries are not those of a checkpoint kept elsewhere: it was rewritten"
    )]
    Forked { kept: u64 },
}

/// What is wrong with one entry.
#[derive(Debug, thiserror::Error)]
pub enum Finding {
    #[error(transparent)]
    Unsound(#[from] EntryError),
    #[error("its request's signature is not valid")]
    Signature,
    #[error("it does not start the log that this key names")]
    Genesis,
    #[error("its signer saw a checkpoint that is not of this log")]
    Seen,
    #[error("the log says \"{logged}\", but deciding it again gives \"{again}\"")]
    Decision { logged: String, again: String },
    #[error(transparent)]
    Inapplicable(#[from] Inapplicable),
}

/// An entry with its hashes and signature checked.
struct Checked {
    hash: Hash,
    leaf: Leaf,
    request: Option<Authenticated>,
}

/// `kept` are checkpoints from elsewhere, which the log must extend. `progress` is told how many
/// entries are done, and of how many.
pub fn audit(
    key: &VerifierKey,
    checkpoint: &str,
    kept: &[Checkpoint],
    source: &(impl Source + ?Sized),
    mut progress: impl FnMut(u64, u64),
) -> Result<AuditReport, AuditError> {
    let checkpoint = Checkpoint::open(checkpoint, key)?;
    let origin: Origin = key.name().parse().map_err(|_| AuditError::NotALog)?;
    let (mut state, mut tree, mut report) =
        (State::new(origin.clone()), Tree::default(), AuditReport::default());
    let leaves = |range| leaf_hashes(source, range);

    let mut replay = |checked: &Checked| {
        let Checked { hash, leaf, request } = checked;
        let body = request.as_ref().and_then(|request| request.body().ok());
        if tree.size() == 0 && !is_genesis(&Entry { leaf: leaf.clone(), body: body.cloned() }, key)
        {
            return Err(Finding::Genesis);
        }
        if let Some(seen) = leaf.request.as_ref().and_then(|header| header.seen)
            && tree.root_at(seen.size, &leaves) != Ok(Hash(seen.root.0))
        {
            return Err(Finding::Seen);
        }
        let input = match (request, &leaf.event) {
            (Some(request), _) => Input::Request(request),
            (None, Event::Denials { identity, count }) => {
                Input::Denials { identity, count: *count }
            }
            (None, _) => Input::Expiry,
        };
        match decide(&state, &input, leaf.time) {
            Ruling::Entry(again) if again == *leaf => {}
            again => return Err(disagreement(leaf, &again, body)),
        }
        report.count(leaf, body, &state);
        tree.push(*hash);
        Ok(apply(&mut state, leaf, body)?)
    };
    read_in_order(
        source,
        checkpoint.size().max(1),
        |chunk| check(&origin, chunk),
        |entry, checked| {
            progress(entry.0, checkpoint.size());
            replay(&checked.map_err(|finding| AuditError::Entry { entry, finding })?)
                .map_err(|finding| AuditError::Entry { entry, finding })
        },
    )?;

    if (tree.size(), tree.root()) != checkpoint.tree() {
        return Err(AuditError::OtherRoot);
    }
    for (kept, root) in kept.iter().map(Checkpoint::tree) {
        if kept > tree.size() {
            return Err(AuditError::RolledBack { size: tree.size(), kept });
        }
        if tree.root_at(kept, &leaves) != Ok(root) {
            return Err(AuditError::Forked { kept });
        }
    }
    Ok(report)
}

fn check(origin: &Origin, chunk: Vec<Stored>) -> Vec<Result<Checked, Finding>> {
    let mut requests = Vec::with_capacity(chunk.len());
    let read = |stored: Stored| {
        let leaf = stored.leaf()?;
        requests.extend(
            leaf.request
                .clone()
                .zip(stored.body)
                .map(|(header, body)| Request { header, body: body.into_bytes() }),
        );
        Ok((leaf_hash(stored.leaf.as_bytes()), leaf))
    };
    let leaves: Vec<Result<_, Finding>> = chunk.into_iter().map(read).collect();
    let mut requests = authenticate(origin, requests).into_iter();
    let mut join = |(hash, leaf): (Hash, Leaf)| {
        let request = leaf
            .request
            .as_ref()
            .map(|_| requests.next().flatten().ok_or(Finding::Signature))
            .transpose()?;
        Ok(Checked { hash, leaf, request })
    };
    leaves.into_iter().map(|leaf| leaf.and_then(&mut join)).collect()
}

fn disagreement(logged: &Leaf, again: &Ruling, body: Option<&Body>) -> Finding {
    let words = |leaf: &Leaf| {
        let reason = describe::reason(&leaf.event, body.and_then(Body::action));
        leaf.decision().map_or(reason.clone(), |decision| format!("{decision}: {reason}"))
    };
    let again = match again {
        // The difference is in a detail that the words leave out.
        Ruling::Entry(again) if words(again) == words(logged) => {
            let whole =
                |leaf: &Leaf| describe::clip(Leaf { request: None, ..leaf.clone() }.to_text(), 600);
            return Finding::Decision { logged: whole(logged), again: whole(again) };
        }
        Ruling::Entry(again) => words(again),
        Ruling::Join(entry) | Ruling::Repeat(entry) | Ruling::Duplicate(entry) => {
            format!("no entry: it repeats entry {entry}")
        }
        Ruling::Counted(denial) => format!("no entry: {denial}"),
        Ruling::Refused(refusal) => format!("no entry: {refusal}"),
    };
    Finding::Decision { logged: words(logged), again }
}

impl AuditReport {
    fn count(&mut self, leaf: &Leaf, body: Option<&Body>, state: &State) {
        if self.entries == 0 {
            self.first = leaf.time;
        }
        (self.entries, self.last) = (self.entries + 1, leaf.time);
        match &leaf.event {
            Event::Allow(allowed) => {
                self.allowed += 1;
                self.outcomes_unknown += u64::from(allowed.executor.is_none());
            }
            Event::Redeem { .. } => self.outcomes_unknown += 1,
            Event::Hold(_) => self.held += 1,
            Event::Deny(_) => self.denied += 1,
            Event::Denials { count, .. } => {
                self.denials_only_counted = self.denials_only_counted.saturating_add(*count)
            }
            Event::Approve { .. } => {
                self.approvals += 1;
                self.approvals_by_passkey +=
                    u64::from(leaf.request.as_ref().is_some_and(|header| header.passkey.is_some()));
                self.waivers += u64::from(
                    matches!(body, Some(Body::Approve(approve)) if approve.waive.is_some()),
                );
            }
            Event::Done if leaf.op() == Some(Op::Report) => {
                self.outcomes_unknown -= 1;
                if state.ran_on_hub(leaf) {
                    self.outcomes_by_hub += 1
                } else {
                    self.outcomes_self_reported += 1
                }
            }
            _ => {}
        }
    }
}
