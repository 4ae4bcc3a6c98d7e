//! Passkeys, with an authenticator in software that can be made to misbehave.

use AnswerKind::{Allow, Done, Duplicate, Hold};
use p256::ecdsa::signature::Signer as _;
use paraph_core::*;

use crate::assert_denied;
use crate::rig::*;

const SITE: &str = "http://localhost:7342";
/// The user was present and verified.
const BOUND: u8 = 0x05;
const SYNCED: u8 = 0x1d;

const POLICY: &str = r#"
[[rule]]
hold = ["exec:push"]
[[rule]]
hold = ["exec:publish"]
passkey = true
[[rule]]
hold = ["exec:deploy"]
approvers = ["owner", "editor", "treasurer"]
quorum = 2
passkey = "device-bound"
"#;

#[derive(Clone)]
pub struct Authenticator {
    holder: Name,
    seed: [u8; 32],
    es256: bool,
    pub flags: u8,
    host: &'static str,
    /// The members of the client data, after the challenge.
    client: String,
    pub entry: EntryId,
}

impl Authenticator {
    pub fn enrol(rig: &Rig, holder: &Signer, es256: bool, flags: u8) -> Self {
        let mut made = Self {
            holder: holder.identity.clone(),
            seed: Digest::of(Salt::random().0).0,
            es256,
            flags,
            host: "localhost",
            client: format!(r#""type":"webauthn.get","origin":"{SITE}","crossOrigin":false"#),
            entry: EntryId(0),
        };
        made.entry = rig.done(holder, Body::AddPasskey(made.enrolment()));
        made
    }

    fn p256(&self) -> p256::ecdsa::SigningKey {
        p256::ecdsa::SigningKey::from_slice(&self.seed).unwrap()
    }

    fn enrolment(&self) -> AddPasskey {
        let (info, key) = match self.es256 {
            true => (
                "MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgA",
                self.p256().verifying_key().to_sec1_point(false).as_bytes().to_vec(),
            ),
            false => ("MCowBQYDK2VwAyEA", SecretKey::from_seed(self.seed).public().0.to_vec()),
        };
        AddPasskey {
            label: "phone".into(),
            site: SITE.parse().unwrap(),
            credential: Bytes(Digest::of(self.seed).0.into()),
            public: Bytes([info.parse::<Bytes>().unwrap().0, key].concat()),
            grade: if self.flags == BOUND { Grade::DeviceBound } else { Grade::Passkey },
        }
    }

    pub fn sign(&self, rig: &Rig, body: &Body) -> Request {
        let mut request = rig.sign(&rig.signer(self.holder.as_str()), body);
        let header = &mut request.header;
        let challenge = Bytes(Digest::of(header.passkey_message(&rig.key.origin)).0.into());
        let client_data = format!(r#"{{"challenge":"{challenge}",{}}}"#, self.client).into_bytes();
        let data = [&Digest::of(self.host).0[..], &[self.flags, 0, 0, 0, 0]].concat();
        let signed = [&data[..], &Digest::of(&client_data).0].concat();
        let signature = match self.es256 {
            true => {
                let signature: p256::ecdsa::Signature = self.p256().sign(&signed);
                signature.to_der().as_bytes().to_vec()
            }
            false => SecretKey::from_seed(self.seed).sign(&signed).0.to_vec(),
        };
        let assertion = Assertion {
            public: self.enrolment().public,
            authenticator_data: Bytes(data),
            client_data: Bytes(client_data),
        };
        header.signature = assertion.signature(&signature).unwrap();
        (header.key, header.passkey) = (self.enrolment().key(), Some(assertion.into()));
        request
    }

    fn send(&self, rig: &Rig, body: Body) -> Result<Answer, Fault> {
        rig.submit(self.sign(rig, &body))
    }

    pub fn approve(&self, rig: &Rig, hold: EntryId) -> Result<Answer, Fault> {
        self.send(rig, Body::Approve(rig.approval(hold)))
    }
}

fn rig() -> Rig {
    let rig = Rig::new();
    rig.apply_policy(POLICY);
    rig
}

#[track_caller]
fn assert_unheard(answer: Result<Answer, Fault>) {
    assert_eq!(answer.unwrap_err(), Fault::Unauthenticated);
}

#[test]
fn either_algorithm_approves_and_verifies_offline() {
    for es256 in [true, false] {
        let mut rig = rig();
        let passkey = Authenticator::enrol(&rig, &rig.owner, es256, SYNCED);
        rig.restart();
        let hold = rig.hold(command("publish"));
        assert_denied!(rig.approve(&rig.owner, hold), Denial::NeedsPasskey { .. });
        let request = passkey.sign(&rig, &Body::Approve(rig.approval(hold)));
        rig.submit(request.clone()).unwrap().is(Done);
        rig.submit(request).unwrap().is(Duplicate);
        assert_eq!(rig.act(&rig.agent, command("publish")).is(Allow), hold);

        let verified = rig.receipt(hold).verify(rig.kernel().key()).unwrap();
        assert!(verified.entries().iter().any(|entry| entry.id() == passkey.entry));
        assert_eq!(rig.audit().unwrap().approvals_by_passkey, 1);
    }
}

#[test]
fn an_assertion_is_good_for_one_hold_and_one_verdict() {
    let rig = rig();
    let passkey = Authenticator::enrol(&rig, &rig.owner, true, SYNCED);
    let (first, second) = (rig.hold(command("push a")), rig.hold(command("push b")));
    let signed = passkey.sign(&rig, &Body::Approve(rig.approval(first))).header;

    let body = Body::Approve(rig.approval(second)).to_bytes();
    let header = Header { body: Digest::of(&body), ..signed.clone() };
    assert_unheard(rig.submit(Request { header, body }));
    // A rejection's body has the very same bytes.
    let body = Body::Approve(rig.approval(first)).to_bytes();
    for header in [
        Header { op: Op::Reject, ..signed.clone() },
        Header { identity: name("editor"), ..signed.clone() },
        Header { passkey: None, ..signed.clone() },
    ] {
        assert_unheard(rig.submit(Request { header, body: body.clone() }));
    }
    rig.submit(Request { header: signed, body }).unwrap().is(Done);
}

#[test]
fn every_part_of_the_ceremony_is_checked() {
    let rig = rig();
    let good = Authenticator::enrol(&rig, &rig.owner, true, BOUND);
    let hold = rig.hold(command("push"));
    let with = |from, to| Authenticator { client: good.client.replace(from, to), ..good.clone() };
    for bad in [
        Authenticator { flags: 0x01, ..good.clone() },
        Authenticator { flags: 0x04, ..good.clone() },
        // Backed up, though it cannot be.
        Authenticator { flags: 0x15, ..good.clone() },
        Authenticator { host: "example.org", ..good.clone() },
        Authenticator { holder: name("editor"), ..good.clone() },
        Authenticator { seed: [7; 32], ..good.clone() },
        with("webauthn.get", "webauthn.create"),
        with("7342", "3000"),
        with("false", "true"),
        with("false", r#"false,"topOrigin":"https://example.org""#),
        with("false", r#"false,"challenge":"AA""#),
    ] {
        assert_unheard(bad.approve(&rig, hold));
    }
    good.approve(&rig, hold).unwrap().is(Done);
}

#[test]
fn a_quorum_counts_people_whose_passkeys_are_device_bound() {
    let rig = rig();
    let bound = |signer| Authenticator::enrol(&rig, signer, true, BOUND);
    let hold = rig.hold(command("deploy"));
    let synced = Authenticator::enrol(&rig, &rig.editor, false, SYNCED);
    assert_denied!(synced.approve(&rig, hold).unwrap(), Denial::NeedsPasskey { .. });
    assert_unheard(Authenticator { flags: BOUND, ..synced }.approve(&rig, hold));
    let copied = Authenticator { flags: SYNCED, ..bound(&rig.editor) };
    assert_denied!(copied.approve(&rig, hold).unwrap(), Denial::NeedsPasskey { .. });
    bound(&rig.editor).approve(&rig, hold).unwrap().is(Done);
    assert_denied!(bound(&rig.editor).approve(&rig, hold).unwrap(), Denial::AlreadyApproved { .. });
    assert_eq!(rig.stage(hold), Stage::Held);
    bound(&rig.treasurer).approve(&rig, hold).unwrap().is(Done);
    assert_eq!(rig.stage(hold), Stage::Granted);
    rig.audit().unwrap();
}

#[test]
fn a_rule_that_comes_to_want_a_passkey_voids_what_a_key_file_signed() {
    let rig = rig();
    let hold = rig.hold(command("push"));
    let waive = Some(Waive { pattern: "exec:push".into(), ttl: seconds(600) });
    rig.done(&rig.owner, Body::Approve(Approve { waive, ..rig.approval(hold) }));
    rig.apply_policy("[[rule]]\nhold = [\"exec:push\"]\npasskey = true");
    assert_ne!(rig.act(&rig.agent, command("push")).is(Hold), hold);
}

#[test]
fn a_revoked_passkey_takes_its_approvals_and_waivers_with_it() {
    let rig = rig();
    let passkey = Authenticator::enrol(&rig, &rig.owner, true, SYNCED);
    let hold = rig.hold(command("publish a"));
    let waive = Some(Waive { pattern: "exec:publish".into(), ttl: seconds(600) });
    passkey.send(&rig, Body::Approve(Approve { waive, ..rig.approval(hold) })).unwrap().is(Done);
    rig.act(&rig.agent, command("publish b")).is(Allow);

    let revoke = || Body::Revoke(Revoke::Entry(passkey.entry));
    assert_denied!(rig.send(&rig.editor, revoke()), Denial::Reserved { .. });
    let by = rig.done(&rig.owner, revoke());
    assert_eq!(rig.stage(hold), Stage::Expired);
    assert_unheard(passkey.approve(&rig, rig.hold(command("publish b"))));
    let listed = |who| rig.query::<Vec<PasskeyView>>(who, Query::Passkeys {}).unwrap();
    assert_eq!(listed(&rig.owner)[0].revoked_by, Some(by));
    assert!(listed(&rig.editor).is_empty());
    assert_denied!(rig.send(&rig.owner, Body::AddPasskey(passkey.enrolment())), Denial::BadKey);
    rig.audit().unwrap();
}

#[test]
fn passkeys_outlive_a_rotation_unless_the_key_was_compromised() {
    for compromised in [false, true] {
        let rig = rig();
        let passkey = Authenticator::enrol(&rig, &rig.editor, true, BOUND);
        rig.done(
            &rig.editor,
            Body::Rotate(Rotate { compromised, ..rig.rotation(&rig.signer("editor")) }),
        );
        let hold = rig.hold(command("deploy"));
        assert_eq!(passkey.approve(&rig, hold).is_err(), compromised);
        assert_eq!(rig.stage(hold), Stage::Held);
    }
}

#[test]
fn only_a_human_has_one_and_it_adds_no_authority() {
    let rig = rig();
    let passkey = Authenticator::enrol(&rig, &rig.owner, false, BOUND);
    let another = Authenticator { seed: [9; 32], ..passkey.clone() }.enrolment();
    assert_denied!(
        rig.send(&rig.agent, Body::AddPasskey(another.clone())),
        Denial::WrongKind { .. }
    );
    let weak = AddPasskey {
        public: Bytes([&another.public.0[..12], &[0; 32]].concat()),
        ..another.clone()
    };
    assert_denied!(rig.send(&rig.owner, Body::AddPasskey(weak)), Denial::BadKey);
    for body in [
        Body::AddPasskey(another),
        Body::Delegate(Delegate::to(Name::AGENT)),
        Body::ApplyPolicy(ApplyPolicy { scope: Name::DEFAULT, policy: policy("") }),
        Body::Act(Act::new(command("ls"))),
    ] {
        assert_unheard(passkey.send(&rig, body));
    }
    let freeze = passkey.send(&rig, Body::Freeze(Named { name: Name::AGENT })).unwrap().is(Done);
    rig.receipt(freeze).verify(rig.kernel().key()).unwrap();
}

#[test]
fn each_human_has_so_many_and_sees_only_their_own() {
    let rig = rig();
    let used = Authenticator::enrol(&rig, &rig.owner, false, SYNCED);
    for _ in 0..limits::PASSKEYS {
        Authenticator::enrol(&rig, &rig.editor, false, SYNCED);
    }
    let more = Body::AddPasskey(Authenticator { seed: [1; 32], ..used.clone() }.enrolment());
    assert_denied!(rig.send(&rig.editor, more.clone()), Denial::TooManyPasskeys);
    rig.done(&rig.treasurer, more);
    used.approve(&rig, rig.hold(command("push"))).unwrap().is(Done);

    let seen = |by| rig.query::<Vec<PasskeyView>>(by, Query::Passkeys {}).unwrap();
    assert_eq!(seen(&rig.treasurer).len(), 1);
    let in_use = seen(&rig.owner).into_iter().filter(|it| it.last_used.is_some());
    assert_eq!(in_use.map(|it| it.entry).collect::<Vec<_>>(), [used.entry]);
}
