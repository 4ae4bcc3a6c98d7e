//! The files that exist for a command. What is not listed does not.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// Paths are kept and looked up by their bytes, which are much quicker to compare than their
/// segments. So one that is looked up must have no spare `/` or `.`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "WireView", into = "WireView")]
pub(crate) struct View {
    /// An entry holds for all below it, down to the next entry.
    mounts: BTreeMap<OsString, Mount>,
    /// These can be neither renamed nor removed, which keeps the masks below them in place.
    pub pins: BTreeSet<OsString>,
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

/// JSON's keys must be UTF-8, and a path need not be.
#[derive(Serialize, Deserialize)]
struct WireView(Vec<(OsString, Mount)>, BTreeSet<OsString>, bool);

impl View {
    pub fn insert(&mut self, path: impl AsRef<Path>, mount: Mount) {
        self.mounts.insert(path.as_ref().components().collect::<PathBuf>().into(), mount);
    }

    pub fn remove(&mut self, path: &Path) {
        self.mounts.remove(path.as_os_str());
        self.pins.remove(path.as_os_str());
    }

    /// The entry for this very path.
    pub fn get(&self, path: &Path) -> Option<&Mount> {
        self.mounts.get(path.as_os_str())
    }

    /// A folder comes before what is in it.
    pub fn mounts(&self) -> impl Iterator<Item = (&Path, &Mount)> {
        self.mounts.iter().map(|(path, mount)| (path.as_ref(), mount))
    }

    /// The entry that governs `path`.
    pub fn at<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Mount)> {
        path.ancestors().find_map(|above| Some((above, self.get(above)?)))
    }

    /// The entries that govern `folder` and all in it.
    pub fn throughout(&self, folder: &Path) -> impl Iterator<Item = &Mount> {
        let start = folder.join("").into_os_string();
        let after = self.mounts.range::<OsStr, _>((Bound::Included(&*start), Bound::Unbounded));
        let below =
            after.take_while(move |(path, _)| path.as_bytes().starts_with(start.as_bytes()));
        below.map(|(_, mount)| mount).chain(self.at(folder).map(|(_, mount)| mount))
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
        let mut paths = self.mounts().chain(other.mounts()).map(|(path, _)| path);
        self.proc >= other.proc && paths.all(|path| level(self, path) >= level(other, path))
    }

    /// Whether `path` is an exception within a real folder, and not in one of the hub's making.
    pub fn is_mask(&self, path: &Path) -> bool {
        path.parent().is_some_and(|parent| self.shows(parent))
    }

    /// Opens the hidden folders that have exceptions, and pins the folders above each mask.
    pub fn settle_masks(&mut self) {
        let paths = self.mounts.keys().chain(&self.pins).map(Path::new);
        let folders: BTreeSet<_> =
            paths.flat_map(|path| path.ancestors().skip(1)).map(Path::as_os_str).collect();
        for folder in folders.into_iter().map(PathBuf::from).collect::<Vec<_>>() {
            match self.at(&folder).map(|(top, mount)| (top == folder, mount)) {
                Some((true, Mount::Hidden)) => self.insert(folder, Mount::Empty),
                Some((false, Mount::Write)) => drop(self.pins.insert(folder.into())),
                _ => {}
            }
        }
    }
}

/// Whether a path failed because it, or a folder above it, was removed or replaced since it was seen.
pub(crate) fn has_gone(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

impl From<View> for WireView {
    fn from(view: View) -> Self {
        Self(view.mounts.into_iter().collect(), view.pins, view.proc)
    }
}

impl From<WireView> for View {
    fn from(WireView(mounts, pins, proc): WireView) -> Self {
        Self { mounts: mounts.into_iter().collect(), pins, proc }
    }
}
