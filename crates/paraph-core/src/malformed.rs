//! Reads a body, and refuses one that is out of shape or past a limit.

use crate::{
    Action, AddScope, Approve, Body, Effect, Json, Limit, MissionStage, MoveMission, Op, Pattern,
    Places, Printable, Record, RecordKind, Report, SetScope, limits,
};

/// A body that is not what its operation takes. It is refused, and leaves no entry.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", Printable(.0))]
pub struct Malformed(pub String);

impl Body {
    pub fn parse(op: Op, bytes: &[u8]) -> Result<Self, Malformed> {
        let malformed = |error: &dyn std::fmt::Display| {
            Malformed(format!("bad {op} request: {error}").chars().take(500).collect())
        };
        if bytes.len() > limits::BODY_BYTES {
            return Err(malformed(
                &"it is larger than the limit of 1 MiB; record large content by its digest",
            ));
        }
        let text = str::from_utf8(bytes).map_err(|error| malformed(&error))?;
        if matches!(op, Op::ApplyPolicy | Op::Delegate) {
            // Serde refuses a repeated member of a struct, but not of a policy's map of links.
            text.parse::<Json>().map_err(|error| malformed(&error))?;
        }
        let body = Self::from_text(op, text).map_err(|error| malformed(&error))?;
        body.check().map_err(|why| malformed(&why))?;
        Ok(body)
    }

    /// The limits and shapes that serde cannot express.
    fn check(&self) -> Result<(), String> {
        let short = |what: &str, text: Option<&String>, limit: usize| {
            require(text.is_none_or(|text| text.len() <= limit), || {
                format!("{what} is longer than {limit} bytes")
            })
        };
        let few = |budget: &[Limit]| {
            require(budget.len() <= limits::UNITS, || {
                format!("a budget has at most {} limits", limits::UNITS)
            })
        };
        self.action().map_or(Ok(()), check_action)?;
        match self {
            Self::AddScope(AddScope { budget, .. }) | Self::SetScope(SetScope { budget, .. }) => {
                few(budget)
            }
            Self::Erase(erase) => {
                let runs = &erase.entries;
                let is_in_order = runs.iter().all(|(first, last)| first <= last)
                    && runs.is_sorted_by(|a, b| a.1 < b.0);
                require(is_in_order && !runs.is_empty(), || {
                    "name at least one run of entries, in order".into()
                })
            }
            Self::Delegate(delegate) => {
                let can_enrol = delegate.key.is_some() && delegate.depth > 0;
                require(delegate.replicas.is_none_or(|it| it.uses > 0 && can_enrol), || {
                    "an invite for replicas needs a use, a fresh key and a depth".into()
                })?;
                few(&delegate.budget)
            }
            Self::CreateMission(mission) => {
                require(!mission.goal.trim().is_empty(), || "a mission needs a goal".into())?;
                short("the goal", Some(&mission.goal), limits::GOAL_BYTES)?;
                short("the name", mission.name.as_ref(), limits::NOTE_BYTES)
            }
            Self::MoveMission(MoveMission { to, evidence, note, .. }) => {
                let distinct = evidence.iter().collect::<std::collections::BTreeSet<_>>().len();
                require(distinct == evidence.len(), || {
                    "an entry is cited twice as evidence".into()
                })?;
                require(distinct <= limits::EVIDENCE, || {
                    format!("cite at most {} entries", limits::EVIDENCE)
                })?;
                require(*to != MissionStage::Closed || distinct > 0, || {
                    "closing a mission needs evidence: cite at least one of its entries".into()
                })?;
                short("the note", note.as_ref(), limits::NOTE_BYTES)
            }
            Self::Record(Record { kind, source, from, .. }) => {
                let needs_source = matches!(kind, RecordKind::Retrieval | RecordKind::Signal);
                require(
                    !needs_source || source.as_ref().is_some_and(|source| !source.is_empty()),
                    || format!("a {kind} needs its source"),
                )?;
                require(source.is_none() || from.is_none(), || {
                    "a record that rests on a retrieval has that retrieval's source; give one or the other".into()
                })
            }
            Self::Approve(Approve { note, waive, .. }) => {
                waive.iter().try_for_each(|waive| {
                    Pattern::parse(&waive.pattern, &Places::default()).map(drop)
                })?;
                short("the note", note.as_ref(), limits::NOTE_BYTES)
            }
            Self::AddPasskey(add) => short("the label", Some(&add.label), limits::NOTE_BYTES),
            Self::Reject(reject) => short("the note", reject.note.as_ref(), limits::NOTE_BYTES),
            Self::Report(Report { outcome, .. }) => {
                require(outcome.enforced.to_string().len() <= limits::OUTCOME_BYTES, || {
                    "`enforced` is longer than 64 KiB".into()
                })?;
                short("the error", outcome.error.as_ref(), limits::OUTCOME_BYTES)
            }
            _ => Ok(()),
        }
    }
}

fn check_action(action: &Action) -> Result<(), String> {
    require((1..=limits::EFFECTS).contains(&action.effects.len()), || {
        format!("an action has from 1 to {} effects", limits::EFFECTS)
    })?;
    let is_empty = |effect: &Effect| match effect {
        Effect::Exec(words) => words.is_empty(),
        Effect::Call(tool) => tool.is_empty(),
        _ => false,
    };
    require(!action.effects.iter().any(is_empty), || "an effect has no target".into())
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise()) }
}
