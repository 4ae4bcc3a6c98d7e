//! All the policies over one request, judged together: the strictest answer wins.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::pattern::Subject;
use super::{Charge, Decision, Hit, Pattern, Places, Policy, Price, when};
use crate::{
    Action, Amount, Cost, Denial, Duration, Effect, EntryId, Grade, Invalid, Json, Name, Printable,
    Salt, Time, limits,
};

/// The policies of a chain, from the first scope down to the caller's own delegation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rules {
    /// The owner of the request's scope, who approves what is opaque.
    pub owner: Name,
    pub bounds: Vec<Bound>,
    /// Only those in force.
    pub waivers: Vec<Arc<Waiver>>,
}

/// One link's policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bound {
    pub link: Link,
    /// Where the policy was logged.
    pub entry: EntryId,
    /// Who approves when a rule names no one.
    pub owner: Name,
    pub policy: Arc<Policy>,
}

/// One link of a chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    Scope(Name),
    /// By the entry that logged it.
    Delegation(EntryId),
}

/// The rule behind a decision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleRef {
    pub link: Link,
    /// Where the policy was logged.
    pub policy: EntryId,
    /// From 1. `None` is the policy's default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub number: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pattern: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<Arc<str>>,
    /// The policy does not let `./` be the action's workspace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub foreign_workspace: bool,
}

/// Approvals that one rule asks for. A hold is released once all its needs are met.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Need {
    /// The place, from 0, of the first effect that it holds.
    pub effect: usize,
    /// `None` for an opaque effect, which is held whatever the rules.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<RuleRef>,
    /// The rule's digest, by which a waiver names it. `None` if the effect is opaque, or only might
    /// match: that cannot be waived.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waivable: Option<Salt>,
    pub approvers: Vec<Name>,
    pub quorum: usize,
    /// The least that each of them must sign with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passkey: Option<Grade>,
}

/// One approver's exception to the rules that held an action.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "WaiverText", into = "WaiverText")]
pub struct Waiver {
    pub text: WaiverText,
    patterns: Vec<Pattern>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WaiverText {
    /// The approval that made it.
    pub entry: EntryId,
    pub by: Name,
    pub pattern: String,
    pub rules: Vec<(Link, Salt)>,
    pub until: Time,
    /// What it was signed with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passkey: Option<Grade>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    /// `rule` is the last link's for the first effect that a rule, not a waiver, allowed.
    Allow {
        rule: Option<RuleRef>,
        waivers: Vec<EntryId>,
    },
    Hold {
        needs: Vec<Need>,
        timeout: Duration,
        waivers: Vec<EntryId>,
    },
    Deny(Denial),
}

/// What the effects judged so far come to, short of a deny.
#[derive(Default)]
struct Tally {
    rule: Option<RuleRef>,
    needs: Vec<Need>,
    timeout: Option<Duration>,
    waivers: BTreeSet<EntryId>,
}

/// One effect before one link.
struct Case<'a> {
    place: usize,
    effect: &'a Effect,
    action: &'a Action,
    bound: &'a Bound,
    admitted: bool,
}

impl Rules {
    pub fn judge(&self, action: &Action) -> Verdict {
        self.judge_effects(&action.effects, action)
    }

    /// What one effect would get as part of `action`, whose own effects are not looked at.
    pub fn decide(&self, effect: &Effect, action: &Action) -> Decision {
        self.judge_effects(std::slice::from_ref(effect), action).decision()
    }

    pub fn judge_effects(&self, effects: &[Effect], action: &Action) -> Verdict {
        if let Some(effect) =
            effects.iter().position(|effect| matches!(effect, Effect::Protected(_)))
        {
            return Verdict::Deny(Denial::Protected { effect });
        }
        if !matches!(self.bounds.first(), Some(Bound { link: Link::Scope(name), .. }) if *name == Name::DEFAULT)
        {
            return Verdict::Deny(Denial::NoPolicy);
        }
        let admitted: Vec<_> =
            self.bounds.iter().map(|bound| bound.policy.admits_workspace(action)).collect();
        let mut tally = Tally::default();
        // A rule with a `why` tells the agent more than a default does, so the search goes on.
        let mut by_default = None;
        for (place, effect) in effects.iter().enumerate() {
            let subjects = Subject::of(effect, action);
            if subjects.first().is_none_or(
                |subject| matches!(subject, Subject::Exec(command) if command.program.is_none()),
            ) {
                let approvers = vec![self.owner.clone()];
                tally.hold(
                    Need {
                        effect: place,
                        rule: None,
                        waivable: None,
                        approvers,
                        quorum: 1,
                        passkey: None,
                    },
                    limits::HOLD_TIMEOUT,
                );
            }
            for (bound, &admitted) in
                self.bounds.iter().zip(&admitted).rev().filter(|_| !subjects.is_empty())
            {
                let hits = bound.policy.hits(&subjects, &action.args, admitted);
                match self.weigh(
                    &Case { place, effect, action, bound, admitted },
                    &hits,
                    &mut tally,
                ) {
                    Err(rule) if rule.number.is_some() => {
                        return Verdict::Deny(Denial::Rule { effect: place, rule });
                    }
                    Err(rule) => {
                        by_default = by_default.or(Some(Denial::Rule { effect: place, rule }))
                    }
                    Ok(()) => {}
                }
            }
        }
        let waivers = tally.waivers.into_iter().collect();
        match (by_default, tally.timeout) {
            (Some(denial), _) => Verdict::Deny(denial),
            (None, Some(timeout)) => Verdict::Hold { needs: tally.needs, timeout, waivers },
            (None, None) => Verdict::Allow { rule: tally.rule, waivers },
        }
    }

    /// The error is the rule that denies.
    fn weigh(&self, case: &Case, hits: &[Hit], tally: &mut Tally) -> Result<(), RuleRef> {
        if let Some(hit) =
            hits.iter().find(|hit| hit.certain && hit.rule.decision == Decision::Deny)
        {
            return Err(case.cite(Some(hit)));
        }
        let unmatched = !hits.iter().any(|hit| hit.certain);
        if unmatched && case.bound.policy.default == Decision::Deny {
            return Err(case.cite(None));
        }
        let restrictions = hits.iter().filter(|hit| hit.rule.decision != Decision::Allow).map(Some);
        for hit in restrictions.chain(unmatched.then_some(None)) {
            let need = case.need(hit);
            match self.waivers_for(&need, case) {
                Some(waivers) => tally.waivers.extend(waivers),
                None => tally.hold(need, hit.map_or(limits::HOLD_TIMEOUT, |hit| hit.rule.timeout)),
            }
        }
        if tally.rule.is_none() {
            tally.rule = hits
                .iter()
                .find(|hit| hit.rule.decision == Decision::Allow)
                .map(|hit| case.cite(Some(hit)));
        }
        Ok(())
    }

    /// As many approvers must have waived as would have had to approve.
    fn waivers_for(&self, need: &Need, case: &Case) -> Option<Vec<EntryId>> {
        let rule = (case.bound.link.clone(), need.waivable?);
        let waiver_of = |approver: &Name| {
            self.waivers.iter().find(|waiver| {
                waiver.text.by == *approver
                    && waiver.text.passkey >= need.passkey
                    && waiver.text.rules.contains(&rule)
                    && waiver
                        .patterns
                        .iter()
                        .any(|pattern| pattern.covers(case.effect, case.action))
            })
        };
        let found: Vec<_> = need
            .approvers
            .iter()
            .filter_map(waiver_of)
            .take(need.quorum)
            .map(|waiver| waiver.text.entry)
            .collect();
        (found.len() == need.quorum).then_some(found)
    }

    /// What the `[[charge]]`s come to. A unit that several links charge is paid once, at the most.
    pub fn charges(&self, action: &Action) -> Result<Cost, Denial> {
        let mut cost = Cost::new();
        for bound in self.bounds.iter().filter(|bound| !bound.policy.charges.is_empty()) {
            let subjects: Vec<_> =
                action.effects.iter().flat_map(|effect| Subject::of(effect, action)).collect();
            let mut here = Cost::new();
            for charge in bound.policy.charges_on(&subjects) {
                let sum = here.entry(charge.unit.clone()).or_default();
                *sum = *sum + charge.price(&action.args, &bound.link)?;
            }
            for (unit, amount) in here {
                let most = cost.entry(unit).or_default();
                *most = amount.max(*most);
            }
        }
        Ok(cost)
    }
}

impl Charge {
    fn price(&self, args: &Json, link: &Link) -> Result<Amount, Denial> {
        let name = match &self.amount {
            Price::Fixed(amount) => return Ok(*amount),
            Price::Argument(name) => name,
        };
        let amount = match when::argument(args, name) {
            Some(Json::Number(digits)) => {
                digits.parse().ok().filter(|amount: &Amount| !amount.is_too_large())
            }
            _ => None,
        };
        let argument = name.chars().take(100).collect();
        amount.ok_or_else(|| Denial::Charge {
            link: link.clone(),
            unit: self.unit.clone(),
            argument,
        })
    }
}

impl Case<'_> {
    fn cite(&self, hit: Option<&Hit>) -> RuleRef {
        let in_workspace = |workspace: &crate::AbsPath| {
            self.effect.as_file().is_some_and(|(_, file)| workspace.contains(&file.path))
        };
        RuleRef {
            link: self.bound.link.clone(),
            policy: self.bound.entry,
            number: hit.map(|hit| hit.place + 1),
            pattern: hit.map(|hit| hit.pattern.text().clone()),
            why: hit.and_then(|hit| hit.rule.why.clone()),
            foreign_workspace: hit.is_none()
                && !self.admitted
                && self.action.workspace.as_ref().is_some_and(in_workspace),
        }
    }

    fn need(&self, hit: Option<&Hit>) -> Need {
        let named = hit.map(|hit| &hit.rule.approvers).filter(|approvers| !approvers.is_empty());
        Need {
            effect: self.place,
            rule: Some(self.cite(hit)),
            waivable: hit.map_or(Some(Salt([0; 16])), |hit| hit.certain.then_some(hit.rule.digest)),
            approvers: named.cloned().unwrap_or_else(|| vec![self.bound.owner.clone()]),
            quorum: hit.map_or(1, |hit| hit.rule.quorum),
            passkey: hit.and_then(|hit| hit.rule.passkey),
        }
    }
}

impl Tally {
    fn hold(&mut self, need: Need, timeout: Duration) {
        let key = |need: &Need| {
            (need.rule.as_ref().map(|rule| (rule.policy, rule.number)), need.waivable)
        };
        // More needs than this cannot fit in a leaf, and the action is denied for that.
        if self.needs.len() < limits::LEAF_BYTES / 64
            && !self.needs.iter().any(|known| key(known) == key(&need))
        {
            self.needs.push(need);
        }
        self.timeout = Some(self.timeout.map_or(timeout, |shortest| shortest.min(timeout)));
    }
}

impl Need {
    /// `approvals` are who has approved, and with what.
    pub fn is_met(&self, approvals: &[(&Name, Option<Grade>)]) -> bool {
        let has_approved = |approver: &&Name| {
            approvals.iter().any(|(by, grade)| by == approver && *grade >= self.passkey)
        };
        self.approvers.iter().filter(has_approved).count() >= self.quorum
    }

    /// The rule as a waiver names it, if `approver` may waive it.
    pub fn waivable_by(&self, approver: &Name) -> Option<(Link, Salt)> {
        let link = &self.rule.as_ref().filter(|_| self.approvers.contains(approver))?.link;
        Some((link.clone(), self.waivable?))
    }
}

impl Verdict {
    pub fn decision(&self) -> Decision {
        match self {
            Self::Allow { .. } => Decision::Allow,
            Self::Hold { .. } => Decision::Hold,
            Self::Deny(_) => Decision::Deny,
        }
    }
}

impl TryFrom<WaiverText> for Waiver {
    type Error = Invalid;

    fn try_from(text: WaiverText) -> Result<Self, Invalid> {
        let patterns = Pattern::parse(&text.pattern, &Places::default());
        Ok(Self { patterns: patterns.map_err(|_| Invalid::new(&text.pattern, "a pattern"))?, text })
    }
}

impl Waiver {
    pub fn patterns(&self) -> &[Pattern] {
        &self.patterns
    }
}

impl From<Waiver> for WaiverText {
    fn from(waiver: Waiver) -> Self {
        waiver.text
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Scope(name) => write!(f, "scope {name}"),
            Self::Delegation(entry) => write!(f, "the delegation in entry {entry}"),
        }
    }
}

impl fmt::Display for RuleRef {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.number {
            Some(number) => write!(f, "rule {number} of {}", self.link)?,
            None => write!(f, "the default of {}: no rule allows it", self.link)?,
        }
        if self.foreign_workspace {
            f.write_str(", and that policy does not let this folder be the workspace")?;
        }
        self.pattern.iter().try_for_each(|pattern| write!(f, " (`{}`)", Printable(pattern)))?;
        self.why.iter().try_for_each(|why| write!(f, ": {}", Printable(why)))
    }
}
