//! What a command may have, and what held it to that: plain values, free of any mechanism.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use paraph_core::{Duration, Invalid};
use serde::{Deserialize, Serialize};

/// The files that exist for a command. What is not listed does not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "WireView", into = "WireView")]
pub(crate) struct View {
    /// An entry holds for all below it, down to the next entry.
    pub mounts: BTreeMap<PathBuf, Mount>,
    /// These can be neither renamed nor removed, which keeps the masks below them in place.
    pub pins: BTreeSet<PathBuf>,
    /// Whether `/proc` may be read.
    pub proc: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Mount {
    Read,
    Write,
    /// Listed in its folder, but it cannot be opened.
    Hidden,
    /// A read-only folder with nothing in it but other entries of the view.
    Empty,
    Link(OsString),
    /// A read-only file of the hub's making, over the real one.
    Text(Vec<u8>),
}

/// JSON has no place for a `PathBuf` that is not UTF-8.
#[derive(Serialize, Deserialize)]
struct WireView(Vec<(OsString, Mount)>, Vec<OsString>, bool);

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

impl View {
    /// The entry that governs `path`.
    pub fn at<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Mount)> {
        path.ancestors().find_map(|above| Some((above, self.mounts.get(above)?)))
    }

    /// Whether the real `path` can be read.
    pub fn shows(&self, path: &Path) -> bool {
        matches!(self.at(path), Some((_, Mount::Read | Mount::Write)))
    }

    /// Whether all that `other` shows is here too, and no less writable.
    pub fn includes(&self, other: &View) -> bool {
        let level = |view: &View, path| match view.at(path) {
            Some((_, Mount::Write)) => 2,
            Some((_, Mount::Read)) => 1,
            _ => 0,
        };
        let mut paths = self.mounts.keys().chain(other.mounts.keys());
        self.proc >= other.proc && paths.all(|path| level(self, path) >= level(other, path))
    }

    /// Whether `path` is an exception within a real folder, and not in one of the hub's making.
    pub fn is_mask(&self, path: &Path) -> bool {
        path.parent().is_some_and(|parent| self.shows(parent))
    }
}

impl From<View> for WireView {
    fn from(view: View) -> Self {
        let mounts = view.mounts.into_iter().map(|(path, mount)| (path.into(), mount));
        Self(mounts.collect(), view.pins.into_iter().map(Into::into).collect(), view.proc)
    }
}

impl From<WireView> for View {
    fn from(WireView(mounts, pins, proc): WireView) -> Self {
        let mounts = mounts.into_iter().map(|(path, mount)| (path.into(), mount)).collect();
        Self { mounts, pins: pins.into_iter().map(Into::into).collect(), proc }
    }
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
