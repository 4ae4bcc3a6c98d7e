//! HTTP for a kernel, on a Unix socket and on TCP.
//!
//! Transport only: it holds no key and decides nothing.

mod lane;
mod routes;
mod serve;

pub use serve::{Listeners, serve};
