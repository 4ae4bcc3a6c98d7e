//! Approving, reading history, and checking it: `approve`, `log`, `receipt`, `verify` and `audit`.

use std::fs;
use std::io::{BufRead, BufReader};

use serde_json::Value;

use crate::world::{Ran, World};

const MISLEADING: &str = "ok\r\u{1b}[2Krm\u{9b}\u{202e}gnp.exe\u{200b}文件🎉";

#[track_caller]
fn assert_harmless(ran: &Ran) {
    let acts_on_terminals =
        |c: char| (c.is_control() && c != '\n') || matches!(c, '\u{202e}' | '\u{200b}');
    assert!(
        !ran.stdout.contains(acts_on_terminals) && !ran.stderr.contains(acts_on_terminals),
        "{ran:?}"
    );
}

#[test]
fn an_approver_is_shown_all_of_it_and_asked() {
    let world = World::new();
    let tail = format!("{}the-end", "文件🎉".repeat(2000));
    let waiter = world
        .spawn(&format!(r#"act --wait 1m --args '{{"to": "{tail}"}}' 'exec:git push {tail}'"#));
    let hold = world.hold();
    let shown = world
        .run(&format!("approve {hold}"))
        .exits(1)
        .says("nothing was signed")
        .says("Sends your work off this machine");
    assert_eq!(shown.stdout.matches(&tail).count(), 2);
    world.run(&format!("approve {hold} --as agent --yes")).exits(3);
    world.run_with(&format!("reject {hold} --note 'Open a pull request'"), "y\n").ok();
    Ran::wait(waiter).exits(3).says("rejected by owner: Open a pull request");
    world.run(&format!("approve {hold} --yes")).exits(3).says("not an open hold");
    world.run("approve 2 --yes").exits(1).says("not a hold");
    world.run("holds").ok().says("Nothing is held");
    world.run("log").ok().says("…");
}

#[test]
fn a_wait_ends_with_the_hold_or_its_own_time() {
    let world = World::with_policy(
        "[[rule]]\nhold = ['call:slow']\n[[rule]]\nhold = ['call:brief']\ntimeout = '1s'",
    );
    let hold = world.run("act --json --wait 1s call:slow").exits(4).entry();
    assert_eq!(world.run("act --json call:slow").exits(4).entry(), hold);
    world.run("act --wait 1m call:brief").exits(3).says("expired");
    let waiter = world.spawn("act --wait 1m --args 1 call:slow");
    crate::world::eventually(|| (world.hold() != hold).then_some(()));
    world.run("revoke 5").ok();
    Ran::wait(waiter).exits(3).says("withdrawn");
}

#[test]
fn a_waiver_is_pinned_to_the_workspace_and_must_fit_its_hold() {
    let world = World::new();
    let hold = world.run("act --json write:./.env").exits(4).entry();
    world
        .run(&format!("approve {hold} --yes --waive exec:ls --for 1h"))
        .exits(2)
        .says("matches no effect");
    let waiver = world
        .run(&format!("approve {hold} --yes --json --waive 'write:./.env*' --for 1h"))
        .ok()
        .entry();
    world.run("act write:./.env.local").ok().says(&format!("waiver in entry {waiver}"));
    fs::create_dir(world.user.join("other")).unwrap();
    Ran::of(world.command("act write:./.env").current_dir(world.user.join("other"))).exits(4);
    world.run(&format!("revoke {waiver}")).ok();
    world.run("act write:./.env.local").exits(4);
}

#[test]
fn an_idempotency_key_never_allows_twice() {
    let world = World::new();
    let entry = world.run("act --json --key once write:./a").ok().entry();
    world.run(&format!("report {entry} --exit 0")).ok();
    assert_eq!(
        world.run("act --json --key once write:./a").exits(3).says("succeeded").entry(),
        entry
    );
}

#[test]
fn an_outcome_is_only_what_was_reported() {
    let world = World::new();
    for (report, stage) in [
        ("--exit 0 --error ''", "succeeded"),
        ("--exit 0 --error 'half done'", "failed"),
        ("--exit 1", "failed"),
        ("--exit 0 --output absent", "unknown"),
    ] {
        let entry = world.run("act --json read:./a").ok().entry();
        world.run(&format!("report {entry} {report}"));
        assert_eq!(world.run(&format!("show {entry} --json")).json()["stage"], stage, "{report}");
    }

    let paraph = paraph::Paraph::in_memory().unwrap();
    paraph.apply_policy("[[rule]]\nallow = ['call:*']").unwrap();
    let agent = paraph.identity("agent").unwrap();
    let call = paraph::Call { retry: true, ..paraph::Call::from("call:a/b").key("k") };
    let guard = |tool: fn(()) -> Result<(), String>| agent.guard(call.clone(), (), tool);
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| guard(|()| panic!()))).unwrap_err();
    assert!(guard(Ok).unwrap_err().to_string().contains("with the outcome \"unknown\""));
}

#[test]
fn an_agents_text_is_never_printed_raw() {
    let world = World::new();
    let text = shlex::try_quote(MISLEADING).unwrap();
    let args = shlex::try_quote(&serde_json::json!({MISLEADING: MISLEADING}).to_string())
        .unwrap()
        .into_owned();
    let mission =
        world.run(&format!("mission create --json --start --as agent {text}")).ok().entry();
    let held = world
        .run(&format!(
            "act --json --mission {mission} --tool {text} --args {args} call:{text} read:./{text}"
        ))
        .exits(4);
    assert_harmless(&held);
    assert!(
        held.json()["effects"].as_array().unwrap().contains(&format!("call:{MISLEADING}").into())
    );
    let hold = held.entry();
    for words in [
        "holds".to_owned(),
        format!("approve {hold} --yes --note {text}"),
        format!("act --mission {mission} --tool {text} --args {args} call:{text} read:./{text}"),
        format!("report {hold} --exit 1 --error {text}"),
        format!("record note {text} --source {text} --as agent"),
        format!("check read:~/.ssh/{text}"),
        format!("act {text}"),
        format!("act --args {text} read:./a"),
        format!("act --as {text} read:./a"),
        format!("receipt {hold}"),
        format!("show {hold}"),
        "mission list".to_owned(),
        "log".to_owned(),
        "log --json".to_owned(),
    ] {
        assert_harmless(&world.run(&words));
    }
    assert_harmless(
        &world
            .run_with("verify -", world.run(&format!("receipt {hold}")).stdout)
            .ok()
            .says(r"ok\r\u{1b}[2Krm"),
    );
    assert_harmless(&world.run_with("policy apply -", format!("# {MISLEADING}\nx")).exits(1));
}

#[test]
fn a_secret_reaches_no_file_of_the_home() {
    let world = World::new();
    let secret = format!("ghp_{}", "a1B2c3".repeat(6));
    let mission = world.run(&format!("mission create --json --start 'Use {secret}'")).ok().entry();
    let entry = world
        .run(&format!(
            r#"act --json --args '{{"a": [{{"b": "{secret}"}}]}}' 'exec:deploy {secret}'"#
        ))
        .ok()
        .entry();
    world.run(&format!("report {entry} --exit 1 --error 'bad token {secret}'")).ok();
    world.run(&format!("record note {secret} --source https://me:{secret}@example.org")).ok();
    world.run(&format!("mission cancel {mission} --note {secret}")).ok();
    assert!(!world.home_holds(&secret));
}

#[test]
fn the_log_filters_and_follows() {
    let world = World::new();
    let (read, denied) = (
        world.run("act --json read:./Notes.md").ok().entry(),
        world.run("act --json read:/etc/shadow").exits(3).entry(),
    );
    let entries = |options: &str| -> Vec<_> {
        world
            .run(&format!("log --json {options}"))
            .ok()
            .lines()
            .iter()
            .map(|line| line["entry"].as_u64().unwrap())
            .collect()
    };
    assert_eq!(entries(""), (0..=denied).collect::<Vec<_>>());
    assert_eq!(entries("--identity agent --since 1h"), [read, denied]);
    assert_eq!(
        (entries("--decision deny"), entries("--text notes.MD"), entries("-n 1")),
        (vec![denied], vec![read], vec![denied])
    );
    assert!(
        entries("--until 2020-01-01").is_empty()
            && entries("--since '2999-01-01 09:00'").is_empty()
    );
    world.run("log --since yesterday").exits(2).says("a duration such as 2h");

    let mut follower = world.spawn("log --json --follow --decision deny");
    let mut lines = BufReader::new(follower.stdout.take().unwrap())
        .lines()
        .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(lines.next().unwrap()["entry"], denied);
    world.run("act read:./a").ok();
    world.run("stop").ok();
    let next = world.run("act --json read:/etc/shadow").exits(3).entry();
    assert_eq!(lines.next().unwrap()["entry"], next);
    follower.kill().unwrap();
    follower.wait().unwrap();
}

#[test]
fn a_receipt_verifies_anywhere_and_only_for_its_intent() {
    let (world, stranger) = (World::with_policy("default = 'hold'"), World::new());
    let ask =
        r#"act --json --args '{"amount": 9.99, "to": "café"}' call:billing/refund write:./ledger"#;
    let hold = world.run(ask).exits(4).entry();
    world.run(&format!("approve {hold} --yes")).ok();
    world.run(ask).ok();
    let verify = |receipt: &str, options: &str| {
        stranger.run_with(&format!("verify - --key {} {options}", world.key()), receipt)
    };
    verify(&world.run(&format!("receipt {hold}")).ok().stdout, "").ok().says("outcome unknown");
    let outcome = world.run(&format!("report {hold} --exit 0 --json")).ok().entry();
    let receipt = world.run(&format!("receipt {outcome}")).ok().stdout;
    verify(&receipt, "")
        .ok()
        .says("owner: delegate to agent")
        .says("owner: approve hold")
        .says("self-reported by agent");

    assert!(receipt.is_ascii());
    let mailed =
        format!("\u{feff}\r\n{}\r\n", receipt.replace("\n  ", "\n\t").replace('\n', "\r\n"));
    assert_eq!(verify(&mailed, "").ok().stdout, verify(&receipt, "").stdout);
    verify(&receipt.replace("9.99", "0.99"), "")
        .exits(1)
        .says("its body is not the one that was signed");
    verify(&receipt[..receipt.len() / 2], "").exits(1).says("not a receipt");
    verify(&receipt.replacen("\"version\": 1", "\"version\": 2", 1), "")
        .exits(1)
        .says("upgrade paraph");
    stranger
        .run_with(&format!("verify - --key {}", World::new().key()), &receipt)
        .exits(1)
        .says("another log");

    let signed = world.run(&format!("show {hold} --json")).ok().json()["action"].to_string();
    for (intent, status) in [
        (signed.as_str(), 0),
        (
            r#"{"args": {"to": "café", "amount": 9.99}, "effects": ["write:./ledger", "call:billing/refund"]}"#,
            0,
        ),
        (
            r#"{"args": {"to": "café", "amount": 9.98}, "effects": ["write:./ledger", "call:billing/refund"]}"#,
            1,
        ),
        (r#"{"args": {"to": "café", "amount": 9.99}, "effects": ["call:billing/refund"]}"#, 1),
        (r#"{"effects": ["write:./ledger", "call:billing/refund"]}"#, 1),
        (&signed.replace("\"act\"", "\"other\""), 1),
        ("{}", 1),
    ] {
        stranger.write("intent.json", intent);
        verify(&receipt, "--intent intent.json").exits(status);
    }
    assert!(!stranger.home.exists());
}

#[test]
fn what_a_file_names_is_quoted_once_and_as_text() {
    let world = World::with_policy("default = 'deny'");
    let verify = format!("verify - --key {}", world.key());
    let refused = world.run_with(&verify, r#"{"version": 1, "\u001b[2Jodd": 1}"#).exits(1);
    assert!(!refused.stderr.contains('\u{1b}'), "{refused:?}");
    assert_eq!(refused.stderr.matches("odd").count(), 1, "{refused:?}");
}

#[test]
fn a_denial_has_a_receipt_too() {
    let world = World::new();
    let entry = world.run("act --json read:~/.aws/credentials").exits(3).entry();
    let verified = world
        .run_with("verify - --json", world.run(&format!("receipt {entry}")).ok().stdout)
        .ok()
        .json();
    assert_eq!((&verified["decision"], &verified["stage"]), (&"deny".into(), &"denied".into()));
}

#[test]
fn a_changed_database_stops_the_kernel_and_fails_the_audit() {
    let world = World::new();
    let entry = world.run("act --json read:./mine").ok().entry();
    world.run("stop").ok();
    let older = fs::read(world.home.join("log.db")).unwrap();
    world.run("revoke 5").ok();
    world.run("stop").ok();
    world.run("audit").ok().says("all 8 entries");
    let edit = "UPDATE entries SET body = replace(body, 'mine', 'ours')";
    rusqlite::Connection::open(world.home.join("log.db")).unwrap().execute_batch(edit).unwrap();
    for words in ["status", "act read:./a", "audit", "doctor"] {
        world
            .run(words)
            .exits(1)
            .says(&format!("entry {entry}"))
            .says("its body is not the one that was signed");
    }
    fs::write(world.home.join("log.db"), older).unwrap();
    for words in ["act read:./a", "audit"] {
        world.run(words).exits(1).says("rolled back");
    }
    fs::remove_file(world.home.join("log.db")).unwrap();
    world.run("act read:./a").exits(1);
    assert!(!world.home.join("log.db").exists());
}
