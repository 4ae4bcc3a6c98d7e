//! The kernel: it authenticates requests, decides them in order, commits, and only then answers.
//!
//! It owns the log's store and its key, and embeds in any process. What a request means is
//! `paraph-core`'s business, and how it travels is a transport's.

mod checkpoint_file;
mod clock;
mod entries;
mod follower;
mod history;
mod index;
mod inside;
mod kernel;
mod log;
mod proofs;
mod query;
mod relay;
mod sequencer;
mod store;

pub use clock::{Clock, SystemClock};
pub use kernel::{Kernel, LogKey, Parts};
pub use log::OpenError;
pub use proofs::Attestations;
pub use query::Inquiry;
pub use store::{Answered, MemoryStore, News, Shared, SqliteStore, Store, StoreError, copy};
#[cfg(feature = "postgres")]
pub use store::{Database, PostgresStore};
