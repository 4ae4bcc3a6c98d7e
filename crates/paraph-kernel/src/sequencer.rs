//! The sequencer: decides what has queued, in order, and commits it in one synced transaction.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use paraph_core::{
    Answer, AnswerKind, Authenticated, Body, EntryId, Event, Fault, Header, Input, Leaf, Name,
    Nonces, Op, Period, Ruling, Salt, Seen, Stored, Time, decide, limits,
};
use paraph_tlog::{Hash, leaf_hash};

use crate::follower::Follower;
use crate::log::Log;
use crate::{Kernel, OpenError, StoreError};

pub(crate) struct Sequencer {
    pub(crate) follower: Follower,
    /// Of requests that were answered with no entry of their own.
    pub(crate) unlogged: Nonces,
    /// Denials past the limit: the minute that they fell in, and how many.
    counted: BTreeMap<Name, (u64, u64)>,
    /// A minute, and the bytes of each identity's denied requests in it.
    denied_bytes: (u64, BTreeMap<Name, usize>),
}

/// Entries that are decided and applied, but not yet committed.
struct Batch<'a> {
    kernel: &'a Kernel,
    log: Box<Log>,
    entries: Vec<Stored>,
    /// The requests that got no entry of their own, by nonce: here, and from other kernels.
    unlogged: HashMap<Salt, (Option<&'a Header>, EntryId)>,
    now: Time,
}

impl Sequencer {
    pub(crate) fn new(follower: Follower) -> Self {
        Self {
            follower,
            unlogged: Nonces::default(),
            counted: BTreeMap::new(),
            denied_bytes: Default::default(),
        }
    }

    pub(crate) fn has_counts(&self) -> bool {
        !self.counted.is_empty()
    }

    /// Enters what is due, with all that any kernel had committed by `then` in view.
    pub(crate) fn tick(&mut self, kernel: &Kernel, then: Instant) -> Result<(), Fault> {
        let (log, now) = (self.follower.log_as_of(kernel, then)?, kernel.now());
        // Whoever asked for an erasure has been told that it is not finished.
        let _ = log.finish_erasures(&*kernel.store, false);
        if log.state.next_expiry().is_some_and(|due| due <= now)
            || self.counted.values().any(|(minute, _)| *minute < Period::Minute.number(now))
        {
            self.run(kernel, &[], false)?;
        }
        Ok(())
    }

    /// Decides the requests, after whatever is due. `closing` also writes out every count of denials.
    pub(crate) fn run(
        &mut self,
        kernel: &Kernel,
        requests: &[&Authenticated],
        closing: bool,
    ) -> Result<Vec<Result<Answer, Fault>>, Fault> {
        let mut answers = self.decide_and_commit(kernel, requests, closing).inspect_err(|_| {
            // It also ends by itself, but the others would wait for that.
            let _ = kernel.store.shared().map(|shared| shared.end_turn(false));
        })?;
        let erases = |request: &Authenticated| request.header().op == Op::Erase;
        if requests.iter().any(|request| erases(request))
            && let Err(cause) = self.follower.log(kernel)?.finish_erasures(&*kernel.store, true)
        {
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

    fn decide_and_commit(
        &mut self,
        kernel: &Kernel,
        requests: &[&Authenticated],
        closing: bool,
    ) -> Result<Vec<Result<Answer, Fault>>, Fault> {
        let nonces = requests.iter().map(|request| Nonces::key(request.header()));
        let (log, answered) = self.follower.take_turn(kernel, nonces)?;
        let mut batch = Batch {
            kernel,
            log,
            entries: Vec::with_capacity(requests.len()),
            unlogged: answered.into_iter().map(|(nonce, entry)| (nonce, (None, entry))).collect(),
            now: kernel.time.now(),
        };
        batch.expire()?;
        let minute = Period::Minute.number(batch.now);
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
        let own = batch
            .unlogged
            .iter()
            .filter_map(|(nonce, (header, entry))| Some((*nonce, (*header)?, *entry)));
        let answered = own.clone().map(|(nonce, _, entry)| (nonce, entry));
        self.follower.commit(kernel, batch.log, &batch.entries, answered)?;
        // Only now: an answer may name an entry of this very batch.
        own.for_each(|(_, header, entry)| self.unlogged.insert(header, entry, batch.now));
        Ok(answers)
    }

    /// The outer error spoils the whole batch.
    fn answer<'a>(
        &mut self,
        batch: &mut Batch<'a>,
        request: &'a Authenticated,
    ) -> Result<Result<Answer, Fault>, Fault> {
        let (header, body, state) = (request.header(), request.body().ok(), &batch.log.state);
        let action = body.and_then(Body::action);
        if let Some(entry) = self.unlogged.get(header).or_else(|| batch.answered(header)) {
            return Ok(Ok(Answer::earlier(AnswerKind::Duplicate, entry)));
        }
        let ruling = match decide(state, &Input::Request(request), batch.now) {
            Ruling::Entry(Leaf { event: Event::Deny(denial), .. }) if self.is_too_much(request) => {
                Ruling::Counted(denial)
            }
            ruling => ruling,
        };
        if let (Ruling::Entry(_), Some(seen)) = (&ruling, header.seen)
            && let Err(fault) = batch.require_seen(seen)
        {
            return Ok(Err(fault));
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
                    .or_insert((Period::Minute.number(batch.now), 0))
                    .1 += 1;
                (Answer::of(Event::Deny(denial), action), state.last_denial(&header.identity))
            }
        };
        batch.unlogged.insert(Nonces::key(header), (Some(header), entry));
        Ok(Ok(answer))
    }

    /// Whether keeping this denied request would let its signer fill the disk for free.
    fn is_too_much(&mut self, request: &Authenticated) -> bool {
        let bytes = self.denied_bytes.1.entry(request.header().identity.clone()).or_default();
        *bytes = bytes.saturating_add(request.bytes().len());
        *bytes > limits::DENIED_BYTES_A_MINUTE
    }
}

impl Batch<'_> {
    fn answered(&self, header: &Header) -> Option<EntryId> {
        let unlogged = Some(&self.unlogged).filter(|unlogged| !unlogged.is_empty())?;
        unlogged.get(&Nonces::key(header)).map(|(_, entry)| *entry)
    }

    fn require_seen(&self, Seen { size, root }: Seen) -> Result<(), Fault> {
        let had = self.log.had(size, Hash(root.0), &*self.kernel.store)?;
        had.then_some(()).ok_or_else(|| {
            Fault::Malformed(format!(
                "the signer saw a checkpoint of {size} entries that this log never had"
            ))
        })
    }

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

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        OpenError::from(error).into()
    }
}
