//! Reads an awk program for its redirections, pipes and calls of `system`.

use super::scripts::{Deed, delimited};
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
    let is_word_char = |c: char| c.is_alphanumeric() || matches!(c, '_' | '.' | Text::GAP);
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
            '"' => {
                delimited(after, '"', false).map(|(it, rest)| (Some(Token::String(it)), rest))?
            }
            '/' if !last.is_some_and(is_operand) => (Some(Word("/")), after_regex(after)?),
            '(' => {
                brackets.push(matches!(last, Some(Word("if" | "while" | "for"))));
                (Some(Sign("(")), after)
            }
            ')' if brackets.pop()? => (Some(End), after),
            _ if is_word_char(c) => {
                // In `1system(…)`, a name follows a number with no gap.
                let is_number = c.is_ascii_digit() || c == '.';
                let ends = |c: char| !is_word_char(c) || (is_number && c.is_alphabetic());
                let (word, rest) = rest.split_at(rest.find(ends).unwrap_or(rest.len()));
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

/// After one of these, `/` divides.
fn is_operand(token: Token) -> bool {
    match token {
        Word("print" | "printf" | "return" | "else" | "do" | "case" | "exit") => false,
        Word(_) | Token::String(_) | Sign(")" | "]" | "++" | "--") => true,
        _ => false,
    }
}

/// Unlike in sed, a backslash escapes between square brackets too.
fn after_regex(text: &str) -> Option<&str> {
    let (plain, rest) = delimited(text, '/', false)?;
    let unescaped = plain.split("\\\\").map(|it| it.replace("\\[", "").replace("\\]", ""));
    let unescaped: String = unescaped.collect();
    let is_in_brackets = unescaped.rfind('[') > unescaped.rfind(']');
    if is_in_brackets { Some(delimited(text, '/', true)?.1) } else { Some(rest) }
}
