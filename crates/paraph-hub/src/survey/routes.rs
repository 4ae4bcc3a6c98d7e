//! Follows every path pattern down the file system at once, to learn where an answer can change.
//!
//! Routes only say where to look. What is allowed there is always the rules' word.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use paraph_core::{AbsPath, Access, Action, Decision, Effect, FilePattern, Glob, Pattern};
use serde::{Deserialize, Serialize};

use super::{Level, Terms};
use crate::view::{Mount, View};

/// A name that only a wildcard can match. It stands for all that a folder may come to hold.
pub(crate) const ANY_NAME: &str = "\u{1}";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Routes(Vec<Route>);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Route {
    /// `None` is `**`.
    steps: Vec<Option<Glob>>,
    role: Role,
    relative: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Role {
    /// It may raise paths to this level. `searched` is false for toolchains and caches.
    Offer { level: Level, searched: bool },
    /// It may take this level away.
    Restrict(Level),
    /// It may undo a restriction.
    Excuse,
    /// No more than this, whatever the rules say.
    Cap(Level),
    /// It leads to where `./` begins.
    Anchor,
}

/// Where a link such as `.claude` leads, and what is restricted behind it.
pub(super) type Gateway = (AbsPath, Vec<Route>);

/// How far along each route a path is: pairs of a route and a step, in order.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Cursor(Vec<(usize, usize)>);

/// Which of a folder's entries can differ from it.
pub(super) enum Interest<'a> {
    Named(Vec<&'a str>),
    Any,
}

impl Routes {
    pub fn new(terms: &Terms) -> Self {
        let mut routes = Self(vec![]);
        let (rules, action) = (terms.permit.rules, terms.permit.action);
        for rule in rules.bounds.iter().flat_map(|bound| bound.policy.rules()) {
            if rule.decision == Decision::Allow {
                routes.add_offers(&rule.patterns);
                routes.add_patterns(&rule.except, |level, _| Role::Restrict(level));
            } else {
                routes.add_patterns(&rule.patterns, |level, _| Role::Restrict(level));
                routes.add_patterns(&rule.except, |_, _| Role::Excuse);
            }
        }
        rules.waivers.iter().for_each(|waiver| routes.add_offers(waiver.patterns()));
        routes.add_patterns(terms.read_only, |_, _| Role::Cap(Level::Read));
        routes.add_path(terms.home, true, Role::Cap(Level::None));
        for (access, file) in
            terms.permit.approved().chain(terms.shared.iter().filter_map(Effect::as_file))
        {
            let role = Role::Offer { level: level_of(access), searched: true };
            for path in [&file.path].into_iter().chain(&file.written) {
                routes.add_path(path, file.tree, role);
            }
        }

        for path in action.workspace.iter().chain(&action.common_dir) {
            routes.add_path(path, false, Role::Anchor);
        }
        routes
    }

    /// At `/`, or with `relative` at `./`.
    pub fn start(&self, relative: bool) -> Cursor {
        let mut cursor = Cursor::default();
        for (route, _) in self.0.iter().enumerate().filter(|(_, it)| it.relative == relative) {
            self.arrive(&mut cursor, route, 0);
        }
        cursor
    }

    pub fn step(&self, cursor: &Cursor, name: &str) -> Cursor {
        let mut next = Cursor(Vec::with_capacity(cursor.0.len()));
        for &(route, place) in &cursor.0 {
            match self.0.get(route).and_then(|route| route.steps.get(place)) {
                Some(None) => self.arrive(&mut next, route, place),
                Some(Some(glob)) if glob.matches(name) => self.arrive(&mut next, route, place + 1),
                _ => {}
            }
        }
        next
    }

    /// The globs that the next segment is matched against. A name that none matches is like its
    /// folder, unless [`ANY_NAME`] is not.
    pub fn globs<'a>(&'a self, cursor: &'a Cursor) -> impl Iterator<Item = &'a Glob> {
        self.ahead(cursor).filter_map(|(_, steps)| steps.first()?.as_ref())
    }

    /// The most that a path here can get, before the rules are asked.
    pub fn ceiling(&self, cursor: &Cursor) -> Level {
        let (mut offered, mut cap) = (Level::None, Level::Write);
        for role in self.arrived(cursor) {
            match role {
                Role::Offer { level, .. } => offered = offered.max(level),
                Role::Cap(level) => cap = cap.min(level),
                _ => {}
            }
        }
        offered.min(cap)
    }

    pub fn is_searched(&self, cursor: &Cursor) -> bool {
        self.arrived(cursor).any(|role| matches!(role, Role::Offer { searched: true, .. }))
    }

    /// Whether a pattern that is no wildcard offers this very path for writing.
    pub fn names_exactly(&self, cursor: &Cursor) -> bool {
        self.ahead(cursor).any(|(route, steps)| {
            steps.is_empty()
                && matches!(route.role, Role::Offer { level: Level::Write, .. })
                && matches!(route.steps.last(), Some(Some(Glob::Literal(_))))
        })
    }

    /// The entries that lead to a folder which may be written.
    pub fn towards_writing<'a>(&'a self, cursor: &'a Cursor) -> impl Iterator<Item = &'a str> {
        self.ahead(cursor).filter_map(|(route, steps)| match (route.role, steps) {
            (Role::Offer { level: Level::Write, .. }, [Some(next), .., None]) => next.literal(),
            _ => None,
        })
    }

    /// A pattern that starts with `**` matches anywhere, so it counts only where `searched`.
    pub fn interest<'a>(
        &'a self,
        cursor: &'a Cursor,
        level: Level,
        searched: bool,
    ) -> Interest<'a> {
        let ceiling = self.ceiling(cursor);
        let mut names = vec![];
        for (route, steps) in self.ahead(cursor) {
            let matters = match route.role {
                Role::Offer { level: offered, .. } => level < offered || !searched,
                Role::Restrict(_) | Role::Cap(_) => route.role.bars(level),
                Role::Excuse => level < ceiling,
                Role::Anchor => true,
            };
            if !matters || route.is_anywhere() && !searched || steps.iter().all(Option::is_none) {
                continue;
            }
            match (steps.first().and_then(|step| step.as_ref()?.literal()), route.role) {
                (Some(name), _) => names.push(name),
                (None, Role::Offer { level: offered, .. }) if level >= offered => {}
                (None, _) => return Interest::Any,
            }
        }
        names.sort_unstable();
        names.dedup();
        Interest::Named(names)
    }

    /// Drops the offers that cover all below this folder.
    pub fn without_blanket_offers(&self, mut cursor: Cursor) -> Cursor {
        cursor.0.retain(|(route, place)| {
            self.0.get(*route).is_some_and(|route| {
                !matches!(route.role, Role::Offer { .. })
                    || matches!(route.steps.get(*place), Some(Some(_)))
            })
        });
        cursor
    }

    /// Drops the caps that match anywhere.
    pub fn without_roaming_caps(&self, mut cursor: Cursor) -> Cursor {
        let roams = |it: &Route| matches!((it.role, it.steps.first()), (Role::Cap(_), Some(None)));
        cursor.0.retain(|(route, _)| !self.0.get(*route).is_some_and(roams));
        cursor
    }

    fn ahead<'a>(
        &'a self,
        cursor: &'a Cursor,
    ) -> impl Iterator<Item = (&'a Route, &'a [Option<Glob>])> {
        cursor.0.iter().filter_map(|(route, place)| {
            let route = self.0.get(*route)?;
            Some((route, route.steps.get(*place..)?))
        })
    }

    fn arrived<'a>(&'a self, cursor: &'a Cursor) -> impl Iterator<Item = Role> {
        self.ahead(cursor).filter(|(_, steps)| steps.is_empty()).map(|(route, _)| route.role)
    }

    /// `**` may match nothing, so to be at one is also to be past it.
    fn arrive(&self, cursor: &mut Cursor, route: usize, place: usize) {
        let ahead = self.0.get(route).and_then(|route| route.steps.get(place..));
        let optional = ahead.unwrap_or_default().iter().take_while(|step| step.is_none()).count();
        // Arrivals come in order, so only the newest can have been made already.
        let newest = cursor.0.last().copied();
        let places = (place..=place + optional).map(|place| (route, place));
        cursor.0.extend(places.filter(|it| Some(*it) > newest));
    }

    fn add_offers(&mut self, patterns: &[Pattern]) {
        self.add_patterns(patterns, |level, text| Role::Offer {
            level,
            searched: !text.contains(":~/."),
        });
    }

    fn add_patterns(&mut self, patterns: &[Pattern], role: impl Fn(Level, &str) -> Role) {
        let route = |pattern: &Pattern, file: &FilePattern| Route {
            steps: file.segments().to_vec(),
            role: role(level_of(file.access()), pattern.text()),
            relative: file.is_relative(),
        };
        self.0.extend(patterns.iter().filter_map(|it| Some(route(it, it.as_file()?))));
    }

    fn add_path(&mut self, path: &AbsPath, tree: bool, role: Role) {
        self.0.push(Route::below(path, tree.then_some(None).as_slice(), role));
    }
}

/// What a [`super::Guard`] asks.
impl Routes {
    /// Those that restrict or excuse something that `view` gives, each from `/`. What is restricted
    /// behind one of `links` is read-only at that link's target too.
    pub fn for_guard(&self, action: &Action, view: &View, links: &[Gateway]) -> Self {
        let (root, relative) = (AbsPath::root(), self.start(true));
        let starts = [
            (Some(&root), self.start(false)),
            (action.common_dir.as_ref(), self.step(&relative, ".git")),
            (action.workspace.as_ref(), relative),
        ];
        let mut routes = vec![];
        for (from, mut cursor) in starts.into_iter().filter_map(|(from, it)| Some((from?, it))) {
            // The first place on a route includes the later ones that `**` reaches.
            cursor.0.dedup_by_key(|(route, _)| *route);
            for (Route { role, .. }, steps) in self.ahead(&cursor) {
                if *role == Role::Excuse
                    || role.bars(Level::Write) && role.bars(most_given(view, from, steps))
                {
                    routes.push(Route::below(from, steps, *role));
                }
            }
        }
        for (target, behind) in links {
            routes.extend(behind.iter().map(|it| Route::below(target, &it.steps, it.role)));
        }
        Self(routes)
    }

    /// At `/`, with the routes that bear on this access.
    pub fn start_for(&self, access: Access, is_searched: bool) -> Cursor {
        let mut cursor = Cursor::default();
        for (place, route) in self.0.iter().enumerate() {
            let bears = access != Access::Read || route.role.bars(Level::Read);
            if bears && (is_searched || !route.is_anywhere()) {
                self.arrive(&mut cursor, place, 0);
            }
        }
        cursor
    }

    /// `None` if only the rules can tell.
    pub fn presumption(&self, cursor: &Cursor, access: Access) -> Option<Decision> {
        let barring: Vec<_> = self.arrived(cursor).filter(|it| it.bars(level_of(access))).collect();
        if barring.iter().any(|role| matches!(role, Role::Cap(_))) {
            return Some(Decision::Deny);
        }
        barring.is_empty().then_some(Decision::Allow)
    }

    /// Drops the routes that end here.
    pub fn unfinished(&self, mut cursor: Cursor) -> Cursor {
        cursor
            .0
            .retain(|(route, place)| self.0.get(*route).is_some_and(|it| *place < it.steps.len()));
        cursor
    }

    /// The rest of each restriction that has `name` on its way, as a route to keep read-only.
    pub fn restricted_behind<'a>(
        &'a self,
        cursor: &'a Cursor,
        name: &'a str,
    ) -> impl Iterator<Item = Route> {
        self.ahead(cursor).filter_map(move |(route, steps)| match steps {
            [Some(next), rest @ ..] if route.role.bars(Level::Write) && next.matches(name) => {
                let rest = Some(rest).filter(|rest| rest.iter().any(Option::is_some))?;
                Some(Route::read_only(rest))
            }
            _ => None,
        })
    }
}

impl Route {
    pub fn read_only(steps: &[Option<Glob>]) -> Self {
        Self { steps: steps.into(), role: Role::Cap(Level::Read), relative: false }
    }

    fn below(path: &AbsPath, steps: &[Option<Glob>], role: Role) -> Self {
        let names = path.segments().map(|name| Some(Glob::Literal(name.into())));
        Self { steps: names.chain(steps.iter().cloned()).collect(), role, relative: false }
    }

    fn is_anywhere(&self) -> bool {
        !self.relative && matches!(self.steps.first(), Some(None))
    }
}

impl Role {
    /// Whether it may keep a path from this level.
    fn bars(self, level: Level) -> bool {
        match self {
            Self::Restrict(taken) => level >= taken,
            Self::Cap(cap) => level > cap,
            _ => false,
        }
    }
}

impl Cursor {
    pub fn merged(mut self, other: Cursor) -> Cursor {
        self.0.extend(other.0);
        self.0.sort_unstable();
        self.0.dedup();
        self
    }
}

/// The highest level that `view` has anywhere that these steps could lead.
fn most_given(view: &View, from: &AbsPath, steps: &[Option<Glob>]) -> Level {
    let mut start = PathBuf::from(from.as_str());
    start.extend(steps.iter().map_while(|step| step.as_ref()?.literal()));
    let level = |mount: &Mount| match mount {
        Mount::Write => Level::Write,
        Mount::Read | Mount::Text(_) => Level::Read,
        _ => Level::None,
    };
    view.throughout(&start).map(level).max().unwrap_or(Level::None)
}

/// Packages ship their authors' hook settings, which no host reads and an installer must handle.
pub(super) fn holds_packages(name: &OsStr) -> bool {
    name == "node_modules" || name == "site-packages"
}

/// Whether software is installed in this folder, which is then too large to search at each run.
pub(super) fn holds_installations(folder: &Path) -> bool {
    const TOP: [&str; 10] =
        ["bin", "etc", "lib", "lib32", "lib64", "nix", "opt", "sbin", "sys", "usr"];
    folder.iter().nth(1).is_some_and(|top| TOP.iter().any(|name| top == *name))
}

fn level_of(access: Access) -> Level {
    if access == Access::Read { Level::Read } else { Level::Write }
}
