//! A whole agent under the hub. A script stands in for it.

use super::toolchains::guarded_remote;
use super::*;
use crate::world::eventually;

#[test]
fn the_socket_signs_only_as_that_agent_for_that_mission() {
    let world = World::new();
    let [mission, other] =
        ["one", "two"].map(|goal| world.run(&format!("mission create {goal} --json")).ok().entry());
    for mission in [mission, other] {
        world.run(&format!("mission start {mission}")).ok();
    }
    let foreign = world.run("act --json read:./other").ok().entry();
    let inside =
        |words: &str| script(&world, &format!("--mission {mission}"), &format!("paraph {words}"));
    let entry = inside("act --json read:./file").ok().entry();
    let logged = &world.log()[entry as usize];
    assert_eq!((&logged["identity"], &logged["mission"]), (&"agent".into(), &mission.into()));
    inside(
        "report $(paraph act --json read:./a | grep -o '\"entry\":[0-9]*' | cut -d: -f2) --exit 0",
    )
    .ok();

    inside("act --as owner read:./file").exits(1).says("only agent can sign");
    for words in [
        format!("act --mission {other} read:./file"),
        format!("report {foreign} --exit 0"),
        format!("receipt {foreign}"),
        "mission create mine".into(),
        "delegate --to agent".into(),
        "id freeze hub".into(),
        "log".into(),
    ] {
        inside(&words).exits(3).says("do this outside");
    }
    world.run("audit").ok();
}

#[test]
fn hooks_work_inside_with_no_key_and_leave_a_run_to_the_hub() {
    let world = World::new();
    let mission = world.run("mission create work --json").ok().entry();
    world.run(&format!("mission start {mission}")).ok();
    let hook = |event: &str, command: &str| {
        let call = serde_json::json!({
            "hook_event_name": event, "session_id": "s", "tool_use_id": command, "cwd": world.app,
            "tool_name": "Bash", "tool_input": {"command": command}, "tool_response": {"stdout": "hi"},
        });
        format!(
            "echo '{call}' | paraph hook claude-code --home {} --wait 0s\n",
            world.home.display()
        )
    };
    for options in [String::new(), format!("--mission {mission}")] {
        let calls = hook("PreToolUse", "echo hi")
            + &hook("PostToolUse", "echo hi")
            + &hook("PreToolUse", "paraph run -- git push");
        let ran = script(&world, &options, &calls).ok();
        assert!(!ran.stdout.contains("deny") && ran.stderr.is_empty(), "{ran:#?}");
        script(&world, &options, &hook("PreToolUse", "git push")).says("is pending");
    }
    let calls: Vec<_> = world.log().into_iter().filter(|entry| entry["tool"] == "Bash").collect();
    assert_eq!(calls.last().unwrap()["mission"], mission);
    assert_eq!(outcome(&world, calls[0]["entry"].as_u64().unwrap())["exit"], 0);
}

#[test]
fn the_hook_that_connect_registers_works_inside() {
    let world = World::new();
    world.run("connect claude-code").ok();
    let settings = fs::read(world.user.join(".claude/settings.json")).unwrap();
    let settings: serde_json::Value = serde_json::from_slice(&settings).unwrap();
    let hook = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap();
    let call = r#"{"cwd": "/tmp", "tool_name": "Bash", "tool_input": {"command": "echo hi"}}"#;
    assert_eq!(script(&world, "", &format!("echo '{call}' | {hook}")).ok().stdout, "");
    assert!(world.log().iter().any(|it| it["tool"] == "Bash" && it["decision"] == "allow"));
}

#[test]
fn an_approval_that_is_asked_for_inside_lets_that_one_file_be_made() {
    let world = World::new();
    world.write(
        "script.sh",
        "paraph act --wait 1m create:./.envrc; echo x > .envrc; ! touch .mcp.json",
    );
    approved(&world, world.spawn("run -- sh -e script.sh")).ok();
    assert!(world.app.join(".envrc").exists() && !world.app.join(".mcp.json").exists());
}

#[test]
fn a_run_from_inside_is_carried_out_outside_under_its_own_grant() {
    let world = project();
    let _server = guarded_remote(&world);
    let work = "echo piped | paraph run -- cat; paraph run -- sh -c 'exit 5' || echo $?
        paraph run -- cat ~/.ssh/id || echo $?
        paraph run -- git push -q origin main; ! cat ~/.git-credentials && ! env | grep sesame";
    world.write("script.sh", work);
    let ran = approved(&world, world.spawn("run -- sh -e script.sh")).ok();
    assert_eq!(ran.stdout, "piped\n5\n126\n");
    shell(&world, "git -C ../../remote.git log main").ok().says("first");
    world.run("audit").ok().says("4 signed by a hub");
}

#[test]
fn a_run_from_inside_ends_with_the_run_around_it() {
    let (world, time) = (World::new(), long_sleep());
    let work =
        format!("mkfifo up; paraph run -- sh -c 'echo > up; exec sleep {time}' & read _ < up");
    script(&world, "", &work).ok();
    eventually(|| (!is_running(&time)).then_some(()));
    world.write("script.sh", "paraph run -- sh script.sh");
    world.run("run -- sh script.sh").exits(126).says("deep inside itself");
}

#[test]
fn a_host_gets_its_own_folder_and_key_but_not_its_hook_settings() {
    let world = World::new();
    let host = "#!/bin/sh\necho $ANTHROPIC_API_KEY$OPENAI_API_KEY > ~/.claude/state && ! echo x > ~/.claude/settings.json";
    executable(world.user.join(".local/bin/claude"), host);
    shell(&world, "mkdir ~/.claude; echo {} > ~/.claude/settings.json").ok();
    let path = format!("{}/.local/bin:/usr/bin:/bin", world.user.display());
    let keys = [("ANTHROPIC_API_KEY", "own"), ("OPENAI_API_KEY", "other")];
    let waiting = world.command("run -- claude").env("PATH", path).envs(keys).spawn().unwrap();
    world.run(&format!("show {}", world.hold())).says("net:api.anthropic.com:443");
    approved(&world, waiting).ok();
    assert_eq!(shell(&world, "cat ~/.claude/state ~/.claude/settings.json").stdout, "own\n{}\n");
}
