//! Finds every path that a patch touches, in `*** Begin Patch` form or as a unified diff.

use paraph_core::AbsPath;

use crate::FileUse;
use crate::findings::Findings;

/// `strip` is how many leading folders a unified diff's paths lose, as `patch -p` has it.
pub(crate) fn apply(found: &mut Findings, cwd: Option<&AbsPath>, text: &str, strip: Option<usize>) {
    let text = text.trim_start_matches('\u{feff}');
    let mut paths = envelope(text);
    if paths.is_empty() {
        paths = unified(text, strip);
    }
    if paths.is_empty() {
        found.opaque("a patch that names no file");
    }
    if text.lines().any(|line| line.starts_with("*** Environment ID:")) {
        found.opaque("a patch for another environment");
    }
    for (usage, path) in paths {
        found.file(usage, cwd, &path);
    }
}

fn envelope(text: &str) -> Vec<(FileUse, String)> {
    let mut paths: Vec<(FileUse, String)> = vec![];
    // The tools that apply these forgive space around a header.
    for (header, path) in text.lines().filter_map(|line| line.trim().split_once(':')) {
        let path = path.trim().to_owned();
        match header {
            "*** Add File" | "*** Update File" => paths.push((FileUse::Write, path)),
            "*** Delete File" => paths.push((FileUse::Remove, path)),
            "*** Move to" => {
                let from = paths.pop().map(|(_, from)| from);
                paths.extend(from.into_iter().flat_map(moved));
                paths.push((FileUse::Write, path));
            }
            _ => {}
        }
    }
    paths
}

fn moved(from: String) -> [(FileUse, String); 2] {
    [(FileUse::Read, from.clone()), (FileUse::Remove, from)]
}

fn unified(text: &str, strip: Option<usize>) -> Vec<(FileUse, String)> {
    let stripped = |text: &str| {
        let path = unquote(text.split('\t').next().unwrap_or_default().trim_end());
        let usual = usize::from(path.starts_with("a/") || path.starts_with("b/"));
        let rest = path.splitn(strip.unwrap_or(usual).saturating_add(1), '/').last();
        rest.filter(|_| path != "/dev/null").map(str::to_owned)
    };
    let (mut paths, mut previous) = (vec![], "");
    for line in text.lines() {
        if let (Some(old), Some(new)) = (previous.strip_prefix("--- "), line.strip_prefix("+++ ")) {
            match (stripped(old), stripped(new)) {
                (Some(old), None) => paths.push((FileUse::Remove, old)),
                (old, new) => {
                    paths.extend(old.into_iter().chain(new).map(|it| (FileUse::Write, it)))
                }
            }
        } else if let Some(from) = line.strip_prefix("rename from ") {
            paths.extend(moved(unquote(from)));
        } else if let Some(from) = line.strip_prefix("copy from ") {
            paths.push((FileUse::Read, unquote(from)));
        } else if let Some(to) = line.strip_prefix("rename to ").or(line.strip_prefix("copy to ")) {
            paths.push((FileUse::Write, unquote(to)));
        } else if let Some(both) = line.strip_prefix("diff --git ") {
            // A change of mode or of a binary file has no other header. Its halves are one path.
            let new = both.get(both.len() / 2..).and_then(|half| stripped(half.strip_prefix(' ')?));
            paths.extend(new.map(|path| (FileUse::Write, path)));
        }
        previous = line;
    }
    paths
}

/// git quotes a path that has unusual bytes as C would.
fn unquote(path: &str) -> String {
    match path.strip_prefix('"').and_then(|path| path.strip_suffix('"')) {
        Some(quoted) => crate::shell::unescape(quoted),
        None => path.to_owned(),
    }
}
