//! Reading the log back, a page at a time.

use std::time::Instant;

use memchr::memmem::Finder;
use paraph_audit::Source;
use paraph_core::{EntryId, Fault, Filter, Name, Page, Stored};

use crate::Kernel;
use crate::entries::{Entries, damaged, unreadable};

const PAGE_ENTRIES: usize = 1000;
const PAGE_BYTES: usize = 8 << 20;
/// Entries that one query searches for text before it hands back where it got to.
const SEARCHED: usize = 100_000;

/// Text to find, whatever its case.
struct Needle {
    text: String,
    /// Its plain words. An action that lacks one of them needs no parsing.
    words: Vec<Finder<'static>>,
}

impl Kernel {
    /// For a `caller` who is authenticated already.
    pub fn page(&self, caller: &Name, filter: &Filter) -> Result<Page, Fault> {
        let limit = if filter.limit == 0 { PAGE_ENTRIES } else { filter.limit.min(PAGE_ENTRIES) };
        let needle = filter.text.as_deref().map(Needle::new);
        let most = if needle.is_some() { SEARCHED } else { limit };
        let committed = self.entries()?;
        let (size, span) = (committed.size(), committed.span(filter.since, filter.until)?);
        let start = span.start.max(filter.from.map_or(0, |from| from.0));
        let end = span.end.min(filter.before.map_or(size, |before| before.0));
        let mut found = self.view(caller, |log, reader| {
            Ok(log.index.find(filter, start..end, &log.index.sight(reader), most + 1))
        })?;

        let resume_at = |entry: u64| EntryId(if filter.newest_first { entry + 1 } else { entry });
        let mut page =
            Page { entries: vec![], next: found.get(most).copied().map(resume_at), size };
        found.truncate(most);
        let mut bytes = 0;
        // Neighbours are read together, with those between them: a read costs more than a few rows.
        let near = if self.is_shared() { 32 } else { 4 };
        for run in found.chunk_by(|a, b| a.abs_diff(*b) <= near).flat_map(|run| run.chunks(64)) {
            let (mut next, mut entries) = (run.iter().min().copied().unwrap_or_default(), vec![]);
            let end = run.iter().max().map_or(next, |last| last + 1);
            while next < end {
                for stored in committed.read(next..end).map_err(unreadable)? {
                    entries.extend(run.contains(&next).then_some(stored));
                    next += 1;
                }
            }
            if filter.newest_first {
                entries.reverse();
            }
            for (entry, stored) in run.iter().zip(entries) {
                if page.entries.len() == limit || bytes > PAGE_BYTES {
                    return Ok(Page { next: Some(resume_at(*entry)), ..page });
                }
                if stored.body.is_none() && stored.leaf().is_ok_and(|leaf| leaf.request.is_some()) {
                    self.require_erased(EntryId(*entry))?;
                }
                if needle.as_ref().is_none_or(|needle| needle.is_in(&stored)) {
                    bytes += stored.bytes();
                    page.entries.push(stored);
                }
            }
        }
        Ok(page)
    }

    /// A body that is gone reads as erased, so an erasure must name it.
    fn require_erased(&self, entry: EntryId) -> Result<(), Fault> {
        let (read, mut sequencer) = (Instant::now(), self.sequencer.lock());
        // Another kernel may have erased it a moment ago.
        let is_erased = sequencer.follower.log(self)?.index.is_erased(entry)
            || sequencer.follower.log_as_of(self, read)?.index.is_erased(entry);
        is_erased
            .then_some(())
            .ok_or_else(|| damaged(format!("the body of entry {entry} is missing")))
    }

    pub(crate) fn entries(&self) -> Result<Entries<'_>, Fault> {
        self.with_log(|log, _| Ok(log.entries(&*self.store)))
    }
}

impl Needle {
    fn new(text: &str) -> Self {
        let words = text
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .take(8);
        Self {
            text: text.to_lowercase(),
            words: words.map(|word| Finder::new(&word.to_ascii_lowercase()).into_owned()).collect(),
        }
    }

    fn is_in(&self, stored: &Stored) -> bool {
        if let Some(body) = stored.body.as_ref().filter(|_| stored.leaf.contains(r#""op":"act""#)) {
            let body = body.to_ascii_lowercase();
            if self.words.iter().any(|word| word.find(body.as_bytes()).is_none()) {
                return false;
            }
        }
        // What cannot be read is passed on, for the caller to report.
        stored.read().ok().is_none_or(|entry| {
            let details = entry
                .action()
                .map(|action| format!("{}\n{}", action.tool, action.args))
                .unwrap_or_default();
            [entry.summary(), details].iter().any(|text| text.to_lowercase().contains(&self.text))
        })
    }
}
