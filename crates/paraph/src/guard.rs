//! Guarding a call: ask, run only if allowed, and report what came of it.

use std::fmt::Display;
use std::time::Instant;

use paraph_client::ending;
use paraph_core::describe::clause;
use paraph_core::{Act, Answer, AnswerKind, Content, Digest, EntryId, Json, Outcome, Stage, Story};
use serde::Serialize;

use crate::{Call, CallError, Error, Identity};

/// The right to run a tool now, once. It is spent already.
///
/// If it is dropped with nothing reported, the action's outcome reads "unknown".
#[must_use]
pub struct Grant {
    identity: Identity,
    entry: EntryId,
}

/// Why a tool may not run now.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stopped {
    /// Its hold's rejection or expiry is a denial too. One past its scope's limit has no entry.
    #[error("denied{}: {reason}", clause(", entry ", .entry))]
    Denied { entry: Option<EntryId>, reason: String },
    /// Once it is approved, make the same call again.
    #[error("held, entry {entry}: {reason}")]
    Held { entry: EntryId, reason: String },
    /// Its key has had its one run.
    #[error("already run as entry {entry}, with the outcome \"{stage}\"; it is not run again")]
    Repeat { entry: EntryId, stage: Stage },
}

impl Identity {
    /// Runs `tool` on `args` only if the kernel allows exactly that, and records its outcome.
    ///
    /// The outer error says why the tool did not run, and the inner result is the tool's own. If the
    /// outcome cannot be recorded, it reads "unknown", and the result is still returned.
    ///
    /// ```
    /// use paraph::{Error, Paraph, Stopped};
    /// use serde_json::json;
    ///
    /// let paraph = Paraph::in_memory()?;
    /// paraph.apply_policy("[[rule]]\nhold = ['call:billing/refund']")?;
    /// let agent = paraph.identity("agent")?;
    /// let refund = || {
    ///     agent.guard("call:billing/refund", json!({"amount": 400}), |_| Ok::<_, String>("sent"))
    /// };
    ///
    /// let Err(Error::Stopped(Stopped::Held { entry, .. })) = refund() else { panic!() };
    /// let owner = paraph.identity("owner")?;
    /// owner.approve(&owner.hold(entry)?, None, None)?;
    /// assert_eq!(refund()?, Ok("sent"));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn guard<A: Serialize, T, E: Display>(
        &self,
        call: impl Into<Call>,
        args: A,
        tool: impl FnOnce(A) -> Result<T, E>,
    ) -> Result<Result<T, E>, Error> {
        let grant = self.ask(&call.into(), arguments(&args)?)?;
        let result = tool(args);
        let _ = match &result {
            Ok(_) => grant.succeed(None),
            Err(error) => grant.fail(error),
        };
        Ok(result)
    }

    /// The first half of [`Self::guard`], for a caller that runs the tool itself, such as in a
    /// future. It blocks for the commit, and for as long as the call says to wait.
    pub fn ask(&self, call: &Call, args: Json) -> Result<Grant, Error> {
        let (started, mut key) = (Instant::now(), call.key.clone());
        loop {
            // Worked out again after a wait, since links and folders may have changed.
            let act = Act {
                under: self.under.clone(),
                key: key.clone(),
                cause: call.cause,
                ..Act::new(self.signable(call, args.clone())?)
            };
            let Answer { result, reason, entry, event, .. } = self.act(&act)?;
            let story = match (result, entry) {
                (AnswerKind::Allow, Some(entry)) => {
                    return Ok(Grant { identity: self.clone(), entry });
                }
                (AnswerKind::Hold, Some(entry)) => {
                    let left = call.wait.saturating_sub(started.elapsed());
                    if event.is_some() && left.is_zero() {
                        return Err(Stopped::Held { entry, reason }.into());
                    }
                    self.wait(entry, left)?
                }
                (AnswerKind::Repeat, Some(entry)) => self.story(entry)?,
                _ => return Err(Stopped::Denied { entry, reason }.into()),
            };
            let entry = story.first.id();
            match (result, story.stage()) {
                (
                    _,
                    Some(Stage::Held | Stage::Denied | Stage::Rejected | Stage::Expired) | None,
                ) => {
                    return Err(Stopped::from(&story).into());
                }
                // Asking again spends the grant, or starts a new hold if another has spent it.
                (AnswerKind::Hold, _) => {}
                // Every process derives the same next key, so each attempt is made only once.
                (_, Some(Stage::Failed)) if call.retry => {
                    key = key.map(|key| Digest::of(format!("{key} after {entry}")).to_string());
                }
                (_, Some(stage)) => return Err(Stopped::Repeat { entry, stage }.into()),
            }
        }
    }

    /// Whether asking for this call, and reporting on it, should each take under a millisecond, so
    /// that async code need not hand them to a thread. That takes a kernel in this process, on a
    /// fast disk, and a call that neither waits for its hold nor looks through folders.
    pub fn is_prompt(&self, call: &Call) -> bool {
        let may_walk =
            |effect: &String| effect.starts_with("exec:") || effect.starts_with("delete:");
        call.wait.is_zero()
            && !self.credential().is_sealed()
            && !call.effects.iter().any(may_walk)
            && self.link.as_ref().is_some_and(|link| link.is_prompt())
    }

    /// What would be decided. Nothing is recorded.
    pub fn rehearse(&self, call: &Call, args: Json) -> Result<Answer, Error> {
        Ok(self.check(self.signable(call, args)?, self.under.clone())?)
    }

    /// Waits for at most `most` until a hold is answered. `Ok` means that it is time to ask again.
    pub fn released(&self, hold: EntryId, most: std::time::Duration) -> Result<(), Error> {
        let story = self.wait(hold, most)?;
        match story.stage() {
            Some(Stage::Granted | Stage::Unknown | Stage::Succeeded | Stage::Failed) => Ok(()),
            _ => Err(Stopped::from(&story).into()),
        }
    }

    fn signable(&self, call: &Call, args: Json) -> Result<paraph_core::Action, Error> {
        Ok(self.prepare(call.action(args, self.home())?, &self.under)?)
    }
}

impl Grant {
    /// The action's entry.
    pub fn entry(&self) -> EntryId {
        self.entry
    }

    /// Reports that the tool ran, with the digest of its output. Gives the report's entry.
    pub fn succeed(self, output: Option<Content>) -> Result<EntryId, Error> {
        let outcome = Outcome { exit: Some(0), output, ..Outcome::default() };
        Ok(self.identity.report(self.entry, outcome)?)
    }

    /// Reports that the tool failed. The start of the error is recorded, with its secrets masked.
    pub fn fail(self, error: impl Display) -> Result<EntryId, Error> {
        let error = Some(self.identity.error_text(&error.to_string()));
        Ok(self.identity.report(self.entry, Outcome { error, ..Outcome::default() })?)
    }
}

impl Stopped {
    pub fn entry(&self) -> Option<EntryId> {
        match self {
            Self::Denied { entry, .. } => *entry,
            Self::Held { entry, .. } | Self::Repeat { entry, .. } => Some(*entry),
        }
    }

    /// What to tell a model in place of its tool's result.
    pub fn for_model(&self) -> String {
        match self {
            Self::Denied { entry, reason } => paraph_client::denied_for_model(*entry, reason),
            Self::Held { entry, reason } => paraph_client::held_for_model(*entry, reason),
            Self::Repeat { .. } => format!("paraph: this call was {self}."),
        }
    }
}

/// For an action that has not been granted.
impl From<&Story> for Stopped {
    fn from(story: &Story) -> Self {
        let entry = story.first.id();
        let reason = match story.turning_point() {
            Some((_, Stage::Held)) => return Self::Held { entry, reason: story.first.reason() },
            Some((end, Stage::Rejected | Stage::Expired)) => ending(entry, end),
            _ => story.first.reason(),
        };
        Self::Denied { entry: Some(entry), reason }
    }
}

/// A tool's arguments as they are recorded. Rules read the members of a struct or a map by name.
pub fn arguments(args: &impl Serialize) -> Result<Json, CallError> {
    let unrecordable = |error: &dyn Display| CallError::Arguments(error.to_string());
    let text = serde_json::to_string(args).map_err(|error| unrecordable(&error))?;
    text.parse().map_err(|error| unrecordable(&error))
}
