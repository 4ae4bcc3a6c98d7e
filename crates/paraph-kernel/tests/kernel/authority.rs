//! Who may change scopes, policies, budgets and identities, and pass authority on.

use AnswerKind::{Allow, Done, Hold};
use paraph_core::*;

use crate::assert_denied;
use crate::rig::*;

fn named(signer: &Signer) -> Named {
    Named { name: signer.identity.clone() }
}

#[test]
fn a_scope_is_added_and_limited_from_above_and_ruled_by_its_owner() {
    let rig = Rig::new();
    let apply = |scope| Body::ApplyPolicy(ApplyPolicy { scope: name(scope), policy: policy("") });
    rig.add_scope("team", "default", &rig.editor).is(Done);
    assert_denied!(rig.add_scope("team", "default", &rig.owner), Denial::NameTaken { .. });
    assert_denied!(rig.add_scope("bots", "default", &rig.agent), Denial::WrongKind { .. });
    for (signer, body) in [
        (&rig.editor, set_budget("team", &["usd=9"])),
        (&rig.editor, apply("default")),
        (&rig.owner, apply("team")),
    ] {
        assert_denied!(rig.send(signer, body), Denial::Reserved { .. });
    }
    rig.done(&rig.editor, apply("team"));
    assert_denied!(rig.act(&rig.editor, command("ls")), Denial::Rule { .. });

    let mut parent = "team".to_owned();
    for depth in 3..=limits::CHAIN_DEPTH {
        rig.add_scope(&depth.to_string(), &parent, &rig.editor).is(Done);
        parent = depth.to_string();
    }
    assert_denied!(rig.add_scope("last", &parent, &rig.editor), Denial::ChainTooLong);
    let deepest = Delegate { depth: limits::CHAIN_DEPTH, ..Delegate::to(Name::HUB) };
    assert_denied!(rig.send(&rig.owner, Body::Delegate(deepest)), Denial::ChainTooLong);
}

#[test]
fn a_scopes_limits_are_counted_over_all_its_changes() {
    let rig = Rig::new();
    rig.add_scope("team", "default", &rig.editor).is(Done);
    let set = |limit: &str| rig.send(&rig.owner, set_budget("team", &[limit]));
    for unit in 0..limits::UNITS {
        set(&format!("u{unit}=1")).is(Done);
    }
    assert_denied!(set("usd=1"), Denial::TooManyLimits);
    set("u0=2").is(Done);
}

#[test]
fn a_request_rests_on_the_scope_and_mission_that_it_names() {
    let rig = Rig::new();
    rig.add_scope("team", "default", &rig.editor).is(Done);
    let (team, mission) = (Some(name("team")), Some(rig.mission(&rig.editor)));
    let bound = rig.delegate(&rig.editor, Delegate { mission, ..Delegate::to(Name::AGENT) });
    let act = |signer, under| rig.send(signer, Body::Act(Act { under, ..Act::new(command("ls")) }));
    let scope_of = |answer: Answer| rig.entry(answer.is(Allow)).leaf.scope;
    let in_scope = |scope| Under { scope, ..Under::default() };
    assert_eq!(scope_of(act(&rig.agent, in_scope(Some(Name::DEFAULT)))), Some(Name::DEFAULT));
    assert_eq!(scope_of(act(&rig.agent, in_scope(None))), team);
    assert_eq!(scope_of(act(&rig.agent, Under { mission, ..Under::default() })), team);
    assert_denied!(act(&rig.editor, in_scope(Some(Name::DEFAULT))), Denial::NoDelegation { .. });
    assert_denied!(act(&rig.treasurer, in_scope(None)), Denial::NoDelegation { .. });
    let delegation = Some(rig.delegation);
    assert_denied!(
        act(&rig.agent, Under { delegation, ..in_scope(team) }),
        Denial::WrongScope { .. }
    );
    let other =
        Under { scope: None, delegation: Some(bound), mission: Some(rig.mission(&rig.editor)) };
    assert_denied!(act(&rig.agent, other), Denial::OtherMission { .. });
}

#[test]
fn a_mission_keeps_its_workspace_and_is_ended_only_by_those_it_concerns() {
    let rig = Rig::new();
    let (goal, workspace) = ("Ship".into(), "/app".parse().ok());
    let create =
        CreateMission { goal, under: Under::default(), name: None, workspace, start: false };
    let mission = rig.done(&rig.owner, Body::CreateMission(create));
    let step = |to| {
        Body::MoveMission(MoveMission {
            mission,
            to,
            delegation: None,
            evidence: vec![],
            note: None,
        })
    };
    rig.done(&rig.agent, step(MissionStage::Started));
    assert_denied!(rig.send(&rig.agent, step(MissionStage::Started)), Denial::MissionStage { .. });
    let act = |workspace: &str| {
        let action = Action { workspace: workspace.parse().ok(), ..command("ls") };
        let under = Under { mission: Some(mission), ..Under::default() };
        rig.send(&rig.agent, Body::Act(Act { under, ..Act::new(action) }))
    };
    act("/app").is(Allow);
    assert_denied!(act("/other"), Denial::OtherWorkspace { .. });
    assert_denied!(rig.send(&rig.agent, step(MissionStage::Failed)), Denial::Reserved { .. });
}

#[test]
fn an_invite_for_replicas_enrols_so_many_of_its_label_in_time_and_nothing_else() {
    let rig = Rig::new();
    let replicas = Some(Replicas { uses: 1, until: rig.now() + seconds(5) });
    let invite =
        || rig.sub_agent(&rig.agent, rig.delegation, |it| (it.depth, it.replicas) = (2, replicas));
    let fresh = |label| {
        let key = SecretKey::random().public();
        Delegate { key: Some(key), ..Delegate::to(key.fresh_name(label).unwrap()) }
    };
    let enrol = |(signer, id): &(Signer, Digest), terms| {
        rig.send(signer, Body::Delegate(Delegate { parent: Some(*id), ..terms }))
    };
    let (pool, late) = (invite(), invite());
    let other =
        rig.delegate(&rig.owner, Delegate { depth: 1, ..Delegate::to(pool.0.identity.clone()) });
    for answer in [
        rig.act(&pool.0, command("ls")),
        enrol(&pool, fresh("other")),
        enrol(&pool, Delegate::to(late.0.identity.clone())),
        enrol(&pool, Delegate { depth: 1, replicas, ..fresh("sub") }),
        enrol(&(pool.0.clone(), other), fresh("sub")),
    ] {
        assert_denied!(answer, Denial::OnlyEnrols { .. });
    }
    enrol(&pool, fresh("sub")).is(Done);
    assert_denied!(enrol(&pool, fresh("sub")), Denial::InviteSpent { .. });
    rig.clock.pass(seconds(5));
    assert_denied!(enrol(&late, fresh("sub")), Denial::InviteExpired { .. });
}

#[test]
fn an_identity_is_not_taken_over_or_revived() {
    let rig = Rig::new();
    let (key, ttl) = (SecretKey::random().public(), seconds(60));
    let invite = |name| Body::Invite(Invite { name, kind: Kind::Human, key, ttl });
    assert_denied!(rig.send(&rig.editor, invite(name("guest"))), Denial::Reserved { .. });
    assert_denied!(rig.send(&rig.owner, invite(Name::AGENT)), Denial::NameTaken { .. });
    let to_hub = |key| Body::Delegate(Delegate { key, ..Delegate::to(Name::HUB) });
    assert_denied!(rig.send(&rig.owner, to_hub(Some(key))), Denial::NameTaken { .. });
    rig.done(&rig.owner, to_hub(Some(rig.hub.key.public())));
    rig.done(&rig.owner, Body::Retire(named(&rig.hub)));
    assert_denied!(rig.send(&rig.owner, to_hub(None)), Denial::Retired { .. });

    let (sub, _) = rig.sub_agent(&rig.agent, rig.delegation, |_| {});
    rig.done(&rig.agent, Body::Freeze(named(&sub)));
    assert_denied!(rig.send(&rig.agent, Body::Unfreeze(named(&sub))), Denial::Reserved { .. });
    assert_denied!(
        rig.send(&sub, Body::Join(rig.rotation(&rig.signer("a")))),
        Denial::Frozen { .. }
    );
    rig.done(&rig.owner, Body::Unfreeze(named(&sub)));
    rig.act(&sub, command("ls")).is(Allow);
}

#[test]
fn a_waiver_is_revoked_by_its_giver_or_from_above() {
    let rig = Rig::new();
    let hold = rig.act(&rig.agent, command("deploy")).is(Hold);
    let waive = Some(Waive { pattern: "exec:deploy".into(), ttl: seconds(60) });
    let give =
        |by| rig.done(by, Body::Approve(Approve { waive: waive.clone(), ..rig.approval(hold) }));
    let [first, second] =
        [&rig.editor, &rig.treasurer].map(|by| Body::Revoke(Revoke::Entry(give(by))));
    assert_denied!(rig.send(&rig.treasurer, first.clone()), Denial::NotAbove);
    rig.done(&rig.editor, first);
    rig.done(&rig.owner, second);
}

#[test]
fn an_observed_action_is_decided_and_priced_but_grants_and_holds_nothing() {
    let rig = Rig::new();
    rig.done(&rig.owner, set_budget("default", &["energy=100"]));
    for (words, would) in
        [("ls", Decision::Allow), ("git push", Decision::Hold), ("shred", Decision::Deny)]
    {
        let entry =
            rig.done(&rig.agent, Body::Act(Act { observe: true, ..Act::new(command(words)) }));
        let leaf = rig.entry(entry).leaf;
        assert_eq!((leaf.observed(), leaf.decision()), (Some(would), None));
    }
    assert_eq!(rig.balance(&rig.owner, "energy"), ["97", "0", "3"]);
}

#[test]
fn only_the_owner_that_the_origin_names_starts_a_log_once_and_time_never_runs_back() {
    let rig = Rig::new();
    let (origin, now) = (&rig.key.origin, rig.now());
    let ask = |state: &State, signer: &Signer, reader, at| {
        let genesis = Genesis { log_key: rig.key.secret.public(), reader, previous: None };
        let request = signer.sign(&Body::Genesis(genesis), now, None);
        let request = authenticate(origin, vec![request]).remove(0).unwrap();
        decide(state, &Input::Request(&request), at)
    };
    let (mut state, unheard) =
        (State::new(origin.clone()), Ruling::Refused(Refusal::Unauthenticated));
    assert_eq!(ask(&state, &rig.signer("owner"), None, now), unheard);
    assert_eq!(ask(&state, &rig.owner, Some(PublicKey([0; 32])), now), unheard);
    assert_eq!(ask(&state, &rig.owner, None, now + seconds(61)), unheard);
    let Entry { leaf, body } = rig.entry(EntryId(0));
    apply(&mut state, &leaf, body.as_ref()).unwrap();
    assert_eq!(
        ask(&state, &Signer { identity: name("a"), ..rig.owner.clone() }, None, now),
        unheard
    );

    let count = |identity, at| decide(&state, &Input::Denials { identity, count: 1 }, at);
    let (owner, agent, earlier) = (Name::OWNER, Name::AGENT, Time(now.0 - 1));
    assert_eq!(count(&agent, now), Ruling::Refused(Refusal::OutOfTurn));
    assert_eq!(count(&owner, earlier), Ruling::Refused(Refusal::OutOfTurn));
    let Ruling::Entry(next) = count(&owner, now) else { panic!() };
    for misplaced in [Leaf { time: earlier, ..next.clone() }, Leaf { entry: EntryId(2), ..next }] {
        assert_eq!(apply(&mut state, &misplaced, None), Err(Inapplicable));
    }
}

#[test]
fn a_delegation_is_revoked_unseen_by_its_issuer_its_holder_or_from_above() {
    let rig = Rig::new();
    let holder = rig.add("holder", Kind::Agent);
    for (revoker, counts) in
        [(&rig.agent, true), (&holder, true), (&rig.owner, true), (&rig.editor, false)]
    {
        let terms = Delegate { parent: Some(rig.delegation), ..Delegate::to(name("holder")) };
        let offer = rig.sign(&rig.agent, &Body::Delegate(terms));
        rig.done(revoker, Body::Revoke(Revoke::Id(offer.header.id(&rig.key.origin))));
        let answer = rig.submit(offer).unwrap();
        let is_revoked = matches!(answer.event, Some(Event::Deny(Denial::AlreadyRevoked { .. })));
        assert_eq!(is_revoked, counts, "{}", revoker.identity);
    }
}
