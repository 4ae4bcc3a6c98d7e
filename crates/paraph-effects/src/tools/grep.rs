//! Recursive searches, which print from hidden files that nobody named.

use std::fs;

use super::role::Role;
use super::table::Reading;
use crate::FileUse;
use crate::shell::{State, Text, Walker, name_pattern};

/// A hidden file larger than this is taken to match.
const MOST_BYTES: u64 = 1 << 20;

impl Walker<'_, '_> {
    pub(super) fn grep(&mut self, reading: &Reading, state: &State) {
        for role in
            [Role::Scan, Role::ScanVisible].into_iter().filter(|it| reading.roles.contains(it))
        {
            let here = Text::new(".");
            let named: Vec<_> = reading.all(role).collect();
            for path in named.iter().copied().chain(named.is_empty().then_some(&here)) {
                self.path(FileUse::Search, path, state);
                if let Some(folder) = path.known() {
                    self.hidden_matches(folder, role, reading, state);
                }
            }
        }
    }

    /// A read of each hidden file directly in `folder`, such as `.env`, that the search may print.
    fn hidden_matches(&mut self, folder: &str, role: Role, reading: &Reading, state: &State) {
        let globs = reading.all(Role::Glob).filter_map(Text::known);
        let globs: Vec<_> =
            globs.filter_map(|it| name_pattern(it.trim_start_matches("**/"))).collect();
        if role == Role::ScanVisible && globs.is_empty() {
            return;
        }
        let cwd = state.cwd.as_ref();
        let needles: Vec<_> = reading.all(Role::Pattern).chain(reading.all(Role::Needle)).collect();
        let only: Vec<_> =
            reading.all(Role::Only).map(|it| it.known().and_then(name_pattern)).collect();
        let entries = self.found.locate(cwd, folder).and_then(|folder| fs::read_dir(folder).ok());
        let mut entries: Vec<_> = entries.into_iter().flatten().flatten().collect();
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_included = match role {
                Role::ScanVisible => globs.iter().any(|it| it.matches(&name)),
                _ => {
                    only.is_empty()
                        || only.iter().any(|it| it.as_ref().is_none_or(|it| it.matches(&name)))
                }
            };
            let file = (name.starts_with('.') && is_included).then(|| entry.metadata().ok());
            let Some(file) = file.flatten().filter(fs::Metadata::is_file) else { continue };
            let bytes = (file.len() <= MOST_BYTES).then(|| fs::read(entry.path()).ok()).flatten();
            let text = bytes.map(|bytes| String::from_utf8_lossy(&bytes).to_lowercase());
            if text.is_none_or(|text| {
                needles.is_empty() || needles.iter().any(|it| may_match(it, &text))
            }) {
                self.found.file(FileUse::Read, cwd, &format!("{folder}/{name}"));
            }
        }
    }
}

/// Regular expressions differ from tool to tool, so this asks only for each alternative's first
/// letters. `text` is in lower case.
fn may_match(needle: &Text, text: &str) -> bool {
    let Some(needle) = needle.known() else { return true };
    needle.to_lowercase().split(['|', '\n']).any(|alternative| {
        let rest = alternative.trim_start_matches('^').trim_start_matches(r"\b");
        let rest = rest.strip_prefix(r"\.").unwrap_or(rest);
        let end = rest.find(|c: char| !c.is_alphanumeric() && !" _-:=".contains(c));
        let (letters, after) = rest.split_at(end.unwrap_or(rest.len()));
        let mut letters = letters.chars();
        // The last letter may be optional.
        if after.trim_start_matches('\\').starts_with(['?', '*', '{']) {
            letters.next_back();
        }
        text.contains(letters.as_str())
    })
}
