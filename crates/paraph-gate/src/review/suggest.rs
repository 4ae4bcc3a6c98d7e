//! Proposes narrow rules for what has been approved and would still be held.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use paraph_client::Client;
use paraph_core::{Action, Effect, EntryId, Event, Filter, Name, Policy, Rules, Time, Verdict};

use super::alone;
use super::pattern::{covers, spellings};
use crate::Error;

/// So many different commands of one subcommand, or files of one folder, share one pattern.
const ALIKE: usize = 3;

pub struct Suggestion {
    pub pattern: String,
    /// The hold rule, from 1, whose `except` needs it. `None` for a new `allow`.
    pub except_in: Option<usize>,
    /// The approved holds that it covers.
    pub holds: BTreeSet<EntryId>,
}

/// An approved effect, with one thing that holds it and the patterns that would cover it.
struct Approved {
    hold: EntryId,
    rule: Option<usize>,
    patterns: Vec<String>,
}

/// Nothing is proposed that covers a held effect which someone rejected.
pub fn suggest(
    reader: &Client,
    scope: &Name,
    policy: &Arc<Policy>,
    since: Option<Time>,
) -> Result<Vec<Suggestion>, Error> {
    let (rules, user_home) = (alone(policy), policy.text().places.user_home.as_ref());
    let (mut open, mut approved, mut rejected) = (HashMap::new(), vec![], vec![]);
    for entry in reader.log(Filter { scope: Some(scope.clone()), since, ..Filter::default() }) {
        let entry = entry?;
        let hold = entry.subject();
        match entry.leaf.event {
            Event::Hold(_) => open.extend(entry.action().map(|action| (hold, action.clone()))),
            Event::Reject { .. } => rejected.extend(open.remove(&hold)),
            Event::Expire { .. } => drop(open.remove(&hold)),
            Event::Approve { released: true } => {
                let Some(action) = open.remove(&hold) else { continue };
                for effect in &action.effects {
                    let patterns = spellings(effect, &action, user_home);
                    let of = |rule| Approved { hold, rule, patterns: patterns.clone() };
                    approved.extend(holders(&rules, effect, &action).into_iter().map(of));
                }
            }
            _ => {}
        }
    }
    let is_refused = |pattern: &str| {
        rejected.iter().any(|action| {
            let is_held = |effect| !holders(&rules, effect, action).is_empty();
            action
                .effects
                .iter()
                .any(|effect| covers(pattern, effect, action, user_home) && is_held(effect))
        })
    };
    Ok(gather(&approved, is_refused))
}

/// What surely holds an effect: rules by number, and `None` for the default.
fn holders(rules: &Rules, effect: &Effect, action: &Action) -> Vec<Option<usize>> {
    let Verdict::Hold { needs, .. } = rules.judge_effects(std::slice::from_ref(effect), action)
    else {
        return vec![];
    };
    needs
        .iter()
        .filter(|need| need.waivable.is_some())
        .filter_map(|need| Some(need.rule.as_ref()?.number))
        .collect()
}

fn gather(approved: &[Approved], is_refused: impl Fn(&str) -> bool) -> Vec<Suggestion> {
    let mut narrow_under = HashMap::<_, BTreeSet<_>>::new();
    for it in approved {
        narrow_under.entry((it.rule, it.patterns.last())).or_default().insert(it.patterns.first());
    }
    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    for it in approved {
        // An exception to a hold rule stays as narrow as what was approved.
        let is_common = it.rule.is_none()
            && narrow_under
                .get(&(it.rule, it.patterns.last()))
                .is_some_and(|all| all.len() >= ALIKE);
        let choices = [it.patterns.last().filter(|_| is_common), it.patterns.first()];
        if let Some(pattern) = choices.into_iter().flatten().find(|pattern| !is_refused(pattern)) {
            found.entry((it.rule, pattern.clone())).or_default().insert(it.hold);
        }
    }
    found
        .into_iter()
        .map(|((except_in, pattern), holds)| Suggestion { pattern, except_in, holds })
        .collect()
}
