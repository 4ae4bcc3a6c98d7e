//! Recursive searches, which print from hidden files that nobody named.

use std::fs;

use walkdir::WalkDir;

use super::exclude::Excluded;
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

    /// A read of each hidden file, such as `.env`, that the search may print. They are looked for
    /// directly in `folder`, and below it only for a glob that is aimed at them.
    fn hidden_matches(&mut self, folder: &str, role: Role, reading: &Reading, state: &State) {
        let narrowing = if role == Role::ScanVisible { Role::Glob } else { Role::Only };
        let globs = reading.all(narrowing).map(|it| it.known().unwrap_or("*"));
        let globs: Vec<_> = globs.flat_map(alternatives).collect();
        if role == Role::ScanVisible && globs.is_empty() {
            return;
        }
        let names = || globs.iter().map(|it| it.trim_start_matches("**/"));
        let is_aimed = names().any(|it| it.starts_with('.') || it.starts_with("*.env"));
        let (only, excluded) =
            (names().map(name_pattern).collect::<Vec<_>>(), Excluded::of(reading));
        let needles: Vec<_> = reading.all(Role::Pattern).chain(reading.all(Role::Needle)).collect();
        let cwd = state.cwd.as_ref();
        let Some(root) = self.found.locate(cwd, folder) else { return };
        let depth = if is_aimed { usize::MAX } else { 1 };
        for entry in WalkDir::new(&root).min_depth(1).max_depth(depth).sort_by_file_name() {
            if !self.found.may_look() {
                return self.found.opaque(format!("{root} holds too much to look at"));
            }
            let Ok(entry) = entry else { continue };
            let name = entry.file_name().to_string_lossy();
            let is_searched = name.starts_with('.')
                && !excluded.has_name(entry.file_name())
                && (only.is_empty()
                    || only.iter().any(|it| it.as_ref().is_none_or(|it| it.matches(&name))));
            let file = is_searched.then(|| entry.metadata().ok());
            let Some(file) = file.flatten().filter(fs::Metadata::is_file) else { continue };
            let bytes = (file.len() <= MOST_BYTES).then(|| fs::read(entry.path()).ok()).flatten();
            let text = bytes.map(|bytes| String::from_utf8_lossy(&bytes).to_lowercase());
            if text.is_none_or(|text| {
                needles.is_empty() || needles.iter().any(|it| may_match(it, &text))
            }) {
                let rest = entry.path().strip_prefix(&root).unwrap_or(entry.path());
                self.found.file(FileUse::Read, cwd, &format!("{folder}/{}", rest.display()));
            }
        }
    }
}

/// The globs that `*.{a,b}` stands for. Any further braces are widened to `*`.
fn alternatives(glob: &str) -> Vec<String> {
    let parts = glob.split_once('{').and_then(|(start, rest)| Some((start, rest.split_once('}')?)));
    match parts {
        None => vec![glob.to_owned()],
        Some((start, (choices, end)))
            if choices.contains('{') || end.contains('{') || glob.len() > 1024 =>
        {
            vec![format!("{start}*")]
        }
        Some((start, (choices, end))) => {
            choices.split(',').map(|choice| format!("{start}{choice}{end}")).collect()
        }
    }
}

/// Regular expressions differ from tool to tool, so this asks only for each alternative's first
/// letters. `text` is in lower case.
fn may_match(needle: &Text, text: &str) -> bool {
    let Some(needle) = needle.known() else { return true };
    let repeats = |after: &str| after.trim_start_matches('\\').starts_with(['?', '*', '{', '+']);
    let needs_each_group = !needle.split(')').skip(1).any(repeats);
    needle.to_lowercase().split(['|', '\n']).any(|alternative| {
        let rest = alternative.trim_start_matches('^').trim_start_matches(r"\b");
        let group = ["(?:", "(", r"\("].iter().find_map(|open| rest.strip_prefix(open));
        let rest = group.filter(|_| needs_each_group).unwrap_or(rest);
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
