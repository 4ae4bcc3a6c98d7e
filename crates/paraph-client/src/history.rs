//! Reading the log.

use std::time::{Duration, Instant};

use paraph_audit::{Receipt, Verified};
use paraph_core::{Entry, EntryId, Filter, Page, Query, Stage, Stored, Story};

use crate::{Client, Error};

/// How soon a wait is taken up again when no kernel answers.
const RETRY: Duration = Duration::from_millis(200);

/// The entries that meet a filter, fetched a page at a time.
pub struct Entries<'a> {
    client: &'a Client,
    /// For the next page; `None` after the last.
    filter: Option<Filter>,
    page: std::vec::IntoIter<Stored>,
    size: u64,
}

impl Client {
    /// The filter's `limit` is the size of a page, not of the whole.
    pub fn log(&self, filter: Filter) -> Entries<'_> {
        Entries { client: self, filter: Some(filter), page: vec![].into_iter(), size: 0 }
    }

    pub fn entry(&self, id: EntryId) -> Result<Entry, Error> {
        self.log(Filter { entries: vec![id], ..Filter::default() })
            .next()
            .unwrap_or(Err(Error::NoEntry(id)))
    }

    /// The receipt of the story that an entry is part of, once it has been verified.
    pub fn receipt(&self, entry: EntryId) -> Result<(Receipt, Verified), Error> {
        let receipt: Receipt = self.query(Query::Receipt { entry })?;
        let verified = receipt.verify(self.credential().log())?;
        if !verified.story().entries().any(|found| found.id() == entry) {
            return Err(Error::BadReply(format!("its receipt is not of entry {entry}")));
        }
        Ok((receipt, verified))
    }

    /// The story that an entry is part of.
    pub fn story(&self, entry: EntryId) -> Result<Story, Error> {
        if !self.transport.is_private() {
            return Ok(self.receipt(entry)?.1.story().clone());
        }
        let mut entries = self.log(Filter { about: Some(entry), ..Filter::default() });
        match entries
            .next()
            .transpose()?
            .filter(|first| first.id() == entry)
            .ok_or(Error::NoEntry(entry))?
        {
            part if part.subject() < entry => self.story(part.subject()),
            first => Ok(Story { first, rest: entries.collect::<Result<_, _>>()? }),
        }
    }

    /// Waits until a hold is answered or has ended, or `most` has passed. A hold outlives a restart
    /// of the kernel or its database, and so does the wait.
    pub fn wait(&self, hold: EntryId, most: Duration) -> Result<Story, Error> {
        let started = Instant::now();
        loop {
            match self.wait_unbroken(hold, started, most) {
                Err(error) if error.is_passing() && started.elapsed() + RETRY < most => {
                    std::thread::sleep(RETRY)
                }
                result => return result,
            }
        }
    }

    fn wait_unbroken(
        &self,
        hold: EntryId,
        started: Instant,
        most: Duration,
    ) -> Result<Story, Error> {
        loop {
            let story = self.story(hold)?;
            if story.stage() != Some(Stage::Held) || started.elapsed() >= most {
                return Ok(story);
            }
            let mut from = story.entries().last().map(|last| last.id().next());
            while let Some(wait) = most.checked_sub(started.elapsed()).map(Into::into) {
                let news = Filter { about: Some(hold), from, limit: 1, wait, ..Filter::default() };
                let page: Page = self.query(Query::Log(news))?;
                if !page.entries.is_empty() {
                    break;
                }
                from = from.max(Some(EntryId(page.size)));
            }
        }
    }
}

impl Entries<'_> {
    /// How many entries the log had at the last page: where to go on from, to follow it.
    pub fn size(&self) -> u64 {
        self.size
    }
}

impl Iterator for Entries<'_> {
    type Item = Result<Entry, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(stored) = self.page.next() {
                return Some(stored.read().map_err(Error::from));
            }
            let filter = self.filter.take()?;
            let page: Page = match self.client.query(Query::Log(filter.clone())) {
                Ok(page) => page,
                Err(error) => return Some(Err(error)),
            };
            let filter = Filter { wait: Default::default(), ..filter };
            self.filter = page.next.map(|next| {
                if filter.newest_first {
                    Filter { before: Some(next), ..filter }
                } else {
                    Filter { from: Some(next), ..filter }
                }
            });
            (self.page, self.size) = (page.entries.into_iter(), page.size);
        }
    }
}
