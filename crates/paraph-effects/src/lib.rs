//! Works out what a command, path, patch or URL would do, and masks the secrets in it.
//!
//! This crate looks at the file system and never changes it, runs nothing, and decides nothing.
//! What it cannot work out becomes an opaque effect, never silence.
//!
//! A gate takes four steps: [`Context::shell`] or one of its siblings, [`Context::action`],
//! [`refine`] if [`needs_rules`], and last [`Masker::action`].

mod context;
mod findings;
pub mod limits;
mod mask;
mod net;
mod patch;
mod places;
mod programs;
mod protected;
mod refine;
mod resolve;
mod shell;
mod tools;
mod waiver;
mod workspace;

pub use context::{Context, ContextError, kind_and_target};
pub use findings::FileUse;
pub use mask::Masker;
pub use net::urls_in;
pub use places::{places, policy_text};
pub use programs::{HOOK_PROGRAM, main_program};
pub use refine::{needs_rules, refine};
pub use waiver::{WaiverError, waiver};
pub use workspace::Workspace;

/// A hub sets this variable for the commands that it confines.
pub const SANDBOX_VARIABLE: &str = "PARAPH_SANDBOX";
