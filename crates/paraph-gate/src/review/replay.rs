//! Judges the log's actions again, with another policy in one scope's place.

use std::collections::HashMap;
use std::sync::Arc;

use paraph_client::Client;
use paraph_core::{
    Action, Body, Decision, Denial, Entry, EntryId, Event, Filter, Leaf, Name, Policy, RuleRef,
    Rules, Time, Verdict, describe,
};

use super::alone;
use crate::Error;

#[derive(Default)]
pub struct Replay {
    /// How many actions were judged again.
    pub actions: usize,
    pub changes: Vec<Change>,
}

pub struct Change {
    pub entry: EntryId,
    pub was: Decision,
    pub now: Decision,
    /// The effect that the change turns on.
    pub effect: String,
    /// The rule that now decides it, in words.
    pub rule: String,
}

/// The other links of each chain, as they were at that point of the log. Each names its parent.
#[derive(Default)]
struct Links {
    scopes: HashMap<Name, (Option<Rules>, Option<Name>)>,
    delegations: HashMap<EntryId, (Option<Rules>, Option<EntryId>)>,
}

/// Waivers, budgets and revocations are left out on both sides: only the rules are compared.
pub fn replay(
    reader: &Client,
    scope: &Name,
    candidate: &Arc<Policy>,
    since: Option<Time>,
) -> Result<Replay, Error> {
    let (candidate, mut links, mut replay) =
        (alone(candidate), Links::default(), Replay::default());
    for entry in reader.log(Filter::default()) {
        let entry = entry?;
        links.note(&entry);
        let Some(((was, cause), action)) = ruled(&entry.leaf.event).zip(entry.action()) else {
            continue;
        };
        let others = links
            .others(&entry.leaf, scope)
            .filter(|_| since.is_none_or(|since| entry.leaf.time >= since));
        let Some(others) = others else { continue };
        replay.actions += 1;
        let (own, place, rule) = judged(&candidate, action);
        let now = others.iter().map(|rules| judged(rules, action).0).fold(own, Decision::max);
        if now != was {
            let effect = action.effects.get(place.or(cause).unwrap_or_default());
            let effect = describe::clip(describe::list(effect), 200);
            let rule = if now == own { rule } else { "another policy of its chain".into() };
            replay.changes.push(Change { entry: entry.id(), was, now, effect, rule });
        }
    }
    Ok(replay)
}

/// What the rules made of an action, and the effect that it turned on. `None` if they had no say.
fn ruled(event: &Event) -> Option<(Decision, Option<usize>)> {
    match event {
        Event::Observe { would, .. } => ruled(would),
        Event::Allow(allowed) if allowed.waivers.is_empty() => Some((Decision::Allow, None)),
        Event::Allow(_) => Some((Decision::Hold, None)),
        Event::Hold(held) => Some((Decision::Hold, held.needs.first().map(|need| need.effect))),
        Event::Deny(denial @ (Denial::Rule { .. } | Denial::Charge { .. })) => {
            Some((Decision::Deny, denial.effect()))
        }
        _ => None,
    }
}

fn judged(rules: &Rules, action: &Action) -> (Decision, Option<usize>, String) {
    let words = |rule: Option<&RuleRef>| match rule.map(|rule| rule.number) {
        Some(Some(number)) => format!("rule {number}"),
        Some(None) => "the default".to_owned(),
        None => "no rule".to_owned(),
    };
    match (rules.judge(action), rules.charges(action)) {
        (Verdict::Deny(Denial::Rule { effect, rule }), _) => {
            (Decision::Deny, Some(effect), words(Some(&rule)))
        }
        (Verdict::Deny(denial), _) | (_, Err(denial)) => {
            (Decision::Deny, denial.effect(), denial.to_string())
        }
        (Verdict::Hold { needs, .. }, _) => {
            let need = needs.first();
            (Decision::Hold, need.map(|it| it.effect), words(need.and_then(|it| it.rule.as_ref())))
        }
        (Verdict::Allow { .. }, _) => (Decision::Allow, None, "its allow rules".to_owned()),
    }
}

impl Links {
    fn note(&mut self, entry: &Entry) {
        match entry.body.as_ref().filter(|_| entry.leaf.event == Event::Done) {
            Some(Body::AddScope(add)) => {
                self.scopes.insert(add.name.clone(), (None, Some(add.parent.clone())));
            }
            Some(Body::ApplyPolicy(apply)) => {
                self.scopes.entry(apply.scope.clone()).or_default().0 = Some(alone(&apply.policy));
            }
            Some(Body::Delegate(delegate)) => {
                self.delegations.insert(
                    entry.id(),
                    (delegate.policy.as_ref().map(alone), entry.leaf.delegation),
                );
            }
            _ => {}
        }
    }

    /// The policies over an entry, but for that of `scope`. `None` if it is not under that scope.
    fn others(&self, leaf: &Leaf, scope: &Name) -> Option<Vec<&Rules>> {
        let scopes =
            std::iter::successors(leaf.scope.as_ref(), |name| self.scopes.get(*name)?.1.as_ref());
        scopes.clone().find(|name| *name == scope)?;
        let of_scopes = scopes
            .filter(|name| *name != scope)
            .filter_map(|name| self.scopes.get(name)?.0.as_ref());
        let delegations =
            std::iter::successors(leaf.delegation, |entry| self.delegations.get(entry)?.1);
        Some(
            of_scopes
                .chain(delegations.filter_map(|entry| self.delegations.get(&entry)?.0.as_ref()))
                .collect(),
        )
    }
}
