//! A hub with a home and a project of its own, which reaches the kernel over TCP.

use std::io::Write;
use std::net::TcpStream;
use std::process::Stdio;

use paraph::{Act, Action, Client, Effect, EntryId, Executor, Home, Http, Name};
use serde_json::json;

use super::server::Server;
use super::toolchains::manifest;
use super::*;
use crate::daemon::{serve, signal};
use crate::world::eventually;

struct Pair {
    here: World,
    there: World,
    url: String,
    kernel: Child,
    hub: Child,
}

impl Pair {
    fn new() -> Self {
        let (here, there) = (World::new(), World::new());
        let (kernel, announced) = serve(&here, "--listen 127.0.0.1:0");
        let invite = here.run("id invite builder --kind hub").ok().stdout;
        here.run("run --hub builder -- true").exits(125).says("has not been heard from");
        let mut hub =
            there.spawn(&format!("hub serve --url {} --invite {invite}", announced["url"]));
        assert!(first_line(&mut hub).starts_with("builder is serving in"));
        let again = format!("hub serve --url {} --invite {invite}", announced["url"]);
        there.run(&again).exits(1).says("leave out --invite");
        Self { here, there, url: announced["url"].as_str().unwrap().into(), kernel, hub }
    }

    fn stop_hub(&mut self) {
        self.hub.kill().unwrap();
        self.hub.wait().unwrap();
    }

    /// It stands before the kernel, and changes a text in its answers.
    fn altering_relay(&self, from: &'static str, to: &'static str) -> Server {
        self.relay(from, to, |_| true)
    }

    fn relay(
        &self,
        from: &'static str,
        to: &'static str,
        passes: impl Fn(&[u8]) -> bool + Send + Sync + 'static,
    ) -> Server {
        let kernel = self.url.trim_start_matches("http://").to_owned();
        Server::new(move |request| {
            if !passes(&request.body) {
                return vec![];
            }
            let Ok(mut kernel) = TcpStream::connect(&kernel) else { return vec![] };
            let head = request.head.replace('\n', "\r\n") + "\r\nconnection: close\r\n\r\n";
            let _ = kernel.write_all(&[head.as_bytes(), &request.body].concat());
            std::io::read_to_string(kernel).unwrap_or_default().replace(from, to).into()
        })
    }

    /// A grant for `touch ran` in the hub's project, after `change`.
    fn grant(&self, change: impl FnOnce(&mut Action)) -> EntryId {
        let shell = self.there.run("hub toolchains shell --json").ok().json();
        let toolchain = shell["digest"].as_str().unwrap().parse().unwrap();
        let mut action = Action {
            args: json!({"argv": ["touch", "ran"]}).to_string().parse().unwrap(),
            workspace: self.there.app.to_str().unwrap().parse().ok(),
            executor: Some(Executor { hub: "builder".parse().unwrap(), toolchain }),
            ..Action::new("run", vec![Effect::exec(["touch", "ran"])])
        };
        change(&mut action);
        let home = Home::at(&self.here.home).unwrap();
        let agent = Client::new(
            home.credential(&Name::AGENT).unwrap(),
            std::sync::Arc::new(Http::local(home, None)),
        );
        agent.act(&Act::new(action)).unwrap().entry.unwrap()
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        for child in [&mut self.hub, &mut self.kernel] {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

#[test]
fn an_approved_command_runs_there_and_its_receipt_verifies_offline() {
    let pair = Pair::new();
    let Pair { here, there, .. } = &pair;
    here.run("hub list").ok().says("builder  present");
    there.write(".env", "theirs\n");
    let waiting =
        here.spawn("run --hub builder -- sh -c 'cat .env; seq 500000; echo oh >&2; exit 3'");
    let hold = here.hold();
    let ran = approved(here, waiting).exits(3).says("oh\n");
    assert!(ran.stdout.starts_with("theirs\n1\n") && ran.stdout.ends_with("\n500000\n"));
    assert_eq!(outcome(here, hold)["output"], json!(paraph::Content::of(ran.stdout.as_bytes())));
    here.run(&format!("show {hold}")).says("signed by the hub builder");

    there.write(
        "script.sh",
        format!("cat .env || cat {}", there.home.join("keys/builder.key").display()),
    );
    assert_eq!(here.run("run --hub builder -- sh script.sh").exits(1).stdout, "");
    let mut run = here.spawn("run --hub builder -- sh -c 'echo up; exec sleep 600'");
    assert_eq!(first_line(&mut run), "up");
    signal(here, "TERM", run.id().into());
    Ran::wait(run).exits(143);
    here.run("audit").ok();
}

#[test]
fn input_reaches_a_remote_command_and_is_not_waited_for() {
    let Pair { here, .. } = &Pair::new();
    let input = "naïve\r\n".repeat(50_000);
    assert!(here.run_with("run --hub builder -- cat", &input).ok().stdout == input);
    assert_eq!(
        outcome(here, newest_run(here))["input"],
        json!(paraph::Content::of(input.as_bytes()))
    );
    let mut silent =
        here.command("run --hub builder -- true").stdin(Stdio::piped()).spawn().unwrap();
    let _open = silent.stdin.take();
    Ran::wait(silent).ok();
}

#[test]
fn input_that_is_altered_on_the_way_kills_the_command() {
    let mut pair = Pair::new();
    pair.stop_hub();
    // "echo a" and "echo b".
    let relay = pair.altering_relay("ZWNobyBh", "ZWNobyBi");
    pair.hub = pair.there.spawn(&format!("hub serve --url http://127.0.0.1:{}", relay.port));
    first_line(&mut pair.hub);
    pair.there.write("script.sh", "cat; echo whole");
    let ran = pair.here.run_with("run --hub builder -- sh script.sh", "echo a");
    assert_eq!(ran.exits(137).stdout, "");
}

#[test]
fn a_bad_grant_is_refused_and_leaves_a_signed_denial() {
    let mut pair = Pair::new();
    pair.stop_hub();
    let spent = pair.grant(|_| {});
    pair.there.run(&format!("hub take {spent}")).ok();
    fs::remove_file(pair.there.app.join("ran")).unwrap();
    let other_manifest =
        |it: &mut Action| it.executor.as_mut().unwrap().toolchain = paraph::Digest::of("");
    let grants = [
        (EntryId(9999), "there is no entry"),
        (spent, "it is spent"),
        (pair.grant(|it| it.executor.as_mut().unwrap().hub = Name::HUB), "there is no entry"),
        (pair.grant(|it| it.effects.push(Effect::exec(["git", "push"]))), "has not been granted"),
        (pair.grant(other_manifest), "toolchain"),
        (pair.grant(|it| it.effects = vec![Effect::exec(["ls"])]), "was not asked for"),
        (pair.grant(|it| it.workspace = "/srv/other".parse().ok()), "another workspace"),
    ];
    for (grant, why) in grants {
        let denial = pair.there.run(&format!("hub take {grant} --json")).exits(3).says(why).json()
            ["denial"]
            .clone();
        let logged = &pair.here.log()[denial.as_u64().unwrap() as usize];
        assert_eq!((&logged["identity"], &logged["decision"]), (&json!("builder"), &json!("deny")));
        assert_eq!(outcome(&pair.here, denial.as_u64().unwrap()), Value::Null);
    }
    assert!(!pair.there.app.join("ran").exists());
    pair.here.run("audit").ok();
}

#[test]
fn an_expired_grant_is_refused() {
    let mut pair = Pair::new();
    pair.stop_hub();
    let rule = "[[rule]]\nhold = ['exec:touch']\ntimeout = '1s'";
    pair.here.run_with("policy apply -", paraph::STARTER_POLICY.to_owned() + rule).ok();
    let grant = pair.grant(|_| {});
    eventually(|| pair.here.run("holds --json").stdout.is_empty().then_some(()));
    pair.there.run(&format!("hub take {grant}")).exits(3).says("it has expired");
}

#[test]
fn what_is_altered_on_the_way_to_the_hub_is_not_run() {
    let mut pair = Pair::new();
    pair.stop_hub();
    for (from, to, why) in [
        ("touch", "mkdir", "its receipt fails"),
        ("~/.ssh/", "~/.xyz/", "has not signed its rules"),
    ] {
        let relay = pair.altering_relay(from, to);
        let words =
            format!("hub take {} --url http://127.0.0.1:{}", pair.grant(|_| {}), relay.port);
        assert_ne!(pair.there.run(&words).says(why).status, 0);
        assert!(!pair.there.app.join("ran").exists());
    }
}

#[test]
fn the_requester_hears_of_a_refusal() {
    let pair = Pair::new();
    pair.there.write(".env", "");
    let waiting = pair.here.spawn("run --hub builder -- cat .env");
    pair.here.hold();
    manifest(&pair.there, "shell", "timeout = '1m'");
    approved(&pair.here, waiting).exits(126).says("builder refused the grant");
    let secret = "curl -H 'Authorization: Bearer 0123456789abcdef0123' localhost";
    pair.here.run(&format!("run --hub builder -- {secret}")).exits(125).says("holds a secret");
}

#[test]
fn freezing_the_hub_kills_its_run_and_a_crash_leaves_the_outcome_unknown() {
    let mut pair = Pair::new();
    let start = |pair: &Pair, time: &str| {
        let mut run = pair.here.spawn(&format!(
            "run --hub builder -- sh -c 'echo x >> runs; echo up; exec sleep {time}'"
        ));
        assert_eq!(first_line(&mut run), "up");
        run
    };
    let time = long_sleep();
    let run = start(&pair, &time);
    pair.stop_hub();
    Ran::wait(run).exits(125).says("is unknown");
    assert!(!is_running(&time));
    let crashed = newest_run(&pair.here);
    pair.hub = pair.there.spawn("hub serve");
    first_line(&mut pair.hub);
    pair.there.run(&format!("hub take {crashed}")).exits(3);
    pair.here.run(&format!("show {crashed}")).says("unknown");

    let run = start(&pair, &time);
    assert_eq!(fs::read_to_string(pair.there.app.join("runs")).unwrap(), "x\nx\n");
    pair.here.run("id freeze agent").ok();
    Ran::wait(run).exits(125).says("which may have run: agent is frozen");
    eventually(|| (!is_running(&time)).then_some(()));
    pair.here.run("id unfreeze agent").ok();

    let run = start(&pair, &time);
    pair.here.run("id freeze builder").ok();
    eventually(|| (!is_running(&time)).then_some(()));
    assert_ne!(Ran::wait(run).status, 0);
}

#[test]
fn remote_output_that_finds_no_room_is_a_failure() {
    let Pair { here, .. } = &Pair::new();
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let mut run = here.command("run --hub builder -- echo hi");
    Ran::of(run.stdout(full)).exits(125).says("No space left");
}

#[test]
fn a_new_policy_closes_a_host_that_a_remote_command_has_yet_to_reach() {
    let (Pair { here, there, .. }, server) = (&Pair::new(), Server::saying("hello"));
    let host = format!("127.0.0.1:{}", server.port);
    let wait = "echo up; until test -e go; do sleep 0.1; done";
    there.write("script.sh", format!("{wait}; curl -sSf --noproxy '' {host}"));
    let mut run = here.spawn("run --hub builder -- sh script.sh");
    assert_eq!(first_line(&mut run), "up");
    let rule = format!("[[rule]]\ndeny = ['net:{host}']\nwhy = 'No longer'");
    here.run_with("policy apply -", paraph::STARTER_POLICY.to_owned() + &rule).ok();
    there.write("go", "");
    Ran::wait(run).exits(22).says("No longer");
    assert_eq!(server.visits(), 0);
}

#[test]
fn input_reaches_a_remote_command_from_inside_a_run() {
    let Pair { here, .. } = &Pair::new();
    let nested = "echo hello | paraph run --hub builder --timeout 20s -- cat";
    assert_eq!(script(here, "", nested).ok().stdout, "hello\n");
}

#[test]
fn a_hub_outlasts_a_broken_manifest_and_a_kernel_that_is_away() {
    let mut pair = Pair::new();
    pair.stop_hub();
    // A grant's first look is lost, however often the client sends it again.
    let lost = std::sync::OnceLock::new();
    let relay = pair.relay("", "", move |body| {
        let patience = std::time::Duration::from_secs(4);
        !body.starts_with(br#"{"receipt""#)
            || lost.get_or_init(std::time::Instant::now).elapsed() > patience
    });
    pair.hub = pair.there.spawn(&format!("hub serve --url http://127.0.0.1:{}", relay.port));
    assert!(first_line(&mut pair.hub).starts_with("builder is serving in"));
    std::fs::create_dir(pair.there.home.join("toolchains")).unwrap();
    std::fs::write(pair.there.home.join("toolchains/broken.toml"), "[").unwrap();
    pair.here.run("run --hub builder -- echo done").ok().says("done");
}

#[test]
fn input_that_cannot_be_read_is_not_passed_over_in_silence() {
    let Pair { here, .. } = &Pair::new();
    let unreadable = |path: &Path| fs::File::create(path).unwrap();
    for words in ["run -- cat", "run --hub builder -- cat"] {
        let run = |input| Ran::of(here.command(words).stdin::<fs::File>(input)).ok();
        run(fs::File::open(&here.app).unwrap())
            .says("cannot read standard input")
            .says("Is a directory");
        run(unreadable(&here.app.join("file"))).says("Bad file descriptor");
        assert_eq!(run(unreadable("/dev/null".as_ref())).stderr, "");
    }
}
