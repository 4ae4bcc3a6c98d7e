//! A store that lasts as long as the process: for tests, and for programs that keep no history.

use std::ops::Range;
use std::sync::Arc;

use paraph_audit::{Source, Unreadable};
use paraph_core::Stored;
use parking_lot::RwLock;

use super::{Store, StoreError};

/// Clones share their entries.
#[derive(Clone, Default)]
pub struct MemoryStore(Arc<RwLock<(Vec<Stored>, Option<String>)>>);

impl Source for MemoryStore {
    fn read(&self, range: Range<u64>) -> Result<Vec<Stored>, Unreadable> {
        self.0.read().0.read(range)
    }
}

impl Store for MemoryStore {
    fn head(&self) -> Result<Option<(String, u64)>, StoreError> {
        let (entries, checkpoint) = &*self.0.read();
        Ok(checkpoint.clone().map(|checkpoint| (checkpoint, entries.len() as u64)))
    }

    fn append(&self, first: u64, new: &[Stored], checkpoint: &str) -> Result<(), StoreError> {
        let (entries, head) = &mut *self.0.write();
        if entries.len() as u64 != first {
            return Err(StoreError::Conflict);
        }
        entries.extend_from_slice(new);
        *head = Some(checkpoint.to_owned());
        Ok(())
    }

    fn erase(&self, erased: &[u64], _: bool) -> Result<(), StoreError> {
        let (entries, _) = &mut *self.0.write();
        for entry in erased {
            entries.get_mut(*entry as usize).ok_or(StoreError::Conflict)?.body = None;
        }
        Ok(())
    }
}
