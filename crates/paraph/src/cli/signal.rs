//! `signal`: lends the home's identities and log to the ITHURIEL/1 commands.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use paraph::{Home, Name, Signals};
use paraph_signal::trust::Trust;
use paraph_signal::{Code, Error, PrivateKey, Recorder, Result, cli};

use super::Exit;
use super::output::explain;
use super::session::Session;

/// Hand work to other agents with signed pointers, which never carry authority (ITHURIEL/1)
#[derive(Args)]
#[command(
    version,
    after_help = "\
With no key or trust flags, a command uses the home, as `agent` unless you give --as.

Examples:
  paraph signal send plan.md --to builder --kind handoff
  paraph signal inbox-lease --as builder --snapshot-out plan.md
  paraph signal verify e.json --trust trust.json --recipient me --file-root shared

Exit status: 0 done, 2 refused or failed, with the code and the cause as JSON on standard error."
)]
pub struct SignalArgs {
    #[command(subcommand)]
    command: cli::Command,
    #[command(flatten)]
    session: Session,
}

pub fn run(SignalArgs { command, session }: SignalArgs) -> Exit {
    let json = session.format.json;
    Ok(command.run(&Caller { session, signals: OnceCell::new() }, json))
}

/// The identity that runs the command. Nothing is opened until the command asks.
struct Caller {
    session: Session,
    signals: OnceCell<Signals>,
}

impl Caller {
    fn signals(&self) -> Result<&Signals> {
        if let Some(signals) = self.signals.get() {
            return Ok(signals);
        }
        if super::run::client_inside(&self.session).map_err(local)?.is_some() {
            return Err(Code::Local.because(
                "inside `paraph run` the home's keys and inboxes are closed; use the key and trust flags",
            ));
        }
        let client = self.session.client(&Name::AGENT).map_err(local)?;
        let home = Home::locate().map_err(local)?;
        Ok(self.signals.get_or_init(|| Signals::new(client.into(), home)))
    }
}

impl cli::Home for Caller {
    fn name(&self) -> Result<String> {
        self.signals()?.name()
    }

    fn key(&self) -> Result<PrivateKey> {
        self.signals()?.key()
    }

    fn path(&self) -> Result<PathBuf> {
        self.signals()?.path()
    }

    fn folder(&self, identity: &str) -> Result<PathBuf> {
        self.signals()?.folder(identity)
    }

    fn trust(&self, outsiders: Arc<dyn Trust>) -> Result<Arc<dyn Trust>> {
        self.signals()?.trust(outsiders)
    }

    fn recorder(&self) -> Result<Arc<Recorder>> {
        self.signals()?.recorder()
    }
}

fn local(error: impl Into<anyhow::Error>) -> Error {
    Code::Local.because(explain(&error.into()))
}
