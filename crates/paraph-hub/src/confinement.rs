//! A command's limits, what held it to them, and how it ended: plain values, free of any mechanism.

use std::fmt;

use paraph_core::{Duration, Invalid};
use serde::{Deserialize, Serialize};

/// When the whole process tree is killed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    /// In bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<u64>,
}

/// What this machine confines with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Means {
    /// The version of Landlock's interface.
    pub landlock: u32,
    /// Empty where they are unavailable.
    pub namespaces: Vec<String>,
}

/// How a command ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Exited(u8),
    Signalled(u8),
    NotFound,
    /// The program is there but did not start, for this reason.
    NotExecutable(String),
    OutOfTime,
    OutOfMemory,
    /// The hub killed it, for this reason.
    Killed(String),
}

impl Limits {
    /// The lower of each.
    pub fn within(self, other: Self) -> Self {
        Self {
            timeout: self.timeout.into_iter().chain(other.timeout).min(),
            memory: self.memory.into_iter().chain(other.memory).min(),
        }
    }
}

impl Means {
    pub fn has_namespaces(&self) -> bool {
        !self.namespaces.is_empty()
    }

    pub(crate) fn landlock_guards_signals(&self) -> bool {
        self.landlock >= 6
    }
}

impl Ending {
    /// The status that a shell, or `timeout`, would give.
    pub fn status(&self) -> u8 {
        match self {
            Self::Exited(status) => *status,
            Self::Signalled(signal) => 128 | signal,
            Self::NotFound => 127,
            Self::NotExecutable(_) => 126,
            Self::OutOfTime => 124,
            Self::OutOfMemory | Self::Killed(_) => 137,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(f, "exited with status {status}"),
            Self::Signalled(signal) => write!(f, "ended by signal {signal}"),
            Self::NotFound => f.write_str("the program, or its interpreter, was not found"),
            Self::NotExecutable(reason) => write!(f, "the program did not start: {reason}"),
            Self::OutOfTime => f.write_str("killed at its time limit"),
            Self::OutOfMemory => f.write_str("killed at its memory limit"),
            Self::Killed(reason) => write!(f, "killed: {reason}"),
        }
    }
}

/// Reads a number of bytes, such as `512M` or `2GiB`. The units are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64, Invalid> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.trim_start().to_ascii_uppercase();
    let power = ["", "K", "M", "G", "T"].iter().position(|prefix| {
        unit.strip_prefix(prefix).is_some_and(|rest| matches!(rest, "" | "B" | "IB"))
    });
    let size = || digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power?));
    size().filter(|size| *size > 0).ok_or_else(|| Invalid::new(text, "a size such as 512M or 2G"))
}
