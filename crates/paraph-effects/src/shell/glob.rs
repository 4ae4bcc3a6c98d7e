//! Expands a glob against the file system.

use std::fs;
use std::path::Path;

use glob::{MatchOptions, Pattern};
use paraph_core::AbsPath;

use crate::findings::Findings;

/// A pattern for one name. What the library cannot express is widened, never narrowed.
pub(crate) fn name_pattern(text: &str) -> Option<Pattern> {
    let mut text = match text.split_once("[:") {
        Some((before, _)) => format!("{}*", before.split('[').next().unwrap_or_default()),
        None => text.replace("[^", "[!"),
    };
    while text.contains("**") {
        text = text.replace("**", "*");
    }
    Pattern::new(&text).ok()
}

/// The paths that match, sorted and spelt as the pattern is. `None` if that cannot be told.
pub(crate) fn matches(
    found: &mut Findings,
    cwd: Option<&AbsPath>,
    pattern: &str,
) -> Option<Vec<String>> {
    let base = Path::new(if pattern.starts_with('/') { "/" } else { cwd?.as_str() });
    let mut paths = vec![String::new()];
    let mut segments = pattern.split('/').peekable();
    while let Some(segment) = segments.next() {
        let slash = if segments.peek().is_some() { "/" } else { "" };
        let glob = name_pattern(segment).filter(|_| segment.contains(['*', '?', '[']));
        let Some(glob) = glob else {
            paths.iter_mut().for_each(|path| path.extend([segment, slash]));
            continue;
        };
        // zsh reads `**/` as any depth, and bash as one level, which that includes.
        let is_deep = segment == "**" && !slash.is_empty();
        let mut folders = std::mem::take(&mut paths);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(base.join(&folder)).into_iter().flatten().flatten() {
                found.may_look().then_some(())?;
                let name = entry.file_name().to_string_lossy().into_owned();
                let options =
                    MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
                if !glob.matches_with(&name, options) {
                    continue;
                }
                let descends = is_deep && entry.file_type().is_ok_and(|kind| kind.is_dir());
                if descends { &mut folders } else { &mut paths }
                    .push(format!("{folder}{name}{slash}"));
            }
            paths.extend(is_deep.then_some(folder));
        }
    }
    paths.retain(|path| !path.is_empty() && fs::symlink_metadata(base.join(path)).is_ok());
    paths.sort();
    Some(paths)
}
