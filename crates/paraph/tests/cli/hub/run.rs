//! Deciding a command, passing its streams and signals through, and recording it.

use paraph::Content;
use serde_json::json;

use super::*;
use crate::daemon::signal;
use crate::world::eventually;

#[test]
fn streams_and_status_pass_through_and_the_outcome_has_their_digests() {
    let world = World::new();
    world.run("init").ok();
    let input = "naïve\r\n".repeat(400_000);
    let ran = world.run_with("run -- sh -c 'cat; echo oh >&2; exit 7'", &input).exits(7);
    assert!(ran.stdout == input && ran.stderr == "oh\n");
    let outcome = outcome(&world, newest_run(&world));
    assert_eq!(outcome["exit"], 7);
    assert_eq!(outcome["input"], json!(Content::of(input.as_bytes())));
    assert_eq!(outcome["output"], outcome["input"]);
    assert_eq!(outcome["stderr"], json!(Content::of(b"oh\n")));
    assert!(outcome["enforced"]["landlock"].as_u64() > Some(0));
    assert!(outcome["enforced"]["write"].as_array().unwrap().contains(&json!(world.app)));
    world.run("audit").ok().says("1 signed by a hub");
}

#[test]
fn a_command_takes_only_the_input_that_it_reads_and_a_closed_pipe_ends_it() {
    let world = World::new();
    let paraph = program().display().to_string();
    let both = format!("{{ {paraph} run -- dd bs=1 count=2 status=none; echo -; cat; }}");
    let ran = shell(&world, &format!("printf abcd > in; {both} < in; cat in | {both}")).ok();
    assert_eq!(ran.stdout, "ab-\ncdab-\ncd");
    assert_eq!(shell(&world, &format!("{paraph} run -- yes | head -1")).ok().stdout, "y\n");
    assert_eq!(outcome(&world, newest_run(&world))["exit"], 141);
    let mixed = "for n in 1 2 3; do echo $n; echo e >&2; done";
    let ran = shell(&world, &format!("{paraph} run -- sh -c '{mixed}' 2>&1")).ok();
    assert_eq!(ran.stdout, "1\ne\n2\ne\n3\ne\n");
}

#[test]
fn signals_pass_through() {
    let world = World::new();
    for (name, trap, status) in
        [("TERM", "trap 'exit 9' TERM;", 9), ("INT", "", 130), ("HUP", "", 129)]
    {
        let mut run =
            world.spawn(&format!(r#"run -- sh -c "{trap} echo up; while :; do sleep 0.1; done""#));
        assert_eq!(first_line(&mut run), "up");
        signal(&world, name, run.id().into());
        Ran::wait(run).exits(status);
        assert_eq!(outcome(&world, newest_run(&world))["exit"], status);
    }
}

#[test]
fn what_is_denied_held_or_rejected_never_starts() {
    let rules =
        "[[rule]]\ndeny = ['exec:mkdir']\nwhy = 'Not here'\n[[rule]]\nhold = ['exec:touch']";
    let world = World::with_policy(&format!("{}{rules}", paraph::STARTER_POLICY));
    world.run("run -- mkdir made").exits(126).says("Not here");
    let held = world.run("run --json --wait 0s -- touch made").exits(126).says("paraph approve");
    let result: Value = serde_json::from_str(held.stderr.lines().last().unwrap()).unwrap();
    assert_eq!((&result["decision"], &result["entry"]), (&json!("hold"), &json!(world.hold())));
    world.run(&format!("reject {} --yes", world.hold())).ok();
    let waiting = world.spawn("run -- touch made");
    world.run(&format!("reject {} --yes", world.hold())).ok();
    Ran::wait(waiting).exits(126).says("rejected by owner");
    assert!(!world.app.join("made").exists());
    world.run("run -- no-such-program").exits(127).says("not found");
    world.run("run 'ls -la'").exits(127).says("paraph run -- sh -c 'ls -la'");
    world.run("run --toolchain nope -- true").exits(125).says("paraph hub toolchains");
}

#[test]
fn an_approved_push_runs_once() {
    let world = project();
    shell(&world, "git init -q --bare remote.git && git remote add origin remote.git").ok();
    let waiting = world.spawn("run -- git push origin main");
    let hold = world.hold();
    shell(&world, "git -C remote.git rev-parse --verify -q main").exits(1);
    approved(&world, waiting).ok();
    shell(&world, "git -C remote.git log main").ok().says("first");
    assert_eq!(outcome(&world, hold)["exit"], 0);
    world.run("run --wait 0s -- git push origin main").exits(126);
    // An approval that came after the command gave up is there for the next.
    world.run(&format!("approve {} --yes", world.hold())).ok();
    world.run("run --wait 0s -- git push origin main").ok();
    world.run("audit").ok();
}

#[test]
fn an_approval_opens_the_files_that_it_showed() {
    let rule = "[[rule]]\nhold = ['write:~/note', 'read:~/note']";
    let world = World::with_policy(&(paraph::STARTER_POLICY.to_owned() + rule));
    world.write(".env", "secret");
    world.write("other/.env", "other");
    script(&world, "", "cat .env").exits(1).says("held by rule").says("--with 'read:");
    world.write("script.sh", "cat .env && ! cat other/.env && ! touch .env");
    let ran = approved(&world, world.spawn("run --with read:./.env -- sh -e script.sh")).ok();
    assert_eq!(ran.stdout, "secret");
    approved(&world, world.spawn("run -- sh -c 'echo new > .envrc; echo note > ~/note'")).ok();
    assert_eq!(shell(&world, "cat .envrc ~/note").ok().stdout, "new\nnote\n");
}

#[test]
fn limits_kill_the_whole_tree() {
    for setting in Setting::ALL {
        let (world, time) = (World::new(), long_sleep());
        let strays = format!("setsid sleep {time} & (sleep {time} &)");
        setting.script(&world, "", &strays).ok();
        setting
            .script(&world, "--timeout 1s", &format!("{strays}; wait"))
            .exits(124)
            .says("time limit");
        let hog = "python3 -c 'import time; held = b\"x\" * 40_000_000; time.sleep(600)'";
        let hogs = format!("{strays}; {hog} & {hog} & {hog} & wait");
        setting.script(&world, "--memory 100M", &hogs).exits(137).says("memory limit");
        assert!(!is_running(&time), "{setting:?}");
    }
}

#[test]
fn revoking_freezing_or_narrowing_kills_what_is_running() {
    let narrower = format!("{}[[rule]]\ndeny = ['read:./data/**']", paraph::STARTER_POLICY);
    for ending in ["revoke", "id freeze agent", "policy apply -"] {
        let (world, time) = (World::new(), long_sleep());
        world.write("data/file", "");
        let id =
            world.run("delegate --to agent --json").ok().json()["id"].as_str().unwrap().to_owned();
        let mut run = world.spawn(&format!("run -- sh -c 'echo up; setsid sleep {time} & wait'"));
        assert_eq!(first_line(&mut run), "up");
        let words = if ending == "revoke" { format!("revoke {id}") } else { ending.to_owned() };
        world.run_with(&words, &narrower).ok();
        Ran::wait(run).exits(137).says("killed");
        assert!(!is_running(&time));
        assert_eq!(outcome(&world, newest_run(&world))["exit"], 137);
    }
}

#[test]
fn a_wider_policy_or_a_new_kernel_leaves_a_run_alone() {
    let world = World::new();
    let mut run = world.spawn("run -- sh -c 'echo up; sleep 2'");
    assert_eq!(first_line(&mut run), "up");
    world
        .run_with(
            "policy apply -",
            format!("{}[[rule]]\nallow = ['net:a.test']", paraph::STARTER_POLICY),
        )
        .ok();
    world.run("stop").ok();
    Ran::wait(run).ok();
}

#[test]
fn a_hub_that_dies_takes_its_command_along_and_the_outcome_is_unknown() {
    for setting in Setting::ALL {
        let (world, time) = (World::new(), long_sleep());
        let words = format!("run -- sh -c 'echo up; setsid sleep {time} & wait'");
        let mut run = setting.paraph(&world, &words).spawn().unwrap();
        assert_eq!(first_line(&mut run), "up");
        eventually(|| is_running(&time).then_some(()));
        run.kill().unwrap();
        Ran::wait(run);
        eventually(|| (!is_running(&time)).then_some(()));
        world.run(&format!("show {}", newest_run(&world))).ok().says("unknown");
    }
}

#[test]
fn long_refused_paths_do_not_cost_a_command_its_outcome() {
    let world = World::new();
    let deep = vec!["d".repeat(250); 14].join("/");
    let refused = "for n in $(seq 30); do true > .env.$n || :; done";
    script(&world, "", &format!("mkdir -p {deep}; cd {deep}; {refused}")).ok();
    let listed = &outcome(&world, newest_run(&world))["enforced"]["refused_files"];
    assert_eq!(listed[2], "and 28 more");
}

#[test]
fn output_that_finds_no_room_is_a_failure() {
    let world = World::new();
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    Ran::of(world.command("run -- echo hi").stdout(full)).exits(125).says("No space left");
}

#[test]
fn a_hint_keeps_a_files_name_one_word() {
    let (world, name) = (World::new(), r".env.it's;echo\';#");
    world.write("name", name);
    let said = script(&world, "", r#"exec 2> /dev/null; touch "$(cat name)""#).exits(1).stderr;
    let word = said.split_once("--with ").unwrap().1.split_once("; to allow").unwrap().0;
    assert_eq!(shlex::split(word).unwrap(), [format!("create:{}", world.app.join(name).display())]);
}

#[test]
fn to_do_as_a_hint_says_opens_the_path() {
    let world = outside_tmp();
    shell(&world, "mkdir -p ~/'my things/old'; touch ~/'my things/old/file'").ok();
    let things = world.user.join("my things");
    for (work, wanted) in [
        ("ls ~/'my things/old'", "read:#/old/**"),
        ("echo > ~/'my things/note'", "create:#/note"),
        ("touch ~/'my things/a note'", "create:#/a note"),
        ("mkdir ~/'my things/new' || touch ~/'my things/new/file'", "write:#/new/**"),
    ] {
        let wanted = format!("--with '{}'", wanted.replace('#', things.to_str().unwrap()));
        script(&world, "", work).says(&wanted);
        approved(&world, world.spawn(&format!("run {wanted} -- sh -e script.sh"))).ok();
    }
}
