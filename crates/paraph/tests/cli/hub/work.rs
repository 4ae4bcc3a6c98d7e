//! Real work under the starter policy.

use super::*;

#[test]
fn cargo_builds_and_tests_with_a_toolchain_outside_the_users_folder() {
    let world = project();
    world.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[workspace]");
    world.write(
        "src/lib.rs",
        "#[test] fn serves() { std::net::TcpListener::bind(\"127.0.0.1:0\").unwrap(); }",
    );
    let mut cargo = world.command("run --wait 0s -- cargo test");
    let names = ["CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"];
    cargo.envs(names.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    Ran::of(&mut cargo).ok().says("1 passed");
}

#[test]
fn npm_tests_and_python_makes_a_venv() {
    for setting in Setting::WITH_NAMESPACES {
        let world = project();
        world.write("package.json", r#"{"scripts": {"test": "node -p 6*7"}}"#);
        Ran::of(&mut setting.paraph(&world, "run -- npm test")).ok().says("42");
        world.write(
            "test_it.py",
            "import unittest\nclass It(unittest.TestCase):\n def test(self): pass",
        );
        let work = "python3 -m venv --without-pip .venv; .venv/bin/python -m unittest";
        setting.script(&world, "", work).ok().says("Ran 1 test");
        assert_eq!(world.run("holds --json").ok().stdout, "");
    }
}

#[test]
fn git_commits_around_hidden_files_and_in_a_worktree() {
    for setting in Setting::WITH_NAMESPACES {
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
