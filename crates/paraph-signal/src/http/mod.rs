//! HTTP as the protocol uses it: a client that reaches only where it should, and a bounded server.

mod address;
mod client;
mod exchange;
mod rate;
mod server;
mod target;
mod workers;

pub use self::address::is_public;
pub(crate) use self::client::Request;
#[cfg(test)]
pub(crate) use self::client::provider;
pub use self::client::{Client, Names};
pub use self::exchange::{Incoming, Reply, Service};
pub use self::server::{Listen, Running, Server};
pub(crate) use self::target::{Target, encode_query_value, host_name};
