//! What a kernel says back to a request.

use serde::{Deserialize, Serialize};

use crate::members::objects;
use crate::{
    Action, Decision, Denial, Digest, EntryId, Event, Leaf, Printable, Refusal, Signature,
    describe, words,
};

objects! {
    pub struct Answer {
        pub result: AnswerKind,
        /// In plain words, safe to print.
        pub reason: String,
        ?
        /// The entry to wait for, report on or cite: for a spent approval, its hold.
        pub entry: Option<EntryId>,
        /// What this request added to the log, if anything.
        pub event: Option<Event>,
        /// On an allow that crosses a network: the log key's, over [`Answer::allowance`].
        pub signature: Option<Signature>,
    }
}

words! {
    pub enum AnswerKind("an answer") {
        /// The grant is redeemed: perform the action now, once. No other answer permits that.
        Allow = "allow",
        Deny = "deny",
        Hold = "hold",
        /// Allowed, and now for the action's hub to redeem.
        Granted = "granted",
        /// A request other than an action is carried out.
        Done = "done",
        /// The idempotency key was settled by `entry`; its story tells how.
        Repeat = "repeat",
        /// These very bytes were answered before.
        Duplicate = "duplicate",
    }
}

/// Why there is no answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case", tag = "error", content = "message")]
pub enum Fault {
    #[error("{}", Refusal::Unauthenticated)]
    Unauthenticated,
    #[error("{}", Printable(.0))]
    Malformed(String),
    /// A query that the caller may not make now.
    #[error("{}", Printable(.0))]
    Denied(String),
    /// It does not exist, or is not the caller's to see: the two look alike.
    #[error("{}", Printable(.0))]
    NotFound(String),
    /// Nothing was decided, or nothing is known to have been.
    #[error("{}", Printable(.0))]
    Unavailable(String),
}

impl Answer {
    /// For the request that made this leaf.
    pub fn logged(leaf: Leaf, action: Option<&Action>) -> Self {
        let entry =
            leaf.about.filter(|_| matches!(leaf.event, Event::Redeem { .. })).unwrap_or(leaf.entry);
        Self { entry: Some(entry), ..Self::of(leaf.event, action) }
    }

    /// For a decision that has no entry: one that is rehearsed, or only counted.
    pub fn of(event: Event, action: Option<&Action>) -> Self {
        let result = match &event {
            Event::Deny(_) => AnswerKind::Deny,
            Event::Hold(_) => AnswerKind::Hold,
            Event::Allow(allowed) if allowed.executor.is_some() => AnswerKind::Granted,
            Event::Allow(_) | Event::Redeem { .. } => AnswerKind::Allow,
            _ => AnswerKind::Done,
        };
        Self {
            result,
            reason: describe::reason(&event, action),
            entry: None,
            event: Some(event),
            signature: None,
        }
    }

    /// For a request that an earlier entry has dealt with.
    pub fn earlier(result: AnswerKind, entry: EntryId) -> Self {
        let reason = match result {
            AnswerKind::Hold => format!("already held as entry {entry}, and waiting for approval"),
            AnswerKind::Granted => format!("already granted in entry {entry}"),
            AnswerKind::Duplicate => format!("duplicate of entry {entry}"),
            _ => format!("already decided in entry {entry}"),
        };
        Self { result, reason, entry: Some(entry), event: None, signature: None }
    }

    /// What the log key signs to say that the request with this id is allowed. `None` unless it is.
    pub fn allowance(&self, request: Digest) -> Option<String> {
        let entry = self.entry.filter(|_| self.result == AnswerKind::Allow)?;
        Some(format!("paraph/1 allow\n{request}\n{entry}\n"))
    }

    /// `None` where this request was not itself decided.
    pub fn decision(&self) -> Option<Decision> {
        match self.result {
            AnswerKind::Allow | AnswerKind::Granted => Some(Decision::Allow),
            AnswerKind::Hold => Some(Decision::Hold),
            AnswerKind::Deny => Some(Decision::Deny),
            AnswerKind::Done | AnswerKind::Repeat | AnswerKind::Duplicate => None,
        }
    }
}

impl Fault {
    /// Its status in HTTP.
    pub fn status(&self) -> u16 {
        match self {
            Self::Malformed(_) => 400,
            Self::Unauthenticated => 401,
            Self::Denied(_) => 403,
            Self::NotFound(_) => 404,
            Self::Unavailable(_) => 503,
        }
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Unauthenticated => Self::Unauthenticated,
            Refusal::Malformed(malformed) => Self::Malformed(malformed.0),
            Refusal::OutOfTurn => Self::Unavailable(refusal.to_string()),
        }
    }
}

impl From<Denial> for Fault {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_key_vouches_only_for_an_allow_of_one_request() {
        let request = Digest::of("");
        let allowance = |result| Answer::earlier(result, EntryId(7)).allowance(request);
        assert_eq!(allowance(AnswerKind::Allow), Some(format!("paraph/1 allow\n{request}\n7\n")));
        assert_eq!(allowance(AnswerKind::Granted), None);
    }
}
