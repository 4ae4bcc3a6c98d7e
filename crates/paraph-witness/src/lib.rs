//! Outsiders' word on a log: witnesses (c2sp.org/tlog-witness) and RFC 3161 timestamps.
//!
//! It sees only checkpoints, never an entry. It connects to nothing until a home lists someone.

mod gather;
mod outsiders;
mod rfc3161;
#[cfg(feature = "serve")]
mod serve;
mod submit;
mod timestamps;
mod witness;

pub use gather::{Gatherer, Log};
pub use outsiders::{Authority, Listed, Outsiders, Remote};
pub use rfc3161::{Roots, TimestampError};
#[cfg(feature = "serve")]
pub use serve::serve;
pub use submit::Alarm;
pub use timestamps::Timestamps;
pub use witness::Witness;
