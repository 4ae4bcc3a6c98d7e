//! Works out a command's [`View`] from its grant and from what is on the disk now.

mod guard;
mod routes;
#[cfg(test)]
mod tests;
mod walk;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use paraph_core::{AbsPath, Access, Effect, Pattern};
use serde::{Deserialize, Serialize};

pub(crate) use self::guard::Guard;
pub(crate) use self::routes::ANY_NAME;
use self::routes::{Gateway, Routes};
use self::walk::{Found, Walk};
use crate::grant::Permit;
use crate::toolchain::worktree_of;
use crate::view::{Mount, View};

/// The system's own limit for one path.
const MOST_LINKS: usize = 40;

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

pub(crate) struct Survey {
    pub view: View,
    routes: Routes,
    searched: Vec<OsString>,
    gateways: Vec<Gateway>,
    lacks_folders: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
        let routes = Routes::new(terms);
        let mut found = walk(terms, &routes, makes_folders, &BTreeMap::new());
        if !found.linked.is_empty() {
            found = walk(terms, &routes, false, &found.linked);
        }
        let Found { view, searched, gateways, lacks_folders, .. } = found;
        let mut survey = Self { view, routes, searched, gateways, lacks_folders };
        survey.view.proc =
            "/proc/self/status".parse().is_ok_and(|path| terms.permit.allows(Access::Read, &path));
        survey.guard_link_targets(&found.read_only_links);
        survey.view.settle_masks();
        let policies = terms.permit.rules.bounds.iter().map(|bound| bound.policy.text());
        let named = policies.flat_map(|text| text.places.links.keys()).map(|it| it.as_str().into());
        for path in found.links.into_iter().chain(named) {
            survey.keep_links(&path);
        }
        // git prunes a worktree whose `.git` it cannot find, and that worktree's index with it.
        for worktree in found.worktrees.iter().filter_map(|own| worktree_of(own)) {
            survey.fill(&worktree.join(".git"), Mount::Empty);
        }
        survey
    }

    /// For a command that has `view`. `permit` is the one that this survey was taken with.
    pub fn guard(&self, permit: &Permit, view: &View) -> Guard {
        Guard::new(
            permit,
            self.routes.for_guard(permit.action, view, &self.gateways),
            &self.searched,
        )
    }

    /// Repeats, in the folders of the hub's making, the links that `path` leads through.
    pub fn keep_links(&mut self, path: &Path) {
        self.follow(PathBuf::from("/"), path, &mut 0);
    }

    /// Where `path` leads from the folder `real`. A link's own text may lead through more links.
    fn follow(&mut self, mut real: PathBuf, path: &Path, links: &mut usize) -> Option<PathBuf> {
        for step in path.components() {
            let Component::Normal(name) = step else {
                match step {
                    Component::RootDir => real.push("/"),
                    Component::ParentDir => _ = real.pop(),
                    _ => {}
                }
                continue;
            };
            real.push(name);
            if let Some(Mount::Link(target)) = self.view.get(&real) {
                real = target.into();
            } else if let Ok(text) = real.read_link() {
                *links += 1;
                let folder = real.parent().filter(|_| *links <= MOST_LINKS)?;
                let target = self.follow(folder.into(), &text, links)?;
                if self.is_vacant(&real) {
                    self.view.insert(real, Mount::Link(target.clone().into()));
                }
                real = target;
            }
        }
        Some(real)
    }

    /// Puts `mount` where the view has nothing.
    pub fn fill(&mut self, path: &Path, mount: Mount) {
        if self.is_vacant(path) && self.view.get(path).is_none() {
            self.view.insert(path, mount);
        }
    }

    fn is_vacant(&self, path: &Path) -> bool {
        matches!(self.view.at(path), None | Some((_, Mount::Empty)))
            && !["/dev", "/proc"].iter().any(|own| path.starts_with(own))
            && !["/", "/tmp"].iter().any(|own| path == Path::new(own))
    }

    /// A link that may not be written, such as `.git/hooks`, must not lead to what may.
    fn guard_link_targets(&mut self, links: &[PathBuf]) {
        for link in links {
            if let Ok(target) = link.canonicalize()
                && matches!(self.view.at(&target), Some((_, Mount::Write)))
            {
                self.view.insert(target, Mount::Read);
            }
        }
    }
}

fn walk(
    terms: &Terms,
    routes: &Routes,
    makes_folders: bool,
    aliases: &BTreeMap<u64, Level>,
) -> Found {
    let mut walk = Walk { terms, routes, makes_folders, aliases, found: Found::default() };
    walk.run();
    walk.found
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
