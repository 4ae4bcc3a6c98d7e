//! Receiving: verify, keep, and only then answer. Also the direct HTTP endpoint.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use crate::envelope::{self, Envelope};
use crate::error::{Code, Result};
use crate::http::{Incoming, Reply, Service};
use crate::inbox::{Arrival, Intake, Kept};
use crate::verify::{Authentic, NO_AUTHORITY, Verifier};
use crate::{batch, json};

pub(crate) const DISCOVERY_PATH: &str = "/.well-known/ithuriel";
pub(crate) const DELIVERY_PATH: &str = "/.well-known/ithuriel/v1";

/// Puts an accepted signal on record with the host, and returns the number of its entry.
pub type Recorder = dyn Fn(&Kept) -> Result<u64> + Send + Sync;

/// A recipient with an inbox.
pub struct Receiver {
    pub verifier: Verifier,
    pub intake: Intake,
    pub recorder: Option<Arc<Recorder>>,
}

/// The answer to a sender whose signal is in the inbox.
#[derive(Clone, Debug, Serialize)]
pub struct Acceptance {
    accepted: bool,
    pub status: Arrival,
    pub envelope_id: String,
    pub canonical_digest: String,
    /// The size of the object, if it was fetched this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canonical_bytes: Option<usize>,
    authority: &'static str,
    /// The host's entry, which is the recipient's business and not the sender's.
    #[serde(skip)]
    pub entry: Option<u64>,
}

impl Receiver {
    /// Returns once the signal and its object are on disk. A retry fetches nothing.
    pub fn receive(&self, envelope: Envelope) -> Result<Acceptance> {
        batch::next(self.receive_all(vec![envelope]))
    }

    /// Receives several at less cost, with an outcome for each. Their objects are in memory at once.
    pub fn receive_all(&self, envelopes: Vec<Envelope>) -> Vec<Result<Acceptance>> {
        let mut fetched = Vec::new();
        let mut fetch = |authentic: Authentic| {
            let (envelope, largest) = (authentic.envelope(), self.verifier.policy.limits.max_bytes);
            let known = self.intake.screen(envelope, largest)?;
            let mut acceptance = Acceptance {
                accepted: true,
                status: known.unwrap_or(Arrival::Accepted),
                envelope_id: envelope.id.clone(),
                canonical_digest: envelope.canonical.digest.clone(),
                canonical_bytes: None,
                authority: NO_AUTHORITY,
                entry: None,
            };
            if known.is_none() {
                let verified = self.verifier.fetch(authentic)?;
                acceptance.canonical_bytes = Some(verified.bytes().len());
                fetched.push(verified);
            }
            Ok(acceptance)
        };
        let authentic = self.verifier.authenticate(envelopes);
        let hoped: Vec<Result<_>> =
            authentic.into_iter().map(|authentic| fetch(authentic?)).collect();
        let mut kept = self.intake.keep_all(fetched).into_iter();
        let mut confirm = |mut acceptance: Acceptance| {
            if acceptance.canonical_bytes.is_some() {
                acceptance.status = batch::next(&mut kept)?;
            }
            acceptance.entry = self.record(&acceptance.envelope_id, acceptance.status)?;
            Ok(acceptance)
        };
        hoped.into_iter().map(|acceptance| confirm(acceptance?)).collect()
    }

    /// Receives a signal for a caller that wants the verification result and the bytes at once.
    pub fn verify(&self, envelope: Envelope) -> Result<(Value, Vec<u8>)> {
        let (id, verified) = (envelope.id.clone(), self.verifier.verify(envelope)?);
        let (mut report, bytes) = (verified.report(true), verified.bytes().to_vec());
        let arrival = self.intake.keep(verified)?;
        if arrival != Arrival::Accepted {
            json::set(&mut report, "replay_status", "duplicate");
        }
        if let Some(entry) = self.record(&id, arrival)? {
            json::set(&mut report, "entry", entry);
        }
        Ok((report, bytes))
    }

    fn describe(&self) -> Reply {
        let policy = &self.verifier.policy;
        let description = json!({
            "protocols": [envelope::PROTO],
            "endpoint": DELIVERY_PATH,
            "max_body_bytes": envelope::MAX_BYTES,
            "max_canonical_bytes": policy.limits.max_bytes,
            "max_ttl_seconds": policy.max_ttl_seconds,
            "max_inbox_bytes": self.intake.quota().max_bytes,
            "semantics": "attention-only",
        });
        Reply::new(200, description)
    }

    /// If this fails the signal is still kept: a retry, or the next reader, records it.
    fn record(&self, envelope_id: &str, arrival: Arrival) -> Result<Option<u64>> {
        if self.recorder.is_none() || arrival == Arrival::Purged {
            return Ok(None);
        }
        Ok(self.recorded(self.intake.inbox().get(envelope_id)?)?.entry)
    }

    /// The signal with its entry, if the host keeps a record.
    pub(crate) fn recorded(&self, mut signal: Kept) -> Result<Kept> {
        if let Some(recorder) = &self.recorder {
            self.intake.inbox().record(&mut signal, &**recorder)?;
        }
        Ok(signal)
    }
}

impl Service for Receiver {
    fn answer(&self, request: &Incoming) -> Result<Reply> {
        batch::next(self.answer_all(std::slice::from_ref(request)))
    }

    fn batches(&self) -> bool {
        self.verifier.resolvers.are_prompt() && self.verifier.policy.binding.is_none()
    }

    fn answer_all(&self, requests: &[Incoming]) -> Vec<Result<Reply>> {
        let outcomes = batch::advance(requests.iter().map(delivered), |all| self.receive_all(all));
        let reply = |(request, outcome): (&Incoming, Result<Acceptance>)| match request.route() {
            ("GET", DISCOVERY_PATH) => Ok(self.describe()),
            _ => Ok(Reply::new(202, outcome?)),
        };
        requests.iter().zip(outcomes).map(reply).collect()
    }

    fn refuse(&self, code: Code) -> Reply {
        Reply::not_accepted(if code == Code::Local { Code::Internal } else { code })
    }
}

fn delivered(request: &Incoming) -> Result<Envelope> {
    if request.route() != ("POST", DELIVERY_PATH) {
        return Err(request.not_found());
    }
    request.check_rate()?;
    request.check_media_type(envelope::MEDIA_TYPE)?;
    Envelope::parse(request.body()?)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;
    use crate::fixture::{Desk, code, exchange, serve};
    use crate::inbox::Quota;
    use crate::{Members, PrivateKey};

    const TYPE: &str = "Content-Type: Application/Ithuriel+JSON; charset=utf-8\r\n";

    #[test]
    fn each_outcome_has_the_protocols_status() {
        let desk = Desk::new(Quota { max_bytes: 67_000, ..Quota::default() });
        let (server, pair) = (serve(desk.receiver), desk.pair);
        let post =
            |body: &str| exchange(server.address, &format!("POST {DELIVERY_PATH}"), TYPE, body);
        let first = pair.signal("plan");
        let mut accepted = json!({
            "accepted": true, "status": "accepted", "envelope_id": first.id, "canonical_bytes": 4,
            "canonical_digest": first.canonical.digest, "authority": "not-granted-by-ithuriel",
        });
        assert_eq!(post(&first.to_indented()), (202, accepted.clone()));
        accepted["status"] = "already_accepted".into();
        accepted.as_object_mut().unwrap().remove("canonical_bytes");
        assert_eq!(post(&json!(first).to_string()), (202, accepted));

        let edited = |from: &str, to: &str| first.to_indented().replace(from, to);
        let reuse = pair.signal_with("x", |m| m.nonce.clone_from(&first.nonce));
        for (body, status, error) in [
            (reuse.to_indented(), 409, "nonce-conflict"),
            (pair.signal("more").to_indented(), 507, "inbox-capacity-exceeded"),
            (edited("handoff", "other"), 400, "invalid-signature"),
            (edited("text:plan", "http://[x"), 400, "invalid-envelope"),
            (edited(&first.issued_at, "0001-01-01T00:00:00+01:00"), 400, "invalid-timestamp"),
            (edited(&first.issued_at, "0001-01-01T00:00:00Z"), 400, "ttl-exceeded"),
            ("[".repeat(65_000), 400, "invalid-json"),
            (String::new(), 413, "invalid-body-size"),
        ] {
            assert_eq!(post(&body), (status, json!({"accepted": false, "error": error})));
        }
        let status = |line: &str| exchange(server.address, line, "", "{}").0;
        assert_eq!(status(&format!("POST {DELIVERY_PATH}")), 415);
        assert_eq!(status(&format!("POST {DELIVERY_PATH}?x")), 404);
        assert_eq!(status(&format!("GET {DISCOVERY_PATH}")), 200);
    }

    #[test]
    fn in_a_batch_each_signal_has_the_outcome_it_would_have_alone() {
        let desk = Desk::new(Quota { max_records: 3, ..Quota::default() });
        let (old, pair) = (desk.deliver("old"), &desk.pair);
        let (new, forged) = (pair.signal("new"), Members::clone(&pair.signal("forged")));
        let batch = [
            (
                pair.signal_with("x", |m| m.sender = "stranger".into()),
                Err(Code::UntrustedSenderKey),
            ),
            (new.clone(), Ok(Arrival::Accepted)),
            (forged.sign(&PrivateKey::generate()).unwrap(), Err(Code::InvalidSignature)),
            (old, Ok(Arrival::AlreadyAccepted)),
            (pair.signal_with("x", |m| m.canonical.uri += "y"), Err(Code::CanonicalDigestMismatch)),
            (pair.signal_with("x", |m| m.nonce.clone_from(&new.nonce)), Err(Code::NonceConflict)),
            (new, Ok(Arrival::AlreadyAccepted)),
            (pair.signal("last"), Ok(Arrival::Accepted)),
            (pair.signal("over"), Err(Code::InboxRecordLimitExceeded)),
        ];
        let (envelopes, expected): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let outcomes = desk.receiver.receive_all(envelopes).into_iter();
        assert_eq!(
            Vec::from_iter(outcomes.map(|o| o.map(|a| a.status).map_err(|e| e.code))),
            expected
        );
        let sound = desk.receiver.verifier.authenticate(vec![pair.signal("a"), pair.signal("b")]);
        assert!(matches!(sound[..], [Ok(_), Ok(_)]));
    }

    #[test]
    fn a_signal_is_recorded_once_even_if_the_first_try_fails() {
        let (mut desk, tries) = (Desk::new(Quota::default()), AtomicU64::new(0));
        desk.receiver.recorder =
            Some(Arc::new(move |_| match tries.fetch_add(1, Ordering::SeqCst) {
                0 => Err(Code::Overloaded.because("the host is away")),
                entry => Ok(entry),
            }));
        let signal = desk.pair.signal("plan");
        assert_eq!(code(desk.receive(signal.clone())), Code::Overloaded);
        for _ in 0..2 {
            assert_eq!(desk.receiver.receive(signal.clone()).unwrap().entry, Some(1));
        }
    }
}
