//! Two kernels on one log in PostgreSQL.

use std::thread;

use paraph_core::AnswerKind::*;
use paraph_core::*;
use paraph_kernel::*;

use crate::postgres::{database, sql};
use crate::rig::*;

fn ask(rig: &Rig, words: &str) -> Request {
    rig.agent.sign(&Body::Act(Act::new(command(words))), rig.now(), None)
}

/// Why a node refuses, once it has looked at the store again.
#[track_caller]
fn refusal(rig: &Rig, node: usize) -> String {
    let fault = rig.node(node).submit(ask(rig, "ls")).unwrap_err();
    assert!(matches!(fault, Fault::Unavailable(_)) && rig.node(node).ready().is_err(), "{fault:?}");
    fault.to_string()
}

fn recovers(rig: &Rig, node: usize) {
    let answer = (0..3000).find_map(|_| {
        thread::sleep(std::time::Duration::from_millis(10));
        rig.node(node).submit(ask(rig, "ls")).ok()
    });
    answer.unwrap().is(Allow);
    rig.node(node).ready().unwrap();
}

#[test]
fn nodes_that_race_share_one_budget() {
    let rig = Rig::on_two_nodes();
    let (payer, _) =
        rig.sub_agent(&rig.agent, rig.delegation, |it| it.budget = limits(&["usd=25"]));
    let pay = |node: usize| {
        let request = || payer.sign(&Body::Act(Act::new(payment("1"))), rig.now(), None);
        (0..10).filter(|_| rig.node(node % 2).submit(request()).unwrap().result == Allow).count()
    };
    let paid: usize = thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|node| scope.spawn(move || pay(node))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(paid, 25);
    assert_eq!(rig.balance(&payer, "usd"), ["0", "0", "25"]);
    assert_eq!(rig.audit().unwrap().denied, 55);
}

#[test]
fn a_request_is_heard_once_by_all_nodes_even_if_it_leaves_no_entry() {
    let rig = Rig::on_two_nodes();
    let request = ask(&rig, "ls");
    let entry = rig.node(0).submit(request.clone()).unwrap().is(Allow);
    assert_eq!(rig.node(1).submit(request).unwrap().is(Duplicate), entry);

    // Sent again after the approval, the request that only joined would spend the grant.
    let (hold, joining) = (rig.hold(command("git push")), ask(&rig, "git push"));
    assert_eq!(rig.node(0).submit(joining.clone()).unwrap().is(Hold), hold);
    rig.approve(&rig.owner, hold).is(Done);
    assert_eq!(rig.node(1).submit(joining).unwrap().is(Duplicate), hold);
    assert_eq!(rig.node(1).submit(ask(&rig, "git push")).unwrap().is(Allow), hold);
    assert_ne!(rig.node(0).submit(ask(&rig, "git push")).unwrap().is(Hold), hold);

    let query = rig.owner.sign(&Body::Query(Query::Status {}), rig.now(), None);
    rig.node(0).query(query.clone()).unwrap();
    assert_eq!(rig.node(1).query(query), Err(Fault::Unauthenticated));
}

#[test]
fn what_one_node_has_acknowledged_binds_the_next_request_to_another() {
    let rig = Rig::on_two_nodes();
    let on = |node: usize, body| rig.node(node).submit(rig.sign(&rig.owner, &body)).unwrap();
    let new = rig.signer("new");
    let status = new.sign(&Body::Query(Query::Status {}), rig.now(), None);
    on(0, Body::Enrol(rig.enrolment(&new, Kind::Agent))).is(Done);
    rig.node(1).query(status).unwrap();

    let check = Query::Check { action: command("ls"), under: Under::default() };
    let check = rig.agent.sign(&Body::Query(check), rig.now(), None);
    on(0, Body::Revoke(Revoke::Id(rig.delegation))).is(Done);
    let checked: Answer = serde_json::from_slice(&rig.node(1).query(check).unwrap()).unwrap();
    assert_eq!(checked.result, Deny);
    rig.node(1).submit(ask(&rig, "ls")).unwrap().is(Deny);
}

#[test]
fn an_approval_on_one_node_releases_a_waiter_on_another() {
    let rig = Rig::on_two_nodes();
    let hold = rig.hold(command("git push"));
    let filter = Filter {
        about: Some(hold),
        from: Some(hold.next()),
        wait: seconds(20),
        ..Filter::default()
    };
    let waiting = rig.agent.sign(&Body::Query(Query::Log(filter)), rig.now(), None);
    let approval = rig.sign(&rig.owner, &Body::Approve(rig.approval(hold)));
    let heard = thread::scope(|scope| {
        let waiter = scope.spawn(|| rig.node(1).query(waiting).unwrap());
        thread::sleep(std::time::Duration::from_millis(100));
        rig.node(0).submit(approval).unwrap().is(Done);
        serde_json::from_slice::<Page>(&waiter.join().unwrap()).unwrap()
    });
    assert_eq!(heard.entries[0].leaf().unwrap().event, Event::Approve { released: true });
}

#[test]
fn a_commit_whose_answer_was_lost_is_found_out_and_not_repeated() {
    let rig = Rig::on_two_nodes();
    let size = rig.kernel().checkpoint().unwrap().size();
    *rig.trouble.lock() = Trouble::LosesItsAnswer;
    assert_eq!(rig.node(0).submit(ask(&rig, "ls")).unwrap().is(Allow), EntryId(size));

    *rig.trouble.lock() = Trouble::Fails;
    let request = ask(&rig, "id");
    assert!(matches!(rig.node(0).submit(request.clone()), Err(Fault::Unavailable(_))));
    assert_eq!(rig.node(1).submit(ask(&rig, "pwd")).unwrap().is(Allow), EntryId(size + 1));
    assert_eq!(rig.node(0).submit(request).unwrap().is(Allow), EntryId(size + 2));
    assert_eq!(rig.audit().unwrap().allowed, 3);
}

#[test]
fn a_node_that_is_only_busy_keeps_its_turn() {
    let rig = Rig::on_two_nodes();
    let busy = rig.store().unwrap();
    busy.shared().unwrap().take_turn(7, vec![]).unwrap();
    thread::sleep(std::time::Duration::from_millis(1500));
    busy.append(7, &[Stored { leaf: "late".into(), body: None }], "late").unwrap();
    assert_eq!(busy.head().unwrap(), Some(("late".into(), 8)));
}

#[test]
fn whoever_writes_to_the_database_without_the_log_key_forges_nothing() {
    let swap = |column: &str, old: &str, new: &str| {
        format!(
            "{column} = convert_to(replace(convert_from({column}, 'UTF8'), '{old}', '{new}'), 'UTF8')"
        )
    };
    // Each is done to entry 7, which node 1 has not yet followed.
    for (change, found) in [
        (swap("leaf", "\"25\"", "\"1\""), "not those that its checkpoint signs"),
        (swap("body", "ls", "id"), "not the one that was signed"),
        ("body = NULL".to_owned(), "its body is missing"),
        ("checkpoint = NULL".to_owned(), "checkpoint is bad"),
        ("entry = 8".to_owned(), "checkpoint signs 8"),
        ("leaf = '\\xff'".to_owned(), "entry 7 cannot be read"),
    ] {
        let rig = Rig::on_two_nodes();
        assert_eq!(rig.node(0).submit(ask(&rig, "ls")).unwrap().is(Allow), EntryId(7));
        sql(
            &rig,
            "INSERT INTO paraph_entries SELECT entry, -log, leaf, body, checkpoint FROM paraph_entries WHERE log = LOG AND entry = 7",
        );
        sql(&rig, &format!("UPDATE paraph_entries SET {change} WHERE log = LOG AND entry = 7"));
        let why = refusal(&rig, 1);
        assert!(why.contains(found), "{change}: {why}");
        assert!(rig.open().is_err() && rig.node(1).size() <= 7);

        sql(
            &rig,
            "DELETE FROM paraph_entries WHERE log = LOG AND entry >= 7; UPDATE paraph_entries SET log = -log WHERE log = -LOG",
        );
        recovers(&rig, 1);
    }

    // What a node has checked, it does not take on trust when it reads it again.
    let rig = Rig::on_two_nodes();
    let denied = rig.act(&rig.agent, command("shred")).is(Deny);
    rig.act(&rig.agent, command("ls")).is(Allow);
    assert_eq!(rig.node(0).checkpoint(), rig.node(1).checkpoint());
    sql(&rig, "UPDATE paraph_entries SET body = NULL WHERE log = LOG AND entry = 8");
    let fault = rig.query::<Json>(&rig.owner, Query::Log(Filter::default())).unwrap_err();
    assert!(fault.to_string().contains("the body of entry 8 is missing"), "{fault}");
    let change = swap("leaf", "\"identity\":\"agent\"", "\"identity\":\"hub\"");
    sql(&rig, &format!("UPDATE paraph_entries SET {change} WHERE log = LOG AND entry = {denied}"));
    for query in [Query::Log(Filter::default()), Query::Receipt { entry: denied }] {
        let fault = rig.query::<Json>(&rig.owner, query).unwrap_err();
        assert!(fault.to_string().contains("not the one that was committed"), "{fault}");
    }
}

#[test]
fn a_database_that_is_rolled_back_stops_even_a_node_that_never_saw_what_was_lost() {
    let rig = Rig::on_two_nodes();
    let revocation = rig.sign(&rig.owner, &Body::Revoke(Revoke::Id(rig.delegation)));
    assert_eq!(rig.node(0).submit(revocation).unwrap().is(Done), EntryId(7));
    sql(&rig, "DELETE FROM paraph_entries WHERE log = LOG AND entry = 7");
    for node in [0, 1] {
        assert!(refusal(&rig, node).contains("rolled back: it has 7 entries, and 8 had been"));
    }
    assert!(matches!(rig.open(), Err(OpenError::RolledBack { size: 7, published: 8 })));
}

#[test]
fn a_fork_that_another_node_grew_after_a_rollback_is_refused_by_both() {
    let rig = Rig::on_two_nodes();
    rig.node(0).submit(ask(&rig, "ls")).unwrap().is(Allow);
    sql(&rig, "DELETE FROM paraph_entries WHERE log = LOG AND entry = 7");
    for _ in 0..2 {
        rig.node(1).submit(ask(&rig, "id")).unwrap().is(Allow);
    }
    for node in [0, 1] {
        assert!(refusal(&rig, node).contains("rewritten: its first 8 entries"));
    }
}

#[test]
fn a_node_can_be_used_and_dropped_inside_an_async_runtime() {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let rig = Rig::on_two_nodes();
        rig.act(&rig.agent, command("ls")).is(Allow);
    });
}

#[test]
fn an_erasure_on_one_node_leaves_the_other_serving() {
    let mut rig = Rig::on_two_nodes();
    let entry = rig.node(0).submit(ask(&rig, "ls private")).unwrap().is(Allow);
    let seen = rig.node(0).checkpoint().unwrap();
    let seen = Seen { size: seen.size(), root: Digest(seen.root().0) };
    let erase = Body::Erase(Erase { entries: vec![(entry, entry)] });
    rig.node(0).submit(rig.owner.sign(&erase, rig.now(), Some(seen))).unwrap().is(Done);
    rig.node(1).submit(ask(&rig, "ls")).unwrap().is(Allow);
    rig.restart();
    assert!(rig.entry(entry).body.is_none());
    assert_eq!(rig.audit().unwrap().erased, 1);
}

#[test]
fn logs_in_one_database_wait_for_nothing_of_each_other() {
    let (one, other) = (Rig::on_two_nodes(), Rig::on_two_nodes());
    let (store, size) = (one.store().unwrap(), one.kernel().checkpoint().unwrap().size());
    store.shared().unwrap().take_turn(size, vec![]).unwrap();
    assert_eq!(other.act(&other.agent, command("ls")).is(Allow), EntryId(7));
    drop(store);
    assert_eq!(other.node(0).submit(ask(&one, "ls")).unwrap_err(), Fault::Unauthenticated);
    assert_eq!([one.audit().unwrap().entries, other.audit().unwrap().entries], [7, 8]);

    let unknown = LogKey::random(&SecretKey::random().public()).origin;
    assert!(matches!(PostgresStore::open(&database(), &unknown), Err(StoreError::Absent(_))));
    sql(&one, "UPDATE paraph_logs SET version = 2 WHERE id = LOG");
    assert!(matches!(one.store(), Err(StoreError::Newer(2))));
}
