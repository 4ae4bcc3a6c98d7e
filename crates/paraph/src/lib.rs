//! paraph for Rust programs: open a home or an in-memory log, and act as one of its identities.
//!
//! This crate puts the others together. It holds no rule of its own.
//!
//! ```
//! use paraph::{Act, Action, AnswerKind, Effect, Name, Outcome, Paraph};
//!
//! let paraph = Paraph::in_memory()?;
//! paraph.apply_policy("[[rule]]\nallow = ['call:billing/refund']")?;
//! let agent = paraph.identity(&Name::AGENT)?;
//!
//! let refund = Action::new("refund", vec![Effect::Call("billing/refund".into())]);
//! let answer = agent.act(&Act::new(refund))?;
//! assert_eq!(answer.result, AnswerKind::Allow);
//!
//! let entry = answer.entry.ok_or("an allow has an entry")?;
//! agent.report(entry, Outcome { exit: Some(0), ..Outcome::default() })?;
//! let (receipt, _) = agent.receipt(entry)?;
//! receipt.verify(paraph.key())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod embedded;
mod error;
mod handle;
mod intent;
mod setup;
mod stored;

pub use error::Error;
pub use handle::Paraph;
pub use intent::{Intent, Mismatch};
pub use paraph_audit::{AuditError, AuditReport, Receipt, ReceiptError, Verified};
pub use paraph_client::{Client, Credential, Error as ClientError, Home, Http, Offer, Passphrase};
pub use paraph_core::*;
pub use paraph_tlog::{Checkpoint, VerifierKey};
pub use setup::{has_log, read_policy, set_up, user_home};
pub use stored::{audit_home, log_key, open_kernel};
