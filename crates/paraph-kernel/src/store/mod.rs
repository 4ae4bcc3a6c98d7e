//! Where entries are kept. A store holds bytes and checks nothing: the kernel trusts none.

mod memory;
mod sqlite;

use paraph_audit::Source;
use paraph_core::Stored;

pub use self::memory::MemoryStore;
pub use self::sqlite::SqliteStore;

pub trait Store: Source + Send {
    /// The newest checkpoint, and the number after the highest entry. `None` if it holds nothing.
    fn head(&self) -> Result<Option<(String, u64)>, StoreError>;

    /// Adds the entries from number `first` on, with their checkpoint: all or none, synced to disk.
    /// It must fail if there is an entry `first` already.
    fn append(&self, first: u64, entries: &[Stored], checkpoint: &str) -> Result<(), StoreError>;

    /// Removes these entries' bodies, and every copy of any body that was removed before. It can
    /// be repeated. `patient` lets it wait a moment for readers that still hold such a copy.
    fn erase(&self, entries: &[u64], patient: bool) -> Result<(), StoreError>;
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store is in format {0}, which this paraph does not read; upgrade paraph")]
    Newer(u32),
    #[error("the file is not a paraph log")]
    Foreign,
    #[error("something else has written to the store")]
    Conflict,
    #[error("an audit, export or backup is still reading an older copy")]
    StillRead,
    #[error("{0}")]
    Failed(String),
}
