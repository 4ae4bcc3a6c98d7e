//! Reading from inside the kernel's own process, as the console does.
//!
//! The caller has made sure who is asking. That person is still shown only what they may see.

use std::ops::Range;

use paraph_audit::Receipt;
use paraph_core::{Bytes, Decision, EntryId, Fault, Name, Origin, PasskeyView, Reader, Time};

use crate::Kernel;

impl Kernel {
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn owner(&self) -> Option<Name> {
        self.with_log(|log, _| Ok(log.state.owner().cloned())).ok()?
    }

    /// No request is decided while `look` runs.
    pub fn look<T>(&self, who: &Name, look: impl FnOnce(&Reader) -> T) -> Result<T, Fault> {
        self.view(who, |_, reader| Ok(look(reader)))
    }

    pub fn receipt_of(&self, who: &Name, entry: EntryId) -> Result<Receipt, Fault> {
        self.view(who, |log, reader| self.receipt(log, reader, entry))
    }

    pub fn passkeys_called(&self, credential: &Bytes) -> Result<Vec<PasskeyView>, Fault> {
        self.with_log(|log, _| Ok(log.state.passkeys_called(credential)))
    }

    /// The entries from one time until another.
    pub fn span(&self, since: Option<Time>, until: Option<Time>) -> Result<Range<u64>, Fault> {
        self.entries()?.span(since, until)
    }

    /// How many of each decision there were from each of `starts` to the next, or to now.
    pub fn decisions<const N: usize>(
        &self,
        who: &Name,
        starts: &[Time],
        kinds: [Decision; N],
    ) -> Result<Vec<[u64; N]>, Fault> {
        let entries = self.entries()?;
        let edges = starts.iter().map(|start| entries.first_at(*start)).chain([Ok(entries.size())]);
        let edges = edges.collect::<Result<Vec<_>, _>>()?;
        let sets = self.view(who, |log, reader| {
            let sight = log.index.sight(reader);
            Ok(kinds.map(|kind| sight.decided(kind)))
        })?;
        let count = |(start, end): (&u64, &u64)| {
            sets.each_ref().map(|set| set.range_cardinality(*start..*end))
        };
        Ok(edges.iter().zip(edges.iter().skip(1)).map(count).collect())
    }
}
