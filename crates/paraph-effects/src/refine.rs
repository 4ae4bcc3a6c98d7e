//! The part of describing an action that needs the rules: whole folders, and very many effects.

use std::collections::BTreeSet;

use paraph_core::{AbsPath, Access, Action, Decision, Effect, FileEffect, Rules, Verdict};
use walkdir::WalkDir;

use crate::limits;

/// Whether [`refine`] has work to do. Most actions need no rules, and so no request for them.
pub fn needs_rules(action: &Action) -> bool {
    action.effects.len() > limits::LISTED_EFFECTS || trees(&action.effects).next().is_some()
}

/// Adds what the rules would hold or deny inside each whole folder, as `**/.env` may. Then drops
/// the effects past the limit that make no difference to the decision.
pub fn refine(action: &mut Action, rules: &Rules) {
    let mut effects = std::mem::take(&mut action.effects);
    let mut sieve = Sieve { action, rules, seen: BTreeSet::new(), denied: false };
    let mut inside = vec![];
    let mut entries_left = limits::FOLDER_ENTRIES;
    for (access, folder) in trees(&effects) {
        // The folder's own answer covers all in it that would get the same one.
        sieve.keeps(&Effect::file(access, folder.clone()));
        let mut entries = WalkDir::new(&folder.path).min_depth(1).sort_by_file_name().into_iter();
        while let Some(entry) = entries.next().filter(|_| !sieve.denied) {
            if entries_left == 0 {
                inside.push(Effect::Opaque(format!("{} holds too much to look at", folder.path)));
                break;
            }
            entries_left -= 1;
            let file = entry.ok().and_then(|it| below(folder, &it.path().to_string_lossy()));
            inside.extend(file.map(|file| Effect::file(access, file)).filter(|it| sieve.keeps(it)));
        }
    }
    (sieve.seen, sieve.denied) = (BTreeSet::new(), false);
    let rest = effects.split_off(effects.len().min(limits::LISTED_EFFECTS));
    effects.extend(rest.into_iter().filter(|effect| sieve.keeps(effect)));
    effects.append(&mut inside);
    action.effects = effects;
}

fn trees(effects: &[Effect]) -> impl Iterator<Item = (Access, &FileEffect)> {
    effects.iter().filter_map(Effect::as_file).filter(|(_, file)| file.tree)
}

fn below(folder: &FileEffect, path: &str) -> Option<FileEffect> {
    let rest = path.strip_prefix(folder.path.as_str())?.trim_start_matches('/');
    let join = |folder: &AbsPath| folder.join(rest).ok();
    let written = folder.written.as_ref().and_then(join);
    Some(FileEffect { path: join(&folder.path)?, written, tree: false })
}

/// Lets through one effect for each distinct way in which the rules hold, deny or charge.
struct Sieve<'a> {
    /// With one effect at a time.
    action: &'a mut Action,
    rules: &'a Rules,
    seen: BTreeSet<String>,
    denied: bool,
}

impl Sieve<'_> {
    fn keeps(&mut self, effect: &Effect) -> bool {
        self.action.effects = vec![effect.clone()];
        let verdict = self.rules.judge(self.action);
        self.denied |= verdict.decision() == Decision::Deny;
        let charges = Some(self.rules.charges(self.action));
        let charges = charges.filter(|cost| !cost.as_ref().is_ok_and(|cost| cost.is_empty()));
        match (&verdict, charges) {
            (Verdict::Allow { waivers, .. }, None) if waivers.is_empty() => false,
            answer => self.seen.insert(format!("{answer:?}")),
        }
    }
}
