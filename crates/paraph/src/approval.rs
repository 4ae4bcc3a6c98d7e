//! The approver's side: finding what is held, and wording a waiver.

use std::time::Instant;

use paraph_client::{Client, Error as ClientError};
use paraph_core::{Action, Duration, Entry, EntryId, Filter, Page, PendingView, Query, Waive};

pub use paraph_effects::WaiverError;

use crate::{Error, Identity, user_home};

impl Identity {
    /// A hold's entry, to look at and then approve or reject.
    pub fn hold(&self, id: EntryId) -> Result<Entry, Error> {
        Some(self.entry(id)?).filter(|it| !it.leaf.needs().is_empty()).ok_or(Error::NotAHold(id))
    }

    /// The open holds that it may see, oldest first.
    pub fn holds(&self) -> Result<Vec<(PendingView, Entry)>, Error> {
        Ok(open_holds(self)?)
    }

    /// The open holds that wait for its own answer. If there are none, it waits for at most `most`.
    pub fn awaiting(&self, most: std::time::Duration) -> Result<Vec<(PendingView, Entry)>, Error> {
        let (started, name) = (Instant::now(), self.name());
        loop {
            let from = Some(EntryId(self.status()?.0.size));
            let mut holds = self.holds()?;
            holds.retain(|(pending, entry)| {
                entry.leaf.needs().iter().any(|need| need.approvers.contains(name))
                    && pending.requester != *name
                    && !pending.approved_by.contains(name)
            });
            let left = most.saturating_sub(started.elapsed());
            if !holds.is_empty() || left.is_zero() {
                return Ok(holds);
            }
            let news = Filter { from, limit: 1, wait: left.into(), ..Filter::default() };
            self.query::<Page>(Query::Log(news))?;
        }
    }
}

/// Oldest first.
pub fn open_holds(client: &Client) -> Result<Vec<(PendingView, Entry)>, ClientError> {
    let mut pending: Vec<PendingView> = client.query(Query::Pending {})?;
    pending.retain(|pending| !pending.granted);
    let mut entries = vec![];
    for some in pending.chunks(1000) {
        entries.extend(client.log(Filter {
            entries: some.iter().map(|pending| pending.entry).collect(),
            ..Filter::default()
        }));
    }
    pending.into_iter().zip(entries).map(|(pending, entry)| Ok((pending, entry?))).collect()
}

/// A waiver of what a person has typed. `./` is pinned to the hold's workspace and `~` to this user.
pub fn waiver(
    client: &Client,
    typed: &str,
    ttl: Duration,
    action: &Action,
) -> Result<Waive, WaiverError> {
    paraph_effects::waiver(typed, ttl, action, user_home().as_ref(), &client.masker())
}
