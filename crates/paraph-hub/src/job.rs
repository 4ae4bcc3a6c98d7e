//! What a caller wants run, and the action that says so to the kernel.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use paraph_core::{
    AbsPath, Access, Action, Decision, Effect, Executor, FileEffect, Json, Name, NetEffect, Rules,
};
use paraph_effects::{Context, SANDBOX_VARIABLE, needs_rules, refine};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::confinement::Limits;
use crate::environment::{self, Environment, find_program, trusted_path};
use crate::net::Publish;
use crate::toolchain::{Fetch, GitTrip, Toolchain, effects_of, file_effect};

/// The `tool` of every action that a hub runs.
pub(crate) const TOOL: &str = "run";

/// It is also the action's `args`, so a grant is bound to all of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Job {
    pub argv: Vec<String>,
    /// Where it starts. By default, where its hub is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<AbsPath>,
    /// By default, the one for its program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toolchain: Option<Name>,
    /// Effects to ask for beyond those that its words show, as `kind:target`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub with: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub publish: Vec<Publish>,
    #[serde(skip_serializing_if = "is_unlimited")]
    pub limits: Limits,
    /// The hub fills this in: where a `git` command will go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remote: Option<String>,
}

/// A job as one hub would carry it out.
pub(crate) struct Plan {
    /// With nothing left to default.
    pub job: Job,
    pub context: Context,
    pub toolchain: Toolchain,
    pub work: Work,
    pub environment: Environment,
    /// What the manifest and `with` add to the command's own effects.
    pub asked_for: Vec<Effect>,
    /// As it is found on `PATH`, links and all.
    pub program: Option<PathBuf>,
}

pub(crate) enum Work {
    Command,
    /// A git command that gets no credentials, for this reason.
    PlainGit(String),
    Git(Box<GitTrip>),
    Fetch(Fetch),
}

impl Plan {
    /// `hubs` is the context of the hub's own process.
    pub fn new(mut job: Job, hubs: &Context) -> Result<Self, Error> {
        let program = job.argv.first().ok_or(Error::NoCommand)?.clone();
        let context = job.cwd.as_ref().map_or(Ok(hubs.clone()), |cwd| hubs.within(cwd.as_str()))?;
        let misfit = |name: &Name, reason| Error::Misfit { toolchain: name.clone(), reason };
        let git = || match job.env.is_empty() {
            true => GitTrip::plan(&context, &job.argv).map(|trip| Work::Git(trip.into())),
            false => Err("it takes no --env".to_owned()),
        };
        let (name, work) = match job.toolchain.clone() {
            Some(name) if name.as_str() == "git" => {
                let work = git().map_err(|reason| misfit(&name, reason))?;
                (name, work)
            }
            Some(name) => (name, Work::Command),
            None if GitTrip::is_wanted(&job.argv) => match git() {
                Ok(work) => ("git".parse()?, work),
                Err(reason) => ("shell".parse()?, Work::PlainGit(reason)),
            },
            None => (Toolchain::usual_for(&program).parse()?, Work::Command),
        };
        let toolchain = Toolchain::load(context.home.as_ref(), &name)?;
        toolchain.admit(&program, &context)?;
        job.limits = job.limits.within(toolchain.limits());
        let work = match name.as_str() {
            "web" => Fetch::plan(
                &job.argv,
                toolchain.manifest.output,
                job.limits.timeout.map(Into::into),
            )
            .map(Work::Fetch)
            .map_err(|reason| misfit(&name, reason))?,
            _ => work,
        };
        job.remote = if let Work::Git(trip) = &work { Some(trip.url().to_owned()) } else { None };
        (job.cwd, job.toolchain) = (Some(context.cwd.clone()), Some(name));

        let mut environment = environment::passed(&context, &toolchain.manifest.env);
        environment.extend(job.env.clone());
        environment.insert(SANDBOX_VARIABLE.into(), "1".into());
        if !toolchain.manifest.programs.is_empty() && !toolchain.is_for_a_host() {
            // The name must mean the user's program, not one that the agent has written.
            environment.insert("PATH".into(), trusted_path(&context));
        }
        let path = environment.get("PATH").map_or("", String::as_str);
        let program = find_program(&program, path, context.cwd.as_ref());
        let asked_for = [toolchain.effects(&context)?, job.wanted(&context)?].concat();
        Ok(Self { job, context, toolchain, work, environment, asked_for, program })
    }

    /// Not yet masked. With `rules`, it says all that the confinement will have to open.
    pub fn action(&self, hub: &Name, rules: Option<&Rules>) -> Result<Action, Error> {
        let mut effects = self.asked_for.clone();
        if let Work::Git(trip) = &self.work {
            effects.extend(trip.effects());
        }
        let executor = Executor { hub: hub.clone(), toolchain: self.toolchain.digest() };
        let inside = Context { env: self.environment.clone(), ..self.context.clone() };
        let mut action = self.job.action(&inside, effects, executor)?;
        let Some(rules) = rules else { return Ok(action) };
        if needs_rules(&action) {
            refine(&mut action, rules);
        }
        let is_allowed = |effect: &Effect| rules.decide(effect, &action) == Decision::Allow;
        let held = action.effects.iter().filter(|effect| !is_allowed(effect));
        let mut implied: Vec<_> = held.flat_map(implied_by).collect();
        let is_own =
            |path: &AbsPath| self.context.programs().any(|it| it == Path::new(path.as_str()));
        let program = self.real_program().filter(|path| !is_own(path));
        implied.extend(program.map(|path| file_effect(Access::Read, &path)));
        implied.retain(|effect| !is_allowed(effect));
        for effect in implied {
            if !action.effects.contains(&effect) {
                action.effects.push(effect);
            }
        }
        Ok(action)
    }

    pub fn real_program(&self) -> Option<AbsPath> {
        AbsPath::try_from(self.program.as_ref()?.canonicalize().ok()?.as_path()).ok()
    }

    pub fn path_folders(&self) -> impl Iterator<Item = &Path> {
        let path = self.environment.get("PATH").map_or("", String::as_str);
        path.split(':').map(Path::new).filter(|folder| folder.is_absolute())
    }
}

impl Job {
    /// The effects of `with`.
    pub(crate) fn wanted(&self, context: &Context) -> Result<Vec<Effect>, Error> {
        let effects = self.with.iter().map(|need| effects_of(need, context));
        Ok(effects.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The effects of its words, and then `more`.
    pub(crate) fn action(
        &self,
        context: &Context,
        more: Vec<Effect>,
        executor: Executor,
    ) -> Result<Action, Error> {
        let is_fetch = self.toolchain.as_ref().is_some_and(|name| name.as_str() == "web");
        let mut effects = match self.argv.as_slice() {
            [url] if is_fetch => context.url(url),
            argv => context.argv(argv),
        };

        effects.extend(more);
        if !is_fetch {
            // The proxy opens a whole host, so the kernel must judge that too.
            let hosts: Vec<_> = effects.iter().filter_map(whole_host).collect();
            effects.extend(hosts);
        }
        for port in &self.publish {
            effects.push(Effect::Net(format!("localhost:{}", port.outside).parse()?));
        }
        let action = context.action(TOOL, to_json(self), effects);
        Ok(Action { executor: Some(executor), ..action })
    }

    /// The job in an action's `args`.
    pub(crate) fn of(action: &Action) -> Result<Self, serde_json::Error> {
        serde_json::from_str(&action.args.to_string())
    }
}

/// The values that this crate makes are all well within JSON's limits.
pub(crate) fn to_json(value: &impl Serialize) -> Json {
    serde_json::to_string(value).ok().and_then(|text| text.parse().ok()).unwrap_or(Json::Null)
}

/// A file that can be changed at all can be read and rewritten, so its approver is told as much.
fn implied_by(effect: &Effect) -> Vec<Effect> {
    match effect.as_file() {
        None | Some((Access::Read, _)) => vec![],
        Some((_, file)) => {
            [Effect::Read, Effect::Write].map(|kind| kind(FileEffect::clone(file))).into()
        }
    }
}

fn whole_host(effect: &Effect) -> Option<Effect> {
    let Effect::Net(net) = effect else { return None };
    let text = net.to_string();
    let host: NetEffect = text.strip_suffix(net.path()?.as_str())?.parse().ok()?;
    Some(Effect::Net(host))
}

fn is_unlimited(limits: &Limits) -> bool {
    *limits == Limits::default()
}
