//! The caller's side: finds the home and its keys, signs requests, and checks what comes back.
//!
//! It has no async runtime, since a hook runs it before every tool call.

mod actions;
mod address;
mod client;
mod connection;
mod credential;
mod daemon;
mod detour;
mod error;
mod gate;
mod history;
mod home;
mod http;
mod node;
mod offer;
mod seal;
mod tls;
mod version;

pub use actions::{Redeemed, ending};
pub use client::{Client, Reply, Transport};
pub use credential::Credential;
pub use error::Error;
pub use gate::{denied_for_model, held_for_model};
pub use history::Entries;
pub use home::{Home, open_plain, read_bounded, write_private};
pub use http::Http;
pub use offer::Offer;
pub use seal::Passphrase;
pub use version::Version;
