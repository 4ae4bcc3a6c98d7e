//! The descent from `/` that finds each path whose level differs from its folder's.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, FileType};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use paraph_core::{AbsPath, Access};

use super::routes::{
    ANY_NAME, Cursor, Gateway, Interest, Route, Routes, holds_installations, holds_packages,
};
use super::{Level, Terms};
use crate::view::{Mount, View, has_gone};

/// The sandbox has its own of these.
const PRIVATE: [&str; 9] = [
    "/proc",
    "/dev/fd",
    "/dev/paraph",
    "/dev/ptmx",
    "/dev/pts",
    "/dev/shm",
    "/dev/stderr",
    "/dev/stdin",
    "/dev/stdout",
];
/// Leaves room for a name within the 4096 bytes that a path may have.
const DEEPEST: usize = 3800;

pub(super) struct Walk<'a> {
    pub terms: &'a Terms<'a>,
    pub routes: &'a Routes,
    /// Whether to make the folders that may be written but are missing.
    pub makes_folders: bool,
    /// Restricted files that an earlier walk found to have other names, by inode.
    pub aliases: &'a BTreeMap<u64, Level>,
    pub found: Found,
}

#[derive(Default)]
pub(super) struct Found {
    pub view: View,
    /// The topmost folders in which a pattern that starts with `**` counts.
    pub searched: Vec<OsString>,
    /// Restricted files that have other names, by inode.
    pub linked: BTreeMap<u64, Level>,
    /// Paths that must still lead where they do, through whatever links.
    pub links: Vec<PathBuf>,
    /// Those in writable folders.
    pub read_only_links: Vec<PathBuf>,
    pub gateways: Vec<Gateway>,
    /// Writable folders in which git may keep what it knows of a worktree.
    pub worktrees: Vec<PathBuf>,
    pub lacks_folders: bool,
}

/// What an entry takes from its folder.
#[derive(Clone, Copy)]
struct Around {
    level: Level,
    in_workspace: bool,
    searched: bool,
}

struct Entry {
    name: OsString,
    kind: FileType,
    /// The most that it may have for being a socket, or another name of a restricted file.
    cap: Level,
    /// Whether a pattern singles it out.
    is_named: bool,
}

impl Walk<'_> {
    pub fn run(&mut self) {
        let around = Around { level: Level::None, in_workspace: false, searched: false };
        self.folder(Path::new("/"), self.routes.start(false), true, around);
    }

    fn folder(&mut self, path: &Path, mut cursor: Cursor, mut is_named: bool, around: Around) {
        let (routes, action) = (self.routes, self.terms.permit.action);
        let is = |other: &Option<AbsPath>| {
            other.as_ref().is_some_and(|it| path.as_os_str() == it.as_str())
        };
        let mut here = around;
        if is(&action.workspace) || is(&action.common_dir) {
            let mut relative = routes.start(true);
            if is(&action.common_dir) {
                relative = routes.step(&relative, ".git");
            }
            (cursor, is_named, here.in_workspace) = (cursor.merged(relative), true, true);
        } else if path.as_os_str() == "/tmp" {
            (cursor, is_named) = (routes.without_blanket_offers(cursor), true);
        } else if here.in_workspace && path.file_name().is_some_and(holds_packages) {
            cursor = routes.without_roaming_caps(cursor);
        }
        let mut all_differ = routes.globs(&cursor).any(|glob| glob.matches(ANY_NAME));
        if is_named || all_differ {
            here.level = self.level_within(path, &cursor);
            if ["/", "/dev", "/tmp"].iter().any(|own| path.as_os_str() == *own) {
                all_differ |= std::mem::replace(&mut here.level, Level::None) > Level::None;
            }
            self.record(path, here.level, around.level);
        }
        let searched = here.in_workspace
            || here.level > Level::None
                && routes.is_searched(&cursor)
                && !holds_installations(path);
        if searched && !std::mem::replace(&mut here.searched, true) {
            self.found.searched.push(path.into());
        }
        let wants_all = searched && (self.terms.hides_sockets || !self.aliases.is_empty())
            || all_differ && (here.level > Level::None || routes.ceiling(&cursor) > Level::None);
        if here.level < Level::Write && path.parent().is_some() {
            self.make_missing(path, &cursor);
        }
        let entries = match routes.interest(&cursor, here.level, searched) {
            // Its names are digests, and it has hundreds of folders.
            _ if path.ends_with(".git/objects") => return,
            Interest::Named(names) if !wants_all => look_up(path, &names),
            _ => self.list(path, &cursor, all_differ),
        };
        let entries = match entries {
            Ok(entries) => entries,
            // A build may make it again, and it is then like any that appears during the run.
            Err(error) if has_gone(&error) => return,
            // What cannot be looked into might hold anything.
            Err(_) => return self.unseen(path, around.level),
        };
        if here.level == Level::Write && path.as_os_str().as_bytes().ends_with(b"/worktrees") {
            self.found.worktrees.extend(entries.iter().map(|entry| path.join(&entry.name)));
        }
        for entry in entries {
            let below = path.join(&entry.name);
            if here.level == Level::None && PRIVATE.iter().any(|own| below.as_os_str() == *own) {
                continue;
            }
            let name = entry.name.to_string_lossy();
            if entry.kind.is_symlink() && here.level == Level::Write {
                self.note_gateway(&below, routes.restricted_behind(&cursor, &name).collect());
            }
            let cursor = routes.step(&cursor, &name);
            if entry.kind.is_dir() {
                self.folder(&below, cursor, entry.is_named, here);
            } else {
                self.file(&below, &cursor, &entry, here.level);
            }
        }
    }

    fn file(&mut self, path: &Path, cursor: &Cursor, entry: &Entry, around: Level) {
        let level = if entry.is_named { self.level_of(path, cursor) } else { around };
        if entry.kind.is_symlink() {
            if around == Level::None && level > Level::None {
                self.found.links.push(path.to_owned());
            }
            if level >= around {
                return;
            } else if level == Level::Read {
                self.found.read_only_links.push(path.to_owned());
                self.note_gateway(path, vec![Route::read_only(&[None])]);
            }
        }
        self.record(path, level, around);
        // A socket that a pattern grants by name gets a mount, and so a right, of its own.
        if entry.kind.is_socket() && level == Level::Write && self.routes.names_exactly(cursor) {
            self.found.view.insert(path, Mount::Write);
        } else if entry.cap < level {
            self.found.view.insert(path, entry.cap.into());
        }
        if level < around
            && let Ok(found) = path.symlink_metadata()
            && found.nlink() > 1
        {
            let known = self.found.linked.entry(found.ino()).or_insert(level);
            *known = level.min(*known);
        }
    }

    /// The target need not exist yet.
    fn note_gateway(&mut self, link: &Path, behind: Vec<Route>) {
        let target = || {
            let named = link.with_file_name(fs::read_link(link).ok()?);
            let missing = || Some(named.parent()?.canonicalize().ok()?.join(named.file_name()?));
            named.canonicalize().ok().or_else(missing)?.as_path().try_into().ok()
        };
        if !behind.is_empty() {
            self.found.gateways.extend(target().map(|target| (target, behind)));
        }
    }

    fn record(&mut self, path: &Path, level: Level, around: Level) {
        if level != around {
            self.found.view.insert(path, level.into());
        }
        if around == Level::Write && level == around && !self.allows(Access::Delete, path) {
            self.found.view.pins.insert(path.into());
        }
    }

    fn unseen(&mut self, path: &Path, around: Level) {
        self.found.view.remove(path);
        if around > Level::None && path.symlink_metadata().is_ok() {
            self.found.view.insert(path, Mount::Hidden);
        }
    }

    fn list(&self, folder: &Path, cursor: &Cursor, all_differ: bool) -> io::Result<Vec<Entry>> {
        if folder.as_os_str().len() > DEEPEST {
            return Err(ErrorKind::InvalidFilename.into());
        }
        let globs: Vec<_> = self.routes.globs(cursor).collect();
        let mut entries = vec![];
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (name, kind) = match entry.file_type() {
                // Some file systems must be asked for it. The rest of the folder is still there.
                Err(error) if has_gone(&error) => continue,
                kind => (entry.file_name(), kind?),
            };
            let text = name.to_string_lossy();
            let is_named = all_differ || globs.iter().any(|glob| glob.matches(&text));
            let cap = match self.aliases.get(&entry.ino()) {
                _ if kind.is_socket() && self.terms.hides_sockets => Level::None,
                alias => alias.copied().unwrap_or(Level::Write),
            };
            if is_named || kind.is_dir() || cap < Level::Write {
                entries.push(Entry { name, kind, cap, is_named });
            }
        }
        Ok(entries)
    }

    /// Only what exists can be mounted. This makes `~/.npm`, but not all of `~/Library/Caches/pip`.
    fn make_missing(&mut self, folder: &Path, cursor: &Cursor) {
        let names: BTreeSet<_> = self.routes.towards_writing(cursor).collect();
        for name in names {
            let path = folder.join(name);
            let is_writable =
                || self.level_within(&path, &self.routes.step(cursor, name)) == Level::Write;
            if path.symlink_metadata().is_err() && (name == ".cache" || is_writable()) {
                self.found.lacks_folders |= !self.makes_folders || fs::create_dir(path).is_err();
            }
        }
    }

    /// The level of whatever a folder may come to hold.
    fn level_within(&self, folder: &Path, cursor: &Cursor) -> Level {
        let (mut path, mut cursor) = (PathBuf::from(folder), cursor.clone());
        let mut level = Level::Write;
        // An entry, and an entry's entry: `*` covers only the first.
        for _ in 0..2 {
            path.push(ANY_NAME);
            cursor = self.routes.step(&cursor, ANY_NAME);
            level = level.min(self.level_of(&path, &cursor));
            let is_open = |access| self.allows(access, &path);
            if level == Level::Write && !(is_open(Access::Create) && is_open(Access::Delete)) {
                level = Level::Read;
            }
        }
        level
    }

    fn level_of(&self, path: &Path, cursor: &Cursor) -> Level {
        match self.routes.ceiling(cursor) {
            Level::None => Level::None,
            _ if !self.allows(Access::Read, path) => Level::None,
            Level::Write if self.allows(Access::Write, path) => Level::Write,
            _ => Level::Read,
        }
    }

    fn allows(&self, access: Access, path: &Path) -> bool {
        path.to_string_lossy().parse().is_ok_and(|path| self.terms.permit.allows(access, &path))
    }
}

fn look_up(folder: &Path, names: &[&str]) -> io::Result<Vec<Entry>> {
    let entry = |name: &&str| match folder.join(name).symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        found => Some(found.map(|found| Entry {
            name: name.into(),
            kind: found.file_type(),
            cap: Level::Write,
            is_named: true,
        })),
    };
    names.iter().filter_map(entry).collect()
}
