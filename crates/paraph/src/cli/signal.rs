//! `signal`: lends the home's identities and log to the ITHURIEL/1 commands.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use paraph::{Body, Client, ClientError, Content, Fault, Home, Name, Query, Record, RecordKind};
use paraph_signal::inbox::Kept;
use paraph_signal::trust::{Trust, TrustedKey};
use paraph_signal::{Code, Error, PrivateKey, PublicKey, Recorder, Result, cli};

use super::Outcome;
use super::output::explain;
use super::session::{Session, masker};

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

pub fn run(SignalArgs { command, session }: SignalArgs) -> Outcome {
    let json = session.format.json;
    Ok(command.run(&Caller { session, client: OnceCell::new() }, json))
}

/// The identity that runs the command. Nothing is opened until the command asks.
struct Caller {
    session: Session,
    client: OnceCell<Arc<Client>>,
}

/// The log's identities, by their current keys. No outsider can take one of their names.
struct Identities {
    client: Arc<Client>,
    outsiders: Arc<dyn Trust>,
}

/// What the log says of a name.
enum Known {
    Active(PublicKey),
    Inactive,
    Unknown,
}

impl Caller {
    fn client(&self) -> Result<&Arc<Client>> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        if super::run::client_inside(&self.session).map_err(local)?.is_some() {
            return Err(Code::Local.because(
                "inside `paraph run` the home's keys and inboxes are closed; use the key and trust flags",
            ));
        }
        let client = Arc::new(self.session.client(&Name::AGENT).map_err(local)?);
        Ok(self.client.get_or_init(|| client))
    }
}

impl cli::Home for Caller {
    fn name(&self) -> Result<String> {
        Ok(self.client()?.credential().identity.to_string())
    }

    /// The kernel's signatures begin with a tag and an envelope's with `{`, so one key serves both.
    fn key(&self) -> Result<PrivateKey> {
        Ok(PrivateKey::from_seed(self.client()?.credential().unlock().map_err(local)?.0.seed()))
    }

    fn path(&self) -> Result<PathBuf> {
        Ok(Home::locate().map_err(local)?.path().into())
    }

    fn folder(&self, identity: &str) -> Result<PathBuf> {
        let (client, home) = (self.client()?, Home::locate().map_err(local)?);
        // An identity whose key is elsewhere would never look here.
        let is_here =
            |name: &Name| *name == client.credential().identity || home.key(name).exists();
        match identity.parse().ok().filter(is_here) {
            Some(name) => Ok(home.path().join("signals").join(name.as_str())),
            None => Err(Code::TransportFailed.because(format!(
                "this home has no identity {identity:?}; `paraph id list` names them, and \
                 --endpoint URL reaches one elsewhere"
            ))),
        }
    }

    fn trust(&self, outsiders: Arc<dyn Trust>) -> Result<Arc<dyn Trust>> {
        Ok(Arc::new(Identities { client: self.client()?.clone(), outsiders }))
    }

    fn recorder(&self) -> Result<Arc<Recorder>> {
        let client = self.client()?.clone();
        Ok(Arc::new(move |signal| record(&client, signal)))
    }
}

impl Trust for Identities {
    fn key(&self, sender: &str, key_id: &str) -> Result<Option<TrustedKey>> {
        match self.look_up(sender)? {
            Known::Active(key) => Ok((key.id() == key_id).then(|| key.into())),
            Known::Inactive => Ok(None),
            Known::Unknown => self.outsiders.key(sender, key_id),
        }
    }
}

impl Identities {
    fn look_up(&self, sender: &str) -> Result<Known> {
        let Ok(identity) = sender.parse() else { return Ok(Known::Unknown) };
        match self.client.query::<Option<paraph::PublicKey>>(Query::Key { identity }) {
            Ok(Some(key)) => PublicKey::from_bytes(key.0).map(Known::Active),
            Ok(None) => Ok(Known::Inactive),
            Err(ClientError::Fault(Fault::NotFound(_))) => Ok(Known::Unknown),
            Err(error) => Err(local(error)),
        }
    }
}

/// The record holds the envelope, so a receipt's reader can check the sender's signature too.
fn record(client: &Client, signal: &Kept) -> Result<u64> {
    let (envelope, masker) = (&signal.envelope, masker(client));
    let sha256 = envelope.canonical.digest.trim_start_matches("sha256:").parse().map_err(local)?;
    let text = format!("{}: {}", envelope.kind, envelope.canonical.object_id);
    let record = Record {
        source: Some(envelope.sender.clone()),
        content: Some(Content { sha256, size: signal.canonical_bytes }),
        data: masker.json(&envelope.to_indented().parse().map_err(local)?),
        ..Record::new(RecordKind::Signal, &masker.text(&text))
    };
    let unrecorded = |error: ClientError| {
        let code = if error.is_denial() { Code::Overloaded } else { Code::Local };
        code.because(format!("the signal is in the inbox, but not yet in the log: {error}"))
    };
    client.carry_out(&Body::Record(record)).map(|entry| entry.0).map_err(unrecorded)
}

fn local(error: impl Into<anyhow::Error>) -> Error {
    Code::Local.because(explain(&error.into()))
}
