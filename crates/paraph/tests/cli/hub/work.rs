//! Real work under the starter policy.

use std::process::Stdio;

use tempfile::TempDir;

use super::*;

/// The Rust toolchain, in a folder that any user can enter. Its files are linked where they can be.
fn open_toolchain() -> TempDir {
    let folder = TempDir::new().unwrap();
    let copy = r#"cd "$(rustc --print sysroot)"; chmod 755 "$0"; cp -al bin lib "$0" || cp -af bin lib "$0""#;
    assert!(Command::new("sh").args(["-ec", copy]).arg(folder.path()).status().unwrap().success());
    folder
}

#[test]
fn cargo_makes_builds_and_tests_a_crate() {
    let toolchain = open_toolchain();
    for setting in Setting::ALL {
        let world = project();
        world.write(
            "serves.rs",
            "#[test] fn serves() { std::net::TcpListener::bind(\"127.0.0.1:0\").unwrap(); }",
        );
        let serve =
            if setting == Setting::NoNamespaces { "" } else { "cat ../serves.rs >> src/lib.rs" };
        let work = format!(
            "cargo new -q --vcs git --lib new; cd new; {serve}\ncargo build; cargo test --lib"
        );
        world.write("script.sh", work);
        let mut run = setting.paraph(&world, "run --wait 0s");
        if setting == Setting::OrdinaryUser {
            let folder = toolchain.path().display();
            run.env("PATH", format!("{folder}/bin:/usr/bin:/bin"))
                .arg(format!("--with=read:{folder}/**"));
        } else {
            // As it is installed, which is outside this user's `~`.
            let names = ["CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"];
            run.envs(names.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        }
        Ran::of(run.args(["--", "sh", "-e", "script.sh"]))
            .ok()
            .says("it_works ... ok")
            .says(" 0 failed");
    }
}

#[test]
fn npm_installs_a_package_and_tests() {
    for setting in Setting::ALL {
        let world = project();
        world.write("package.json", r#"{"scripts": {"test": "node -p \"require('answer')\""}}"#);
        world.write("package/package.json", r#"{"name": "answer", "version": "1.0.0"}"#);
        world.write("package/index.js", "module.exports = 6 * 7");
        shell(&world, "tar czf answer.tgz package").ok();
        let install = "run --wait 0s -- npm install --offline --no-audit ./answer.tgz";
        Ran::of(&mut setting.paraph(&world, install)).ok();
        Ran::of(&mut setting.paraph(&world, "run --wait 0s -- npm test")).ok().says("42");
    }
}

#[test]
fn python_makes_a_venv_and_runs_pytest() {
    for setting in Setting::ALL {
        let world = project();
        world.write("test_it.py", "def test(tmp_path): (tmp_path / 'file').touch()");
        // pytest is the system's. Installing pip takes seconds, so it is done once.
        let pip = if setting == Setting::OrdinaryUser { "" } else { "--without-pip" };
        let work = format!(
            "/usr/bin/python3 -m venv --system-site-packages {pip} .venv; .venv/bin/python -m pytest"
        );
        setting.script(&world, "--wait 0s", &work).ok().says("1 passed");
    }
}

#[test]
fn git_commits_around_hidden_files_and_in_a_worktree() {
    for setting in Setting::ALL {
        let mut world = project();
        shell(
            &world,
            "echo old > .env; git add .env; git commit -qm env; git worktree add -q ../linked",
        )
        .ok();
        for folder in ["app", "linked"] {
            world.app = world.user.join(folder);
            shell(&world, "echo changed > .env; echo secret > .env.local; echo new > file").ok();
            let work = "git add -A; git commit -qm work; test -z \"$(git status --porcelain)\"";
            setting.script(&world, "", work).ok();
            let git =
                |words| Ran::of(&mut setting.command(&world, "git".as_ref(), words)).ok().stdout;
            assert_eq!(git("show --name-only --format="), "file\nscript.sh\n");
            assert_eq!(git("status --porcelain"), " M .env\n?? .env.local\n");
        }
    }
}

#[test]
fn git_prunes_only_the_worktrees_that_are_gone() {
    let mut world = project();
    shell(&world, "for it in one two gone; do git worktree add -q ../$it; done; rm -r ../gone")
        .ok();
    for folder in ["app", "one"] {
        world.app = world.user.join(folder);
        let work = "git worktree prune; git worktree remove ../two || ls -A ../two";
        assert_eq!(script(&world, "", work).ok().stdout, ".git\n");
        assert_eq!(shell(&world, "ls ~/app/.git/worktrees").ok().stdout, "one\ntwo\n");
    }
}

#[test]
fn a_tracked_file_stays_marked_until_the_last_run_ends() {
    let world = project();
    let track = "touch .env .env.gone .env.mine; git add -A; git commit -qm env
        git update-index --assume-unchanged .env.mine";
    shell(&world, track).ok();
    let runs = ["true", "git add -A && git rm -q --cached .env.gone"].map(|work| {
        world.write("script.sh", format!("echo up; cat; {work}"));
        let mut run = world.command("run -- sh script.sh").stdin(Stdio::piped()).spawn().unwrap();
        assert_eq!(first_line(&mut run), "up");
        fs::remove_file(world.app.join("script.sh")).unwrap();
        run
    });
    runs.into_iter().for_each(|run| drop(Ran::wait(run).ok()));
    assert_eq!(shell(&world, "git ls-files -v").ok().stdout, "H .env\nh .env.mine\nH README\n");
}

#[test]
fn in_a_submodule_the_hint_is_to_start_above_it() {
    let mut world = project();
    shell(&world, "git -c protocol.file.allow=always submodule -q add ~/app part").ok();
    world.run("run -- git -C part commit --allow-empty -m more").ok();
    world.app.push("part");
    world.run("run -- git status").exits(128).says("start in the project above");
}

#[test]
fn go_builds_with_a_private_cache_unless_the_users_is_granted() {
    let world = outside_tmp();
    world.write("go.mod", "module app\n");
    world.write("app.go", "package app\n");
    for setting in [Setting::AsIs, Setting::NoNamespaces] {
        setting.script(&world, "--wait 0s", "go build").ok();
    }
    let cache = world.user.join(".cache/go-build");
    assert!(!cache.exists());
    approved(&world, world.spawn("run --with 'write:~/.cache/go-build/**' -- go build")).ok();
    assert!(cache.join("README").exists());
}
