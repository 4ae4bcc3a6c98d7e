//! Reading: who sees what, filters, and waiting.

use AnswerKind::{Allow, Deny, Done, Hold};
use paraph_core::*;
use paraph_tlog::{Checkpoint, Hash, check_consistency};

use crate::rig::*;

/// Through every page.
fn find(rig: &Rig, reader: &Signer, mut filter: Filter) -> Vec<EntryId> {
    let mut found = vec![];
    loop {
        let page: Page = rig.query(reader, Query::Log(filter.clone())).unwrap();
        found.extend(page.entries.iter().map(|stored| stored.leaf().unwrap().entry));
        let Some(next) = page.next else { return found };
        *if filter.newest_first { &mut filter.before } else { &mut filter.from } = Some(next);
    }
}

#[test]
fn a_query_is_signed_once_by_a_current_key() {
    let rig = Rig::new();
    let query = rig.agent.sign(&Body::Query(Query::Status {}), rig.now(), None);
    rig.kernel().query(query.clone()).unwrap();
    assert_eq!(rig.kernel().query(query), Err(Fault::Unauthenticated));
    let borrowed = Signer { identity: Name::OWNER, ..rig.agent.clone() };
    assert_eq!(
        rig.query::<KernelView>(&borrowed, Query::Status {}).unwrap_err(),
        Fault::Unauthenticated
    );

    let (reader, cy) = (rig.signer("cy"), rig.signer("cy"));
    rig.done(
        &rig.owner,
        Body::Enrol(Enrol {
            reader: Some(reader.key.public()),
            ..rig.enrolment(&cy, Kind::Service)
        }),
    );
    rig.query::<Page>(&reader, Query::Log(Filter::default())).unwrap();
    assert_eq!(
        rig.submit(rig.sign(&reader, &Body::Act(Act::new(command("ls"))))).unwrap_err(),
        Fault::Unauthenticated
    );
    rig.done(&rig.owner, Body::Freeze(Named { name: name("cy") }));
    assert!(matches!(
        rig.query::<Page>(&reader, Query::Log(Filter::default())),
        Err(Fault::Denied(_))
    ));
}

#[test]
fn any_identity_may_learn_the_key_of_an_active_one() {
    let rig = Rig::new();
    let key = |of| rig.query::<Option<PublicKey>>(&rig.hub, Query::Key { identity: name(of) });
    assert_eq!(key("agent"), Ok(Some(rig.agent.key.public())));
    rig.done(&rig.owner, Body::Freeze(Named { name: Name::AGENT }));
    assert_eq!(key("agent"), Ok(None));
    assert!(matches!(key("nobody"), Err(Fault::NotFound(_))));
}

#[test]
fn a_reader_sees_its_scopes_and_what_names_it_and_nothing_else() {
    let rig = Rig::new();
    let secret = rig.done(&rig.agent, Body::Record(Record::new(RecordKind::Note, "secret")));
    let deploy = rig.hold(command("deploy"));
    let approval = rig.approve(&rig.treasurer, deploy).is(Done);
    assert_eq!(find(&rig, &rig.editor, Filter::default()), [deploy, approval]);
    assert_eq!(find(&rig, &rig.hub, Filter { entries: vec![secret], ..Filter::default() }), []);
    for entry in [secret, EntryId(u64::MAX)] {
        assert!(matches!(
            rig.query::<serde_json::Value>(&rig.editor, Query::Receipt { entry }),
            Err(Fault::NotFound(_))
        ));
    }
    assert_eq!(rig.query::<Vec<IdentityView>>(&rig.hub, Query::Identities {}).unwrap().len(), 1);
    assert!(rig.query::<Vec<PendingView>>(&rig.hub, Query::Pending {}).unwrap().is_empty());

    // Naming an entry as a cause does not fetch it.
    let cited = rig
        .send(&rig.hub, Body::Act(Act { cause: Some(secret), ..Act::new(command("ls")) }))
        .is(Deny);
    assert!(
        !rig.query::<serde_json::Value>(&rig.hub, Query::Receipt { entry: cited })
            .unwrap()
            .to_string()
            .contains("secret")
    );

    let (child, link) = rig.sub_agent(&rig.agent, rig.delegation, |_| {});
    assert!(find(&rig, &child, Filter::default()).contains(&secret));
    rig.done(&rig.agent, Body::Revoke(Revoke::Id(link)));
    assert_eq!(find(&rig, &child, Filter::default()), []);
}

#[test]
fn filters_combine_and_page_in_both_directions() {
    let rig = Rig::on_disk();
    let mission = rig.mission(&rig.agent);
    let (child, _) =
        rig.sub_agent(&rig.agent, rig.delegation, |terms| terms.mission = Some(mission));
    let (mut allowed, mut denied, started) = (vec![], vec![], rig.now());
    for n in 0..20 {
        rig.clock.pass(seconds(1));
        allowed.push(rig.act(&rig.agent, command(&format!("cat Été-{n}.txt"))).is(Allow));
        denied.push(rig.act(&child, command(&format!("shred {n}"))).is(Deny));
    }
    let by = |filter: Filter| find(&rig, &rig.owner, Filter { limit: 3, ..filter });
    assert_eq!(by(Filter { decision: Some(Decision::Allow), ..Filter::default() }), allowed);
    assert_eq!(
        by(Filter { mission: Some(mission), op: Some(Op::Act), ..Filter::default() }),
        denied
    );
    assert_eq!(
        by(Filter { text: Some("CAT éTÉ-1".into()), ..Filter::default() }),
        [&allowed[1..2], &allowed[10..]].concat()
    );
    assert_eq!(
        by(Filter { text: Some("delegate to sub".into()), ..Filter::default() }),
        [mission.next()]
    );
    let (since, until) = (Some(started + seconds(3)), Some(started + seconds(11)));
    let newest = by(Filter {
        identity: Some(child.identity),
        since,
        until,
        newest_first: true,
        ..Filter::default()
    });
    assert_eq!(newest, denied[2..10].iter().rev().copied().collect::<Vec<_>>());
    assert_eq!(by(Filter { identity: Some(name("nobody")), ..Filter::default() }), []);
    assert_eq!(
        by(Filter {
            about: Some(EntryId(u64::MAX)),
            from: Some(EntryId(u64::MAX)),
            ..Filter::default()
        }),
        []
    );
}

#[test]
fn a_query_waits_for_the_entry_that_it_wants() {
    let rig = Rig::new();
    let hold = rig.act(&rig.agent, command("git push")).is(Hold);
    let filter = Filter {
        about: Some(hold),
        from: Some(hold.next()),
        wait: seconds(20),
        ..Filter::default()
    };
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| find(&rig, &rig.agent, filter));
        rig.act(&rig.agent, command("ls")).is(Allow);
        let approval = rig.approve(&rig.owner, hold).is(Done);
        assert_eq!(waiter.join().unwrap(), [approval]);
    });
}

#[test]
fn a_consistency_proof_joins_two_checkpoints() {
    let rig = Rig::on_disk();
    let older = rig.seen();
    (0..40).for_each(|_| drop(rig.act(&rig.agent, command("ls"))));
    let view: ConsistencyView =
        rig.query(&rig.agent, Query::Consistency { size: older.size, to: None }).unwrap();
    let newer = Checkpoint::open(&view.checkpoint, rig.kernel().key()).unwrap();
    let proof: Vec<_> = view.proof.iter().map(|hash| Hash(hash.0)).collect();
    check_consistency((older.size, Hash(older.root.0)), newer.tree(), &proof).unwrap();
    assert!(
        rig.query::<ConsistencyView>(&rig.agent, Query::Consistency { size: 999, to: None })
            .is_err()
    );
}
