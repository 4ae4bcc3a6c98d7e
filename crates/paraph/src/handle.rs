//! A kernel and the keys that go with it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use paraph_audit::{AuditReport, audit};
use paraph_client::{Credential, Error as ClientError, Home, Passphrase};
use paraph_core::{Body, EntryId, Filter, Kind, Name, Page, Query, SecretKey};
use paraph_kernel::{LogKey, MemoryStore, Parts};
use paraph_tlog::{Checkpoint, VerifierKey};
use parking_lot::Mutex;

use crate::host::Host;
use crate::link::{Link, Place};
use crate::setup::found;
use crate::{Error, Identity, audit_home, log_key, set_up};

/// A log's kernel, in this process or another. It may be shared between threads.
///
/// An embedded kernel closes at [`Paraph::close`], or once this and every [`Identity`] from it are
/// dropped.
pub struct Paraph {
    pub(crate) link: Arc<Link>,
    key: VerifierKey,
    keys: Keys,
    /// Those whose keys are sealed, so that each passphrase is asked for once.
    sealed: Mutex<BTreeMap<Name, Identity>>,
}

enum Keys {
    Home(Home),
    Memory(Mutex<BTreeMap<Name, Credential>>),
}

impl Paraph {
    /// Opens a home, and sets it up on first use.
    ///
    /// If the home has a kernel running, that is the one. Otherwise the kernel runs in this process,
    /// and serves the home's socket to other processes and the `paraph` command. If the one that is
    /// running ends, this process takes over.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let home = Home::at(path)?;
        set_up(&home, Passphrase::from_file)?;
        let key = log_key(&home)?;
        Ok(Self::new(Link::home(home.clone())?, key, Keys::Home(home)))
    }

    /// The kernel at `https://HOST:PORT`, or several nodes with commas between them, with the keys
    /// in `home`. Those say which log to expect: the kernel's own word is never taken for it.
    pub fn connect(url: &str, home: impl AsRef<Path>) -> Result<Self, Error> {
        let home = Home::at(home)?;
        let link = Link::url(url, Some(home.clone()))?;
        let keys = home.key_names().into_iter().filter_map(|name| home.credential(&name).ok());
        let nearest = keys.min_by_key(|key| (key.url.as_deref() != Some(url), key.url.is_some()));
        let key = nearest.ok_or_else(|| Error::NoKeys(home.path().to_owned()))?.log().clone();
        Ok(Self::new(link, key, Keys::Home(home)))
    }

    /// A new log that is set up like a home's, and lasts as long as the process.
    pub fn in_memory() -> Result<Self, Error> {
        let owner_key = SecretKey::random();
        let log_key = LogKey::random(&owner_key.public());
        let key = log_key.signer().verifier().clone();
        let (link, keys) = found(Parts::new(log_key, MemoryStore::default()), owner_key)?;
        let keys = keys.into_iter().map(|key| (key.identity.clone(), key)).collect();
        Ok(Self::new(link, key, Keys::Memory(Mutex::new(keys))))
    }

    /// All that someone needs to verify this log's receipts.
    pub fn key(&self) -> &VerifierKey {
        &self.key
    }

    /// Where its keys are, unless they are in memory.
    pub fn home(&self) -> Option<&Home> {
        if let Keys::Home(home) = &self.keys { Some(home) } else { None }
    }

    /// Whether the kernel runs in this process, at the moment.
    pub fn is_embedded(&self) -> bool {
        self.link.is_embedded()
    }

    /// Acts as an identity whose key is in the home.
    pub fn identity(&self, name: impl Display) -> Result<Identity, Error> {
        let name = name.to_string().parse()?;
        if let Some(identity) = self.sealed.lock().get(&name) {
            return Ok(identity.clone());
        }
        let credential = match &self.keys {
            Keys::Home(home) => home.credential(&name)?,
            Keys::Memory(keys) => (keys.lock().get(&name).cloned())
                .ok_or_else(|| ClientError::NoKey { name, home: "memory".into() })?,
        };
        let identity = Identity::on(self.link.clone(), credential, self.home().cloned());
        if identity.credential().is_sealed() {
            self.sealed.lock().insert(identity.name().clone(), identity.clone());
        }
        Ok(identity)
    }

    /// Has the owner enrol a new identity, whose key is kept in the home. It has no authority yet.
    pub fn add_identity(&self, name: &str, kind: Kind) -> Result<Identity, Error> {
        let owner = self.identity(Name::OWNER)?;
        let passphrase = if kind == Kind::Human { Passphrase::from_file()? } else { None };
        let new = owner.credential().peer(
            name.parse()?,
            kind,
            SecretKey::random(),
            passphrase.as_ref(),
        )?;
        let enrol = || owner.carry_out(&Body::Enrol(new.enrolment()?));
        match &self.keys {
            Keys::Home(home) => drop(new.save_while(&home.key(&new.identity), enrol)?),
            Keys::Memory(keys) => drop((enrol()?, keys.lock().insert(name.parse()?, new.clone()))),
        }
        Ok(Identity::on(self.link.clone(), new, self.home().cloned()))
    }

    /// Has the owner apply a policy to the default scope.
    pub fn apply_policy(&self, source: &str) -> Result<EntryId, Error> {
        self.identity(Name::OWNER)?.apply_policy(Name::DEFAULT, source)
    }

    /// Decides every request in the log again, and checks that it extends the `kept` checkpoints.
    /// A log that is not in a home here is read through its kernel, as the owner.
    pub fn audit(&self, kept: &[Checkpoint]) -> Result<AuditReport, Error> {
        match &self.link.place {
            Place::Home(home) if !Host::is_inherited(home) => {
                return audit_home(home, &self.key, kept, |_, _| {});
            }
            _ => {}
        }
        let owner = self.identity(Name::OWNER)?;
        let (_, head) = owner.status()?;
        let (mut entries, mut from) = (vec![], Some(EntryId(0)));
        while from.is_some() {
            let filter = Filter { from, before: Some(EntryId(head.size())), ..Filter::default() };
            let page: Page = owner.query(Query::Log(filter))?;
            entries.extend(page.entries);
            from = page.next.filter(|next| Some(*next) > from);
        }
        Ok(audit(&self.key, head.note(), kept, &entries, |_, _| {})?)
    }

    /// Lets go of the home. Every later request through this, or its identities, is an error.
    pub fn close(&self) {
        self.link.close();
    }

    fn new(link: Arc<Link>, key: VerifierKey, keys: Keys) -> Self {
        Self { link, key, keys, sealed: Mutex::default() }
    }
}
