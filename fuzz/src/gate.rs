//! A project for an agent to stand in, and the steps from its effects to a request.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::LazyLock;

use paraph_core::{Act, Action, Body, Op, Rules, STARTER_POLICY};
use paraph_effects::{Context, Masker, needs_rules, refine};

use crate::policy::{parse, rules};

pub static CONTEXT: LazyLock<Context> = LazyLock::new(|| {
    for folder in ["u/app/.git", "u/app/src", "u/.paraph"] {
        fs::create_dir_all(folder).unwrap();
    }
    fs::write("u/app/.env", "PORT=80\n").unwrap();
    fs::write("u/app/src/a.sh", "git push\n").unwrap();
    for (link, target) in [("u/app/out", "src"), ("u/app/loop", "loop")] {
        let _ = fs::remove_file(link);
        symlink(target, link).unwrap();
    }
    let user_home = Path::new("u").canonicalize().unwrap();
    let (cwd, home) = (user_home.join("app"), user_home.join(".paraph"));
    Context::new(&cwd, Some(&user_home), &home, BTreeMap::new()).unwrap()
});

static RULES: LazyLock<Rules> = LazyLock::new(|| rules(&[&parse(STARTER_POLICY).unwrap()]));

/// Whatever a gate makes of its input, the kernel reads as the gate meant it, unless it is too large.
pub fn assert_can_be_sent(mut action: Action) {
    // The fuzzer's own files are in the root, and grow.
    let is_of_root =
        |file: &paraph_core::FileEffect| file.tree && !file.path.as_str().contains("/u");
    action.effects.retain(|effect| !effect.as_file().is_some_and(|(_, file)| is_of_root(file)));
    if action.effects.is_empty() {
        return;
    }
    if needs_rules(&action) {
        refine(&mut action, &RULES);
    }
    let action = Masker::new([7; 32]).action(action);
    let bytes = Body::Act(Act::new(action.clone())).to_bytes();
    match Body::parse(Op::Act, &bytes) {
        Ok(body) => assert_eq!(body.action(), Some(&action)),
        // Braces can expand a short command past a request's limit. A gate denies that one itself.
        Err(fault) => assert!(bytes.len() > paraph_core::limits::BODY_BYTES, "{fault}"),
    }
}
