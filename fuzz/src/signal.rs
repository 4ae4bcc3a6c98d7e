//! Signals: envelopes, members that a trusted sender then signs, times, invites and claims.

use std::sync::{Arc, LazyLock};

use paraph_signal::enroll::{Claim, Invite};
use paraph_signal::resolve::Resolvers;
use paraph_signal::trust::Senders;
use paraph_signal::{Canonical, Envelope, Members, Policy, PrivateKey, Time, Verifier};
use serde_json::{Value, json};

const OBJECT: &[u8] = b"Ship it";
const URN: &str = "urn:uuid:3f2b8c1e-7a4d-4e9b-8c5f-1d2e3f4a5b6c";

static KEY: LazyLock<PrivateKey> = LazyLock::new(|| PrivateKey::from_seed(&[1; 32]));
static VERIFIER: LazyLock<Verifier> = LazyLock::new(|| {
    let trust = Senders::from([("planner".into(), vec![KEY.public().into()])]);
    let mut resolvers = Resolvers::default();
    resolvers.register("notes", |_: &str, _| Ok(OBJECT.to_vec())).unwrap();
    let policy = Policy { max_ttl_seconds: u64::MAX, ..Policy::new("builder") };
    Verifier { policy, trust: Arc::new(trust), resolvers }
});

pub fn check(input: &[u8]) {
    if let Ok(envelope) = Envelope::parse(input) {
        assert!(verify(envelope).is_none_or(|members| members == sample()));
    }
    if let Ok(members) = serde_json::from_slice::<Members>(input)
        && let Some(members) = members.sign(&KEY).ok().and_then(verify)
    {
        assert_eq!((members.sender, members.recipient), ("planner".into(), "builder".into()));
        assert_eq!(
            (members.key_id, members.canonical.digest),
            (KEY.public().id(), sample().canonical.digest)
        );
        assert!(members.expires_at.parse::<Time>().unwrap() > members.issued_at.parse().unwrap());
    }
    if let Ok(time) = String::from_utf8_lossy(input).parse::<Time>() {
        assert_eq!(time.to_string().parse::<Time>().unwrap(), time);
    }
    let Ok(value) = serde_json::from_slice::<Value>(input) else { return };
    let claim = Invite::from_json(value.clone()).map(|invite| invite.claim(&KEY));
    if let Ok(claim) = claim.or_else(|_| Claim::from_json(value)) {
        Claim::from_json(json!(claim)).unwrap();
    }
}

fn verify(envelope: Envelope) -> Option<Members> {
    assert_eq!(Envelope::parse(envelope.to_indented().as_bytes()).unwrap(), envelope);
    let verified = VERIFIER.verify(envelope).ok()?;
    Some(Members::clone(verified.envelope()))
}

pub fn seeds() -> Vec<Vec<u8>> {
    let Members { issued_at, expires_at, nonce, .. } = sample();
    let envelope = sample().sign(&KEY).unwrap();
    assert!(verify(envelope.clone()).is_some());
    let invite = json!({
        "version": "ithuriel-enroll-invite/1", "invite_id": URN, "recipient": "builder", "sender": "planner",
        "token": nonce, "issued_at": issued_at, "expires_at": expires_at,
    });
    let claim = Invite::from_json(invite.clone()).unwrap().claim(&KEY);
    let files = [json!(envelope), json!(sample()), invite, json!(claim)].map(|it| it.to_string());
    files.into_iter().chain([expires_at]).map(String::into_bytes).collect()
}

fn sample() -> Members {
    Members {
        canonical: Canonical::of("plan", "notes://host/plan", OBJECT),
        expires_at: "2999-01-01T00:00:00.5+01:30".into(),
        id: URN.into(),
        issued_at: "2020-02-29T00:00:00Z".into(),
        key_id: KEY.public().id(),
        kind: "handoff".into(),
        nonce: "A".repeat(43),
        proto: "ithuriel/1".into(),
        recipient: "builder".into(),
        sender: "planner".into(),
    }
}
