//! `run`: decide a command, confine it, execute it, record it.

use std::collections::BTreeMap;
use std::env;
use std::io::IsTerminal;

use anyhow::{Result, bail};
use clap::Parser;
use paraph::{Client, Duration, Home, Name, Printable, Under};
use paraph_effects::Context;
use paraph_hub::{Finished, Hub, Job, Limits, Outside, Publish, Requester, Starting, parse_size};
use serde_json::json;

pub use paraph_hub::{become_helper_if_asked, exit_on_bus_error};

use super::session::{Session, UnderArgs};
use super::{Exit, output};

pub const RUN_FAILED: u8 = 125;
const NOT_ALLOWED: u8 = 126;

/// Decide a command, run it with no more than it was granted, and record the outcome
#[derive(Parser, Default)]
#[command(
    bin_name = "paraph run",
    max_term_width = 100,
    after_help = "\
Examples:
  paraph run -- cargo test
  paraph run -- git push                              Held until `paraph approve`
  paraph run --with read:./.env --publish 3000 -- npm run dev
  paraph run --toolchain web -- https://docs.python.org/3/
  paraph run -- claude                                A whole agent

Exit status: the command's own; 124 at its time limit, 125 if paraph failed, 126 if it is denied or
still held, 127 if there is no such program, 137 if it is killed for memory or by a revocation.
With --json, the result is the last line of stderr."
)]
pub struct RunArgs {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    argv: Vec<String>,
    /// If it is held, wait this long for an answer [default: until the hold expires]
    #[arg(long, value_name = "DURATION")]
    wait: Option<Duration>,
    /// Also ask for this, such as read:./.env, 'write:~/data/**' or net:example.org
    #[arg(long, value_name = "EFFECT")]
    with: Vec<String>,
    /// Pass on a variable that is not on the usual list, or set one
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Let this machine reach a port that the command listens on
    #[arg(long, value_name = "[OUTSIDE:]PORT")]
    publish: Vec<Publish>,
    /// Kill it, and all that it started, after this long
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Duration>,
    /// Kill it, and all that it started, if together they use more, such as 2G
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// Run it with this toolchain; `paraph hub toolchains` lists them
    #[arg(long, value_name = "NAME")]
    toolchain: Option<Name>,
    /// Run it on this remote hub
    #[arg(long, value_name = "NAME")]
    hub: Option<Name>,
    #[command(flatten)]
    under: UnderArgs,
    #[command(flatten)]
    session: Session,
}

impl RunArgs {
    /// This process's words, if they are `run -- COMMAND`, which needs no parser to be built.
    pub fn without_options() -> Option<Self> {
        let words: Option<Vec<_>> = env::args_os().map(|word| word.into_string().ok()).collect();
        match words?.as_slice() {
            [_, run, dashes, argv @ ..] if run == "run" && dashes == "--" && !argv.is_empty() => {
                Some(Self {
                    argv: argv.into(),
                    session: Session::without_options(),
                    ..Self::default()
                })
            }
            _ => None,
        }
    }
}

pub fn run(args: RunArgs) -> Exit {
    let (result, status) = match carry_out(&args) {
        Ok(Finished { entry, status }) => {
            (json!({"decision": "allow", "entry": entry, "exit": status}), status)
        }
        Err(error) => {
            let reason = output::explain(&error);
            note!("{reason}");
            match error.downcast_ref().and_then(paraph_hub::Error::refusal) {
                Some((decision, entry)) => {
                    (json!({"decision": decision, "entry": entry, "reason": reason}), NOT_ALLOWED)
                }
                None => (json!({"error": reason}), RUN_FAILED),
            }
        }
    };
    if args.session.format.json {
        let _ = output::write_json(&mut std::io::stderr(), &result.to_string());
    }
    Ok(status)
}

/// In a sandbox, the client that its hub signs for. A home that is named there is one of its own.
pub fn client_inside(session: &Session) -> Result<Option<Client>> {
    let Some(outside) = outside()? else { return Ok(None) };
    let client = outside.client()?;
    let identity = &client.credential().identity;
    if session.signer.as_ref().is_some_and(|signer| signer != identity) {
        bail!("inside `paraph run`, only {identity} can sign; leave out --as");
    }
    Ok(Some(client))
}

fn outside() -> Result<Option<Outside>> {
    let has_home = env::var_os("PARAPH_HOME").is_some_and(|home| !home.is_empty());
    Ok(if has_home { None } else { Outside::connect().transpose()? })
}

fn carry_out(args: &RunArgs) -> Result<Finished> {
    let wait = args.wait.map_or(std::time::Duration::MAX, Into::into);
    let mut job = Job {
        argv: args.argv.clone(),
        toolchain: args.toolchain.clone(),
        with: args.with.clone(),
        env: variables(&args.env)?,
        publish: args.publish.clone(),
        limits: Limits { timeout: args.timeout, memory: args.memory },
        ..Job::default()
    };
    let requester = || {
        let client = args.session.client(&Name::AGENT)?;
        anyhow::Ok(Requester { under: args.under.resolve(&client)?, client: client.into(), wait })
    };
    if let Some(hub) = args.hub.as_ref().filter(|hub| **hub != Name::HUB) {
        return Ok(requester()?.run_on(hub, job)?);
    }
    if let Some(outside) = outside()? {
        if requester()?.under != Under::default() {
            bail!("inside `paraph run`, a command rests on that run's own delegation and mission");
        }
        job.cwd = Some(env::current_dir()?.as_path().try_into()?);
        return Ok(outside.run(job, wait)?);
    }
    let sandbox = Starting::before_any_key()?;
    let (home, requester) = (Home::locate()?, requester()?);
    let client = requester.client.with(home.credential(&Name::HUB)?);
    let context = Context::current(home.path())?;
    // Or `ls` would seem to show that the folder is empty.
    if context.workspace.is_none() && job.toolchain.is_none() && std::io::stderr().is_terminal() {
        note!(
            "{} cannot be a workspace, so the command may not see its files; change to a project",
            Printable(&context.cwd)
        );
    }
    Ok(Hub::new(client, context).run(&requester, job, sandbox)?)
}

fn variables(given: &[String]) -> Result<BTreeMap<String, String>> {
    let variable = |text: &String| match (text.split_once('='), env::var(text)) {
        (Some((name, value)), _) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        (None, Ok(value)) => Ok((text.clone(), value)),
        _ => bail!("--env {}: no such variable is set; write NAME=VALUE", Printable(text)),
    };
    given.iter().map(variable).collect()
}
