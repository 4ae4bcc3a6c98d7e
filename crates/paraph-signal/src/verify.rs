//! The checks on an incoming signal, in the protocol's order.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::envelope::Envelope;
use crate::error::{Code, Result, ensure};
use crate::key::{PublicKey, all_signed};
use crate::resolve::{Limits, Resolvers};
use crate::time::Time;
use crate::trust::{Trust, unknown_key};
use crate::{batch, text};

/// What every result says about authority.
pub const NO_AUTHORITY: &str = "not-granted-by-ithuriel";

/// Decides whether this sender may speak for this object at this URI.
pub type Binding = dyn Fn(&Envelope) -> Result<bool> + Send + Sync;

/// What a recipient accepts.
#[derive(Clone)]
pub struct Policy {
    pub recipient: String,
    /// `None` accepts every kind.
    pub kinds: Option<BTreeSet<String>>,
    pub max_skew_seconds: u64,
    pub max_ttl_seconds: u64,
    pub limits: Limits,
    pub binding: Option<Arc<Binding>>,
}

impl Policy {
    /// The protocol's defaults.
    pub fn new(recipient: impl Into<String>) -> Self {
        Self {
            recipient: recipient.into(),
            kinds: None,
            max_skew_seconds: 300,
            max_ttl_seconds: 86_400,
            limits: Limits::default(),
            binding: None,
        }
    }
}

/// A recipient's policy, trust and resolvers.
#[derive(Clone)]
pub struct Verifier {
    pub policy: Policy,
    pub trust: Arc<dyn Trust>,
    pub resolvers: Resolvers,
}

/// An envelope that a trusted key signed for us. Its object has not been seen.
pub struct Authentic {
    envelope: Envelope,
    key: PublicKey,
}

/// An authentic envelope with the exact bytes that it names. Only a [`Verifier`] makes one.
pub struct Verified {
    envelope: Envelope,
    bytes: Vec<u8>,
    bound: bool,
    at: Time,
}

impl Verifier {
    /// Checks the address, the times and the signature. It fetches nothing and accepts nothing.
    pub fn inspect(&self, envelope: Envelope) -> Result<Authentic> {
        self.check_address(&envelope)?;
        let key = self.usable_key(&envelope, Time::now())?;
        batch::next(check_signatures(vec![(envelope, key)]))
    }

    /// Runs every check but those for replay, which need a store.
    pub fn verify(&self, envelope: Envelope) -> Result<Verified> {
        self.fetch(batch::next(self.authenticate(vec![envelope]))?)
    }

    /// All that must pass before the sender may cause a fetch.
    pub(crate) fn authenticate(&self, envelopes: Vec<Envelope>) -> Vec<Result<Authentic>> {
        let find_key = |envelope: Envelope| {
            self.check_address(&envelope)?;
            self.resolvers.check(&envelope.canonical.uri, Code::SchemeNotAllowed)?;
            self.usable_key(&envelope, Time::now()).map(|key| (envelope, key))
        };
        batch::advance(envelopes.into_iter().map(find_key), check_signatures)
    }

    pub(crate) fn fetch(&self, Authentic { envelope, key }: Authentic) -> Result<Verified> {
        let bytes = self.resolvers.resolve(&envelope.canonical.uri, self.policy.limits)?;
        ensure!(
            text::digest(&bytes) == envelope.canonical.digest,
            Code::CanonicalDigestMismatch,
            "the object is not the version that the sender signed for; ask for a new signal"
        );
        if let Some(binding) = &self.policy.binding {
            ensure!(
                binding(&envelope).map_err(|error| error.recode(Code::ObjectBindingPolicyFailed))?,
                Code::ObjectBindingRejected,
                "{:?} may not speak for this object",
                envelope.sender
            );
        }
        // The signal may have expired, or its key been revoked, during the fetch.
        let at = Time::now();
        if self.usable_key(&envelope, at)? != key {
            return Err(unknown_key(&envelope.sender, &envelope.key_id));
        }
        Ok(Verified { envelope, bytes, bound: self.policy.binding.is_some(), at })
    }

    fn check_address(&self, envelope: &Envelope) -> Result<()> {
        let Policy { recipient, kinds, .. } = &self.policy;
        ensure!(!recipient.is_empty(), Code::RecipientPolicyRequired, "no recipient is configured");
        ensure!(
            envelope.recipient == *recipient,
            Code::RecipientMismatch,
            "it is addressed to {:?}, not to {recipient:?}",
            envelope.recipient
        );
        ensure!(
            kinds.as_ref().is_none_or(|kinds| kinds.contains(&envelope.kind)),
            Code::KindNotAllowed,
            "signals of kind {} are not accepted",
            envelope.kind
        );
        Ok(())
    }

    /// The checks whose answer can change with time.
    fn usable_key(&self, envelope: &Envelope, now: Time) -> Result<PublicKey> {
        let (issued, expires, policy) = (envelope.issued(), envelope.expires(), &self.policy);
        ensure!(
            issued <= now.plus(policy.max_skew_seconds),
            Code::IssuedInFuture,
            "it is dated {issued} and the time here is {}; check both clocks",
            now.whole()
        );
        envelope.check_unexpired(now)?;
        ensure!(expires > issued, Code::InvalidExpiry, "it expires before it is issued");
        ensure!(
            expires <= issued.plus(policy.max_ttl_seconds),
            Code::TtlExceeded,
            "it lives longer than the {} seconds allowed",
            policy.max_ttl_seconds
        );
        ensure!(
            self.trust.owner().is_none_or(|owner| owner == policy.recipient),
            Code::RecipientOwnershipMismatch,
            "the trust store belongs to another recipient"
        );
        match self.trust.key(&envelope.sender, &envelope.key_id)? {
            Some(known) if known.is_usable(issued, now) => Ok(known.key),
            Some(_) => Err(Code::UntrustedSenderKey.because(format!(
                "the key of {:?} is revoked, or was not valid at {issued}",
                envelope.sender
            ))),
            None => Err(unknown_key(&envelope.sender, &envelope.key_id)),
        }
    }
}

fn check_signatures(claims: Vec<(Envelope, PublicKey)>) -> Vec<Result<Authentic>> {
    let signed = |(envelope, key): &(Envelope, PublicKey)| {
        Some((*key, envelope.signing_bytes(), *envelope.require_signature().ok()?))
    };
    let all_hold = claims.len() > 1
        && claims.iter().map(signed).collect::<Option<Vec<_>>>().is_some_and(all_signed);
    let check = |(envelope, key): (Envelope, PublicKey)| {
        if !all_hold {
            envelope.check_signature(&key)?;
        }
        Ok(Authentic { envelope, key })
    };
    claims.into_iter().map(check).collect()
}

impl Authentic {
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// The protocol's inspection result.
    pub fn report(&self) -> Value {
        json!({
            "sender": self.envelope.sender,
            "recipient": self.envelope.recipient,
            "envelope_id": self.envelope.id,
            "key_id": self.envelope.key_id,
            "signature_verified": true,
            "recipient_verified": true,
            "canonical_verified": false,
            "decision": "inspection-only",
            "authority": NO_AUTHORITY,
        })
    }
}

impl Verified {
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// The object as it was verified. Use these bytes: its URI may hold others by now.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The protocol's verification result.
    pub fn report(&self, replay_checked: bool) -> Value {
        let (envelope, canonical) = (&self.envelope, &self.envelope.canonical);
        json!({
            "accepted": true,
            "status": "verified",
            "sender": envelope.sender,
            "recipient": envelope.recipient,
            "envelope_id": envelope.id,
            "kind": envelope.kind,
            "object_id": canonical.object_id,
            "canonical_uri": canonical.uri,
            "canonical_digest": canonical.digest,
            "signature_verified": true,
            "recipient_verified": true,
            "canonical_verified": true,
            "object_binding": match self.bound {
                true => "verified-by-recipient-policy",
                false => "not-established-by-ithuriel",
            },
            "replay_status": if replay_checked { "new" } else { "not-checked" },
            "snapshot": {
                "digest": canonical.digest,
                "uri": canonical.uri,
                "verified_at": self.at.whole(),
                "bytes": self.bytes.len(),
            },
            "envelope_sha256": text::digest(envelope.to_indented().as_bytes()),
            "authority": NO_AUTHORITY,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::database::Missing;
    use crate::envelope::Members;
    use crate::fixture::{Fault, Pair, RECIPIENT, SENDER, code, folder};
    use crate::key::PrivateKey;
    use crate::trust::TrustDatabase;

    fn from_now(seconds: i64) -> String {
        Time::now().minus(1_000_000).plus((1_000_000 + seconds) as u64).to_string()
    }

    /// With faults from some point on, the earliest is the one reported.
    #[test]
    fn checks_run_in_the_protocols_order() {
        let mut pair = Pair::new();
        pair.verifier.policy.kinds = Some(["handoff".to_owned()].into());
        let faults: [Fault<Members>; 9] = [
            (Code::CanonicalDigestMismatch, |m| m.canonical.digest = text::digest(b"other")),
            (Code::UntrustedSenderKey, |m| m.sender = "stranger".into()),
            (Code::TtlExceeded, |m| m.expires_at = from_now(90_000)),
            (Code::InvalidExpiry, |m| (m.issued_at, m.expires_at) = (from_now(200), from_now(100))),
            (Code::Expired, |m| m.expires_at = from_now(-1)),
            (Code::IssuedInFuture, |m| m.issued_at = from_now(400)),
            (Code::SchemeNotAllowed, |m| m.canonical.uri = "file:///plan".into()),
            (Code::KindNotAllowed, |m| m.kind = "gossip".into()),
            (Code::RecipientMismatch, |m| m.recipient = "another".into()),
        ];
        let mut members = Members::clone(&pair.signal("plan"));
        for (expected, fault) in faults {
            fault(&mut members);
            let envelope = members.clone().sign(&pair.key).unwrap();
            assert_eq!(code(pair.verifier.verify(envelope)), expected);
        }
    }

    #[test]
    fn only_a_valid_signature_causes_a_fetch() {
        let mut pair = Pair::new();
        pair.resolve_with(|_| panic!("fetched"));
        let forged = Members::clone(&pair.signal("plan")).sign(&PrivateKey::generate()).unwrap();
        assert_eq!(code(pair.verifier.verify(forged)), Code::InvalidSignature);
        let mut unsigned = json!(pair.signal("plan"));
        unsigned["signature"] = Value::Null;
        let unsigned = Envelope::from_json(unsigned).unwrap();
        assert_eq!(code(pair.verifier.verify(unsigned)), Code::MissingSignature);
        let report = pair.verifier.inspect(pair.signal("plan")).unwrap().report();
        assert_eq!(report["decision"], "inspection-only");
    }

    #[test]
    fn a_revocation_during_the_fetch_counts() {
        let (dir, mut pair) = (folder(), Pair::new());
        let trust = TrustDatabase::open(&dir.path().join("t.db"), RECIPIENT, Missing::Create);
        let (trust, key) = (Arc::new(trust.unwrap()), pair.key.public());
        trust.add(SENDER, key.into()).unwrap();
        pair.verifier.trust = trust.clone();
        assert_eq!(pair.verifier.verify(pair.signal("plan")).unwrap().bytes(), b"plan");
        pair.resolve_with(move |_| {
            trust.revoke(SENDER, &key.id(), Time::now()).map(|()| b"plan".to_vec())
        });
        assert_eq!(code(pair.verifier.verify(pair.signal("plan"))), Code::UntrustedSenderKey);
    }

    #[test]
    fn the_host_may_bind_senders_to_objects() {
        let mut pair = Pair::new();
        pair.verifier.policy.binding = Some(Arc::new(|envelope| match &*envelope.canonical.uri {
            "text:broken" => Err(Code::Local.because("no registry")),
            uri => Ok(uri == "text:mine"),
        }));
        let verify = |text| pair.verifier.verify(pair.signal(text));
        let report = verify("mine").unwrap().report(false);
        assert_eq!(report["object_binding"], "verified-by-recipient-policy");
        assert_eq!(code(verify("theirs")), Code::ObjectBindingRejected);
        assert_eq!(code(verify("broken")), Code::ObjectBindingPolicyFailed);
    }
}
