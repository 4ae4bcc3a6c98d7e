//! A hub, and the way from a job to a redeemed grant.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use paraph_client::{Client, Redeemed};
use paraph_core::{
    Act, Answer, AnswerKind, Decision, Denial, Effect, EntryId, Event, Name, ShellWord, Stage,
    Under,
};
use paraph_effects::Context;

use crate::Error;
use crate::execution::{Execution, Prepared};
use crate::grant::Permit;
use crate::job::{Job, Plan, Work};
use crate::launch::{Setting, stage};
use crate::sandbox::Starting;
use crate::session::{Caller, Line};
use crate::survey::Survey;

/// How long a wait goes on before it looks whether anyone still wants the answer.
const GLANCE: Duration = Duration::from_millis(500);

/// An executor: a hub's identity, on the machine and in the workspace of `context`.
#[derive(Clone)]
pub struct Hub {
    pub(crate) client: Arc<Client>,
    pub(crate) context: Arc<Context>,
}

/// The agent in whose name actions are asked for.
#[derive(Clone)]
pub struct Requester {
    pub client: Arc<Client>,
    pub under: Under,
    /// How long to wait for an approver.
    pub wait: Duration,
}

/// A command that has ended, and whose outcome is in the log.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Finished {
    pub entry: EntryId,
    /// As a shell would give it.
    pub status: u8,
}

impl Hub {
    pub fn new(client: Client, context: Context) -> Self {
        Self { client: client.into(), context: context.into() }
    }

    pub fn name(&self) -> &Name {
        &self.client.credential().identity
    }

    /// Asks for the job, runs it confined to its grant, and reports the outcome. The command gets
    /// this process's standard streams and signals.
    ///
    /// The program must call [`crate::become_helper_if_asked`].
    pub fn run(
        &self,
        requester: &Requester,
        job: Job,
        sandbox: Starting,
    ) -> Result<Finished, Error> {
        self.run_for(&Caller::this_process()?, requester, job, sandbox, 0)
    }

    /// `depth` counts the runs that this one is inside.
    pub(crate) fn run_for(
        &self,
        caller: &Caller,
        requester: &Requester,
        job: Job,
        sandbox: Starting,
        depth: usize,
    ) -> Result<Finished, Error> {
        let plan = Plan::new(job, &self.context)?;
        // If the rules cannot be had, the action is asked for all the same, so that it is denied.
        let rules = requester.client.rules(requester.under.clone()).ok();
        let act = requester.act(plan.action(self.name(), rules.as_ref())?);
        let setting = Setting::new(&plan);
        let permit = rules.as_ref().map(|rules| Permit::new(rules, &act.action));
        // The `git` toolchain's sandbox comes with credentials, which must wait for the grant.
        let is_plain = matches!(plan.work, Work::Command | Work::PlainGit(_));
        let permit = permit.filter(|it| is_plain && it.decision() == Decision::Allow);
        let prepare = || {
            let survey = permit.as_ref().and_then(|it| Survey::in_advance(&setting.terms(it)));
            match permit.as_ref().zip(survey) {
                Some((permit, survey)) => {
                    stage(&plan, permit, survey, sandbox).map(|it| Prepared::Staged(it.into()))
                }
                None => Ok(Prepared::Starting(sandbox)),
            }
        };
        // The disk is surveyed, and the files are mounted, while the kernel decides.
        let (mut prepared, granted) = thread::scope(|scope| {
            let granted = scope.spawn(|| self.obtain(&act, requester, caller));
            // With one processor for both, the survey then fills the waits for the kernel's disk.
            thread::yield_now();
            (prepare(), granted.join())
        });
        let (grant, line, waited) = granted.unwrap_or_else(|panic| resume_unwind(panic))?;
        if waited && matches!(prepared, Ok(Prepared::Staged(_))) {
            prepared = Starting::new().map(Prepared::Starting);
        }
        let (hub, requester) = (self.clone(), Some(requester.clone()));
        let rules = rules.filter(|_| !waited);
        let execution = Execution { hub, requester, plan, setting, rules, depth };
        execution.carry_out(grant, prepared, caller, &line, || {})
    }

    /// Also says whether it had to wait for an approver.
    fn obtain<'a>(
        &self,
        act: &Act,
        requester: &Requester,
        caller: &'a Caller,
    ) -> Result<(Redeemed, Line<'a>, bool), Error> {
        let started = Instant::now();
        loop {
            let tell = |message: String| caller.tell(message);
            let (answer, waited) = requester.ask(act, started, &tell, &|| caller.has_left())?;
            let line = caller.line()?;
            match self.client.redeem(answer.entry.unwrap_or_default(), act.action.clone()) {
                Ok(grant) => return Ok((grant, line, waited)),
                // Identical commands share a hold, and another of them has spent its approval.
                Err(paraph_client::Error::Denied(denial))
                    if waited
                        && matches!(denial.event, Some(Event::Deny(Denial::NoGrant { .. }))) => {}
                Err(paraph_client::Error::Denied(denial)) => return Err(denied(*denial)),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl Requester {
    pub(crate) fn act(&self, action: paraph_core::Action) -> Act {
        Act { under: self.under.clone(), ..Act::new(self.client.masker().action(action)) }
    }

    /// Asks until the action is allowed or granted, and says whether it had to wait for that.
    pub(crate) fn ask(
        &self,
        act: &Act,
        started: Instant,
        tell: &dyn Fn(String),
        is_unwanted: &dyn Fn() -> bool,
    ) -> Result<(Answer, bool), Error> {
        let mut waited = false;
        loop {
            let answer = self.client.act(act)?;
            match (answer.result, answer.entry) {
                (AnswerKind::Allow | AnswerKind::Granted, Some(_)) => return Ok((answer, waited)),
                (AnswerKind::Hold, Some(entry)) => {
                    waited = true;
                    tell(held(&answer, entry));
                    self.wait_out(entry, started, is_unwanted)?;
                }
                _ => return Err(denied(answer)),
            }
        }
    }

    /// Returns once the hold is approved.
    pub(crate) fn wait_out(
        &self,
        hold: EntryId,
        started: Instant,
        is_unwanted: &dyn Fn() -> bool,
    ) -> Result<(), Error> {
        loop {
            let left = self.wait.saturating_sub(started.elapsed());
            let story = self.client.wait(hold, left.min(GLANCE))?;
            match story.turning_point() {
                _ if is_unwanted() => return Err(Error::StillHeld { entry: hold }),
                Some((_, Stage::Held)) if left.is_zero() => {
                    return Err(Error::StillHeld { entry: hold });
                }
                Some((_, Stage::Held)) => {}
                Some((end, Stage::Rejected | Stage::Expired)) => {
                    let reason = paraph_client::ending(hold, end);
                    return Err(Error::Denied { entry: None, reason });
                }
                _ => return Ok(()),
            }
        }
    }

    /// Asks for a connection that the run of `cause` wants. It says whether an approver signed.
    pub(crate) fn ask_to_connect(
        &self,
        effect: &Effect,
        run: &paraph_core::Action,
        cause: EntryId,
        tell: &dyn Fn(String),
        is_unwanted: &dyn Fn() -> bool,
    ) -> Result<bool, String> {
        let args = crate::job::to_json(&serde_json::json!({ "run": cause }));
        let effects = vec![effect.clone()];
        let action = paraph_core::Action {
            tool: "connect".into(),
            args,
            effects,
            executor: None,
            ..run.clone()
        };
        let asked = self.ask(&self.act(action), Instant::now(), tell, is_unwanted);
        match asked {
            Ok((answer, _)) => Ok(matches!(answer.event, Some(Event::Redeem { .. }))),
            Err(Error::StillHeld { entry }) => Err(format!(
                "held as entry {entry}; `paraph approve {entry} --waive {} --for 30d` allows it",
                ShellWord(effect)
            )),
            Err(error) => Err(error.to_string()),
        }
    }
}

pub(crate) fn held(answer: &Answer, entry: EntryId) -> String {
    format!("{}\n  to go on, run `paraph approve {entry}` in another terminal", answer.reason)
}

pub(crate) fn denied(answer: Answer) -> Error {
    Error::Denied { entry: answer.entry, reason: answer.reason }
}
