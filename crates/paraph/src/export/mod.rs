//! Exports: a log as the static files of c2sp.org/tlog-tiles, with the bodies beside them.
//!
//! `bodies/N` lies beside `tile/entries/N`. It has one item for each entry: a big-endian 32-bit
//! length, then the body. A length of 0 is an entry with no body, or one that is erased or withheld.

mod read;
mod write;

use std::path::PathBuf;

use paraph_core::Printable;

pub use self::read::Export;
pub use self::write::{Exported, export};

const CHECKPOINT: &str = "checkpoint";
const FORMAT: &str = "format";
const ENTRIES: &str = "tile/entries";
const BODIES: &str = "bodies";

/// What the file `format` holds.
const WITH_BODIES: &str = "paraph export 1\nactions: included\n";
const WITHOUT_BODIES: &str = "paraph export 1\nactions: withheld\n";

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("{}: {cause}", Printable(.path.display()))]
    File { path: PathBuf, cause: String },
    #[error("{} {why}; export to a new or empty folder", Printable(.folder.display()))]
    Occupied { folder: PathBuf, why: &'static str },
    #[error("an erasure came in while the log was being read; export again")]
    Overtaken,
}

impl ExportError {
    /// For `map_err`.
    fn file<E: std::fmt::Display>(path: PathBuf) -> impl FnOnce(E) -> Self {
        |cause| Self::File { path, cause: cause.to_string() }
    }
}
