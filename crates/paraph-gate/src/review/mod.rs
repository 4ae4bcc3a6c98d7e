//! Learns from history, for fewer prompts: what a new policy would change, and what it might allow.

mod pattern;
mod replay;
mod suggest;

use std::sync::Arc;

use paraph_core::{Bound, EntryId, Link, Name, Policy, Rules};

pub use self::pattern::narrow_pattern;
pub use self::replay::{Change, Replay, replay};
pub use self::suggest::{Suggestion, suggest};

/// One policy with nothing above or below it.
fn alone(policy: &Arc<Policy>) -> Rules {
    let (link, owner) = (Link::Scope(Name::DEFAULT), Name::OWNER);
    let bound = Bound { link, entry: EntryId(0), owner: owner.clone(), policy: policy.clone() };
    Rules { owner, bounds: vec![bound], waivers: vec![] }
}
