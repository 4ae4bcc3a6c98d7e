//! What a team of coding agents asks for: 16 identities, each two delegations deep, under the
//! starter policy, with one request in 25 denied.

use anyhow::{Context, Result};
use paraph::{
    AbsPath, Act, Action, Body, Delegate, Effect, Json, Kind, Name, Request, SecretKey, SetScope,
    Signer, Time,
};
use rand::prelude::*;

use crate::site::Site;

const AGENTS: usize = 16;
const WORKSPACE: &str = "/srv/projects/shop";
const COMMANDS: [&str; 6] = [
    "cargo test --workspace",
    "git status --short",
    "git diff HEAD",
    "npm run lint",
    "rg -n TODO src",
    "python -m pytest -q tests",
];

pub struct Workload {
    agents: Vec<Signer>,
    random: StdRng,
}

/// A request as it goes down the socket, and how its answer must start.
pub struct Signed {
    pub bytes: Vec<u8>,
    pub expected: &'static str,
}

impl Workload {
    pub fn new(site: &Site) -> Result<Self> {
        let owner = &site.owner;
        // Every denial gets its entry, and the budgets are metered without running out.
        let budget = vec!["energy=1000000000000".parse()?];
        owner.carry_out(&Body::SetScope(SetScope {
            name: Name::DEFAULT,
            budget: budget.clone(),
            unlimited: vec![],
            denials_a_minute: Some(u32::MAX),
        }))?;
        let lead = owner.with(site.home.credential(&Name::AGENT)?);
        let (parent, _) = owner.delegate(Delegate {
            depth: 1,
            budget: budget.clone(),
            ..Delegate::to(Name::AGENT)
        })?;
        let agent = |number| {
            let credential = owner.credential().peer(
                format!("agent-{number}").parse()?,
                Kind::Agent,
                SecretKey::random(),
                None,
            )?;
            owner.carry_out(&Body::Enrol(credential.enrolment()?))?;
            lead.delegate(Delegate {
                parent: Some(parent),
                budget: budget.clone(),
                ..Delegate::to(credential.identity.clone())
            })?;
            Ok(credential.signer()?)
        };
        Ok(Self {
            agents: (0..AGENTS).map(agent).collect::<Result<_>>()?,
            random: StdRng::seed_from_u64(7),
        })
    }

    pub fn sign(&mut self, count: usize) -> Result<Vec<Signed>> {
        let sign = |number: usize| {
            let (request, expected) = self.act(number, std::time::SystemTime::now().into())?;
            let head = format!(
                "POST /v1/act HTTP/1.1\r\nhost: localhost\r\nauthorization: {}\r\ncontent-length: {}\r\n\r\n",
                request.header.authorization(),
                request.body.len()
            );
            Ok(Signed { bytes: [head.into_bytes(), request.body].concat(), expected })
        };
        (0..count).map(sign).collect()
    }

    /// Requests with the same number are one agent's.
    pub fn act(&mut self, number: usize, time: Time) -> Result<(Request, &'static str)> {
        let (action, expected) = self.action()?;
        let key = Some(format!("call_{:032x}", self.random.random::<u128>()));
        Ok((self.request(number, &Body::Act(Act { key, ..Act::new(action) }), time)?, expected))
    }

    pub fn request(&self, number: usize, body: &Body, time: Time) -> Result<Request> {
        Ok(self.agents.get(number % AGENTS).context("no such agent")?.sign(body, time, None))
    }

    fn action(&mut self) -> Result<(Action, &'static str)> {
        let path = format!(
            "{WORKSPACE}/src/module_{}/file_{}.rs",
            self.random.random_range(0..40),
            self.random.random_range(0..500)
        );
        let command = COMMANDS.choose(&mut self.random).context("no commands")?;
        let file = |path: &str| {
            anyhow::Ok((
                path.parse::<AbsPath>()?.into(),
                Json::object([("file_path", path.into())]),
            ))
        };
        let (tool, effect, args, expected) = match self.random.random_range(0..25) {
            0 => file("/etc/shadow")
                .map(|(file, args)| ("Read", Effect::Read(file), args, r#"{"result":"deny""#))?,
            1..10 => file(&path)
                .map(|(file, args)| ("Read", Effect::Read(file), args, r#"{"result":"allow""#))?,
            10..16 => file(&path)
                .map(|(file, args)| ("Edit", Effect::Write(file), args, r#"{"result":"allow""#))?,
            _ => (
                "Bash",
                Effect::exec(command.split(' ')),
                Json::object([("command", (*command).into())]),
                r#"{"result":"allow""#,
            ),
        };
        Ok((
            Action { args, workspace: Some(WORKSPACE.parse()?), ..Action::new(tool, vec![effect]) },
            expected,
        ))
    }
}
