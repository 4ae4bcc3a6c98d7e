//! What new users get wrong. Each mistake is harmless, and the message says how to go on.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use crate::world::{Ran, World};

fn mode(path: impl AsRef<Path>) -> u32 {
    path.as_ref().metadata().unwrap().mode() & 0o777
}

#[test]
fn a_folder_with_another_use_does_not_become_the_home() {
    let world = World::new();
    let shared = world.scratch().join("shared");
    fs::create_dir(&shared).unwrap();
    fs::set_permissions(&shared, fs::Permissions::from_mode(0o777)).unwrap();
    fs::write(shared.join("notes"), "").unwrap();
    for (home, cause) in [
        (shared.clone(), "it has other files in it"),
        (world.app.clone(), "it has other files in it"),
        (shared.join("notes"), "it is a file"),
        ("~/paraph".into(), "no shell has expanded its `~`"),
    ] {
        let ran = Ran::of(world.command("status").env("PARAPH_HOME", home));
        ran.exits(1).says(cause).says("set PARAPH_HOME");
    }
    assert_eq!(mode(&shared), 0o777);
    assert_eq!([&shared, &world.app].map(|it| fs::read_dir(it).unwrap().count()), [1, 1]);

    // As `useradd --create-home` and a new disk leave it.
    fs::create_dir_all(world.home.join("lost+found")).unwrap();
    fs::write(world.home.join(".profile"), "").unwrap();
    world.run("init").ok().says("has no passphrase until you run `paraph id rotate owner`");
    assert_eq!(mode(&world.home), 0o700);
}

#[test]
fn git_does_not_see_the_keys_of_a_home_or_a_backup() {
    let mut world = World::new();
    world.home = world.app.join("home");
    world.run("init").ok();
    world.run("backup copy").ok();
    assert!(world.app.join("copy/keys/owner.key").exists());
    assert_eq!(Ran::of(world.program("git").args(["status", "--short"])).ok().stdout, "");
}

#[test]
fn an_export_with_actions_is_private_until_it_is_opened() {
    let world = World::new();
    world.run("act exec:ls").ok();
    let export = |words: &str| {
        let script = format!("umask 022 && \"$0\" export {words}");
        Ran::of(world.program("sh").args(["-c", &script, env!("CARGO_BIN_EXE_paraph")])).ok()
    };
    export("site/log").says("chmod go+rx site/log");
    export("'my log'").says("audit 'my log' --key").says("chmod go+rx 'my log'");
    export("bare --withhold");
    let modes =
        ["site", "site/log", "site/log/checkpoint", "bare"].map(|it| mode(world.app.join(it)));
    assert_eq!(modes, [0o755, 0o700, 0o644, 0o755]);

    fs::set_permissions(world.app.join("site/log"), fs::Permissions::from_mode(0o755)).unwrap();
    assert!(!export("site/log").says("open to other users").stdout.contains("chmod"));
    assert_eq!(mode(world.app.join("site/log")), 0o755);

    for (name, before, says, after) in
        [("made", 0o755, "chmod go+rx made", 0o700), ("shared", 0o1777, "open to other", 0o777)]
    {
        fs::create_dir(world.app.join(name)).unwrap();
        fs::set_permissions(world.app.join(name), fs::Permissions::from_mode(before)).unwrap();
        export(name).says(says);
        assert_eq!(mode(world.app.join(name)), after);
    }
}

#[test]
fn a_slip_changes_nothing_and_is_named() {
    let world = World::new();
    world.run("delegate --to tester --fresh").ok();
    world.write("empty.toml", "\u{feff}\r\n");
    let size = world.log().len();
    for (words, status, message) in [
        ("log --identity agnet", 1, "no identity named agnet"),
        ("log --identity tester", 1, "only tester+"),
        ("log --identity agent --scope defualt", 1, "no scope named defualt"),
        ("log --mission 3 --format csv", 1, "entry 3 is not a mission"),
        ("erase --mission 3 --yes", 1, "entry 3 is not a mission"),
        ("backup empty.toml", 1, "it is a file; back up to a new folder"),
        ("policy apply empty.toml", 1, "empty.toml is empty"),
        ("policy apply -", 1, "standard input is empty"),
        ("delegate --to agent --ttl 0s", 2, "it would end at once"),
        ("delegate --to agent --from monday", 2, "write a date such as"),
        ("delegate --to agent --budget usd=1,000", 2, "`1,000` is not an amount such as 9.99"),
        ("check git push", 2, "pass --shell"),
        ("audit nowhere", 1, "not a folder that `paraph export` wrote"),
        ("audit empty.toml", 1, "not a folder that `paraph export` wrote"),
        ("mcp --name files", 2, "<--upstream <URL>|SERVER>"),
    ] {
        let ran = world.run(words).exits(status).says(message);
        assert_eq!(ran.stdout, "", "{words}");
    }
    assert_eq!(world.log().len(), size);
    // It is there, and has done nothing.
    assert_eq!(world.run("log --identity hub").ok().stdout, "");
}

#[test]
fn a_limit_that_nothing_charges_is_pointed_out() {
    let charge = "[[charge]]\non = ['call:a/b']\nunit = 'usd'\namount = 1";
    let world = World::with_policy(charge);
    world.write("own.toml", charge.replace("usd", "eur"));
    for command in ["delegate --to agent", "id invite worker --uses 2", "scope set default"] {
        world.run(&format!("{command} --budget uds=5")).ok().says("in uds").says("energy, usd");
        let charged = world.run(&format!("{command} --budget usd=5 --budget energy=9000")).ok();
        assert!(!charged.stderr.contains("charge"), "{charged:?}");
    }
    assert_eq!(world.run("delegate --to agent --policy own.toml --budget eur=5").ok().stderr, "");
}

#[test]
fn the_homes_log_does_not_stand_in_for_a_kernel_elsewhere() {
    let world = World::new();
    world.run("init").ok();
    world.run("export whole").ok();
    let run = |words| Ran::of(world.command(words).env("PARAPH_URL", "http://127.0.0.1:1"));
    for words in ["audit", "export out", "backup out", "recover --yes", "witness list"] {
        run(words).exits(1).says("unset PARAPH_URL");
    }
    run("audit whole").ok();
}

#[test]
fn a_home_with_only_keys_verifies_their_log_and_asks_for_its_address() {
    let (server, client, other) = (World::new(), World::new(), World::new());
    client.write("receipt.json", server.run("receipt 5").ok().stdout);
    client.run("verify receipt.json").exits(1).says("pass the log's key with --key");

    fs::create_dir_all(client.home.join("keys")).unwrap();
    let copy = |from: &World, key: &str| fs::copy(from.home.join(key), client.home.join(key));
    copy(&server, "keys/owner.key").unwrap();
    copy(&server, "keys/hub.key").unwrap();
    client.run("verify receipt.json").ok();
    client.run("status").exits(1).says("--url or PARAPH_URL");

    other.run("init").ok();
    copy(&other, "keys/agent.key").unwrap();
    client.run("verify receipt.json").exits(1).says("pass the log's key with --key");
}

#[test]
#[cfg(target_os = "linux")]
fn a_run_outside_a_project_says_why_it_sees_nothing() {
    let world = World::new();
    world.run("init").ok();
    let mut run = world.command("run -- ls");
    run.current_dir(&world.user);
    let mut terminal = crate::screen::Terminal::new(run);
    terminal.shows("cannot be a workspace");
    assert!(terminal.child.wait().unwrap().success());
}

#[cfg(target_os = "linux")]
mod passphrase {
    use rustix::termios::{LocalModes, tcgetattr};

    use crate::screen::Terminal;
    use crate::world::{World, eventually};

    fn on_terminal(world: &World, words: &str) -> Terminal {
        let mut command = world.program("setsid");
        command.args(["--ctty", env!("CARGO_BIN_EXE_paraph")]).args(words.split(' '));
        Terminal::new(command)
    }

    fn echoes(terminal: &Terminal) -> bool {
        tcgetattr(&terminal.keys).unwrap().local_modes.contains(LocalModes::ECHO)
    }

    fn types(terminal: &mut Terminal, prompt: &str, keys: &str) {
        terminal.shows(prompt);
        eventually(|| (!echoes(terminal)).then_some(()));
        terminal.answers("", keys);
    }

    fn chooses(terminal: &mut Terminal, keys: &str) {
        types(terminal, "(empty for none): ", keys);
        types(terminal, "The same again: ", keys);
    }

    fn ends(mut terminal: Terminal, text: &str) -> Option<i32> {
        terminal.shows(text);
        let status = terminal.child.wait().unwrap().code();
        assert!(echoes(&terminal));
        status
    }

    #[test]
    fn of_two_first_uses_the_later_is_told_which_one_counts() {
        let world = World::new();
        let (mut first, mut second) = (on_terminal(&world, "init"), on_terminal(&world, "init"));
        types(&mut second, "(empty for none): ", "second\n");
        chooses(&mut first, "first\n");
        assert_eq!(ends(first, "set up a new home"), Some(0));
        types(&mut second, "The same again: ", "second\n");
        assert_eq!(ends(second, "the one given there counts"), Some(0));
    }

    #[test]
    fn it_can_be_mistyped_given_up_and_changed() {
        let world = World::new();
        let mut init = on_terminal(&world, "init");
        chooses(&mut init, "old\n");
        assert_eq!(ends(init, "set up a new home"), Some(0));

        for (keys, text, status) in
            [("\x04", "no passphrase was entered", Some(1)), ("\x03", "", None)]
        {
            let mut record = on_terminal(&world, "record note x");
            types(&mut record, "Passphrase for owner: ", keys);
            assert_eq!(ends(record, text), status);
        }

        let mut rotate = on_terminal(&world, "id rotate owner --new-passphrase");
        types(&mut rotate, "Passphrase for owner: ", "odl\n");
        types(&mut rotate, "That is not it. Passphrase for owner: ", "old\n");
        chooses(&mut rotate, "new\n");
        assert_eq!(ends(rotate, "has a new key"), Some(0));

        let mut record = on_terminal(&world, "record note x");
        types(&mut record, "Passphrase for owner: ", "new\n");
        assert_eq!(ends(record, "Recorded"), Some(0));
        world.run("act exec:ls").ok();
    }
}

#[test]
fn a_secret_in_an_approvers_note_is_masked_from_rust_too() {
    let paraph = paraph::Paraph::in_memory().unwrap();
    paraph.apply_policy("default = 'hold'").unwrap();
    let [agent, owner] = ["agent", "owner"].map(|name| paraph.identity(name).unwrap());
    let [one, other] = ["call:a/one", "call:a/other"].map(|call| {
        assert!(agent.ask(&call.into(), paraph::Json::Null).is_err());
        owner.holds().unwrap().pop().unwrap().1
    });
    let note = || Some("use DB_PASSWORD=sesame42x".to_owned());
    let approval = owner.approve(&one, note(), None).unwrap().entry.unwrap();
    for entry in [approval, owner.reject(&other, note()).unwrap()] {
        let body = owner.entry(entry).unwrap().body.unwrap().to_bytes();
        assert!(String::from_utf8(body).unwrap().contains("DB_PASSWORD=[masked:"));
    }
}
