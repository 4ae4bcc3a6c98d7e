//! Policies: lists of rules, and what one policy says of one effect.

mod exec_pattern;
mod file_pattern;
mod glob;
mod index;
mod parse;
mod pattern;
mod rules;
#[cfg(test)]
mod tests;
mod when;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use self::file_pattern::FileSubject;
pub use self::file_pattern::{FilePattern, Reach};
pub use self::glob::{Glob, escape_glob};
use self::index::Index;
pub use self::parse::PolicyError;
pub use self::pattern::Pattern;
use self::pattern::Subject;
pub use self::rules::{Bound, Link, Need, RuleRef, Rules, Verdict, Waiver, WaiverText};
use self::when::Condition;
use crate::{AbsPath, Access, Action, Amount, Duration, Json, Name, Salt, words};

/// The policy that first use applies.
pub const STARTER_POLICY: &str = include_str!("starter.toml");

words! {
    /// From the most lenient to the strictest.
    pub enum Decision("allow, hold or deny") {
        Allow = "allow",
        Hold = "hold",
        Deny = "deny",
    }
}

/// A policy as it is signed and logged: the file's text, and what its paths meant at that time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PolicyText {
    pub source: String,
    #[serde(default)]
    pub places: Places,
}

/// What only the file system knows about a policy's paths.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Places {
    /// What `~` stands for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user_home: Option<AbsPath>,
    /// Where a pattern's [`FilePattern::start`] really is, for those that lead through a link.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub links: BTreeMap<AbsPath, AbsPath>,
}

#[derive(Debug)]
pub struct Policy {
    text: PolicyText,
    default: Decision,
    workspaces: Option<Vec<FilePattern>>,
    rules: Vec<Rule>,
    charges: Vec<Charge>,
    index: Index,
    charge_index: Index,
}

#[derive(Debug)]
pub struct Rule {
    pub decision: Decision,
    pub patterns: Vec<Pattern>,
    pub except: Vec<Pattern>,
    pub why: Option<Arc<str>>,
    when: Vec<Condition>,
    /// Empty for the scope's owner.
    approvers: Vec<Name>,
    quorum: usize,
    passkey: Option<crate::Grade>,
    timeout: Duration,
    /// Of what it matches, so that a waiver outlives an edit elsewhere in the file.
    digest: Salt,
}

#[derive(Debug)]
struct Charge {
    on: Vec<Pattern>,
    unit: Name,
    amount: Price,
}

#[derive(Debug, PartialEq)]
enum Price {
    Fixed(Amount),
    Argument(String),
}

/// A deny or hold matches if any reading of an effect does, an allow only if all do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    Any,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Match {
    No,
    /// It depends on something that the gate could not work out.
    Maybe,
    Yes,
}

/// A rule that applies to an effect.
#[derive(Clone, Copy)]
struct Hit<'a> {
    /// From 0.
    place: usize,
    rule: &'a Rule,
    pattern: &'a Pattern,
    certain: bool,
}

impl Policy {
    pub fn parse(text: PolicyText) -> Result<Self, PolicyError> {
        parse::policy(text)
    }

    pub fn text(&self) -> &PolicyText {
        &self.text
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// Every path pattern in the file, whatever it is for.
    pub fn file_patterns(&self) -> impl Iterator<Item = &FilePattern> {
        let in_rules = self.rules.iter().flat_map(|rule| rule.patterns.iter().chain(&rule.except));
        let in_charges = self.charges.iter().flat_map(|charge| &charge.on);
        in_rules
            .chain(in_charges)
            .filter_map(Pattern::as_file)
            .chain(self.workspaces.iter().flatten())
    }

    /// Every approver that a rule names.
    pub fn approvers(&self) -> impl Iterator<Item = &Name> {
        self.rules.iter().flat_map(|rule| &rule.approvers)
    }

    pub fn charged_units(&self) -> impl Iterator<Item = &Name> {
        self.charges.iter().map(|charge| &charge.unit)
    }

    /// Whether this policy lets `./` stand for the action's workspace.
    pub fn admits_workspace(&self, action: &Action) -> bool {
        let Some(workspace) = &action.workspace else { return false };
        workspace.can_be_workspace(self.text.places.user_home.as_ref())
            && self.workspaces.as_ref().is_none_or(|patterns| {
                let folder = FileSubject::new(Access::Read, workspace, false, action);
                patterns.iter().any(|pattern| pattern.matches(&folder, Reading::All))
            })
    }

    /// The rules that apply to an effect, in the file's order, each once.
    ///
    /// Where the workspace is not `admitted`, `./` gives nothing, yet still denies and holds.
    fn hits<'a>(&'a self, subjects: &[Subject], args: &Json, admitted: bool) -> Vec<Hit<'a>> {
        let mut hits = vec![];
        for (form, subject) in subjects.iter().enumerate() {
            self.index.candidates(subject, &mut |place, pattern| {
                let Some(rule) = self.rules.get(place) else { return };
                let Some(pattern) = rule.patterns.get(pattern) else { return };
                let found = match rule.decision {
                    // Only the resolved path, which comes first, can be allowed.
                    Decision::Allow
                        if form > 0
                            || !admitted
                                && pattern.as_file().is_some_and(FilePattern::is_relative) =>
                    {
                        Match::No
                    }
                    Decision::Allow => rule.allows(pattern, subject, args),
                    Decision::Hold | Decision::Deny => {
                        rule.restricts(pattern, subject, args, admitted)
                    }
                };
                if found != Match::No {
                    hits.push(Hit { place, rule, pattern, certain: found == Match::Yes });
                }
            });
        }
        hits.sort_by_key(|hit| (hit.place, !hit.certain, hit.pattern.text()));
        hits.dedup_by_key(|hit| hit.place);
        hits
    }

    /// The charges on any of these, in the file's order, each once.
    fn charges_on(&self, subjects: &[Subject]) -> impl Iterator<Item = &Charge> {
        let mut found = BTreeMap::new();
        for subject in subjects {
            self.charge_index.candidates(subject, &mut |place, pattern| {
                let applies = |charge: &&Charge| {
                    let on = charge.on.get(pattern);
                    on.is_some_and(|on| on.matches(subject, Reading::Any) != Match::No)
                };
                found.extend(self.charges.get(place).filter(applies).map(|it| (place, it)));
            });
        }
        found.into_values()
    }
}

impl Rule {
    fn allows(&self, pattern: &Pattern, subject: &Subject, args: &Json) -> Match {
        Match::from(
            pattern.matches(subject, Reading::All) == Match::Yes
                && self
                    .except
                    .iter()
                    .all(|except| except.matches(subject, Reading::Any) == Match::No)
                && when::evaluate(&self.when, args) == Some(true),
        )
    }

    fn restricts(
        &self,
        pattern: &Pattern,
        subject: &Subject,
        args: &Json,
        admitted: bool,
    ) -> Match {
        let excuses = |except: &Pattern| {
            (admitted || !except.as_file().is_some_and(FilePattern::is_relative))
                && except.matches(subject, Reading::All) == Match::Yes
        };
        match pattern.matches(subject, Reading::Any) {
            Match::No => Match::No,
            _ if self.except.iter().any(excuses)
                || when::evaluate(&self.when, args) == Some(false) =>
            {
                Match::No
            }
            found => found,
        }
    }
}

impl Match {
    /// What a part that only the shell will know comes to.
    fn unknown(reading: Reading) -> Self {
        if reading == Reading::Any { Self::Maybe } else { Self::No }
    }
}

impl From<bool> for Match {
    fn from(matched: bool) -> Self {
        if matched { Self::Yes } else { Self::No }
    }
}

impl Serialize for Policy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.text.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(PolicyText::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

/// Suggests the choice closest to a typo, or else lists them all.
fn nearest(typed: &str, choices: &[&str]) -> String {
    let typed: String = typed.chars().take(64).flat_map(char::to_lowercase).collect();
    let scored = choices.iter().map(|choice| (strsim::damerau_levenshtein(&typed, choice), choice));
    match scored.min() {
        Some((distance, choice)) if distance <= 2 => format!("did you mean `{choice}`?"),
        _ => format!("use one of: {}", choices.join(", ")),
    }
}
