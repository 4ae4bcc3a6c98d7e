//! The `enroll-*` commands.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::flags::{self, KeyFlag, ListenFlags, SecretFlags, StoreFlags, seconds};
use super::{Home, output};
use crate::enroll::{Claim, Invite, post_claim};
use crate::error::{Code, Result, ensure};
use crate::trust::TrustDatabase;
use crate::{Missing, database};

#[derive(Args)]
pub struct MakeInvite {
    #[command(flatten)]
    store: StoreFlags,
    /// The name that the enrolled key may sign as
    #[arg(long, value_name = "NAME")]
    sender: String,
    /// How long the invite lasts
    #[arg(long, value_name = "SECONDS", default_value_t = 900)]
    ttl: u64,
    #[command(flatten)]
    secret: SecretFlags,
}

impl MakeInvite {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        self.secret.emit(|| open(self.store, home)?.invite(&self.sender, self.ttl))
    }
}

#[derive(Args)]
pub struct Request {
    /// The invite that the recipient gave you
    #[arg(long, value_name = "FILE")]
    invite: PathBuf,
    #[command(flatten)]
    key: KeyFlag,
    #[command(flatten)]
    secret: SecretFlags,
}

impl Request {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        let claim = Invite::load(&self.invite)?.claim(&self.key.load(home)?);
        self.secret.emit(|| Ok(claim))
    }
}

#[derive(Args)]
pub struct Send {
    /// What `enroll-request` wrote
    claim: PathBuf,
    /// The recipient's enrolment server
    #[arg(long, value_name = "URL")]
    endpoint: String,
    /// How long to wait for an answer
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = seconds)]
    timeout: Duration,
}

impl Send {
    pub fn run(self) -> Result<()> {
        output::reply(&post_claim(
            &flags::client(),
            &self.endpoint,
            &Claim::load(&self.claim)?,
            self.timeout,
        )?)
    }
}

#[derive(Args)]
pub struct Accept {
    /// What `enroll-request` wrote
    claim: PathBuf,
    #[command(flatten)]
    store: StoreFlags,
}

impl Accept {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        let claim = Claim::load(&self.claim)?;
        output::sorted(open(self.store, home)?.accept(&claim)?)
    }
}

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    store: StoreFlags,
    #[command(flatten)]
    listen: ListenFlags<8789, 8, 30>,
}

impl Serve {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        self.listen.serve("enrollment receiver", open(self.store, home)?)
    }
}

fn open(store: StoreFlags, home: &dyn Home) -> Result<TrustDatabase> {
    let (path, owner, missing) = store.locate(home, Missing::Create)?;
    ensure!(
        !path.metadata().is_ok_and(|file| file.len() > 0) || database::is_database(&path),
        Code::InvalidTrustStore,
        "{} is not SQLite, which enrolment needs; name a store such as trust.db",
        path.display()
    );
    TrustDatabase::open(&path, &owner, missing)
}
