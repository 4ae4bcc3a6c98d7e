//! Policies, identities, delegations, budgets and missions, as their commands offer them.

use std::fs;

use serde_json::json;

use crate::world::{Ran, World};

const BILLING: &str = r#"
[[rule]]
allow = ["read:./**", "call:billing/refund"]

[[rule]]
hold = ["call:billing/refund"]
when = { amount = { min = 100.01 } }
why = "Large refunds need a person"

[[charge]]
on = ["call:billing/refund"]
unit = "usd"
amount = "amount"
"#;

fn delegate(world: &World, options: &str) -> String {
    world.run(&format!("delegate --json {options}")).ok().json()["id"].as_str().unwrap().to_owned()
}

#[test]
fn a_policy_with_a_typo_is_refused_and_the_old_one_stays() {
    let world = World::with_policy(BILLING);
    world.write(
        "typo.toml",
        "[[rule]]\nallow = ['exec:*']\n\n[[rule]]\n  deny = ['exec:rm']\n  expect = []\n",
    );
    world
        .run("policy apply typo.toml")
        .exits(1)
        .says("typo.toml:6:3: unknown key `expect`; did you mean `except`?");
    assert_eq!(world.run("policy show").ok().stdout, BILLING);
    world.run("check exec:ls").exits(3);
}

#[test]
fn a_policy_file_reads_as_people_save_it_or_says_why_not() {
    let world = World::new();
    let text = "# règles\n\n[[rule]]\nallow = ['read:./café/**']\n";
    world.write("windows.toml", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    world.run("policy apply windows.toml").ok();
    world.run("check read:./café/menu").ok();
    world.write("utf16.toml", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    world.run("policy apply utf16.toml").exits(1).says("save it with the encoding UTF-8");
    world.run("policy apply /dev/zero").exits(1).says("larger than the limit");
}

#[test]
fn a_denial_names_the_rule_its_why_and_the_link() {
    let world = World::new();
    world.write(
        "narrow.toml",
        "[[rule]]\nallow = ['read:./**']\n[[rule]]\ndeny = ['read:./hr/**']\nwhy = 'Salaries'",
    );
    let link = world.run("delegate --json --to agent --policy narrow.toml").ok().entry();
    let expected =
        format!("denied by rule 2 of the delegation in entry {link} (`read:./hr/**`): Salaries");
    let size = world.log().len();
    world.run("check read:./hr/pay.csv").exits(3).says(&expected);
    assert_eq!(world.log().len(), size);
    world.run("act read:./src/../hr/./pay.csv").exits(3).says(&expected);
    world
        .run("act read:~/.ssh/id_ed25519")
        .exits(3)
        .says("of scope default")
        .says("Holds credentials");
    world.run("act exec:ls").exits(3).says("no rule allows it");
    world.run("act nonsense").exits(2).says("kind:target");
    world.run(r#"act --args '{"a": 1, "a": 2}' read:./x"#).exits(2).says("appears twice");
}

#[test]
fn the_home_is_denied_whatever_the_policy() {
    let world = World::with_policy("[[rule]]\nallow = ['read:/**', 'write:/**', 'exec:*']");
    world.run(&format!("act read:{}/keys/owner.key", world.home.display())).exits(3);
    world.run("act 'exec:paraph approve 7 --yes'").exits(3);
    world.run("act read:/etc/hostname").ok();
}

#[test]
fn money_is_reserved_settled_and_capped_by_the_day() {
    let world = World::with_policy(BILLING);
    delegate(&world, "--to agent --budget usd=500/day --budget energy=1000");
    let refund = |amount: &str| {
        world.run(&format!(r#"act --json --args '{{"amount": {amount}}}' call:billing/refund"#))
    };
    let balance = |unit: &str| {
        let unit = &world.run("budget --as agent --json").ok().json()[unit];
        json!([unit["available"], unit["reserved"], unit["spent"]])
    };
    refund("99.99").ok();
    let hold = refund("400").exits(4).says("Large refunds need a person").entry();
    assert_eq!(
        (balance("usd"), balance("energy")),
        (json!([0.01, 400, 99.99]), json!([950, 25, 25]))
    );
    refund("0.02").exits(3).says("0.01 is available");
    refund("-1").exits(3).says("missing, negative or not a number");
    world.run(&format!("reject {hold} --yes")).ok();
    assert_eq!(
        (balance("usd"), balance("energy")),
        (json!([400.01, 0, 99.99]), json!([970, 0, 30]))
    );
}

#[test]
fn a_sub_agent_gets_a_fresh_key_and_falls_with_its_parent() {
    let world = World::new();
    world.run("id add lead --kind agent").ok();
    world.run("act --as lead read:./a").exits(3).says("paraph delegate --to lead");
    let parent = delegate(&world, "--to lead --depth 1");
    delegate(&world, "--as lead --to tester --fresh --budget energy=1");
    world.run("act --as tester read:./a").ok();
    world.run("act --as tester read:./a").exits(3).says("over the budget");
    world.run("delegate --as tester --to intern --fresh").exits(3).says("passed on 0 more times");
    assert!(!world.home.join("keys/intern.key").exists());
    world.run("delegations").ok().says("tester+");
    world.run(&format!("revoke --as tester {parent}")).exits(3);
    world.run(&format!("revoke {}", &parent[..12])).ok();
    world.run("act --as tester read:./a").exits(3).says("was revoked");
}

#[test]
fn a_delegation_signed_offline_is_logged_on_first_sight_or_revoked_before_it() {
    let world = World::new();
    world.run("init").ok();
    for name in ["first", "second"] {
        world.write(name, world.run("delegate --to agent --offline --depth 2").ok().stdout);
    }
    world.run("delegate --as agent --to scout --fresh --offline --delegation first --depth 1").ok();
    world.run("delegate --as scout --to runner --fresh --offline").ok();
    assert!(!world.home.join("kernel.sock").exists());

    world.run("act --delegation first read:./a").ok();
    world.run("act --delegation first read:./b").ok();
    world.run("act --as runner read:./a").ok();
    assert_eq!(world.log().iter().filter(|entry| entry["op"] == "delegate").count(), 4);
    world.run("revoke second").ok().says("has not been presented");
    for _ in 0..2 {
        world.run("act --delegation second read:./a").exits(3);
    }
    world.run("audit").ok();
}

#[test]
fn identities_rotate_freeze_and_retire() {
    let world = World::new();
    world.run("id add agent --kind agent").exits(1).says("already");
    fs::copy(world.home.join("keys/agent.key"), world.home.join("keys/old.key")).unwrap();
    world.run("id rotate agent").ok();
    world.run("act --as old read:./a").exits(1).says("does not accept the key");
    world.run("id freeze agent").ok();
    world.run("act read:./a").exits(3).says("frozen");
    world.run("id unfreeze agent").ok();
    world.run("act read:./a").ok();
    world.run("id retire agent").exits(1).says("pass --yes");
    world.run_with("id retire agent", "n\n").exits(1).says("for good?");
    world.run("act read:./a").ok();
    world.run_with("id retire agent", "y\n").ok();
    world.run("id retire hub --yes").ok();
    world.run("id unfreeze agent").exits(3).says("retired");
    world.run("id freeze owner").exits(3);
    let listed = world.run("id list --json").ok().lines();
    assert_eq!(listed[1]["status"], "retired");
    assert_eq!(listed[1]["history"].as_array().unwrap().len(), 2);
}

#[test]
fn a_rotation_that_was_cut_short_loses_no_key() {
    let world = World::new();
    world.run("init").ok();
    let (key, next) = (world.home.join("keys/agent.key"), world.home.join("keys/agent.next"));
    let old = fs::read(&key).unwrap();
    world.run("id rotate agent").ok();
    fs::rename(&key, &next).unwrap();
    fs::write(&key, old).unwrap();
    world.run("doctor").exits(1).says("paraph id rotate agent");
    world.run("id rotate agent").ok();
    world.run("act read:./a").ok();
}

#[test]
fn a_passphrase_guards_signing_and_not_reading() {
    let world = World::new();
    let (right, wrong) =
        (world.write("right", "correct horse\r\n"), world.write("wrong", "battery"));
    let with =
        |file, words: &str| Ran::of(world.command(words).env("PARAPH_PASSPHRASE_FILE", file));
    with(&right, "init").ok();
    assert!(!fs::read_to_string(world.home.join("keys/owner.key")).unwrap().contains("\"secret\""));
    let hold = world.run("act --json 'exec:git push'").exits(4).entry();
    world.run("holds").ok().says("git push");
    assert!(!world.run("doctor").stdout.contains("no passphrase"));
    with(&wrong, &format!("approve {hold} --yes")).exits(1).says("not the passphrase");
    with(&right, "id rotate owner").ok();
    with(&right, &format!("approve {hold} --yes")).ok();
    World::new().run("doctor").says("has no passphrase");
}

#[test]
fn a_nested_scope_is_bounded_by_its_parents_and_hidden_from_its_siblings() {
    let world = World::with_policy(BILLING);
    for words in [
        "id add finance --kind human",
        "id add bot --kind agent",
        "scope add team --owner finance --budget energy=3",
    ] {
        world.run(words).ok();
    }
    world
        .run_with(
            "policy apply - --scope team --as finance",
            "[[rule]]\nallow = ['read:./**', 'exec:*']",
        )
        .ok();
    world.run("scope set team --as finance --budget energy=99").exits(3).says("only owner");
    delegate(&world, "--as finance --to bot --scope team");
    world.run("act --as bot exec:ls").exits(3).says("of scope default");
    world.run("act --as bot read:./ours").ok();
    let theirs = world.run("act --json read:./theirs").ok().entry();
    for name in ["finance", "bot"] {
        let seen = world.run(&format!("log --as {name}")).ok().says("ours");
        assert!(!seen.stdout.contains("theirs"));
        world.run(&format!("receipt {theirs} --as {name}")).exits(1);
        world.run(&format!("policy show --as {name}")).exits(1);
    }
    world.run("scope list").ok().says("energy=3");
}

#[test]
fn a_mission_closes_on_its_own_evidence_and_ends_its_delegations() {
    let world = World::new();
    let mission = world.run("mission create --json 'Fix the login test'").ok().entry();
    world.run(&format!("act --mission {mission} read:./a")).exits(3).says("is created");
    world.run(&format!("mission start {mission}")).ok();
    let stray = world.run("record note --json 'Not of it'").ok().entry();
    delegate(&world, &format!("--to agent --mission {mission}"));
    world.write("build.log", "ok");
    let fetched = world.run("record retrieval --json --as agent 'The log' --source https://ci.example.org --file build.log").ok().entry();
    let seen = world
        .run(&format!("record observation --json --as agent 'It passes' --from {fetched}"))
        .ok()
        .entry();
    world
        .run(&format!("mission close {mission} --evidence {seen} {stray}"))
        .exits(3)
        .says(&format!("entry {stray} is not"));
    world.run(&format!("mission close {mission} --as agent --evidence {fetched},{seen}")).ok();
    world.run("act read:./a").exits(3).says("is closed");
    world.run("mission list").ok().says("closed").says("Fix the login test");
    assert_eq!(
        world.run(&format!("log --json --mission {mission}")).ok().lines()[0]["entry"],
        mission
    );
}
