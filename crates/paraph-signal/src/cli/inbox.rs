//! The consumer's commands: `inbox` and `inbox-*`.

use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::{Args, value_parser};
use serde_json::Value;

use super::{Home, output};
use crate::error::Result;
use crate::inbox::{CleanUp, Inbox, Kept};
use crate::{Missing, files, json};

const POLL: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct InboxFlag {
    /// The inbox's folder [default: yours in the home]
    #[arg(long, value_name = "FOLDER")]
    pub inbox: Option<PathBuf>,
}

impl InboxFlag {
    pub fn open(&self, home: &dyn Home) -> Result<Inbox> {
        match &self.inbox {
            Some(folder) => Inbox::open(folder, Missing::Refuse),
            None => Inbox::open(&home.folder(&home.name()?)?, Missing::Create),
        }
    }

    /// In the home, a signal is on record before its recipient learns of it.
    fn show(
        &self,
        home: &dyn Home,
        inbox: &Inbox,
        mut signal: Kept,
        out: Option<&Path>,
    ) -> Result<Value> {
        if self.inbox.is_none() {
            inbox.record(&mut signal, |signal| home.recorder()?(signal))?;
        }
        if let Some(path) = out {
            files::replace(path, &inbox.bytes(&signal)?, files::PRIVATE)?;
        }
        Ok(signal.report())
    }
}

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    place: InboxFlag,
    /// List this many, newest first
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    limit: u32,
    /// Show this signal only
    #[arg(long, value_name = "ID")]
    envelope_id: Option<String>,
    /// Write its verified bytes here
    #[arg(long, value_name = "FILE", requires = "envelope_id")]
    snapshot_out: Option<PathBuf>,
}

impl List {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        let inbox = self.place.open(home)?;
        let show = |signal| self.place.show(home, &inbox, signal, self.snapshot_out.as_deref());
        if let Some(id) = &self.envelope_id {
            return output::sorted(show(inbox.get(id)?)?);
        }
        // Oldest first, so that entries follow the order of arrival.
        let shown: Vec<_> =
            inbox.list(self.limit)?.into_iter().rev().map(show).collect::<Result<_>>()?;
        output::sorted(Vec::from_iter(shown.into_iter().rev()))
    }
}

#[derive(Args)]
pub struct Lease {
    #[command(flatten)]
    place: InboxFlag,
    /// How long the signal is yours
    #[arg(long, value_name = "N", default_value_t = 300, value_parser = value_parser!(u64).range(1..))]
    seconds: u64,
    /// Wait this long for a signal; with none, the output is `null`
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    wait: u64,
    /// Write its verified bytes here
    #[arg(long, value_name = "FILE")]
    snapshot_out: Option<PathBuf>,
}

impl Lease {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        let (inbox, start) = (self.place.open(home)?, Instant::now());
        let lease = loop {
            match inbox.lease(self.seconds)? {
                Some(lease) => break lease,
                None if start.elapsed().as_secs() >= self.wait => {
                    return output::sorted(Value::Null);
                }
                None => sleep(POLL),
            }
        };
        let id = lease.signal.envelope.id.clone();
        let shown = self.place.show(home, &inbox, lease.signal, self.snapshot_out.as_deref());
        let mut report = shown.inspect_err(|_| drop(inbox.release(&id, &lease.token)))?;
        json::set(&mut report, "lease", lease.token);
        output::sorted(report)
    }
}

#[derive(Args)]
pub struct Consume {
    #[command(flatten)]
    place: InboxFlag,
    /// The signal, as `inbox` lists it
    #[arg(long, value_name = "ID")]
    envelope_id: String,
    /// Your lease on it; without one, a leased signal is left alone
    #[arg(long)]
    lease: Option<String>,
}

impl Consume {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        let inbox = self.place.open(home)?;
        if let Ok(signal) = inbox.get(&self.envelope_id) {
            self.place.show(home, &inbox, signal, None)?;
        }
        let consumed = inbox.consume(&self.envelope_id, self.lease.as_deref())?;
        output::line(&[("consumed", consumed.into()), ("envelope_id", self.envelope_id.into())])
    }
}

#[derive(Args)]
pub struct Release {
    #[command(flatten)]
    place: InboxFlag,
    /// The signal, as `inbox` lists it
    #[arg(long, value_name = "ID")]
    envelope_id: String,
    /// Your lease on it
    #[arg(long)]
    lease: String,
}

impl Release {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        let released = self.place.open(home)?.release(&self.envelope_id, &self.lease)?;
        output::line(&[("envelope_id", self.envelope_id.into()), ("released", released.into())])
    }
}

#[derive(Args)]
pub struct Gc {
    #[command(flatten)]
    place: InboxFlag,
    /// Purge signals consumed at least this long ago
    #[arg(long, value_name = "N", default_value_t = CleanUp::default().retain_seconds)]
    retain_seconds: u64,
    /// Also purge unread signals that arrived at least this long ago [default: never]
    #[arg(long, value_name = "N")]
    pending_retain_seconds: Option<u64>,
    /// Past this many purged signals, forget the oldest that have expired
    #[arg(long, value_name = "N", default_value_t = CleanUp::default().max_tombstones)]
    max_tombstones: u32,
    /// Purge at most this many
    #[arg(long, value_name = "N", default_value_t = CleanUp::default().limit, value_parser = value_parser!(u32).range(1..))]
    limit: u32,
}

impl Gc {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        let Self { place, retain_seconds, pending_retain_seconds, max_tombstones, limit } = self;
        let what = CleanUp { retain_seconds, pending_retain_seconds, max_tombstones, limit };
        let purged = place.open(home)?.clean_up(what)?.purged;
        // The reference counts these apart because its tombstone cap can split them.
        let [a, b, c, d] = ["count", "identities_purged", "payloads_deleted", "purged"]
            .map(|name| (name, purged.into()));
        output::line(&[a, b, c, d, ("stopped_reason", Value::Null)])
    }
}
