//! What a few simple commands print, so that `$(pwd)` and `echo … | sh` can be followed.

use super::{State, Stdin, Text, unescape};
use crate::Workspace;
use crate::findings::Findings;

pub(super) fn of(
    found: &mut Findings,
    words: &[Text],
    state: &State,
    stdin: &Stdin,
) -> Option<Text> {
    if let ([cat], Stdin::Text(text)) = (words, stdin) {
        return cat.is("cat").then(|| text.clone());
    }
    let words: Vec<_> = words.iter().map(Text::known).collect::<Option<_>>()?;
    let is_plain = |word: &&str| !word.starts_with('-');
    let line = match *words.as_slice() {
        // Shells differ in what `echo` makes of a backslash.
        ["echo", ref args @ ..] if !args.iter().any(|arg| arg.contains('\\')) => {
            let is_option = |it: &&str| ["-n", "-e", "-E"].iter().any(|flag| it.starts_with(flag));
            (!args.first().is_some_and(is_option)).then(|| args.join(" "))?
        }
        ["printf", format] if !format.contains('%') => return Some(Text::new(&unescape(format))),
        ["printf", "%s", text] => return Some(Text::new(text)),
        ["printf", "%s\\n", ref lines @ ..] => lines.join("\n"),
        ["which", program] if is_plain(&program) => program.into(),
        ["pwd"] => state.cwd.as_ref()?.to_string(),
        ["dirname", path] if is_plain(&path) => match path.trim_end_matches('/').rsplit_once('/') {
            Some(("", _)) => "/".into(),
            Some((folder, _)) => folder.into(),
            None => if path.starts_with('/') { "/" } else { "." }.into(),
        },
        ["basename", path, ref suffix @ ..] if is_plain(&path) => {
            let name = path.rsplit('/').find(|name| !name.is_empty())?;
            suffix.first().and_then(|suffix| name.strip_suffix(suffix)).unwrap_or(name).into()
        }
        ["realpath", path] | ["readlink", "-f", path] => {
            found.locate(state.cwd.as_ref(), path)?.to_string()
        }
        ["git", "rev-parse", "--show-toplevel"] => {
            let cwd = found.locate(state.cwd.as_ref(), ".")?;
            Workspace::around(&cwd, found.context.user_home.as_ref())?.root.to_string()
        }
        ["mktemp", ref args @ ..] if !state.variables.contains_key("TMPDIR") => {
            let folder =
                found.context.env.get("TMPDIR").map_or("/tmp", |it| it.trim_end_matches('/'));
            let path = match *args.strip_prefix(&["-d"]).unwrap_or(args) {
                [] => format!("{folder}/tmp.XXXXXXXXXX"),
                ["-t", template] => format!("{folder}/{template}"),
                [template] if is_plain(&template) => template.to_owned(),
                _ => return None,
            };
            found.planned_folders.extend(found.locate(state.cwd.as_ref(), &path));
            path
        }
        _ => return None,
    };
    Some(Text::new(&(line + "\n")))
}
