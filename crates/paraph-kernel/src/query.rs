//! Queries. They are signed like any request, see only what is committed, and add no entry.

use std::time::{Duration, Instant};

use paraph_core::{
    Answer, Body, EntryId, Fault, KernelView, Name, Nonces, Query, Reader, Request, Time, rehearse,
};
use paraph_tlog::Checkpoint;
use serde::Serialize;

use crate::Kernel;
use crate::log::Log;

/// The longest that one query waits. A client that would wait longer asks again.
const LONGEST_WAIT: Duration = Duration::from_secs(25);

/// An authenticated query that may have to wait for its answer.
pub struct Inquiry {
    caller: Name,
    key: paraph_core::PublicKey,
    query: Query,
    deadline: Instant,
    /// How many entries it has looked at.
    looked_at: u64,
}

impl Inquiry {
    /// Who asks, and with which key.
    pub fn caller(&self) -> (&Name, paraph_core::PublicKey) {
        (&self.caller, self.key)
    }

    pub fn query(&self) -> &Query {
        &self.query
    }

    /// Whether its answer costs about as much as a decision, however large the log is.
    pub fn is_brief(&self) -> bool {
        use Query::{Budget, Check, Consistency, Key, Proof, Rules, Run, Status};
        matches!(
            self.query,
            Status {}
                | Check { .. }
                | Rules(_)
                | Budget(_)
                | Key { .. }
                | Run { .. }
                | Proof { .. }
                | Consistency { .. }
        )
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Makes the next poll give its answer, whatever that is.
    pub fn stop_waiting(&mut self) {
        self.deadline = Instant::now();
    }
}

impl Kernel {
    /// Answers with JSON. It blocks for as long as the query asks to wait.
    pub fn query(&self, request: Request) -> Result<Vec<u8>, Fault> {
        let mut inquiry = self.admit(request)?;
        loop {
            if let Some(answer) = self.poll(&mut inquiry)? {
                return Ok(answer);
            }
            self.wait_beyond(
                inquiry.looked_at,
                inquiry.deadline.saturating_duration_since(Instant::now()).min(self.tick_every()),
            );
        }
    }

    /// The first half of [`Self::query`], for a transport that waits in its own way.
    pub fn admit(&self, request: Request) -> Result<Inquiry, Fault> {
        let arrived = Instant::now();
        let request =
            self.authenticate(vec![request])?.pop().flatten().ok_or(Fault::Unauthenticated)?;
        let (header, mut sequencer) = (request.header(), self.sequencer.lock());
        let log = sequencer.follower.log_as_of(self, arrived)?;
        let is_recognised = log.state.recognises(header, self.now());
        if !is_recognised || sequencer.unlogged.get(header).is_some() {
            return Err(Fault::Unauthenticated);
        }
        let mut query = match request.body() {
            Ok(Body::Query(query)) => query.clone(),
            Ok(_) => return Err(Fault::Malformed("this operation is not a query".to_owned())),
            Err(malformed) => return Err(Fault::Malformed(malformed.0.clone())),
        };
        sequencer.unlogged.insert(header, EntryId(0), self.now());
        drop(sequencer);
        self.claim(Nonces::key(header))?.then_some(()).ok_or(Fault::Unauthenticated)?;
        let wait = query.wait_mut().map_or(Duration::ZERO, |wait| (*wait).into());
        Ok(Inquiry {
            caller: header.identity.clone(),
            key: header.key,
            query,
            deadline: Instant::now() + LONGEST_WAIT.min(wait),
            looked_at: 0,
        })
    }

    /// `None` if it should be polled again once the log has grown, or at its deadline.
    pub fn poll(&self, inquiry: &mut Inquiry) -> Result<Option<Vec<u8>>, Fault> {
        self.tick()?;
        let (caller, may_wait) = (&inquiry.caller, Instant::now() < inquiry.deadline);
        inquiry.looked_at = self.size();
        match &mut inquiry.query {
            Query::Log(filter) => {
                let page = self.page(caller, filter)?;
                if page.entries.is_empty() && page.next.is_none() && may_wait {
                    (filter.from, inquiry.looked_at) =
                        (filter.from.max(Some(EntryId(page.size))), page.size);
                    return Ok(None);
                }
                json(&page)
            }
            // A frozen identity may ask these two: they tell it no more than a denial would.
            Query::Status {} => json(&self.with_log(|log, now| self.status(log, caller, now))?),
            Query::Check { action, under } => json(&Answer::of(
                self.with_log(|log, now| Ok(rehearse(&log.state, caller, action, under, now)))?,
                Some(action),
            )),
            Query::Rules(under) => json(&self.view(caller, |_, reader| Ok(reader.rules(under)?))?),
            Query::Budget(under) => {
                json(&self.view(caller, |_, reader| Ok(reader.budget(under)?))?)
            }
            Query::Identities {} => json(&self.view(caller, |_, reader| Ok(reader.identities()))?),
            Query::Passkeys {} => json(&self.view(caller, |_, reader| Ok(reader.passkeys()))?),
            Query::Console(_) => Err(Fault::NotFound("this kernel has no console".to_owned())),
            Query::Key { identity } => json(&self.view(caller, |_, reader| {
                let unknown = || Fault::NotFound(format!("there is no identity {identity}"));
                reader.key(identity).ok_or_else(unknown)
            })?),
            Query::Scopes {} => json(&self.view(caller, |_, reader| Ok(reader.scopes()))?),
            Query::Policy { scope } => json(&self.view(caller, |_, reader| {
                let policy =
                    reader.policy(scope).map_err(|unknown| Fault::NotFound(unknown.to_string()))?;
                policy.ok_or_else(|| {
                    Fault::NotFound(format!(
                        "scope {scope} has no policy of its own; its parents' apply"
                    ))
                })
            })?),
            Query::Delegations { holder, prefix } => json(&self.view(caller, |_, reader| {
                Ok(reader.delegations(holder.as_ref(), prefix.as_deref()))
            })?),
            Query::Missions {} => json(&self.view(caller, |_, reader| Ok(reader.missions()))?),
            Query::Waivers {} => json(&self.view(caller, |_, reader| Ok(reader.waivers()))?),
            Query::HasPending { mission } => {
                json(&self.view(caller, |_, reader| Ok(reader.has_pending(*mission)))?)
            }
            Query::Pending {} => {
                json(&self.view(caller, |_, reader| Ok(reader.pending().collect::<Vec<_>>()))?)
            }
            Query::Receipt { entry } => {
                json(&self.view(caller, |log, reader| self.receipt(log, reader, *entry))?)
            }
            Query::Run { entry, nonce } => json(&self.run(caller, *entry, *nonce)?),
            Query::Hubs {} => json(&self.hubs(caller)?),
            Query::Heartbeat(beat) => match self.heartbeat(caller, beat)? {
                grants if grants.is_empty() && may_wait => return Ok(None),
                grants => json(&grants),
            },
            Query::Deliver(parcel) => match self.deliver(caller, parcel)? {
                full if !full.taken && full.signals.is_empty() && may_wait => return Ok(None),
                delivered => json(&delivered),
            },
            Query::Collect(ask) => match self.collect(caller, ask)? {
                none if none.pieces.is_empty() && none.running && may_wait => return Ok(None),
                collected => json(&collected),
            },
            Query::Feed(piece) => match self.feed(caller, piece) {
                false if may_wait => return Ok(None),
                taken => json(&taken),
            },
            Query::Draw(ask) => match self.draw(caller, ask)? {
                None if may_wait => return Ok(None),
                piece => json(&piece),
            },
            Query::Consistency { size, to } => {
                json(&self.view(caller, |log, _| self.consistency(log, *size, *to))?)
            }
            Query::Proof { entry } => {
                json(&self.view(caller, |log, reader| self.proof(log, reader, *entry))?)
            }
        }
        .map(Some)
    }

    fn status(&self, log: &Log, caller: &Name, time: Time) -> Result<KernelView, Fault> {
        let open_holds = log.state.reader(caller, time).map_or(0, |reader| reader.open_holds());
        let (key, checkpoint) = (self.key().to_string(), log.signed()?.note().to_owned());
        Ok(KernelView {
            pid: std::process::id(),
            size: log.tree.size(),
            key,
            checkpoint,
            time,
            open_holds,
        })
    }

    pub(crate) fn view<T>(
        &self,
        caller: &Name,
        look: impl FnOnce(&Log, &Reader) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.with_log(|log, now| look(log, &log.state.reader(caller, now)?))
    }

    pub(crate) fn with_log<T>(
        &self,
        look: impl FnOnce(&Log, Time) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        look(self.sequencer.lock().follower.log(self)?, self.now())
    }
}

impl Log {
    pub(crate) fn signed(&self) -> Result<&Checkpoint, Fault> {
        self.checkpoint.as_ref().ok_or(Fault::Unauthenticated)
    }
}

fn json(value: &impl Serialize) -> Result<Vec<u8>, Fault> {
    serde_json::to_vec(value).map_err(|error| Fault::Unavailable(error.to_string()))
}
