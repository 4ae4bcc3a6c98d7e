//! Follows a shell command without running it: parses it, expands it, and walks every branch.

mod braces;
mod builtin;
mod escape;
mod expand;
mod glob;
mod lex;
mod output;
mod parse;
mod redirect;
mod state;
mod syntax;
mod text;
mod walk;

use paraph_core::Effect;

pub(crate) use self::escape::unescape;
pub(crate) use self::expand::PROCESS_PATH;
pub(crate) use self::glob::{matches, name_pattern};
pub(crate) use self::parse::literal_words;
pub(crate) use self::state::State;
pub(crate) use self::text::Text;
pub(crate) use self::walk::{Stdin, Walker};
use crate::FileUse;
use crate::findings::Findings;

pub(crate) fn script(found: &mut Findings, command: &str) {
    if command.contains('\0') {
        found.opaque("a command with a zero byte in it");
    }
    let state = State::new(found.context.cwd.clone());
    let mut walker = Walker::new(found);
    // Text saved with a byte order mark or CRLF line ends means what it would without them.
    let command = command.trim_start_matches('\u{feff}');
    if command.contains('\r') {
        walker.source(&Text::new(&command.replace("\r\n", "\n")), &state, &Stdin::Inherited);
    }
    walker.source(&Text::new(command), &state, &Stdin::Inherited);
    walker.finish();
}

pub(crate) fn argv<'a>(found: &mut Findings, words: impl Iterator<Item = &'a str>) {
    let state = State::new(found.context.cwd.clone());
    let mut walker = Walker::new(found);
    walker.program(&words.map(Text::new).collect::<Vec<_>>(), &state, &Stdin::Inherited);
    walker.finish();
}

pub(crate) fn files(found: &mut Findings, usage: FileUse, pattern: &str) {
    let cwd = &found.context.cwd;
    match glob::matches(found, Some(cwd), pattern) {
        Some(paths) if paths.is_empty() => found.file(usage, Some(cwd), pattern),
        Some(paths) => paths.iter().for_each(|path| found.file(usage, Some(cwd), path)),
        None => found.add(Effect::Opaque(format!("{pattern} matches too much to look at"))),
    }
}
