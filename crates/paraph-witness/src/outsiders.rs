//! The folder `outsiders` of a home: whom the kernel asks, and what they have signed.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use paraph_client::{Error, Home, Version, write_private};
use paraph_core::Duration;
use paraph_tlog::WitnessKey;
use serde::{Deserialize, Serialize};

use crate::Timestamps;

#[derive(Clone, Debug)]
pub struct Outsiders(PathBuf);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listed {
    version: Version,
    pub witnesses: Vec<Remote>,
    pub authority: Option<Authority>,
}

/// A witness that the kernel asks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Remote {
    /// What `/add-checkpoint` is added to.
    pub url: String,
    #[serde(with = "as_text")]
    pub key: WitnessKey,
}

/// A timestamp authority.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Authority {
    pub url: String,
    /// In PEM: what its certificate must lead to.
    pub roots: String,
    /// The least time between two timestamps.
    pub every: Duration,
}

impl Outsiders {
    pub fn of(home: &Home) -> Self {
        Self(home.path().join("outsiders"))
    }

    pub fn path(&self) -> &std::path::Path {
        &self.0
    }

    /// No one, unless the user has said otherwise.
    pub fn listed(&self) -> Result<Listed, Error> {
        let path = self.0.join("listed.json");
        let bad = |cause| Error::BadFile { path: path.clone(), what: "a list of witnesses", cause };
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok(Listed { version: Version, witnesses: vec![], authority: None })
            }
            read => serde_json::from_slice(&read.map_err(Error::file(&path))?)
                .map_err(|error| bad(error.to_string())),
        }
    }

    pub fn list(&self, listed: &Listed) -> Result<(), Error> {
        write_private(
            &self.0.join("listed.json"),
            &serde_json::to_vec_pretty(listed).unwrap_or_default(),
            true,
        )
    }

    /// The newest checkpoint that any witness has cosigned, with the cosignatures.
    pub fn cosigned(&self) -> Option<String> {
        fs::read_to_string(self.0.join("cosigned")).ok()
    }

    pub(crate) fn keep_cosigned(&self, note: &str) -> Result<(), Error> {
        write_private(&self.0.join("cosigned"), note.as_bytes(), true)
    }

    /// What a listed witness has said against this log. It is kept, so that the log does not serve
    /// again just because the witness is out of reach.
    pub fn alarm(&self, listed: &Listed) -> Option<String> {
        listed
            .witnesses
            .iter()
            .find_map(|witness| fs::read_to_string(self.alarm_path(witness)).ok())
    }

    pub(crate) fn keep_alarm(&self, witness: &Remote, alarm: &str) -> Result<(), Error> {
        write_private(&self.alarm_path(witness), alarm.as_bytes(), true)
    }

    pub fn timestamps(&self) -> Timestamps {
        Timestamps::within(&self.0)
    }

    fn alarm_path(&self, witness: &Remote) -> PathBuf {
        self.0.join(format!("alarm-{}", paraph_core::Digest::of(witness.key.to_string()).short()))
    }
}

mod as_text {
    use paraph_core::ParseVisitor;
    use paraph_tlog::WitnessKey;

    pub(super) fn serialize<S: serde::Serializer>(
        key: &WitnessKey,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_str(key)
    }

    pub(super) fn deserialize<'de, D: serde::Deserializer<'de>>(
        deserializer: D,
    ) -> Result<WitnessKey, D::Error> {
        deserializer.deserialize_str(ParseVisitor::default())
    }
}
