//! `console.json` in the home. The command line writes it, and the console only reads it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use paraph_client::Version;
use paraph_core::{Printable, Site};
use serde::{Deserialize, Serialize};

use crate::Webhook;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    version: Version,
    /// Kept from one start to the next, because a passkey is tied to it.
    pub port: Option<u16>,
    /// Where a proxy with TLS serves that port.
    pub public_url: Option<Site>,
    pub webhooks: Vec<Webhook>,
}

#[derive(Debug, thiserror::Error)]
#[error("{} cannot be read: {}; mend it, or remove it to start afresh", Printable(.path.display()), Printable(.cause))]
pub struct SettingsError {
    path: PathBuf,
    cause: String,
}

impl Settings {
    pub fn path(home: &Path) -> PathBuf {
        home.join("console.json")
    }

    /// A home with no such file has the defaults.
    pub fn read(home: &Path) -> Result<Self, SettingsError> {
        let path = Self::path(home);
        let failed = |cause: String| SettingsError { path: path.clone(), cause };
        let text = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            text => text.map_err(|error| failed(error.to_string()))?,
        };
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| failed(error.to_string()))
    }

    pub fn local(&self) -> Option<Site> {
        format!("http://localhost:{}", self.port?).parse().ok()
    }

    /// Where links lead.
    pub fn site(&self, local: bool) -> Option<Site> {
        self.public_url.clone().filter(|_| !local).or_else(|| self.local())
    }

    /// Whether people come by a bookmark or a notification, so that it must listen from the start.
    pub(crate) fn is_standing(&self) -> bool {
        self.public_url.is_some() || !self.webhooks.is_empty()
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self { version: Version, port: None, public_url: None, webhooks: vec![] }
    }
}
