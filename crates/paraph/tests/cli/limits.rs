//! The limits that the docs state: at each one the real program works, and just past it refuses and
//! says why. It and its kernel run with 1 GiB of memory and two minutes of processor time.
//!
//! With `PARAPH_TEST_LARGE=1`, the cases that take an unoptimised build many seconds run too.

use std::fs::File;

use serde_json::{Value, json};

use crate::world::{Ran, World};

const ALLOW: &str = "[[rule]]\nallow = ['exec:*', 'call:*', 'read:/**', 'write:./**']\n";
const HOLD: &str = "[[rule]]\nhold = ['exec:a']\n";

/// The limit, the input of a size, and what is said past the limit.
type Case<'a> = (usize, &'a dyn Fn(usize) -> String, &'a str);

fn capped(world: &World, words: &str, input: &str) -> Ran {
    let (paraph, mut command) = (world.command(words), world.program("sh"));
    command.args(["-c", r#"ulimit -d 1048576 && ulimit -t 120 && exec "$@""#, "sh"]);
    command.arg(paraph.get_program()).args(paraph.get_args());
    Ran::of(command.stdin(File::open(world.write("input", input)).unwrap()))
}

fn world() -> World {
    let world = World::new();
    capped(&world, "policy apply -", ALLOW).ok();
    world
}

fn check(cases: &[Case], large: &[Case], run: impl Fn(&str) -> Ran) {
    let large = large.iter().filter(|_| std::env::var_os("PARAPH_TEST_LARGE").is_some());
    for (limit, make, refusal) in cases.iter().chain(large) {
        let at = run(&make(*limit));
        assert!(at.status == 0 && !at.stdout.contains("deny"), "at {limit}, {refusal}: {at:?}");
        let past = run(&make(limit + 1)).says(refusal);
        assert!((1..=3).contains(&past.status) || past.stdout.contains("deny"), "{past:?}");
        assert!(past.stderr.len() < 2000, "{past:?}");
    }
}

fn times(count: usize, each: impl Fn(usize) -> String, between: &str) -> String {
    (0..count).map(each).collect::<Vec<_>>().join(between)
}

fn padded(text: &str, pad: &str, size: usize) -> String {
    text.to_owned() + &pad.repeat(size - text.len())
}

fn nested(open: &str, inner: &str, close: &str, depth: usize) -> String {
    [open.repeat(depth), inner.to_owned(), close.repeat(depth)].concat()
}

#[test]
fn of_a_policy() {
    let world = world();
    let allow = |patterns: String| format!("[[rule]]\nallow = ['{patterns}']\n");
    let charge = |unit| format!("[[charge]]\non = ['call:a/b']\nunit = 'u{unit}'\namount = 1");
    let hundred = "{a,b,c,d,e,f,g,h,i,j}".repeat(2);
    let patterns = |n: usize| {
        allow(times(n / 100, |it| format!("read:/{it}/{hundred}"), "', '"))
            + &allow("exec:a".into()).repeat(n % 100)
    };
    let names = |n| times(n, |it| format!("'a{it}'"), ", ");
    check(
        &[
            (900 << 10, &|n| padded(ALLOW, "#", n), "limit of 900 KiB"),
            (10_000, &|n| times(n, |it| allow(format!("exec:p{it}")), ""), "at most 10000"),
            (1024, &|n| allow(padded("read:/", "a", n)), "longer than 1024 bytes"),
            (
                256,
                &|n| allow(format!("read:/{{{}}}", times(n, |it| format!("{it:x}"), ","))),
                "256",
            ),
            (32, &|n| allow(format!("exec:git{}", " a".repeat(n))), "32"),
            (32, &|n| format!("{HOLD}approvers = [{}]", names(n)), "1 to 32 approvers"),
            (1000, &|n| format!("{HOLD}why = '{}'", "a".repeat(n)), "longer than 1000 bytes"),
            (30, &|n| format!("{HOLD}timeout = '{n}d'"), "at most 30d"),
            (32, &|n| times(n, charge, "\n"), "more than 32 units"),
        ],
        &[(100_000, &patterns, "at most 100000 patterns")],
        |policy| capped(&world, "policy apply -", policy),
    );
}

#[test]
fn of_a_command() {
    let world = world();
    capped(&world, "id invite ci --kind agent", "").ok().says("within 1d");
    let path = |n: usize| format!("{}b", &"/aaaaaaa".repeat(600)[..n - 1]);
    let budget = |limits: String| format!("delegate --to agent {limits}");
    // Its parents are added on the way, and the last command adds the deepest.
    let scopes = |n: usize| {
        let add = |level| match level {
            2 => format!("scope add s{n}-2"),
            _ => format!("scope add s{n}-{level} --parent s{n}-{}", level - 1),
        };
        (2..n).for_each(|level| drop(world.run(&add(level)).ok()));
        add(n)
    };
    let evidence = |n| {
        let mission = world.run("mission create goal --start --json").entry();
        let note = format!("record note x --mission {mission} --json");
        let entries = times(n, |_| world.run(&note).entry().to_string(), ",");
        format!("mission close {mission} --evidence {entries}")
    };
    check(
        &[
            (64, &|n| format!("act --args {} call:a/b", nested("[", "", "]", n)), "64 levels"),
            (4096, &|n| format!("act read:{}", path(n)), "at most 4096 bytes"),
            (64, &|n| format!("id add {} --kind agent", "a".repeat(n)), "up to 64"),
            (32, &|n| budget(times(n, |it| format!("--budget u{it}=1"), " ")), "at most 32 limits"),
            (10usize.pow(18), &|n| budget(format!("--budget energy={n}")), "to 10^18"),
            (18, &|n| budget(format!("--budget energy=99.{}", "1".repeat(n))), "18 decimals"),
            (16, &|n| format!("delegate --to agent --depth {}", n - 1), "at most 16"),
            (16, &scopes, "at most 16"),
            (16 << 10, &|n| format!("mission create {}", "g".repeat(n)), "16384 bytes"),
        ],
        &[(1000, &evidence, "1000")],
        |words| capped(&world, words, ""),
    );
}

#[test]
fn of_a_hook() {
    let world = world();
    let call = |tool: &str, input: Value| {
        json!({"cwd": world.app, "tool_name": tool, "tool_input": input}).to_string()
    };
    let shell = |command: String| call("Bash", json!({"command": command}));
    let mcp =
        |value: String| call("mcp__a__b", json!({"a": 0})).replace(":0}", &format!(":{value}}}"));
    let write = |n: usize| {
        let empty = call("Write", json!({"file_path": "a", "content": "@"}));
        empty.replace('@', &"x".repeat(n + 1 - empty.len()))
    };
    // Inherited variables count too, and so does the end of the command.
    let with_room = |limit, n| if n > limit { n } else { n - 6 };
    let variables =
        |n: usize| times(n, |it| format!("v{it}=a; "), "") + &format!("touch $v{}", n - 1);
    check(
        &[
            (64, &|n| mcp(nested("[", "", "]", n - 1)), "64 levels"),
            (48, &|n| shell(nested("( ", "ls", " )", n - 1)), "opaque"),
            (256, &|n| shell(variables(with_room(256, n))), "opaque"),
        ],
        &[
            (64 << 20, &write, "64 MiB"),
            (1_000_000, &|n| mcp(format!("[{}0]", "0,".repeat(n - 3))), "1000000"),
            (500_000, &|n| shell(format!("echo{}", " a".repeat(with_room(500_000, n)))), "opaque"),
        ],
        |payload| capped(&world, "hook claude-code --wait 0s", payload),
    );
}

#[test]
fn of_evidence_and_signals() {
    let world = world();
    let [receipt, checkpoint] = ["receipt 5", "checkpoint"].map(|it| world.run(it).ok().stdout);
    let world = &world;
    let run = |words: &'static str| move |input: &str| capped(world, words, input);
    check(&[], &[(64 << 20, &|n| padded(&receipt, " ", n), "64 MiB")], run("verify -"));
    check(
        &[(64 << 10, &|n| padded(&checkpoint, " ", n), "64 KiB")],
        &[],
        run("audit --checkpoint -"),
    );
    check(
        &[(8 << 20, &|n| "a".repeat(n), "8388608 bytes")],
        &[],
        run("signal send input --to owner"),
    );
}
