//! What was stored in each released format opens whole.

use std::fs;
use std::path::PathBuf;

use crate::postgres::Postgres;
use crate::world::{Ran, World};

/// A world with a copy of the folder's home, whose other files are in the project.
fn opened(format: &str) -> (World, String) {
    let world = World::new();
    let stored = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(format);
    Ran::of(world.program("cp").arg("-R").arg(stored.join(".")).arg(".")).ok();
    fs::rename(world.app.join("home"), &world.home).unwrap();
    // git keeps no modes.
    Ran::of(world.program("chmod").args(["-R", "go="]).arg(&world.home)).ok();
    let key = fs::read_to_string(stored.join("key.txt")).unwrap().trim().to_owned();
    (world, key)
}

#[test]
fn format_1_opens_whole() {
    let (world, key) = opened("format-1");
    world.run(&format!("verify receipt.json --key {key}")).ok().says("owner: approve hold 20");
    world.run(&format!("audit export --key {key}")).ok().says("25 decided again, 1 erased");

    assert_eq!((world.key(), world.log().len()), (key.clone(), 26));
    world.run("show 24").ok().says("The push went out");
    assert_eq!(world.run("budget --as tester --json").ok().json()["energy"]["available"], 475);
    world.run("act --as tester exec:ls").ok().says("entry 26");
    world.run("act --as gone exec:ls").exits(3).says("frozen");

    world.run("export export").ok();
    world.run(&format!("audit export --key {key}")).ok();
}

#[test]
fn format_1_in_postgresql_opens_whole() {
    let ((world, key), server) = (opened("format-1"), Postgres::new());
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
    world.run("act --as tester exec:ls").ok().says("entry 26");
    world.run("audit").ok().says("26 decided again, 1 erased");
}
