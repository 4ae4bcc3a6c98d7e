//! What paraph means: its types, signatures and rules, and the two functions that make a log.
//!
//! Nothing here does I/O or reads a clock.

mod action;
mod amount;
mod denial;
mod digest;
mod effect;
mod id;
mod identity;
mod json;
pub mod limits;
mod mission;
mod path;
mod policy;
mod printable;
mod text_form;
mod time;

pub use action::{Action, Executor};
pub use amount::{Amount, Cost};
pub use denial::Denial;
pub use digest::{Content, Digest, Hasher, Salt};
pub use effect::{Access, Effect, FileEffect, NetEffect, Word};
pub use id::{EntryId, Name};
pub use identity::{Kind, Status};
pub use json::{Json, JsonError, MASK_PREFIX};
pub use mission::MissionStage;
pub use path::AbsPath;
pub use policy::*;
pub use printable::Printable;
pub use text_form::{Invalid, ParseVisitor};
pub use time::{Duration, Time};
