//! After a failure, says what the confinement refused, as far as the broker knows it or the
//! command's own errors show it.

use std::collections::BTreeSet;
use std::path::Path;

use paraph_core::{
    AbsPath, Access, Effect, FileEffect, Printable, ShellWord, Verdict, escape_glob,
};
use paraph_effects::Context;
use serde_json::json;

use crate::grant::Permit;
use crate::toolchain::own_folder;
use crate::view::{Mount, View};

const MOST_HINTS: usize = 3;
/// How many words one path is tried with.
const MOST_WORDS: usize = 16;
/// How programs word the errors that confinement causes.
const REFUSED: [&str; 7] = [
    "permission denied",
    "read-only file system",
    "resource busy",
    "not permitted",
    "eacces",
    "erofs",
    "ebusy",
];
const MISSING: [&str; 5] = ["no such file", "not found", "nonexistent", "enoent", "cannot open"];
const MAKING: [&str; 3] = ["creat", "mkdir", "touch"];
const MAKING_A_FOLDER: [&str; 4] = ["mkdir", "create dir", "creating dir", "create folder"];
const OFFLINE: [&str; 5] = [
    "could not resolve host",
    "name resolution",
    "network is unreachable",
    "eai_again",
    "enetunreach",
];

/// Each hint is safe to print.
pub(crate) fn hints(
    errors: &[u8],
    refused: &[Effect],
    view: &View,
    permit: &Permit,
    context: &Context,
) -> Vec<String> {
    let errors = String::from_utf8_lossy(errors);
    let (mut seen, mut hints) = (BTreeSet::new(), vec![]);
    for (access, file) in refused.iter().rev().filter_map(Effect::as_file) {
        if seen.insert(file.path.clone()) {
            hints.extend(about(access, file, permit, context));
        }
    }
    for line in errors.lines().rev() {
        let is_refused = says(line, &REFUSED);
        if !is_refused && !says(line, &MISSING) {
            continue;
        }
        for path in words(line).filter_map(|word| context.cwd.join(word).ok()) {
            let wanted = match view.at(path.as_ref()) {
                Some((at, Mount::Read)) if is_refused && is_meant(line, &path, at) => {
                    Some((Access::Write, whole(path)))
                }
                Some((_, Mount::Hidden)) => Some((Access::Read, whole(path))),
                None | Some((_, Mount::Empty)) if line.contains(path.as_str()) => {
                    to_open(path, line, is_refused)
                }
                _ => None,
            };
            if let Some((access, file)) = wanted.filter(|(_, it)| seen.insert(it.path.clone())) {
                hints.extend(about(access, &file, permit, context));
            }
        }
    }
    hints.truncate(MOST_HINTS);
    let repository = || own_folder(context.workspace.as_ref()?.root.as_ref());
    if says(&errors, &["not a git repository"])
        && repository().is_some_and(|it| !view.shows(it.as_ref()))
    {
        hints.push("this project's repository lies outside it, as a submodule's does; start in the project above, with `git -C`".into());
    }
    if says(&errors, &OFFLINE) {
        hints.push(
            "a confined command reaches other hosts only through the proxy in `HTTPS_PROXY`".into(),
        );
    }
    hints
}

fn says(text: &str, any: &[&str]) -> bool {
    any.iter().any(|it| text.to_lowercase().contains(it))
}

/// The words of a message, with each absolute path as one.
fn words(mut line: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (before, text) = line.split_at(line.find(|c| !is_break(c))?);
        let quote = before.chars().next_back().filter(|c| "'\"`‘".contains(*c));
        let end = match text.starts_with('/') {
            true => end_of_path(text, quote),
            false => text.find(is_break),
        };
        let word;
        (word, line) = text.split_at(end.unwrap_or(text.len()));
        Some(word)
    })
}

/// Unless it is in quotes, it goes on over a break only within a name that is on the disk.
fn end_of_path(text: &str, quote: Option<char>) -> Option<usize> {
    if let Some(end) = quote.and_then(|it| text.find(if it == '‘' { '’' } else { it })) {
        return Some(end);
    }
    let breaks = text.match_indices(is_break).map(|(at, _)| at).chain([text.len()]);
    let mut longer =
        breaks.clone().zip(breaks.clone().skip(1)).take(MOST_WORDS).collect::<Vec<_>>();
    longer.retain(|&(from, to)| {
        let slash = text.get(from..to).and_then(|word| word.find('/'));
        text.get(..slash.map_or(to, |at| from + at)).is_some_and(|it| Path::new(it).exists())
    });
    longer.last().map(|(_, to)| *to).or(text.find(is_break))
}

fn is_break(c: char) -> bool {
    c.is_whitespace() || "'\"`‘’:,()[]".contains(c)
}

/// A folder is mounted with all in it, or not at all.
fn whole(path: AbsPath) -> FileEffect {
    FileEffect { tree: Path::new(path.as_str()).is_dir(), ..path.into() }
}

/// What to ask for, so that the command gets a path that was not there for it.
fn to_open(path: AbsPath, line: &str, is_refused: bool) -> Option<(Access, FileEffect)> {
    let is_writing = is_refused || says(line, &MAKING);
    let real = Path::new(path.as_str());
    real.parent()?;
    match real.ancestors().take_while(|it| !it.exists()).last() {
        None => Some((if is_writing { Access::Write } else { Access::Read }, whole(path))),
        Some(_) if !is_writing => None,
        Some(top) if top == real && !says(line, &MAKING_A_FOLDER) => {
            Some((Access::Create, path.into()))
        }
        Some(top) => {
            Some((Access::Write, FileEffect { tree: true, ..AbsPath::try_from(top).ok()?.into() }))
        }
    }
}

/// In a read-only working folder, every word of a message would pass for a file.
fn is_meant(line: &str, path: &AbsPath, mount: &Path) -> bool {
    mount == Path::new(path.as_str())
        || line.contains(path.as_str())
        || mount.file_name().is_some_and(|name| line.contains(&*name.to_string_lossy()))
}

fn about(access: Access, file: &FileEffect, permit: &Permit, context: &Context) -> Option<String> {
    let (path, below) = (&file.path, if file.tree { "/**" } else { "" });
    if ["proc", "dev"].iter().any(|own| path.segments().next() == Some(own)) {
        return None;
    }
    let effect = Effect::file(access, file.clone());
    let typed = format!("{}{below}", Effect::file(access, path.clone().into()));
    let ask = format!("run again with --with {}", ShellWord(typed));
    let hint = match permit.verdict(&effect) {
        _ if context.home.contains(path) => {
            format!("{path} is in paraph's home, which no command sees")
        }
        Verdict::Deny(denial) => format!("{effect} is denied: {denial}"),
        Verdict::Hold { needs, .. } => {
            let rule = needs.first()?.rule.as_ref()?;
            let fix = match rule.number {
                Some(_) => "add it to that rule's `except`".to_owned(),
                None => {
                    // Writing needs reading.
                    let kinds =
                        ["read"].into_iter().chain((access != Access::Read).then_some("write"));
                    let glob = escape_glob(path.as_str());
                    let patterns: Vec<_> =
                        kinds.map(|kind| format!("{kind}:{glob}{below}")).collect();
                    format!("add a rule with allow = {}", json!(patterns))
                }
            };
            format!("{effect} is held by {rule}. To ask for it, {ask}; to allow it for good, {fix}")
        }
        Verdict::Allow { .. } if path.segments().next() == Some("tmp") => {
            format!("a confined command has a /tmp of its own. To share a path that exists, {ask}")
        }
        Verdict::Allow { .. } => return None,
    };
    Some(Printable(hint).to_string())
}
