//! First use, and the kernel's life in the background.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Child;

use serde_json::Value;

use crate::world::{Ran, World, eventually};

fn pid(world: &World) -> u64 {
    world.run("status --json").ok().json()["pid"].as_u64().unwrap()
}

pub fn signal(world: &World, name: &str, pid: u64) {
    Ran::of(world.program("sh").args(["-c", &format!("kill -{name} {pid}")])).ok();
}

/// Serves in the foreground, and gives what it announces.
pub fn serve(world: &World, options: &str) -> (Child, Value) {
    let mut kernel = world.spawn(&format!("serve --json {options}"));
    let mut line = String::new();
    BufReader::new(kernel.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (kernel, serde_json::from_str(&line).unwrap())
}

/// A kernel that also listens on loopback.
pub struct Served {
    pub world: World,
    pub url: String,
    pub kernel: Child,
}

impl Served {
    pub fn new(options: &str) -> Self {
        Self::of(World::new(), options)
    }

    pub fn of(world: World, options: &str) -> Self {
        let (kernel, announced) = serve(&world, &format!("--listen 127.0.0.1:0 {options}"));
        Self { world, url: announced["url"].as_str().unwrap().to_owned(), kernel }
    }

    pub fn entries(&self, op: &str) -> usize {
        self.world.log().iter().filter(|entry| entry["op"] == op).count()
    }

    pub fn signal(&self, name: &str) {
        signal(&self.world, name, self.kernel.id().into());
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.kernel.kill().and_then(|()| self.kernel.wait());
    }
}

#[test]
fn racing_first_uses_make_one_home_and_one_kernel() {
    let world = World::new();
    let racers: Vec<_> =
        (0..24).map(|n| world.spawn(&format!("act --json read:./file-{n}"))).collect();
    let entries: BTreeSet<_> =
        racers.into_iter().map(|racer| Ran::wait(racer).ok().entry()).collect();
    assert_eq!(entries.len(), 24);
    assert_eq!(world.log().iter().filter(|entry| entry["op"] == "act").count(), 24);
    world.run("serve").exits(1).says("another process is the kernel");
    world.run("audit").ok();
}

#[test]
fn keys_and_the_home_are_private_whatever_the_umask() {
    let world = World::new();
    let script = "umask 0; \"$0\" id add finance --kind human && \"$0\" act read:./x";
    Ran::of(world.program("sh").args(["-c", script, env!("CARGO_BIN_EXE_paraph")])).ok();
    for folder in [world.home.clone(), world.home.join("keys")] {
        assert_eq!(fs::metadata(&folder).unwrap().permissions().mode() & 0o777, 0o700);
        for file in
            fs::read_dir(folder).unwrap().map(Result::unwrap).filter(|file| !file.path().is_dir())
        {
            assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
        }
    }
}

#[test]
fn stop_and_sigterm_close_the_log_and_the_next_command_starts_it_again() {
    let world = World::new();
    world.run("stop").ok().says("No kernel");
    assert!(!world.home.exists());
    let first = pid(&world);
    world.run("stop").ok().says("Stopped");
    assert!(!world.home.join("kernel.sock").exists() && !world.home.join("log.db-wal").exists());
    assert_ne!(pid(&world), first);
    world.run("stop").ok();

    let (kernel, announced) = serve(&world, "");
    signal(&world, "TERM", announced["pid"].as_u64().unwrap());
    Ran::wait(kernel).ok();
    assert!(!world.home.join("kernel.sock").exists());
}

#[test]
fn what_was_answered_survives_a_kill_and_so_does_a_wait() {
    let world = World::new();
    let allowed = world.run("act --json read:./a").ok().entry();
    let waiter = world.spawn("act --json --wait 1m 'exec:git push'");
    let hold = world.hold();
    signal(&world, "KILL", pid(&world));
    world.run(&format!("approve {hold} --yes")).ok();
    assert_eq!(Ran::wait(waiter).ok().entry(), hold);
    world.run(&format!("report {allowed} --exit 0")).ok();
    world.run("audit").ok();
}

#[test]
fn a_home_too_deep_for_a_socket_address_works() {
    let mut world = World::new();
    world.home = world.scratch().join("deep ".repeat(30)).join("é");
    world.run("act read:./a").ok();
}

#[test]
fn a_kernel_whose_home_is_deleted_exits() {
    let world = World::new();
    let (mut kernel, _) = serve(&world, "");
    fs::remove_dir_all(&world.home).unwrap();
    assert!(eventually(|| kernel.try_wait().unwrap()).success());
}

#[test]
fn a_set_up_that_was_cut_short_is_finished_or_begun_again() {
    let world = World::new();
    fs::create_dir_all(world.home.join("setup.new")).unwrap();
    fs::write(world.home.join("setup.new/log.db"), "half").unwrap();
    let key = world.run("init --json").ok().json()["key"].clone();

    fs::create_dir(world.home.join("setup.done")).unwrap();
    for name in ["keys", "checkpoint"] {
        fs::rename(world.home.join(name), world.home.join("setup.done").join(name)).unwrap();
    }
    assert_eq!(world.key(), key);
}

#[test]
fn an_invited_agent_joins_over_tcp_with_a_key_of_its_own() {
    let (world, remote) = (World::new(), World::new());
    world.run("serve --listen 0.0.0.0:0").exits(2).says("--behind-proxy");
    let (kernel, announced) = serve(&world, "--listen 127.0.0.1:0");
    let url = announced["url"].as_str().unwrap();
    let invite = world.run("id invite ci --kind agent").ok().stdout;
    remote.run(&format!("id join {invite}")).exits(1).says("--url");
    remote.run_with(&format!("id join - --url {url}"), &invite).ok();
    World::new().run(&format!("id join {invite} --url {url}")).exits(1).says("has been used");

    remote.run("act read:./a").exits(3).says("ci has no delegation");
    world.run("delegate --to ci").ok();
    let waiter = remote.spawn("act --json --wait 1m 'exec:git push'");
    world.run(&format!("approve {} --yes", world.hold())).ok();
    remote.run(&format!("report {} --exit 0", Ran::wait(waiter).ok().entry())).ok();
    assert!(!remote.home.join("log.db").exists() && !world.home.join("keys/ci.key").exists());
    world.run("stop").ok();
    Ran::wait(kernel).ok();
    remote.run("act read:./a").exits(1).says("cannot reach the kernel");
}

#[test]
fn an_embedded_kernel_and_a_daemon_never_share_a_home() {
    let world = World::new();
    let size = |paraph: &paraph::Paraph| paraph.identity("agent").unwrap().status().unwrap().0;
    world.run("init").ok();
    let embedded = paraph::Paraph::open(&world.home).unwrap();
    assert_eq!(size(&embedded).pid, std::process::id());
    world.run("id add tester --kind agent").ok();
    assert_eq!(pid(&world), u64::from(std::process::id()));
    world.run("stop").exits(1).says("embedded");
    drop(embedded);

    world.run("id add builder --kind agent").ok();
    assert_eq!(u64::from(size(&paraph::Paraph::open(&world.home).unwrap()).pid), pid(&world));
}

#[test]
fn the_kernel_keeps_nothing_of_its_callers_open() {
    let world = World::new();
    // This returns only once every copy of the pipe is closed.
    let script = "\"$0\" status 7>&1";
    Ran::of(world.program("sh").args(["-c", script, env!("CARGO_BIN_EXE_paraph")])).ok();
    world.run("stop").ok().says("Stopped");
}
