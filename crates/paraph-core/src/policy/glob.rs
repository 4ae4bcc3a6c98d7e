//! Globs. They are written here because what a rule matches must never change under an old log.

use std::iter::Peekable;
use std::str::Chars;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// Alternatives that one pattern's braces may stand for.
const ALTERNATIVES: usize = 256;

/// A glob over one word or one path segment: `*`, `?`, `[a-z]`, `[!a]`, and `\` to escape.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Glob {
    Literal(SmolStr),
    Wild(Vec<Token>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Token {
    Char(char),
    Star,
    Class { negated: bool, ranges: Vec<(char, char)> },
}

impl Glob {
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        if !text.contains(['*', '?', '[', '\\']) {
            return Ok(Self::Literal(text.into()));
        }
        let mut chars = text.chars().peekable();
        let mut tokens = Vec::with_capacity(text.len());
        while let Some(c) = chars.next() {
            tokens.push(match c {
                '*' => Token::Star,
                '?' => Token::Class { negated: true, ranges: vec![] },
                '[' => {
                    parse_class(&mut chars).ok_or("`[` is not closed; write `\\[` for a bracket")?
                }
                '\\' => Token::Char(chars.next().ok_or("`\\` has nothing to escape")?),
                _ => Token::Char(c),
            });
        }
        let literal = tokens.iter().map(Token::char);
        Ok(literal.collect::<Option<_>>().map_or(Self::Wild(tokens), Self::Literal))
    }

    pub fn literal(&self) -> Option<&str> {
        match self {
            Self::Literal(text) => Some(text),
            Self::Wild(_) => None,
        }
    }

    /// What every text that it matches begins with, and what it ends with.
    pub(crate) fn ends(&self) -> (String, String) {
        let tokens = match self {
            Self::Literal(text) => return (text.to_string(), text.to_string()),
            Self::Wild(tokens) => tokens,
        };
        let mut runs = tokens.split(|token| token.char().is_none());
        let spell =
            |run: Option<&[Token]>| run.into_iter().flatten().filter_map(Token::char).collect();
        (spell(runs.next()), spell(runs.next_back()))
    }

    pub(crate) fn matches_everything(&self) -> bool {
        matches!(self, Self::Wild(tokens) if tokens.iter().all(|token| *token == Token::Star))
    }

    pub fn matches(&self, text: &str) -> bool {
        match self {
            Self::Literal(literal) => literal == text,
            Self::Wild(tokens) => {
                matches_sequence(tokens, text.chars(), |t| *t == Token::Star, Token::takes)
            }
        }
    }
}

impl Token {
    fn char(&self) -> Option<char> {
        if let Self::Char(c) = self { Some(*c) } else { None }
    }

    fn takes(&self, c: char) -> bool {
        match self {
            Self::Char(expected) => *expected == c,
            Self::Star => true,
            Self::Class { negated, ranges } => {
                ranges.iter().any(|(low, high)| (*low..=*high).contains(&c)) != *negated
            }
        }
    }
}

fn parse_class(chars: &mut Peekable<Chars>) -> Option<Token> {
    let negated = chars.next_if(|c| matches!(c, '!' | '^')).is_some();
    let mut ranges = vec![];
    while ranges.is_empty() || chars.next_if_eq(&']').is_none() {
        let low = chars.next()?;
        let is_range = chars.peek() == Some(&'-') && chars.clone().nth(1) != Some(']');
        ranges.push((low, if is_range { chars.nth(1)? } else { low }));
    }
    Some(Token::Class { negated, ranges })
}

/// Matches items against parts, of which a star takes any run. Only the newest star is ever
/// retried, so the time is at most parts × items.
pub(crate) fn matches_sequence<P, T>(
    parts: &[P],
    items: impl Iterator<Item = T> + Clone,
    is_star: impl Fn(&P) -> bool,
    takes: impl Fn(&P, T) -> bool,
) -> bool {
    let (mut parts, mut items) = (parts.iter(), items);
    let mut retry = None;
    loop {
        match parts.next() {
            Some(part) if is_star(part) && parts.len() == 0 => return true,
            Some(part) if is_star(part) => {
                retry = Some((parts.clone(), items.clone()));
                continue;
            }
            Some(part) if items.next().is_some_and(|item| takes(part, item)) => continue,
            None if items.next().is_none() => return true,
            _ => {}
        }
        let Some((after_star, rest)) = &mut retry else { return false };
        if rest.next().is_none() {
            return false;
        }
        (parts, items) = (after_star.clone(), rest.clone());
    }
}

/// Spells out `{a,b}`. Braces with no comma in them are ordinary characters.
pub(crate) fn expand_braces(text: &str) -> Result<Vec<String>, &'static str> {
    let (mut done, mut to_do) = (vec![], vec![text.to_owned()]);
    if !text.contains('{') {
        return Ok(to_do);
    }
    while let Some(text) = to_do.pop() {
        let Some(cuts) = first_group(&text)? else {
            done.push(text);
            continue;
        };
        let head = cuts.first().and_then(|open| text.get(..*open)).unwrap_or_default();
        let tail = cuts.last().and_then(|close| text.get(close + 1..)).unwrap_or_default();
        let choices = cuts.array_windows().filter_map(|[start, end]| text.get(start + 1..*end));
        to_do.extend(choices.rev().map(|choice| [head, choice, tail].concat()));
        if done.len() + to_do.len() > ALTERNATIVES {
            return Err("its braces stand for more than 256 patterns; split it");
        }
    }
    Ok(done)
}

/// Where the first group to close has its `{`, its commas and its `}`.
fn first_group(text: &str) -> Result<Option<Vec<usize>>, &'static str> {
    let mut open: Vec<Vec<usize>> = vec![];
    let mut chars = text.char_indices();
    while let Some((at, c)) = chars.next() {
        match (c, open.last_mut()) {
            ('\\', _) => drop(chars.next()),
            ('{', _) => open.push(vec![at]),
            (',', Some(cuts)) => cuts.push(at),
            ('}', Some(cuts)) if cuts.len() > 1 => {
                return Ok(Some([cuts.as_slice(), &[at]].concat()));
            }
            ('}', Some(_)) => drop(open.pop()),
            _ => {}
        }
    }
    if open.is_empty() { Ok(None) } else { Err("`{` is not closed; write `\\{` for a brace") }
}

/// Writes `text` as a glob that matches only itself.
pub fn escape_glob(text: &str) -> String {
    text.chars()
        .flat_map(|c| "*?[]{},\\".contains(c).then_some('\\').into_iter().chain([c]))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_classes_and_escapes() {
        for (glob, text, expected) in [
            (".env*", ".env", true),
            ("*.pub", "id.pub.bak", false),
            ("a*b*c", "abcbc", true),
            ("caf?", "café", true),
            ("[a-c-]x", "-x", true),
            ("[!a-c]", "b", false),
            (r"\[id\]", "[id]", true),
        ] {
            assert_eq!(Glob::parse(glob).unwrap().matches(text), expected, "{glob} {text}");
        }
        assert!(
            !Glob::parse(&"*a".repeat(200)).unwrap().matches(&format!("{}b", "a".repeat(4000)))
        );
    }

    #[test]
    fn braces_nest_and_are_bounded() {
        let mut spelled = expand_braces("a{b,c{d,}}{}").unwrap();
        spelled.sort();
        spelled.dedup();
        assert_eq!(spelled, ["ab{}", "acd{}", "ac{}"]);
        assert!(expand_braces(&"{a,b}".repeat(40)).is_err());
        assert_eq!(expand_braces(&escape_glob("{a,b}")).unwrap(), [r"\{a\,b\}"]);
    }
}
