//! Each link that a receipt's verifier checks by itself, with no audit behind it.

use AnswerKind::{Allow, Deny, Done, Granted, Hold};
use paraph_audit::{Flaw, Receipt, ReceiptError, Timestamp};
use paraph_core::*;

use crate::forgery::Forged;
use crate::passkeys::Authenticator;
use crate::rig::*;

fn allow() -> Event {
    Event::Allow(Allowed { cost: Cost::new(), rule: None, waivers: vec![], executor: None })
}

/// What is found when a request that was denied is logged with this event instead.
#[track_caller]
fn accepted(rig: &Rig, signer: &Signer, body: Body, event: Event) -> Flaw {
    let entry = rig.send(signer, body).is(Deny);
    let subject = rig.entry(entry).leaf.about.unwrap_or(entry);
    Forged::copy(rig).edit(entry, |leaf| leaf.event = event).receipt(subject)
}

#[test]
fn no_one_is_given_anothers_right() {
    let rig = Rig::new();
    rig.add_scope("team", "default", &rig.editor).is(Done);
    let scope = |called| AddScope {
        name: name(called),
        parent: Name::DEFAULT,
        owner: name("editor"),
        budget: vec![],
    };
    let note = Body::Record(Record::new(RecordKind::Note, "So"));
    let deep = Delegate { parent: Some(rig.delegation), depth: 3, ..Delegate::to(Name::HUB) };
    let misnamed = Delegate { key: Some(SecretKey::random().public()), ..Delegate::to(name("a")) };
    let apply = ApplyPolicy { scope: Name::DEFAULT, policy: policy("") };
    for (signer, body, event) in [
        (&rig.editor, Body::AddScope(scope("other")), Event::Done),
        (&rig.owner, Body::AddScope(scope("team")), Event::Done),
        (&rig.editor, set_budget("default", &["usd=1"]), Event::Done),
        (&rig.editor, Body::ApplyPolicy(apply), Event::Done),
        (&rig.editor, Body::Enrol(rig.enrolment(&rig.signer("a"), Kind::Human)), Event::Done),
        (&rig.editor, Body::Erase(Erase { entries: vec![(EntryId(0), EntryId(1))] }), Event::Done),
        (&rig.hub, note, Event::Record { cost: Cost::new() }),
        (&rig.agent, Body::Delegate(deep), Event::Done),
        (&rig.owner, Body::Delegate(misnamed), Event::Done),
    ] {
        assert_eq!(accepted(&rig, signer, body, event), Flaw::NoRight(signer.identity.clone()));
    }
}

#[test]
fn an_honest_history_of_scopes_missions_and_services_verifies() {
    let rig = Rig::new();
    rig.add_scope("team", "default", &rig.editor).is(Done);
    rig.done(&rig.owner, set_budget("team", &["usd=1"]));
    let mission = Some(rig.mission(&rig.editor));
    let terms = Delegate { mission, from: Some(rig.now()), depth: 1, ..Delegate::to(Name::AGENT) };
    let (sub, _) = rig.sub_agent(&rig.agent, rig.delegate(&rig.editor, terms), |_| {});
    let signal = Record { source: Some("a".into()), ..Record::new(RecordKind::Signal, "Look") };
    rig.done(&rig.hub, Body::Record(signal));
    let hold = rig.act(&sub, command("deploy")).is(Hold);
    rig.approve(&rig.add("engine", Kind::Service), hold).is(Done);
    let passkey = Authenticator::enrol(&rig, &rig.treasurer, false, 0x05);
    let rotation = Rotate { compromised: true, ..rig.rotation(&rig.signer("hub")) };
    rig.done(&rig.hub, Body::Rotate(rotation));
    passkey.approve(&rig, hold).unwrap().is(Done);
    let whole = Forged::copy(&rig).signed(hold).verify(rig.kernel().key()).unwrap();
    assert_eq!((whole.story().stage(), rig.stage(hold)), (Some(Stage::Granted), Stage::Granted));
    assert!(whole.story().entries().all(|entry| entry.subject() == hold));
}

#[test]
fn a_request_cannot_be_moved_to_another_chain_mission_or_hub() {
    let rig = Rig::new();
    rig.add_scope("team", "default", &rig.editor).is(Done);
    let (mission, delegation) = (Some(rig.mission(&rig.agent)), Some(rig.delegation));
    let newer =
        rig.done(&rig.owner, Body::Delegate(Delegate { depth: 1, ..Delegate::to(Name::AGENT) }));
    let under = Under { scope: None, delegation, mission };
    let act = rig.send(&rig.agent, Body::Act(Act { under, ..Act::new(on_hub("ls")) })).is(Granted);
    let terms = Delegate { parent: delegation, mission, ..Delegate::to(Name::HUB) };
    let passed = rig.done(&rig.agent, Body::Delegate(terms));
    let plain = rig.act(&rig.agent, command("ls")).is(Allow);
    let bound = rig.act(&rig.hub, command("ls")).is(Allow);
    let flaw =
        |entry, edit: &dyn Fn(&mut Leaf)| Forged::copy(&rig).edit(entry, edit).receipt(entry);
    assert_eq!(flaw(act, &|leaf| leaf.delegation = Some(newer)), Flaw::OutOfTurn);
    assert_eq!(flaw(act, &|leaf| leaf.mission = None), Flaw::OutOfTurn);
    assert_eq!(flaw(act, &|leaf| leaf.event = allow()), Flaw::OutOfTurn);
    assert_eq!(flaw(passed, &|leaf| leaf.delegation = Some(newer)), Flaw::NoRight(Name::AGENT));
    assert_eq!(flaw(passed, &|leaf| leaf.mission = None), Flaw::NoRight(Name::AGENT));
    assert_eq!(flaw(newer, &|leaf| leaf.scope = Some(name("team"))), Flaw::NoRight(Name::OWNER));
    assert_eq!(flaw(plain, &|leaf| leaf.scope = Some(name("team"))), Flaw::Link(newer));
    assert_eq!(flaw(plain, &|leaf| leaf.delegation = Some(passed)), Flaw::Link(passed));
    assert_eq!(flaw(bound, &|leaf| leaf.mission = None), Flaw::Link(passed));
}

#[test]
fn a_delegation_counts_from_its_first_moment_until_its_last() {
    let rig = Rig::new();
    let (from, until) = (Some(rig.now() + seconds(1)), Some(rig.now() + seconds(2)));
    let link =
        rig.done(&rig.owner, Body::Delegate(Delegate { from, until, ..Delegate::to(Name::HUB) }));
    let ls = || Body::Act(Act::new(command("ls")));
    assert_eq!(accepted(&rig, &rig.hub, ls(), allow()), Flaw::Link(link));
    rig.clock.pass(seconds(1));
    assert_eq!(rig.stage(rig.send(&rig.hub, ls()).is(Allow)), Stage::Unknown);
    rig.clock.pass(seconds(1));
    assert_eq!(accepted(&rig, &rig.hub, ls(), allow()), Flaw::Link(link));
}

#[test]
fn only_an_approver_who_may_can_be_shown_to_approve() {
    let rig = Rig::new();
    let (engine, hold) = (rig.add("engine", Kind::Service), rig.hold(command("deploy")));
    let own = rig.act(&rig.owner, command("deploy")).is(Hold);
    let waive = Some(Waive { pattern: "exec:deploy".into(), ttl: seconds(60) });
    for (signer, approve) in [
        (&rig.agent, rig.approval(own)),
        (&engine, Approve { waive, ..rig.approval(hold) }),
        (&rig.owner, rig.approval(own)),
    ] {
        let flaw =
            accepted(&rig, signer, Body::Approve(approve), Event::Approve { released: false });
        assert_eq!(flaw, Flaw::NoRight(signer.identity.clone()));
    }
    let passkey = Authenticator::enrol(&rig, &rig.editor, false, 0x05);
    let rotation = Rotate { compromised: true, ..rig.rotation(&rig.signer("editor")) };
    rig.done(&rig.editor, Body::Rotate(rotation));
    let stolen = passkey.sign(&rig, &Body::Approve(rig.approval(hold)));
    let forged = Forged::copy(&rig).add(stolen, hold, Event::Approve { released: false });
    assert_eq!(forged.receipt(hold), Flaw::OtherKey(name("editor")));
}

#[test]
fn a_redemption_is_of_its_own_grant_action_and_chain() {
    let rig = Rig::new();
    let grant = rig.act(&rig.agent, on_hub("ls")).is(Granted);
    assert_eq!(rig.stage(grant), Stage::Granted);
    let newer = rig.done(&rig.owner, Body::Delegate(Delegate::to(Name::AGENT)));
    let forged = |grant_named, words| {
        let (salt, action) = (Salt::random(), on_hub(words));
        let redeem = Redeem { salt, grant: grant_named, action, refusal: None };
        let request = rig.sign(&rig.hub, &Body::Redeem(redeem));
        Forged::copy(&rig).add(request, grant, Event::Redeem { waivers: vec![] })
    };
    let moved = forged(grant, "ls").edit(newer.next(), |leaf| leaf.delegation = Some(newer));
    for forged in [forged(newer, "ls"), forged(grant, "id"), moved] {
        assert_eq!(forged.receipt(grant), Flaw::Link(grant));
    }
}

#[test]
fn its_entries_are_all_that_were_signed_in_order_and_from_this_logs_start() {
    let rig = Rig::new();
    let entry = rig.act(&rig.agent, command("ls")).is(Allow);
    rig.report(&rig.agent, entry).is(Done);
    let error = |edit: fn(&mut Receipt)| {
        let mut receipt = rig.receipt(entry);
        edit(&mut receipt);
        receipt.verify(rig.kernel().key()).unwrap_err()
    };
    assert!(matches!(error(|it| drop(it.entries.pop())), ReceiptError::List));
    assert!(matches!(error(|it| it.entry = EntryId(0)), ReceiptError::List));
    assert!(matches!(error(|it| it.version = 2), ReceiptError::List));
    assert!(matches!(
        error(|it| it.entries.reverse()),
        ReceiptError::Entry { flaw: Flaw::OutOfTurn, .. }
    ));
    let earlier = Forged::copy(&rig).edit(entry, |leaf| leaf.time.0 -= 1);
    assert_eq!(earlier.receipt(entry), Flaw::OutOfTurn);

    // A thief with the log's key starts the log again, as its owner.
    let (thief, log_key) = (rig.signer("owner"), rig.key.secret.public());
    let genesis = Body::Genesis(Genesis { log_key, reader: None, previous: None });
    let header = thief.sign(&genesis, rig.now(), None).header;
    let usurped = Forged::copy(&rig).edit(EntryId(0), |leaf| leaf.request = Some(header));
    assert!(matches!(usurped.signed(entry).verify(rig.kernel().key()), Err(ReceiptError::Genesis)));
}

#[test]
fn its_timestamp_is_of_a_tree_that_has_its_entries() {
    let rig = Rig::new();
    let before = rig.kernel().checkpoint().unwrap();
    let entry = rig.act(&rig.agent, command("ls")).is(Allow);
    let with = rig.kernel().checkpoint().unwrap();
    rig.act(&rig.agent, command("id")).is(Allow);
    let newest = rig.kernel().checkpoint().unwrap();
    for (stamped, proved, holds) in
        [(&with, &with, true), (&before, &before, false), (&with, &newest, false)]
    {
        let proof = rig.kernel().prove_consistency(proved.size(), newest.size()).unwrap();
        let proof = proof.iter().map(|hash| Digest(hash.0)).collect();
        let stamp = Timestamp { checkpoint: stamped.note().into(), proof, reply: String::new() };
        let numbered = |it: paraph_audit::Proven| (Leaf::parse(&it.leaf).unwrap().entry, it);
        let entries = rig.receipt(entry).entries.into_iter().map(numbered).collect();
        let receipt = Receipt::sign(entry, &newest, entries, Some(stamp), &rig.key.secret);
        match receipt.verify(rig.kernel().key()) {
            Ok(_) => assert!(holds),
            Err(error) => assert!(!holds && matches!(error, ReceiptError::Timestamp), "{error}"),
        }
    }
}
