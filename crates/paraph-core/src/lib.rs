//! What paraph means: its types, signatures and rules, and the two functions that make a log.
//!
//! [`decide`] turns a request into an entry, and [`apply`] turns an entry into state. Serving,
//! restarting and auditing all run these two. Nothing here does I/O or reads a clock.

mod action;
mod amount;
mod answer;
mod body;
mod budget;
mod console;
mod decide;
mod denial;
pub mod describe;
mod digest;
mod effect;
mod entry;
mod id;
mod identity;
mod json;
mod key;
mod leaf;
pub mod limits;
mod malformed;
mod members;
mod mission;
mod notice;
mod passkey;
mod path;
mod policy;
mod printable;
mod query;
mod random;
mod relay;
mod request;
mod state;
mod text_form;
mod time;

pub use action::{Action, Executor};
pub use amount::{Amount, Cost};
pub use answer::{Answer, AnswerKind, Fault};
pub use body::*;
pub use budget::{Balance, Limit, Period, Renewal};
pub use console::{ConsoleAsk, ConsoleLink};
pub use decide::{Input, Refusal, Ruling, decide, rehearse};
pub use denial::Denial;
pub use digest::{Content, Digest, Hasher, Salt};
pub use effect::{Access, Effect, FileEffect, NetEffect, Word};
pub use entry::{Entry, EntryError, Stage, Stored, Story};
pub use id::{EntryId, Name};
pub use identity::{Kind, Status};
pub use json::{Json, JsonError, MASK_PREFIX};
pub use key::{PublicKey, SecretKey, Signature, verify_all};
pub use leaf::{Allowed, Event, FORMAT, Held, Leaf, LeafError, Once};
pub use malformed::Malformed;
pub use mission::MissionStage;
pub use notice::{Level, Notice};
pub use passkey::{AddPasskey, Assertion, Bytes, Grade, PasskeyView, Site};
pub use path::AbsPath;
pub use policy::*;
pub use printable::{Printable, ShellWord};
pub use query::*;
pub use random::random_bytes;
pub use relay::*;
pub use request::{
    Authenticated, Header, Origin, Request, Seen, Signer, authenticate, verify_headers,
};
pub use state::{Footing, Inapplicable, Nonces, Reader, State, apply};
pub use text_form::{Invalid, ParseVisitor};
pub use time::{Duration, Time};
