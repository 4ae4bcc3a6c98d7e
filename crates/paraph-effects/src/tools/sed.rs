//! Reads a script for GNU sed, whose language takes in BSD's.

use super::scripts::{Deed, Syntax, delimited};
use crate::FileUse;
use crate::shell::Text;

/// `None` if the script does not parse.
pub(super) fn deeds(script: &str) -> Option<Vec<Deed>> {
    let (mut deeds, mut rest) = (vec![], script);
    while let Some((command, after)) = first(rest) {
        rest = match command {
            // Addresses, and the commands and numbers that touch nothing.
            '0'..='9' | ',' | '$' | '~' | '+' | '!' | 'I' | 'M' | ';' | Text::GAP => after,
            _ if command.is_whitespace() || "{}=dDFgGhHlnNpPqQxz".contains(command) => after,
            '/' => delimited(after, '/', Syntax::SedRegex)?.1,
            '\\' => {
                first(after).and_then(|(end, regex)| delimited(regex, end, Syntax::SedRegex))?.1
            }
            '#' => line(after).1,
            ':' | 'b' | 't' | 'T' | 'v' => after
                .trim_start_matches([' ', '\t'])
                .trim_start_matches(|c: char| !c.is_whitespace() && !";}#".contains(c)),
            'a' | 'i' | 'c' => delimited(after, '\n', Syntax::Plain).map_or("", |(_, rest)| rest),
            's' | 'y' => {
                let (end, from) = first(after)?;
                let syntax = if command == 's' { Syntax::SedRegex } else { Syntax::Plain };
                let (_, to) = delimited(from, end, syntax)?;
                let (_, flags) = delimited(to, end, Syntax::Plain)?;
                // A `w` among the flags is read as the command.
                let rest = flags.trim_start_matches(|c| "0123456789gpiImMe \t\0".contains(c));
                let runs = flags.get(..flags.len() - rest.len())?.contains('e');
                deeds.extend(runs.then_some(Deed::Unknown));
                rest
            }
            'r' | 'R' | 'w' | 'W' | 'e' => {
                let (text, rest) = line(after);
                deeds.push(match command {
                    'r' | 'R' => Deed::File(FileUse::Read, text.into()),
                    'w' | 'W' => Deed::File(FileUse::Write, text.into()),
                    // With no command, it runs each line of its input.
                    _ if text.is_empty() || text.contains('\\') => Deed::Unknown,
                    _ => Deed::Run(text.into()),
                });
                rest
            }
            _ => return None,
        };
    }
    Some(deeds)
}

fn first(text: &str) -> Option<(char, &str)> {
    let mut chars = text.chars();
    Some((chars.next()?, chars.as_str()))
}

fn line(text: &str) -> (&str, &str) {
    let (line, rest) = text.split_once('\n').unwrap_or((text, ""));
    (line.trim_start_matches([' ', '\t']), rest)
}
