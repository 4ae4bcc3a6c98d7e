//! What each identity is shown of the state.

use AnswerKind::{Allow, Done, Granted, Hold};
use paraph_core::*;

use crate::rig::*;

fn look<T>(rig: &Rig, who: &Signer, look: impl FnOnce(&Reader) -> T) -> T {
    rig.kernel().checkpoint().unwrap();
    rig.kernel().look(&who.identity, look).unwrap()
}

#[test]
fn each_sees_its_own_scopes_and_what_names_it() {
    let rig = Rig::new();
    rig.add_scope("team", "default", &rig.treasurer).is(Done);
    let (mission, stranger) = (rig.mission(&rig.agent), rig.add("stranger", Kind::Agent));
    let (sub, id) = rig.sub_agent(&rig.agent, rig.delegation, |it| it.mission = Some(mission));
    let hold = rig.act(&sub, on_hub("deploy")).is(Hold);
    let waive = Some(Waive { pattern: "exec:deploy".into(), ttl: seconds(60) });
    rig.done(&rig.editor, Body::Approve(Approve { waive, ..rig.approval(hold) }));
    let counts = |who| {
        look(&rig, who, |it| {
            let holds = it.pending().count();
            assert_eq!((it.open_holds(), it.has_pending(mission)), (holds, holds == 1));
            assert_eq!((it.footing(hold).is_some(), it.has_pending(hold)), (holds == 1, false));
            assert_eq!(
                it.policy(&Name::DEFAULT).is_ok_and(|it| it.is_some()),
                it.scopes.contains(&Name::DEFAULT)
            );
            assert_eq!(it.missions_before(hold, 9).len(), it.missions().len());
            let (identities, delegations) =
                (it.identities().len(), it.delegations(None, None).len());
            [
                it.scopes().len(),
                identities,
                delegations,
                it.missions().len(),
                it.waivers().len(),
                holds,
            ]
        })
    };
    assert_eq!(counts(&rig.owner), [2, 7, 2, 1, 1, 1]);
    assert_eq!(counts(&rig.agent), [1, 3, 2, 1, 1, 1]);
    assert_eq!(counts(&rig.treasurer), [1, 7, 0, 0, 0, 1]);
    assert_eq!(counts(&rig.editor), [0, 1, 0, 0, 1, 1]);
    assert_eq!(counts(&rig.hub), [0, 1, 0, 0, 0, 1]);
    assert_eq!(counts(&stranger), [0, 1, 0, 0, 0, 0]);

    // An owner sees a hold in its scope that names others.
    let others = Rig::new();
    others.apply_policy("[[rule]]\nhold = ['exec:*']\napprovers = ['editor']");
    others.hold(command("ls"));
    assert_eq!(look(&others, &others.owner, |it| it.pending().count()), 1);

    let prefix = id.short();
    for (holder, prefix) in [(Some(&sub.identity), None), (None, Some(prefix.as_str()))] {
        let found = look(&rig, &rig.owner, |it| it.delegations(holder, prefix));
        assert_eq!(found.iter().map(|it| it.id).collect::<Vec<_>>(), [id]);
    }
    // With its authority gone, it still sees the links that it held and gave.
    rig.done(&rig.owner, Body::Revoke(Revoke::Id(rig.delegation)));
    let left = look(&rig, &rig.agent, |it| (it.scopes().len(), it.delegations(None, None).len()));
    assert_eq!(left, (0, 2));
}

#[test]
fn a_run_is_shown_to_its_hub_and_its_requester_while_it_can_be_reported() {
    let rig = Rig::new();
    let grant = rig.act(&rig.agent, on_hub("ls")).is(Granted);
    rig.redeem(&rig.hub, grant, on_hub("ls")).is(Allow);
    let since = |who| look(&rig, who, |it| it.running_since(grant));
    assert_eq!((since(&rig.agent), since(&rig.editor)), (Some(rig.now()), None));
    look(&rig, &rig.hub, |it| {
        assert_eq!(it.run(grant).unwrap().under.delegation, Some(rig.delegation));
        assert!(it.require_kind(Kind::Hub).is_ok() && it.require_kind(Kind::Human).is_err());
        assert!(it.has_key(&rig.hub.key.public()) && !it.has_key(&rig.agent.key.public()));
    });
    rig.clock.pass(limits::REPORT_LIFE);
    assert_eq!(since(&rig.agent), None);
}

#[test]
fn an_audit_counts_what_the_log_holds() {
    let rig = Rig::new();
    let (first, hold) = (rig.now(), rig.hold(on_hub("git push")));
    rig.clock.pass(seconds(1));
    let waive = Some(Waive { pattern: "exec:git push".into(), ttl: seconds(60) });
    rig.done(&rig.owner, Body::Approve(Approve { waive, ..rig.approval(hold) }));
    rig.redeem(&rig.hub, hold, on_hub("git push")).is(Allow);
    rig.report(&rig.hub, hold).is(Done);
    rig.report(&rig.agent, rig.act(&rig.agent, command("ls")).is(Allow)).is(Done);
    let last = rig.act(&rig.agent, command("id")).is(Allow);
    let expected = paraph_audit::AuditReport {
        entries: last.0 + 1,
        decided_again: last.0 + 1,
        first,
        last: rig.now(),
        allowed: 2,
        held: 1,
        approvals: 1,
        waivers: 1,
        outcomes_by_hub: 1,
        outcomes_self_reported: 1,
        outcomes_unknown: 1,
        ..Default::default()
    };
    assert_eq!(rig.audit().unwrap(), expected);
}
