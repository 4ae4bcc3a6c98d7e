use std::collections::BTreeMap;
use std::os::unix::fs::symlink;

use paraph_effects::{Context, Workspace, urls_in};

use crate::fixture::{ALLOW_ALL, Fixture};

#[test]
fn typed_effects_resolve_through_dots_and_links() {
    let fixture = Fixture::new(ALLOW_ALL);
    symlink("../ledger/new.csv", fixture.user_home.join("app/dangling")).unwrap();
    symlink("circle", fixture.user_home.join("app/circle")).unwrap();
    let typed = |text| fixture.shown(&fixture.context.typed(text).unwrap()).join(", ");
    assert_eq!(typed("read:./src/../.env"), "read:~/app/.env");
    assert_eq!(typed("write:out/a/b"), "write:~/app/vault/a/b (written as ~/app/out/a/b)");
    assert_eq!(typed("create:dangling"), "create:~/ledger/new.csv (written as ~/app/dangling)");
    assert_eq!(typed("delete:out"), "delete:~/app/out");
    assert_eq!(typed("delete:~/ledger"), "delete:~/ledger (and all in it)");
    assert_eq!(typed("exec:git push -f"), "exec:git push -f");
    assert_eq!(typed("net:Example.org/a"), "net:example.org/a");
    assert_eq!(typed("net:https://u:p@example.org/x/../%61?q"), "net:example.org:443/a");
    assert_eq!(typed("net:http://0x7f.1:81"), "net:127.0.0.1:81/");
    assert_eq!(typed("call:billing/refund"), "call:billing/refund");
    assert!(typed("read:circle").starts_with("opaque:"));
    for text in ["ls", "run:ls", "read:", "net:a b"] {
        assert!(fixture.context.typed(text).is_err(), "{text}");
    }
}

#[test]
fn an_argv_is_not_expanded_but_its_wrappers_are_seen_through() {
    let fixture = Fixture::new(ALLOW_ALL);
    let argv = |words: &[&str]| fixture.shown(&fixture.context.argv(words));
    assert_eq!(argv(&["echo", "$(ls)", "*"]), ["exec:echo '$(ls)' '*'"]);
    assert_eq!(argv(&["sh", "-c", "rm x"]), ["exec:sh -c 'rm x'", "exec:rm x", "delete:~/app/x"]);
}

#[test]
fn only_paths_are_taken_from_the_environment() {
    let mut fixture = Fixture::new(ALLOW_ALL);
    let env = [("OUT", "/srv/out"), ("NOTE", "private"), ("API_TOKEN", "/starts/like/a/path")];
    fixture.context.env = env.map(|(name, value)| (name.into(), value.into())).into();
    let effects = fixture.context.shell("echo $OUT $NOTE $API_TOKEN ${TMPDIR:-/tmp}");
    assert_eq!(fixture.shown(&effects), ["exec:echo /srv/out $NOTE $API_TOKEN /tmp"]);
}

#[test]
fn a_patch_yields_every_path() {
    let fixture = Fixture::new(ALLOW_ALL);
    let patch = |text| fixture.shown(&fixture.context.patch(text)).join(", ").replace("~/app/", "");
    let envelope = "\u{feff}*** Begin Patch\r\n*** Add File: né w.md\r\n+*** Delete File: no\r\n\
        *** Update File: src/main.rs\r\n*** Move to: lib.rs\r\n  *** Delete File: .env\r\n*** End Patch";
    assert_eq!(
        patch(envelope),
        "create:né w.md, read:src/main.rs, delete:src/main.rs, create:lib.rs, delete:.env"
    );
    let unified = "--- a/src/main.rs\t2027\n+++ b/src/main.rs\n--- a/.env\n+++ /dev/null\n\
        --- /dev/null\n+++ \"b/\\303\\251\"\ndiff --git a/run b/run\nold mode 100644\n";
    assert_eq!(patch(unified), "write:src/main.rs, delete:.env, create:é, create:run");
    assert_eq!(patch("hello"), "opaque:a patch that names no file");
}

#[test]
fn urls_are_found_in_prose() {
    let found: Vec<_> = urls_in("Sum up (https://a.org/x), 请看HTTP://b.org.").collect();
    assert_eq!(found, ["https://a.org/x", "HTTP://b.org"]);
}

#[test]
fn the_workspace_is_the_git_root_and_never_the_users_home() {
    let fixture = Fixture::new(ALLOW_ALL);
    let user_home = &fixture.user_home;
    let around = |path: &str| {
        let context =
            Context::new(&user_home.join(path), Some(user_home), "/h".as_ref(), BTreeMap::new());
        context.unwrap().workspace
    };
    let path = |path: &str| user_home.join(path).as_path().try_into().unwrap();
    let plain = |root| Some(Workspace { root: path(root), common_dir: None });
    fixture.write(".git/HEAD", "");
    assert_eq!(around("app/out/scratch"), plain("app"));
    assert_eq!(around("ledger"), plain("ledger"));
    assert_eq!((around(""), around(".local")), (None, None));

    fixture.write("topic/.git", "gitdir: ../app/.git/worktrees/topic\n");
    fixture.write("app/.git/worktrees/topic/commondir", "../..\n");
    assert_eq!(around("topic"), plain("topic"), "the repository does not know this worktree");
    fixture.write("app/.git/worktrees/topic/gitdir", &format!("{}\n", path("topic/.git")));
    assert_eq!(around("topic").unwrap().common_dir, Some(path("app/.git")));
}
