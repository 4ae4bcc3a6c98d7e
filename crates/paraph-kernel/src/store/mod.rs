//! Where entries are kept. A store holds bytes and checks nothing: the kernel trusts none.

mod copy;
mod memory;
mod packed;
#[cfg(feature = "postgres")]
mod postgres;
mod room;
mod sqlite;

use paraph_audit::Source;
use paraph_core::{EntryId, Salt, Stored};

pub use self::copy::copy;
pub use self::memory::MemoryStore;
#[cfg(feature = "postgres")]
pub use self::postgres::{Database, PostgresStore};
pub use self::sqlite::SqliteStore;

/// A read stops once it has this many bytes.
const READ_BYTES: usize = 4 << 20;

pub trait Store: Source + Send {
    /// The newest checkpoint, and the number after the highest entry. `None` if it holds nothing.
    fn head(&self) -> Result<Option<(String, u64)>, StoreError>;

    /// Adds the entries from number `first` on, with their checkpoint: all or none, synced to disk.
    /// It must fail unless the store has exactly `first` entries.
    fn append(&self, first: u64, entries: &[Stored], checkpoint: &str) -> Result<(), StoreError>;

    /// Removes these entries' bodies, and every copy of any body that was removed before. It can
    /// be repeated. `patient` lets it wait a moment for readers that still hold such a copy.
    fn erase(&self, entries: &[u64], patient: bool) -> Result<(), StoreError>;

    /// Called every few seconds, apart from any commit.
    fn tidy(&self) {}

    /// `None` unless it is meant for several kernels at once.
    fn shared(&self) -> Option<&dyn Shared> {
        None
    }
}

/// How the kernels of one log take turns, and what else they must tell each other.
///
/// Nothing here is signed, so none of it can do more than make a kernel refuse.
pub trait Shared {
    fn news(&self) -> Result<News, StoreError>;

    /// Waits until no other kernel can append. The turn ends with [`Store::append`] or
    /// [`Self::end_turn`], or by itself if this kernel falls silent. The caller has `size` entries,
    /// and is about to decide requests with these nonces.
    fn take_turn(&self, size: u64, nonces: Vec<Salt>) -> Result<News, StoreError>;

    /// Within a turn: these requests were answered with no entry of their own.
    fn note_answered(&self, answered: Vec<Answered>) -> Result<(), StoreError>;

    /// Unless it has ended. What was noted in it is dropped if `keep` is false.
    fn end_turn(&self, keep: bool) -> Result<(), StoreError>;

    /// Whether no kernel has claimed this nonce in the last few minutes.
    fn claim(&self, nonce: Salt) -> Result<bool, StoreError>;

    /// Drops the nonces that are too old to matter.
    fn forget(&self) -> Result<(), StoreError>;

    /// Leaves a published checkpoint that the store no longer extends, for the others to find.
    fn dispute(&self, checkpoint: &str) -> Result<(), StoreError>;
}

/// The nonce of a request that got no entry of its own, and the entry that its answer named.
pub type Answered = (Salt, EntryId);

/// A store at one moment.
#[derive(Debug, Default)]
pub struct News {
    /// As [`Store::head`] gives it.
    pub head: Option<(String, u64)>,
    /// Some of the entries after those that the caller has, to save it a read.
    pub entries: Vec<Stored>,
    /// Those of the caller's nonces that were answered with no entry of their own.
    pub answered: Vec<Answered>,
    pub disputed: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store is in format {0}, which this paraph does not read; upgrade paraph")]
    Newer(u32),
    #[error("the file is not a paraph log")]
    Foreign,
    #[error("something else has written to the store")]
    Conflict,
    #[error("it is locked; try again, and see whether another program is writing to log.db")]
    Locked,
    #[error("its disk is full, or very nearly; make room there")]
    Full,
    #[error(
        "log.db was moved, removed or replaced while in use; put it back, or run `paraph stop`, and the next start checks what is there"
    )]
    Replaced,
    #[error("an audit, export or backup is still reading an older copy")]
    StillRead,
    #[error(
        "it was moved to PostgreSQL, and this copy takes no more entries; use a copy of the home that moved it, or run the same `paraph store move` again"
    )]
    Moved,
    #[error(
        "it has a successor, and takes no more entries; use a copy of the home where `paraph recover` was run, or if that is lost, recover from a `paraph backup`"
    )]
    Succeeded,
    #[error("{0} does not have this log; `paraph store set` gives the home another address")]
    Absent(String),
    #[error("{0}")]
    Damaged(String),
    /// It says nothing of the log, and may pass.
    #[error("{0}")]
    Failed(String),
}

impl StoreError {
    /// Whether only a recovery can get past it.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Foreign | Self::Conflict | Self::Damaged(_))
    }
}

impl<S: Store + 'static> From<S> for Box<dyn Store> {
    fn from(store: S) -> Self {
        Box::new(store)
    }
}
