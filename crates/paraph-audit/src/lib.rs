//! Evidence for someone who trusts no kernel: checks a receipt, or decides a whole log again.
//!
//! Both need only the log's verifier key. Nothing here opens a file or a connection.

mod gaps;
mod links;
mod receipt;
mod replay;
mod report;
mod source;

pub use gaps::Gaps;
pub use receipt::{Flaw, Proven, Receipt, ReceiptError, Timestamp, Verified};
pub use replay::{AuditError, Finding, audit, salvage};
pub use report::AuditReport;
pub use source::{Source, Unreadable, leaf_hashes, read_in_order};

use paraph_core::{Body, Entry, Origin, PublicKey};
use paraph_tlog::VerifierKey;

/// Whether this is entry 0 of the log that the key names: its owner's key and the log's give the origin.
pub fn is_genesis(entry: &Entry, key: &VerifierKey) -> bool {
    matches!((&entry.leaf.request, &entry.body), (Some(header), Some(Body::Genesis(genesis)))
        if genesis.log_key == PublicKey(key.key()) && Origin::new(&header.key, &genesis.log_key).as_str() == key.name())
}
