//! The rules' word on a path at the moment when it is used, for all that a view cannot foresee.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::OnceLock;

use paraph_core::{AbsPath, Access, Action, Decision, Rules};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::routes::{Cursor, Routes, holds_packages};
use crate::grant::Permit;

const DESCENTS: usize = 8;

/// It is asked only about paths that the view shows, and can only take away.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Guard {
    /// Only those that restrict or excuse, each from `/`.
    routes: Routes,
    /// Where a pattern that starts with `**` counts.
    searched: Vec<OsString>,
    workspace: Option<AbsPath>,
    common_dir: Option<AbsPath>,
    /// The rules and the action. Most commands never touch a path that a route leads to, so
    /// these are read only when one does.
    grant: Box<RawValue>,
    #[serde(skip)]
    parsed: OnceLock<Option<(Rules, Action)>>,
    /// The last few, since one file's folder is mostly the next one's. They depend on names alone.
    #[serde(skip)]
    descents: RefCell<VecDeque<(Descent, Cursor)>>,
}

/// A folder, whether the access is a read, and whether the path is searched.
type Descent = (OsString, bool, bool);

impl Guard {
    pub(super) fn new(permit: &Permit, routes: Routes, searched: &[OsString]) -> Self {
        let grant = serde_json::value::to_raw_value(&(permit.rules, permit.action));
        let Action { workspace, common_dir, .. } = permit.action;
        Self {
            routes,
            searched: searched.into(),
            workspace: workspace.clone(),
            common_dir: common_dir.clone(),
            grant: grant.unwrap_or_default(),
            parsed: OnceLock::new(),
            descents: RefCell::default(),
        }
    }

    pub fn common_dir(&self) -> Option<&Path> {
        self.common_dir.as_ref().map(AsRef::as_ref)
    }

    /// `Allow` includes what was approved.
    pub fn decision(&self, access: Access, path: &Path) -> Decision {
        match self.routes.presumption(&self.cursor(access, path), access) {
            Some(decision) => decision,
            None => self.ask_the_rules(access, path, path).unwrap_or(Decision::Deny),
        }
    }

    /// On writing `path`, if it had the name `usual`. Patterns that start with `**` count anywhere.
    pub fn decision_as(&self, path: &Path, usual: &Path) -> Decision {
        self.ask_the_rules(Access::Write, path, usual).unwrap_or(Decision::Deny)
    }

    /// Whether all below these two paths would be judged alike.
    pub fn is_alike_below(&self, one: &Path, other: &Path) -> bool {
        let below = |path| self.routes.unfinished(self.cursor(Access::Write, path));
        below(one) == below(other)
    }

    /// Whether a pattern names this path on its way to something that it restricts.
    pub fn leads_to_restrictions(&self, path: &Path) -> bool {
        let Some((folder, name)) = path.parent().zip(path.file_name()) else { return true };
        let cursor = self.cursor(Access::Write, folder);
        self.routes.restricted_behind(&cursor, &name.to_string_lossy()).next().is_some()
    }

    fn cursor(&self, access: Access, path: &Path) -> Cursor {
        let is_searched = self.searched.iter().any(|folder| path.starts_with(folder));
        let (folder, name) = (path.parent().unwrap_or(path), path.file_name());
        let descent = (folder.into(), access == Access::Read, is_searched);
        let step =
            |cursor: &Cursor, name: &OsStr| self.routes.step(cursor, &name.to_string_lossy());
        let mut descents = self.descents.borrow_mut();
        let known = descents.iter().position(|(known, _)| *known == descent);
        let (descent, above) =
            known.and_then(|place| descents.remove(place)).unwrap_or_else(|| {
                let start = self.routes.start_for(access, is_searched);
                (descent, folder.iter().skip(1).fold(start, |cursor, name| step(&cursor, name)))
            });
        let cursor = name.map_or_else(|| above.clone(), |name| step(&above, name));
        descents.push_front((descent, above));
        descents.truncate(DESCENTS);
        let in_workspace = self.workspace.as_ref().and_then(|it| path.strip_prefix(it).ok());
        match in_workspace.is_some_and(|below| below.iter().any(holds_packages)) {
            true => self.routes.without_roaming_caps(cursor),
            false => cursor,
        }
    }

    fn ask_the_rules(&self, access: Access, path: &Path, usual: &Path) -> Option<Decision> {
        let parsed = self.parsed.get_or_init(|| serde_json::from_str(self.grant.get()).ok());
        let (rules, action) = parsed.as_ref()?;
        let [path, usual] = [path, usual].map(|it| it.to_string_lossy().parse().ok());
        Some(Permit::new(rules, action).decision_as(access, &path?, &usual?))
    }
}
