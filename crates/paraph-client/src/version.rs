//! The version of a stored file's format.

use serde::{Deserialize, Serialize};

/// The number 1, and an error that says so for any other. It is a file's first member, so a newer
/// file is refused by name, and not for whatever else is new in it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub struct Version;

impl Version {
    /// For a file whose parser's own errors cannot be shown, since they may quote a secret.
    pub fn check(json: &str) -> Result<(), String> {
        #[derive(Deserialize)]
        struct File {
            version: u32,
        }
        serde_json::from_str(json)
            .map_or(Ok(()), |File { version }| Self::try_from(version).map(drop))
    }
}

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        (version == 1).then_some(Self).ok_or_else(|| {
            format!("it is of version {version}, and this paraph reads version 1; upgrade paraph")
        })
    }
}

impl From<Version> for u32 {
    fn from(_: Version) -> u32 {
        1
    }
}
