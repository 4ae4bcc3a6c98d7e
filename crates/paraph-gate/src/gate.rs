//! Asks the kernel about one call, waits for its hold, and words the answer for the model.

use std::fmt::Display;
use std::time::Instant;

use paraph_client::{Client, denied_for_model, ending, held_for_model};
use paraph_core::{Act, Answer, AnswerKind, Content, EntryId, Event, Outcome, Stage, Story};
use paraph_effects::Masker;

use crate::{Error, notify};

pub(crate) struct Gate {
    pub(crate) client: Client,
    pub(crate) masker: Masker,
}

/// What a gate does with a call.
#[must_use]
pub(crate) enum Passage {
    /// Lets it run, and reports its outcome on this entry.
    Open(EntryId),
    Held {
        entry: EntryId,
        reason: String,
    },
    Closed {
        entry: Option<EntryId>,
        reason: String,
    },
}

impl Gate {
    pub(crate) fn new(client: Client) -> Self {
        Self { masker: client.masker(), client }
    }

    /// Asks once. A new hold is announced on the desktop.
    pub(crate) fn ask(&self, act: &Act) -> Result<Passage, Error> {
        let Answer { result, reason, entry, event, .. } = self.client.act(act)?;
        Ok(match (result, entry) {
            (AnswerKind::Allow, Some(entry)) => Passage::Open(entry),
            (AnswerKind::Hold, Some(entry)) if let Some(Event::Hold(held)) = &event => {
                let effect =
                    held.needs.first().and_then(|need| act.action.effects.get(need.effect));
                notify::hold(entry, &self.client.credential().identity, effect);
                Passage::Held { entry, reason }
            }
            (AnswerKind::Hold, Some(entry)) => {
                Passage::Held { entry, reason: self.client.entry(entry)?.reason() }
            }
            (AnswerKind::Repeat, Some(entry)) => {
                return self.repeat(act, &self.client.story(entry)?);
            }
            _ => Passage::Closed { entry, reason },
        })
    }

    /// A call that reaches the gate again gets its first answer, until it has run or expired.
    fn repeat(&self, act: &Act, story: &Story) -> Result<Passage, Error> {
        let is_still_denied = || {
            let answer = self.client.check(act.action.clone(), act.under.clone());
            answer.map(|answer| answer.result == AnswerKind::Deny)
        };
        match story.turning_point() {
            Some((last, Stage::Unknown)) if last.outcome().is_none() => {
                Ok(Passage::Open(story.first.id()))
            }
            Some((_, Stage::Rejected)) => Ok(closed(story)),
            Some((_, Stage::Denied)) if is_still_denied()? => Ok(closed(story)),
            _ => self.ask(&Act { key: None, ..act.clone() }),
        }
    }

    /// Waits out a hold. An approval is spent only while the call `is_wanted`.
    pub(crate) fn wait(
        &self,
        act: &Act,
        mut passage: Passage,
        until: Instant,
        is_wanted: impl Fn() -> bool,
    ) -> Result<Passage, Error> {
        while let Passage::Held { entry, .. } = passage {
            let left = until.saturating_duration_since(Instant::now());
            if left.is_zero() {
                break;
            }
            let story = self.client.wait(entry, left)?;
            passage = match story.stage() {
                Some(Stage::Rejected | Stage::Expired) => closed(&story),
                Some(Stage::Held) | None => break,
                _ if !is_wanted() => break,
                // This spends the grant, or starts a new hold if another call has spent it.
                _ => self.ask(act)?,
            };
        }
        Ok(passage)
    }

    /// What is recorded of a tool's result: its digest, and the start of its error, masked.
    pub(crate) fn outcome(&self, exit: Option<i32>, error: Option<&str>, output: &[u8]) -> Outcome {
        let error = error.map(|error| self.client.error_text(error));
        Outcome { exit, error, output: Some(Content::of(output)), ..Outcome::default() }
    }
}

impl Passage {
    /// What the model is told of a call that did not run. It never says how to approve.
    pub(crate) fn refusal(&self) -> Option<String> {
        match self {
            Self::Open(_) => None,
            Self::Held { entry, reason } => Some(held_for_model(*entry, reason)),
            Self::Closed { entry, reason } => Some(denied_for_model(*entry, reason)),
        }
    }
}

/// What the model, and through it the user, is told when the gate itself fails.
pub(crate) fn fault(cause: impl Display) -> String {
    format!(
        "paraph could not decide this call, so it is denied: {}. The user can run \
         `paraph doctor` to find what to mend.",
        cause.to_string().trim_end_matches('.')
    )
}

/// For an action that was denied, or whose hold has ended.
fn closed(story: &Story) -> Passage {
    let entry = story.first.id();
    let reason = match story.turning_point() {
        Some((end, Stage::Rejected | Stage::Expired)) => ending(entry, end),
        _ => story.first.reason(),
    };
    Passage::Closed { entry: Some(entry), reason }
}
