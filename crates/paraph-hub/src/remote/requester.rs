//! The requester's side: asks for a job on a remote hub, and checks what comes back.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use paraph_core::{
    AnswerKind, Body, Collect, Collected, Content, EntryId, Executor, Hasher, HubView, MASK_PREFIX,
    Name, Outcome, Printable, Query, Redeem, Stage, Story,
};
use paraph_effects::{Context, SANDBOX_VARIABLE, Workspace};

use super::{HubOffer, input, is_present};
use crate::Error;
use crate::hub::{Finished, Requester, denied, held};
use crate::job::Job;
use crate::session::Caller;
use crate::signals::Signals;
use crate::streams::{self, Over, is_readable};

const GLANCE: Duration = Duration::from_millis(250);
/// A hub tells the kernel of each run four times a second.
const LOST_AFTER: paraph_core::Duration = paraph_core::Duration::seconds(5);

impl Requester {
    /// Has `hub` run the job, with this process's streams and signals.
    pub fn run_on(&self, hub: &Name, mut job: Job) -> Result<Finished, Error> {
        let caller = Caller::this_process()?;
        let offer = self.offer_of(hub)?;
        let name = job.toolchain.get_or_insert("shell".parse()?).clone();
        let misfit = |reason: String| Error::Misfit { toolchain: name.clone(), reason };
        let toolchain = offer
            .toolchains
            .get(&name)
            .ok_or_else(|| misfit(format!("{hub} does not offer it")))?;
        let context = Context {
            cwd: job.cwd.insert(offer.workspace.clone()).clone(),
            user_home: offer.user_home,
            // The hub guards its own, wherever that is.
            home: "/dev/paraph".parse()?,
            workspace: Some(Workspace { root: offer.workspace, common_dir: offer.common_dir }),
            env: [(SANDBOX_VARIABLE.into(), "1".into())].into(),
            program: None,
        };
        let executor = Executor { hub: hub.clone(), toolchain: toolchain.digest };
        let more = [toolchain.effects.clone(), job.wanted(&context)?].concat();
        let act = self.act(job.action(&context, more, executor)?);
        if act.action.args.to_string().contains(MASK_PREFIX) {
            let reason = "the command holds a secret, which the log may not carry to another \
                machine; put it in a toolchain's `secrets` there";
            return Err(misfit(reason.into()));
        }
        let answer = self.client.act(&act)?;
        let entry = match (answer.result, answer.entry) {
            (AnswerKind::Granted, Some(entry)) => entry,
            (AnswerKind::Hold, Some(entry)) => {
                caller.tell(held(&answer, entry));
                self.wait_out(entry, Instant::now(), &|| false).map_err(|error| match error {
                    Error::StillHeld { entry } => Error::HeldForHub { hub: hub.clone(), entry },
                    error => error,
                })?;
                entry
            }
            _ => return Err(denied(answer)),
        };
        let ((is_over, running), client) = (io::pipe()?, Arc::clone(&self.client));
        let from = Caller::this_process()?;
        thread::Builder::new()
            .spawn(move || input::feed(&client, entry, &from, Over(is_over.as_fd())))?;
        let (outcome, arrived) = self.follow(hub, entry, &caller).map_err(|error| match error {
            // To refuse a frozen requester is not to refuse its command.
            Error::Kernel(cause) => Error::CutOff { entry, cause: cause.into() },
            error => error,
        })?;
        drop(running);
        let Some(status) = outcome.exit else {
            let message = format!("{hub}: {}", Printable(outcome.error.unwrap_or_default()));
            return Err(Error::Outside { message, refusal: None });
        };
        // Standard error also carries what the hub itself has to say, so only this can be compared.
        if arrived.is_some_and(|arrived| Some(arrived) != outcome.output) {
            return Err(Error::OutputAltered { entry });
        }
        Ok(Finished { entry, status: status as u8 })
    }

    fn offer_of(&self, hub: &Name) -> Result<HubOffer, Error> {
        let hubs: Vec<HubView> = self.client.query(Query::Hubs {})?;
        let found = hubs.iter().find(|it| it.name == *hub && is_present(it, self.client.now()));
        found.and_then(HubOffer::of).ok_or_else(|| Error::HubAbsent { hub: hub.clone() })
    }

    /// Also returns what arrived of standard output, unless its reader left early.
    fn follow(
        &self,
        hub: &Name,
        entry: EntryId,
        caller: &Caller,
    ) -> Result<(Outcome, Option<Content>), Error> {
        let (mut signals, mut hasher, mut lost) = (None::<Signals>, Some(Hasher::default()), None);
        let [_, output, errors] = &caller.streams;
        let (mut signal, mut pause, mut outcome) = (None, Duration::from_millis(2), None);
        loop {
            if let Some(signals) = signals.as_ref().filter(|it| is_readable(it, Duration::ZERO)) {
                signal = Some(signals.next()?.as_raw());
            }
            let ask = Collect { entry, signal: signal.take(), wait: GLANCE.into() };
            let Collected { pieces, running, silence } = self.client.query(Query::Collect(ask))?;
            // Whoever sees the first output may signal at once.
            if running && signals.is_none() {
                signals = Some(Signals::terminating()?);
            }
            for piece in pieces {
                let bytes = BASE64_STANDARD.decode(piece.base64).map_err(io::Error::other)?;
                if piece.stderr {
                    let _ = streams::write(errors, &bytes, None);
                } else if let Err(errno) = streams::write(output, &bytes, None) {
                    (hasher, signal) = (None, Some(libc::SIGPIPE));
                    lost = lost.or(streams::loss(errno));
                } else {
                    hasher.iter_mut().for_each(|hasher| hasher.update(&bytes));
                }
            }
            if let Some(outcome) = outcome {
                return match lost {
                    Some(errno) => Err(Error::OutputLost { entry, cause: io::Error::from(errno) }),
                    None => Ok((outcome, hasher.map(Hasher::finish))),
                };
            }
            if running && silence > LOST_AFTER {
                return Err(Error::HubLost { hub: hub.clone(), entry });
            } else if !running {
                outcome = self.outcome(hub, &self.client.story(entry)?)?;
                if outcome.is_none() {
                    thread::sleep(pause);
                    pause = GLANCE.min(pause * 2);
                }
            }
        }
    }

    /// `None` while the hub has yet to take the grant up.
    fn outcome(&self, hub: &Name, story: &Story) -> Result<Option<Outcome>, Error> {
        let refusal =
            story.rest.iter().find(|it| it.leaf.is_denial() && it.leaf.signer() == Some(hub));
        match (story.turning_point(), refusal) {
            (Some((_, Stage::Granted)), Some(denial)) => {
                let reason = match &denial.body {
                    Some(Body::Redeem(Redeem { refusal: Some(why), .. })) => {
                        format!("{hub} refused the grant: {}", Printable(why))
                    }
                    _ => denial.reason(),
                };
                Err(Error::Denied { entry: Some(denial.id()), reason })
            }
            (Some((_, Stage::Granted)), None) => self.offer_of(hub).map(|_| None),
            (Some((end, Stage::Expired)), _) => {
                Err(Error::Denied { entry: Some(end.id()), reason: end.reason() })
            }
            (turn, _) => Ok(turn.and_then(|(end, _)| end.outcome().cloned())),
        }
    }
}
