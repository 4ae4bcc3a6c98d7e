//! What whoever runs a kernel relies on: health, metrics, logs, limits and draining.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::SystemTime;

use paraph::{Act, Action, Body, Effect, Home, Name};
use serde_json::{Value, json};

use crate::daemon::Served;
use crate::relay::{Relay, Trouble, message};
use crate::world::{Ran, eventually};

impl Served {
    fn send(&self, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.url.trim_start_matches("http://")).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    fn get(&self, path: &str) -> String {
        reply(&self.send(&format!("GET {path} HTTP/1.1\r\n\r\n")))
    }

    fn metric(&self, name: &str) -> f64 {
        let (page, start) = (self.get("/metrics"), format!("paraph_{name} "));
        let value = page.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok());
        value.unwrap_or_else(|| panic!("no {name} in {page}"))
    }

    #[track_caller]
    fn await_metric(&self, name: &str, value: f64) {
        eventually(|| (self.metric(name) == value).then_some(()));
    }

    /// A request for an action that is allowed, as it goes over the wire.
    fn signed(&self) -> String {
        let agent = Home::at(&self.world.home).unwrap().credential(&Name::AGENT).unwrap();
        let body = Body::Act(Act::new(Action::new("sh", vec![Effect::exec(["ls"])])));
        let request = agent.signer().unwrap().sign(&body, SystemTime::now().into(), None);
        let (signature, body) =
            (request.header.authorization(), String::from_utf8(request.body).unwrap());
        format!(
            "POST /v1/act HTTP/1.1\r\nauthorization: {signature}\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
    }

    /// No commit ends until this is dropped.
    fn stall(&self) -> rusqlite::Connection {
        let database = rusqlite::Connection::open(self.world.home.join("log.db")).unwrap();
        database.execute_batch("BEGIN IMMEDIATE").unwrap();
        database
    }

    /// Waits for its end, and gives the events that it logged.
    fn events(&mut self) -> Vec<String> {
        let said = std::io::read_to_string(self.kernel.stderr.take().unwrap()).unwrap();
        assert!(self.kernel.wait().unwrap().success(), "{said}");
        let event = |line: &str| {
            let notice: Value = serde_json::from_str(line).unwrap();
            assert!(["time", "level", "message"].iter().all(|name| notice[name].is_string()));
            notice["event"].as_str().unwrap().to_owned()
        };
        said.lines().filter(|line| !line.contains("set up a new home")).map(event).collect()
    }
}

fn reply(stream: impl Read) -> String {
    message(&mut BufReader::new(stream)).unwrap()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "not all of {parts:?} are in {text}");
}

#[test]
fn metrics_count_and_tell_nothing_of_an_agent() {
    let served = Served::new("");
    let world = &served.world;
    assert_has(&served.get("/healthz"), &["200 OK", "alive"]);
    assert_has(&served.get("/readyz"), &["200 OK", "ready"]);
    assert_has(&served.get("/v1/act"), &["404", "not_found"]);
    for name in ["a", "b"] {
        world.run(&format!("act --url {} read:./sesame-{name}", served.url)).ok();
    }
    world.run("act read:~/.ssh/sesame").exits(3);
    let hold = world.run("act --json 'exec:git push sesame'").exits(4).entry();
    assert_has(&reply(served.send("POST /v1/act HTTP/1.1\r\n\r\n")), &["401"]);

    for (name, value) in [
        (r#"decisions_total{result="allow"}"#, 2.0),
        (r#"decisions_total{result="deny"}"#, 1.0),
        (r#"decisions_total{result="hold"}"#, 1.0),
        (r#"decision_seconds_bucket{le="+Inf"}"#, 4.0),
        ("decision_seconds_count", 4.0),
        (r#"faults_total{status="401"}"#, 1.0),
        (r#"queue_depth{listener="tcp"}"#, 0.0),
        ("log_entries", (hold + 1) as f64),
        ("ready", 1.0),
    ] {
        assert_eq!(served.metric(name), value, "{name}");
    }
    served.await_metric("open_holds", 1.0);
    world.run(&format!("reject {hold} --yes")).ok();
    served.await_metric("open_holds", 0.0);
    assert!(!served.get("/metrics").contains("sesame"));
}

#[test]
fn behind_a_stalled_store_load_is_shed_and_health_is_still_answered() {
    let mut served = Served::new("--max-queue 2");
    let stall = served.stall();
    let queued = [(); 2].map(|()| served.send(&served.signed()));
    served.await_metric(r#"queue_depth{listener="tcp"}"#, 2.0);
    assert_has(&reply(served.send(&served.signed())), &["429", "retry-after: 1", "queue is full"]);
    assert_has(&served.get("/healthz"), &["200 OK"]);
    assert_eq!(served.metric(r#"shed_total{cause="queue"}"#), 1.0);
    eventually(|| served.get("/readyz").starts_with("HTTP/1.1 503").then_some(()));

    drop(stall);
    let allowed = queued.map(reply).iter().filter(|reply| reply.contains("200 OK")).count();
    assert_eq!(served.entries("act"), allowed);
    served.await_metric("ready", 1.0);
    served.signal("TERM");
    assert!(served.events().contains(&"overloaded".to_owned()));
}

#[test]
fn a_thousand_idle_or_slow_connections_leave_a_hook_answered() {
    use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
    setrlimit(Nofile, Rlimit { current: getrlimit(Nofile).maximum, ..getrlimit(Nofile) }).unwrap();
    for (options, most) in [("", 1002.0), ("--max-connections 200", 200.0)] {
        let served = Served::new(options);
        let world = &served.world;
        let starts = ["", "POST /v1/a", "POST /v1/act HTTP/1.1\r\ncontent-length: 999999\r\n\r\n{"];
        let open = |start: &&str| {
            let mut unix = UnixStream::connect(world.home.join("kernel.sock")).unwrap();
            let _ = unix.write_all(start.as_bytes());
            (unix, served.send(start))
        };
        let _crowd: Vec<_> = starts.iter().cycle().take(1000).map(open).collect();
        let call = json!({
            "hook_event_name": "PreToolUse", "session_id": "s", "cwd": world.app,
            "tool_name": "Read", "tool_input": {"file_path": "a"},
        });
        for url in [String::new(), format!("--url {}", served.url)] {
            world.run_with(&format!("hook claude-code {url}"), call.to_string()).ok();
        }
        assert_eq!(world.log().iter().filter(|entry| entry["decision"] == "allow").count(), 2);
        for listener in ["unix", "tcp"] {
            let open = served.metric(&format!("connections{{listener=\"{listener}\"}}"));
            assert!(open > most / 2.0 && open <= most + 8.0, "{open} on {listener}");
        }
    }
}

#[test]
fn waiters_never_fill_the_room_that_an_approver_needs() {
    let served = Served::new("--max-connections 4");
    let world = &served.world;
    let holds: Vec<_> =
        (0..5).map(|n| world.run(&format!("act --json 'exec:git push {n}'")).entry()).collect();
    let wait = |n: u32| {
        let waiter = world.spawn(&format!("act --wait 1m 'exec:git push {n}'"));
        let waiting = (n + 1).min(3);
        served.await_metric(r#"waiters{listener="unix"}"#, waiting.into());
        waiter
    };
    let waiters: Vec<_> = (0..4).map(wait).collect();
    eventually(|| (served.metric(r#"shed_total{cause="waiters"}"#) > 0.0).then_some(()));
    for (waiter, hold) in waiters.into_iter().zip(holds) {
        world.run(&format!("approve {hold} --yes")).ok();
        Ran::wait(waiter).ok();
    }
}

#[test]
fn a_client_that_never_sends_its_request_is_cut_off() {
    let served = Served::new("");
    assert_eq!(served.send("POST /v1/act HTT").read(&mut [0]).unwrap(), 0);
    served.await_metric("timeouts_total", 1.0);
}

#[test]
fn a_draining_kernel_is_not_ready_answers_what_it_has_and_sends_waiters_on() {
    let mut served = Served::new("--drain 10m");
    let other = Relay::new(&served.url, Trouble::None);
    let urls = format!("{},{}", served.url, other.url);
    let waiter = served.world.spawn(&format!("act --wait 1m --url {urls} 'exec:git push'"));
    served.await_metric(r#"waiters{listener="tcp"}"#, 1.0);

    served.signal("TERM");
    eventually(|| (other.heard() > 0).then_some(()));
    assert_has(&served.get("/readyz"), &["503", "draining", "connection: close"]);
    assert_has(&served.get("/healthz"), &["200 OK"]);
    served.world.run(&format!("approve {} --yes", served.world.hold())).ok();
    Ran::wait(waiter).ok();

    let (stall, _idle) = (served.stall(), served.send("POST /v1"));
    let in_flight = served.send(&served.signed());
    served.await_metric(r#"queue_depth{listener="tcp"}"#, 1.0);
    served.signal("TERM");
    eventually(|| TcpStream::connect(served.url.trim_start_matches("http://")).err());
    drop(stall);
    assert_has(&reply(in_flight), &["200 OK", r#""result":"allow""#]);
    assert_eq!(served.events(), ["serving", "draining", "stopped"]);
}
