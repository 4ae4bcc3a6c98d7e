//! A hub on another machine. It and its requester never meet: both talk only to the kernel.

mod input;
mod requester;
mod serve;

use std::collections::BTreeMap;

use paraph_core::{AbsPath, Digest, Effect, HubView, Name};
use serde::{Deserialize, Serialize};

pub use self::serve::Served;

/// A hub sends a heartbeat at least this often.
const HEARTBEAT: paraph_core::Duration = paraph_core::Duration::seconds(5);

/// What a hub says of itself in each heartbeat: enough to describe an action for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HubOffer {
    pub version: u32,
    pub workspace: AbsPath,
    pub common_dir: Option<AbsPath>,
    pub user_home: Option<AbsPath>,
    pub toolchains: BTreeMap<Name, OfferedToolchain>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OfferedToolchain {
    pub digest: Digest,
    /// What its manifest adds to an action.
    pub effects: Vec<Effect>,
}

impl HubOffer {
    const FORMAT: u32 = 1;

    /// `None` if the hub is of another version.
    pub fn of(hub: &HubView) -> Option<Self> {
        let offer: Self = serde_json::from_str(&hub.offer.to_string()).ok()?;
        (offer.version == Self::FORMAT).then_some(offer)
    }
}

/// Whether a hub has missed fewer than three heartbeats by `now`.
pub fn is_present(hub: &HubView, now: paraph_core::Time) -> bool {
    now.since(hub.heard).0 < 3 * HEARTBEAT.0
}
