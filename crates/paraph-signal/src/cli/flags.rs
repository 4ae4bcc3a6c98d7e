//! Groups of flags that several commands share, and what each group opens.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use serde::Serialize;

use super::{Home, output};
use crate::error::{Code, Error, Result, ensure};
use crate::http::{Client, Listen, Server, Service};
use crate::inbox::{Inbox, Intake, Quota};
use crate::resolve::{CommandResolver, FileResolver, HttpsResolver, Limits, Resolvers};
use crate::trust::{Trust, TrustStore};
use crate::{Missing, Policy, PrivateKey, Receiver, Verifier, files, json};

/// Who chose the URI that will be fetched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Chooser {
    Caller,
    Stranger,
}

#[derive(Args)]
#[command(next_help_heading = "Resolvers (all closed by default)")]
pub struct ResolverFlags {
    /// Read files under this folder (repeatable)
    #[arg(long, value_name = "FOLDER")]
    file_root: Vec<PathBuf>,
    /// Read any file; for senders only
    #[arg(long)]
    allow_file: bool,
    /// Fetch over HTTPS
    #[arg(long)]
    allow_http: bool,
    /// Fetch only from this host (repeatable; a recipient needs at least one)
    #[arg(long, value_name = "HOST")]
    http_host: Vec<String>,
    /// Also fetch from a literal loopback address, with or without TLS
    #[arg(long)]
    allow_private_http: bool,
    /// Run COMMAND with the URI as its last argument, and take its output (repeatable)
    #[arg(long, value_name = "SCHEME=COMMAND")]
    resolver: Vec<String>,
    /// Also run the commands in ITHURIEL_RESOLVER_<SCHEME>_CMD
    #[arg(long)]
    use_env_resolvers: bool,
    #[arg(long, hide = true)]
    resolver_plugin: Vec<String>,
}

impl ResolverFlags {
    /// No file is read under `closed`.
    pub fn open(&self, chooser: Chooser, closed: Option<&Path>) -> Result<Resolvers> {
        let (mut resolvers, is_own) = (Resolvers::default(), chooser == Chooser::Caller);
        if !self.file_root.is_empty() {
            resolvers.register("file", FileResolver::rooted(&self.file_root)?.except(closed)?)?;
        } else if self.allow_file {
            ensure!(
                is_own,
                Code::FileRootPolicyRequired,
                "--allow-file would let others name any file; use --file-root FOLDER"
            );
            resolvers.register("file", FileResolver::unrooted())?;
        }
        if self.allow_http {
            let client = if self.allow_private_http { client() } else { Client::default() };
            let resolver = if self.http_host.is_empty() {
                ensure!(
                    is_own,
                    Code::HttpHostPolicyRequired,
                    "--allow-http needs --http-host HOST"
                );
                HttpsResolver::unlisted(client)
            } else {
                HttpsResolver::listed(client, &self.http_host)?
            };
            resolvers.register("http", resolver.clone())?;
            resolvers.register("https", resolver)?;
        }
        for given in &self.resolver {
            let (scheme, command) = given.split_once('=').ok_or_else(|| {
                Code::InvalidResolverFlag.because("--resolver must be SCHEME=COMMAND")
            })?;
            resolvers.register(scheme, CommandResolver::new(command)?)?;
        }
        refuse_plugins(&self.resolver_plugin, Code::ResolverPluginFailed)?;
        if self.use_env_resolvers {
            resolvers.use_environment();
        }
        Ok(resolvers)
    }
}

pub fn refuse_plugins(schemes: &[String], code: Code) -> Result<()> {
    let Some(scheme) = schemes.first() else { return Ok(()) };
    Err(code.because(format!(
        "plugins are Python code, which this program does not load; fetch with \
         --resolver {scheme}=COMMAND, or implement Resolver or Transport in the paraph-signal library"
    )))
}

#[derive(Args)]
pub struct RecipientFlags {
    /// A JSON or SQLite trust store [default: the home's identities and trust store]
    #[arg(long, value_name = "FILE", requires = "recipient")]
    pub trust: Option<PathBuf>,
    /// The name that signals must be addressed to [default: yours]
    #[arg(long, value_name = "NAME")]
    recipient: Option<String>,
    /// The longest lifetime to accept
    #[arg(long, value_name = "SECONDS", default_value_t = 86_400)]
    max_ttl: u64,
    /// The largest object to fetch
    #[arg(long, value_name = "N", default_value_t = Limits::default().max_bytes)]
    max_bytes: u64,
}

impl RecipientFlags {
    pub fn name(&self, home: &dyn Home) -> Result<String> {
        self.recipient.clone().map_or_else(|| home.name(), Ok)
    }

    pub fn fetching(&self, home: &dyn Home, resolvers: &ResolverFlags) -> Result<Verifier> {
        let verifier = self.verifier(home)?;
        let closed = self.trust.is_none().then(|| home.path()).transpose()?;
        Ok(Verifier {
            resolvers: resolvers.open(Chooser::Stranger, closed.as_deref())?,
            ..verifier
        })
    }

    /// With no resolvers.
    pub fn verifier(&self, home: &dyn Home) -> Result<Verifier> {
        let mut policy = Policy::new(self.name(home)?);
        (policy.max_ttl_seconds, policy.limits.max_bytes) = (self.max_ttl, self.max_bytes);
        let trust: Arc<dyn Trust> = match &self.trust {
            Some(path) => Arc::new(TrustStore::open(path, &policy.recipient, Missing::Refuse)?),
            None => trusted_in_home(home)?,
        };
        Ok(Verifier { policy, trust, resolvers: Resolvers::default() })
    }
}

#[derive(Args)]
pub struct ReceiverFlags {
    #[command(flatten)]
    pub recipient: RecipientFlags,
    /// The inbox's folder [default: yours in the home]
    #[arg(long, value_name = "FOLDER", requires = "trust")]
    inbox: Option<PathBuf>,
    /// Refuse signals once the inbox holds this many bytes
    #[arg(long, value_name = "N", default_value_t = Quota::default().max_bytes)]
    max_inbox_bytes: u64,
    /// Refuse signals once the inbox holds this many
    #[arg(long, value_name = "N", default_value_t = Quota::default().max_records)]
    max_inbox_records: u64,
    #[command(flatten)]
    resolvers: ResolverFlags,
}

impl ReceiverFlags {
    pub fn open(&self, home: &dyn Home) -> Result<Receiver> {
        let quota = Quota { max_bytes: self.max_inbox_bytes, max_records: self.max_inbox_records };
        ensure!(
            self.inbox.is_some() || self.recipient.trust.is_none(),
            Code::Local,
            "--trust needs --inbox FOLDER"
        );
        let verifier = self.recipient.fetching(home, &self.resolvers)?;
        match &self.inbox {
            Some(folder) => receiver(verifier, folder, quota),
            None => home_receiver(home, verifier, quota),
        }
    }
}

pub fn receiver(verifier: Verifier, folder: &Path, quota: Quota) -> Result<Receiver> {
    let intake = Intake::new(Arc::new(Inbox::open(folder, Missing::Create)?), quota)?;
    Ok(Receiver { verifier, intake, recorder: None })
}

/// Receives into the caller's inbox in the home, and records what it accepts.
pub fn home_receiver(home: &dyn Home, verifier: Verifier, quota: Quota) -> Result<Receiver> {
    let recorder = Some(home.recorder()?);
    Ok(Receiver { recorder, ..receiver(verifier, &home.folder(&home.name()?)?, quota)? })
}

#[derive(Args)]
pub struct StoreFlags {
    /// The trust store: SQLite if named .db, .sqlite or .sqlite3, else JSON [default: yours in the home]
    #[arg(long, value_name = "FILE", requires = "recipient")]
    store: Option<PathBuf>,
    /// Whose store it is
    #[arg(long, value_name = "NAME", requires = "store")]
    recipient: Option<String>,
}

impl StoreFlags {
    /// The store's path and its owner. The home's store is made as soon as it is wanted.
    pub fn locate(self, home: &dyn Home, missing: Missing) -> Result<(PathBuf, String, Missing)> {
        match self.store.zip(self.recipient) {
            Some((path, owner)) => Ok((path, owner, missing)),
            None => home_trust(home).map(|(path, owner)| (path, owner, Missing::Create)),
        }
    }
}

/// The home's identities, and the outsiders in the caller's own trust store.
pub fn trusted_in_home(home: &dyn Home) -> Result<Arc<dyn Trust>> {
    let (path, owner) = home_trust(home)?;
    home.trust(Arc::new(TrustStore::open(&path, &owner, Missing::Create)?))
}

fn home_trust(home: &dyn Home) -> Result<(PathBuf, String)> {
    let name = home.name()?;
    Ok((home.folder(&name)?.join("trust.db"), name))
}

#[derive(Args)]
pub struct KeyFlag {
    /// A .private.pem file [default: your key in the home]
    #[arg(long, value_name = "FILE")]
    pub private_key: Option<PathBuf>,
}

impl KeyFlag {
    pub fn load(&self, home: &dyn Home) -> Result<PrivateKey> {
        self.private_key.as_deref().map_or_else(|| home.key(), PrivateKey::load)
    }

    /// The sender's name and key. A key file says nothing of a name, so it needs one.
    pub fn signer(&self, home: &dyn Home, sender: Option<String>) -> Result<(String, PrivateKey)> {
        ensure!(
            sender.is_some() || self.private_key.is_none(),
            Code::Local,
            "--private-key needs --sender NAME"
        );
        Ok((sender.map_or_else(|| home.name(), Ok)?, self.load(home)?))
    }
}

#[derive(Args)]
pub struct SecretFlags {
    /// Write the secret to this new file, readable by you alone
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print the secret instead
    #[arg(long)]
    unsafe_stdout: bool,
}

impl SecretFlags {
    /// Makes a secret only once it has somewhere to go.
    pub fn emit<T: Serialize>(&self, make: impl FnOnce() -> Result<T>) -> Result<()> {
        let Some(path) = &self.out else {
            ensure!(
                self.unsafe_stdout,
                Code::SecretStdoutForbidden,
                "this makes a secret; pass --out FILE"
            );
            return output::sorted(make()?);
        };
        files::check_new(path, files::PRIVATE)?;
        files::create(path, json::indented(make()?).as_bytes(), files::PRIVATE)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Listening")]
pub struct ListenFlags<const PORT: u16, const WORKERS: usize, const RATE: usize> {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// 0 picks a free port
    #[arg(long, default_value = PORT.to_string())]
    port: u16,
    /// Requests worked on at once
    #[arg(long, value_name = "N", default_value = WORKERS.to_string())]
    max_workers: usize,
    /// Requests a minute from one address; 0 is no limit
    #[arg(long, value_name = "N", default_value = RATE.to_string())]
    rate_limit: usize,
    /// Listen beyond loopback, although this server has no TLS
    #[arg(long)]
    unsafe_public_bind: bool,
}

impl<const PORT: u16, const WORKERS: usize, const RATE: usize> ListenFlags<PORT, WORKERS, RATE> {
    pub fn serve(self, role: &str, service: impl Service) -> Result<()> {
        let Self { host, port, max_workers, rate_limit, unsafe_public_bind: allow_public } = self;
        let server =
            Server::bind(Listen { host, port, max_workers, rate_limit, allow_public }, service)?;
        output::raw(format!("ithuriel {role} listening on {}\n", server.address()))?;
        server.run()
    }
}

/// The client for an endpoint that the caller has named.
pub fn client() -> Client {
    Client::default().allow_loopback()
}

/// Reads a timeout.
pub fn seconds(text: &str) -> Result<Duration, Error> {
    let seconds = text.parse().ok().filter(|seconds| *seconds > 0.0 && *seconds <= 86_400.0);
    seconds
        .map(Duration::from_secs_f64)
        .ok_or_else(|| Code::Local.because("expected up to 86400 seconds"))
}
