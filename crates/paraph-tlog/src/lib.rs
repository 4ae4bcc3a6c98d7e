//! The log's cryptography: an RFC 6962 tree, its proofs, and C2SP checkpoints and tiles.
//!
//! It knows nothing of what a leaf means, and does no I/O.

mod checkpoint;
mod cosignature;
mod note;
mod proof;
mod proof_text;
mod tiles;
mod tree;

pub use checkpoint::Checkpoint;
pub use cosignature::{Cosigner, WitnessKey};
pub use note::{NoteError, NoteKey, NoteSecret, NoteSigner, VerifierKey, split_note};
pub use proof::{BadProof, check_consistency, check_inclusion};
pub use proof_text::{BadProofText, ConsistencyProof, InclusionProof};
pub use tiles::{Place, TILE_WIDTH, Tile, Tiler};
pub use tlog_tiles::Hash;
pub use tree::{Leaves, Tree, TreeError, leaf_hash};
