//! Signals: the ITHURIEL/1 protocol, wire-compatible with its reference implementation.
//!
//! A signal is a signed pointer to an object. Its recipient fetches the object, checks its digest
//! and keeps those bytes. That asks for attention and permits nothing, which is why this crate
//! depends on no other part of paraph: it has no way to confer authority.
//!
//! ```
//! use std::sync::Arc;
//!
//! use paraph_signal::resolve::Resolvers;
//! use paraph_signal::trust::Senders;
//! use paraph_signal::{Canonical, Draft, Policy, PrivateKey, Verifier};
//!
//! let key = PrivateKey::generate();
//! let draft = Draft {
//!     sender: "planner".into(),
//!     recipient: "builder".into(),
//!     kind: "handoff".into(),
//!     canonical: Canonical::of("plan", "notes:plan", b"Ship it"),
//!     ttl_seconds: 600,
//! };
//! let envelope = draft.sign(&key)?;
//!
//! let trust = Senders::from([("planner".into(), vec![key.public().into()])]);
//! let mut resolvers = Resolvers::default();
//! resolvers.register("notes", |_: &str, _| Ok(b"Ship it".to_vec()))?;
//! let verifier = Verifier { policy: Policy::new("builder"), trust: Arc::new(trust), resolvers };
//! assert_eq!(verifier.verify(envelope)?.bytes(), b"Ship it");
//! # Ok::<(), paraph_signal::Error>(())
//! ```

#[cfg(feature = "cli")]
pub mod cli;
pub mod enroll;
pub mod http;
pub mod inbox;
pub mod learn;
pub mod mcp;
pub mod relay;
pub mod resolve;
pub mod transport;
pub mod trust;

mod batch;
mod connection;
mod database;
mod envelope;
mod error;
mod files;
#[cfg(test)]
mod fixture;
mod json;
mod key;
mod program;
mod receiver;
mod replay;
mod schemes;
mod text;
mod time;
mod verify;

pub use database::Missing;
pub use envelope::{Canonical, Draft, Envelope, Members};
pub use error::{Code, Error, Result};
pub use key::{PrivateKey, PublicKey};
pub use receiver::{Acceptance, Receiver, Recorder};
pub use replay::ReplayGuard;
pub use text::{digest, token_hash};
pub use time::Time;
pub use verify::{Authentic, Binding, NO_AUTHORITY, Policy, Verified, Verifier};
