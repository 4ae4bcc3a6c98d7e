//! The sequencer: decides what has queued, in order, and commits it in one synced transaction.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use paraph_core::{
    Answer, AnswerKind, Authenticated, Body, Event, Fault, Input, Leaf, Name, Nonces, Op, Ruling,
    Stored, Time, decide, limits,
};
use paraph_tlog::{Checkpoint, Hash, leaf_hash};

use crate::log::Log;
use crate::{Kernel, OpenError};

pub(crate) struct Sequencer {
    /// `None` after a failed commit, until it has been read from the store again.
    log: Option<Log>,
    /// The newest checkpoint that anyone may have been shown.
    published: Option<Checkpoint>,
    checkpoint_file: Option<File>,
    /// Of requests that were answered with no entry of their own.
    pub(crate) unlogged: Nonces,
    /// Denials past the limit: the minute that they fell in, and how many.
    counted: BTreeMap<Name, (u64, u64)>,
    /// A minute, and the bytes of each identity's denied requests in it.
    denied_bytes: (u64, BTreeMap<Name, usize>),
    /// Why it will answer nothing more.
    pub(crate) halted: Option<String>,
}

/// Entries that are decided and applied, but not yet committed.
struct Batch<'a> {
    kernel: &'a Kernel,
    log: Log,
    entries: Vec<Stored>,
    now: Time,
}

impl Sequencer {
    pub(crate) fn new(published: Option<Checkpoint>, checkpoint_file: Option<File>) -> Self {
        Self {
            log: None,
            published,
            checkpoint_file,
            unlogged: Nonces::default(),
            counted: BTreeMap::new(),
            denied_bytes: Default::default(),
            halted: None,
        }
    }

    pub(crate) fn has_counts(&self) -> bool {
        !self.counted.is_empty()
    }

    /// Only ever what is committed.
    pub(crate) fn log(&mut self, kernel: &Kernel) -> Result<&mut Log, OpenError> {
        let log = self.take_log(kernel)?;
        Ok(self.log.insert(log))
    }

    fn take_log(&mut self, kernel: &Kernel) -> Result<Log, OpenError> {
        if let Some(why) = &self.halted {
            return Err(OpenError::Halted(why.clone()));
        }
        if let Some(log) = self.log.take() {
            return Ok(log);
        }
        let log = Log::load(&*kernel.store, &kernel.origin, kernel.key(), self.published.as_ref())?;
        // The store may be ahead, if the last commit was cut short. It is about to be shown.
        log.checkpoint
            .iter()
            .try_for_each(|checkpoint| self.publish(checkpoint))
            .map_err(OpenError::CheckpointFile)?;
        kernel.time.at_least(log.state.time());
        *kernel.enrolled.write() = log.state.keys().clone();
        Ok(log)
    }

    /// Decides the requests, after whatever is due. `closing` also writes out every count of denials.
    pub(crate) fn run(
        &mut self,
        kernel: &Kernel,
        requests: &[&Authenticated],
        closing: bool,
    ) -> Result<Vec<Result<Answer, Fault>>, Fault> {
        let log = self.take_log(kernel)?;
        let mut batch = Batch {
            kernel,
            log,
            entries: Vec::with_capacity(requests.len()),
            now: kernel.time.now(),
        };
        batch.expire()?;
        let minute = batch.now.0 / 60_000;
        if self.denied_bytes.0 != minute {
            self.denied_bytes = (minute, BTreeMap::new());
        }
        for (identity, (_, count)) in
            self.counted.extract_if(.., |_, (counted_in, _)| closing || *counted_in < minute)
        {
            batch.enter(&Input::Denials { identity: &identity, count })?;
        }
        let mut answers = Vec::with_capacity(requests.len());
        for request in requests {
            answers.push(self.answer(&mut batch, request)?);
            // A revocation makes the holds below it due at once.
            batch.expire()?;
        }
        self.commit(batch)?;
        let erases = |request: &Authenticated| request.header().op == Op::Erase;
        let is_awaited = requests.iter().any(|request| erases(request));
        if let Err(cause) = self.log(kernel)?.finish_erasures(&*kernel.store, is_awaited) {
            for (_, answer) in
                requests.iter().zip(&mut answers).filter(|(request, _)| erases(request))
            {
                if answer.as_ref().is_ok_and(|answer| answer.result == AnswerKind::Done) {
                    *answer = Err(Fault::Unavailable(format!(
                        "the erasure is logged, but not yet off the disk: {cause}. The kernel keeps trying"
                    )));
                }
            }
        }
        Ok(answers)
    }

    /// The outer error spoils the whole batch.
    fn answer(
        &mut self,
        batch: &mut Batch,
        request: &Authenticated,
    ) -> Result<Result<Answer, Fault>, Fault> {
        let (header, body, state) = (request.header(), request.body().ok(), &batch.log.state);
        let action = body.and_then(Body::action);
        if let Some(entry) = self.unlogged.get(header) {
            return Ok(Ok(Answer::earlier(AnswerKind::Duplicate, entry)));
        }
        let ruling = match decide(state, &Input::Request(request), batch.now) {
            Ruling::Entry(Leaf { event: Event::Deny(denial), .. }) if self.is_too_much(request) => {
                Ruling::Counted(denial)
            }
            ruling => ruling,
        };
        if let (Ruling::Entry(_), Some(seen)) = (&ruling, header.seen)
            && !batch.log.had(seen.size, Hash(seen.root.0), &*batch.kernel.store)
        {
            return Ok(Err(Fault::Malformed(format!(
                "the signer saw a checkpoint of {} entries that this log never had",
                seen.size
            ))));
        }
        let (answer, entry) = match ruling {
            Ruling::Entry(leaf) => {
                batch.push(&leaf, Some(request))?;
                return Ok(Ok(Answer::logged(leaf, action)));
            }
            Ruling::Refused(refusal) => return Ok(Err(refusal.into())),
            Ruling::Duplicate(entry) => {
                return Ok(Ok(Answer::earlier(AnswerKind::Duplicate, entry)));
            }
            Ruling::Join(entry) if state.is_granted(entry) => {
                (Answer::earlier(AnswerKind::Granted, entry), entry)
            }
            Ruling::Join(entry) => (Answer::earlier(AnswerKind::Hold, entry), entry),
            Ruling::Repeat(entry) => (Answer::earlier(AnswerKind::Repeat, entry), entry),
            Ruling::Counted(denial) => {
                self.counted
                    .entry(header.identity.clone())
                    .or_insert((batch.now.0 / 60_000, 0))
                    .1 += 1;
                (Answer::of(Event::Deny(denial), action), state.last_denial(&header.identity))
            }
        };
        self.unlogged.insert(header, entry, batch.now);
        Ok(Ok(answer))
    }

    /// Whether keeping this denied request would let its signer fill the disk for free.
    fn is_too_much(&mut self, request: &Authenticated) -> bool {
        let bytes = self.denied_bytes.1.entry(request.header().identity.clone()).or_default();
        *bytes = bytes.saturating_add(request.bytes().len());
        *bytes > limits::DENIED_BYTES_A_MINUTE
    }

    /// On failure the log is dropped, since no one knows how much of the batch reached the disk.
    fn commit(&mut self, batch: Batch) -> Result<(), Fault> {
        let Batch { kernel, mut log, entries, .. } = batch;
        if !entries.is_empty() {
            let failed = |cause: &dyn std::fmt::Display| {
                Fault::Unavailable(format!(
                    "the log cannot be written, so nothing is allowed: {cause}"
                ))
            };
            let checkpoint = Checkpoint::sign(&log.tree, &kernel.signer);
            let first = log.tree.size() - entries.len() as u64;
            kernel
                .store
                .append(first, &entries, checkpoint.note())
                .map_err(|cause| failed(&cause))?;
            self.publish(&checkpoint).map_err(|cause| failed(&cause))?;
            log.checkpoint = Some(checkpoint);
            kernel.announce(log.tree.size());
        }
        self.log = Some(log);
        Ok(())
    }

    /// Written in place: a checkpoint never gets shorter, and fits in one disk sector.
    fn publish(&mut self, checkpoint: &Checkpoint) -> std::io::Result<()> {
        self.published = Some(checkpoint.clone());
        self.checkpoint_file
            .iter()
            .try_for_each(|file| file.write_all_at(checkpoint.note().as_bytes(), 0))
    }
}

impl Batch<'_> {
    fn expire(&mut self) -> Result<(), Fault> {
        while self.log.state.next_expiry().is_some_and(|due| due <= self.now) {
            self.enter(&Input::Expiry)?;
        }
        Ok(())
    }

    /// Adds an entry of the kernel's own.
    fn enter(&mut self, input: &Input) -> Result<(), Fault> {
        match decide(&self.log.state, input, self.now) {
            Ruling::Entry(leaf) => self.push(&leaf, None),
            other => Err(Fault::Unavailable(format!(
                "the kernel could not make an entry of its own: {other:?}"
            ))),
        }
    }

    fn push(&mut self, leaf: &Leaf, request: Option<&Authenticated>) -> Result<(), Fault> {
        let stored = Stored {
            leaf: leaf.to_text(),
            body: request.map(|request| String::from_utf8_lossy(request.bytes()).into_owned()),
        };
        let (body, keys) =
            (request.and_then(|request| request.body().ok()), self.log.state.keys().len());
        let pushed = self.log.push(leaf_hash(stored.leaf.as_bytes()), leaf, body);
        pushed.map_err(|cause| {
            Fault::Unavailable(format!("entry {} cannot be applied: {cause}", leaf.entry))
        })?;
        if self.log.state.keys().len() > keys {
            let enrolled = body.and_then(Body::enrols).into_iter().chain(leaf.signer());
            self.kernel
                .enrolled
                .write()
                .extend(enrolled.flat_map(|name| self.log.state.keys_of(name)));
        }
        self.entries.push(stored);
        Ok(())
    }
}

impl From<OpenError> for Fault {
    fn from(error: OpenError) -> Self {
        Self::Unavailable(error.to_string())
    }
}
