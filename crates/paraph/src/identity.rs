//! An identity at work: its key, its way to the kernel, and the delegation that it acts under.

use std::ops::Deref;
use std::sync::Arc;

use paraph_client::{Client, Credential, Home};
use paraph_core::{ApplyPolicy, Body, BudgetView, EntryId, Name, Query, Record, Under};

use crate::link::Link;
use crate::{Error, read_policy};

/// Acts as one identity. Clones share a connection, and it may be shared between threads.
///
/// It dereferences to its [`Client`], which has the history and every other request.
#[derive(Clone)]
pub struct Identity {
    client: Arc<Client>,
    /// What its requests rest on. By default, its newest delegation and no mission.
    pub under: Under,
    pub(crate) link: Option<Arc<Link>>,
    pub(crate) home: Option<Home>,
}

impl Identity {
    pub(crate) fn on(link: Arc<Link>, credential: Credential, home: Option<Home>) -> Self {
        let client = Client::new(credential, link.clone());
        Self { link: Some(link), home, ..client.into() }
    }

    pub fn name(&self) -> &Name {
        &self.client.credential().identity
    }

    /// The home that its kernel or its key is in, if any.
    pub fn home(&self) -> Option<&Home> {
        self.home.as_ref()
    }

    /// The same identity, with its requests resting on something else.
    #[must_use]
    pub fn under(&self, under: Under) -> Self {
        Self { under, ..self.clone() }
    }

    /// Another identity, on the same kernel.
    pub(crate) fn peer(&self, credential: Credential, under: Under) -> Self {
        Self { client: Arc::new(self.with(credential)), under, ..self.clone() }
    }

    /// What is available, reserved and spent under its delegation.
    pub fn budget(&self) -> Result<BudgetView, Error> {
        Ok(self.query(Query::Budget(self.under.clone()))?)
    }

    /// For the scope's owner.
    pub fn apply_policy(&self, scope: Name, source: &str) -> Result<EntryId, Error> {
        let apply = ApplyPolicy { scope, policy: read_policy(source)? };
        Ok(self.carry_out(&Body::ApplyPolicy(apply))?)
    }

    /// Records an observation, a retrieval or a note, with its secrets masked.
    pub fn record(&self, record: Record) -> Result<EntryId, Error> {
        let masker = self.masker();
        Ok(self.carry_out(&Body::Record(Record {
            under: self.under.clone(),
            text: masker.text(&record.text),
            source: record.source.map(|source| masker.text(&source)),
            data: masker.json(&record.data),
            ..record
        }))?)
    }
}

impl From<Client> for Identity {
    fn from(client: Client) -> Self {
        Self { client: Arc::new(client), under: Under::default(), link: None, home: None }
    }
}

impl Deref for Identity {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
