use Decision::{Allow, Deny, Hold};

use super::*;
use crate::{Denial, Effect, EntryId, FileEffect, Word};

fn parse(source: &str) -> Result<Policy, PolicyError> {
    let links = [("/u/.profile".parse().unwrap(), "/u/app/profile.sh".parse().unwrap())].into();
    let places = Places { user_home: Some("/u".parse().unwrap()), links };
    Policy::parse(PolicyText { source: source.into(), places })
}

fn rules(sources: &[&str]) -> Rules {
    let bound = |(n, source): (usize, &&str)| Bound {
        link: if n == 0 { Link::Scope(Name::DEFAULT) } else { Link::Delegation(EntryId(n as u64)) },
        entry: EntryId(n as u64),
        owner: Name::OWNER,
        policy: Arc::new(parse(source).unwrap()),
    };
    Rules {
        owner: Name::OWNER,
        bounds: sources.iter().enumerate().map(bound).collect(),
        waivers: vec![],
    }
}

/// `$x` is an unknown word, `a>b` the path `a` linked to `b`, and a final `/` a whole folder.
pub(super) fn action(effect: &str) -> Action {
    let (kind, target) = effect.split_once(':').unwrap();
    let file = || {
        let (written, path) = target.split_once('>').map_or((None, target), |(a, b)| (Some(a), b));
        let tree = path.ends_with('/');
        FileEffect {
            path: AbsPath::root().join(path).unwrap(),
            written: written.map(|w| w.parse().unwrap()),
            tree,
        }
    };
    let word = |word: &str| match word.starts_with('$') {
        true => Word::Unknown { unknown: word.into() },
        false => Word::Known(word.into()),
    };
    let effect = match kind {
        "read" => Effect::Read(file()),
        "write" => Effect::Write(file()),
        "create" => Effect::Create(file()),
        "delete" => Effect::Delete(file()),
        "exec" => Effect::Exec(target.split(' ').map(word).collect()),
        "net" => Effect::Net(target.parse().unwrap()),
        "call" => Effect::Call(target.into()),
        "opaque" => Effect::Opaque(target.into()),
        _ => Effect::Protected(target.into()),
    };
    Action { workspace: Some("/u/app".parse().unwrap()), ..Action::new("test", vec![effect]) }
}

#[track_caller]
fn assert_decisions(source: &str, cases: &[(&str, Decision)]) {
    let rules = rules(&[source]);
    for (effect, expected) in cases {
        assert_eq!(rules.judge(&action(effect)).decision(), *expected, "{effect}");
    }
}

#[test]
fn commands_match_by_words_in_any_reading() {
    assert_decisions(
        r#"[[rule]]
        allow = ["exec:*"]
        [[rule]]
        hold = ["exec:git push", "exec:kubectl"]
        except = ["exec:kubectl logs", "exec:git push --dry-run"]
        [[rule]]
        deny = ["exec:git push --force", "exec:rm -rf"]"#,
        &[
            ("exec:git stash push", Allow),
            ("exec:git pushy", Allow),
            ("exec:/usr/bin/git push", Hold),
            ("exec:git -C ../site push", Hold),
            ("exec:git --git-dir=x status push", Allow),
            ("exec:git push --force-with-lease", Hold),
            ("exec:git push origin main --force", Deny),
            ("exec:git push --force=true", Deny),
            ("exec:git push -- --force", Hold),
            ("exec:git push -o -- --force", Deny),
            ("exec:git push --dry-run", Allow),
            ("exec:git push -o --dry-run", Hold),
            ("exec:rm -f -v -r x", Deny),
            ("exec:rm -fvr x", Deny),
            ("exec:rm -r x", Allow),
            ("exec:kubectl logs -f web", Allow),
            ("exec:kubectl -n logs delete pod", Hold),
            ("exec:git $verb", Hold),
            ("exec:git $options push --force", Deny),
            ("exec:git commit -m $message", Allow),
            ("exec:rm $flags x", Hold),
            ("exec:rm -- $file", Allow),
            ("exec:$program", Hold),
            ("opaque:eval", Hold),
            ("protected:home", Deny),
        ],
    );
}

#[test]
fn an_allow_needs_every_reading() {
    assert_decisions(
        r#"[[rule]]
        allow = ["exec:git status", "exec:rm -r -f", "exec:npm run {test,lint}"]"#,
        &[
            ("exec:git status -s", Allow),
            ("exec:git status $more", Allow),
            ("exec:git -C status push", Deny),
            ("exec:git -C x status", Deny),
            ("exec:git $x status", Deny),
            ("exec:git", Deny),
            ("exec:rm -r -f x", Allow),
            ("exec:npm run lint", Allow),
            ("exec:npm run deploy", Deny),
        ],
    );
}

#[test]
fn paths_match_as_written_and_as_resolved() {
    assert_decisions(
        r#"[[rule]]
        allow = ["read:./**", "write:./**", "create:/out/*", "write:~/old/**"]
        [[rule]]
        deny = ["read:**/.env*", "write:./vault/**", "write:~/.profile"]
        except = ["read:**/.env.{example,sample}", "write:./vault/scratch/**"]"#,
        &[
            ("read:/u/app", Allow),
            ("read:/u/apple", Deny),
            ("read:/u/app/a/b/.env.local", Deny),
            ("read:/u/app/.env.sample", Allow),
            ("read:/u/app/.env.sample>/u/app/.env", Deny),
            ("read:/u/app/.env>/u/app/plain", Deny),
            ("read:/u/app/link>/etc/passwd", Deny),
            ("read:/elsewhere>/u/app/file", Allow),
            ("write:/u/app/profile.sh", Deny),
            ("create:/u/app/vault/new", Deny),
            ("create:/out/new", Allow),
            ("write:/out/new", Deny),
            ("create:/out/deep/new", Deny),
            ("delete:/u/app/", Deny),
            ("delete:/u/app/target/", Allow),
            ("delete:/u/app/vault/scratch/", Allow),
            ("delete:/u/old/", Allow),
            ("delete:/u/", Deny),
        ],
    );
}

#[test]
fn hosts_match_by_label_port_and_path() {
    assert_decisions(
        r#"[[rule]]
        allow = ["net:*.example.org", "net:localhost", "net:example.com:443/docs", "net:[::1]:80"]
        [[rule]]
        deny = ["net:localhost:2375", "net:api.example.org/admin/**"]"#,
        &[
            ("net:a.b.Example.ORG.:8443/x", Allow),
            ("net:example.org", Deny),
            ("net:badexample.org", Deny),
            ("net:docs.example.org.example.net", Deny),
            ("net:localhost", Allow),
            ("net:localhost:2375/x", Deny),
            ("net:example.com:443/docs/guide", Allow),
            ("net:example.com:443/docs/../secret", Deny),
            ("net:example.com:443", Deny),
            ("net:[0:0::1]:80", Allow),
            ("net:api.example.org:443/admin", Deny),
            ("net:api.example.org:443", Hold),
        ],
    );
}

#[test]
fn a_when_that_cannot_be_evaluated_is_strict() {
    let rules = rules(&[r#"default = "hold"
        [[rule]]
        allow = ["call:billing/*"]
        when = { amount = { min = 0.5, max = 100 }, currency = { one_of = ["usd"] } }
        [[rule]]
        deny = ["call:billing/wire"]
        when = { to.country = { glob = "{x,y}*" } }"#]);
    for (tool, args, expected) in [
        ("refund", r#"{"amount": 100.00, "currency": "usd"}"#, Allow),
        ("refund", r#"{"amount": 1e2, "currency": "usd"}"#, Allow),
        ("refund", r#"{"amount": 100.000000000000000001, "currency": "usd"}"#, Hold),
        ("refund", r#"{"amount": 100.00000000000000000000000000000001, "currency": "usd"}"#, Hold),
        ("refund", r#"{"amount": "5", "currency": "usd"}"#, Hold),
        ("refund", r#"{"amount": 5}"#, Hold),
        ("wire", r#"{"to": {"country": "fr"}}"#, Hold),
        ("wire", r#"{"to": {"country": "xa"}}"#, Deny),
        ("wire", r#"{"to": {"country": "[masked:00]"}}"#, Deny),
        ("wire", r#"{"to": {"country": "xa"}, "to.country": "fr"}"#, Deny),
        ("wire", r#"{"to": 4}"#, Deny),
    ] {
        let action =
            Action { args: args.parse().unwrap(), ..action(&format!("call:billing/{tool}")) };
        assert_eq!(rules.judge(&action).decision(), expected, "{tool} {args}");
    }
}

#[test]
fn a_charge_is_exact_and_paid_once_along_a_chain() {
    let policy = "[[charge]]\non = ['call:billing/refund']\nunit = 'usd'\namount = 'amount'";
    let rules = rules(&[policy, policy]);
    let charge = |args: &str| {
        rules.charges(&Action { args: args.parse().unwrap(), ..action("call:billing/refund") })
    };
    assert_eq!(charge(r#"{"amount": 9.99}"#).unwrap()[&"usd".parse().unwrap()].to_string(), "9.99");
    for args in ["{}", r#"{"amount": -1}"#, r#"{"amount": "1"}"#, r#"{"amount": 1e20}"#] {
        assert!(matches!(charge(args), Err(Denial::Charge { .. })), "{args}");
    }
    assert!(rules.charges(&action("call:billing/list")).unwrap().is_empty());
}

#[test]
fn every_link_checks_the_workspace() {
    let open = "[[rule]]\nallow = ['write:./**']";
    let rules = rules(&[open, &format!("workspaces = ['~/src/*']\n{open}")]);
    for (workspace, expected) in [("/u/src/a", Allow), ("/u/src/a/b", Deny), ("/u/app", Deny)] {
        let action =
            Action { workspace: workspace.parse().ok(), ..action(&format!("write:{workspace}/f")) };
        assert_eq!(rules.judge(&action).decision(), expected, "{workspace}");
    }
    for workspace in ["/", "/etc", "/u", "/u/.ssh"] {
        let action =
            Action { workspace: workspace.parse().ok(), ..action(&format!("write:{workspace}/f")) };
        assert_eq!(self::rules(&[open]).judge(&action).decision(), Deny, "{workspace}");
    }
}

#[test]
fn a_worktrees_common_directory_counts_as_its_git_folder() {
    let rules = rules(&[STARTER_POLICY]);
    for (common_dir, path, expected) in [
        ("/u/main/.git", "/u/main/.git/index", Allow),
        ("/u/main/.git", "/u/main/.git/hooks/pre-push", Hold),
        ("/u/main/.git", "/u/main/file", Hold),
        ("/u/main", "/u/main/file", Hold),
    ] {
        let action =
            Action { common_dir: common_dir.parse().ok(), ..action(&format!("write:{path}")) };
        assert_eq!(rules.judge(&action).decision(), expected, "{path}");
    }
}

#[test]
fn the_order_of_rules_never_matters() {
    let mut sections: Vec<_> = STARTER_POLICY.split("[[rule]]").collect();
    sections[1..].reverse();
    let cases = [
        ("exec:cargo test", Allow),
        ("exec:git push", Hold),
        ("read:/u/.ssh/id_ed25519", Deny),
        ("read:/u/.ssh/config", Hold),
    ];
    assert_decisions(STARTER_POLICY, &cases);
    assert_decisions(&sections.join("[[rule]]"), &cases);
}

#[test]
fn a_mistake_is_refused_with_its_place_and_a_way_out() {
    for (source, expected) in [
        ("[[rule]]\n  alow = []", "line 2, column 3: unknown key `alow`; did you mean `allow`?"),
        ("[[rules]]", "line 1, column 3: unknown key `rules`; did you mean `rule`?"),
        (
            "[[rule]]\ndeny = ['exce:rm']",
            "line 2, column 9: bad pattern: `exce` is not a kind of effect; did you mean `exec`?",
        ),
        ("[[rule]]\ndeny = ['read:src/**']", "did you mean `./src/**`?"),
        ("[[rule]]\ndeny = ['read:./vault/']", "write `./vault/**`"),
        ("[[rule]]\ndeny = ['read:./a//b']", "a spare `/`"),
        ("[[rule]]\ndeny = ['read:./**.pem']", "a whole segment"),
        ("[[rule]]\ndeny = ['read:']", "a path starts with"),
        ("[[rule]]\ndeny = ['call:']", "names no tool"),
        ("[[rule]]\nhold = []\npasskey = 'yes'", "true, false or"),
        ("deny = []", "it belongs in a `[[rule]]`"),
        ("[[rule]]\ndeny = ['read:./../x']", "without `.` and `..`"),
        ("[[rule]]\ndeny = ['net:https://a.org']", "with no scheme"),
        ("[[rule]]\ndeny = ['exec:git\u{a0}push']", "typographic"),
        ("[[rule]]\ndeny = ['exec:git push –force']", "typographic"),
        ("[[rule]]\ndeny = 'exec:rm'", "expected a list"),
        ("[[rule]]\nallow = []\ndeny = []", "start another with `[[rule]]`"),
        ("[[rule]]\nallow = []\ndefault = 'hold'", "it belongs at the top of the file"),
        ("[[rule]]\nhold = []\nquorum = 2", "from 1 to the number of approvers, 1"),
        ("[[rule]]\nhold = []\napprovers = ['a', 'a']\nquorum = 2", "number of approvers, 1"),
        ("[[rule]]\nhold = []\ntimeout = '10'", "a duration such as"),
        ("[[rule]]\nallow = []\nwhen = { n = { mx = 1 } }", "did you mean `max`?"),
        ("[[rule]]\nallow = []\nwhen = { n = 1 }", "expected a test"),
        ("[rule]\nallow = []", "start each one with `[[rule]]`"),
        ("default = 'allow'", "to allow, write a rule"),
        ("version = 2\n[[limit]]", "upgrade paraph"),
        ("\u{feff}défaut = ", "line 1, column"),
    ] {
        let error = parse(source).unwrap_err().to_string();
        assert!(error.contains(expected), "{source}: {error}");
    }
    assert!(parse(&"[[rule]]\ndeny=[]\n".repeat(crate::limits::RULES + 1)).is_err());
    assert!(parse(&format!("x = {}", "[".repeat(100_000))).is_err());
    assert!(parse(&format!("[[rule]]\nallow=[]\nwhen.{}max = 1", "a.".repeat(100_000))).is_err());
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let saved = format!("\u{feff}{}", STARTER_POLICY.replace('\n', "\r\n"));
    assert_decisions(&saved, &[("exec:git push", Hold), ("exec:ls", Allow)]);
}

#[test]
fn each_form_of_pattern_and_exception_matches_what_it_says() {
    assert_decisions(
        r#"[[rule]]
        allow = ["exec:g*", "exec:cat -", "net:a.org", "net:b.org:443", "read:/"]
        except = ["exec:git gc"]
        [[rule]]
        deny = ["exec:git -[DM]", "exec:git stash drop", "exec:shred", "net:a.org:443"]"#,
        &[
            ("exec:git branch -d", Allow),
            ("exec:git branch -D", Deny),
            ("exec:git gc", Deny),
            ("exec:git drop", Allow),
            ("exec:ls", Deny),
            ("exec:cat -", Allow),
            ("exec:cat a", Deny),
            ("exec:$program", Deny),
            ("net:a.org", Deny),
            ("net:b.org", Deny),
            ("read:/", Deny),
        ],
    );
}

#[test]
fn a_workspace_that_is_not_admitted_gains_nothing_from_an_exception() {
    let source = "workspaces = ['/u/other']\n[[rule]]\nallow = ['read:/**']\n\
                  [[rule]]\ndeny = ['read:**/.env']\nexcept = ['read:./a/.env', 'read:**/b/.env']";
    assert_decisions(source, &[("read:/u/app/a/.env", Deny), ("read:/u/app/b/.env", Allow)]);
}

#[test]
fn equals_compares_values_of_one_type() {
    let rules = rules(&["[[rule]]\nallow = ['call:a']\nwhen = { b.equals = true, n.equals = 2 }"]);
    for (args, expected) in
        [("true, \"n\": 2.0", Allow), ("false, \"n\": 2", Deny), ("true, \"n\": \"2\"", Deny)]
    {
        let action =
            Action { args: format!("{{\"b\": {args}}}").parse().unwrap(), ..action("call:a") };
        assert_eq!(rules.judge(&action).decision(), expected, "{args}");
    }
}

#[test]
fn a_denial_names_a_rule_before_a_default() {
    let rules = rules(&["[[rule]]\ndeny = ['call:b']"]);
    let effects = ["call:a", "call:b"].map(|it| action(it).effects.remove(0)).into();
    let Verdict::Deny(denial) = rules.judge(&Action::new("test", effects)) else { panic!() };
    assert_eq!(denial.effect(), Some(1));
    assert_eq!(denial.to_string(), "denied by rule 1 of scope default (`call:b`)");
}

#[test]
fn a_policy_at_a_limit_is_read_and_one_past_it_is_not() {
    use crate::limits::*;
    let units = |count| {
        (0..count).map(|n| format!("[[charge]]\non = []\nunit = '{n}'\namount = 1\n")).collect()
    };
    let rule = |rest: String| format!("[[rule]]\ndeny = {rest}");
    let cases: [(&dyn Fn(usize) -> String, usize); 6] = [
        (&|count| "#".repeat(count), POLICY_BYTES),
        (&units, UNITS),
        (&|count| rule(format!("[]\nwhy = '{}'", "a".repeat(count))), NOTE_BYTES),
        (&|count| rule(format!("[]\nwhen.a.glob = '{}'", "a".repeat(count))), PATTERN_BYTES),
        (&|count| rule(format!("['exec:a{}']", " a".repeat(count))), 32),
        (&|count| rule(format!("['call:a{{{}}}']", ",".repeat(count))), 255),
    ];
    for (source, most) in cases {
        assert!(parse(&source(most)).is_ok() && parse(&source(most + 1)).is_err(), "{most}");
    }
    let hundred = format!("'call:a{{{}}}',", ",".repeat(99));
    assert!(parse(&rule(format!("[{}]", hundred.repeat(PATTERNS / 100 + 1)))).is_err());
}

#[test]
fn an_unknown_program_can_be_approved_only_where_every_program_is_allowed() {
    assert_decisions("[[rule]]\nallow = ['exec:*']", &[("exec:$program", Hold)]);
    assert_decisions("[[rule]]\nallow = ['exec:g*']", &[("exec:$program", Deny)]);
}

#[test]
fn each_rule_that_holds_is_one_need_and_a_sure_match_can_be_waived() {
    let needs = |source: &str, effects: &[&str]| {
        let effects = effects.iter().map(|it| action(it).effects.remove(0)).collect();
        match rules(&[source]).judge(&Action::new("test", effects)) {
            Verdict::Hold { needs, .. } => needs,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(
        needs(&"[[rule]]\nhold = ['call:*']\n".repeat(100), &["call:a", "call:b"]).len(),
        100
    );
    let both = needs("[[rule]]\nhold = ['exec:git a b', 'exec:git a']", &["exec:git a $b"]);
    assert!(both[0].waivable.is_some());
}
