//! The log's cryptography: an RFC 6962 tree, its proofs, and C2SP checkpoints.
//!
//! It knows nothing of what a leaf means, and does no I/O.

mod checkpoint;
mod note;
mod proof;
mod tree;

pub use checkpoint::Checkpoint;
pub use note::{NoteError, NoteSigner, VerifierKey};
pub use proof::{BadProof, check_consistency, check_inclusion};
pub use tlog_tiles::Hash;
pub use tree::{Leaves, Tree, TreeError, leaf_hash};
