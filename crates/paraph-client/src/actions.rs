//! Asking for actions, waiting for their holds, answering those, and reporting outcomes.

use std::time::{Duration, Instant};

use paraph_core::{
    Act, Action, Answer, AnswerKind, Approve, Body, Digest, Draw, Entry, EntryId, Outcome,
    Printable, PublicKey, Query, Redeem, Reject, Report, Rules, RunView, Salt, SignedInput,
    SignedRun, Stage, Under, Waive, describe,
};

use crate::client::accepted;
use crate::{Client, Error};

/// A grant that the kernel has just let this hub spend. Only [`Client::redeem`] makes one, and it
/// cannot be copied, so code that takes it by value runs once and never without a grant.
#[derive(Debug)]
#[must_use]
pub struct Redeemed {
    entry: EntryId,
    action: Action,
}

impl Redeemed {
    /// The action's entry, which its outcome is reported on.
    pub fn entry(&self) -> EntryId {
        self.entry
    }

    pub fn action(&self) -> &Action {
        &self.action
    }
}

impl Client {
    /// What would be decided. Nothing is recorded.
    pub fn check(&self, action: Action, under: Under) -> Result<Answer, Error> {
        self.query(Query::Check { action, under })
    }

    /// The policies and waivers over this identity.
    pub fn rules(&self, under: Under) -> Result<Rules, Error> {
        self.query(Query::Rules(under))
    }

    /// Asks once. Perform the action only if the result is [`AnswerKind::Allow`].
    pub fn act(&self, act: &Act) -> Result<Answer, Error> {
        self.write(&Body::Act(Act { salt: Salt::random(), ..act.clone() }))
    }

    /// Asks, and if the action is held, calls `on_hold` and waits for up to `wait`. A rejected or
    /// expired hold comes back as a denial, and one that is still open as a hold.
    pub fn act_and_wait(
        &self,
        act: &Act,
        wait: Duration,
        mut on_hold: impl FnMut(&Answer),
    ) -> Result<Answer, Error> {
        let started = Instant::now();
        loop {
            let answer = self.act(act)?;
            let left = wait.saturating_sub(started.elapsed());
            let Some(entry) =
                answer.entry.filter(|_| answer.result == AnswerKind::Hold && !left.is_zero())
            else {
                return Ok(answer);
            };
            on_hold(&answer);
            let story = self.wait(entry, left)?;
            match story.turning_point() {
                Some((_, Stage::Held)) | None => return Ok(answer),
                Some((end, Stage::Rejected | Stage::Expired)) => {
                    return Ok(Answer {
                        result: AnswerKind::Deny,
                        reason: ending(entry, end),
                        entry: Some(entry),
                        event: None,
                        signature: None,
                    });
                }
                // Asking again spends the grant, or starts a new hold if another has spent it.
                Some(_) => {}
            }
        }
    }

    /// For the hub that the action names.
    pub fn redeem(&self, grant: EntryId, action: Action) -> Result<Redeemed, Error> {
        let answer = self.write(&Body::Redeem(Redeem {
            salt: Salt::random(),
            grant,
            action: action.clone(),
            refusal: None,
        }))?;
        match answer.result {
            AnswerKind::Allow => Ok(Redeemed { entry: grant, action }),
            _ => Err(Error::Denied(Box::new(answer))),
        }
    }

    /// For a hub: what the grant that it is running rests on now. A denial means that it must stop.
    pub fn standing(&self, entry: EntryId) -> Result<RunView, Error> {
        let nonce = Salt::random();
        let SignedRun { view, signature } = self.query(Query::Run { entry, nonce })?;
        let message = SignedRun::message(entry, nonce, &view);
        if !PublicKey(self.credential().log().key()).verifies(message.as_bytes(), &signature) {
            return Err(Error::BadReply("the log key has not signed its rules".to_owned()));
        }
        crate::http::parse(view.as_bytes())
    }

    /// For a hub: a piece of its command's input in Base64, if that has come.
    pub fn input(&self, draw: Draw) -> Result<Option<String>, Error> {
        let (entry, number) = (draw.entry, draw.number);
        let Some(SignedInput { base64, signature }) = self.query(Query::Draw(draw))? else {
            return Ok(None);
        };
        let message = SignedInput::message(entry, number, &base64);
        if !PublicKey(self.credential().log().key()).verifies(message.as_bytes(), &signature) {
            return Err(Error::BadReply("the log key has not signed its input".to_owned()));
        }
        Ok(Some(base64))
    }

    /// For a hub that will not run a grant. Gives the denial that this leaves in the log.
    pub fn refuse(&self, grant: EntryId, action: Action, why: String) -> Result<Answer, Error> {
        self.write(&Body::Redeem(Redeem {
            salt: Salt::random(),
            grant,
            action,
            refusal: Some(why),
        }))
    }

    pub fn report(&self, entry: EntryId, outcome: Outcome) -> Result<EntryId, Error> {
        self.carry_out(&Body::Report(Report { entry, outcome }))
    }

    /// Signs for the very entry that the approver was shown. Its event says if that released it.
    pub fn approve(
        &self,
        hold: &Entry,
        note: Option<String>,
        waive: Option<Waive>,
    ) -> Result<Answer, Error> {
        let answer = self.write(&Body::Approve(Approve {
            hold: hold.id(),
            action: body_digest(hold),
            note: note.map(|note| self.masker().text(&note)),
            waive,
        }))?;
        accepted(answer.clone()).map(|_| answer)
    }

    pub fn reject(&self, hold: &Entry, note: Option<String>) -> Result<EntryId, Error> {
        let note = note.map(|note| self.masker().text(&note));
        self.carry_out(&Body::Reject(Reject { hold: hold.id(), action: body_digest(hold), note }))
    }
}

/// An entry with no request has no digest that the kernel would take.
fn body_digest(hold: &Entry) -> Digest {
    hold.leaf.request.as_ref().map_or(Digest([0; 32]), |header| header.body)
}

/// How a hold that was rejected, or has expired, came to its `end`.
pub fn ending(hold: EntryId, end: &Entry) -> String {
    match (&end.body, end.leaf.signer()) {
        (Some(Body::Reject(reject)), Some(by)) => format!(
            "hold {hold} was rejected by {by}{}",
            describe::clause(": ", reject.note.as_ref().map(Printable))
        ),
        _ => format!("hold {hold} {}", end.reason()),
    }
}
