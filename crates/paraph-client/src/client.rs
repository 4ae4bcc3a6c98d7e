//! One identity's line to one kernel.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::SystemTime;

use paraph_core::{
    Answer, AnswerKind, Body, Delegate, Digest, Duration, EntryId, Fault, Header, KernelView, Kind,
    Op, Query, Request, Salt, Seen, Signer, Time, limits,
};
use paraph_tlog::Checkpoint;
use serde::de::DeserializeOwned;

use crate::{Credential, Error, Offer};

/// A way to a kernel.
pub trait Transport: Send + Sync {
    fn submit(&self, request: Request) -> Result<Reply<Answer>, Error>;

    fn query(&self, request: Request) -> Result<Reply<Vec<u8>>, Error>;

    /// Whether no one else could be answering. If not, an allow is believed only with its proof.
    fn is_private(&self) -> bool;
}

pub struct Reply<T> {
    /// The kernel's.
    pub time: Time,
    pub result: Result<T, Fault>,
}

/// It may be shared between threads.
pub struct Client {
    credential: Credential,
    pub(crate) transport: Arc<dyn Transport>,
    /// Kernel time less this machine's, in milliseconds.
    skew: AtomicI64,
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

    pub fn query<T: DeserializeOwned>(&self, query: Query) -> Result<T, Error> {
        let signer = self.credential.query_signer();
        crate::http::parse(
            &self
                .exchange(&signer, &Body::Query(query), None, |request| {
                    self.transport.query(request)
                })?
                .1,
        )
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
        match self.exchange(&signer, body, seen, |request| self.transport.submit(request))? {
            (_, Answer { result: AnswerKind::Duplicate, entry: Some(entry), .. }) => {
                Err(Error::Duplicate(entry))
            }
            signed_and_answered => Ok(signed_and_answered),
        }
    }

    /// A request that is not recognised is tried again where there is cause to: once by the
    /// kernel's clock, and once after presenting the delegations that would enrol this key.
    fn exchange<T>(
        &self,
        signer: &Signer,
        body: &Body,
        seen: Option<Seen>,
        send: impl Fn(Request) -> Result<Reply<T>, Error>,
    ) -> Result<(Header, T), Error> {
        let bytes = body.to_bytes();
        if bytes.len() > limits::BODY_BYTES {
            return Err(Error::Fault(Fault::Malformed(format!(
                "the request has {} bytes, and the limit is 1 MiB",
                bytes.len()
            ))));
        }
        let (mut may_reset, mut offers) = (true, self.credential.offers.as_slice());
        loop {
            let request =
                signer.sign_bytes(body.op(), bytes.clone(), self.now(), Salt::random(), seen);
            let header = request.header.clone();
            let Reply { time, result } = send(request)?;
            let is_skewed = time.since(header.time).max(header.time.since(time))
                > Duration(limits::REQUEST_WINDOW.0 / 2);
            self.skew.store(
                time.0.wrapping_sub(Time::from(SystemTime::now()).0).cast_signed(),
                Ordering::Relaxed,
            );
            match result {
                Ok(answer) => return Ok((header, answer)),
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
