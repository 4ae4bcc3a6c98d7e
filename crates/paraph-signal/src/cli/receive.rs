//! The recipient's commands: `inspect`, `verify`, `receive` and `serve`.

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};

use super::flags::{self, ListenFlags, ReceiverFlags, RecipientFlags, ResolverFlags};
use super::{Home, output};
use crate::error::Result;
use crate::inbox::Quota;
use crate::{Acceptance, Envelope, ReplayGuard, files, json};

#[derive(Args)]
pub struct Inspect {
    /// A file that `create` wrote
    envelope: PathBuf,
    #[command(flatten)]
    recipient: RecipientFlags,
    // Taken and not used, so that one set of flags serves `inspect` and `verify`.
    #[command(flatten)]
    _resolvers: ResolverFlags,
}

impl Inspect {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        let envelope = Envelope::load(&self.envelope)?;
        output::sorted(self.recipient.verifier(home)?.inspect(envelope)?.report())
    }
}

#[derive(Args)]
pub struct Verify {
    /// A file that `create` wrote
    envelope: PathBuf,
    /// Refuse a signal that this database has seen; in the home, the inbox keeps track
    #[arg(long, value_name = "FILE", requires = "trust")]
    replay_db: Option<PathBuf>,
    /// Write the verified bytes here
    #[arg(long, value_name = "FILE")]
    snapshot_out: Option<PathBuf>,
    #[command(flatten)]
    recipient: RecipientFlags,
    #[command(flatten)]
    resolvers: ResolverFlags,
}

impl Verify {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        let envelope = Envelope::load(&self.envelope)?;
        let verifier = self.recipient.fetching(home, &self.resolvers)?;
        let save = |bytes: &[u8]| match &self.snapshot_out {
            Some(path) => {
                files::make_folder(path).and_then(|()| files::replace(path, bytes, files::PRIVATE))
            }
            None => Ok(()),
        };
        if self.recipient.trust.is_none() {
            let (report, bytes) =
                flags::home_receiver(home, verifier, Quota::default())?.verify(envelope)?;
            return save(&bytes).and_then(|()| output::sorted(report));
        }
        let verified = verifier.verify(envelope)?;
        match &self.replay_db {
            Some(path) => ReplayGuard::open(path)?.claim(&verified, || save(verified.bytes()))?,
            None => save(verified.bytes())?,
        }
        output::sorted(verified.report(self.replay_db.is_some()))
    }
}

#[derive(Args)]
pub struct Receive {
    /// A file that `create` wrote
    envelope: PathBuf,
    #[command(flatten)]
    receiver: ReceiverFlags,
}

impl Receive {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        let envelope = Envelope::load(&self.envelope)?;
        let receiver = self.receiver.open(home)?;
        output::sorted(with_entry(receiver.receive(envelope)?))
    }
}

#[derive(Args)]
pub struct Serve {
    // The reference's flag. Tombstones never limit intake here; `inbox-gc` has the cap.
    #[arg(long = "max-tombstones", hide = true)]
    _max_tombstones: Option<u64>,
    #[command(flatten)]
    receiver: ReceiverFlags,
    #[command(flatten)]
    listen: ListenFlags<8788, 16, 120>,
}

impl Serve {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        self.listen.serve("receiver", self.receiver.open(home)?)
    }
}

/// An acceptance as its own recipient sees it.
pub fn with_entry(acceptance: Acceptance) -> Value {
    let mut report = json!(acceptance);
    if let Some(entry) = acceptance.entry {
        json::set(&mut report, "entry", entry);
    }
    report
}
