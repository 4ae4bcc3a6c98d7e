//! Reads an awk program for its redirections, pipes and calls of `system`.

use super::scripts::{Deed, Syntax, delimited};
use crate::FileUse;
use crate::shell::{Text, unescape};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Token<'a> {
    /// Between its quotes.
    String(&'a str),
    /// A name, a number or a regular expression.
    Word(&'a str),
    Sign(&'a str),
    /// A newline, or the bracket that closes a condition.
    End,
}

use Token::{End, Sign, Word};

/// `None` if the program does not parse.
pub(super) fn deeds(program: &str) -> Option<Vec<Deed>> {
    let (tokens, mut deeds) = (tokens(program)?, vec![]);
    // How many brackets are open in the `print` or `getline` that is being read.
    let (mut print, mut getline) = (None::<usize>, None::<usize>);
    for (at, token) in tokens.iter().enumerate() {
        let (before, after) = (tokens.get(..at)?, tokens.get(at + 1..)?);
        let run = |command: Option<String>| command.map_or(Deed::Unknown, Deed::Run);
        match token {
            Word("print" | "printf") => print = Some(0),
            Word("getline") => getline = Some(0),
            End | Sign(";" | "}") => (print, getline) = (None, None),
            Sign("(" | "[") => {
                (print, getline) = (print.map(|it| it + 1), getline.map(|it| it + 1))
            }
            Sign(")" | "]") => {
                [print, getline] = [print, getline].map(|open| open?.checked_sub(1));
            }
            Sign(">" | ">>") if print == Some(0) => {
                let write = |path| Deed::File(FileUse::Write, path);
                deeds.push(lone_string(after).map_or(Deed::Unknown, write));
            }
            Sign("<") if getline == Some(0) => {
                if let [Token::String(path), ..] = after {
                    deeds.push(Deed::File(FileUse::Read, unescape(path)));
                }
            }
            Sign("|") if after.first() == Some(&Word("getline")) => deeds.push(run(match before {
                [.., End | Sign("(" | "{" | ";" | "&&" | "||"), Token::String(it)] => {
                    Some(unescape(it))
                }
                _ => None,
            })),
            Sign("|") => deeds.push(run(lone_string(after))),
            Word("system") => deeds.push(run(after.get(1..).and_then(lone_string))),
            // gawk's extensions and indirect calls.
            Sign("@") => deeds.push(Deed::Unknown),
            _ => {}
        }
    }
    Some(deeds)
}

/// The string that comes next, if nothing is joined to it.
fn lone_string(tokens: &[Token]) -> Option<String> {
    match tokens {
        [Token::String(text), End | Sign(";" | "}" | ")"), ..] => Some(unescape(text)),
        _ => None,
    }
}

fn tokens(program: &str) -> Option<Vec<Token<'_>>> {
    // For each open bracket, whether it holds a condition.
    let (mut tokens, mut rest, mut brackets) = (vec![], program, vec![]);
    while let Some(c) = rest.chars().next() {
        let after = rest.get(c.len_utf8()..)?;
        let last = tokens.last().copied();
        let token;
        (token, rest) = match c {
            ' ' | '\t' | '\r' => (None, after),
            '\\' => (None, after.strip_prefix('\n')?),
            '#' => (None, after.trim_start_matches(|c| c != '\n')),
            '\n' if matches!(last, Some(Sign("," | "&&" | "||" | "?" | ":"))) => (None, after),
            '\n' => (Some(End), after),
            '"' => delimited(after, '"', Syntax::Plain)
                .map(|(it, rest)| (Some(Token::String(it)), rest))?,
            '/' if !divides_after(last)? => {
                (Some(Word("/")), delimited(after, '/', Syntax::AwkRegex)?.1)
            }
            '(' => {
                brackets.push(matches!(last, Some(Word("if" | "while" | "for"))));
                (Some(Sign("(")), after)
            }
            ')' if brackets.pop()? => (Some(End), after),
            '0'..='9' | '.' => (Some(Word("0")), after_number(rest)?),
            _ if is_word_char(c) => {
                let (word, rest) =
                    rest.split_at(rest.find(|c| !is_word_char(c)).unwrap_or(rest.len()));
                (Some(Word(word)), rest)
            }
            _ => {
                let pair = ["||", "&&", ">>", "++", "--"].iter().find(|it| rest.starts_with(**it));
                let (sign, rest) = rest.split_at(pair.map_or(c.len_utf8(), |it| it.len()));
                (Some(Sign(sign)), rest)
            }
        };
        tokens.extend(token);
    }
    Some(tokens)
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | Text::GAP)
}

/// A name may follow with no gap, as in `1e3system(…)`. Where it starts after `0x`, awks differ.
fn after_number(text: &str) -> Option<&str> {
    let is_digit = |c: char| c.is_ascii_digit();
    let rest = text.trim_start_matches(|c| is_digit(c) || c == '.');
    if let Some(hex) = rest.strip_prefix(['x', 'X']).filter(|_| text.starts_with('0')) {
        let rest = hex.trim_start_matches(|c: char| c.is_ascii_hexdigit());
        return Some(rest).filter(|it| !it.starts_with(is_word_char));
    }
    let exponent = rest.strip_prefix(['e', 'E']).filter(|it| it.starts_with(is_digit));
    Some(exponent.map_or(rest, |it| it.trim_start_matches(is_digit)))
}

/// Whether a `/` divides, or else starts a regular expression. `None` where awks differ.
fn divides_after(token: Option<Token>) -> Option<bool> {
    match token {
        Some(Word("length" | "case") | Sign("++" | "--")) => None,
        Some(Word("print" | "printf" | "return" | "else" | "do" | "exit")) => Some(false),
        _ => Some(matches!(token, Some(Word(_) | Token::String(_) | Sign(")" | "]")))),
    }
}
