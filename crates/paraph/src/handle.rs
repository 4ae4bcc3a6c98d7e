//! A kernel and the keys that go with it.

use std::path::Path;
use std::sync::Arc;

use paraph_client::{Client, Credential, Error as ClientError, Home, Http, Passphrase, Transport};
use paraph_core::{ApplyPolicy, Body, EntryId, Name, SecretKey};
use paraph_kernel::{LogKey, MemoryStore, Parts};
use paraph_tlog::VerifierKey;

use crate::embedded::Embedded;
use crate::setup::found;
use crate::{Error, log_key, open_kernel, read_policy, set_up};

/// An embedded kernel closes once this and every [`Client`] from it are dropped.
pub struct Paraph {
    transport: Arc<dyn Transport>,
    key: VerifierKey,
    keys: Keys,
}

enum Keys {
    Home(Home),
    Memory(Vec<Credential>),
}

impl Paraph {
    /// Opens a home, and sets it up on first use. If its daemon is running, that is the kernel;
    /// otherwise the kernel runs in this process.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let home = Home::at(path)?;
        set_up(&home, Passphrase::from_file)?;
        let transport: Arc<dyn Transport> = match open_kernel(&home, false) {
            Err(Error::Busy(_)) if home.daemon_pid().is_some() => {
                Arc::new(Http::local(home.clone(), None))
            }
            opened => {
                opened.map(|(kernel, lock)| Arc::new(Embedded { kernel, _lock: Some(lock) }))?
            }
        };
        Ok(Self { transport, key: log_key(&home)?, keys: Keys::Home(home) })
    }

    /// A new log that is set up like a home's, and lasts as long as the process.
    pub fn in_memory() -> Result<Self, Error> {
        let owner_key = SecretKey::random();
        let log_key = LogKey::random(&owner_key.public());
        let key = log_key.signer().verifier().clone();
        let (transport, credentials) =
            found(Parts::new(log_key, MemoryStore::default()), owner_key, None)?;
        Ok(Self { transport, key, keys: Keys::Memory(credentials) })
    }

    /// All that someone needs to verify this log's receipts.
    pub fn key(&self) -> &VerifierKey {
        &self.key
    }

    /// Acts as an identity whose key is in the home.
    pub fn identity(&self, name: &Name) -> Result<Client, ClientError> {
        let credential = match &self.keys {
            Keys::Home(home) => home.credential(name)?,
            Keys::Memory(credentials) => {
                let found = credentials.iter().find(|credential| credential.identity == *name);
                found.cloned().ok_or_else(|| ClientError::NoKey {
                    name: name.clone(),
                    home: "memory".into(),
                })?
            }
        };
        Ok(self.client(credential))
    }

    /// Acts with a key from elsewhere, such as a sub-agent's.
    pub fn client(&self, credential: Credential) -> Client {
        Client::new(credential, self.transport.clone())
    }

    /// Has the owner apply a policy to the default scope.
    pub fn apply_policy(&self, source: &str) -> Result<EntryId, Error> {
        let apply = ApplyPolicy { scope: Name::DEFAULT, policy: read_policy(source)? };
        Ok(self.identity(&Name::OWNER)?.carry_out(&Body::ApplyPolicy(apply))?)
    }
}
