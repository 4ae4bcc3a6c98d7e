//! One test for each guarantee, under its name.

use std::fs;

use AnswerKind::{Allow, Done, Duplicate, Granted, Hold};
use paraph_audit::{Receipt, audit};
use paraph_core::*;
use paraph_kernel::OpenError;
use paraph_tlog::VerifierKey;

use crate::assert_denied;
use crate::rig::*;
use crate::stores::rewrite;

#[test]
fn attributed() {
    let mut rig = Rig::new();
    let (body, now) = (Body::Act(Act::new(command("ls"))), rig.now());
    let changed = |change: &dyn Fn(&mut Request)| {
        let mut request = rig.sign(&rig.agent, &body);
        change(&mut request);
        request
    };
    let retired = rig.add("rotated", Kind::Agent);
    rig.done(&retired, Body::Rotate(rig.rotation(&rig.signer("rotated"))));
    let mut unparsed = rig.agent.sign_bytes(Op::Act, b"{".to_vec(), now, Salt::random(), None);
    unparsed.header.signature.0[0] ^= 1;
    let refused = vec![
        changed(&|request| request.header.signature.0[5] ^= 1),
        changed(&|request| request.header.nonce.0[0] ^= 1),
        changed(&|request| request.header.time.0 += 1),
        changed(&|request| request.header.op = Op::Redeem),
        changed(&|request| request.body = Body::Act(Act::new(command("id"))).to_bytes()),
        Signer { identity: Name::OWNER, ..rig.agent.clone() }.sign(&body, now, Some(rig.seen())),
        Signer { origin: Rig::new().key.origin, ..rig.agent.clone() }.sign(&body, now, None),
        rig.signer("agent").sign(&body, now, None),
        rig.signer("stranger").sign(&body, now, None),
        retired.sign(&body, now, None),
        rig.agent.sign(&body, Time(now.0 - 60_001), None),
        rig.agent.sign(&body, Time(now.0 + 60_001), None),
        unparsed,
    ];
    let size = rig.kernel().size();
    for request in &refused {
        assert_eq!(rig.submit(request.clone()).unwrap_err(), Fault::Unauthenticated, "{request:?}");
    }
    assert_eq!(rig.kernel().size(), size);

    // In a batch, the good one passes alone, and only once.
    let good = rig.sign(&rig.agent, &body);
    let mut answers = rig.kernel().submit_all([refused, vec![good.clone(), good.clone()]].concat());
    let (again, first) =
        (answers.pop().unwrap().unwrap(), answers.pop().unwrap().unwrap().is(Allow));
    assert!(answers.iter().all(|answer| matches!(answer, Err(Fault::Unauthenticated))));
    assert_eq!(again.reason, format!("duplicate of entry {first}"));
    rig.restart();
    assert_eq!(rig.submit(good).unwrap().is(Duplicate), first);
    assert_eq!(rig.kernel().size(), size + 1);
}

#[test]
fn default_closed() {
    let rig = Rig::new();
    let unlisted = Action::new("test", vec![Effect::exec(["ls"]), Effect::Call("unlisted".into())]);
    assert_denied!(rig.act(&rig.agent, unlisted.clone()), Denial::Rule { effect: 1, .. });
    assert_denied!(
        rig.act(&rig.add("new", Kind::Agent), command("ls")),
        Denial::NoDelegation { .. }
    );
    rig.hold(Action::new("test", vec![Effect::Opaque("eval $x".into())]));
    let nothing = Body::Act(Act::new(Action::new("test", vec![])));
    assert!(matches!(rig.submit(rig.sign(&rig.agent, &nothing)), Err(Fault::Malformed(_))));

    *rig.trouble.lock() = Trouble::Fails;
    assert!(matches!(
        rig.submit(rig.sign(&rig.agent, &Body::Act(Act::new(command("ls"))))),
        Err(Fault::Unavailable(_))
    ));
    rig.apply_policy("default = 'hold'");
    rig.hold(unlisted);
    rig.apply_policy("");
    assert_denied!(rig.act(&rig.owner, command("ls")), Denial::Rule { .. });
}

#[test]
fn only_narrows() {
    let rig = Rig::new();
    let (mission, other) = (rig.mission(&rig.agent), rig.mission(&rig.agent));
    let (parent, link) = rig.sub_agent(&rig.agent, rig.delegation, |terms| {
        terms.policy = Some(policy("workspaces = ['/src/a']\n[[rule]]\nallow = ['exec:{ls,shred}', 'read:./**', 'call:pay']"));
        (terms.until, terms.mission, terms.budget, terms.depth) = (Some(rig.now() + seconds(100)), Some(mission), limits(&["usd=10"]), 1);
    });
    let (child, last) = rig.sub_agent(&parent, link, |terms| {
        terms.policy = Some(policy("[[rule]]\nallow = ['exec:*', 'read:./**', 'call:*']"));
        (terms.until, terms.budget) = (Some(rig.now() + seconds(9999)), limits(&["usd=9999"]));
    });
    let read = |workspace: &str| {
        let file = format!("{workspace}/f").parse::<AbsPath>().unwrap().into();
        Action {
            workspace: workspace.parse().ok(),
            ..Action::new("test", vec![Effect::Read(file)])
        }
    };
    assert_eq!(rig.entry(rig.act(&child, read("/src/a")).is(Allow)).leaf.mission, Some(mission));
    assert_denied!(rig.act(&child, read("/src/b")), Denial::Rule { .. });
    assert_denied!(
        rig.act(&child, command("id")),
        Denial::Rule { rule: RuleRef { link: Link::Delegation(_), .. }, .. }
    );
    assert_denied!(
        rig.act(&child, command("shred")),
        Denial::Rule { rule: RuleRef { link: Link::Scope(_), .. }, .. }
    );
    assert_denied!(rig.act(&child, payment("10.01")), Denial::Budget { .. });
    let under = |under| rig.send(&child, Body::Act(Act { under, ..Act::new(command("ls")) }));
    assert_denied!(
        under(Under { mission: Some(other), ..Under::default() }),
        Denial::OtherMission { .. }
    );
    assert_denied!(
        under(Under { delegation: Some(rig.delegation), ..Under::default() }),
        Denial::NotHolder { .. }
    );
    let pass_on = |issuer, parent, depth| {
        rig.send(
            issuer,
            Body::Delegate(Delegate { parent, depth, ..Delegate::to(name("treasurer")) }),
        )
    };
    assert_denied!(pass_on(&child, Some(last), 0), Denial::TooDeep { .. });
    assert_denied!(pass_on(&parent, Some(link), 1), Denial::TooDeep { .. });
    assert_denied!(pass_on(&child, None, 0), Denial::Reserved { .. });

    // What counts is what the links above have now.
    rig.apply_policy("[[rule]]\nallow = ['read:./**']");
    assert_denied!(rig.act(&child, command("ls")), Denial::Rule { .. });
    rig.clock.pass(seconds(100));
    assert_denied!(rig.act(&child, read("/src/a")), Denial::Expired { .. });
}

#[test]
fn revocation_sticks() {
    let ways: [fn(&Rig); 4] = [
        |rig| drop(rig.send(&rig.owner, Body::Revoke(Revoke::Id(rig.delegation)))),
        |rig| drop(rig.send(&rig.owner, Body::Freeze(Named { name: Name::AGENT }))),
        |rig| drop(rig.send(&rig.owner, Body::Retire(Named { name: Name::AGENT }))),
        |rig| {
            drop(rig.send(
                &rig.agent,
                Body::Rotate(Rotate { compromised: true, ..rig.rotation(&rig.signer("agent")) }),
            ))
        },
    ];
    for end in ways {
        let mut rig = Rig::on_disk();
        let (child, link) = rig.sub_agent(&rig.agent, rig.delegation, |terms| terms.depth = 1);
        let (grandchild, _) = rig.sub_agent(&child, link, |_| {});
        let (open, approved) = (
            rig.act(&grandchild, command("git push a")).is(Hold),
            rig.act(&grandchild, command("git push b")).is(Hold),
        );
        rig.approve(&rig.owner, approved).is(Done);
        let granted = rig.act(&grandchild, on_hub("ls")).is(Granted);
        let keyed = Act { key: Some("k".into()), ..Act::new(command("ls")) };
        rig.send(&grandchild, Body::Act(keyed.clone())).is(Allow);
        end(&rig);
        for _ in 0..2 {
            for signer in [&child, &grandchild] {
                assert_eq!(rig.act(signer, command("ls")).result, AnswerKind::Deny);
            }
            assert_eq!(rig.act(&grandchild, command("git push b")).result, AnswerKind::Deny);
            assert_eq!(rig.send(&grandchild, Body::Act(keyed.clone())).result, AnswerKind::Deny);
            assert_eq!(rig.approve(&rig.owner, open).result, AnswerKind::Deny);
            assert_eq!(rig.redeem(&rig.hub, granted, on_hub("ls")).result, AnswerKind::Deny);
            assert_eq!(
                [open, approved, granted].map(|entry| rig.stage(entry)),
                [Stage::Expired; 3]
            );
            rig.restart();
        }
        rig.audit().unwrap();
    }
}

#[test]
fn conserved() {
    let mut rig = Rig::on_disk();
    let (parent, link) = rig.sub_agent(&rig.agent, rig.delegation, |terms| {
        (terms.budget, terms.depth) = (limits(&["energy=1010"]), 1)
    });
    let children: Vec<_> = (0..16)
        .map(|_| rig.sub_agent(&parent, link, |terms| terms.budget = limits(&["energy=1010"])).0)
        .collect();
    let (rejected, expired) = (
        rig.act(&parent, command("git push a")).is(Hold),
        rig.act(&parent, command("git push b")).is(Hold),
    );
    rig.act(&parent, command("deploy")).is(Hold);
    assert_eq!(rig.balance(&parent, "energy"), ["935", "75", "0"]);
    rig.reject(&rig.owner, rejected).is(Done);
    rig.clock.pass(seconds(600));
    assert_eq!(
        (rig.stage(expired), rig.balance(&parent, "energy")),
        (Stage::Expired, ["975", "25", "10"].map(String::from))
    );

    // A commit that fails strands nothing.
    *rig.trouble.lock() = Trouble::Fails;
    rig.submit(rig.sign(&parent, &Body::Act(Act::new(command("git push c"))))).unwrap_err();
    let spend = |child| (0..5).filter(|_| rig.act(child, command("ls")).result == Allow).count();
    let allowed: usize = std::thread::scope(|scope| {
        let threads: Vec<_> = children.iter().map(|child| scope.spawn(|| spend(child))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(allowed, 975 / 25);
    rig.restart();
    assert_eq!(rig.balance(&parent, "energy"), ["0", "25", "985"]);
    assert_denied!(rig.act(&parent, command("git push d")), Denial::Budget { .. });
    rig.audit().unwrap();
}

#[test]
fn approver_signed() {
    let rig = Rig::new();
    let (push, other) = (rig.hold(command("git push")), rig.hold(command("git push other")));
    rig.delegate(&rig.owner, Delegate::to(name("editor")));
    assert_denied!(rig.approve(&rig.editor, push), Denial::NotApprover { .. });
    let mixed = Approve { hold: push, ..rig.approval(other) };
    assert_denied!(rig.send(&rig.owner, Body::Approve(mixed)), Denial::OtherAction { .. });
    let own = rig.act(&rig.owner, command("git push")).is(Hold);
    assert_denied!(rig.approve(&rig.owner, own), Denial::OwnHold { .. });
    // Though the rule names it.
    assert_denied!(
        rig.approve(&rig.agent, rig.act(&rig.editor, command("deploy")).is(Hold)),
        Denial::WrongKind { .. }
    );

    let deploy = rig.hold(command("deploy"));
    rig.approve(&rig.editor, deploy).is(Done);
    assert_denied!(rig.approve(&rig.editor, deploy), Denial::AlreadyApproved { .. });
    assert_eq!(rig.hold(command("deploy")), deploy);
    rig.approve(&rig.add("engine", Kind::Service), deploy).is(Done);
    assert_eq!(rig.act(&rig.agent, command("deploy")).is(Allow), deploy);
    assert_ne!(rig.hold(command("deploy")), deploy);

    rig.approve(&rig.owner, other).is(Done);
    assert_eq!(rig.hold(command("git push")), push);
    assert_eq!(rig.act(&rig.agent, command("git push other")).is(Allow), other);
}

#[test]
fn one_use() {
    let mut rig = Rig::on_disk();
    let grant = rig.hold(on_hub("git push"));
    assert_denied!(rig.redeem(&rig.hub, grant, on_hub("git push")), Denial::NoGrant { .. });
    rig.approve(&rig.owner, grant).is(Done);
    assert_eq!(rig.act(&rig.agent, on_hub("git push")).is(Granted), grant);
    let mut other_toolchain = on_hub("git push");
    other_toolchain.executor.as_mut().unwrap().toolchain = Digest::of("web");
    for action in [on_hub("git push other"), command("git push"), other_toolchain] {
        assert_denied!(rig.redeem(&rig.hub, grant, action), Denial::OtherAction { .. });
    }
    for signer in [&rig.agent, &rig.add("other-hub", Kind::Hub)] {
        assert_denied!(rig.redeem(signer, grant, on_hub("git push")), Denial::Reserved { .. });
    }
    rig.restart();
    let redeemed = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8)
            .map(|_| scope.spawn(|| rig.redeem(&rig.hub, grant, on_hub("git push")).result))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .filter(|result| *result == Allow)
            .count()
    });
    assert_eq!(redeemed, 1);
    rig.restart();
    assert_denied!(rig.redeem(&rig.hub, grant, on_hub("git push")), Denial::NoGrant { .. });

    let (timely, late) = (
        rig.act(&rig.agent, on_hub("ls")).is(Granted),
        rig.act(&rig.agent, on_hub("ls")).is(Granted),
    );
    rig.clock.pass(seconds(299));
    rig.redeem(&rig.hub, timely, on_hub("ls")).is(Allow);
    rig.clock.pass(seconds(1));
    assert_denied!(rig.redeem(&rig.hub, late, on_hub("ls")), Denial::NoGrant { .. });
}

#[test]
fn complete() {
    let mut rig = Rig::new();
    let (agent, _) =
        rig.sub_agent(&rig.agent, rig.delegation, |terms| terms.budget = limits(&["energy=100"]));
    let size = rig.kernel().size();
    let denials = [
        rig.act(&agent, command("shred")),
        rig.send(&agent, Body::Freeze(Named { name: name("editor") })),
    ]
    .map(|answer| answer.is(AnswerKind::Deny));
    assert_eq!(denials, [EntryId(size), EntryId(size + 1)]);
    assert_eq!(denials.map(|entry| rig.stage(entry)), [Stage::Denied; 2]);

    let (reported, silent) =
        (rig.act(&agent, command("ls")).is(Allow), rig.act(&agent, command("ls")).is(Allow));
    assert_denied!(rig.report(&rig.agent, reported), Denial::NotRunning { .. });
    rig.report(&agent, reported).is(Done);
    assert_denied!(rig.report(&agent, reported), Denial::NotRunning { .. });
    rig.clock.pass(limits::REPORT_LIFE);
    rig.restart();
    assert_denied!(rig.report(&agent, silent), Denial::NotRunning { .. });
    assert_eq!([rig.stage(reported), rig.stage(silent)], [Stage::Succeeded, Stage::Unknown]);
    assert_eq!(rig.balance(&agent, "energy"), ["50", "0", "50"]);
    assert_eq!(rig.audit().unwrap().outcomes_unknown, 1);
}

#[test]
fn durable() {
    let rig = Rig::on_disk();
    let published = || fs::read_to_string(rig.checkpoint_file()).unwrap();
    let entry = rig.act(&rig.agent, command("ls")).is(Allow);
    assert_eq!(rig.store().unwrap().head().unwrap(), Some((published(), entry.0 + 1)));

    let (before, request) =
        (published(), rig.sign(&rig.agent, &Body::Act(Act::new(command("id")))));
    *rig.trouble.lock() = Trouble::Fails;
    assert!(matches!(rig.submit(request.clone()), Err(Fault::Unavailable(_))));
    let status: KernelView = rig.query(&rig.owner, Query::Status {}).unwrap();
    assert_eq!((status.checkpoint, published()), (before.clone(), before));

    // Where the commit did happen, it is found, and not made twice.
    *rig.trouble.lock() = Trouble::LosesItsAnswer;
    assert!(matches!(rig.submit(request.clone()), Err(Fault::Unavailable(_))));
    assert_eq!(rig.submit(request).unwrap().is(Duplicate), entry.next());
    assert_eq!(rig.store().unwrap().head().unwrap(), Some((published(), entry.0 + 2)));
    rig.audit().unwrap();
}

#[test]
fn append_only() {
    let mut rig = Rig::on_disk();
    rig.act(&rig.agent, command("ls")).is(Allow);
    rig.stop();
    let (older, older_checkpoint) =
        (fs::read(rig.database()).unwrap(), fs::read(rig.checkpoint_file()).unwrap());
    rig.restart();
    rig.act(&rig.agent, command("id")).is(Allow);
    rig.done(&rig.owner, Body::Revoke(Revoke::Id(rig.delegation)));
    rig.stop();
    let (sound, checkpoint) =
        (fs::read(rig.database()).unwrap(), fs::read(rig.checkpoint_file()).unwrap());

    for tampering in [
        "DELETE FROM entries WHERE entry = 9",
        "DELETE FROM entries WHERE entry = 7",
        "DELETE FROM entries WHERE entry > 7",
        "DELETE FROM entries WHERE entry IN (8, 9); UPDATE entries SET entry = 8 WHERE entry = 10",
        "DELETE FROM entries",
        "UPDATE entries SET body = replace(body, 'ls', 'id') WHERE entry = 7",
        "UPDATE entries SET body = NULL WHERE entry = 9",
        "UPDATE entries SET leaf = (SELECT leaf FROM entries WHERE entry = 7) WHERE entry = 8",
        "UPDATE entries SET leaf = substr(leaf, 2) WHERE entry = 9",
        "UPDATE entries SET entry = -entry WHERE entry IN (7, 8); UPDATE entries SET entry = 15 + entry WHERE entry < 0",
        "INSERT INTO entries SELECT 11, leaf, body, NULL FROM entries WHERE entry = 8",
        "INSERT INTO entries SELECT -1, leaf, body, NULL FROM entries WHERE entry = 8",
        "UPDATE entries SET checkpoint = substr(checkpoint, 1, length(checkpoint) - 9) || 'AAAAAAA=' || char(10)",
        "CREATE TRIGGER lose BEFORE INSERT ON entries BEGIN SELECT RAISE(IGNORE); END",
    ] {
        rusqlite::Connection::open(rig.database()).unwrap().execute_batch(tampering).unwrap();
        assert!(rig.start().is_err(), "{tampering}");
        fs::write(rig.database(), &sound).unwrap();
    }

    fs::write(rig.database(), &older).unwrap();
    assert!(matches!(rig.start(), Err(OpenError::RolledBack { size: 8, published: 10 })));
    fs::remove_file(rig.checkpoint_file()).unwrap();
    assert!(matches!(rig.start(), Err(OpenError::CheckpointFile(_))));
    fs::write(rig.checkpoint_file(), "").unwrap();
    assert!(matches!(rig.start(), Err(OpenError::BadCheckpointFile(_))));

    // Regrown to its old size from a copy of the whole home, it is still not the published tree.
    fs::write(rig.checkpoint_file(), &older_checkpoint).unwrap();
    rig.restart();
    for _ in 0..3 {
        rig.act(&rig.agent, command("pwd")).is(Allow);
    }
    rig.stop();
    fs::write(rig.checkpoint_file(), &checkpoint).unwrap();
    assert!(matches!(rig.start(), Err(OpenError::Forked { published: 10 })));

    // Entries that the file has not caught up with are held to the database's own checkpoint.
    fs::write(rig.database(), &sound).unwrap();
    fs::write(rig.checkpoint_file(), &older_checkpoint).unwrap();
    rewrite(&rig.database(), |entries| entries[9].leaf.push(' '));
    assert!(matches!(rig.start(), Err(OpenError::OtherRoot)));

    // A database that is merely ahead of the file is what a power cut leaves.
    fs::write(rig.database(), &sound).unwrap();
    fs::write(rig.checkpoint_file(), &older_checkpoint).unwrap();
    rig.restart();
    assert_denied!(rig.act(&rig.agent, command("ls")), Denial::Revoked { .. });
    rig.stop();
    fs::remove_file(rig.database()).unwrap();
    assert!(rig.start().is_err() && !rig.database().exists());
}

#[test]
fn offline() {
    let rig = Rig::new();
    let (child, _) = rig.sub_agent(&rig.agent, rig.delegation, |_| {});
    let hold = rig.act(&child, on_hub("git push")).is(Hold);
    let owner = rig.signer("owner");
    rig.done(&rig.owner, Body::Rotate(rig.rotation(&owner)));
    rig.approve(&owner, hold).is(Done);
    rig.redeem(&rig.hub, hold, on_hub("git push")).is(Allow);
    rig.report(&rig.hub, hold).is(Done);
    let receipt: serde_json::Value = rig.query(&owner, Query::Receipt { entry: hold }).unwrap();
    let (key, entries, (checkpoint, _)) = (
        rig.kernel().key().to_string(),
        rig.entries(),
        rig.store().unwrap().head().unwrap().unwrap(),
    );
    drop(rig);

    let key: VerifierKey = key.parse().unwrap();
    let verify = |receipt: &serde_json::Value| Receipt::parse(&receipt.to_string())?.verify(&key);
    assert_eq!(verify(&receipt).unwrap().story().stage(), Some(Stage::Succeeded));
    assert_eq!(audit(&key, &checkpoint, &[], &entries, |_, _| {}).unwrap().outcomes_by_hub, 1);
    let stranger = Rig::new();
    assert!(Receipt::parse(&receipt.to_string()).unwrap().verify(stranger.kernel().key()).is_err());
    assert!(audit(stranger.kernel().key(), &checkpoint, &[], &entries, |_, _| {}).is_err());

    let changes = changes(&receipt);
    assert!(changes.len() > 100);
    for changed in changes {
        assert!(verify(&changed).is_err(), "{changed:#}");
    }
}

/// Every way to change one value, drop one part or add one.
fn changes(value: &serde_json::Value) -> Vec<serde_json::Value> {
    use serde_json::Value;
    match value {
        Value::Number(number) => vec![(number.as_u64().unwrap() + 1).into()],
        Value::String(text) => {
            let digit = text.rfind(|c: char| c.is_ascii_digit()).unwrap();
            let mut other = text.clone().into_bytes();
            other[digit] = if other[digit] == b'1' { b'2' } else { b'1' };
            vec![String::from_utf8(other).unwrap().into(), format!("{text} ").into()]
        }
        Value::Array(items) => (0..items.len())
            .flat_map(|place| {
                let with = move |item: Option<Value>| {
                    Value::Array([&items[..place], item.as_slice(), &items[place + 1..]].concat())
                };
                changes(&items[place]).into_iter().map(Some).chain([None]).map(with)
            })
            .collect(),
        Value::Object(members) => {
            let with = |key: &str, member: Option<Value>| {
                let mut members = members.clone();
                members.remove(key);
                Value::Object(
                    members
                        .into_iter()
                        .chain(member.map(|member| (key.to_owned(), member)))
                        .collect(),
                )
            };
            let each = members.iter().flat_map(|(key, member)| {
                changes(member).into_iter().map(Some).chain([None]).map(|member| with(key, member))
            });
            each.chain([with("summary", Some("approved".into()))]).collect()
        }
        _ => vec![],
    }
}
