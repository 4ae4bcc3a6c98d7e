//! What things are called: names and entry numbers.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::{Invalid, serde_as_text};

/// The number of an entry, from 0. A hold, a mission and a waiver go by their entry's number.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct EntryId(pub u64);

impl EntryId {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for EntryId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.parse().map(Self).map_err(|_| Invalid::new(text, "an entry number"))
    }
}

/// The name of an identity, a scope or a unit. It is safe in a file name, a header and a terminal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(SmolStr);

impl Name {
    /// The first identity of a log.
    pub const OWNER: Self = Self(SmolStr::new_inline("owner"));
    /// The agent that first use makes.
    pub const AGENT: Self = Self(SmolStr::new_inline("agent"));
    /// The local hub that first use makes.
    pub const HUB: Self = Self(SmolStr::new_inline("hub"));
    /// The first scope, and the parent of all others.
    pub const DEFAULT: Self = Self(SmolStr::new_inline("default"));
    /// The unit that every action costs.
    pub const ENERGY: Self = Self(SmolStr::new_inline("energy"));

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Without the tag, if it is a fresh key's.
    pub fn label(&self) -> &str {
        self.0.split('+').next().unwrap_or_default()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for Name {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
        if text.len() > 64
            || !text.bytes().next().is_some_and(plain)
            || !text.bytes().all(|byte| plain(byte) || b"._-+".contains(&byte))
        {
            return Err(Invalid::new(
                text,
                "a name: up to 64 of a-z, 0-9, `.`, `_` and `-`, starting with a letter or digit",
            ));
        }
        Ok(Self(text.into()))
    }
}

serde_as_text!(Name);
