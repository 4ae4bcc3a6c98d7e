//! Follows the programs of `awk` and `sed`, which are small enough to read.

use super::role::Role;
use super::table::Reading;
use super::{awk, sed};
use crate::FileUse;
use crate::shell::{State, Stdin, Text, Walker};

/// What such a program does besides printing. Each text is a piece of its outline.
pub(super) enum Deed {
    File(FileUse, String),
    Run(String),
    Unknown,
}

/// How the text between two delimiters is read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Syntax {
    Plain,
    SedRegex,
    /// A backslash escapes between square brackets too.
    AwkRegex,
}

impl Walker<'_, '_> {
    pub(super) fn scripts(&mut self, reading: &Reading, state: &State) {
        for role in [Role::Awk, Role::Sed] {
            let mut parts: Vec<_> = reading.all(role).collect();
            // In BSD's `sed -i .bak`, the script comes next.
            if role == Role::Sed && parts.first().is_some_and(|it| it.start().starts_with('.')) {
                parts.splice(..1, reading.all(Role::Edit).take(1));
            }
            if parts.is_empty() {
                continue;
            }
            parts.iter().for_each(|part| self.foreign(part));
            let script = parts.iter().map(|part| part.outline()).collect::<Vec<_>>().join("\n");
            let deeds = if role == Role::Awk { awk::deeds(&script) } else { sed::deeds(&script) };
            for deed in deeds.unwrap_or_else(|| vec![Deed::Unknown]) {
                match deed {
                    _ if !self.spend(1, 0) => return,
                    Deed::File(usage, path) => self.path(usage, &Text::outlined(&path), state),
                    Deed::Run(script) => {
                        self.shell(&Text::outlined(&script), &[], state, &Stdin::Unknown)
                    }
                    Deed::Unknown => self.found.opaque(match role {
                        Role::Awk => "what an awk program writes or runs",
                        _ => "what a sed script writes or runs",
                    }),
                }
            }
        }
    }
}

/// The text up to the first `end` that is not escaped, and what follows that `end`. In a regular
/// expression, one between square brackets does not count.
pub(super) fn delimited(text: &str, end: char, syntax: Syntax) -> Option<(&str, &str)> {
    let mut chars = text.chars();
    loop {
        let length = text.len() - chars.as_str().len();
        match chars.next()? {
            c if c == end => return Some((text.get(..length)?, chars.as_str())),
            '\\' => drop(chars.next()),
            '[' if syntax != Syntax::Plain => {
                chars = after_brackets(chars.as_str(), syntax)?.chars()
            }
            _ => {}
        }
    }
}

fn after_brackets(inside: &str, syntax: Syntax) -> Option<&str> {
    let rest = inside.strip_prefix('^').unwrap_or(inside);
    let mut rest = rest.strip_prefix(']').unwrap_or(rest);
    loop {
        let (bracket, after) = rest.get(rest.find(['[', ']', '\\'])?..)?.split_at_checked(1)?;
        rest = match (bracket, after.get(..1)) {
            ("]", _) => return Some(after),
            ("\\", Some(_)) if syntax == Syntax::AwkRegex => after.get(1..)?,
            ("[", Some(kind @ (":" | "." | "="))) => after.split_once(&format!("{kind}]"))?.1,
            _ => after,
        };
    }
}
