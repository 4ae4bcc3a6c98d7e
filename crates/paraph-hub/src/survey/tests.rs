use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use paraph_core::{Action, Decision, Effect, FileEffect, Places, Rules, STARTER_POLICY};
use tempfile::TempDir;

use super::*;
use crate::grant::tests::rules_of;

/// A `~` that holds a workspace, `app`, and paraph's home, `app/var/home`.
struct Machine {
    _folder: TempDir,
    top: AbsPath,
    rules: Rules,
    action: Action,
    hides_sockets: bool,
}

impl Machine {
    fn new(policies: &[&str], files: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let top = AbsPath::try_from(folder.path().canonicalize().unwrap().as_path()).unwrap();
        let action = Action { workspace: top.join("app").ok(), ..Action::new("run", vec![]) };
        let rules = rules_of(policies, Some(top.clone()));
        let machine = Self { _folder: folder, top, rules, action, hides_sockets: false };
        machine.add(files);
        machine
    }

    fn add(&self, files: &str) {
        for file in files.split_whitespace() {
            fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
            fs::write(self.path(file), file).unwrap();
        }
    }

    fn path(&self, below: &str) -> PathBuf {
        Path::new(self.top.as_str()).join(below)
    }

    fn approve(&mut self, access: Access, below: &str, tree: bool) {
        let file = FileEffect { tree, ..self.top.join(below).unwrap().into() };
        self.action.effects.push(Effect::file(access, file));
    }

    fn with_terms<T>(&self, work: impl FnOnce(&Terms) -> T) -> T {
        work(&Terms {
            permit: &Permit::new(&self.rules, &self.action),
            home: &self.top.join("app/var/home").unwrap(),
            read_only: &Pattern::parse("write:**/.claude/settings.json", &Places::default())
                .unwrap(),
            shared: &[],
            hides_sockets: self.hides_sockets,
        })
    }

    /// Checks `path=rights` pairs, where the rights are `rw`, `r` or `-`.
    #[track_caller]
    fn assert(&self, expected: &str) -> View {
        let view = self.with_terms(Survey::of).view;
        for (path, rights) in expected.split_whitespace().filter_map(|it| it.split_once('=')) {
            let found = match view.at(&self.path(path)) {
                Some((_, Mount::Write)) => "rw",
                Some((_, Mount::Read)) => "r",
                _ => "-",
            };
            assert_eq!(found, rights, "{path} in {view:#?}");
        }
        view
    }
}

#[test]
fn the_starter_policy_shows_the_project_and_toolchains() {
    let files = "app/src/a.rs app/.env app/.env.example app/a/b/.env.local app/.git/config \
        app/.git/HEAD app/.git/hooks/x app/.claude/settings.json app/var/home/key notes \
        .ssh/id .gitconfig .cargo/bin/cargo .cargo/credentials.toml";
    let machine = Machine::new(&[STARTER_POLICY], files);
    let view = machine.assert(
        "app/src/a.rs=rw app/new=rw app/.env=- app/.env.example=rw app/a/b/.env.local=- \
         app/.git/config=r app/.git/HEAD=rw app/.git/hooks/new=r app/.claude/settings.json=r \
         app/var/home/key=- notes=- .ssh/id=- .gitconfig=r .cargo/bin/cargo=r \
         .cargo/credentials.toml=- .cargo/registry/new=rw .cache/pip/new=rw",
    );
    let pinned = ["app/.claude", "app/.git", "app/a", "app/a/b", "app/var"];
    assert_eq!(view.pins, pinned.map(|path| machine.path(path).into()).into());
    assert!(view.shows(Path::new("/usr/bin/env")) && !view.shows(Path::new("/tmp/other")));
    assert!(!machine.path("Library").exists());
}

#[test]
fn installed_packages_can_be_removed_whatever_they_ship() {
    let files = "app/node_modules/a/.env app/node_modules/a/.claude/settings.json";
    let view = Machine::new(&[STARTER_POLICY], files).assert(&(files.replace(' ', "=rw ") + "=rw"));
    assert!(view.pins.is_empty());
}

#[test]
fn every_link_of_the_chain_narrows_the_view() {
    let child = "[[rule]]\nallow = ['read:./[!x]*/**', 'write:./docs/*.md', 'read:~/other/**']";
    let parent = "[[rule]]\nallow = ['read:./**', 'write:./**']";
    Machine::new(&[parent, child], "app/src/a app/xyz/a app/docs/a.md app/docs/a.txt other/a")
        .assert("app/src/a=r app/xyz/a=- app/docs/a.md=rw app/docs/a.txt=r other/a=-");
}

#[test]
fn an_approval_opens_only_what_it_named() {
    let policy = "default = 'hold'\n[[rule]]\nallow = ['read:./**']\n\
        [[rule]]\nhold = ['read:**/.env']\n[[rule]]\ndeny = ['read:**/key']";
    let mut machine = Machine::new(&[policy], "app/.env app/a/.env lib/a lib/.env lib/key other");
    machine.approve(Access::Read, "app/.env", false);
    machine.approve(Access::Read, "lib", true);
    machine.assert("app/.env=r app/a/.env=- lib/a=r lib/.env=- lib/key=- other=-");
}

#[test]
fn a_hidden_folder_keeps_its_exceptions() {
    let policy = "[[rule]]\nallow = ['read:~/**']\n\
        [[rule]]\ndeny = ['read:~/.ssh/**']\nexcept = ['read:~/.ssh/*.pub']";
    let machine = Machine::new(&[policy], "notes .ssh/id .ssh/id.pub app/var/home/key");
    let view = machine.assert("notes=r .ssh/id=- .ssh/id.pub=r app/var/home/key=-");
    assert_eq!(view.get(&machine.path(".ssh")), Some(&Mount::Empty));
}

#[test]
fn other_names_of_a_restricted_file_are_restricted() {
    let machine = Machine::new(&[STARTER_POLICY], "app/.env app/a/b app/hooks/x app/.git/HEAD");
    fs::hard_link(machine.path("app/.env"), machine.path("app/a/copy")).unwrap();
    symlink("../hooks", machine.path("app/.git/hooks")).unwrap();
    machine.assert("app/a/copy=- app/a/b=rw app/hooks/x=r app/.git/hooks=r");
}

#[test]
fn sockets_are_masked_where_landlock_cannot_close_them() {
    let mut machine = Machine::new(&[STARTER_POLICY], "app/a/b");
    let _listener = UnixListener::bind(machine.path("app/a/socket")).unwrap();
    machine.assert("app/a/socket=rw");
    machine.hides_sockets = true;
    machine.assert("app/a/socket=- app/a/b=rw");
}

#[test]
fn the_guard_judges_what_does_not_exist_yet() {
    let machine = Machine::new(&[STARTER_POLICY], "app/agents/a .cargo/bin/cargo");
    symlink("agents", machine.path("app/.claude")).unwrap();
    symlink("missing", machine.path("app/.envrc")).unwrap();
    let sent = serde_json::to_string(&machine.with_terms(|terms| {
        let survey = Survey::of(terms);
        survey.guard(terms.permit, &survey.view)
    }))
    .unwrap();
    let guard: Guard = serde_json::from_str(&sent).unwrap();
    for (access, path, expected) in [
        (Access::Create, "app/src/a.rs", Decision::Allow),
        (Access::Create, "app/.env.example", Decision::Allow),
        (Access::Create, "app/a/b/.envrc", Decision::Hold),
        (Access::Read, "app/a/b/.envrc", Decision::Allow),
        (Access::Read, "app/a/.env.local", Decision::Hold),
        (Access::Create, "app/a/.mcp.json", Decision::Allow),
        (Access::Create, "app/a/.claude/settings.json", Decision::Deny),
        (Access::Create, "app/missing", Decision::Deny),
        (Access::Create, "app/agents/settings.json", Decision::Deny),
        (Access::Create, "app/node_modules/a/.claude/settings.json", Decision::Allow),
        (Access::Create, "app/node_modules/a/.env", Decision::Allow),
        (Access::Read, "app/var/home/key", Decision::Deny),
        (Access::Read, ".cargo/credentials.toml", Decision::Deny),
        (Access::Create, ".cargo/registry/src/a/.env", Decision::Allow),
    ] {
        assert_eq!(guard.decision(access, &machine.path(path)), expected, "{path}");
    }
    let is_alike = |one, other| guard.is_alike_below(&machine.path(one), &machine.path(other));
    assert!(is_alike("app/a", "app/b/c") && is_alike("app/node_modules/a", "app/node_modules/.a"));
    assert!(!is_alike("app/a", "app/.vscode") && !is_alike("app/node_modules/a", "app/a"));
    let leads = |path| guard.leads_to_restrictions(&machine.path(path));
    assert!(
        leads("app/a/.git")
            && leads("app/.vscode")
            && !leads("app/a")
            && !leads("app/node_modules")
    );
}
