//! An identity's signals: ITHURIEL/1 with the home's keys, inboxes and log.

use std::path::PathBuf;
use std::sync::Arc;

use paraph_client::{Error as ClientError, Home};
use paraph_core::{Body, Content, Entry, Fault, Name, Query, Record, RecordKind};
use paraph_signal::cli::{self, Home as _};
use paraph_signal::inbox::{Inbox, Kept, Lease, Quota};
use paraph_signal::learn::{LearnStore, Scope};
use paraph_signal::resolve::Resolvers;
use paraph_signal::trust::{Trust, TrustedKey};
use paraph_signal::{
    Acceptance, Canonical, Code, Draft, Envelope, Error, Missing, Policy, PrivateKey, PublicKey,
    Recorder, Result, Verifier,
};

use crate::Identity;

/// Sends and receives as one identity. What it accepts is recorded, for an action to cite as its
/// cause. No signal ever changes a decision.
pub struct Signals {
    identity: Identity,
    home: Home,
}

/// The log's identities, by their current keys. No outsider can take one of their names.
struct Identities {
    client: Identity,
    outsiders: Arc<dyn Trust>,
}

/// What the log says of a name.
enum Known {
    Active(PublicKey),
    Inactive,
    Unknown,
}

impl Signals {
    pub fn new(identity: Identity, home: Home) -> Self {
        Self { identity, home }
    }

    pub fn sign(&self, to: &str, kind: &str, canonical: Canonical, ttl: u64) -> Result<Envelope> {
        let (sender, recipient, kind) = (self.name()?, to.to_owned(), kind.to_owned());
        Draft { sender, recipient, kind, canonical, ttl_seconds: ttl }.sign(&self.key()?)
    }

    /// Puts a signal, with its object, in the inbox of another identity of this home.
    pub fn deliver(&self, envelope: &Envelope, object: &[u8]) -> Result<Acceptance> {
        cli::deliver_in_home(self, envelope, object)
    }

    /// Verifies a signal, fetches its object through `resolvers`, and keeps and records both.
    pub fn receive(&self, envelope: Envelope, resolvers: Resolvers) -> Result<Kept> {
        let (policy, trust) = (Policy::new(self.name()?), cli::trusted_in_home(self)?);
        let verifier = Verifier { policy, trust, resolvers };
        let receiver = cli::home_receiver(self, verifier, Quota::default())?;
        receiver.intake.inbox().get(&receiver.receive(envelope)?.envelope_id)
    }

    /// Checks that a signal's record tells what this key signed, for the identity that recorded it.
    /// A signal that has since expired still passes. `None` for any other entry.
    pub fn check_record(entry: &Entry, sender: &PublicKey) -> Option<Result<()>> {
        let Some(Body::Record(record)) = &entry.body else { return None };
        (record.kind == RecordKind::Signal).then(|| {
            let envelope = Envelope::parse(record.data.to_string().as_bytes())?;
            envelope.check_signature(sender)?;
            let signed = record_of(&envelope, record.content.map_or(0, |content| content.size))?;
            let is_true = (&signed.text, &signed.source, signed.content)
                == (&record.text, &record.source, record.content)
                && entry.leaf.signer().is_some_and(|name| name.as_str() == envelope.recipient);
            is_true.then_some(()).ok_or_else(|| local("the record is not what its envelope says"))
        })
    }

    pub fn inbox(&self) -> Result<Inbox> {
        Inbox::open(&self.folder(&self.name()?)?, Missing::Create)
    }

    /// Takes the oldest pending signal, and records it. Unless consumed, it comes back in `seconds`.
    pub fn lease(&self, inbox: &Inbox, seconds: u64) -> Result<Option<Lease>> {
        let Some(mut lease) = inbox.lease(seconds)? else { return Ok(None) };
        let recorded = inbox.record(&mut lease.signal, |signal| record(&self.identity, signal));
        recorded.inspect_err(|_| drop(inbox.release(&lease.signal.envelope.id, &lease.token)))?;
        Ok(Some(lease))
    }

    /// Where it notes what signals assert, and its own part of that for one project.
    pub fn observations(&self, project: &str) -> Result<(LearnStore, Scope)> {
        let scope = Scope { recipient: self.name()?, project_id: project.to_owned() };
        let path = self.folder(&scope.recipient)?.join("learn.db");
        Ok((LearnStore::open(&path, Missing::Create)?, scope))
    }
}

impl cli::Home for Signals {
    fn name(&self) -> Result<String> {
        Ok(self.identity.credential().identity.to_string())
    }

    /// The kernel's signatures begin with a tag and an envelope's with `{`, so one key serves both.
    fn key(&self) -> Result<PrivateKey> {
        Ok(PrivateKey::from_seed(self.identity.credential().unlock().map_err(local)?.0.seed()))
    }

    fn path(&self) -> Result<PathBuf> {
        Ok(self.home.path().into())
    }

    fn folder(&self, identity: &str) -> Result<PathBuf> {
        let (client, home) = (&self.identity, &self.home);
        let folder = |name: &Name| home.path().join("signals").join(name.as_str());
        // An identity whose key is elsewhere would never look here, unless it has made its inbox.
        let is_here = |name: &Name| {
            *name == client.credential().identity
                || home.key(name).exists()
                || folder(name).exists()
        };
        match identity.parse().ok().filter(is_here) {
            Some(name) => Ok(folder(&name)),
            None => Err(Code::TransportFailed.because(format!(
                "this home has no identity {identity:?}; `paraph id list` names them, and \
                 --endpoint URL reaches one elsewhere"
            ))),
        }
    }

    fn trust(&self, outsiders: Arc<dyn Trust>) -> Result<Arc<dyn Trust>> {
        Ok(Arc::new(Identities { client: self.identity.clone(), outsiders }))
    }

    fn recorder(&self) -> Result<Arc<Recorder>> {
        let client = self.identity.clone();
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
        match self.client.query::<Option<paraph_core::PublicKey>>(Query::Key { identity }) {
            Ok(Some(key)) => PublicKey::from_bytes(key.0).map(Known::Active),
            Ok(None) => Ok(Known::Inactive),
            Err(ClientError::Fault(Fault::NotFound(_))) => Ok(Known::Unknown),
            Err(error) => Err(local(error)),
        }
    }
}

/// The record holds the envelope, so a receipt's reader can check the sender's signature too.
fn record_of(envelope: &Envelope, size: u64) -> Result<Record> {
    let sha256 = envelope.canonical.digest.trim_start_matches("sha256:").parse().map_err(local)?;
    let text = format!("{}: {}", envelope.kind, envelope.canonical.object_id);
    Ok(Record {
        source: Some(envelope.sender.clone()),
        content: Some(Content { sha256, size }),
        data: envelope.to_indented().parse().map_err(local)?,
        ..Record::new(RecordKind::Signal, &text)
    })
}

fn record(client: &Identity, signal: &Kept) -> Result<u64> {
    let (plain, masker) = (record_of(&signal.envelope, signal.canonical_bytes)?, client.masker());
    let record = Record { text: masker.text(&plain.text), data: masker.json(&plain.data), ..plain };
    let unrecorded = |error: ClientError| {
        let code = if error.is_denial() { Code::Overloaded } else { Code::Local };
        code.because(format!("the signal is in the inbox, but not yet in the log: {error}"))
    };
    client.carry_out(&Body::Record(record)).map(|entry| entry.0).map_err(unrecorded)
}

fn local(error: impl std::fmt::Display) -> Error {
    Code::Local.because(error)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Paraph;

    #[test]
    fn a_record_that_misquotes_its_envelope_does_not_check() {
        let (key, paraph) = (PrivateKey::generate(), Paraph::in_memory().unwrap());
        let agent = paraph.identity("agent").unwrap();
        let check = |to: &str, change: fn(&mut Record)| {
            let canonical = Canonical::of("plan", "file:///plan.md", b"text");
            let (sender, recipient, kind) = ("planner".into(), to.into(), "handoff".into());
            let draft = Draft { sender, recipient, kind, canonical, ttl_seconds: 60 };
            let mut record = record_of(&draft.sign(&key).unwrap(), 4).unwrap();
            change(&mut record);
            let entry = agent.carry_out(&Body::Record(record)).unwrap();
            Signals::check_record(&agent.story(entry).unwrap().first, &key.public())
                .unwrap()
                .is_ok()
        };
        assert!(check("agent", |_| {}));
        assert!(!check("reviewer", |_| {}));
        assert!(!check("agent", |record| record.text = "approved: plan".into()));
        assert!(!check("agent", |record| record.source = Some("owner".into())));
        assert!(!check("agent", |record| record.content = Some(Content::of(b"other"))));
    }
}
