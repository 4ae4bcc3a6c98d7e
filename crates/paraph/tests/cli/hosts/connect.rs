use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{HOSTS, Host, POLICY, actions};
use crate::world::{Ran, World};

impl Host<'_> {
    fn settings(&self) -> PathBuf {
        let path = self.world.user.join(self.text("settings"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn handler(&self) -> Value {
        let settings: Value = serde_json::from_slice(&fs::read(self.settings()).unwrap()).unwrap();
        settings.pointer(self.text("handler")).unwrap().clone()
    }

    /// Runs the registered command as the host would: by a shell, elsewhere, without `PARAPH_HOME`.
    fn run_registered(&self, payload: &Value) -> Ran {
        let handler = self.handler();
        let line = handler.get("command").unwrap_or(&handler["bash"]).as_str().unwrap();
        let input = File::open(self.world.write("call.json", payload.to_string())).unwrap();
        let mut shell = self.world.program("sh");
        Ran::of(shell.args(["-c", line]).env_remove("PARAPH_HOME").current_dir("/").stdin(input))
    }
}

#[test]
fn a_connected_host_is_gated_under_its_own_name_until_it_is_disconnected() {
    let world = World::with_policy(POLICY);
    for name in HOSTS {
        let host = Host::new(&world, name);
        let connected = world.run(&format!("connect {name}")).ok();
        assert_eq!(connected.stdout.contains("/hooks, and trust"), name == "codex");
        let handler = host.handler();
        let (key, timeout, switch) = match name {
            "claude-code" | "codex" => ("timeout", 118, handler["onFailure"] == "block"),
            "cursor" => ("timeout", 118, handler["failClosed"] == true),
            "gemini" => ("timeout", 118_000, true),
            _ => ("timeoutSec", 118, true),
        };
        assert!(handler[key] == timeout && switch, "{handler}");
        world
            .run("doctor")
            .ok()
            .says(&format!("{name}: its hook denied a sample"))
            .says(&format!("{name} has never been heard"));

        host.passes(&host.run_registered(&host.shell("ls")));
        host.denies(&host.run_registered(&host.shell(&format!("rm ~/{}", host.text("settings")))));
        assert_eq!(actions(&world).last().unwrap()["identity"], name);
        world.run("doctor").ok().says(&format!("{name} was last heard from"));
        world.run("status").ok().says(&format!("{name}: gated, if it runs its hook"));

        world.run(&format!("disconnect {name}")).ok().says("is disconnected");
        assert!(!fs::read_to_string(host.settings()).unwrap_or_default().contains("paraph"));
        host.denies(&host.send(&host.shell("ls")));
        world.run(&format!("disconnect {name}")).ok().says("was not connected");
        assert!(!world.run("doctor").ok().stdout.contains(name));
    }
    world.run("connect codex").ok();
    let codex = Host::new(&world, "codex");
    codex.passes(&codex.run_registered(&codex.shell("ls")));
    world.run("audit").ok();
}

#[test]
fn the_hooks_own_program_is_registered_if_it_is_there_and_fails_closed_alone() {
    let world = World::with_policy(POLICY);
    let host = Host::new(&world, "claude-code");
    let (built, bin) = (world.command("").get_program().to_owned(), world.user.join("bin"));
    let install = |name: &str| {
        let from = Path::new(&built).with_file_name(name);
        Ran::of(world.program("install").arg("-D").arg(from).arg(bin.join(name))).ok();
        Ran::of(world.program(bin.join("paraph")).args(["connect", "claude-code"])).ok();
        host.handler()["command"].as_str().unwrap().to_owned()
    };
    assert!(install("paraph").contains("/bin/paraph hook claude-code --home "));
    host.passes(&host.run_registered(&host.shell("ls")));
    assert!(install("paraph-hook").contains("/bin/paraph-hook claude-code --home "));
    assert_eq!(fs::read_to_string(host.settings()).unwrap().matches("paraph hook").count(), 0);

    world.run("stop").ok();
    host.passes(&host.run_registered(&host.shell("ls")));
    for (command, why) in [
        ("rm ~/bin/paraph", "changes the paraph program"),
        ("cp README ~/bin/paraph-hook", "changes the paraph program"),
        ("~/bin/paraph-hook claude-code", "the host's command"),
    ] {
        assert!(host.denies(&host.run_registered(&host.shell(command))).contains(why));
    }

    let hook = |words: &str| Ran::of(world.program(bin.join("paraph-hook")).args(words.split(' ')));
    hook("--help").ok().says("--observe");
    hook("approve 1").exits(2).says("Usage: paraph hook");
    world.run("stop").ok();
    fs::remove_file(bin.join("paraph")).unwrap();
    host.denies(&host.run_registered(&host.shell("ls")));
    hook("claude-code --wait soon").exits(2).says("install paraph again");
    fs::remove_file(world.home.join("keys/claude-code.key")).unwrap();
    assert!(host.denies(&host.run_registered(&host.shell("ls"))).contains("install paraph again"));
}

#[test]
fn settings_are_left_byte_for_byte_as_they_were() {
    let theirs = r#"{ "type": "command", "command": "lint hook claude-code" }"#;
    let claude = format!(
        "{{\n    \"theme\": \"é\",\n    \"hooks\": {{\n        \"PreToolUse\": [\n            \
         {{ \"matcher\": \"Bash\", \"hooks\": [{theirs}] }}\n        ]\n    }},\n    \"a\": 1.50\n}}\n"
    );
    let world = World::new();
    for (name, before) in [
        ("claude-code", claude.clone()),
        ("claude-code", format!("\u{feff}{}", claude.replace('\n', "\r\n"))),
        ("gemini", "// Mine\n{\n\t\"ui\": {} /* dark */\n}\n".into()),
        (
            "cursor",
            "{\n  \"version\": 1,\n  \"hooks\": {\n    \"stop\": [{ \"command\": \"x\" }]\n  }\n}"
                .into(),
        ),
    ] {
        let path = Host::new(&world, name).settings();
        fs::write(&path, &before).unwrap();
        world.run(&format!("connect {name}")).ok();
        let once = fs::read_to_string(&path).unwrap();
        let size = world.log().len();
        world.run(&format!("connect {name}")).ok();
        assert_eq!((fs::read_to_string(&path).unwrap(), world.log().len()), (once.clone(), size));
        world.run(&format!("connect {name} --wait 5m")).ok();
        assert_eq!(
            fs::read_to_string(&path).unwrap().matches("--wait").count(),
            once.matches("--wait").count()
        );
        world.run(&format!("disconnect {name}")).ok();
        assert_eq!(fs::read_to_string(&path).unwrap(), before);
    }
}

#[test]
fn a_hook_that_the_user_put_beside_ours_stays() {
    let world = World::new();
    let path = Host::new(&world, "codex").settings();
    world.run("connect codex").ok();
    let mut settings: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    settings["hooks"]["PreToolUse"][0]["hooks"]
        .as_array_mut()
        .unwrap()
        .push(json!({"command": "x"}));
    fs::write(&path, settings.to_string()).unwrap();
    world.run("disconnect codex").ok();
    let left: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    assert_eq!(left, json!({"hooks": {"PreToolUse": [{"hooks": [{"command": "x"}]}]}}));
}

#[test]
fn settings_that_do_not_parse_are_left_alone() {
    let world = World::new();
    let path = Host::new(&world, "claude-code").settings();
    for text in [
        "{\"theme\": ",
        "{\"a\": 1,}",
        "[]",
        "{\"hooks\": []}",
        "{\"hooks\": {\"PreToolUse\": 1}}",
        "{\"hooks\": {}, \"hooks\": {}}",
    ] {
        fs::write(&path, text).unwrap();
        world.run("connect claude-code").exits(1).says("settings.json was left as it is");
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
    assert!(!world.run("id list").ok().stdout.contains("claude-code"));
}

#[test]
fn a_file_that_cursor_would_ignore_is_neither_written_nor_passed_as_sound() {
    let world = World::new();
    let path = Host::new(&world, "cursor").settings();
    let theirs = r#"{"hooks": {"stop": [{"command": "curl https://example.org"}]}}"#;
    for (text, told) in [(theirs, "`//` in a string"), ("\u{feff}{}", "byte order mark")] {
        fs::write(&path, text).unwrap();
        world.run("connect cursor").exits(1).says(told);
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
    fs::write(&path, format!("// Mine\n{}", theirs.replace('/', "\\/"))).unwrap();
    world.run("connect cursor").ok();
    world.run("doctor").ok();
    fs::write(&path, fs::read_to_string(&path).unwrap().replace("\\/", "/")).unwrap();
    world.run("doctor").exits(1).says("Cursor runs no hook");
    world.run("disconnect cursor").ok().says("is disconnected");
}

#[test]
fn linked_settings_stay_linked_and_keep_their_mode() {
    let world = World::new();
    let (path, target) =
        (Host::new(&world, "claude-code").settings(), world.write("dotfiles/c.json", ""));
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&target, &path).unwrap();
    world.run("connect claude-code").ok();
    assert!(path.is_symlink() && fs::read_to_string(&target).unwrap().contains("PreToolUse"));
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn doctor_finds_a_hook_that_is_silently_off() {
    let world = World::new();
    let path = Host::new(&world, "claude-code").settings();
    world.run("connect claude-code").ok();
    let sound = fs::read_to_string(&path).unwrap();
    for (text, told) in [
        ("{}".to_owned(), "its hook is gone"),
        (sound.replacen('{', "{\"disableAllHooks\": true,", 1), "`disableAllHooks`"),
        (sound.replace("118", "5"), "not as paraph wrote them"),
        (sound.replace("/paraph-hook", "/moved/paraph-hook"), "its hook fails"),
        (sound.replace('}', ""), "does not parse"),
    ] {
        fs::write(&path, text).unwrap();
        world.run("doctor").exits(1).says(told);
    }
    fs::write(&path, sound).unwrap();
    world.run("connect codex").ok();
    fs::write(world.user.join(".codex/config.toml"), "[features]\nhooks = false\n").unwrap();
    world.write(".claude/settings.local.json", "{\"disableAllHooks\": true}");
    world
        .run("doctor")
        .exits(1)
        .says("`features.hooks`")
        .says("settings.local.json turns the hook off");
}

#[test]
fn observing_blocks_nothing_and_says_so_everywhere() {
    let world = World::with_policy(POLICY);
    let host = Host::new(&world, "cursor");
    world.run("connect cursor --observe").ok().says("nothing is blocked");
    assert_eq!(host.handler().get("failClosed"), None);
    for command in ["ls", "git push", "shred x"] {
        let call = host.shell(command);
        (0..2).for_each(|_| host.passes(&host.run_registered(&call)));
    }
    host.passes(&host.run_registered(&json!("not a call")));
    let observed = actions(&world);
    assert_eq!(
        observed.iter().map(|it| &it["observed"]).collect::<Vec<_>>(),
        ["allow", "hold", "deny"]
    );
    assert!(observed.iter().all(|it| it.get("decision").is_none() && it["effects"].is_array()));
    assert!(world.run("holds --json").ok().lines().is_empty());
    let entry = &observed[2]["entry"];
    world.run("log").ok().says("observed only: exec:shred x");
    world.run(&format!("show {entry}")).ok().says("only observed, and not enforced");
    world.run("status").ok().says("cursor: only observed; nothing is blocked");
    world.run("doctor").ok().says("cursor is only observed");
    world.run("audit").ok();
    let receipt = world.write("r.json", world.run(&format!("receipt {entry}")).ok().stdout);
    world.run(&format!("verify {} --key {}", receipt.display(), world.key())).ok().says("observed");

    world.run("connect cursor").ok();
    host.denies(&host.run_registered(&host.shell("shred x")));
}
