//! What `--exclude` leaves out of a folder. In doubt, nothing is left out.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::Path;

use glob::Pattern;
use walkdir::WalkDir;

use super::role::Role;
use super::table::Reading;
use crate::FileUse;
use crate::shell::{State, Text, Walker};

#[derive(Default)]
pub(super) struct Excluded<'a> {
    names: Vec<Pattern>,
    paths: Vec<&'a Path>,
    globs: Vec<Pattern>,
}

impl<'a> Excluded<'a> {
    pub(super) fn of(reading: &'a Reading) -> Self {
        let mut excluded = Self::default();
        for (role, text) in &reading.exclusions {
            match (role, text.known()) {
                // To rsync, these take back other patterns.
                (Role::Exclude, text) if text.is_none_or(|it| it.starts_with(['!', '+'])) => {
                    return Self::default();
                }
                (Role::Exclude | Role::Omit, Some(name)) if !name.contains(['/', '[', '\\']) => {
                    excluded.names.extend(Pattern::new(name));
                }
                (Role::Omit, Some(path)) if !path.ends_with(['/', '.']) => {
                    excluded.paths.push(Path::new(path));
                }
                // To zip, `**/a` is `*/a`, and does not match `a`.
                (Role::Skip, Some(glob)) if !glob.contains(['[', '\\']) => {
                    let glob = glob.trim_start_matches("./").replace("**", "*");
                    excluded.globs.extend(Pattern::new(&glob));
                }
                _ => {}
            }
        }
        excluded
    }

    pub(super) fn has_name(&self, name: &OsStr) -> bool {
        name.to_str().is_some_and(|name| self.names.iter().any(|it| it.matches(name)))
    }

    /// Whether `rest` is left out of the operand `folder`, with all that it holds.
    fn has(&self, folder: &str, rest: &Path, is_folder: bool) -> bool {
        let path = Path::new(folder).join(rest);
        let has_glob = |glob: &Pattern| {
            let Some(path) = path.to_str().map(|it| it.trim_start_matches("./")) else {
                return false;
            };
            // zip respells any other path before it compares.
            path.split('/').all(|name| !matches!(name, "" | "." | ".."))
                && match is_folder {
                    true => glob.as_str().ends_with('*') && glob.matches(&format!("{path}/")),
                    false => glob.matches(path),
                }
        };
        rest.file_name().is_some_and(|name| self.has_name(name))
            || self.paths.iter().any(|it| it.as_os_str() == path)
            || self.globs.iter().any(has_glob)
    }
}

impl Walker<'_, '_> {
    /// Uses all of a path. A folder that holds something excluded is used piece by piece.
    pub(super) fn all_but_excluded(
        &mut self,
        usage: FileUse,
        text: &Text,
        reading: &Reading,
        state: &State,
    ) {
        if !self.spend(reading.exclusions.len(), 0) {
            return;
        }
        let (excluded, cwd) = (Excluded::of(reading), state.cwd.as_ref());
        let written = text.known().filter(|_| !reading.exclusions.is_empty());
        let Some((written, root)) = written.and_then(|it| Some((it, self.found.locate(cwd, it)?)))
        else {
            return self.path(usage, text, state);
        };
        let (mut kept, mut opened) = (vec![], HashSet::new());
        let mut entries = WalkDir::new(&root).sort_by_file_name().into_iter();
        while let Some(entry) = entries.next() {
            if !self.found.may_look() || !self.spend(reading.exclusions.len() / 64, 0) {
                return self.path(usage, text, state);
            }
            let Ok(entry) = entry else { continue };
            let rest = entry.path().strip_prefix(&root).unwrap_or(entry.path()).to_owned();
            if entry.depth() > 0 && excluded.has(written, &rest, entry.file_type().is_dir()) {
                opened.extend(rest.ancestors().skip(1).map(Path::to_owned));
                if entry.file_type().is_dir() {
                    entries.skip_current_dir();
                }
            } else if !entry.path_is_symlink() {
                kept.push(rest);
            }
        }
        if opened.is_empty() {
            return self.path(usage, text, state);
        }
        let alone = if usage.is_read() { FileUse::Read } else { FileUse::Write };
        for rest in kept.iter().filter(|it| it.parent().is_none_or(|it| opened.contains(it))) {
            let usage = if opened.contains(rest) { alone } else { usage };
            self.found.file(usage, cwd, &format!("{written}/{}", rest.display()));
        }
    }
}
