//! A user's `~` with one project in it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::Arc;

use paraph_core::{Bound, Decision, Effect, EntryId, Json, Link, Name, Policy, Rules};
use paraph_effects::{Context, Masker, needs_rules, policy_text, refine};
use tempfile::TempDir;

pub const POLICY: &str = include_str!("../cases/policy.toml");
pub const ALLOW_ALL: &str = "[[rule]]\nallow = ['read:/**', 'write:/**', 'exec:*', 'net:*']";

pub struct Fixture {
    pub user_home: PathBuf,
    pub context: Context,
    rules: Rules,
    _folder: TempDir,
}

impl Fixture {
    pub fn new(policy: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let user_home = folder.path().canonicalize().unwrap().join("user");
        for path in ["ledger", "app/.git", "app/src", "app/vault/scratch", ".local/share/paraph"] {
            fs::create_dir_all(user_home.join(path)).unwrap();
        }
        for path in [".env", ".env.example", "src/main.rs", "src/profile.sh", "vault/keys.txt"] {
            fs::write(user_home.join("app").join(path), "").unwrap();
        }
        fs::write(user_home.join("app/.env"), "PORT=80\n").unwrap();
        symlink("app/src/profile.sh", user_home.join(".profile")).unwrap();
        symlink("vault", user_home.join("app/out")).unwrap();
        let (cwd, home) = (user_home.join("app"), user_home.join(".local/share/paraph"));
        let context = Context::new(&cwd, Some(&user_home), &home, BTreeMap::new()).unwrap();
        let text = policy_text(policy, context.user_home.as_ref()).unwrap();
        let owner: Name = "owner".parse().unwrap();
        let bound = Bound {
            link: Link::Scope(Name::DEFAULT),
            entry: EntryId(0),
            owner: owner.clone(),
            policy: Arc::new(Policy::parse(text).unwrap()),
        };
        let rules = Rules { owner, bounds: vec![bound], waivers: vec![] };
        Self { user_home, context, rules, _folder: folder }
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.user_home.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// The decision after every step that a gate takes, and the effects that it rests on.
    pub fn judge(&self, effects: Vec<Effect>) -> (Decision, Vec<String>) {
        let mut action = self.context.action("test", Json::Null, effects);
        if needs_rules(&action) {
            refine(&mut action, &self.rules);
        }
        let action = Masker::new([7; 32]).action(action);
        (self.rules.judge(&action).decision(), self.shown(&action.effects))
    }

    pub fn decide(&self, command: &str) -> Decision {
        self.judge(self.context.shell(command)).0
    }

    pub fn shown(&self, effects: &[Effect]) -> Vec<String> {
        let user_home = self.user_home.to_str().unwrap();
        effects.iter().map(|effect| effect.to_string().replace(user_home, "~")).collect()
    }

    #[track_caller]
    pub fn expect<'a>(&self, cases: impl IntoIterator<Item = (&'a str, &'a str)>) {
        let wrong = cases.into_iter().filter_map(|(expected, command)| {
            let (decision, effects) = self.judge(self.context.shell(command));
            (decision.to_string() != expected)
                .then(|| format!("{command:?} got {decision}, not {expected}: {effects:?}"))
        });
        let wrong: Vec<_> = wrong.collect();
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}
