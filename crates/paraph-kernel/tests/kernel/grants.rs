//! What a hold, a grant and a record rest on, and what is left of them afterwards.

use AnswerKind::{Allow, Done, Granted, Hold};
use paraph_core::*;

use crate::assert_denied;
use crate::rig::*;

#[test]
fn a_key_whose_grant_is_outdated_gets_no_second_hold() {
    let rig = Rig::new();
    let keyed = || Body::Act(Act { key: Some("a".into()), ..Act::new(command("git push")) });
    let hold = rig.send(&rig.agent, keyed()).is(Hold);
    rig.approve(&rig.owner, hold).is(Done);
    rig.apply_policy("[[rule]]\nhold = ['exec:*']\napprovers = ['editor']");
    assert_denied!(rig.send(&rig.agent, keyed()), Denial::Outdated { .. });
    assert_ne!(rig.hold(command("git push")), hold);
}

#[test]
fn a_redemption_names_only_the_waivers_that_it_needed() {
    let rig = Rig::new();
    let waive = |hold, pattern: &str| {
        let waive = Some(Waive { pattern: pattern.into(), ttl: seconds(60) });
        rig.done(&rig.owner, Body::Approve(Approve { waive, ..rig.approval(hold) }))
    };
    let earlier = waive(rig.hold(command("git push")), "exec:git push");
    let own = waive(rig.hold(command("git push --force")), "exec:git push --force");
    let rules: Rules = rig.query(&rig.agent, Query::Rules(Under::default())).unwrap();
    assert_eq!(rules.waivers.len(), 2);
    rig.act(&rig.agent, command("git push --force")).is(Allow);
    assert_eq!(rig.entry(own.next()).leaf.waivers(), [earlier]);
    rig.clock.pass(seconds(60));
    let late = rig.send(&rig.owner, Body::Revoke(Revoke::Entry(own)));
    assert_denied!(late, Denial::UnknownDelegation);
}

#[test]
fn a_hold_ends_with_its_delegation() {
    let rig = Rig::new();
    let end = rig.now() + seconds(5);
    let (sub, _) = rig.sub_agent(&rig.agent, rig.delegation, |it| it.until = Some(end));
    let hold = rig.act(&sub, command("git push")).is(Hold);
    assert!(matches!(rig.entry(hold).leaf.event, Event::Hold(held) if held.until == end));
}

#[test]
fn each_running_grant_keeps_its_own_requester() {
    let rig = Rig::new();
    let (sub, _) = rig.sub_agent(&rig.agent, rig.delegation, |_| {});
    let [_, second] = [&rig.agent, &sub].map(|signer| {
        let grant = rig.act(signer, on_hub("ls")).is(Granted);
        rig.redeem(&rig.hub, grant, on_hub("ls")).is(Allow)
    });
    rig.done(&rig.owner, Body::Freeze(Named { name: sub.identity }));
    let standing =
        rig.query::<SignedRun>(&rig.hub, Query::Run { entry: second, nonce: Salt::random() });
    assert!(matches!(standing, Err(Fault::Denied(why)) if why.contains("frozen")));
}

#[test]
fn work_waits_for_its_mission_to_start_and_cites_only_a_retrieval() {
    let rig = Rig::new();
    let create = |under| {
        let (goal, name, workspace) = ("Ship".into(), None, None);
        Body::CreateMission(CreateMission { goal, under, name, workspace, start: false })
    };
    let mission = Some(rig.done(&rig.agent, create(Under::default())));
    let under = Under { mission, ..Under::default() };
    rig.done(&rig.agent, create(under.clone()));
    let early = rig.send(&rig.agent, Body::Act(Act { under, ..Act::new(command("ls")) }));
    assert_denied!(early, Denial::MissionStage { stage: MissionStage::Created, .. });

    let record = |kind, from: Option<EntryId>| {
        let (text, source, under) =
            ("a".into(), from.is_none().then(|| "b".into()), Under::default());
        Body::Record(Record { kind, text, under, source, from, content: None, data: Json::Null })
    };
    let [retrieval, note] =
        [RecordKind::Retrieval, RecordKind::Note].map(|it| rig.done(&rig.agent, record(it, None)));
    rig.done(&rig.agent, record(RecordKind::Observation, Some(retrieval)));
    let unfounded = rig.send(&rig.agent, record(RecordKind::Observation, Some(note)));
    assert_denied!(unfounded, Denial::NotRetrieval { .. });
}
