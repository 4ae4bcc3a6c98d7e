//! What a redeemed grant permits: all that the chain's rules allow, and what was approved.

use paraph_core::{
    AbsPath, Access, Action, Decision, Effect, EntryId, FileEffect, Need, Rules, Verdict,
};

/// A rule that holds: where its policy was logged, and its number there.
type Holder = Option<(EntryId, Option<usize>)>;

pub(crate) struct Permit<'a> {
    pub rules: &'a Rules,
    pub action: &'a Action,
    approved: Vec<Approved<'a>>,
}

/// A file effect of the action, and the rules that an approver set aside for it.
struct Approved<'a> {
    access: Access,
    file: &'a FileEffect,
    holders: Vec<Holder>,
}

impl<'a> Permit<'a> {
    /// The kernel granted `action`, so each effect of it that is held was approved.
    pub fn new(rules: &'a Rules, action: &'a Action) -> Self {
        let held = action.effects.iter().filter_map(|effect| {
            let (access, file) = effect.as_file()?;
            match rules.judge_effects(std::slice::from_ref(effect), action) {
                Verdict::Hold { needs, .. } => {
                    Some(Approved { access, file, holders: needs.iter().map(holder).collect() })
                }
                _ => None,
            }
        });
        Self { rules, action, approved: held.collect() }
    }

    pub fn approved(&self) -> impl Iterator<Item = (Access, &'a FileEffect)> {
        self.approved.iter().map(|approved| (approved.access, approved.file))
    }

    /// What the rules alone say of the whole action.
    pub fn decision(&self) -> Decision {
        self.rules.judge(self.action).decision()
    }

    /// Approving a folder sets aside only the rules that the approver was shown: `~/app` may be
    /// open while `~/app/.env` is still held.
    pub fn decision_on(&self, access: Access, path: &AbsPath) -> Decision {
        self.decision_as(access, path, path)
    }

    /// The rules' word on `usual`, for a `path` that stands for it. An approver may have named either.
    pub fn decision_as(&self, access: Access, path: &AbsPath, usual: &AbsPath) -> Decision {
        let is_approved = |need: &Need| {
            self.approved.iter().any(|approved| {
                [path, usual].iter().any(|it| approved.covers(access, it))
                    && approved.holders.contains(&holder(need))
            })
        };
        match self.verdict(&Effect::file(access, usual.clone().into())) {
            Verdict::Hold { needs, .. } if needs.iter().all(is_approved) => Decision::Allow,
            verdict => verdict.decision(),
        }
    }

    pub fn allows(&self, access: Access, path: &AbsPath) -> bool {
        self.decision_on(access, path) == Decision::Allow
    }

    /// What the rules alone say.
    pub fn verdict(&self, effect: &Effect) -> Verdict {
        self.rules.judge_effects(std::slice::from_ref(effect), self.action)
    }
}

impl Approved<'_> {
    fn covers(&self, access: Access, path: &AbsPath) -> bool {
        let reaches =
            |granted: &AbsPath| granted == path || self.file.tree && granted.contains(path);
        (self.access == access || self.access == Access::Write && access != Access::Read)
            && [&self.file.path].into_iter().chain(&self.file.written).any(reaches)
    }
}

fn holder(need: &Need) -> Holder {
    need.rule.as_ref().map(|rule| (rule.policy, rule.number))
}

#[cfg(test)]
pub(crate) mod tests {
    use paraph_core::{Bound, Link, Name, Places, Policy, PolicyText};

    use super::*;

    /// A chain with these policies, from the scope's down.
    pub fn rules_of(sources: &[&str], user_home: Option<AbsPath>) -> Rules {
        let bounds = sources.iter().zip(0..).map(|(source, entry)| {
            let places = Places { user_home: user_home.clone(), ..Places::default() };
            let policy = Policy::parse(PolicyText { source: (*source).into(), places }).unwrap();
            let entry = EntryId(entry);
            let link =
                if entry.0 == 0 { Link::Scope(Name::DEFAULT) } else { Link::Delegation(entry) };
            Bound { link, entry, owner: Name::DEFAULT, policy: policy.into() }
        });
        Rules { owner: Name::DEFAULT, bounds: bounds.collect(), waivers: vec![] }
    }
}
