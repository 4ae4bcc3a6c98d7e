//! paraph for Rust programs: open a home or an in-memory log, and guard tools as its identities.
//!
//! This crate puts the others together. It holds no rule of its own. Depend on it with
//! `default-features = false` to leave out the program, with its server, console and hub.
//!
//! ```
//! use paraph::{Error, Paraph, Stopped};
//! use serde_json::json;
//!
//! let paraph = Paraph::in_memory()?;
//! paraph.apply_policy(
//!     "[[rule]]
//!      allow = ['call:billing/refund']
//!      when = { amount = { max = 100 } }",
//! )?;
//! let agent = paraph.identity("agent")?;
//! let refund = |amount: u32| {
//!     agent.guard("call:billing/refund", json!({"amount": amount}), |_| Ok::<_, String>("sent"))
//! };
//!
//! assert_eq!(refund(40)?, Ok("sent"));
//! let Err(Error::Stopped(Stopped::Denied { entry: Some(entry), .. })) = refund(400) else {
//!     panic!("400 is over the limit")
//! };
//! let (receipt, _) = agent.receipt(entry)?;
//! receipt.verify(paraph.key())?;
//! assert_eq!(paraph.audit(&[])?.denied, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod approval;
mod backup;
mod call;
mod delegation;
mod erase;
mod error;
mod export;
mod guard;
mod handle;
mod host;
mod identity;
mod intent;
mod link;
mod mission;
mod recover;
#[cfg(feature = "postgres")]
mod relocate;
mod serving;
mod setup;
#[cfg(feature = "signal")]
mod signals;
mod socket;
mod storage;
mod stored;
pub mod view;

pub use approval::{WaiverError, open_holds, waiver};
pub use backup::back_up;
pub use call::{Call, CallError};
pub use delegation::Terms;
pub use erase::{Erasable, Erasure};
pub use error::Error;
pub use export::{Export, ExportError, Exported, export};
pub use guard::{Grant, Stopped, arguments};
pub use handle::Paraph;
pub use host::inherited_descriptors;
pub use identity::Identity;
pub use intent::{Intent, Mismatch};
pub use mission::Mission;
pub use paraph_audit::{AuditError, AuditReport, Receipt, ReceiptError, Verified};
pub use paraph_client::{Client, Credential, Error as ClientError, Home, Http, Offer, Passphrase};
pub use paraph_core::*;
pub use paraph_tlog::{Checkpoint, VerifierKey};
pub use recover::{Recovery, Suspended, recover, resume, suspended};
#[cfg(feature = "postgres")]
pub use relocate::{move_log, set_storage};
pub use serving::Serving;
pub use setup::{has_log, read_policy, set_up, set_up_in, user_home};
pub use storage::Storage;
pub use stored::{audit_home, log_key, open_kernel, published};
#[cfg(feature = "signal")]
pub use {paraph_signal as signal, signals::Signals};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
