//! The sender's commands: `hash`, `resolve`, `create` and `send`.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::flags::{self, Chooser, KeyFlag, ResolverFlags, seconds};
use super::{Home, output};
use crate::error::{Code, Error, Result};
use crate::inbox::Quota;
use crate::resolve::{FileResolver, Limits, Resolver, Resolvers, file_uri};
use crate::transport::Transports;
use crate::trust::Senders;
use crate::{Acceptance, Canonical, Draft, Envelope, Policy, Verifier, files, text};

#[derive(Args)]
pub struct Hash {
    /// The file
    path: PathBuf,
}

impl Hash {
    pub fn run(self, json: bool) -> Result<()> {
        let hash = || -> io::Result<_> {
            let (mut file, mut hash) =
                (BufReader::with_capacity(1 << 16, File::open(&self.path)?), Sha256::new());
            while let chunk @ [_, ..] = file.fill_buf()? {
                hash.update(chunk);
                let length = chunk.len();
                file.consume(length);
            }
            Ok(hash.finalize())
        };
        let digest = text::spell_digest(&hash().map_err(Error::io(&self.path))?);
        if json { output::sorted(json!({"digest": digest})) } else { output::raw(digest + "\n") }
    }
}

#[derive(Args)]
pub struct Resolve {
    /// What to fetch
    uri: String,
    /// How long to wait for an answer
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = seconds)]
    timeout: Duration,
    /// The largest object to fetch
    #[arg(long, value_name = "N", default_value_t = Limits::default().max_bytes)]
    max_bytes: u64,
    /// Print the bytes themselves
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    resolvers: ResolverFlags,
}

impl Resolve {
    pub fn run(self) -> Result<()> {
        let limits = Limits { timeout: self.timeout, max_bytes: self.max_bytes };
        let bytes = self.resolvers.open(Chooser::Caller, None)?.resolve(&self.uri, limits)?;
        if self.raw {
            return output::raw(bytes);
        }
        let (size, digest) = (bytes.len().into(), text::digest(&bytes).into());
        output::ordered(&[("uri", self.uri.into()), ("bytes", size), ("digest", digest)])
    }
}

#[derive(Args)]
pub struct Create {
    /// Who it is from [default: you]
    #[arg(long, value_name = "NAME")]
    sender: Option<String>,
    /// Who it is for
    #[arg(long, value_name = "NAME")]
    recipient: String,
    /// A name for the object that stays the same across versions
    #[arg(long, value_name = "ID")]
    object_id: String,
    /// Where the recipient can fetch the object
    #[arg(long, value_name = "URI")]
    canonical: String,
    /// The object's digest, to sign without fetching it
    #[arg(long, value_name = "sha256:HEX")]
    digest: Option<String>,
    /// Why it needs attention
    #[arg(long, default_value = "attention")]
    kind: String,
    /// How long it may take to arrive
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    ttl: u64,
    /// The largest object to fetch
    #[arg(long, value_name = "N", default_value_t = Limits::default().max_bytes)]
    max_bytes: u64,
    /// Write the envelope here, and print nothing
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    key: KeyFlag,
    #[command(flatten)]
    resolvers: ResolverFlags,
}

impl Create {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        let Self {
            recipient, object_id, canonical: uri, kind, ttl: ttl_seconds, max_bytes, ..
        } = self;
        let (sender, key) = self.key.signer(home, self.sender)?;
        let canonical = match self.digest {
            Some(digest) => Canonical { digest, object_id, uri },
            None => {
                let limits = Limits { max_bytes, ..Limits::default() };
                Canonical::of(
                    &object_id,
                    &uri,
                    &self.resolvers.open(Chooser::Caller, None)?.resolve(&uri, limits)?,
                )
            }
        };
        let text =
            Draft { sender, recipient, kind, canonical, ttl_seconds }.sign(&key)?.to_indented();
        match self.out {
            Some(path) => files::replace(&path, text.as_bytes(), files::PUBLIC),
            None => output::envelope(&text),
        }
    }
}

#[derive(Args)]
pub struct Send {
    /// With --to, the file to point to; otherwise an envelope made by `create`
    file: PathBuf,
    /// Sign a signal about FILE as yourself, for this identity
    #[arg(long, value_name = "NAME")]
    to: Option<String>,
    /// Why it needs attention
    #[arg(long, default_value = "attention", requires = "to")]
    kind: String,
    /// A name for the object that stays the same across versions [default: the file's name]
    #[arg(long, value_name = "ID", requires = "to")]
    object_id: Option<String>,
    /// The recipient's server [default with --to: its inbox in the home]
    #[arg(long, value_name = "URL", required_unless_present = "to")]
    endpoint: Option<String>,
    /// How long to wait for an answer
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = seconds)]
    timeout: Duration,
    #[arg(long, hide = true)]
    transport_plugin: Vec<String>,
}

impl Send {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        flags::refuse_plugins(&self.transport_plugin, Code::TransportFailed)?;
        let (envelope, bytes) = match &self.to {
            Some(recipient) => self.sign(home, recipient)?,
            None => (Envelope::load(&self.file)?, Vec::new()),
        };
        match &self.endpoint {
            Some(url) => output::reply(&Transports::http(flags::client())?.send(
                &envelope,
                url,
                self.timeout,
            )?),
            None => output::sorted(deliver_in_home(home, &envelope, &bytes)?),
        }
    }

    fn sign(&self, home: &dyn Home, recipient: &str) -> Result<(Envelope, Vec<u8>)> {
        let uri = file_uri(&self.file)?;
        let (sender, files) = (home.name()?, FileResolver::unrooted());
        let bytes = files.except(Some(&home.path()?))?.resolve(&uri, Limits::default())?;
        let name = self.file.file_name().map(Path::new).unwrap_or(&self.file).to_string_lossy();
        let draft = Draft {
            sender,
            recipient: recipient.into(),
            kind: self.kind.clone(),
            canonical: Canonical::of(self.object_id.as_deref().unwrap_or(&name), &uri, &bytes),
            ttl_seconds: 600,
        };
        Ok((draft.sign(&home.key()?)?, bytes))
    }
}

/// Puts a signal in another identity's inbox, after the same checks as any other.
///
/// The object is what the sender has read, so nothing is fetched in the recipient's name. Nor is
/// anything signed in its name: it records the signal itself, when it first looks.
pub fn deliver_in_home(home: &dyn Home, envelope: &Envelope, bytes: &[u8]) -> Result<Acceptance> {
    let (folder, bytes) = (home.folder(&envelope.recipient)?, bytes.to_vec());
    let mut resolvers = Resolvers::default();
    let scheme = text::scheme(&envelope.canonical.uri).unwrap_or_default();
    resolvers.register(&scheme, move |_: &str, _| Ok(bytes.clone()))?;
    let (policy, trust) = (Policy::new(&envelope.recipient), home.trust(Arc::new(Senders::new()))?);
    flags::receiver(Verifier { policy, trust, resolvers }, &folder, Quota::default())?
        .receive(envelope.clone())
}
