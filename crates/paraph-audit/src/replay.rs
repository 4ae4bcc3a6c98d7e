//! The audit: every request in a log is decided again, and the result compared with its entry.

use paraph_core::{
    Authenticated, Body, Entry, EntryError, EntryId, Event, Inapplicable, Input, Leaf, Origin,
    Request, Ruling, State, Stored, apply, authenticate, decide, describe, verify_headers,
};
use paraph_tlog::{Checkpoint, Hash, NoteError, Tree, VerifierKey, leaf_hash};

use crate::{AuditReport, Gaps, Source, Unreadable, is_genesis, leaf_hashes, read_in_order};

/// Enough that a checkpoint which a signer saw in the last 16,000 entries costs one short read.
const HASHES_A_LEVEL: usize = 1024;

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
    /// Nothing else is wrong.
    #[error("{} actions, from entry {first} on, could not be decided again: their bodies are missing or withheld, and no erasure names them", .report.withheld)]
    Incomplete { first: EntryId, report: Box<AuditReport> },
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
    #[error("whatever its action was, its signer had no key, authority, budget or grant for it")]
    Unfounded,
    #[error(transparent)]
    Inapplicable(#[from] Inapplicable),
}

/// An entry with its hashes and signature checked.
struct Checked {
    hash: Hash,
    leaf: Leaf,
    /// `None` also where the body is not there.
    request: Option<Authenticated>,
}

struct Replay<'a, S: ?Sized> {
    key: &'a VerifierKey,
    source: &'a S,
    state: State,
    tree: Tree,
    gaps: Gaps,
    report: AuditReport,
}

/// `kept` are checkpoints from elsewhere, which the log must extend. `progress` is told how many
/// entries are done, and of how many.
pub fn audit(
    key: &VerifierKey,
    checkpoint: &str,
    kept: &[Checkpoint],
    source: &(impl Source + ?Sized),
    progress: impl FnMut(u64, u64),
) -> Result<AuditReport, AuditError> {
    let checkpoint = Checkpoint::open(checkpoint, key)?;
    let mut replay = Replay::new(key, source)?;
    replay.run(checkpoint.size().max(1), progress)?;
    let Replay { tree, gaps, mut report, .. } = replay;
    if (tree.size(), tree.root()) != checkpoint.tree() {
        return Err(AuditError::OtherRoot);
    }
    for (kept, root) in kept.iter().map(Checkpoint::tree) {
        if kept > tree.size() {
            return Err(AuditError::RolledBack { size: tree.size(), kept });
        }
        if tree.root_at(kept, &|range| leaf_hashes(source, range)) != Ok(root) {
            return Err(AuditError::Forked { kept });
        }
    }
    report.withheld = gaps.unexplained().map_or(0, |(_, count)| count);
    report.erased = report.entries - report.decided_again - report.withheld;
    match gaps.unexplained() {
        Some((first, _)) => Err(AuditError::Incomplete { first, report: Box::new(report) }),
        None => Ok(report),
    }
}

/// The state that a damaged log's entries come to, as far as they can be decided again. It needs no
/// checkpoint, since each request has its own signature.
pub fn salvage(
    key: &VerifierKey,
    source: &(impl Source + ?Sized),
    size: u64,
) -> Result<State, AuditError> {
    let mut replay = Replay::new(key, source)?;
    // Where it stops is what the caller wants to know, and the state tells that.
    let _ = replay.run(size, |_, _| {});
    Ok(replay.state)
}

impl<'a, S: Source + ?Sized> Replay<'a, S> {
    fn new(key: &'a VerifierKey, source: &'a S) -> Result<Self, AuditError> {
        let state = State::new(key.name().parse().map_err(|_| AuditError::NotALog)?);
        Ok(Self {
            key,
            source,
            state,
            tree: Tree::forgetful(HASHES_A_LEVEL),
            gaps: Gaps::default(),
            report: AuditReport::default(),
        })
    }

    fn run(&mut self, size: u64, mut progress: impl FnMut(u64, u64)) -> Result<(), AuditError> {
        let origin = self.state.origin().clone();
        read_in_order(
            self.source,
            0..size,
            |chunk| check(&origin, chunk),
            |entry, checked| {
                progress(entry.0, size);
                checked
                    .and_then(|checked| self.take(&checked))
                    .map_err(|finding| AuditError::Entry { entry, finding })
            },
        )
    }

    fn take(&mut self, Checked { hash, leaf, request }: &Checked) -> Result<(), Finding> {
        let body = request.as_ref().and_then(|request| request.body().ok());
        if self.tree.size() == 0
            && !is_genesis(&Entry { leaf: leaf.clone(), body: body.cloned() }, self.key)
        {
            return Err(Finding::Genesis);
        }
        if let Some(seen) = leaf.request.as_ref().and_then(|header| header.seen)
            && self.tree.root_at(seen.size, &|range| leaf_hashes(self.source, range))
                != Ok(Hash(seen.root.0))
        {
            return Err(Finding::Seen);
        }
        if self.state.lacks_action_for(leaf, request.is_some()) {
            self.state.admits(leaf).then_some(()).ok_or(Finding::Unfounded)?;
        } else {
            let input = match (request, &leaf.event) {
                (Some(request), _) => Input::Request(request),
                (None, Event::Denials { identity, count }) => {
                    Input::Denials { identity, count: *count }
                }
                (None, _) => Input::Expiry,
            };
            match decide(&self.state, &input, leaf.time) {
                Ruling::Entry(again) if again == *leaf => self.report.decided_again += 1,
                again => return Err(disagreement(leaf, &again, body)),
            }
        }
        self.gaps.note(leaf, request.is_some(), body);
        self.report.count(leaf, body, &self.state);
        self.tree.push(*hash);
        Ok(apply(&mut self.state, leaf, body)?)
    }
}

fn check(origin: &Origin, chunk: Vec<Stored>) -> Vec<Result<Checked, Finding>> {
    let (mut requests, mut bare) = (Vec::with_capacity(chunk.len()), vec![]);
    let read = |stored: Stored| {
        let (leaf, has_body) = (stored.leaf()?, stored.body.is_some());
        match (leaf.request.clone(), stored.body) {
            (Some(header), Some(body)) => {
                requests.push(Request { header, body: body.into_bytes() })
            }
            (header, _) => bare.extend(header),
        }
        Ok((leaf_hash(stored.leaf.as_bytes()), leaf, has_body))
    };
    let leaves: Vec<Result<_, Finding>> = chunk.into_iter().map(read).collect();
    let (mut requests, mut bare) = (
        authenticate(origin, requests).into_iter(),
        verify_headers(origin, bare.iter()).into_iter(),
    );
    let mut join = |(hash, leaf, has_body): (Hash, Leaf, bool)| {
        let request = match (&leaf.request, has_body) {
            (Some(_), true) => Some(requests.next().flatten().ok_or(Finding::Signature)?),
            (Some(_), false) if bare.next() != Some(true) => return Err(Finding::Signature),
            _ => None,
        };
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
