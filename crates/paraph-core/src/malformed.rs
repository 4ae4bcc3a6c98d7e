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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_at_a_limit_is_read_and_one_past_it_is_not() {
        let (digest, key) = (crate::Digest::of(""), crate::PublicKey([0; 32]));
        let hold = format!(r#""hold":1,"action":"{digest}""#);
        let passkey = r#""site":"https://a.org","credential":"","public":"","grade":"passkey""#;
        let check = r#"{"check":{"action":{"tool":"","effects":[{"call":"a"}*]}}}"#;
        for (op, body, filler, most) in [
            (Op::Freeze, r#"{"name":"a"}*"#.into(), " ", limits::BODY_BYTES - 12),
            (Op::Freeze, r#"{"name":"*"}"#.into(), "a", 64),
            (
                Op::SetScope,
                r#"{"name":"a","budget":["a=1"*]}"#.into(),
                r#","a=1""#,
                limits::UNITS - 1,
            ),
            (
                Op::Delegate,
                format!(r#"{{"to":"a","key":"{key}","budget":["a=1"*]}}"#),
                r#","a=1""#,
                limits::UNITS - 1,
            ),
            (Op::CreateMission, r#"{"goal":"*"}"#.into(), "a", limits::GOAL_BYTES),
            (
                Op::CreateMission,
                r#"{"goal":"a","workspace":"/*"}"#.into(),
                "a",
                limits::PATH_BYTES - 1,
            ),
            (Op::Approve, format!(r#"{{{hold},"note":"*"}}"#), "a", limits::NOTE_BYTES),
            (
                Op::Approve,
                format!(r#"{{{hold},"waive":{{"pattern":"call:*","ttl":1}}}}"#),
                "a",
                limits::PATTERN_BYTES - 5,
            ),
            (Op::Reject, format!(r#"{{{hold},"note":"*"}}"#), "a", limits::NOTE_BYTES),
            (Op::AddPasskey, format!(r#"{{{passkey},"label":"*"}}"#), "a", limits::NOTE_BYTES),
            (
                Op::Report,
                r#"{"entry":1,"outcome":{"error":"*"}}"#.into(),
                "a",
                limits::OUTCOME_BYTES,
            ),
            (Op::Query, check.into(), r#",{"call":"a"}"#, limits::EFFECTS - 1),
        ] {
            let parse =
                |count| Body::parse(op, body.replace('*', &filler.repeat(count)).as_bytes());
            assert!(parse(most).is_ok() && parse(most + 1).is_err(), "{body}");
        }
    }

    #[test]
    fn what_serde_cannot_check_is_checked() {
        let key = format!(r#""key":"{}","#, crate::PublicKey([0; 32]));
        let invite = |key: &str, depth, uses| {
            format!(r#"{{"to":"a",{key}"depth":{depth},"replicas":{{"uses":{uses},"until":1}}}}"#)
        };
        let check =
            |effect| format!(r#"{{"check":{{"action":{{"tool":"","effects":[{effect}]}}}}}}"#);
        let erase = |runs| format!(r#"{{"entries":[{runs}]}}"#);
        for (op, good, bad) in [
            (Op::Erase, erase("[1,2],[3,3]"), ["", "[2,1]", "[1,2],[2,3]"].map(erase)),
            (
                Op::Delegate,
                invite(&key, 1, 1),
                [invite("", 1, 1), invite(&key, 0, 1), invite(&key, 1, 0)],
            ),
            (
                Op::Query,
                check(r#"{"exec":[""]}"#),
                ["", r#"{"exec":[]}"#, r#"{"call":""}"#].map(check),
            ),
            (
                Op::Freeze,
                r#"{"name":"a-1"}"#.into(),
                ["-a", "a/b", "aB"].map(|it| format!(r#"{{"name":"{it}"}}"#)),
            ),
        ] {
            Body::parse(op, good.as_bytes()).unwrap();
            bad.iter().for_each(|bad| assert!(Body::parse(op, bad.as_bytes()).is_err(), "{bad}"));
        }
    }
}
