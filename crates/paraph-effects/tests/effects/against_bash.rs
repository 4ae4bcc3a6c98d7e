//! Runs generated commands in a real bash, and checks that all it ran had been foreseen.

use std::process::{Command, Stdio};

use paraph_core::{Effect, Word};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::fixture::{ALLOW_ALL, Fixture};

/// To bash, `probe` is a function that reports its words. To the analysis it is a program.
const PROBE: &str =
    r#"probe() { printf '%s\037' probe "$@" >&9; printf '\036' >&9; }; exec 9>&1 >/dev/null"#;
const PRELUDE: &str = "v='p  q'; e=; g='src/*.rs'; l=(x 'y z')";

const PIECES: &[&str] = &[
    "a",
    "é",
    "-f",
    "a#b",
    "'s q'",
    "\"d q\"",
    "''",
    r"\ ",
    r"\$v",
    r#""\a\"""#,
    r"$'t\tx'",
    "a\\\nb",
    "$v",
    "\"$v\"",
    "${v}",
    "$e",
    "\"$e\"",
    "${e:-d}",
    "\"${v%q}\"",
    "${v#p}",
    "$g",
    "\"$g\"",
    "\"${l[@]}\"",
    "{a,b}",
    "{1..3}",
    "{a,{b,c}d}",
    "{x}",
    "'{a,b}'",
    "src/*",
    "src/[m]ain.r?",
    "'*'",
    "no*match",
    "~/x",
    "$(echo s t)",
    "\"$(echo s t)\"",
    "`echo b`",
    "\"$(pwd)\"",
    "$(basename a/b)",
];

fn command() -> impl Strategy<Value = String> {
    // A brace after `$v` would become part of the name.
    let word = prop::collection::vec(select(PIECES), 1..3).prop_map(|pieces| pieces.join("''"));
    let simple =
        prop::collection::vec(word, 0..4).prop_map(|words| format!("probe {}", words.join(" ")));
    simple.prop_recursive(3, 12, 2, |inner| {
        let shapes = select(
            &[
                "A; B",
                "A\nB",
                "A && B",
                "! { A; } || B",
                "( A ); B",
                "{ A; } 2>&1; B",
                "cd src; A; cd ..; B",
                "if A; then B; fi",
                "for v in 1 '2 3'; do A; done; B",
                "case x in y) ;; x) A;; esac; B",
                "f() { A; }; f; B",
                "x=$( A ); B",
                ": <<E\n$( A )\nE\nB",
                ": <<'E'; probe\nprobe no\nE\nA\nB",
                "v=new; A # probe no\nB",
                "(v=sub); A; B",
            ][..],
        );
        (shapes, inner.clone(), inner).prop_map(|(shape, a, b)| {
            shape.replace('A', "\x01").replace('B', &b).replace('\x01', &a)
        })
    })
}

/// The commands that a real bash runs for this script.
fn run(fixture: &Fixture, script: &str) -> Vec<Effect> {
    let run = Command::new("bash")
        .args(["-c", &format!("{PROBE}\n{script}")])
        .current_dir(fixture.user_home.join("app"))
        .env_clear()
        .env("HOME", &fixture.user_home)
        .env("PATH", "/usr/bin:/bin")
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let ran = String::from_utf8(run.stdout).unwrap();
    ran.split_terminator('\x1e').map(|words| Effect::exec(words.split_terminator('\x1f'))).collect()
}

/// Corners of the grammar, in each of which bash runs `probe a`.
const FOLLOWED: &[&str] = &[
    "probe {fd}>/dev/null a",
    "{fd}</dev/null probe a",
    ">&-probe a",
    "probe <&-a",
    "time -- probe a",
    "time -p -- probe a",
    r#"((: "(" ); probe a; (: ")" ))"#,
    r"((: \( ); probe a; (: \) ))",
    ": <<\"$e\"\nb\\\n$e\nprobe a",
    ": <<-EOF\nE\\\n\tOF\n: '$(probe a)'\nEOF",
    ": $(: <<-E\n\tE)\nprobe a\nE\n",
    ": <<E; [[ a &&\nE\nb ]]\nprobe a",
    r#": "${e:-'$(probe a)'}""#,
    "case x in x) v=a;& y) probe $v;; esac",
    "case x in x) v=a;;& y) v=b;;& x) probe $v;; esac",
    "probe \\\n  a # b \\\n: c",
    "! ! probe a |& :",
    "f() ( probe a ); f",
    "for v do :; done; until probe a; do :; done",
    ": $(case x in x) probe a;; esac) $(: # )\n)",
    ": ${e:-`probe a`} ${#v} ${v/p/q}",
];

/// The same, where shells differ or the text is parsed twice.
const OPAQUE: &[&str] = &[
    "!\\\n probe a",
    "probe 2\\\n>/dev/null a",
    ": $(: <<E\nE probe a)",
    r#": "${e:-'}"'}"; probe a; #'"#,
    ": $[ 1 <<2 ]\nprobe a\n2",
    "l[1 + 1]=x probe a",
    "l[1<<2]=x\nprobe a\n2]=x",
    "[[ a =~ (#) ]]; probe a\n]]",
    ": ${e:-<(probe a)}; wait $!",
    r"$'\x{70}robe' a",
    r"$'probe\c@b' a",
    "v='l[$(probe a)]'; : $((v))",
    "let 'l[$(probe a)]'",
    "[[ 'l[`probe a`]' -eq 0 ]]",
    "test -v 'l[$(probe a)]'",
    "l['$(probe a)']=1",
    ": ${l['$(probe a)']}",
    "v='$(probe a)'; : ${v@P}",
];

#[test]
fn no_corner_of_the_grammar_hides_a_command() {
    let (fixture, probe) = (Fixture::new(ALLOW_ALL), Effect::exec(["probe", "a"]));
    let cases = FOLLOWED.iter().map(|it| (it, false)).chain(OPAQUE.iter().map(|it| (it, true)));
    let mut wrong = vec![];
    for (command, may_be_opaque) in cases {
        let script = format!("{PRELUDE}\n{command}");
        let found = fixture.context.shell(&script);
        let is_opaque = found.iter().any(|it| matches!(it, Effect::Opaque(_)));
        if !run(&fixture, &script).contains(&probe) {
            wrong.push(format!("bash does not run it: {command:?}"));
        } else if !(found.contains(&probe) || may_be_opaque && is_opaque) {
            wrong.push(format!("missed: {command:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(300) })]

    #[test]
    fn every_command_that_bash_runs_was_found_with_its_exact_words(command in command()) {
        // One here-document inside another would end it early, and a function would call itself.
        prop_assume!(command.matches("<<").count() < 2 && command.matches("f()").count() < 2);
        let fixture = Fixture::new(ALLOW_ALL);
        let script = format!("{PRELUDE}\n{command}");
        let found = fixture.context.shell(&script);
        let is_unknown = |word: &Word| matches!(word, Word::Unknown { .. });
        prop_assert!(!found.iter().any(|it| matches!(it, Effect::Opaque(_))), "{found:?}");
        prop_assume!(!found.iter().any(|it| matches!(it, Effect::Exec(words) if words.iter().any(is_unknown))));
        let ran = run(&fixture, &script);
        prop_assert!(!ran.is_empty());
        for ran in ran {
            prop_assert!(found.contains(&ran), "{ran} is not in {:#?}", fixture.shown(&found));
        }
    }
}
