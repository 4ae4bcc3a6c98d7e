//! The README's commands, the docs' examples and the help pages, against the real program.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::world::{Ran, World};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn page(name: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(name)).unwrap()
}

/// The names of all the pages.
fn manual() -> Vec<String> {
    let pages = |folder: &'static str| {
        let files = fs::read_dir(Path::new(ROOT).join(folder)).unwrap();
        files.map(move |file| format!("{folder}/{}", file.unwrap().file_name().display()))
    };
    pages(".").chain(pages("docs")).filter(|name| name.ends_with(".md")).collect()
}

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
        let mut demo = world.program(Path::new(ROOT).join("scripts/demo"));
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

/// Runs commands as they stand in a page, with some words replaced.
fn runs(world: &World, script: &str, replaced: &[(&str, &str)]) -> Ran {
    let script = replaced.iter().fold(script.to_owned(), |it, (from, to)| it.replace(from, to));
    let script = format!("paraph() {{ \"$0\" \"$@\"; }}\n{script}");
    Ran::of(world.program("sh").args(["-ec", &script, env!("CARGO_BIN_EXE_paraph")])).ok()
}

/// The shell block of a page that has this text in it.
fn block(name: &str, text: &str) -> String {
    blocks(&page(name), "sh").find(|block| block.contains(text)).unwrap().to_owned()
}

#[test]
fn the_policy_page_runs() {
    let world = World::new();
    runs(&world, &block("docs/policy.md", "policy show"), &[("'git push'", "ls")]);
    world.write("build.toml", blocks(&page("docs/policy.md"), "toml").next().unwrap());
    world.run("policy apply build.toml").ok();
    world.run(r#"check --args '{"amount": 100, "currency": "usd"}' call:billing/refund"#).ok();
    runs(&world, &block("docs/policy.md", "id add"), &[]);
    world.run("act --as tester exec:ls").ok();

    let hold = world.run("act --json net:docs.example.com").exits(4).entry();
    runs(&world, &block("docs/policy.md", "--waive"), &[("12", &format!("{hold} --yes"))]);
    world.run("check net:docs.example.com/more").ok();
    runs(
        &world,
        &block("docs/policy.md", "mission create"),
        &[("jq .id", "tr -dc 0-9, | cut -d, -f1"), ("jq .entry", "tr -dc 0-9")],
    );
}

#[test]
fn the_hosts_page_runs() {
    let world = World::new();
    runs(&world, &block("docs/hosts.md", "paraph connect"), &[("paraph watch", "paraph doctor")])
        .says("denied a sample call");
    let hold = world.run("act --json net:docs.example.org").exits(4).entry();
    world.run(&format!("approve {hold} --yes")).ok();
    runs(&world, &block("docs/hosts.md", "policy suggest"), &[]).says("1 of 1 past actions");
    world.run("check net:docs.example.org").ok();
}

#[test]
fn the_evidence_and_upkeep_pages_run() {
    let world = World::new();
    world.run("checkpoint").ok();
    let (entry, key) = (world.run("act --json exec:ls").entry().to_string(), world.key());
    let words = [
        ("12", entry.as_str()),
        ("KEY", &key),
        ("DIR", "public"),
        ("[--checkpoint old]", "--checkpoint old"),
        ("[--to new]", ""),
    ];
    runs(&world, "paraph checkpoint > old", &[]);
    let page = page("docs/evidence.md");
    let table = page.lines().skip_while(|line| !line.starts_with("| To show"));
    let rows = table.take_while(|line| !line.is_empty());
    let commands: Vec<_> = rows.flat_map(|row| row.split('`').skip(1).step_by(2)).collect();
    assert_eq!(commands.len(), 8);
    runs(&world, &commands.join("\n"), &words).says("The audit passed");

    let mission = world.run("mission create goal --json").entry();
    let words =
        [("erase 12", format!("erase {entry} --yes")), ("mission 7", format!("mission {mission}"))];
    let words = words.each_ref().map(|(from, to)| (*from, to.as_str()));
    runs(&world, &block("docs/upkeep.md", "erase"), &words).says("erased: 1");
    runs(&world, &block("docs/upkeep.md", "backup"), &[("/mnt/safe/", "../")])
        .says("The audit passed");
}

#[test]
fn the_signals_page_runs() {
    let world = World::new();
    world.write("shared/plan.md", "Ship on Friday");
    runs(&world, &block("docs/signals.md", "keygen"), &[]);
    assert_eq!(fs::read_to_string(world.app.join("plan.md")).unwrap(), "Ship on Friday");
    let without_a_server = [
        ("paraph signal enroll-serve", "#"),
        (
            "enroll-send claim.json --endpoint https://builder.example.org",
            "enroll-accept claim.json --store trust.db --recipient builder",
        ),
    ];
    runs(&world, &block("docs/signals.md", "enroll-invite"), &without_a_server);
    assert!(!world.home.exists());
}

/// The help of every command, by its words.
fn help_pages(world: &World) -> BTreeMap<String, String> {
    let (mut pages, mut unread) = (BTreeMap::new(), vec![String::new()]);
    while let Some(words) = unread.pop() {
        let page = world.run(&format!("{words} -h")).ok().stdout;
        let is_list = |section: &&str| match section.lines().next() {
            Some("Examples:") => false,
            heading => heading == Some("Commands:") || words.is_empty(),
        };
        let lines = page.split("\n\n").filter(is_list).flat_map(str::lines);
        let names = lines.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        let names = names.filter(|name| !["", "help"].contains(name));
        unread.extend(names.map(|name| format!("{words} {name}").trim().to_owned()));
        pages.insert(words, page);
    }
    pages
}

/// Each command that a text gives, on a line of its own or between backticks.
fn commands_in(text: &str) -> Vec<String> {
    let text = text.replace("\\\n", " ");
    let lines = text.lines().map(|line| line.trim_start_matches([' ', '$']));
    let quoted = text.lines().flat_map(|line| line.split('`').skip(1).step_by(2));
    let fenced = lines.filter(|line| !line.contains('`') && line.contains(" --"));
    let commands = fenced.chain(quoted).filter_map(|it| it.strip_prefix("paraph "));
    let own = |it: &str| {
        [" -- ", " | ", " && ", " # ", "; "]
            .iter()
            .fold(it.to_owned(), |it, end| it.split(end).next().unwrap().to_owned())
    };
    commands.map(own).collect()
}

#[test]
fn the_help_is_whole_and_the_docs_agree_with_it() {
    let world = World::new();
    let pages = help_pages(&world);
    assert!(pages.len() > 100);
    let (completions, reference) = (world.run("completions bash").ok().stdout, page("docs/cli.md"));
    for (words, help) in pages.iter().filter(|(words, _)| !words.is_empty()) {
        if !words.contains(' ') {
            assert!(help.contains("Example"), "{words}");
            assert!(completions.contains(words) && reference.contains(words), "{words}");
        }
        assert!(help.contains("--json") || words == "completions", "{words}");
        // An argument with nothing to say of itself ends in its padding.
        let bare = help
            .lines()
            .find(|line| line.trim_start().starts_with(['<', '[', '-']) && line.ends_with(' '));
        assert_eq!(bare, None, "{words}");
    }

    let texts = manual().into_iter().map(|name| (page(&name), name));
    for (text, place) in
        texts.chain(pages.iter().map(|(words, help)| (help.clone(), words.clone())))
    {
        for command in commands_in(&text) {
            let named = pages
                .iter()
                .rfind(|(words, _)| format!("{command} ").starts_with(&format!("{words} ")));
            let Some((_, help)) = named else {
                assert!(!command.starts_with(char::is_lowercase), "{place}: paraph {command}");
                continue;
            };
            for flag in command.split([' ', '[', ']', '=']).filter(|word| word.starts_with("--")) {
                assert!(help.contains(flag), "{place}: paraph {command}");
            }
        }
    }
    assert!(!world.home.exists());
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|it: char| !it.is_alphanumeric() && it != '-', "")
    };
    for name in manual() {
        let text = page(&name);
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let here = Path::new(ROOT).join(&name);
            let path = if file.is_empty() { here } else { here.with_file_name(file) };
            let has_part = || {
                let text = fs::read_to_string(&path).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == part)
            };
            assert!(path.exists() && (part.is_empty() || has_part()), "{name}: {link}");
        }
    }
}
