//! Entries as they are read back, and the story that an action's entries tell.

use serde::{Deserialize, Serialize};

use crate::members::objects;
use crate::{Action, Body, Digest, EntryId, Event, Leaf, LeafError, Malformed, Outcome, words};

objects! {
    /// An entry as it is stored: the exact text that was hashed.
    #[derive(PartialEq, Eq)]
    pub struct Stored {
        pub leaf: String,
        ?
        pub body: Option<String>,
    }
}

/// A leaf with its body, checked against each other.
#[derive(Clone, Debug)]
pub struct Entry {
    pub leaf: Leaf,
    /// `None` for what the kernel did by itself, and for an action that is erased.
    pub body: Option<Body>,
}

#[derive(Debug, thiserror::Error)]
pub enum EntryError {
    #[error(transparent)]
    Leaf(#[from] LeafError),
    #[error("its body is missing")]
    BodyMissing,
    #[error("its body is not the one that was signed")]
    BodyChanged,
    #[error(transparent)]
    Body(#[from] Malformed),
}

/// An entry and, in order, those that are about it.
#[derive(Clone, Debug)]
pub struct Story {
    pub first: Entry,
    pub rest: Vec<Entry>,
}

words! {
    /// How far an action has come.
    pub enum Stage("a stage") {
        Denied = "denied",
        Held = "held",
        Rejected = "rejected",
        Expired = "expired",
        /// Allowed or approved, and not yet redeemed.
        Granted = "granted",
        /// Redeemed, with no outcome reported. It may have run, or be running.
        Unknown = "unknown",
        Succeeded = "succeeded",
        Failed = "failed",
    }
}

impl Stored {
    pub fn bytes(&self) -> usize {
        self.leaf.len() + self.body.as_ref().map_or(0, String::len)
    }

    /// Reads the leaf, and checks that the body is the one that it names. An action's may be
    /// absent: whether it was erased, only a later entry can tell.
    pub fn leaf(&self) -> Result<Leaf, EntryError> {
        let leaf = Leaf::parse(&self.leaf)?;
        match (&leaf.request, &self.body) {
            (Some(header), None) if header.op.carries_action() => Ok(leaf),
            (Some(_), None) => Err(EntryError::BodyMissing),
            (header, body)
                if header.as_ref().map(|header| header.body) != body.as_ref().map(Digest::of) =>
            {
                Err(EntryError::BodyChanged)
            }
            _ => Ok(leaf),
        }
    }

    pub fn body(&self, leaf: &Leaf) -> Result<Option<Body>, Malformed> {
        leaf.op()
            .zip(self.body.as_ref())
            .map(|(op, body)| Body::parse(op, body.as_bytes()))
            .transpose()
    }

    pub fn read(&self) -> Result<Entry, EntryError> {
        let leaf = self.leaf()?;
        Ok(Entry { body: self.body(&leaf)?, leaf })
    }
}

impl Entry {
    pub fn id(&self) -> EntryId {
        self.leaf.entry
    }

    pub fn action(&self) -> Option<&Action> {
        self.body.as_ref()?.action()
    }

    /// What an accepted report says.
    pub fn outcome(&self) -> Option<&Outcome> {
        match (&self.leaf.event, &self.body) {
            (Event::Done, Some(Body::Report(report))) => Some(&report.outcome),
            _ => None,
        }
    }

    /// The entry whose story this one is part of. A denial has a story of its own.
    pub fn subject(&self) -> EntryId {
        self.leaf.about.filter(|_| !self.leaf.is_denial()).unwrap_or(self.id())
    }
}

impl Story {
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        [&self.first].into_iter().chain(&self.rest)
    }

    /// `None` unless it began with an action or a denial.
    pub fn stage(&self) -> Option<Stage> {
        self.turning_point().map(|(_, stage)| stage)
    }

    /// The newest entry that moved it on, with the stage that it brought.
    pub fn turning_point(&self) -> Option<(&Entry, Stage)> {
        self.entries().rev().find_map(|entry| {
            let stage = match &entry.leaf.event {
                Event::Deny(_) if entry.id() == self.first.id() => Stage::Denied,
                Event::Hold(_) => Stage::Held,
                Event::Allow(allowed) if allowed.executor.is_some() => Stage::Granted,
                Event::Approve { released: true } => Stage::Granted,
                Event::Allow(_) | Event::Redeem { .. } => Stage::Unknown,
                Event::Reject { .. } => Stage::Rejected,
                Event::Expire { .. } => Stage::Expired,
                _ => entry.outcome()?.stage(),
            };
            Some((entry, stage))
        })
    }
}

impl Outcome {
    /// Success is only ever what was reported, never what is left when nothing was.
    pub fn stage(&self) -> Stage {
        match (self.exit, &self.error) {
            (Some(0), None) => Stage::Succeeded,
            (None, None) => Stage::Unknown,
            _ => Stage::Failed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn success_is_only_what_was_reported() {
        let stage = |exit, error: Option<&str>| {
            Outcome { exit, error: error.map(Into::into), ..Outcome::default() }.stage()
        };
        let stages = [
            stage(None, None),
            stage(Some(0), None),
            stage(Some(0), Some("no")),
            stage(Some(1), None),
        ];
        assert_eq!(stages, [Stage::Unknown, Stage::Succeeded, Stage::Failed, Stage::Failed]);
    }
}
