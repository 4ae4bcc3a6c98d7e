//! From a redeemed grant to its signed outcome.

use std::io;
use std::sync::Arc;

use paraph_client::Redeemed;
use paraph_core::{Effect, Json, Outcome, Printable, Rules, ShellWord, limits};
use rustix::io::Errno;
use serde_json::{Value, json};

use crate::Error;
use crate::confinement::Ending;
use crate::explain::hints;
use crate::grant::Permit;
use crate::hub::{Finished, Hub, Requester};
use crate::job::{Plan, Work, to_json};
use crate::launch::{Setting, Stage, make_approved_files, stage};
use crate::net::Publish;
use crate::run::{Run, Sweeper};
use crate::sandbox::{Sandbox, Starting};
use crate::session::{Caller, Line, Ran};
use crate::streams;
use crate::survey::Survey;
use crate::toolchain::Fetch;
use crate::view::{Mount, View};

/// How many paths or hosts of one kind an outcome lists.
const LISTED: usize = 100;
/// An outcome has six such lists, and the kernel refuses one that is too long.
const LISTED_BYTES: usize = limits::OUTCOME_BYTES / 7;

pub(crate) struct Execution {
    pub hub: Hub,
    /// A remote hub has no key of the requester's, so it cannot ask in its name.
    pub requester: Option<Requester>,
    pub plan: Plan,
    pub setting: Setting,
    /// If they are from just before the grant.
    pub rules: Option<Rules>,
    pub depth: usize,
}

/// How far a sandbox has got by the time of the grant.
pub(crate) enum Prepared {
    Starting(Starting),
    Staged(Box<Stage>),
}

impl Execution {
    /// Nothing else starts a command, and this takes the one proof of a grant that there is.
    pub fn carry_out(
        mut self,
        grant: Redeemed,
        sandbox: Result<Prepared, Error>,
        caller: &Caller,
        line: &Line,
        before_report: impl FnOnce(),
    ) -> Result<Finished, Error> {
        let (client, entry) = (Arc::clone(&self.hub.client), grant.entry());
        let ended = sandbox.and_then(|sandbox| self.perform(&grant, sandbox, caller, line));
        before_report();
        let (outcome, lost, run, sweeper) = ended.inspect_err(|error| {
            let outcome = Outcome {
                error: Some(client.error_text(&error.to_string())),
                ..Outcome::default()
            };
            let _ = client.report(entry, outcome);
        })?;
        let status = outcome.exit.unwrap_or_default() as u8;
        let reported = sweeper.sweep((run, self), || client.report(entry, outcome));
        let ending = Ending::Exited(status).to_string();
        match (reported, lost) {
            (Ok(_), None) => Ok(Finished { entry, status }),
            (Ok(_), Some(errno)) => Err(Error::OutputLost { entry, cause: errno.into() }),
            (Err(cause), _) => Err(Error::Unreported { entry, ending, cause: cause.into() }),
        }
    }

    /// The run comes back too, so that its sandbox is taken down while the outcome is reported.
    fn perform(
        &mut self,
        grant: &Redeemed,
        sandbox: Prepared,
        caller: &Caller,
        line: &Line,
    ) -> Result<(Outcome, Option<Errno>, Arc<Run>, Sweeper), Error> {
        let rules = match self.rules.take() {
            Some(rules) => rules,
            None => self.hub.client.standing(grant.entry())?.rules,
        };
        let permit = Permit::new(&rules, grant.action());
        if let Work::Fetch(fetch) = &self.plan.work {
            let run = Run::new(self, grant, rules.clone(), None, caller)?;
            let (_serving, sweeper) = run.serve(vec![], &[], self.setting.clone())?;
            return Ok((self.fetch(fetch, &run, caller), None, run, sweeper));
        }
        let (setting, mut made) = (&self.setting, vec![]);
        let Stage { sandbox, view, scratch: _scratch, mut launch } = match sandbox {
            Prepared::Staged(stage) => *stage,
            Prepared::Starting(sandbox) => {
                let mut survey = Survey::of(&setting.terms(&permit));
                made = make_approved_files(&permit, &survey.view);
                if !made.is_empty() {
                    survey = Survey::of(&setting.terms(&permit));
                }
                stage(&self.plan, &permit, survey, sandbox)?
            }
        };
        let listeners = self.plan.job.publish.iter().copied().map(Publish::listen);
        let listeners = listeners.collect::<Result<Vec<_>, _>>()?;
        launch.env.extend(self.plan.toolchain.secrets(&self.plan.context)?);

        let run = Run::new(self, grant, rules.clone(), Some(sandbox), caller)?;
        let sandbox = run.sandbox.as_ref().ok_or(io::Error::from(io::ErrorKind::NotFound))?;
        let (serving, sweeper) = run.serve(listeners, &self.plan.job.publish, setting.clone())?;
        let ran = caller.attend(sandbox, launch, line, || drop(serving))?;

        let has_failed = ran.ending != Ending::Exited(0);
        match &self.plan.work {
            Work::Git(trip) if !has_failed => trip.finish(&self.plan.context),
            _ => {}
        }
        for file in
            made.iter().filter(|file| has_failed && file.metadata().is_ok_and(|it| it.len() == 0))
        {
            let _ = std::fs::remove_file(file);
        }
        if has_failed {
            self.explain(&ran, &run, &view, &permit).into_iter().for_each(|it| caller.tell(it));
        }

        let paths = |wanted: Mount| {
            let mounts = view.mounts().filter(|(_, mount)| **mount == wanted);
            listed(mounts.map(|(path, _)| path.display()))
        };
        let enforced = json!({
            "landlock": sandbox.means.landlock,
            "namespaces": sandbox.means.namespaces,
            "seccomp": true,
            "read": paths(Mount::Read),
            "write": paths(Mount::Write),
            "hidden": paths(Mount::Hidden),
            "refused_files": listed(ran.refused.iter().map(|it| self.masked(&it.to_string()))),
            "network": if sandbox.doors.is_some() { "proxy" } else { "none" },
        });
        let outcome = Outcome {
            exit: Some(ran.ending.status().into()),
            error: is_the_hubs_doing(&ran.ending).then(|| ran.ending.to_string()),
            input: Some(ran.input),
            output: Some(ran.output.content),
            stderr: ran.errors.map(|errors| errors.content),
            enforced: self.enforced(enforced, &run),
        };
        Ok((outcome, ran.output.lost, run, sweeper))
    }

    fn fetch(&self, fetch: &Fetch, run: &Run, caller: &Caller) -> Outcome {
        let [_, output, _] = &caller.streams;
        let (content, fetched) =
            fetch.run(&self.plan.context, &run.egress, &mut |bytes| match run.killed.get() {
                Some(reason) => Err(Ending::Killed(reason.clone()).to_string()),
                None => streams::write(output, bytes, None).map_err(|it| it.to_string()),
            });
        let error = fetched.err().map(|reason| self.hub.client.error_text(&reason));
        error.iter().for_each(|reason| caller.tell(Printable(reason)));
        Outcome {
            exit: Some(error.is_some().into()),
            error,
            output: Some(content),
            enforced: self.enforced(json!({ "network": "fetch" }), run),
            ..Outcome::default()
        }
    }

    /// Adds what every toolchain records, and leaves out the lists that are empty.
    fn enforced(&self, mut enforced: Value, run: &Run) -> Json {
        if let Some(members) = enforced.as_object_mut() {
            let hosts = |hosts: Vec<_>| {
                listed(
                    hosts
                        .iter()
                        .map(|net| self.masked(&Effect::Net(Clone::clone(net)).to_string())),
                )
            };
            members.insert("toolchain".into(), json!(self.plan.toolchain.name));
            members.insert("reached".into(), hosts(run.egress.reached()));
            members.insert("refused".into(), hosts(run.egress.refusals().into_keys().collect()));
            members.extend(json!(self.plan.job.limits).as_object().cloned().unwrap_or_default());
            members.retain(|name, it| {
                name == "namespaces" || it.as_array().is_none_or(|it| !it.is_empty())
            });
        }
        to_json(&enforced)
    }

    fn masked(&self, text: &str) -> String {
        self.hub.client.masker().text(text)
    }

    fn explain(&self, ran: &Ran, run: &Run, view: &View, permit: &Permit) -> Vec<String> {
        let mut said = vec![];
        if is_the_hubs_doing(&ran.ending) {
            let program = self.plan.job.argv.first().map_or("", String::as_str);
            said.push(Printable(format_args!("{program}: {}", ran.ending)).to_string());
            if matches!(ran.ending, Ending::NotFound) && program.contains(' ') {
                let script = ShellWord(program);
                said.push(format!("to run it as a script: paraph run -- sh -c {script}"));
            }
        }
        let refusals = run.egress.refusals().into_iter().take(5);
        said.extend(
            refusals.map(|(net, why)| format!("net:{} was refused: {why}", Printable(net))),
        );
        let errors = &ran.errors.as_ref().unwrap_or(&ran.output).tail;
        said.extend(hints(errors, &ran.refused, view, permit, &self.plan.context));
        let mentions = |words: &str| memchr::memmem::find(errors, words.as_bytes()).is_some();
        if let Work::PlainGit(reason) = &self.plan.work
            && ["Username", "Authentication", "Could not read from remote"]
                .into_iter()
                .any(mentions)
        {
            said.push(format!(
                "git had no credentials, as its toolchain does not fit: {}",
                Printable(reason)
            ));
        }
        if ["ermission denied", "not permitted"].into_iter().any(mentions) {
            said.extend(run.sandbox.as_ref().and_then(Sandbox::shortfall));
        }
        said
    }
}

fn is_the_hubs_doing(ending: &Ending) -> bool {
    !matches!(ending, Ending::Exited(_) | Ending::Signalled(_))
}

fn listed(items: impl Iterator<Item = impl ToString>) -> Value {
    let (mut kept, mut room, mut more) = (vec![], LISTED_BYTES, 0);
    for item in items.map(|item| item.to_string()) {
        match room.checked_sub(Json::String(item.clone()).to_string().len() + 1) {
            Some(left) if kept.len() < LISTED => {
                kept.push(item);
                room = left;
            }
            _ => more += 1,
        }
    }
    kept.extend((more > 0).then(|| format!("and {more} more")));
    kept.into()
}
