//! Works out a command's [`View`] from its grant and from what is on the disk now.

mod routes;
#[cfg(test)]
mod tests;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use paraph_core::{AbsPath, Access, Effect, Pattern};

use self::routes::Routes;
use self::walk::Walk;
use crate::confinement::{Mount, View};
use crate::grant::Permit;

/// How far a file's time may lag the clock, if it is kept finely and if only in whole seconds.
pub(crate) const FINE_GRAIN: Duration = Duration::from_millis(20);
const COARSE_GRAIN: Duration = Duration::from_secs(2);

/// What a view is worked out from.
pub(crate) struct Terms<'a> {
    pub permit: &'a Permit<'a>,
    /// paraph's own folder, which is never shown.
    pub home: &'a AbsPath,
    /// What is never written, whatever the rules: the hosts' hook settings.
    pub read_only: &'a [Pattern],
    /// What shows through the private `/tmp`, as far as the grant allows it.
    pub shared: &'a [Effect],
    /// Whether masks must stand in for Landlock in closing Unix sockets.
    pub hides_sockets: bool,
}

#[derive(Default)]
pub(crate) struct Survey {
    pub view: View,
    /// What the command may not create, in folders where it can.
    guarded: BTreeSet<PathBuf>,
    /// The folders that could not be looked into, where the command can write.
    closed: BTreeSet<PathBuf>,
    /// The writable folders in which more of that could appear.
    watched: Vec<PathBuf>,
    /// Paths that must still lead where they do, through whatever links.
    links: Vec<PathBuf>,
    lacks_folders: bool,
    /// Since 1970.
    started: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    None,
    Read,
    /// Landlock cannot give this without `Read` inside a readable folder, so it includes it.
    Write,
}

impl Survey {
    /// Makes the folders that may be written but are missing, such as `~/.npm`.
    pub fn of(terms: &Terms) -> Self {
        Self::take(terms, true)
    }

    /// Changes nothing, so it needs no grant yet. `None` if there are folders to make.
    pub fn in_advance(terms: &Terms) -> Option<Self> {
        Some(Self::take(terms, false)).filter(|survey| !survey.lacks_folders)
    }

    fn take(terms: &Terms, makes_folders: bool) -> Self {
        let started = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let routes = Routes::new(terms);
        let (mut survey, linked) = walk(terms, &routes, makes_folders, &BTreeMap::new());
        if !linked.is_empty() {
            survey = walk(terms, &routes, false, &linked).0;
        }
        survey.started = started;
        survey.view.proc =
            "/proc/self/status".parse().is_ok_and(|path| terms.permit.allows(Access::Read, &path));
        survey.guard_link_targets();
        survey.settle_masks();
        let policies = terms.permit.rules.bounds.iter().map(|bound| bound.policy.text());
        let named = policies.flat_map(|text| text.places.links.keys()).map(|it| it.as_str().into());
        for path in std::mem::take(&mut survey.links).into_iter().chain(named) {
            survey.keep_links(&path);
        }
        survey
    }

    /// What has appeared since the survey that the command was not permitted to create.
    pub fn intruders(&self, terms: &Terms) -> Vec<PathBuf> {
        let has_changed = |folder: &PathBuf| {
            let Ok(found) = folder.symlink_metadata() else { return true };
            let grain = if found.ctime_nsec() == 0 { COARSE_GRAIN } else { FINE_GRAIN };
            let changed = Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32);
            changed + grain >= self.started
        };
        if !self.watched.iter().any(has_changed) {
            return vec![];
        }
        let routes = Routes::new(terms);
        let mut opened = self.closed.clone();
        loop {
            let now = walk(terms, &routes, false, &BTreeMap::new()).0;
            // A command could cover its tracks by taking away its own right to list a folder.
            let closed: Vec<_> = now.closed.difference(&opened).cloned().collect();
            if closed.is_empty() {
                return now.guarded.difference(&self.guarded).cloned().collect();
            }
            for folder in closed {
                let _ = crate::set_aside::open_up(&folder);
                opened.insert(folder);
            }
        }
    }

    /// Repeats, in the folders of the hub's making, the links that `path` leads through.
    pub fn keep_links(&mut self, path: &Path) {
        let mut real = PathBuf::from("/");
        for name in path.iter().skip(1) {
            real.push(name);
            if real.is_symlink() {
                let Ok(target) = real.canonicalize() else { return };
                if self.is_vacant(&real) {
                    self.view.mounts.insert(real, Mount::Link(target.clone().into()));
                }
                real = target;
            }
        }
    }

    /// Puts `mount` where the view has nothing.
    pub fn fill(&mut self, path: &Path, mount: Mount) {
        if self.is_vacant(path) {
            self.view.mounts.entry(path.to_owned()).or_insert(mount);
        }
    }

    fn is_vacant(&self, path: &Path) -> bool {
        matches!(self.view.at(path), None | Some((_, Mount::Empty)))
            && !["/dev", "/proc"].iter().any(|own| path.starts_with(own))
            && !["/", "/tmp"].iter().any(|own| path == Path::new(own))
    }

    /// A link that may not be written, such as `.git/hooks`, must not lead to what may.
    fn guard_link_targets(&mut self) {
        for link in self.guarded.iter().filter(|path| path.is_symlink()) {
            if self.view.mounts.get(link) == Some(&Mount::Read)
                && let Ok(target) = link.canonicalize()
                && matches!(self.view.at(&target), Some((_, Mount::Write)))
            {
                self.view.mounts.insert(target, Mount::Read);
            }
        }
    }

    /// Opens the hidden folders that have exceptions, and pins the folders above each mask.
    fn settle_masks(&mut self) {
        let view = &mut self.view;
        let paths: Vec<_> = view.mounts.keys().chain(&view.pins).cloned().collect();
        for above in paths.iter().flat_map(|path| path.ancestors().skip(1)) {
            if let Some(mount @ Mount::Hidden) = view.mounts.get_mut(above) {
                *mount = Mount::Empty;
            } else if matches!(view.at(above), Some((top, Mount::Write)) if top != above) {
                view.pins.insert(above.to_owned());
            }
        }
    }
}

fn walk(
    terms: &Terms,
    routes: &Routes,
    makes_folders: bool,
    aliases: &BTreeMap<u64, Level>,
) -> (Survey, BTreeMap<u64, Level>) {
    let (linked, found) = Default::default();
    let mut walk = Walk { terms, routes, makes_folders, aliases, linked, found };
    walk.run();
    (walk.found, walk.linked)
}

impl From<Level> for Mount {
    fn from(level: Level) -> Self {
        match level {
            Level::None => Self::Hidden,
            Level::Read => Self::Read,
            Level::Write => Self::Write,
        }
    }
}
