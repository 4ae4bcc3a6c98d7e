//! What was stored in each released format opens whole.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::postgres::Postgres;
use crate::recovery::Witness;
use crate::world::{Ran, World, eventually};

/// A world with a copy of the folder's home, whose other files are in the project, the log's key,
/// and its witness at a new address.
fn opened(format: &str) -> (World, String, Witness) {
    let world = World::new();
    let stored = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(format);
    Ran::of(world.program("cp").arg("-R").arg(stored.join(".")).arg(".")).ok();
    fs::rename(world.app.join("home"), &world.home).unwrap();
    // git keeps no modes.
    Ran::of(world.program("chmod").args(["-R", "go="]).arg(&world.home)).ok();
    let key = fs::read_to_string(stored.join("key.txt")).unwrap().trim().to_owned();
    fs::rename(world.app.join("witness"), world.scratch().join("witness")).unwrap();
    let witness = Witness::start(&world, "witness", &key, "127.0.0.1:0");
    let path = world.home.join("outsiders/listed.json");
    let listed: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let url = &listed["witnesses"][0]["url"];
    let text = fs::read_to_string(&path).unwrap();
    fs::write(path, text.replace(url.as_str().unwrap(), &witness.url)).unwrap();
    (world, key, witness)
}

#[test]
fn format_1_opens_whole() {
    let (world, key, _witness) = opened("format-1");
    world.run(&format!("verify receipt.json --key {key}")).ok().says("owner: approve hold 20");
    world.run(&format!("audit export --key {key}")).ok().says("31 decided again, 1 erased");

    assert_eq!((world.key(), world.log().len()), (key.clone(), 32));
    world.run("show 24").ok().says("The push went out");
    assert_eq!(world.run("budget --as tester --json").ok().json()["energy"]["available"], 475);
    world.run("act --as tester exec:ls").ok().says("entry 32");
    world.run("act --as gone exec:ls").exits(3).says("frozen");

    world.run("export export").ok();
    world.run(&format!("audit export --key {key}")).ok();
}

#[test]
fn format_1_keeps_its_passkey_signals_and_witness() {
    let (world, key, witness) = opened("format-1");
    let cosigned = format!("--key {key} --witness {}", witness.key);
    let verified = world.run(&format!("verify passkey-receipt.json {cosigned}")).ok();
    verified.says("approve hold 27 (signed with a device-bound passkey)").says("signal from guest");
    world.run(&format!("audit export {cosigned}")).ok();
    world.run("passkey list").ok().says("Security key");

    world.run("signal trust-list --as tester").ok().says("guest");
    world.run("signal learn list --as tester").ok().says("The release is ready");
    world.run("signal inbox-lease --as tester --snapshot-out object").ok().says("notes:release");
    assert!(fs::read_to_string(world.app.join("object")).unwrap().contains("The release is ready"));

    // The witness goes on from the size that it had, and from no other.
    let asked = Ran::of(world.program("curl").args(["-s", "--data-binary"]).args([
        format!("old 0\n\n{}", fs::read_to_string(world.home.join("checkpoint")).unwrap()),
        format!("{}/add-checkpoint", witness.url),
    ]));
    assert_eq!(asked.ok().stdout, "32\n");
    world.run("act --as tester exec:ls").ok();
    eventually(|| {
        let receipt = world.run("receipt 32").ok().stdout;
        (world.run_with(&format!("verify - {cosigned}"), receipt).status == 0).then_some(())
    });
}

#[test]
fn a_newer_format_is_refused_by_name_and_left_as_it_is() {
    let (world, key, witness) = opened("format-1");
    drop(witness);
    fs::rename(world.scratch().join("witness"), world.app.join("witness")).unwrap();
    let (verify, audit) =
        (format!("verify receipt.json --key {key}"), format!("audit export --key {key}"));
    let serve = format!("witness serve --dir witness --listen 127.0.0.1:0 --log {key}");
    let json = r#"{"version": 2, "new": true}"#;
    let refuses = |path: PathBuf, newer: &[u8], command: &str| {
        let before = fs::read(&path).ok();
        fs::write(&path, newer).unwrap();
        let ran = world.run(command);
        assert!(ran.status != 0 && fs::read(&path).unwrap() == newer, "{path:?}: {ran:?}");
        ran.says("upgrade paraph");
        world.run("stop");
        before.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
    };
    refuses(world.home.join("outsiders/listed.json"), json.as_bytes(), "witness list");
    fs::remove_dir_all(world.home.join("outsiders")).unwrap();
    for (path, newer, command) in [
        (world.app.join("receipt.json"), json, verify.as_str()),
        (world.app.join("export/format"), "paraph export 2\n", &audit),
        (world.app.join("witness/witness.key"), json, &serve),
        (world.app.join("policy.toml"), "version = 2\nnew = true", "policy apply policy.toml"),
        (world.home.join("log.key"), json, "audit"),
        (world.home.join("keys/tester.key"), json, "act --as tester exec:ls"),
        (world.home.join("store.json"), json, "store show"),
        (world.home.join("console.json"), json, "console"),
        (world.home.join("suspended.json"), json, "recover --list"),
    ] {
        refuses(path, newer.as_bytes(), command);
    }
    for (file, command) in [
        ("log.db", "status"),
        ("signals/tester/.accepted.sqlite3", "signal inbox --as tester"),
        ("signals/tester/trust.db", "signal trust-list --as tester"),
        ("signals/tester/learn.db", "signal learn list --as tester"),
    ] {
        let mut newer = fs::read(world.home.join(file)).unwrap();
        // The last byte of SQLite's `user_version`.
        newer[63] += 1;
        refuses(world.home.join(file), &newer, command);
    }
}

#[test]
fn format_1_in_postgresql_opens_whole() {
    let ((world, key, _witness), server) = (opened("format-1"), Postgres::new());
    Ran::of(world.program("psql").args([
        "-Xq",
        "-v",
        "ON_ERROR_STOP=1",
        "-f",
        "postgres.sql",
        &server.url,
    ]))
    .ok();
    fs::remove_file(world.home.join("log.db")).unwrap();
    fs::write(
        world.home.join("store.json"),
        format!(r#"{{"version": 1, "url": "{}"}}"#, server.url),
    )
    .unwrap();
    assert_eq!(world.key(), key);
    world.run("act --as tester exec:ls").ok().says("entry 32");
    world.run("audit").ok().says("32 decided again, 1 erased");
}
