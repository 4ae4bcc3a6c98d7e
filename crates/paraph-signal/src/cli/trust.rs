//! Commands for keys and trust stores.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::flags::{KeyFlag, StoreFlags};
use super::{Home, output};
use crate::error::{Code, Result};
use crate::trust::{TrustStore, TrustedKey};
use crate::{Missing, PrivateKey, PublicKey, Time, json, relay};

#[derive(Args)]
pub struct Keygen {
    /// Write PREFIX.private.pem and PREFIX.public.json
    #[arg(long, value_name = "PREFIX")]
    out: PathBuf,
}

impl Keygen {
    pub fn run(self) -> Result<()> {
        let paths = <[_; 2]>::from(PrivateKey::generate().save(&self.out)?);
        let [private, public] = paths.map(|path| path.to_string_lossy().into());
        output::ordered(&[("private_key", private), ("public_key", public)])
    }
}

#[derive(Args)]
pub struct ShowKey {
    #[command(flatten)]
    key: KeyFlag,
}

impl ShowKey {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        output::sorted(self.key.load(home)?.public())
    }
}

#[derive(Args)]
pub struct Add {
    #[command(flatten)]
    store: StoreFlags,
    /// The name that the key may sign as
    #[arg(long, value_name = "NAME")]
    sender: String,
    /// The sender's .public.json file
    #[arg(long, value_name = "FILE")]
    public_key: PathBuf,
    /// Accept only signals issued from this time on
    #[arg(long, value_name = "TIME")]
    not_before: Option<String>,
    /// Accept only signals issued before this time
    #[arg(long, value_name = "TIME")]
    not_after: Option<String>,
}

impl Add {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        let key = PublicKey::load(&self.public_key)?;
        let (not_before, not_after) = (time(self.not_before)?, time(self.not_after)?);
        let (path, owner, missing) = self.store.locate(home, Missing::Create)?;
        let trusted = TrustedKey { not_before, not_after, ..key.into() };
        TrustStore::open(&path, &owner, missing)?.add(&self.sender, trusted)?;
        let store = path.to_string_lossy().into();
        output::ordered(&[
            ("store", store),
            ("sender", self.sender.into()),
            ("key_id", key.id().into()),
        ])
    }
}

#[derive(Args)]
pub struct Revoke {
    #[command(flatten)]
    store: StoreFlags,
    /// Whose key it is
    #[arg(long, value_name = "NAME")]
    sender: String,
    /// The key, as `trust-list` shows it
    #[arg(long, value_name = "ID")]
    key_id: String,
    /// When the key stops counting [default: now]
    #[arg(long, value_name = "TIME")]
    revoked_at: Option<String>,
    /// Also revoke the sender's tickets in this relay store
    #[arg(long, value_name = "FILE")]
    relay_store: Option<PathBuf>,
    /// Only its tickets for this recipient
    #[arg(long, value_name = "NAME", requires = "relay_store")]
    relay_recipient: Option<String>,
}

impl Revoke {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        let at = time(self.revoked_at)?.unwrap_or_else(|| Time::now().whole());
        let (path, owner, missing) = self.store.locate(home, Missing::Refuse)?;
        TrustStore::open(&path, &owner, missing)?.revoke(&self.sender, &self.key_id, at)?;
        let revoke_tickets = |path: PathBuf| {
            let relay = relay::Store::open(&path, Missing::Refuse)?;
            relay.revoke_tickets_of(&self.sender, self.relay_recipient.as_deref())
        };
        let tickets = self.relay_store.map_or(Ok(0), revoke_tickets).map_err(|error| {
            error
                .code
                .because(format!("the key is revoked, its tickets are not: {}", error.message))
        })?;
        output::ordered(&[
            ("sender", self.sender.into()),
            ("key_id", self.key_id.into()),
            ("revoked", true.into()),
            ("relay_tickets_revoked", tickets.into()),
        ])
    }
}

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    store: StoreFlags,
}

impl List {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        let (path, owner, missing) = self.store.locate(home, Missing::Refuse)?;
        let (mut listed, now) = (Vec::new(), Time::now());
        for (sender, keys) in TrustStore::open(&path, &owner, missing)?.list()? {
            for key in keys {
                let mut report = json!(key);
                json::set(&mut report, "sender", sender.as_str());
                json::set(&mut report, "usable", key.is_usable(now, now));
                listed.push(report);
            }
        }
        output::sorted(listed)
    }
}

/// Not parsed by clap, because the protocol has a code for a bad one.
fn time(given: Option<String>) -> Result<Option<Time>> {
    let parsed = given.map(|text| text.parse::<Time>()).transpose();
    parsed.map_err(|error| error.recode(Code::InvalidTrustRecord))
}
