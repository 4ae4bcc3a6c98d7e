//! HTTP for a kernel, on a Unix socket and on TCP, with TLS, health checks and metrics.
//!
//! Transport only: it holds no identity's key and decides nothing.

mod accept;
mod health;
mod lane;
mod metrics;
mod room;
mod routes;
mod serve;
mod tls;
mod writes;

pub use serve::{Listeners, Options, serve};
pub use tls::{Tls, TlsError};
