//! One identity's line to one kernel.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::SystemTime;

use paraph_core::{
    Answer, AnswerKind, Body, Delegate, Digest, Duration, EntryId, Fault, Header, KernelView, Kind,
    Op, PublicKey, Query, Request, Salt, Seen, Signer, Time, limits,
};
use paraph_tlog::Checkpoint;
use serde::de::DeserializeOwned;

use crate::{Credential, Error, Offer};

/// How often a query whose answer was lost is signed anew.
const ASKED_AGAIN: u32 = 3;

/// A way to a kernel.
pub trait Transport: Send + Sync {
    fn submit(&self, request: Request) -> Result<Reply<Answer>, Error>;

    fn query(&self, request: Request) -> Result<Reply<Vec<u8>>, Error>;

    /// As [`Self::query`], for one that has been asked so many `times` before and not waited out.
    fn query_again(&self, request: Request, _times: u32) -> Result<Reply<Vec<u8>>, Error> {
        self.query(request)
    }

    /// Whether no one else could be answering. If not, an allow is believed only if it is signed.
    fn is_private(&self) -> bool;

    /// The longest that a query should ask to wait, where silence is taken for a lost node.
    fn longest_wait(&self) -> Option<std::time::Duration> {
        None
    }
}

pub struct Reply<T> {
    /// The kernel's.
    pub time: Time,
    pub result: Result<T, Fault>,
    /// The transport had sent these bytes before, and lost the answer.
    pub is_resent: bool,
}

/// It may be shared between threads.
pub struct Client {
    credential: Credential,
    pub(crate) transport: Arc<dyn Transport>,
    /// Kernel time less this machine's, in milliseconds.
    skew: AtomicI64,
}

struct Exchanged<T> {
    header: Header,
    answer: T,
    is_resent: bool,
}

impl<T> Reply<T> {
    /// To a request that was sent once.
    pub fn new(time: Time, result: Result<T, Fault>) -> Self {
        Self { time, result, is_resent: false }
    }
}

impl Client {
    pub fn new(credential: Credential, transport: Arc<dyn Transport>) -> Self {
        Self { credential, transport, skew: AtomicI64::new(0) }
    }

    /// Another identity's line to the same kernel.
    pub fn with(&self, credential: Credential) -> Self {
        Self {
            credential,
            transport: self.transport.clone(),
            skew: self.skew.load(Ordering::Relaxed).into(),
        }
    }

    pub fn credential(&self) -> &Credential {
        &self.credential
    }

    /// Kernel time, as near as the last reply tells.
    pub fn now(&self) -> Time {
        Time(
            Time::from(SystemTime::now())
                .0
                .saturating_add_signed(self.skew.load(Ordering::Relaxed)),
        )
    }

    /// Signs and sends a request that may add an entry. A denial is an answer like any other.
    pub fn write(&self, body: &Body) -> Result<Answer, Error> {
        Ok(self.write_signed(body)?.1)
    }

    /// As [`Self::write`], for a request that is either carried out or an error. Gives its entry.
    pub fn carry_out(&self, body: &Body) -> Result<EntryId, Error> {
        accepted(self.write(body)?)
    }

    /// As [`Self::carry_out`], for a request that gives the key of `new` its place, by a key that
    /// cannot read the log afterwards. If the answer is lost, `new` finds out.
    pub fn hand_over(&self, body: &Body, new: &Credential) -> Result<EntryId, Error> {
        match self.carry_out(body) {
            Err(Error::Duplicate(entry)) if self.with(new.clone()).status().is_ok() => Ok(entry),
            result => result,
        }
    }

    /// A query that may wait can come back empty before its time: ask again.
    pub fn query<T: DeserializeOwned>(&self, mut query: Query) -> Result<T, Error> {
        if let (Some(wait), Some(longest)) = (query.wait_mut(), self.transport.longest_wait()) {
            *wait = (*wait).min(longest.into());
        }
        let (signer, body) = (self.credential.query_signer(), Body::Query(query));
        let send = |request, times| self.transport.query_again(request, times);
        crate::http::parse(&self.exchange(&signer, &body, None, send)?.answer)
    }

    /// The kernel's state, with its checkpoint checked against the log key that this identity knows.
    pub fn status(&self) -> Result<(KernelView, Checkpoint), Error> {
        let view: KernelView = self.query(Query::Status {})?;
        let checkpoint = Checkpoint::open(&view.checkpoint, self.credential.log());
        Ok((
            view,
            checkpoint
                .map_err(|cause| Error::BadReply(format!("its checkpoint is bad: {cause}")))?,
        ))
    }

    /// Signs a delegation and logs it. Gives its id and its entry.
    pub fn delegate(&self, delegate: Delegate) -> Result<(Digest, EntryId), Error> {
        let (header, answer) = self.write_signed(&Body::Delegate(delegate))?;
        Ok((header.id(self.credential.origin()), accepted(answer)?))
    }

    /// Signs a delegation and sends nothing.
    pub fn offer(&self, delegate: Delegate) -> Result<Offer, Error> {
        Ok(Offer::new(self.credential.signer()?.sign(&Body::Delegate(delegate), self.now(), None)))
    }

    /// Has a delegation logged, unless it has been. Gives its entry.
    pub fn present(&self, offer: &Offer) -> Result<EntryId, Error> {
        let request = offer.request();
        let issuer = request.header.identity.clone();
        match self.transport.submit(request)?.result {
            Ok(Answer { result: AnswerKind::Duplicate, entry: Some(entry), .. }) => Ok(entry),
            Ok(answer) => accepted(answer),
            Err(Fault::Unauthenticated) => Err(Error::UnknownKey(issuer)),
            Err(fault) => Err(Error::Fault(fault)),
        }
    }

    pub(crate) fn write_signed(&self, body: &Body) -> Result<(Header, Answer), Error> {
        let signer = self.credential.signer()?;
        let seen = match (self.credential.kind, body.op()) {
            (_, Op::Genesis | Op::Join) => None,
            (Kind::Human, _) => self
                .status()
                .map(|(_, seen)| Some(Seen { size: seen.size(), root: Digest(seen.root().0) }))?,
            _ => None,
        };
        let mut may_ask_anew = true;
        loop {
            let Exchanged { header, answer, is_resent } =
                self.exchange(&signer, body, seen, |request, _| self.transport.submit(request))?;
            let Answer { result: AnswerKind::Duplicate, entry: Some(entry), .. } = answer else {
                return self.require_signed(&header, &answer).map(|()| (header, answer));
            };
            // Unless this very call lost the first answer, someone else has had it. And an erasure's
            // entry does not tell if it is off the disk.
            let may_learn = is_resent && body.op() != Op::Erase;
            let story = may_learn.then(|| self.story(entry).ok()).flatten();
            let story = story.ok_or(Error::Duplicate(entry))?;
            match story.entries().find(|entry| entry.leaf.request.as_ref() == Some(&header)) {
                Some(own) => return Ok((header, Answer::logged(own.leaf.clone(), body.action()))),
                // It joined a hold or was only counted, and so changed nothing.
                None if may_ask_anew => may_ask_anew = false,
                None => return Err(Error::Duplicate(entry)),
            }
        }
    }

    /// Where someone else could be answering, only the log key's word is taken for an allow.
    fn require_signed(&self, request: &Header, answer: &Answer) -> Result<(), Error> {
        if answer.result != AnswerKind::Allow || self.transport.is_private() {
            return Ok(());
        }
        let key = PublicKey(self.credential.log().key());
        match answer.allowance(request.id(self.credential.origin())).zip(answer.signature) {
            Some((message, signature)) if key.verifies(message.as_bytes(), &signature) => Ok(()),
            _ => Err(Error::BadReply(
                "it says \"allow\", and the log key has not signed that".to_owned(),
            )),
        }
    }

    /// A request that is not recognised is tried again where there is cause to: once by the
    /// kernel's clock, once after presenting the delegations that would enrol this key, and if it
    /// is a query that a node has heard already.
    fn exchange<T>(
        &self,
        signer: &Signer,
        body: &Body,
        seen: Option<Seen>,
        send: impl Fn(Request, u32) -> Result<Reply<T>, Error>,
    ) -> Result<Exchanged<T>, Error> {
        let bytes = body.to_bytes();
        if bytes.len() > limits::BODY_BYTES {
            return Err(Error::Fault(Fault::Malformed(format!(
                "the request has {} bytes, and the limit is 1 MiB; ask for less at once",
                bytes.len()
            ))));
        }
        let (mut may_reset, mut offers) = (true, self.credential.offers.as_slice());
        // These two move a hub's output, so a second hearing would double it or hide a gap.
        let is_repeatable = !matches!(body, Body::Query(Query::Deliver(_) | Query::Collect(_)));
        let (is_query, mut asked_again) = (body.op() == Op::Query, 0);
        loop {
            let request =
                signer.sign_bytes(body.op(), bytes.clone(), self.now(), Salt::random(), seen);
            let header = request.header.clone();
            let Reply { time, result, is_resent } = send(request, asked_again)?;
            let is_skewed = time.since(header.time).max(header.time.since(time))
                > Duration(limits::REQUEST_WINDOW.0 / 2);
            self.skew.store(
                time.0.wrapping_sub(Time::from(SystemTime::now()).0).cast_signed(),
                Ordering::Relaxed,
            );
            let may_ask_again = is_query && is_repeatable && asked_again < ASKED_AGAIN;
            match result {
                Ok(answer) => return Ok(Exchanged { header, answer, is_resent }),
                Err(Fault::Unauthenticated) if is_resent && may_ask_again => asked_again += 1,
                // A write that is too late by this node's clock may have been in time for another.
                Err(Fault::Unauthenticated) if is_resent && (is_query || is_skewed) => {
                    let why = "the answer was lost, and the request may or may not have been heard";
                    return Err(Error::Fault(Fault::Unavailable(why.to_owned())));
                }
                Err(Fault::Unauthenticated) if is_skewed && may_reset => may_reset = false,
                Err(Fault::Unauthenticated) if !offers.is_empty() => {
                    std::mem::take(&mut offers)
                        .iter()
                        .try_for_each(|offer| self.present(offer).map(drop))?;
                }
                Err(Fault::Unauthenticated) => return Err(Error::UnknownKey(header.identity)),
                Err(fault) => return Err(Error::Fault(fault)),
            }
        }
    }
}

pub(crate) fn accepted(answer: Answer) -> Result<EntryId, Error> {
    match answer.entry {
        Some(entry) if answer.result != AnswerKind::Deny => Ok(entry),
        _ => Err(Error::Denied(Box::new(answer))),
    }
}
