//! Stands between an agent and its tools: the hosts' hooks, their set-up, and the MCP proxy.
//!
//! A gate describes an action and obeys the kernel's decision. It decides nothing itself, and any
//! fault in it means no.

mod error;
mod gate;
pub mod hook;
mod host;
mod input;
pub mod mcp;
mod notify;
mod process;
pub mod review;
pub mod setup;

pub use error::Error;
pub use host::Host;
