//! A log in PostgreSQL, with copies of its home as further nodes.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use rustix::process::{Pid, Signal, kill_process};

use crate::postgres::{PASSWORD, Postgres, copy};
use crate::recovery::Witness;
use crate::world::{Ran, World, eventually};

#[track_caller]
fn discreet(ran: Ran) -> Ran {
    assert!(!format!("{ran:?}").contains(PASSWORD), "{ran:#?}");
    ran
}

#[test]
fn a_copy_of_the_home_is_a_second_node_for_all_that_a_home_does() {
    let server = Postgres::new();
    let a = World::new();
    let url = server.url.replace(&format!(":{PASSWORD}"), "");
    discreet(Ran::of(a.command(&format!("init --store {url}")).env("PGPASSWORD", PASSWORD))).ok();
    let witness = Witness::of(&a, "w");
    let b = a.second_node();
    assert!(!a.home.join("log.db").exists() && a.key() == b.key());
    discreet(b.run("store show")).ok().says("the database postgres at 127.0.0.1");

    let waiter = b.spawn("act --json --wait 1m 'exec:git push'");
    a.run(&format!("approve {} --yes", a.hold())).ok();
    let pushed = Ran::wait(waiter).ok().entry();
    a.run(&format!("report {pushed} --exit 0")).ok();
    let receipt = b.run(&format!("receipt {pushed}")).ok().stdout;
    a.run_with(&format!("verify - --key {}", a.key()), receipt).ok().says("succeeded");

    let secret = a.run("act --json read:./sesame").ok().entry();
    let count = "SELECT count(*) FROM paraph_entries WHERE position('sesame' IN body) > 0";
    assert_eq!(server.sql(count), "1");
    b.run(&format!("erase {secret} --yes")).ok();
    assert_eq!(server.sql(count), "0");

    // Each node finds the witness ahead of what it last saw, and that is no rollback.
    for node in [&a, &b, &a, &b] {
        node.run("act read:./a").ok();
        eventually(|| {
            (node.run(&format!("audit --witness {}", witness.key)).status == 0).then_some(())
        });
    }
    a.run("revoke 5").ok();
    b.run("act read:./a").exits(3).says("revoked");
    b.run("export out").ok();
    b.run(&format!("audit out --key {}", a.key())).ok();

    // A backup needs no database.
    let restored = World::new();
    b.run(&format!("backup {}", restored.home.display())).ok();
    discreet(a.run("recover --yes")).ok();
    b.run("act read:./a").exits(1).says("it has a successor");
    b.run("recover --yes").exits(1).says("it has a successor");
    a.run("delegate --to agent").ok();
    a.second_node().run("act read:./a").ok();
    assert_eq!(server.sql("SELECT count(*) FROM paraph_logs"), "2");
    server.stop("fast");
    restored.run("audit").ok();
    restored.run("recover --yes").ok();
}

#[test]
fn a_log_moves_with_its_origin_and_proofs_and_its_source_then_refuses() {
    let (server, world) = (Postgres::new(), World::new());
    let entry = world.run("act --json read:./a").ok().entry();
    let erased = world.run("act --json read:./b").ok().entry();
    world.run(&format!("erase {erased} --yes")).ok();
    let (key, proof) = (world.key(), world.run(&format!("proof {entry}")).ok().stdout);
    world.run("stop").ok();
    let earlier = world.second_node();
    discreet(world.run(&format!("init --store {}", server.url))).exits(1).says("store move");
    world.run(&format!("store set {}", server.url)).exits(1).says("store move");

    // A move that fails leaves the log as it was.
    let wrong = format!("{}-absent", server.url);
    discreet(world.run(&format!("store move {wrong} --yes"))).exits(1).says("does not exist");
    world.run("status").ok();

    discreet(world.run(&format!("store move {}", server.url))).exits(1).says("nothing was moved");
    world.run("store show").ok().says("log.db");

    let moves = format!("store move {} --yes", server.url);
    discreet(world.run(&moves)).ok().says("All 9 entries");
    assert_eq!((world.key(), world.run(&format!("proof {entry}")).ok().stdout), (key, proof));

    // As if it had been cut short just before its last step.
    world.run("stop").ok();
    fs::remove_file(world.home.join("store.json")).unwrap();
    world.run("act read:./a").exits(1).says("moved to PostgreSQL");
    world.run(&moves).ok();
    world.run("act read:./c").ok();
    world.run(&moves).exits(1).says("already");

    // A copy that was made before the move can neither replace the log nor add to it.
    earlier.run(&moves).exits(1).says("already");
    for _ in 0..2 {
        earlier.run("act read:./d").ok();
    }
    earlier.run(&moves).exits(1).says("rewritten");
    world.run("audit").ok().says("9 decided again, 1 erased");
}

#[test]
fn nodes_refuse_while_the_database_is_away_and_detect_an_older_one() {
    let server = Postgres::new();
    let a = server.world();
    let (b, older) = (a.second_node(), a.scratch().join("older"));
    let pid = |node: &World| node.run("status --json").ok().json()["pid"].clone();
    let before = pid(&a);
    server.stop("fast");
    copy(&server.data(), &older);
    for node in [&a, &b] {
        let refused = discreet(node.run("act read:./a")).exits(1).says("the database postgres at");
        assert!(!refused.stderr.contains("recover"), "{refused:?}");
    }
    b.run("recover --yes").exits(1).says("the database postgres at");
    server.start();
    a.run("revoke 5").ok();
    assert_eq!(pid(&a), before);

    // `b` has not run since, so it has only `a`'s word for what was lost.
    server.stop("immediate");
    copy(&older, &server.data());
    server.start();
    eventually(|| a.run("act read:./a").exits(1).stderr.contains("rolled back").then_some(()));
    b.run("act read:./a").exits(1).says("rolled back").says("paraph recover");
    assert!(!fs::read_to_string(a.home.join("kernel.out")).unwrap().contains(PASSWORD));
}

#[test]
fn after_a_failover_a_node_that_saw_less_waits_for_one_that_saw_more() {
    let server = Postgres::new();
    let (ahead, standby) = (server.world(), tempfile::TempDir::new().unwrap());
    let (behind, standby) = (ahead.second_node(), standby.path().join("data"));
    server.stop("fast");
    copy(&server.data(), &standby);
    server.start();
    let [ahead_pid, behind_pid] = [&ahead, &behind].map(|node| {
        Pid::from_raw(node.run("status --json").ok().json()["pid"].as_i64().unwrap() as i32)
            .unwrap()
    });
    kill_process(behind_pid, Signal::STOP).unwrap();
    let revoked = ahead.run("revoke 5");
    kill_process(ahead_pid, Signal::STOP).unwrap();

    server.stop("immediate");
    copy(&standby, &server.data());
    fs::write(server.data().join("standby.signal"), "").unwrap();
    server.start();
    server.sql("SELECT pg_promote()");
    kill_process(behind_pid, Signal::CONT).unwrap();
    let refused = behind.run("act read:./a");
    kill_process(ahead_pid, Signal::CONT).unwrap();
    revoked.ok();
    refused.exits(1).says("has just failed over");
    eventually(|| behind.run("act read:./a").exits(1).stderr.contains("rolled back").then_some(()));
}

#[test]
fn a_connection_that_is_lost_while_the_log_is_read_is_not_taken_for_damage() {
    let server = Postgres::new();
    let world = server.world();
    // The connection ends as soon as a body is asked for.
    server.sql(
        "ALTER TABLE paraph_entries RENAME TO kept;
         CREATE FUNCTION cut(bytea) RETURNS bytea STABLE LANGUAGE sql AS 'SELECT $1 WHERE pg_terminate_backend(pg_backend_pid())';
         CREATE VIEW paraph_entries AS SELECT entry, log, leaf, cut(body) AS body, checkpoint FROM kept;
         CREATE RULE put AS ON INSERT TO paraph_entries DO INSTEAD INSERT INTO kept VALUES (NEW.*)",
    );
    let refused = world.run("status").exits(1).says("the database postgres at");
    assert!(!refused.stderr.contains("recover"), "{refused:?}");
    world.run("recover --yes").exits(1).says("was lost");
    server.sql("DROP VIEW paraph_entries; ALTER TABLE kept RENAME TO paraph_entries");
    world.run("recover --yes").ok().says("first 6 entries are sound");
}

#[test]
fn the_connection_is_checked_and_its_password_is_never_shown() {
    let (server, world) = (Postgres::new(), World::new());
    let init = |url: &str| discreet(world.run(&format!("init --store '{url}'")));
    init(&server.url.replace("postgres://", "mysql://")).exits(2);
    init(&format!("{}?colour=blue", server.url)).exits(2).says("setting that is unknown");
    init(&server.url.replace("paraph:", "nobody:")).exits(1).says("authentication failed");
    init(&server.url.replace(&format!(":{PASSWORD}"), "")).exits(1).says("PGPASSWORD");
    server.sql(&format!(
        "CREATE ROLE guest LOGIN PASSWORD '{PASSWORD}'; REVOKE CREATE ON SCHEMA public FROM PUBLIC"
    ));
    init(&server.url.replace("paraph:", "guest:")).exits(1).says("the database's owner");
    init(&format!("{}?sslmode=require", server.url)).exits(1).says("TLS");

    for name in ["server", "other"] {
        let words = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=db -days 2 -keyout {name}.key -out {name}.crt \
             -addext subjectAltName=IP:127.0.0.1"
        );
        Ran::of(world.program("openssl").args(words.split_whitespace())).ok();
    }
    for file in ["server.key", "server.crt"] {
        let path = server.data().join(file);
        fs::copy(world.app.join(file), &path).unwrap();
        chown(&path, Some(server.data().metadata().unwrap().uid()), None).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
    }
    let set = |setting: &str| {
        server.sql(&format!("ALTER SYSTEM SET {setting}"));
        server.stop("fast");
        server.start();
    };
    set("ssl = on");
    let trusting =
        |name: &str| format!("{}?sslrootcert={}/{name}", server.url, world.app.display());
    init(&format!("{}?sslmode=require", server.url)).exits(1).says("certificate");
    init(&trusting("other.crt")).exits(1).says("certificate");
    init(&trusting("server.key")).exits(1).says("no certificate");
    init(&trusting("server.crt").replace("127.0.0.1", "localhost"))
        .exits(1)
        .says("not valid for name");
    init(&trusting("server.crt")).ok();
    world.run("act read:./a").ok();
    let secured = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'paraph'";
    assert_eq!(server.sql(secured), "t");
    for words in ["status", "doctor", "store show --json"] {
        discreet(world.run(words));
    }

    world.run("stop").ok();
    fs::write(world.home.join("store.json"), format!("\"{}\"", server.url)).unwrap();
    discreet(world.run("status")).exits(1).says("paraph store set");
    discreet(world.run(&format!("store set {}", server.url))).ok();
    world.run("act read:./a").ok();
    set("fsync = off");
    world.run("act read:./a").exits(1).says("fsync off");
    world.run("stop").ok();
    world.run("status").exits(1).says("fsync off");
}
