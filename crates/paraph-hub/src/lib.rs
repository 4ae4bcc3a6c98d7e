//! The hub: it runs a command only under a redeemed grant, confined to it, and signs the outcome.
//!
//! It decides nothing: what a command may have is the word of the chain's rules. It is the only
//! crate with `unsafe`, all of it in `sandbox` and `signals`. On systems other than Linux it is empty.
//!
//! A run goes through `job` (describe it), `hub` (ask, redeem), `survey` (work out its files),
//! `launch`, `sandbox` (confine it, open its files), `session` and `run` (attend it), and `execution` (report).

#![cfg(target_os = "linux")]

mod channel;
mod confinement;
mod environment;
mod error;
mod execution;
mod explain;
mod grant;
mod hub;
mod inside;
mod job;
mod launch;
mod net;
mod remote;
mod run;
mod sandbox;
mod session;
mod signals;
mod streams;
mod survey;
mod terminal;
mod toolchain;
mod view;
mod watch;

pub use confinement::{Limits, Means, parse_size};
pub use error::Error;
pub use hub::{Finished, Hub, Requester};
pub use inside::Outside;
pub use job::Job;
pub use net::Publish;
pub use remote::{HubOffer, OfferedToolchain, Served, is_present};
pub use sandbox::Starting;
pub use signals::exit_on_bus_error;
pub use toolchain::{Manifest, Secret, Toolchain};

/// A program that runs a hub calls this first in `main`, before it starts a thread or opens a file.
/// It returns at once, unless the hub has started this process as a part of a sandbox.
pub fn become_helper_if_asked() {
    let mut args = std::env::args_os();
    match args.next() {
        Some(name) if name == sandbox::INIT => sandbox::be_init(args),
        Some(name) if name == sandbox::TUNNEL => net::be_tunnel(args),
        _ => {}
    }
}
