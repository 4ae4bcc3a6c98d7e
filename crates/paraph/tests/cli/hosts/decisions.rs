use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::thread;

use serde_json::json;

use super::{HOSTS, Host, POLICY, actions, is_stored, with};
use crate::world::{Ran, World, eventually};

fn each_host(test: impl Fn(&World, &Host)) {
    for name in HOSTS {
        let world = World::with_policy(POLICY);
        test(&world, &Host::new(&world, name));
    }
}

#[test]
fn an_allowed_call_meets_no_objection_and_its_outcome_is_recorded() {
    each_host(|world, host| {
        for how in ["succeeded", "failed"] {
            let call = host.shell("cargo test");
            host.passes(&host.send(&call));
            let show = || {
                world.run(&format!("show {} --json", actions(world).pop().unwrap()["entry"])).json()
            };
            assert_eq!(show()["stage"], "unknown");
            host.send(&host.after(&call, how, "all done")).ok();
            // Codex does not tell a hook a command's exit status.
            let stage = if host.name == "codex" { "unknown" } else { how };
            assert_eq!(show()["stage"], stage, "{}", host.name);
        }
        assert!(!is_stored(&world.home, "dev@example.org"));
        world.run("audit").ok();
    });
}

#[test]
fn a_denied_call_is_told_why() {
    each_host(|world, host| {
        let reason = host.denies(&host.send(&host.shell("ls && shred notes")));
        assert!(
            reason.contains("exec:shred notes") && reason.contains("Cannot be undone"),
            "{reason}"
        );
        assert_eq!(actions(world)[0]["decision"], "deny");
    });
}

#[test]
fn a_held_call_is_denied_for_now_and_its_retry_spends_the_approval_once() {
    each_host(|world, host| {
        for _ in 0..2 {
            let reason = host.denies(&host.send(&host.shell("git push")));
            assert!(
                reason.contains("Leaves this machine")
                    && reason.contains("A person has been asked")
            );
            assert!(!reason.contains("approve"), "{reason}");
        }
        assert_eq!(actions(world).len(), 1, "the retry joins the hold");
        world.run(&format!("approve {} --yes", world.hold())).ok();
        host.passes(&host.send(&host.shell("git push")));
        host.denies(&host.send(&host.shell("git push")));
    });
}

#[test]
fn a_waiting_hook_obeys_the_approver() {
    each_host(|world, host| {
        let answered = |answer: &str| {
            let (words, call) = (format!("hook {} --wait 60s", host.name), host.shell("git push"));
            thread::scope(|scope| {
                let hook = scope.spawn(|| world.run_with(&words, call.to_string()));
                world.run(&format!("{answer} {} --yes --note 'Not today'", world.hold())).ok();
                hook.join().unwrap()
            })
        };
        host.passes(&answered("approve"));
        assert!(host.denies(&answered("reject")).contains("rejected by owner: Not today"));
    });
}

#[test]
fn a_hook_that_nobody_answers_denies_and_has_told_the_desktop() {
    let world = World::with_policy(POLICY);
    let host = Host::new(&world, "gemini");
    for notifier in ["notify-send", "osascript"] {
        let script =
            world.write(&format!("bin/{notifier}"), "#!/bin/sh\necho \"$@\" >> \"$HOME/told\"\n");
        fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let input =
        world.write("call.json", host.shell("ls && migrate --password hunter2").to_string());
    let mut hook = world.command("hook gemini --wait 1s");
    hook.env("PATH", world.app.join("bin")).stdin(fs::File::open(input).unwrap());
    assert!(host.denies(&Ran::of(&mut hook)).contains("pending"));
    let told = eventually(|| {
        fs::read_to_string(world.user.join("told")).ok().filter(|it| it.ends_with('\n'))
    });
    assert!(told.contains(&format!("paraph approve {}", world.hold())), "{told}");
    assert!(told.contains("migrate --password") && !told.contains("hunter2"), "{told}");
}

#[test]
fn every_fault_is_a_denial_that_says_what_to_do() {
    each_host(|world, host| {
        let whole = host.shell("ls").to_string();
        let deep = (0..100).fold(json!(1), |inner, _| json!([inner]));
        let inputs = [
            String::new(),
            whole[..whole.len() / 2].to_owned(),
            "[]".to_owned(),
            whole.replacen('{', r#"{"cwd": "/","#, 1),
            host.tool("mcp__notes__add", json!({"text": deep})).to_string(),
            host.tool("Bash", json!({"command": 7})).to_string(),
            with(&host.shell("ls"), &json!({"hook_event_name": "BeforeNewTool"})).to_string(),
        ];
        for input in inputs {
            let ran = world.run_with(&format!("hook {}", host.name), input).exits(2);
            assert!(host.denies(&ran).contains("paraph doctor"));
        }
        world.run("stop").ok();
        fs::write(world.home.join("log.db"), "not a database").unwrap();
        assert!(host.denies(&host.send(&host.shell("ls")).exits(2)).contains("did not start"));
    });
}

#[test]
fn large_input_is_recorded_by_digest_and_too_large_is_denied() {
    let world = World::with_policy(POLICY);
    let host = Host::new(&world, "claude-code");
    let write = |size| {
        let call = host.tool("Write", json!({"file_path": "big", "content": "@"})).to_string();
        world.run_with("hook claude-code", call.replace('@', &"x".repeat(size)))
    };
    host.passes(&write((64 << 20) - 1000));
    assert_eq!(actions(&world)[0]["args"]["content"]["size"], (64 << 20) - 1000);
    assert!(host.denies(&write(64 << 20)).contains("64 MiB"));
}

#[test]
fn a_call_that_has_run_is_never_said_to_be_denied() {
    each_host(|world, host| {
        let after = host.after(&host.shell("ls"), "succeeded", "a").to_string();
        let hook = format!("hook {} --wait 0s", host.name);
        // As if it were cut off at the limit.
        let ran = world.run_with(&hook, after.strip_suffix('}').unwrap());
        assert_eq!(ran.status, 1, "{ran:#?}");
        assert!(ran.stderr.contains("did not record") && !ran.stdout.contains("deny"), "{ran:#?}");
        let before = host.shell("ls").to_string();
        host.denies(&world.run_with(&hook, before.strip_suffix('}').unwrap()));
    });
}

#[test]
fn half_a_character_is_read_as_the_host_would_write_it() {
    let world = &World::with_policy(POLICY);
    let host = Host::new(world, "claude-code");
    let call = host.shell("echo CUT").to_string();
    let call = call.replace("CUT", r"\ud83d\ude00\ud83d-\ude00 '\\ud83d'");
    host.passes(&world.run_with("hook claude-code --wait 0s", call));
    let log = serde_json::to_string(&actions(world)).unwrap();
    assert!(log.contains("😀\u{fffd}-\u{fffd}") && log.contains("ud83d"), "{log}");
}

#[test]
fn a_call_that_arrives_twice_is_one_entry() {
    each_host(|world, host| {
        let (allowed, denied, held) =
            (host.shell("ls"), host.shell("shred x"), host.shell("git push"));
        for _ in 0..2 {
            host.passes(&host.send(&allowed));
            host.denies(&host.send(&denied));
            host.denies(&host.send(&held));
        }
        assert_eq!(actions(world).len(), 3, "{}", host.name);
        world.run(&format!("approve {} --yes", world.hold())).ok();
        (0..2).for_each(|_| host.passes(&host.send(&held)));
        (0..2).for_each(|_| drop(host.send(&host.after(&held, "succeeded", "")).ok()));
        assert_eq!(world.log().iter().filter(|entry| entry["op"] == "report").count(), 1);
        assert!(
            !world.log().iter().any(|entry| entry["op"] == "report" && entry["decision"] == "deny")
        );
        // Once it has run, its approval is spent, whatever id the next call has.
        host.denies(&host.send(&held));
    });
}

#[test]
fn a_short_command_that_expands_past_a_requests_limit_is_denied_with_the_way_out() {
    let world = World::with_policy(POLICY);
    let host = Host::new(&world, "claude-code");
    let words = format!("{{1..180}}{}", "x".repeat(900));
    let ran = host.send(&host.shell(&format!("for n in 1 2 3 4 5 6 7; do echo $n {words}; done")));
    assert!(host.denies(&ran).contains("the limit is 1 MiB; ask for less at once"));
}

#[test]
fn cursor_is_answered_in_its_own_form_through_claude_codes_settings_too() {
    let world = World::with_policy(POLICY);
    world.run("connect cursor").ok();
    world.run("connect claude-code").ok();
    let cursor = Host::new(&world, "cursor");
    let call = cursor.shell("ls");
    cursor.passes(&cursor.send(&call));
    cursor.passes(&world.run_with("hook claude-code", format!("\u{feff}{call}\r\n")));
    let older = |command| {
        let fields = json!({"hook_event_name": "beforeShellExecution", "command": command});
        with(
            &with(&call, &fields),
            &json!({"tool_name": null, "tool_input": null, "tool_use_id": null}),
        )
    };
    cursor.passes(&cursor.send(&older("ls")));
    assert_eq!(actions(&world).iter().map(|it| &it["identity"]).collect::<Vec<_>>(), ["cursor"]);
    cursor.denies(&cursor.send(&older("shred x")));

    world.run("disconnect cursor").ok();
    cursor.passes(&world.run_with("hook claude-code", cursor.shell("ls").to_string()));
    assert_eq!(actions(&world).last().unwrap()["identity"], "claude-code");
}

#[test]
fn hooks_that_start_at_once_share_one_kernel_and_one_mission() {
    let world = World::with_policy(POLICY);
    world.run("stop").ok();
    let host = Host::new(&world, "claude-code");
    thread::scope(|scope| {
        for n in 0..32 {
            let host = &host;
            scope.spawn(move || host.passes(&host.send(&host.shell(&format!("echo {n}")))));
        }
    });
    let log = world.log();
    assert_eq!(actions(&world).len(), 32);
    assert_eq!(log.iter().filter(|entry| entry["op"] == "create_mission").count(), 1);
    world.run("audit").ok();
}

#[test]
fn a_conversation_keeps_the_workspace_that_it_began_in() {
    let world = World::with_policy(POLICY);
    let host = Host::new(&world, "claude-code");
    let other = world.user.join("other");
    fs::create_dir(&other).unwrap();
    let elsewhere =
        |session| with(&host.shell("touch x"), &json!({"cwd": other, "session_id": session}));
    host.passes(&host.send(&host.shell("touch x")));
    host.denies(&host.send(&elsewhere("s1")));
    fs::remove_dir_all(world.home.join("conversations")).unwrap();
    host.denies(&host.send(&elsewhere("s1")));
    host.passes(&host.send(&elsewhere("s2")));
    let missions: Vec<_> =
        actions(&world).iter().map(|it| it["mission"].as_u64().unwrap()).collect();
    assert!(missions[0] == missions[2] && missions[0] != missions[3], "{missions:?}");

    world.run(&format!("mission cancel {}", missions[0])).ok();
    assert!(host.denies(&host.send(&host.shell("ls"))).contains("cancelled"));
}

#[test]
fn an_approval_binds_a_secret_that_is_stored_nowhere() {
    each_host(|world, host| {
        let command = |secret| host.shell(&format!("DB_PASSWORD={secret} ./migrate"));
        assert!(!host.denies(&host.send(&command("hunter2"))).contains("hunter2"));
        let hold = world.hold();
        world.run(&format!("approve {hold} --yes")).ok();
        host.denies(&host.send(&command("hunter3")));
        let call = command("hunter2");
        host.passes(&host.send(&call));
        host.send(&host.after(&call, "failed", "hunter2 was refused")).ok();
        assert!(!world.run(&format!("receipt {hold}")).ok().stdout.contains("hunter"));
        assert!(!is_stored(&world.home, "hunter"), "{}", host.name);
    });
}

#[test]
fn a_waiver_of_one_rule_leaves_the_other_holding() {
    let world = World::with_policy(POLICY);
    let host = Host::new(&world, "codex");
    host.denies(&host.send(&host.shell("git push")));
    world.run(&format!("approve {} --yes --waive 'exec:git push' --for 1h", world.hold())).ok();
    host.passes(&host.send(&host.shell("git push origin topic")));
    host.denies(&host.send(&host.shell("git push --force")));
}

#[test]
fn a_call_that_another_hook_rewrote_is_recorded_as_that() {
    let world = World::with_policy(POLICY);
    let host = Host::new(&world, "claude-code");
    let call = host.shell("ls");
    host.passes(&host.send(&call));
    let rewritten = with(&call, &json!({"tool_input": {"command": "shred x"}}));
    host.send(&host.after(&rewritten, "succeeded", "")).ok();
    let entry = &actions(&world)[0]["entry"];
    world.run(&format!("show {entry}")).ok().says("other than what was decided: shred x");
}

#[test]
fn the_hook_takes_its_options_in_any_spelling_and_blocks_on_a_wrong_one() {
    let world = World::with_policy(POLICY);
    let host = Host::new(&world, "claude-code");
    let send = |words| world.run_with(words, host.shell("git push").to_string());
    host.denies(&send("hook --wait=0s claude-code --as agent"));
    host.passes(&send("hook claude-code --json --observe"));
    send("hook claude-code --wait soon").exits(2).says("soon");
    send("hook claude-code --wait 0s --as nobody").exits(2).says("no key for nobody");
}

#[test]
fn wide_text_is_cut_between_characters_and_stays_in_the_last_column() {
    let world = World::with_policy(POLICY);
    let host = Host::new(&world, "claude-code");
    for start in ["a", "ab", "文"] {
        let call = host.shell(&format!("git push {start}{}", "分支🎉".repeat(500)));
        assert!(host.denies(&host.send(&call)).contains('…'));
    }
    let table = world.run("holds").ok().stdout;
    let column = table.find("WHAT");
    assert_eq!(table.lines().skip(1).map(|row| row.find('`')).collect::<Vec<_>>(), [column; 3]);
}

#[test]
fn events_that_run_nothing_are_left_alone() {
    let world = World::with_policy(POLICY);
    let host = Host::new(&world, "codex");
    host.passes(&host.send(&json!({"hook_event_name": "SessionStart", "session_id": "s1"})));
    host.passes(&host.send(&host.after(&host.shell("never decided"), "succeeded", "")));
    host.denies(&host.send(&with(&host.shell("shred x"), &json!({"review_only": true}))));
    assert!(actions(&world).is_empty());
}
