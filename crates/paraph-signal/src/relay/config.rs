//! A relay's configuration file.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::error::{Code, Result, ensure};
use crate::http::Target;
use crate::{files, json};

const VERSIONS: [&str; 2] = ["ithuriel-relay-config/1", "ithuriel-relay-config/2"];

/// The mailboxes of a relay, and where the world reaches it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    version: String,
    pub(super) mailboxes: BTreeMap<String, MailboxConfig>,
    pub(super) public_push_endpoint: Option<String>,
}

/// One recipient's mailbox.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MailboxConfig {
    pub pull_token_sha256: String,
    #[serde(default = "default_max_pending")]
    pub max_pending: u32,
    #[serde(default = "tickets_by_default")]
    pub require_ticket: bool,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        files::load(path, Self::from_json)
    }

    pub fn from_json(value: Value) -> Result<Self> {
        let invalid = Code::Local;
        let mut config: Self = json::shape(value, invalid)?;
        ensure!(
            VERSIONS.contains(&&*config.version),
            invalid,
            "version must be one of {VERSIONS:?}"
        );
        if let Some(endpoint) = &config.public_push_endpoint {
            let is_https = Target::parse(endpoint).is_ok_and(|target| target.is_tls());
            ensure!(is_https, invalid, "public_push_endpoint must be a plain https URL");
        }
        for (name, mailbox) in &mut config.mailboxes {
            ensure!(
                mailbox.pull_token_sha256.len() == 64 && hex::check_raw(&mailbox.pull_token_sha256),
                invalid,
                "mailbox {name:?}: pull_token_sha256 must be 64 hex digits"
            );
            mailbox.pull_token_sha256.make_ascii_lowercase();
            ensure!(
                mailbox.max_pending > 0,
                invalid,
                "mailbox {name:?}: max_pending must be above 0"
            );
            ensure!(
                mailbox.require_ticket || config.public_push_endpoint.is_none(),
                invalid,
                "mailbox {name:?}: a relay with a public endpoint must require tickets"
            );
        }
        Ok(config)
    }
}

fn default_max_pending() -> u32 {
    1000
}

fn tickets_by_default() -> bool {
    true
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mistake_is_named() {
        let hash = "AB".repeat(32);
        for (mailbox, endpoint, named) in [
            (json!({"pull_token_sha256": "secret"}), None, "64 hex digits"),
            (json!({"pull_token_sha256": hash, "max": 1}), None, "unknown field `max`"),
            (json!({"pull_token_sha256": hash}), Some("http://a.test/"), "https"),
            (
                json!({"pull_token_sha256": hash, "require_ticket": false}),
                Some("https://a.test/"),
                "tickets",
            ),
        ] {
            let config = json!({
                "version": VERSIONS[0], "mailboxes": {"b": mailbox}, "public_push_endpoint": endpoint,
            });
            assert!(Config::from_json(config).unwrap_err().message.contains(named), "{named}");
        }
    }
}
