//! Holds, approvals and waivers, past what the guarantees cover.

use AnswerKind::{Allow, Done, Duplicate, Hold};
use paraph_core::*;

use crate::assert_denied;
use crate::rig::*;

fn waive(rig: &Rig, signer: &Signer, hold: EntryId, pattern: &str) -> Answer {
    let waive = Some(Waive { pattern: pattern.into(), ttl: seconds(1000) });
    rig.send(signer, Body::Approve(Approve { waive, ..rig.approval(hold) }))
}

#[test]
fn an_identical_action_joins_and_any_other_is_held_apart() {
    let rig = Rig::new();
    let ticket = |args: &str| Action { args: args.parse().unwrap(), ..command("git push") };
    let hold = rig.hold(ticket(r#"{"id":7,"tags":[1]}"#));
    assert_eq!(rig.hold(ticket(r#"{ "tags": [ 1 ], "id": 7 }"#)), hold);
    let joined = rig.sign(&rig.agent, &Body::Act(Act::new(ticket(r#"{"id":7,"tags":[1]}"#))));
    assert_eq!(rig.submit(joined.clone()).unwrap().is(Hold), hold);
    rig.approve(&rig.owner, hold).is(Done);
    assert_eq!(rig.submit(joined).unwrap().is(Duplicate), hold);
    assert_ne!(rig.hold(ticket(r#"{"id":8,"tags":[1]}"#)), hold);
    let (other, _) = rig.sub_agent(&rig.agent, rig.delegation, |_| {});
    assert_ne!(rig.act(&other, ticket(r#"{"id":7,"tags":[1]}"#)).is(Hold), hold);
    assert_eq!(rig.act(&rig.agent, ticket(r#"{"id":7,"tags":[1]}"#)).is(Allow), hold);
}

#[test]
fn a_hold_expires_by_itself_and_a_rejection_is_final() {
    let rig = Rig::new();
    let (unanswered, rejected) = (rig.hold(command("git push")), rig.hold(command("deploy")));
    rig.approve(&rig.editor, rejected).is(Done);
    rig.reject(&rig.treasurer, rejected).is(Done);
    assert_denied!(rig.approve(&rig.owner, rejected), Denial::NotHeld { .. });
    rig.clock.pass(limits::HOLD_TIMEOUT);
    assert!(rig.query::<Vec<PendingView>>(&rig.owner, Query::Pending {}).unwrap().is_empty());
    assert_eq!([rig.stage(unanswered), rig.stage(rejected)], [Stage::Expired, Stage::Rejected]);
}

#[test]
fn every_rule_that_holds_must_be_satisfied() {
    let rig = Rig::new();
    let stricter = policy("[[rule]]\nhold = ['exec:*']\napprovers = ['editor']");
    let (child, _) =
        rig.sub_agent(&rig.agent, rig.delegation, |terms| terms.policy = Some(stricter));
    let hold = rig.act(&child, command("git push")).is(Hold);
    rig.approve(&rig.editor, hold).is(Done);
    assert_eq!(rig.stage(hold), Stage::Held);
    rig.approve(&rig.owner, hold).is(Done);
    assert_eq!(rig.stage(hold), Stage::Granted);
}

#[test]
fn an_approval_does_not_outlive_its_approver_or_its_rule() {
    let rig = Rig::new();
    let hold = rig.hold(command("deploy"));
    rig.approve(&rig.editor, hold).is(Done);
    rig.done(&rig.owner, Body::Freeze(Named { name: name("editor") }));
    rig.approve(&rig.treasurer, hold).is(Done);
    assert_eq!(rig.stage(hold), Stage::Held);
    rig.approve(&rig.owner, hold).is(Done);
    rig.done(&rig.owner, Body::Retire(Named { name: name("treasurer") }));
    assert_eq!(rig.stage(hold), Stage::Expired);

    let grant = rig.hold(on_hub("git push"));
    rig.approve(&rig.owner, grant).is(Done);
    rig.apply_policy("[[rule]]\nhold = ['exec:*']\napprovers = ['editor']");
    assert_denied!(rig.redeem(&rig.hub, grant, on_hub("git push")), Denial::Outdated { .. });
    rig.apply_policy("[[rule]]\ndeny = ['exec:*']");
    assert_denied!(rig.redeem(&rig.hub, grant, on_hub("git push")), Denial::Rule { .. });
}

#[test]
fn a_waiver_lifts_only_the_rule_that_held_until_it_ends() {
    let rig = Rig::new();
    let hold = rig.hold(command("git push"));
    let waiver = waive(&rig, &rig.owner, hold, "exec:*").is(Done);
    assert_eq!(rig.act(&rig.agent, command("git push")).is(Allow), hold);
    let waived = rig.act(&rig.agent, command("git push origin")).is(Allow);
    let receipt = rig.receipt(waived).verify(rig.kernel().key()).unwrap();
    assert_eq!(receipt.story().first.leaf.waivers(), [waiver]);
    assert!(
        receipt.story().rest.is_empty()
            && receipt.entries().iter().any(|entry| entry.id() == waiver)
    );
    rig.hold(command("git push --force"));
    rig.hold(command("deploy"));
    assert_denied!(rig.act(&rig.agent, command("shred")), Denial::Rule { .. });

    rig.apply_policy(&format!("[[rule]]\nallow = ['net:*']\n{POLICY}"));
    rig.act(&rig.agent, command("git push")).is(Allow);
    assert_denied!(rig.send(&rig.agent, Body::Revoke(Revoke::Entry(waiver))), Denial::NotAbove);
    rig.done(&rig.owner, Body::Revoke(Revoke::Entry(waiver)));
    waive(&rig, &rig.owner, rig.hold(command("git push")), "exec:git push origin").is(Done);
    rig.act(&rig.agent, command("git push origin")).is(Allow);
    rig.hold(command("git push upstream"));
    rig.clock.pass(seconds(1000));
    rig.hold(command("git push origin"));
    rig.audit().unwrap();
}

#[test]
fn a_waiver_takes_a_quorum_of_humans_and_a_known_effect() {
    let rig = Rig::new();
    let hold = rig.hold(command("deploy"));
    assert_denied!(
        waive(&rig, &rig.add("engine", Kind::Service), hold, "exec:deploy"),
        Denial::WrongKind { .. }
    );
    waive(&rig, &rig.editor, hold, "exec:deploy").is(Done);
    rig.hold(command("deploy again"));
    waive(&rig, &rig.treasurer, hold, "exec:deploy").is(Done);
    rig.act(&rig.agent, command("deploy once more")).is(Allow);
    let opaque = rig.hold(Action::new("test", vec![Effect::Opaque("eval $x".into())]));
    assert_denied!(waive(&rig, &rig.owner, opaque, "exec:*"), Denial::NotWaivable { .. });
}

#[test]
fn an_approved_charge_is_still_paid() {
    let rig = Rig::new();
    rig.apply_policy(&format!("{POLICY}\n[[rule]]\nhold = ['call:pay']"));
    let (payer, _) =
        rig.sub_agent(&rig.agent, rig.delegation, |terms| terms.budget = limits(&["usd=10/day"]));
    rig.approve(&rig.owner, rig.act(&payer, payment("9.99")).is(Hold)).is(Done);
    rig.act(&payer, payment("9.99")).is(Allow);
    assert_eq!(rig.balance(&payer, "usd"), ["0.01", "0", "9.99"]);
    rig.clock.pass(seconds(12 * 3600));
    assert_eq!(rig.balance(&payer, "usd"), ["10", "0", "0"]);
}

#[test]
fn open_holds_and_their_leaves_are_bounded() {
    let rig = Rig::new();
    let many = (0..limits::OPEN_HOLDS)
        .map(|n| rig.sign(&rig.agent, &Body::Act(Act::new(command(&format!("git push {n}"))))));
    assert!(
        rig.kernel()
            .submit_all(many.collect())
            .into_iter()
            .all(|answer| answer.unwrap().result == Hold)
    );
    assert_denied!(rig.act(&rig.agent, command("git push more")), Denial::TooManyHolds);
    let last = EntryId(rig.act(&rig.agent, command("ls")).is(Allow).0 - 2);
    rig.reject(&rig.owner, last).is(Done);
    rig.act(&rig.agent, command("git push more")).is(Hold);

    rig.apply_policy(
        &format!("[[rule]]\nhold = ['exec:*']\nwhy = '{}'\n", "w".repeat(1000)).repeat(100),
    );
    assert_denied!(rig.act(&rig.owner, command("ls")), Denial::TooManyNeeds);
}
