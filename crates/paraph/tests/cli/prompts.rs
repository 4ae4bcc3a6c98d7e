//! What keeps prompts few: `watch`, `policy test` and `policy suggest`.

use rustix::termios::{LocalModes, tcgetattr};
use serde_json::json;

use crate::screen::Terminal;
use crate::world::{Ran, World};

const POLICY: &str = r#"default = "hold"
[[rule]]
allow = ["exec:git", "exec:ls"]
[[rule]]
hold = ["exec:git push"]
why = "Leaves this machine"
[[rule]]
deny = ["exec:shred"]
"#;

#[test]
fn watch_shows_each_hold_and_takes_one_key() {
    let world = World::with_policy(POLICY);
    world.run("watch").exits(2).says("terminal");
    let mut terminal = Terminal::new(world.command("watch"));
    terminal.shows("Watching");
    let act = |command: &str| world.spawn(&format!("act --wait 60s 'exec:{command}'"));
    let ended = Ran::wait;

    let waiting = act("git push 起源\x1b");
    let card = terminal.answers("[q] quit", "a");
    for part in [r"起源\u{1b}", "agent", "Leaves this machine", "25 energy", "expires"] {
        assert!(card.contains(part), "{part} is not in {card}");
    }
    ended(waiting).ok();

    let waiting = act("git push two");
    terminal.answers("[q] quit", "n");
    terminal.answers("Note for the agent", "Not yet\n");
    ended(waiting).exits(3).says("Not yet");

    let waiting = act("git push three");
    terminal.shows("[q] quit");
    world.run(&format!("reject {} --yes", world.hold())).ok();
    terminal.shows("answered elsewhere");
    ended(waiting).exits(3);

    let waiting = act("git push origin main");
    terminal.answers("[q] quit", "w");
    terminal.answers("exec:git push origin main", "\x17\n");
    terminal.answers("For: ", "\x152h\n");
    ended(waiting).ok();
    world.run("act 'exec:git push origin topic'").ok();

    world.run("act 'exec:git push fork'").exits(4);
    terminal.answers("[q] quit", "r");
    terminal.answers("is rejected", "\x03");
    assert!(terminal.child.wait().unwrap().success());
    assert!(tcgetattr(&terminal.keys).unwrap().local_modes.contains(LocalModes::ECHO));
    world.run("log").ok().says("`exec:git push origin` for 2h");
}

#[test]
fn watch_unlocks_the_key_once() {
    let world = World::new();
    let passphrase = world.write("passphrase", "correct horse\n");
    let command = |words| {
        let mut command = world.command(words);
        command.env("PARAPH_PASSPHRASE_FILE", &passphrase);
        command
    };
    Ran::of(&mut command("init")).ok();
    let mut terminal = Terminal::new(command("watch"));
    terminal.shows("Watching");
    std::fs::remove_file(&passphrase).unwrap();
    for _ in 0..2 {
        let waiting = world.spawn("act --wait 60s 'exec:git push'");
        terminal.answers("[q] quit", "a");
        Ran::wait(waiting).ok();
    }
    terminal.answers("is approved", "q");
    assert!(terminal.child.wait().unwrap().success());
}

#[test]
fn policy_test_lists_what_would_change_and_applies_nothing() {
    let world = World::with_policy(POLICY);
    let entries = ["ls", "git status", "git push", "shred -u", "make"]
        .map(|command| world.run(&format!("act --json 'exec:{command}'")).entry());
    world.write("same.toml", POLICY);
    world.run("policy test same.toml").ok().says("0 of 5 past actions");

    // What a delegation's own policy denied stays denied.
    world.write("narrow.toml", "[[rule]]\nallow = ['exec:ls']");
    world.run("delegate --to agent --policy narrow.toml").ok();
    world.run("act 'exec:git push'").exits(3);

    world.write(
        "new.toml",
        "[[rule]]\nallow = ['exec:git', 'exec:shred']\n[[rule]]\nhold = ['exec:git status']",
    );
    let size = world.log().len();
    let found = world.run("policy test new.toml --json").ok().json();
    let changes = found["changes"].as_array().unwrap().iter();
    let changes: Vec<_> = changes.map(|it| json!([it["entry"], it["was"], it["now"]])).collect();
    let expected = [
        ("allow", "deny"),
        ("allow", "hold"),
        ("hold", "allow"),
        ("deny", "allow"),
        ("hold", "deny"),
    ];
    let expected: Vec<_> =
        entries.iter().zip(expected).map(|(entry, (was, now))| json!([entry, was, now])).collect();
    assert_eq!(changes, expected);
    world.run("policy test new.toml").ok().says("rule 2").says("exec:git status").says("5 of 6");
    assert_eq!(world.log().len(), size);
}

#[test]
fn policy_suggest_proposes_only_what_was_approved() {
    let world = World::with_policy(POLICY);
    world.run("policy suggest").ok().says("Nothing to suggest");
    let approved = [
        "net:https://docs.rs/a",
        "net:https://docs.rs/b",
        "net:https://paste.example/a",
        "read:~/notes/a.md",
        "'exec:cargo test a'",
        "'exec:cargo test b'",
        "'exec:cargo test c'",
        "'exec:git push origin topic'",
        "'exec:$UNKNOWN'",
        "'exec:deploy --token=hunter2'",
    ];
    let answers = approved
        .map(|it| (it, "approve"))
        .into_iter()
        .chain([("net:https://paste.example/b", "reject")]);
    for (effect, answer) in answers {
        let hold = world.run(&format!("act --json {effect}")).exits(4).entry();
        world.run(&format!("{answer} {hold} --yes")).ok();
    }
    world.run("act net:unanswered.example").exits(4);
    let found = world.run("policy suggest --json").ok().json();
    let found = found["suggestions"].as_array().unwrap().iter();
    assert_eq!(
        json!(found.map(|it| json!([it["pattern"], it["except_in"]])).collect::<Vec<_>>()),
        json!([
            ["exec:cargo test", null],
            ["net:docs.rs", null],
            ["read:~/notes/a.md", null],
            ["exec:git push origin topic", 2]
        ])
    );
    let suggested = world.run("policy suggest").ok().stdout;
    world.run_with("policy apply -", format!("{POLICY}{suggested}")).ok();
    world.run("check net:https://docs.rs/c 'exec:cargo test d'").ok();
    world.run("check read:~/notes/b.md").exits(4);
}

#[test]
fn a_waiver_for_pushing_covers_no_push_that_rewrites() {
    let world = World::new();
    let hold = world.run("act --json 'exec:git push origin main'").exits(4).entry();
    world.run(&format!("approve {hold} --yes --waive 'exec:git push' --for 1h")).ok();
    for words in ["origin topic", "-u origin HEAD:topic"] {
        world.run(&format!("check 'exec:git push {words}'")).ok();
    }
    for words in ["-f", "origin +main", "-u origin +HEAD:main", "origin :main", "origin a +b"] {
        world.run(&format!("check 'exec:git push {words}'")).exits(4).says("shared history");
    }
}
