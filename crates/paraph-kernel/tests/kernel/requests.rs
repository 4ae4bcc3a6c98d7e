//! Time, replay, keys and bad input.

use AnswerKind::{Allow, Deny, Done, Duplicate, Repeat};
use paraph_core::*;

use crate::assert_denied;
use crate::rig::*;

fn ls() -> Body {
    Body::Act(Act::new(command("ls")))
}

#[test]
fn no_signers_clock_reopens_anothers_request() {
    let rig = Rig::new();
    let behind = rig.agent.sign(&ls(), Time(rig.now().0 - 10_000), None);
    let ahead = rig.agent.sign(&ls(), rig.now() + seconds(55), None);
    for request in [&behind, &ahead] {
        rig.submit(request.clone()).unwrap().is(Allow);
    }
    for second in 1..=120 {
        rig.clock.pass(seconds(1));
        rig.submit(rig.agent.sign(&ls(), rig.now() + seconds(59), None)).unwrap().is(Allow);
        for (request, last) in [(&behind, 50), (&ahead, 115)] {
            let answer = rig.submit(request.clone()).map(|answer| answer.result);
            assert_eq!(
                answer,
                if second <= last { Ok(Duplicate) } else { Err(Fault::Unauthenticated) }
            );
        }
    }
}

#[test]
fn a_clock_set_back_revives_nothing_and_stops_nothing() {
    let mut rig = Rig::on_disk();
    let (brief, _) = rig
        .sub_agent(&rig.agent, rig.delegation, |terms| terms.until = Some(rig.now() + seconds(10)));
    rig.clock.pass(seconds(10));
    let hold = rig.hold(command("git push"));
    rig.clock.set_back(seconds(86_400));
    rig.restart();
    assert_denied!(rig.act(&brief, command("ls")), Denial::Expired { .. });
    rig.clock.pass(seconds(600));
    assert_eq!(rig.stage(hold), Stage::Expired);
    rig.audit().unwrap();
}

#[test]
fn a_replaced_key_cannot_backdate_a_delegation() {
    let rig = Rig::new();
    let terms =
        Body::Delegate(Delegate { parent: Some(rig.delegation), ..Delegate::to(name("editor")) });
    let (early, unseen) = (rig.sign(&rig.agent, &terms), rig.sign(&rig.agent, &terms));
    rig.clock.pass(seconds(86_400));
    let logged = rig.submit(early.clone()).unwrap().is(Done);
    rig.done(&rig.agent, Body::Rotate(rig.rotation(&rig.signer("agent"))));
    assert_eq!(rig.submit(unseen).unwrap_err(), Fault::Unauthenticated);
    assert_eq!(rig.submit(early).unwrap().is(Duplicate), logged);
    rig.act(&rig.editor, command("ls")).is(Allow);
}

#[test]
fn a_key_is_enrolled_once_by_its_holder_and_only_by_the_owners_leave() {
    let rig = Rig::new();
    let (new, enrol) = (rig.signer("new"), |signer, enrol| rig.send(signer, Body::Enrol(enrol)));
    assert_denied!(enrol(&rig.agent, rig.enrolment(&new, Kind::Human)), Denial::Reserved { .. });
    assert_denied!(
        enrol(&rig.owner, Enrol { name: name("other"), ..rig.enrolment(&new, Kind::Agent) }),
        Denial::NoPossession
    );
    assert_denied!(
        enrol(
            &rig.owner,
            rig.enrolment(&Signer { key: rig.agent.key.clone(), ..new.clone() }, Kind::Agent)
        ),
        Denial::BadKey
    );
    assert_denied!(
        enrol(&rig.owner, rig.enrolment(&rig.signer("agent"), Kind::Agent)),
        Denial::NameTaken { .. }
    );
    // The neutral point, for which this signature fits every message.
    let (mut key, mut proof) = (PublicKey([0; 32]), Signature([0; 64]));
    (key.0[0], proof.0[0]) = (1, 1);
    assert_denied!(
        enrol(&rig.owner, Enrol { key, proof, ..rig.enrolment(&new, Kind::Agent) }),
        Denial::BadKey
    );
    assert_denied!(rig.send(&rig.agent, Body::Rotate(rig.rotation(&rig.agent))), Denial::BadKey);
    let squat = Delegate {
        key: Some(new.key.public()),
        parent: Some(rig.delegation),
        ..Delegate::to(name("engine"))
    };
    assert_denied!(rig.send(&rig.agent, Body::Delegate(squat)), Denial::NameReserved { .. });
}

#[test]
fn an_invite_only_joins_once_and_in_time() {
    let rig = Rig::new();
    let invite = |signer: &Signer| {
        rig.done(
            &rig.owner,
            Body::Invite(Invite {
                name: name("ci"),
                kind: Kind::Agent,
                key: signer.key.public(),
                ttl: seconds(60),
            }),
        )
    };
    let (late, timely, own) = (rig.signer("ci"), rig.signer("ci"), rig.signer("ci"));
    invite(&late);
    rig.delegate(&rig.owner, Delegate::to(name("ci")));
    assert_denied!(rig.act(&late, command("ls")), Denial::NotJoined { .. });
    assert_denied!(rig.send(&late, Body::Rotate(rig.rotation(&own))), Denial::NotJoined { .. });
    rig.clock.pass(seconds(60));
    assert_denied!(rig.send(&late, Body::Join(rig.rotation(&own))), Denial::InviteExpired { .. });
    invite(&timely);
    rig.done(&timely, Body::Join(rig.rotation(&own)));
    assert_eq!(
        rig.submit(rig.sign(&timely, &Body::Join(rig.rotation(&rig.signer("ci"))))).unwrap_err(),
        Fault::Unauthenticated
    );
    assert_eq!(rig.stage(rig.act(&own, command("ls")).is(Allow)), Stage::Unknown);
}

#[test]
fn an_ended_delegation_does_not_fall_back_on_a_wider_one() {
    let rig = Rig::new();
    let narrow = rig.delegate(
        &rig.owner,
        Delegate {
            policy: Some(policy("[[rule]]\nallow = ['exec:id']")),
            ..Delegate::to(Name::AGENT)
        },
    );
    assert_denied!(rig.act(&rig.agent, command("ls")), Denial::Rule { .. });
    rig.done(&rig.owner, Body::Revoke(Revoke::Id(narrow)));
    assert_denied!(rig.act(&rig.agent, command("ls")), Denial::Revoked { .. });
    let under = Under { delegation: Some(rig.delegation), ..Under::default() };
    rig.send(&rig.agent, Body::Act(Act { under, ..Act::new(command("ls")) })).is(Allow);
}

#[test]
fn only_someone_above_a_delegation_can_revoke_it_seen_or_unseen() {
    let rig = Rig::new();
    let (child, link) = rig.sub_agent(&rig.agent, rig.delegation, |terms| terms.depth = 1);
    assert_denied!(rig.send(&rig.editor, Body::Revoke(Revoke::Id(link))), Denial::NotAbove);
    assert_denied!(
        rig.send(
            &child,
            Body::Delegate(Delegate { parent: Some(link), ..Delegate::to(Name::AGENT) })
        ),
        Denial::Cycle { .. }
    );
    for (revoker, result) in [(&rig.editor, Done), (&rig.agent, Deny), (&rig.owner, Deny)] {
        let offer = rig.sign(
            &child,
            &Body::Delegate(Delegate { parent: Some(link), ..Delegate::to(name("treasurer")) }),
        );
        rig.done(revoker, Body::Revoke(Revoke::Id(offer.header.id(&rig.key.origin))));
        rig.submit(offer).unwrap().is(result);
    }
}

#[test]
fn an_idempotency_key_stands_for_one_action_once() {
    let mut rig = Rig::on_disk();
    let keyed = |rig: &Rig, key: &str, words| {
        rig.send(&rig.agent, Body::Act(Act { key: Some(key.into()), ..Act::new(command(words)) }))
    };
    let (allowed, denied, held) = (
        keyed(&rig, "a", "ls").is(Allow),
        keyed(&rig, "d", "shred").is(Deny),
        keyed(&rig, "h", "git push").is(AnswerKind::Hold),
    );
    rig.restart();
    let size = rig.kernel().size();
    assert_eq!(
        (keyed(&rig, "a", "ls").is(Repeat), keyed(&rig, "d", "shred").is(Repeat)),
        (allowed, denied)
    );
    assert_eq!(keyed(&rig, "h", "git push").is(AnswerKind::Hold), held);
    assert_eq!(rig.kernel().size(), size);
    assert_denied!(keyed(&rig, "a", "id"), Denial::KeyReused { .. });
    rig.approve(&rig.owner, held).is(Done);
    assert_eq!(
        (keyed(&rig, "h", "git push").is(Allow), keyed(&rig, "h", "git push").is(Repeat)),
        (held, held)
    );
    rig.clock.pass(limits::KEY_LIFE);
    keyed(&rig, "a", "id").is(Allow);
    rig.audit().unwrap();
}

#[test]
fn a_flood_of_denials_is_counted_in_one_entry() {
    // Each node counts for itself.
    let mut rig = Rig::in_memory();
    rig.done(
        &rig.owner,
        Body::SetScope(SetScope {
            name: Name::DEFAULT,
            budget: vec![],
            unlimited: vec![],
            denials_a_minute: Some(3),
        }),
    );
    let (size, flood) = (rig.kernel().size(), |rig: &Rig| {
        (0..10).for_each(|_| {
            assert_denied!(rig.act(&rig.agent, command("shred")), Denial::Rule { .. })
        })
    });
    flood(&rig);
    rig.act(&rig.agent, command("ls")).is(Allow);
    assert_eq!(rig.kernel().size(), size + 4);
    rig.clock.pass(seconds(60));
    flood(&rig);
    assert_eq!(
        rig.entry(EntryId(size + 4)).leaf.event,
        Event::Denials { identity: Name::AGENT, count: 7 }
    );
    rig.restart();
    let report = rig.audit().unwrap();
    assert_eq!((report.denied, report.denials_only_counted), (6, 14));
}

#[test]
fn loose_input_is_refused_and_leaves_the_log_sound() {
    let mut rig = Rig::on_disk();
    let send = |rig: &Rig, op, body: &[u8]| {
        rig.submit(rig.agent.sign_bytes(op, body.to_vec(), rig.now(), Salt::random(), None))
    };
    let act = |action: &str| format!(r#"{{"salt": "{}", "action": {action}}}"#, Salt::random());
    let with_args = |args: &str| {
        act(&format!(
            r#"{{"tool": "t", "effects": [{{"exec": ["git", "push"]}}], "args": {args}}}"#
        ))
    };
    let size = rig.kernel().size();
    for (op, body, cause) in [
        (Op::Record, format!(r#"{{"kind": "note", "text": "{}"}}"#, "x".repeat(2 << 20)), "limit of 1 MiB"),
        (Op::Record, r#"{"kind": "note", "text": "x", "under": {"scope": 7}}"#.into(), "expected a string"),
        (Op::Record, r#"{"kind": "note", "text": "x", "under": {"scope": ["a"]}}"#.into(), "expected a string"),
        (Op::Record, r#"{"kind": "retrieval", "text": "x", "source": {}}"#.into(), "expected a string"),
        (Op::Record, r#"{"kind": "retrieval", "text": "x"}"#.into(), "needs its source"),
        (Op::Record, r#"{"kind": "note", "text": "x", "text": "y"}"#.into(), "duplicate field"),
        (Op::Act, with_args(r#"{"a": {"b": 1, "b": 2}}"#), "appears twice"),
        (Op::Act, with_args(&format!("{}{}", "[".repeat(50_000), "]".repeat(50_000))), "nested deeper"),
        (Op::Act, act(r#"{"tool": "t", "effects": [{"read": {"path": "/work/../etc/passwd"}}]}"#), "absolute path"),
        (Op::Act, act(r#"{"tool": "t", "effects": [{"exec": []}]}"#), "no target"),
        (Op::Act, act(r#"{"tool": "t", "effects": [{"call": "a"}], "approved": true}"#), "unknown field"),
        (Op::Delegate, r#"{"to": "editor", "policy": {"source": "", "places": {"links": {"/a": "/b", "/a": "/c"}}}}"#.into(), "appears twice"),
        (Op::Delegate, r#"{"to": "editor", "budget": ["usd=-1"]}"#.into(), "not an amount"),
        (Op::Genesis, format!(r#"{{"log_key": "{}"}}"#, rig.key.secret.public()), "cannot add an entry"),
        (Op::Act, "\u{1b}[2J".into(), "bad act request"),
    ] {
        let refusal = send(&rig, op, body.as_bytes());
        assert!(matches!(&refusal, Err(Fault::Malformed(why)) if why.contains(cause)), "{cause}: {refusal:?}");
    }
    assert!(matches!(send(&rig, Op::Act, b"\xff"), Err(Fault::Malformed(_))));
    assert_eq!(rig.kernel().size(), size);

    // Nothing in the arguments is a word to the kernel, and no spelling of them upsets a restart.
    let marked = with_args(
        r#"{"_hold_approved": true, "_hold_reserved_cost": 0, "2": 9.99, "10": "\u00e9\u0000"}"#,
    );
    let hold = send(&rig, Op::Act, marked.as_bytes()).unwrap().is(AnswerKind::Hold);
    let refused = rig
        .send(
            &rig.agent,
            Body::Record(Record { from: Some(hold), ..Record::new(RecordKind::Observation, "x") }),
        )
        .is(Deny);
    let recorded = rig.done(&rig.agent, Body::Record(Record::new(RecordKind::Note, "x")));
    rig.restart();
    assert_eq!(
        [refused, recorded, rig.act(&rig.agent, command("ls")).is(Allow)]
            .map(|entry| entry.0 - hold.0),
        [1, 2, 3]
    );
    assert_eq!(rig.entry(hold).leaf.event.cost().unwrap()[&Name::ENERGY], Amount::whole(25));
    rig.audit().unwrap();
}

#[test]
fn a_human_signs_for_a_checkpoint_of_this_very_log() {
    let rig = Rig::new();
    let freeze = Body::Freeze(Named { name: Name::AGENT });
    for seen in [None, Some(Rig::new().seen()), Some(Seen { size: 99, ..rig.seen() })] {
        assert!(matches!(
            rig.submit(rig.owner.sign(&freeze, rig.now(), seen)),
            Err(Fault::Malformed(_))
        ));
    }
    let older = rig.seen();
    (0..40).for_each(|_| drop(rig.send(&rig.agent, ls())));
    rig.submit(rig.owner.sign(&freeze, rig.now(), Some(older))).unwrap().is(Done);
    rig.audit().unwrap();
}

#[test]
fn energy_is_the_dearest_effect_and_one_for_each_kib() {
    let rig = Rig::new();
    rig.apply_policy("[[rule]]\nallow = ['read:/**', 'write:/**']");
    let file = || FileEffect::from(AbsPath::root());
    for (effects, padding, energy) in [
        (vec![Effect::Read(file())], 0, 1),
        (vec![Effect::Read(file()), Effect::Create(file())], 0, 10),
        (vec![Effect::Delete(file()), Effect::Write(file())], 0, 15),
        (vec![Effect::Read(file())], 3 << 10, 4),
    ] {
        let answer = rig.act(
            &rig.agent,
            Action { args: Json::String("x".repeat(padding)), ..Action::new("test", effects) },
        );
        assert_eq!(answer.event.unwrap().cost().unwrap()[&Name::ENERGY], Amount::whole(energy));
    }
}

#[test]
fn evidence_must_be_the_missions_own_and_it_ends_once() {
    let rig = Rig::new();
    let within = |mission, body: Body| {
        let under = Under { mission: Some(mission), ..Under::default() };
        match body {
            Body::Act(act) => rig.send(&rig.agent, Body::Act(Act { under, ..act })),
            _ => rig.send(
                &rig.agent,
                Body::Record(Record {
                    under,
                    source: Some("s".into()),
                    ..Record::new(RecordKind::Retrieval, "r")
                }),
            ),
        }
    };
    let retrieval = || Body::Record(Record::new(RecordKind::Retrieval, ""));
    assert_denied!(
        within(EntryId(rig.kernel().size() + 1), retrieval()),
        Denial::UnknownMission { .. }
    );
    let (mission, other) = (rig.mission(&rig.agent), rig.mission(&rig.agent));
    let (own, foreign, ran) = (
        within(mission, retrieval()).is(Done),
        within(other, retrieval()).is(Done),
        within(mission, ls()).is(Allow),
    );
    let denied = within(mission, Body::Act(Act::new(command("shred")))).is(Deny);
    let held = within(mission, Body::Act(Act::new(command("git push")))).is(AnswerKind::Hold);
    let close = |signer, evidence: &[EntryId]| {
        let step = MoveMission {
            mission,
            to: MissionStage::Closed,
            delegation: None,
            evidence: evidence.to_vec(),
            note: None,
        };
        rig.submit(rig.sign(signer, &Body::MoveMission(step)))
    };
    for unfit in [foreign, denied, held, mission, EntryId(1), EntryId(9999)] {
        assert_denied!(close(&rig.agent, &[own, unfit]).unwrap(), Denial::NotEvidence { .. });
    }
    assert!(close(&rig.agent, &[]).is_err() && close(&rig.agent, &[own, own]).is_err());
    let cited = Record {
        under: Under { mission: Some(mission), ..Under::default() },
        from: Some(foreign),
        ..Record::new(RecordKind::Observation, "o")
    };
    assert_denied!(rig.send(&rig.agent, Body::Record(cited)), Denial::NotRetrieval { .. });
    let (bystander, _) = rig.sub_agent(&rig.agent, rig.delegation, |_| {});
    assert_denied!(close(&bystander, &[own]).unwrap(), Denial::Reserved { .. });

    close(&rig.agent, &[own, ran]).unwrap().is(Done);
    assert_eq!(rig.stage(held), Stage::Expired);
    assert_denied!(within(mission, retrieval()), Denial::MissionStage { .. });
    assert_denied!(close(&rig.agent, &[own]).unwrap(), Denial::MissionStage { .. });
}

#[test]
fn recording_a_signal_takes_no_authority_or_energy_and_is_bounded() {
    let mut rig = Rig::new();
    let record =
        |kind| Body::Record(Record { source: Some("editor".into()), ..Record::new(kind, "x") });
    let newcomer = rig.add("newcomer", Kind::Agent);
    let free = rig.done(&rig.agent, record(RecordKind::Signal));
    assert!(rig.entry(free).leaf.event.cost().unwrap().is_empty());
    rig.send(&newcomer, record(RecordKind::Note)).is(Deny);
    let large = Record::new(RecordKind::Signal, &"x".repeat(limits::SIGNAL_BYTES));
    rig.send(&newcomer, Body::Record(Record { source: Some("peer".into()), ..large })).is(Deny);
    for _ in 0..limits::SIGNALS_A_MINUTE {
        rig.done(&newcomer, record(RecordKind::Signal));
    }
    rig.restart();
    rig.send(&newcomer, record(RecordKind::Signal)).is(Deny);
    rig.clock.pass(seconds(60));
    rig.done(&newcomer, record(RecordKind::Signal));
    rig.audit().unwrap();
}

#[test]
fn large_denied_requests_cannot_fill_the_disk() {
    // Each node counts for itself.
    let rig = Rig::in_memory();
    let (size, large) = (
        rig.kernel().size(),
        Action { args: Json::String("x".repeat(1_000_000)), ..command("shred") },
    );
    (0..12).for_each(|_| assert_denied!(rig.act(&rig.agent, large.clone()), Denial::Rule { .. }));
    assert_eq!(rig.kernel().size(), size + 8);
    rig.clock.pass(seconds(60));
    rig.act(&rig.agent, large).is(Deny);
    assert_eq!(rig.audit().unwrap().denials_only_counted, 4);
}
