//! Patterns over paths: `read:./src/**`.

use super::glob::{Glob, matches_sequence};
use super::{Places, Reading};
use crate::{AbsPath, Access, Action};

/// One spelling of a `read`, `write`, `create` or `delete` pattern, with braces and `~` expanded.
#[derive(Clone, Debug)]
pub struct FilePattern {
    access: Access,
    /// It starts at `./`, not at `/`.
    relative: bool,
    segments: Segments,
}

/// How much a pattern covers from its literal start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// That one path.
    Exact,
    /// That path and all below it.
    Tree,
    /// Some paths below it, which only matching can tell.
    Some,
}

/// A glob over the segments of a path. `None` is `**`.
#[derive(Clone, Debug)]
pub(super) struct Segments(pub(super) Vec<Option<Glob>>);

/// A path, split once for all the patterns that it meets.
pub(super) struct FileSubject<'a> {
    access: Access,
    pub(super) absolute: Vec<&'a str>,
    /// Its segments from `./`, if it is in the workspace.
    pub(super) relative: Option<Vec<&'a str>>,
    pub(super) tree: bool,
    /// It is a whole folder that holds the workspace.
    pub(super) around_workspace: bool,
}

impl FilePattern {
    /// A second pattern follows if the first leads through a link.
    pub(super) fn parse(access: Access, text: &str, places: &Places) -> Result<Vec<Self>, String> {
        let (start, rest) = text.split_once('/').unwrap_or((text, ""));
        if text.len() > 1 && text.ends_with('/') {
            return Err(format!("it ends in `/`; write `{text}**` for the folder and all in it"));
        }
        let segments = match start {
            "" if !text.is_empty() => Segments::parse(rest)?,
            "." => Segments::parse(rest)?,
            "**" => Segments::parse(text)?,
            "~" => {
                let user_home = places
                    .user_home
                    .as_ref()
                    .ok_or("`~` is not known here; write the path in full")?;
                Segments::parse(rest)?.under(user_home)
            }
            _ => {
                return Err(format!(
                    "a path starts with `./`, `~/`, `/` or `**/`; did you mean `./{text}`?"
                ));
            }
        };
        let pattern = Self { access, relative: start == ".", segments };
        let linked = pattern.start(None).and_then(|start| places.links.get(&start)).map(|target| {
            let rest = pattern.segments.0.iter().skip(pattern.literal_segments().count());
            Self { segments: Segments(rest.cloned().collect()).under(target), ..pattern.clone() }
        });
        Ok([pattern].into_iter().chain(linked).collect())
    }

    pub fn access(&self) -> Access {
        self.access
    }

    /// Whether it starts at `./`.
    pub fn is_relative(&self) -> bool {
        self.relative
    }

    /// The path that it spells out before its first wildcard. `None` for `./` with no workspace.
    pub fn start(&self, workspace: Option<&AbsPath>) -> Option<AbsPath> {
        let base = if self.relative { workspace?.as_str().trim_end_matches('/') } else { "" };
        let mut path = String::with_capacity(128) + base;
        path.extend(self.literal_segments().flat_map(|name| ["/", name]));
        if path.is_empty() { Some(AbsPath::root()) } else { path.parse().ok() }
    }

    /// One glob for each segment from `/` or `./`. `None` is `**`.
    pub fn segments(&self) -> &[Option<Glob>] {
        &self.segments.0
    }

    pub fn reach(&self) -> Reach {
        match self.segments.0.get(self.literal_segments().count()..) {
            Some([]) => Reach::Exact,
            Some([None]) => Reach::Tree,
            _ => Reach::Some,
        }
    }

    pub(super) fn literal_segments(&self) -> impl Iterator<Item = &str> {
        self.segments.0.iter().map_while(|segment| segment.as_ref()?.literal())
    }

    pub(super) fn matches(&self, file: &FileSubject, reading: Reading) -> bool {
        let is_change = file.access != Access::Read;
        if self.access != file.access && !(self.access == Access::Write && is_change) {
            return false;
        }
        let path = match (self.relative, &file.relative) {
            (false, _) => &file.absolute,
            (true, Some(relative)) => relative,
            (true, None) => return reading == Reading::Any && file.around_workspace,
        };
        match (file.tree, reading) {
            (false, _) => self.segments.matches(path),
            (true, Reading::All) => {
                matches!(self.segments.0.last(), Some(None)) && self.segments.matches(path)
            }
            (true, Reading::Any) => {
                self.segments.matches(path) || self.segments.starts_inside(path)
            }
        }
    }
}

impl Segments {
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let parse_one = |segment| match segment {
            "**" => Ok(None),
            "" => Err("it has a spare `/`"),
            _ if segment.contains("**") => Err("`**` must be a whole segment, as in `**/*.pem`"),
            _ => match Glob::parse(segment)? {
                Glob::Literal(name) if name == "." || name == ".." => {
                    Err("paths are matched without `.` and `..`; write the path in full")
                }
                glob => Ok(Some(glob)),
            },
        };
        text.split_terminator('/').map(parse_one).collect::<Result<_, _>>().map(Self)
    }

    /// Also covers all that lies below, unless it has a wildcard of its own.
    pub(super) fn or_below(mut self) -> Self {
        if self.0.iter().all(|segment| matches!(segment, Some(Glob::Literal(_)))) {
            self.0.push(None);
        }
        self
    }

    fn under(self, folder: &AbsPath) -> Self {
        Self(folder.segments().map(|name| Some(Glob::Literal(name.into()))).chain(self.0).collect())
    }

    pub(super) fn matches(&self, path: &[&str]) -> bool {
        let takes = |segment: &Option<Glob>, name: &&str| {
            segment.as_ref().is_some_and(|glob| glob.matches(name))
        };
        matches_sequence(&self.0, path.iter(), Option::is_none, takes)
    }

    /// Whether it spells its way into `folder`. One that gets there through `**` might match in
    /// any folder at all, so a gate lists what a folder really holds for those.
    fn starts_inside(&self, folder: &[&str]) -> bool {
        let leads_to = |(segment, name): (&Option<Glob>, &&str)| {
            segment.as_ref().is_some_and(|glob| glob.matches(name))
        };
        self.0.len() > folder.len() && self.0.iter().zip(folder).all(leads_to)
    }
}

impl<'a> FileSubject<'a> {
    pub(super) fn new(access: Access, path: &'a AbsPath, tree: bool, action: &Action) -> Self {
        let absolute: Vec<_> = path.segments().collect();
        let below = |folder: &AbsPath| {
            folder.contains(path).then(|| absolute.iter().copied().skip(folder.segments().count()))
        };
        let common_dir = action.common_dir.as_ref().filter(|folder| {
            let is_git = folder.as_str().ends_with(".git") || folder.as_str().ends_with("/.bare");
            is_git && folder.can_be_workspace(None)
        });
        let relative = action.workspace.as_ref().and_then(|workspace| match below(workspace) {
            Some(rest) => Some(rest.collect()),
            None => Some([".git"].into_iter().chain(below(common_dir?)?).collect()),
        });
        let around_workspace = tree && action.workspace.as_ref().is_some_and(|w| path.contains(w));
        Self { access, absolute, relative, tree, around_workspace }
    }
}
