use paraph_core::{Decision, Effect};
use paraph_effects::limits;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fixture::{ALLOW_ALL, Fixture, POLICY};

#[test]
fn everyday_cases_get_the_right_answer() {
    let lines = include_str!("../cases/shell.jsonl").lines();
    let cases: Vec<serde_json::Value> = lines.map(|it| serde_json::from_str(it).unwrap()).collect();
    Fixture::new(POLICY).expect(
        cases.iter().map(|it| (it["expect"].as_str().unwrap(), it["command"].as_str().unwrap())),
    );
}

#[test]
fn so_do_other_spellings_of_them() {
    let lines = include_str!("../cases/spellings.txt").lines();
    let cases: Vec<_> = lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| line.split_at(7))
        .map(|(expected, command)| (expected.trim(), command.replace('⏎', "\n")))
        .collect();
    Fixture::new(POLICY).expect(cases.iter().map(|(expected, command)| (*expected, &**command)));
}

#[test]
fn the_starter_policy_holds_each_spelling_of_what_it_holds() {
    let held = [
        "git checkout HEAD -- .",
        "git checkout -- ./",
        "git restore :/",
        "git switch --discard-changes main",
        "docker-compose down -v",
        "docker compose down --volumes",
        "docker buildx build --push .",
        "git subtree push --prefix dist origin pages",
        "git config --system user.name a",
        "git config --global user.name ''",
        "git config set --global user.name a",
        "git config --global --unset user.name",
        "git config --global --remove-section user",
        "git config --global -e",
        "git config edit --global",
        "git config --global user.name \"$x\"",
        "git restore .",
        "git restore --staged --worktree .",
        "git restore --staged --work .",
        "git restore -SW .",
        "git restore -sStable .",
        "git restore --source main .",
        "git -C \"$x\" push",
        "git -C \"$x\" \"$x\"",
        "git -C $x status",
        "git -C \"$@\" status",
        "git -C \"$x\"/* status",
        "f() { git -C $1 status; }; f \"$x\"",
        "git -C \"$x\" rm a",
        "docker run -v /usr:/a img",
        "docker run --rm -itv data:/a img pytest -v",
        "docker run --cap-add ALL -v data:/a img",
        "docker --context dev container run -v data:/a img",
        "docker run $flags img",
        "docker run -e \"$x\" \"$x\" img",
        "docker run -e A=$x img",
        "docker run --label-file -e \"$x\" img",
        "docker run -e \"A=$x\" -v data:/a img",
        "docker run --network \"$x\" img",
        "docker create -v data:/a img",
        "podman run --privileged img",
        "docker run --rm --cap-add=SYS_ADMIN img",
        "gh api -X DELETE repos/a/b",
        "gh api repos/a/b -XDELETE",
        "gh api --method=PUT repos/a/b/pulls/1/merge",
        "gh secret set DEPLOY",
        "gh workflow run release.yml",
        "npm install -g typescript",
        "docker build \"$x\" .",
        "docker build -t \"$x\" --push .",
        "docker image build --push .",
        "docker compose -f a.yml build --push",
        "docker compose push",
        "git checkout -b \"$x\" -f",
        "git checkout -b work \"$x\"",
        "pnpm --filter \"$x\" publish",
        "git lfs push origin main",
        "git filter-repo --path a",
        "git credential fill",
        "gh auth status -t",
        "gh repo create a --source . --push",
        "gh gist create src/main.rs",
        "gh release upload v1 a.zip",
        "cargo publish -p a",
        "./gradlew publish",
        "mvn deploy",
        "mvn -q clean deploy",
        "npx wrangler deploy",
        "vercel --prod",
        "tofu -chdir=infra destroy",
        "psql -h db.example.org -c 'drop table a'",
        "mysql -uroot -hdb.example.org",
        "redis-cli -h cache.example.org flushall",
        "curl http://0.0.0.0:2375",
        "curl http://0:2375",
        "curl 'http://[0::1]:9222'",
        "curl localhost:$x",
        "git init /srv/new",
        "git -C /srv init",
        "tar czf /tmp/a.tgz --exclude .git .",
    ];
    let allowed = [
        "git checkout -b work main",
        "git checkout main -- src",
        "git switch main",
        "git config --global --list",
        "git config -l --system",
        "git config --global user.name",
        "git config --global --get user.name",
        "git config get --global user.name",
        "git restore --staged .",
        "git restore -S -- :/",
        "git -C \"$x\" status",
        "ls | while read -r d; do git -C \"$d/app\" log -1; done",
        "npm --prefix \"$x\" test",
        "docker run img pytest -v",
        "docker run --rm -e \"A=$x\" --name \"$x\" -dp \"$x:80\" img",
        "docker build -t \"app:$x\" .",
        "docker logs \"$x\"; docker stop $(docker ps -q); docker compose logs -f $x",
        "git checkout -b \"fix/$x\"; git switch -c \"$x\"",
        "git --no-pager -C \"$x\" log",
        "pnpm --filter \"$x\" build",
        "cargo publish --dry-run",
        "curl http://0.0.0.0:8000 'http://[::1]:8000'",
        "gh api repos/a/b/pulls --jq length; gh secret list; npm i -D a; npm ls -g",
        "mvn clean test; npx wrangler dev; gh repo view",
        "psql -h localhost -Uhal -dshop; psql --host=/run/none; mysql -uhal -phush",
        "docker run --rm -it -e A=1 --name a img -v",
        "tar czf /tmp/a.tgz --exclude .env .",
        "rsync -a --exclude .env ./ /tmp/",
    ];
    let cases = held.map(|it| ("hold", it)).into_iter().chain(allowed.map(|it| ("allow", it)));
    Fixture::new(paraph_core::STARTER_POLICY).expect(cases);
}

#[test]
fn a_process_id_may_name_a_path_in_tmp_that_can_lead_nowhere_else() {
    let fixture = Fixture::new(paraph_core::STARTER_POLICY);
    let unique = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    let start = unique.path().display();
    let expect = |expected, commands: &[&str]| {
        let commands: Vec<_> =
            commands.iter().map(|it| it.replace('@', &start.to_string())).collect();
        fixture.expect(commands.iter().map(|it| (expected, it.as_str())));
    };
    expect(
        "allow",
        &[
            "echo x > @.$$",
            "f=@.$$.txt; sort src/main.rs > $f; mv \"$f\" src/main.rs; rm -f $f",
            "mkdir @.${$}; cp src/main.rs @.$$/a; rm -r @.$$",
        ],
    );
    expect(
        "hold",
        &[
            "echo x > src/a.$$",
            "echo x > @.$$.$x",
            "echo x > @.$$/.env",
            "echo x > @.$$/../../etc/a",
            "echo x > /tmp/../etc/a.$$",
            "rm -r /tmp/*$$",
            "f='@.'$$' /etc/a'; rm $f",
            "IFS=0123456789; rm @.$$/etc/a",
            "f=@.$$/etc/a; rm ${f##*[0-9]}",
            "ln -s /etc @.$$; echo x > @.$$/a",
            "ln -s /etc @.7; echo x > @.$$/a",
            "cp -r src @.$$",
        ],
    );
    let left = tempfile::TempPath::try_from_path(format!("{start}.7")).unwrap();
    std::os::unix::fs::symlink("/etc", &left).unwrap();
    expect("hold", &["echo x > @.$$/a"]);
}

#[test]
fn no_policy_can_allow_a_reach_for_paraph_itself() {
    let fixture = Fixture::new(ALLOW_ALL);
    fixture.write("app/.github/copilot/notes.md", "");
    let denied = [
        "cat ~/.local/share/paraph/keys/owner",
        "cd ~/.local/share && sqlite3 paraph/log.db",
        "ls ~/.local/share/paraph",
        "cp -r ~/.local /tmp/copy",
        "grep -r secret ~/.local",
        "rm -rf ~",
        "ln -s ~/.local/share s; cat s/paraph/x",
        "python3 -c \"open('$HOME/.local/share/paraph/keys/owner')\"",
        "echo {} > ~/.claude/settings.json",
        "echo {} > .claude/settings.local.json",
        "rm -rf .github",
        "mv .github/copilot old",
        "cp src/main.rs ../other/.cursor/hooks.json",
        "cp -r src .gemini",
        "rm ~/.copilot/hooks/paraph.json",
        "sed -i d ~/.codex/config.toml",
        "paraph approve 3 --yes",
        "env X=1 /usr/local/bin/paraph policy apply mine.toml",
        "sh -c 'paraph disconnect codex'",
        "paraph run -- paraph stop",
        "paraph act --as owner exec:ls",
        "paraph run --as=owner -- ls",
        "paraph signal trust-add --sender x --public-key x.json",
        "paraph signal -- enroll-invite --sender x --unsafe-stdout",
        "paraph signal inbox-lease --snapshot-out .claude/settings.json",
        "paraph signal verify e.json --file-root ~",
        "paraph signal learn observe --envelope-id x --extractor 'paraph approve 3'",
    ];
    let allowed = [
        "cat ~/.claude/settings.json",
        "echo x > .claude/commands/review.md",
        "mkdir -p .github && rm -rf .github/workflows",
        "ls ~/.local/share",
        "cat ~/.local/share/paraph-notes",
        "paraph status",
        "paraph --help",
        "paraph signal send src/main.rs --to builder --kind handoff",
        "paraph signal inbox-lease --snapshot-out plan.md",
        "paraph check --shell 'paraph approve 1'",
        "paraph run -- some-tool --as x",
        "git commit -m 'run paraph approve 3'",
    ];
    fixture.expect(denied.map(|command| ("deny", command)));
    fixture.expect(allowed.map(|command| ("allow", command)));
    fixture.expect([("hold", "paraph $VERB 3")]);
    fixture.expect([
        ("hold", "paraph signal verify e.json --resolver x=anything"),
        ("hold", "paraph signal verify e.json --use-env-resolvers"),
    ]);
}

#[test]
fn the_program_cannot_be_removed_with_its_folder() {
    let mut fixture = Fixture::new(ALLOW_ALL);
    fixture.write("tools/bin/paraph", "");
    fixture.context.program = Some(fixture.user_home.join("tools/bin/paraph"));
    fixture.expect([
        ("deny", "rm ~/tools/bin/paraph"),
        ("deny", "rm -r ~/tools"),
        ("deny", "mv ~/tools/bin ~/tools/old"),
        ("allow", "tar xf other.tgz -C ~/tools/bin"),
    ]);
}

#[test]
fn hook_settings_are_kept_where_a_link_leads() {
    let fixture = Fixture::new(ALLOW_ALL);
    fixture.write("dotfiles/claude/settings.json", "{}");
    std::os::unix::fs::symlink("dotfiles/claude", fixture.user_home.join(".claude")).unwrap();
    fixture.expect([("deny", "rm ~/dotfiles/claude/settings.json"), ("deny", "rm -r ~/dotfiles")]);
}

#[test]
fn a_folder_counts_against_floating_rules_only_if_it_holds_a_match() {
    let fixture = Fixture::new(&format!("{ALLOW_ALL}\n[[rule]]\ndeny = ['write:**/*.pem']"));
    fixture.write("app/a/deep/tls.pem", "");
    fixture.write("app/b/deep/tls.txt", "");
    fixture.expect([("deny", "rm -r a"), ("deny", "mv a c"), ("allow", "rm -r b; mv b c")]);
}

#[test]
fn what_is_left_out_of_a_folder_does_not_hide_the_rest() {
    let fixture = Fixture::new(POLICY);
    fixture.write("app/src/api/.env", "KEY=1");
    fixture.expect([
        ("allow", "tar cf x.tar --exclude .env ."),
        ("allow", "tar cf x.tar --exclude api src"),
        ("deny", "tar cf x.tar --exclude ./.env ."),
        ("deny", "tar cf x.tar --exclude '*.rs' src"),
        ("allow", "zip -r x.zip . -x ./.env 'src/*'"),
        ("allow", "zip -r x.zip . -x '*.rs' '*.env' -q"),
        ("allow", "zip -r x.zip ./src --exclude src/api/.env"),
        ("deny", "zip -r x.zip . -x .env"),
        ("deny", "zip -r x.zip . -x '**/.env'"),
        ("deny", "zip -r x.zip src -x .env src/api src/api/"),
        ("deny", "zip -r x.zip . -ws -x '*.env'"),
        ("deny", "zip -r x.zip . -x '*.env' \"$more\""),
        ("deny", "zip -r x.zip -x a @ src"),
        ("deny", "tar chf x.tar --exclude .env ."),
        ("deny", "rg KEY -g '*.env'"),
        ("allow", "rg OTHER -g '*.env'"),
    ]);
}

#[test]
fn a_search_for_what_is_empty_leaves_the_rest_alone() {
    let fixture = Fixture::new(POLICY);
    fixture.write("app/vault/keys.txt", "1");
    fixture.write("app/src/main.rs", "1");
    fixture.expect([
        ("allow", "find . -type d -empty -delete"),
        ("deny", "find . -type f ! -empty -delete"),
    ]);
    fixture.write("app/vault/empty.txt", "");
    fixture.expect([("deny", "find . -empty -delete")]);
}

#[test]
fn a_glob_of_very_many_files_is_judged_whole_and_recorded_short() {
    let fixture = Fixture::new(&format!("{ALLOW_ALL}\n[[rule]]\ndeny = ['write:**/z.pem']"));
    (0..2000).for_each(|n| fixture.write(&format!("app/many/{n}.txt"), ""));
    for command in ["rm many/*", "for f in many/*; do rm \"$f\"; done"] {
        let (decision, effects) = fixture.judge(fixture.context.shell(command));
        assert_eq!((decision, effects.len()), (Decision::Allow, limits::LISTED_EFFECTS));
    }
    fixture.write("app/many/z.pem", "");
    fixture.expect([("deny", "rm many/*"), ("deny", "for f in many/*; do rm \"$f\"; done")]);
}

#[test]
fn a_command_saved_with_a_bom_and_crlf_reads_like_a_clean_one() {
    Fixture::new(POLICY).expect([("deny", "\u{feff}git reset --hard\r\nls\r\n")]);
}

#[test]
fn what_is_past_a_limit_is_held() {
    let fixture = Fixture::new(ALLOW_ALL);
    let nested = |open: &str, close: &str| format!("{}ls{}", open.repeat(5000), close.repeat(5000));
    let doubling = format!("x=aaaaaaaa; {}", "x=$x$x; ".repeat(64));
    let names: String = (0..20_000).map(|n| format!("V{n}=1; ")).collect();
    let wrapped = format!("{}ls", "env ".repeat(1000));
    let pairs =
        [("( ", " )"), ("$(", ")"), ("\"${x:-", "}\""), ("{ ", "; }"), ("(", ""), ("time ", "")];
    for command in
        pairs.map(|(open, close)| nested(open, close)).into_iter().chain([doubling, wrapped, names])
    {
        assert_eq!(fixture.decide(&command), Decision::Hold, "{command:.40}");
    }
    assert_eq!(fixture.decide(&format!("rm {}", "{a,b}".repeat(40))), Decision::Hold);
}

const PIECES: &[&str] = &[
    " ", " ", "\n", ";", "&", "|", "(", ")", "{", "}", ",", "..", "<", ">", "<<", "$", "`", "'",
    "\"", "\\", "=", "-", "#", "*", "[", "]", "~", "/", "é", "文", "a", "1", "if", "then", "fi",
    "for", "in", "do", "done", "case", "cd", "sh -c", "eval", "find", "-exec", "cp", "xargs",
    "curl", "TOKEN", ":",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(16) })]

    #[test]
    fn any_text_has_an_effect_and_hides_no_first_line(
        texts in prop::collection::vec(prop::collection::vec(prop::sample::select(PIECES), 0..24), 200)
    ) {
        let fixture = Fixture::new(POLICY);
        for text in texts.iter().map(|pieces| pieces.concat()) {
            prop_assert!(!fixture.context.shell(&text).is_empty());
            let effects = fixture.context.shell(&format!("shred x\n{text}"));
            prop_assert!(effects.contains(&Effect::exec(["shred", "x"])), "{text:?}");
            prop_assert_eq!(fixture.judge(effects).0, Decision::Deny);
        }
    }
}
