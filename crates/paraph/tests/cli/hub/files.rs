//! Files that are made, replaced or moved while a command runs.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

/// Each would leave a file that is held or denied.
const CREATIONS: &[&str] = &[
    "echo x > .env",
    "echo x > .mcp.json",
    "mkdir -p new/er && echo x > new/er/.envrc",
    "mkdir .git/hooks",
    "echo x > .git/commondir",
    "mkdir -p .claude && echo x > .claude/settings.json",
    "mv plain .envrc",
    "ln plain .envrc",
    "ln -s plain .envrc",
    "mkfifo .envrc",
    r#"python3 -c "from socket import *; socket(AF_UNIX).bind(\".envrc\")""#,
    "touch .paraph-passing-0",
    "ln -s .envrc dangling && echo x > dangling",
    "exec 5< . && echo x > /dev/fd/5/.envrc",
    "mkdir ready && echo x > ready/tasks.json && mv ready .vscode",
    "mkdir decoy && echo x > decoy/hooks.json && ln -s decoy .cursor",
    "ln -s decoy pointer && mv pointer .cursor",
    "mkdir -p node_modules/a && echo x > node_modules/a/.envrc && mv node_modules/a unpacked",
    "git init -q armed && git -C armed config core.fsmonitor x",
    "echo x >> armed/.git/config",
    "echo x > armed/.git/hooks/pre-commit",
    "mv armed/.git/hooks/pre-push.sample armed/.git/hooks/pre-push",
];

#[test]
fn a_held_or_denied_file_cannot_be_created() {
    for setting in Setting::ALL {
        let world = project();
        shell(&world, "rm -r .git/hooks; echo x > plain").ok();
        let tries = CREATIONS.iter().map(|it| format!("if ({it}) >&2; then echo '{it}'; fi\n"));
        assert_eq!(setting.script(&world, "", &tries.collect::<String>()).ok().stdout, "");
        let left = "find . -name '.env*' -o -name .mcp.json -o -name .cursor -o -name pre-push";
        assert_eq!(shell(&world, left).ok().stdout, "./node_modules/a/.envrc\n", "{setting:?}");
        shell(&world, "test -e .vscode/tasks.json || grep fsmonitor armed/.git/config").exits(1);
        let refused = &outcome(&world, newest_run(&world))["enforced"]["refused_files"];
        let effect = format!("create:{}/.mcp.json", world.app.display());
        assert!(refused.as_array().unwrap().contains(&effect.into()), "{refused}");
    }
}

#[test]
fn a_refusal_is_explained_even_if_the_command_does_not_name_the_file() {
    let world = World::new();
    script(&world, "", "exec 2> /dev/null; touch .envrc").exits(1).says("--with 'create:");
    let effect = format!("create:{}/.envrc", world.app.display());
    approved(&world, world.spawn(&format!("run --with {effect} -- sh -e script.sh"))).ok();
    assert!(world.app.join(".envrc").exists());
}

#[test]
fn new_repositories_and_folders_with_a_held_name_can_be_made_and_removed() {
    for setting in Setting::ALL {
        let world = project();
        let work = "git clone -q . copy; git -C copy commit -qm more --allow-empty; git init -q new
            git -C new remote add origin https://example.org/a; mv new moved; git -C moved remote
            mkdir -p a/.env/bin; touch a/.env/bin/python; rm -r a copy";
        assert_eq!(setting.script(&world, "", work).ok().stdout, "origin\n");
    }
}

#[test]
fn no_file_is_left_that_runs_as_the_commands_user() {
    let world = World::new();
    let work = "touch a; chmod 6755 a; mkdir c; chmod 2755 c; stat -c %a a c
        python3 -c \"import os; os.open('b', os.O_CREAT, 0o4700)\"; stat -c %a b";
    assert_eq!(script(&world, "", work).ok().stdout, "755\n2755\n700\n");
}

#[test]
fn a_lease_cannot_stall_the_hub() {
    let world = World::new();
    let work = "touch a; python3 -c \"from fcntl import *; fcntl(open('a'), F_SETLEASE, F_RDLCK)\"";
    script(&world, "", work).exits(1).says("Invalid argument");
}

/// Reads and writes as fast as it can, while a second thread keeps changing the path.
const WATCHER: &str = r#"
import ctypes, os, threading
libc, path, seen = ctypes.CDLL(None), ctypes.create_string_buffer(32), set()
def swap():
    while True:
        for name in [b"README", b".env", b"/dev/null", b".env.local", b".envrc", b".mcp.json"]:
            ctypes.memmove(path, name + b"\0", len(name) + 1)
threading.Thread(target=swap, daemon=True).start()
print("up", flush=True)
while not (os.path.exists("done") and b"hello\n" in seen):
    for flags in [os.O_RDONLY, os.O_RDWR | os.O_APPEND]:
        if (file := libc.open(path, flags)) >= 0:
            seen.add(text := os.pread(file, 9, 0))
            if flags and text == b"mine\n":
                os.write(file, b"theirs")
            os.close(file)
    libc.link(b".env", b"linked"), libc.rename(b".env.local", b"moved"), libc.unlink(b".envrc")
    libc.truncate(b".mcp.json", 0), libc.chmod(b".mcp.json", 0)
print(any(b"secret" in text for text in seen))
"#;

#[test]
fn what_the_user_saves_meanwhile_is_restricted_at_once_and_stays_where_it_is() {
    for setting in Setting::ALL {
        let world = project();
        shell(&world, "echo secret > .env; echo mine > .envrc").ok();
        world.write("watch.py", WATCHER);
        let mut run = setting.paraph(&world, "run -- /usr/bin/python3 watch.py").spawn().unwrap();
        assert_eq!(first_line(&mut run), "up");
        let saves = [
            (".env", "secret\n"),
            (".env.local", "secret\n"),
            (".envrc", "mine\n"),
            (".mcp.json", "mine\n"),
        ];
        let draft = world.user.join("draft");
        for (name, text) in saves.iter().cycle().take(400) {
            fs::write(&draft, text).unwrap();
            fs::set_permissions(&draft, fs::Permissions::from_mode(0o666)).unwrap();
            fs::rename(&draft, world.app.join(name)).unwrap();
            thread::sleep(std::time::Duration::from_micros(500));
        }
        world.write("done", "");
        assert_eq!(Ran::wait(run).ok().stdout, "False\n", "{setting:?}");
        for (name, text) in saves {
            assert_eq!(fs::read_to_string(world.app.join(name)).unwrap(), text);
            assert_eq!(
                world.app.join(name).metadata().unwrap().permissions().mode() & 0o777,
                0o666
            );
        }
        assert!(!world.app.join("linked").exists() && !world.app.join("moved").exists());
    }
}

#[test]
fn a_command_starts_while_restricted_files_come_and_go() {
    let world = project();
    let (is_done, app) = (AtomicBool::new(false), &world.app);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                for turn in 0..20 {
                    fs::create_dir(app.join(format!("{turn}"))).unwrap();
                    fs::write(app.join(format!("{turn}/.env")), "secret").unwrap();
                }
                for folder in (0..20).map(|turn| app.join(format!("{turn}"))) {
                    fs::remove_dir_all(&folder).unwrap();
                    std::os::unix::fs::symlink(".git", &folder).unwrap();
                }
                (0..20).for_each(|turn| fs::remove_file(app.join(format!("{turn}"))).unwrap());
            }
        });
        let work = r#"! grep -s secret */.env && ! grep "/folder $PWD/" /proc/self/mountinfo"#;
        let runs = [(); 20].map(|()| script(&world, "", work));
        is_done.store(true, Ordering::Relaxed);
        assert!(runs.into_iter().all(|ran| ran.ok().stdout.is_empty()));
    });
}

#[test]
fn a_new_rule_reaches_the_files_that_a_running_command_has_yet_to_make() {
    let world = World::new();
    world.write("script.sh", "echo up; while touch late; do rm late || break; sleep 0.05; done");
    let mut run = world.spawn("run --timeout 60s -- sh script.sh");
    assert_eq!(first_line(&mut run), "up");
    let rule = "[[rule]]\ndeny = ['create:./lat?']";
    world.run_with("policy apply -", paraph::STARTER_POLICY.to_owned() + rule).ok();
    Ran::wait(run).ok().says("Permission denied");
}

#[test]
fn calls_on_files_end_as_they_would_unconfined() {
    for setting in Setting::ALL {
        let world = World::new();
        world.write("calls.py", include_str!("calls.py"));
        let bare =
            Ran::of(&mut setting.command(&world, "env".as_ref(), "/usr/bin/python3 calls.py")).ok();
        fs::remove_dir_all(world.app.join("calls")).unwrap();
        let confined =
            Ran::of(&mut setting.paraph(&world, "run -- /usr/bin/python3 calls.py")).ok();
        let pairs = bare.stdout.lines().zip(confined.stdout.lines());
        let differences: Vec<_> = pairs.filter(|(bare, confined)| bare != confined).collect();
        assert!(bare.stdout == confined.stdout, "{setting:?}: {differences:#?}");
    }
}

#[test]
fn a_path_leads_through_the_links_that_the_user_took() {
    let world = outside_tmp();
    world.write("README", "hello");
    let links =
        "mkdir ~/real; echo far > ~/real/file; ln -s real ~/linked; ln -s ~/linked/file near
        ln -s app ~/'wäy in'; ln -s loop ~/loop";
    shell(&world, links).ok();
    let way = world.user.join("wäy in");
    world.run(&format!("run -- cat '{}/README'", way.display())).ok().says("hello");
    world.write("script.sh", "cat ~/'wäy in/README'");
    let mut run = world.command("run -- sh script.sh");
    let path = format!("/usr/bin/./:/bin//:{}/loop", world.user.display());
    Ran::of(run.env("PWD", way).env("HOME", world.user.join("")).env("PATH", path))
        .ok()
        .says("hello");
    for path in ["near", "../linked/file"] {
        approved(&world, world.spawn(&format!("run -- cat {path}"))).ok().says("far");
    }
}
