//! After a failure, says what the confinement refused, as far as the broker knows it or the
//! command's own errors show it.

use std::collections::BTreeSet;
use std::path::Path;

use paraph_core::{AbsPath, Access, Effect, Printable, ShellWord, Verdict, escape_glob};
use paraph_effects::Context;
use serde_json::json;

use crate::grant::Permit;
use crate::view::{Mount, View};

const MOST_HINTS: usize = 3;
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
    let says = |line: &str, any: &[&str]| any.iter().any(|it| line.to_lowercase().contains(it));
    let (mut seen, mut hints) = (BTreeSet::new(), vec![]);
    for (access, file) in refused.iter().rev().filter_map(Effect::as_file) {
        if seen.insert(file.path.clone()) {
            hints.extend(about(access, &file.path, permit, context));
        }
    }
    for line in errors.lines().rev() {
        let is_refused = says(line, &REFUSED);
        if !is_refused && !says(line, &MISSING) {
            continue;
        }
        let words = line.split(|c: char| c.is_whitespace() || "'\"`‘’:,()[]".contains(c));
        let paths =
            words.filter(|word| !word.is_empty()).filter_map(|it| context.cwd.join(it).ok());
        for path in paths.filter(|path| seen.insert(path.clone())) {
            let access = match view.at(path.as_ref()) {
                Some((at, Mount::Read)) if is_refused && is_meant(line, &path, at) => Access::Write,
                Some((_, Mount::Hidden)) => Access::Read,
                None | Some((_, Mount::Empty)) if line.contains(path.as_str()) => {
                    match (is_refused || says(line, &MAKING), Path::new(path.as_str()).exists()) {
                        (true, _) => Access::Write,
                        (false, true) => Access::Read,
                        (false, false) => continue,
                    }
                }
                _ => continue,
            };
            hints.extend(about(access, &path, permit, context));
        }
    }
    hints.truncate(MOST_HINTS);
    if says(&errors, &OFFLINE) {
        hints.push(
            "a confined command reaches other hosts only through the proxy in `HTTPS_PROXY`".into(),
        );
    }
    hints
}

/// In a read-only working folder, every word of a message would pass for a file.
fn is_meant(line: &str, path: &AbsPath, mount: &Path) -> bool {
    mount == Path::new(path.as_str())
        || line.contains(path.as_str())
        || mount.file_name().is_some_and(|name| line.contains(&*name.to_string_lossy()))
}

fn about(access: Access, path: &AbsPath, permit: &Permit, context: &Context) -> Option<String> {
    if ["proc", "dev"].iter().any(|own| path.segments().next() == Some(own)) {
        return None;
    }
    let effect = Effect::file(access, path.clone().into());
    let ask = format!("run again with --with {}", ShellWord(&effect));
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
                    format!("add a rule with allow = {}", json!([escape_glob(&effect.to_string())]))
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
