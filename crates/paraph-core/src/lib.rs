//! What paraph means: its types, signatures and rules, and the two functions that make a log.
//!
//! Nothing here does I/O or reads a clock.

mod action;
mod digest;
mod effect;
mod id;
mod json;
pub mod limits;
mod path;
mod printable;
mod text_form;

pub use action::{Action, Executor};
pub use digest::{Content, Digest, Hasher, Salt};
pub use effect::{Access, Effect, FileEffect, NetEffect, Word};
pub use id::{EntryId, Name};
pub use json::{Json, JsonError, MASK_PREFIX};
pub use path::AbsPath;
pub use printable::Printable;
pub use text_form::{Invalid, ParseVisitor};
