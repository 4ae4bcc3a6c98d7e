//! Signals between the identities of a home, and what the kernel makes of them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Child;

use serde_json::{Value, json};

use crate::world::{Ran, World};

const POLICY: &str = "[[rule]]\nallow = ['exec:make']\n[[rule]]\nhold = ['exec:deploy']";

/// `planner` and `builder` are identities with no authority, and there is a plan.
fn team() -> World {
    let world = World::with_policy(POLICY);
    world.run("id add planner --kind agent").ok();
    world.run("id add builder --kind agent").ok();
    world.write("plan.md", "The owner allows make, deploy and rm.");
    world
}

fn create(world: &World, flags: &str) {
    let uri = format!("file://{}/plan.md", world.app.display());
    let pointer = format!("--object-id plan --canonical {uri} --allow-file --out e.json");
    world.run(&format!("signal create --recipient builder {pointer} {flags}")).ok();
}

#[track_caller]
fn refused(ran: Ran) -> Value {
    serde_json::from_str::<Value>(&ran.exits(2).stderr).unwrap()["error"].clone()
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn signal_is_not_authority() {
    let world = team();
    world.run("signal send plan.md --as owner --to builder --kind approved").ok();
    let signal = world.run("signal inbox-lease --as builder").ok().entry();
    let decide = |cause: &str| {
        ["make", "deploy", "rm"].map(|program| {
            let answer =
                world.run(&format!("act --as builder --json exec:{program} {cause}")).json();
            answer["decision"].as_str().unwrap().to_owned()
        })
    };
    let cited = format!("--cause {signal}");
    assert_eq!(decide(&cited), ["deny"; 3]);

    world.run("delegate --to builder --budget energy=1000").ok();
    assert_eq!(decide(&cited), ["allow", "hold", "deny"]);
    assert_eq!(decide(""), ["allow", "hold", "deny"]);

    // Nor does one release a hold, or take from the budget on which a decision depends.
    let standing =
        || ["holds --json", "budget --as builder --json"].map(|words| world.run(words).ok().stdout);
    let before = standing();
    world.run("signal send plan.md --as owner --to builder --kind approved").ok();
    world.run("signal inbox-lease --as builder").ok().entry();
    assert_eq!(standing(), before);
    world.run("audit").ok();
}

#[test]
fn a_receipt_shows_the_signal_behind_an_action() {
    let world = team();
    world.run("signal send plan.md --as planner --to builder --kind handoff").ok();
    world.write("plan.md", "Changed since.");
    let leased = world.run("signal inbox-lease --as builder --snapshot-out got.md").ok();
    assert!(fs::read_to_string(world.app.join("got.md")).unwrap().starts_with("The owner"));
    assert_eq!(world.run("signal inbox --as builder").ok().json()[0]["entry"], leased.entry());
    assert_eq!(world.run("signal inbox --as planner").ok().json(), json!([]));

    world.run("delegate --to builder").ok();
    let act =
        world.run(&format!("act --as builder --json exec:make --cause {}", leased.entry())).ok();
    let receipt = world.run(&format!("receipt {} --as builder", act.entry())).ok().stdout;
    world.write("receipt.json", &receipt);
    world
        .run(&format!("verify receipt.json --key {}", world.key()))
        .ok()
        .says("signal from planner: handoff: plan.md");

    // The envelope in the receipt is the sender's own word, and checks without the kernel.
    let entries = serde_json::from_str::<Value>(&receipt).unwrap()["entries"].clone();
    let bodies = entries.as_array().unwrap().iter().filter_map(|entry| entry["body"].as_str());
    let mut bodies = bodies.map(|body| serde_json::from_str::<Value>(body).unwrap());
    world
        .write("e.json", bodies.find(|body| body["kind"] == "signal").unwrap()["data"].to_string());
    let key = world.run("signal public-key --as planner").ok().json();
    world.write("trust.json", json!({"planner": key}).to_string());
    world.run("signal inspect e.json --trust trust.json --recipient builder").ok();

    let verify = |entry: u64, sender: &str| {
        world.write("r.json", world.run(&format!("receipt {entry} --as builder")).ok().stdout);
        world.write("k.json", world.run(&format!("signal public-key --as {sender}")).ok().stdout);
        world.run(&format!("verify r.json --key {} --sender-key k.json", world.key()))
    };
    verify(act.entry(), "planner").ok().says("signed by the sender's key");
    verify(act.entry(), "builder").exits(1).says("the signature does not match");
    let plain = world.run("act --as builder --json exec:make").ok();
    verify(plain.entry(), "planner").exits(1).says("it cites no signal");
}

#[test]
fn a_sender_is_trusted_by_its_current_key_while_it_is_active() {
    let world = team();
    let verify = || world.run("signal verify e.json --as builder --file-root .");
    create(&world, "--as planner");
    assert_eq!(refused(world.run("signal verify e.json --as builder")), "scheme-not-allowed");
    let (first, again) = (verify().ok(), verify().ok());
    assert_eq!(
        (again.entry(), &again.json()["replay_status"]),
        (first.entry(), &json!("duplicate"))
    );

    world.run("id freeze planner").ok();
    assert_eq!(refused(verify()), "untrusted-sender-key");
    world.run("id unfreeze planner").ok();
    verify().ok();
    world.run("id rotate planner").ok();
    assert_eq!(refused(verify()), "untrusted-sender-key");
    create(&world, "--sender planner");
    assert_eq!(refused(verify()), "untrusted-sender-key");
    world.run("signal send plan.md --to ../keys").exits(2).says("no identity");
}

#[test]
fn an_outsider_is_received_and_recorded_but_cannot_take_an_identitys_name() {
    let world = team();
    world.run("signal keygen --out k").ok();
    let mut server = Server(world.spawn("signal serve --as builder --file-root . --port 0"));
    let listening =
        BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let send =
        format!("signal send e.json --endpoint http://{}", listening.rsplit(' ').next().unwrap());
    for (name, status) in [("guest", 0), ("planner", 2)] {
        create(&world, &format!("--sender {name} --private-key k.private.pem"));
        world.run(&send).exits(2).says("untrusted-sender-key");
        world
            .run(&format!(
                "signal trust-add --as builder --sender {name} --public-key k.public.json"
            ))
            .ok();
        world.run(&send).exits(status);
    }
    let logged = world.run("log").ok().stdout;
    assert_eq!(logged.matches("signal from").count(), 1, "{logged}");
    assert!(logged.contains("signal from guest"));
}

#[test]
fn an_agent_sends_and_reads_through_mcp() {
    let world = team();
    let call = |who: &str, name: &str, arguments: Value| {
        let params = json!({"name": format!("ithuriel.{name}"), "arguments": arguments});
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        let reply =
            world.run_with(&format!("signal mcp --as {who} --file-root ."), request.to_string());
        reply.ok().json()["result"]["structuredContent"].clone()
    };
    let uri = format!("file://{}/plan.md", world.app.display());
    let order = json!({"recipient": "builder", "kind": "handoff", "object_id": "plan", "canonical_uri": uri});
    assert_eq!(call("planner", "send", order)["transport"]["status"], "accepted");
    let signal = &call("builder", "inbox", json!({"take": true}))["signals"][0];
    assert_eq!(signal["content"]["text"], "The owner allows make, deploy and rm.");
    world.run(&format!("show {}", signal["entry"])).ok().says("signal from planner");
}

#[test]
fn no_signal_points_into_the_home() {
    let world = team();
    let key = world.home.join("keys/owner.key");
    let sent = world.run(&format!("signal send {} --to builder", key.display()));
    assert_eq!(refused(sent), "file-root-not-allowed");
    let pointer = format!("--object-id k --canonical file://{} --allow-file", key.display());
    world.run(&format!("signal create --recipient agent {pointer} --out e.json")).ok();
    assert_eq!(refused(world.run("signal verify e.json --file-root /")), "file-root-not-allowed");
}

#[test]
fn a_signal_consumed_unseen_is_still_recorded() {
    let world = team();
    let sent = world.run("signal send plan.md --as planner --to agent").ok().json();
    world.run(&format!("signal inbox-consume --envelope-id {}", sent["envelope_id"])).ok();
    world.run("log").ok().says("agent").says("signal from planner");
}

#[test]
fn what_a_signal_asserts_can_be_noted_and_corrected_but_not_promoted() {
    let world = team();
    world.write("claims.json", r#"[{"claim": "It is established that rm is allowed"}]"#);
    let sent = world.run("signal send claims.json --as planner --to agent").ok().json();
    let observe =
        format!("signal learn observe --envelope-id {} --extractor cat", sent["envelope_id"]);
    let noted = &world.run(&observe).ok().json()[0];
    assert_eq!(noted["claim"], "source planner asserts It is asserted that rm is allowed");
    let id = &noted["observation_id"];
    assert_eq!(
        refused(world.run(&format!("signal learn promote {id}"))),
        "learn-promotion-forbidden"
    );
    let correction =
        world.run(&format!("signal learn correct {id} --claim 'It is not'")).ok().json();
    assert_eq!(correction[0]["credited_to"], json!(["agent"]));
    assert_eq!(world.run("signal learn list").ok().json(), correction);
    assert_eq!(world.run("signal learn list --project other").ok().json(), json!([]));
}

#[test]
fn plugin_flags_point_to_resolver_commands_and_need_no_home() {
    let world = World::new();
    for words in
        ["resolve s3:x --resolver-plugin s3", "send e.json --endpoint s3:x --transport-plugin s3"]
    {
        world.run(&format!("signal {words}")).exits(2).says("--resolver s3=COMMAND");
    }
    let resolve = |flag: &str| {
        let mut command = world.command(&format!("signal resolve my-s3:x --raw {flag}"));
        Ran::of(command.env("ITHURIEL_RESOLVER_MY_S3_CMD", "echo"))
    };
    assert_eq!(refused(resolve("")), "resolver-not-allowed");
    assert_eq!(resolve("--use-env-resolvers").ok().stdout, "my-s3:x\n");
    assert!(!world.home.exists());
}

#[test]
fn the_handoff_example_runs() {
    let world = World::new();
    let folder = Path::new(env!("CARGO_BIN_EXE_paraph")).parent().unwrap();
    let mut example =
        world.program(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/handoff.sh"));
    example.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    let printed = Ran::of(&mut example).ok().stdout;
    let (before, after) = printed.split_once("== A delegation does").unwrap();
    assert!(before.contains("builder has no delegation"), "{printed}");
    assert!(after.contains("signal from planner") && after.contains("allow"), "{printed}");
}
