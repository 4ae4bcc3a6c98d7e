//! Actions: what an agent wants to do.

use serde::{Deserialize, Serialize};

use crate::{AbsPath, Digest, Effect, Hasher, Json, Name};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Action {
    pub tool: String,
    /// What `when` and `[[charge]]` read. Secrets are masked before they get here.
    #[serde(default, skip_serializing_if = "Json::is_null")]
    pub args: Json,
    /// What `./` stands for. Without one, `./` matches nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<AbsPath>,
    /// A git worktree's common directory, which then counts as `./.git`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub common_dir: Option<AbsPath>,
    pub effects: Vec<Effect>,
    /// Without one, the caller performs the action itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub executor: Option<Executor>,
}

/// The hub that alone may redeem an action's grant, and the toolchain it must run it with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Executor {
    pub hub: Name,
    /// The digest of the toolchain's manifest.
    pub toolchain: Digest,
}

impl Action {
    /// An action with no arguments and no workspace, which the caller performs.
    pub fn new(tool: &str, effects: Vec<Effect>) -> Self {
        Self {
            tool: tool.to_owned(),
            args: Json::Null,
            workspace: None,
            common_dir: None,
            effects,
            executor: None,
        }
    }

    /// The same for identical actions, however their JSON was spaced or ordered.
    pub fn fingerprint(&self) -> Digest {
        let mut hasher = Hasher::default();
        // Neither a hasher nor a value that was parsed from JSON can fail to be written.
        let _ = serde_json::to_writer(&mut hasher, self);
        hasher.finish().sha256
    }
}
