//! Witnesses, backups, and going on after a log is damaged or rolled back.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Child;

use serde_json::Value;

use crate::world::{Ran, World, eventually};

pub struct Witness {
    process: Child,
    pub url: String,
    pub key: String,
}

impl Witness {
    pub fn start(world: &World, name: &str, log: &str, address: &str) -> Self {
        let folder = world.scratch().join(name);
        let mut process = world.spawn(&format!(
            "witness serve --json --dir {} --name {name} --listen {address} --log {log}",
            folder.display()
        ));
        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let said: Value = serde_json::from_str(&line).unwrap();
        Self {
            process,
            url: said["url"].as_str().unwrap().into(),
            key: said["key"].as_str().unwrap().into(),
        }
    }

    pub fn of(world: &World, name: &str) -> Self {
        let witness = Self::start(world, name, &world.key(), "127.0.0.1:0");
        world
            .run(&format!("witness add {} --key {}", witness.url, witness.key))
            .ok()
            .says("cosigned all");
        witness
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn copy(world: &World, from: &Path, to: &Path) {
    world.run("stop").ok();
    if to.exists() {
        fs::remove_dir_all(to).unwrap();
    }
    Ran::of(world.program("cp").arg("-a").args([from, to])).ok();
}

fn suspended(recovered: &Value) -> Vec<&str> {
    recovered["suspended"]
        .as_array()
        .unwrap()
        .iter()
        .map(|found| found["to"].as_str().unwrap())
        .collect()
}

#[test]
fn receipts_and_exports_carry_cosignatures_for_a_quorum() {
    let world = World::new();
    let (a, b) = (Witness::of(&world, "a"), Witness::of(&world, "b"));
    let unasked = Witness::start(&world, "c", &world.key(), "127.0.0.1:0");
    let all = format!("--witness {} --witness {} --witness {}", a.key, b.key, unasked.key);
    let receipt = world
        .run(&format!("receipt {}", world.run("act --json read:./a").ok().entry()))
        .ok()
        .stdout;
    world.run("export out").ok();
    for check in ["verify -", "audit out", "audit"] {
        world
            .run_with(&format!("{check} {all} --quorum 2"), &receipt)
            .ok()
            .says("cosigned by a, b");
        world.run_with(&format!("{check} {all}"), &receipt).exits(1).says("needs 3 of 3");
        world
            .run_with(&format!("{check} --witness {0} --witness {0} --quorum 2", a.key), &receipt)
            .exits(2);
    }
    world.run("witness list").ok().says(&b.key);
    world.run("doctor").says("the witness a has cosigned all 7");

    // One that is away delays nothing.
    drop(b);
    world.run("stop").ok();
    world.run("act read:./b").ok();
    world.run("witness remove b").ok();
    world.run(&format!("audit --witness {}", a.key)).ok();
}

#[test]
fn a_rollback_of_the_whole_home_is_caught_through_a_witness() {
    let world = World::new();
    let (witness, older) = (Witness::of(&world, "w"), world.scratch().join("older"));
    copy(&world, &world.home, &older);
    world.run("revoke 5").ok();
    copy(&world, &older, &world.home);
    let refused = world.run("act read:./a").exits(1).says("paraph recover");
    assert_eq!(refused.stderr.matches("the witness w has cosigned 7 entries").count(), 1);

    drop(witness);
    world.run("status").exits(1).says("rolled back");
    world.run("recover --yes").ok();
    world.run("act read:./a").exits(3).says("no delegation");
}

#[test]
fn a_witness_refuses_a_forked_log_and_that_stops_its_kernel() {
    let world = World::new();
    let (witness, older, key) =
        (Witness::of(&world, "w"), world.scratch().join("older"), world.key());
    copy(&world, &world.home, &older);
    world.run("revoke 5").ok();
    copy(&world, &older, &world.home);
    let address = witness.url.trim_start_matches("http://").to_owned();
    drop(witness);
    for _ in 0..2 {
        world.run("act read:./a").ok();
    }

    let _back = Witness::start(&world, "w", &key, &address);
    eventually(|| Some(world.run("check read:./a")).filter(|ran| ran.status == 1))
        .says("the log has forked");
    world.run("act read:./a").exits(1);
    let forks = fs::read_dir(world.scratch().join("w/logs"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path()
        .join("forks");
    assert_eq!(fs::read_dir(forks).unwrap().count(), 1);
}

#[test]
fn a_restored_backup_goes_on_as_a_successor_with_nothing_revoked_back() {
    let world = World::with_policy("[[rule]]\nallow = ['read:./**']");
    for words in [
        "id add finance --kind human",
        "id add bot --kind agent",
        "id add gone --kind agent",
        "scope add team",
        "id freeze gone",
    ] {
        world.run(words).ok();
    }
    world.run("delegate --to bot --scope team --budget energy=3").ok();
    world.run("act --as bot read:./a").ok();
    let (backup, old_key) = (world.scratch().join("backup"), world.key());
    world.run(&format!("backup {}", backup.display())).ok().says("audited");
    world.run(&format!("backup {}", backup.display())).exits(1).says("not empty");
    world.run("revoke 5").ok();

    copy(&world, &backup, &world.home);
    world.run("act read:./a").exits(1).says("is a backup").says("paraph recover");
    world.run("recover").exits(1).says("nothing was changed");
    let recovered = world.run("recover --yes --json").ok().json();
    assert_eq!(
        (suspended(&recovered), &recovered["left_behind"]),
        (vec!["agent", "bot"], &serde_json::json!(["the human finance"]))
    );
    assert_ne!(world.key(), old_key);
    world.run("log").ok().says(&format!("taking over from {}", old_key.split('+').next().unwrap()));
    for name in ["agent", "bot"] {
        world.run(&format!("act --as {name} read:./a")).exits(3);
    }
    world.run("act --as gone read:./a").exits(1);

    world
        .run(&format!("recover --resume {}", recovered["suspended"][1]["id"].as_str().unwrap()))
        .ok()
        .says("energy=2");
    world.run("act --as bot read:./a").ok();
    world.run("act --as bot exec:ls").exits(3);
    assert_eq!(world.run("recover --list --json").ok().lines().len(), 1);
    world.run("audit").ok();
    let previous = |words: &str| {
        Ran::of(world.command(words).env("PARAPH_HOME", recovered["previous"].as_str().unwrap()))
    };
    previous("audit").ok();
    previous("status").exits(1).says("never serves");
}

#[test]
fn every_kind_of_damage_has_a_way_forward() {
    let edit = |sql: &'static str| {
        move |home: &Path| {
            rusqlite::Connection::open(home.join("log.db")).unwrap().execute_batch(sql).unwrap()
        }
    };
    let remove = |name: &'static str| move |home: &Path| fs::remove_file(home.join(name)).unwrap();
    let damages: [&dyn Fn(&Path); 7] = [
        &edit("UPDATE entries SET leaf = 'junk' WHERE entry = 6"),
        &edit("DELETE FROM entries WHERE entry = 6"),
        &edit("DELETE FROM entries WHERE entry = 0"),
        &|home| fs::write(home.join("log.db"), "not a database").unwrap(),
        &remove("log.db"),
        &remove("log.key"),
        &remove("checkpoint"),
    ];
    for damage in damages {
        let world = World::new();
        world.run("act read:./a").ok();
        world.run("revoke 5").ok();
        world.run("stop").ok();
        damage(&world.home);
        world.run("act read:./a").exits(1).says("paraph recover");
        assert_eq!(suspended(&world.run("recover --yes --json").ok().json()), [""; 0]);
        world.run("act read:./a").exits(3);
        world.run("delegate --to agent").ok();
        world.run("act read:./a").ok();
        world.run("act read:~/.ssh/id_ed25519").exits(3);
    }
}
