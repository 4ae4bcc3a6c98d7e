//! The README's commands, the docs' examples and the help pages, against the real program.

use std::fs;

use crate::world::{Ran, World};

const POLICY_PAGE: &str = include_str!("../../../../docs/policy.md");

/// The fenced blocks of a page that are in this language.
fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
#[cfg(target_os = "linux")]
fn the_main_job() {
    let world = World::new();
    let git = |words: &str| Ran::of(world.program("git").args(words.split(' '))).ok();
    git("init -q --bare remote.git");
    git("-c user.name=t -c user.email=t@example.org commit -q --allow-empty -m first");
    git("remote add origin ./remote.git");
    git("config push.default current");

    world.run("run -- git log --oneline").ok().says("first");
    let push = world.spawn("run -- git push");
    let hold = world.hold();
    assert_eq!(git("-C remote.git branch").stdout, "");
    world.run_with(&format!("approve {hold}"), "y\n").ok().says("exec:git push");
    Ran::wait(push).ok();
    git("-C remote.git branch").says("main");

    let (receipt, key) = (world.run(&format!("receipt {hold}")).ok().stdout, world.key());
    world.run("stop").ok();
    World::new()
        .run_with(&format!("verify - --key {key}"), receipt)
        .ok()
        .says("owner: approve hold")
        .says("signed by the hub");
    world.run("audit").ok().says("2 signed by a hub");
}

#[test]
#[cfg(target_os = "linux")]
fn the_readmes_demo_runs_twice() {
    let world = World::new();
    for _ in 0..2 {
        let mut demo = world.program(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/demo"));
        for (variable, folder) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
            demo.env(
                variable,
                std::env::var_os(variable)
                    .map_or(std::env::home_dir().unwrap().join(folder), Into::into),
            );
        }
        Ran::of(demo.env("PARAPH_BIN", env!("CARGO_BIN_EXE_paraph")))
            .ok()
            .says("1 passed")
            .says("Verified")
            .says("The audit passed");
    }
    assert!(!world.home.exists());
}

#[test]
fn the_policy_page_runs() {
    let world = World::new();
    let policy = blocks(POLICY_PAGE, "toml").next().unwrap();
    fs::write(world.app.join("build.toml"), policy).unwrap();
    world.run("policy apply build.toml").ok();
    world.run(r#"check --args '{"amount": 100, "currency": "usd"}' call:billing/refund"#).ok();
    for line in blocks(POLICY_PAGE, "sh").find(|block| block.contains("id add")).unwrap().lines() {
        world.run(line.strip_prefix("paraph ").unwrap()).ok();
    }
    world.run("act --as tester exec:ls").ok();
}

#[test]
fn every_command_has_an_example_and_completes() {
    let world = World::new();
    let help = world.run("--help").ok().stdout;
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help")
        .collect();
    assert!(commands.len() > 25);
    let completions = world.run("completions bash").ok().stdout;
    for command in commands {
        let page = world.run(&format!("{command} --help")).ok().says("Example");
        assert!(
            completions.contains(command)
                && include_str!("../../../../docs/cli.md").contains(command),
            "{command}"
        );
        assert!(
            page.stdout.contains("--json") || ["completions", "hook", "signal"].contains(&command),
            "{command}"
        );
    }
    assert!(!world.home.exists());
}
