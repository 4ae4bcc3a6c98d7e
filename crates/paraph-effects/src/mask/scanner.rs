//! Tells where a value ends.
//!
//! A span never takes in what a shell would run: it stops at an operator or a substitution.

use std::ops::Range;

use super::url;

/// A quoted value longer than this is taken for text between two other quotes.
const LONGEST_QUOTED: usize = 8192;
/// A longer value names no file or program. To mask it also saves reading it again from each word.
pub(super) const LONGEST_PATH: usize = 4096;

pub(super) struct Scanner<'a> {
    pub text: &'a str,
    pub programs: &'a [&'a str],
    /// It is a value, and no script.
    pub is_one_word: bool,
}

impl<'a> Scanner<'a> {
    pub(super) fn get(&self, span: Range<usize>) -> &'a str {
        self.text.get(span).unwrap_or_default()
    }

    pub(super) fn from(&self, at: usize) -> &'a str {
        self.get(at..self.text.len())
    }

    pub(super) fn find(&self, at: usize, wanted: impl Fn(char) -> bool) -> Option<usize> {
        Some(at + self.from(at).find(wanted)?)
    }

    pub(super) fn run(&self, at: usize, wanted: impl Fn(char) -> bool) -> Range<usize> {
        at..self.find(at, |c| !wanted(c)).unwrap_or(self.text.len())
    }

    /// Past blanks, and past each backslash that continues the line, which none does in a comment.
    pub(super) fn after_blanks(&self, mut at: usize) -> usize {
        loop {
            at = self.run(at, |c| c == ' ' || c == '\t').end;
            let line = || self.get(0..at).rsplit('\n').next().unwrap_or_default();
            let is_comment = |word: &str| word.starts_with('#');
            if !self.from(at).starts_with("\\\n")
                || line().split([' ', '\t', ';', '&', '|', '(', '\'', '"']).any(is_comment)
            {
                return at;
            }
            at += 2;
        }
    }

    pub(super) fn is_program(&self, path: &str) -> bool {
        path.len() <= LONGEST_PATH && self.runs(path.rsplit('/').next().unwrap_or(path))
    }

    pub(super) fn runs(&self, name: &str) -> bool {
        self.programs.binary_search(&name).is_ok()
    }

    /// The password in what follows `scheme://`.
    pub(super) fn url_password(
        &self,
        scheme: &str,
        rest: Range<usize>,
        is_one_word: bool,
    ) -> Option<Range<usize>> {
        let text = self.get(rest.clone());
        let span = url::in_path(text).or_else(|| url::password(scheme, text, is_one_word))?;
        Some(rest.start + span.start..rest.start + span.end)
            .filter(|span| self.is_inert(self.get(span.clone())))
    }

    /// A quoted or bare value. A reference to a variable is no secret.
    pub(super) fn value(&self, at: usize) -> Option<Range<usize>> {
        let quote = ["\\\"", "\"", "'", "$'"].into_iter().find(|it| self.from(at).starts_with(it));
        let start = at + quote.map_or(0, str::len);
        if quote != Some("'") && self.from(start).starts_with('$') {
            return None;
        }
        let quoted = quote.and_then(|quote| self.quoted(start, quote.trim_start_matches('$')));
        let span = quoted.unwrap_or_else(|| {
            let bare = self.run(start, is_value_char);
            let value = self.get(bare.clone());
            // In JSON or a list, these end the value. Before a bracket, `$` starts a command.
            start..start + value.trim_end_matches([',', '}', ']', '$']).len()
        });
        let value = self.get(span.clone());
        let is_setting = matches!(value, "" | "true" | "false" | "null" | "None" | "{" | "[");
        // After a flag that takes no value, such as the `-p` of `time`, comes the command.
        (!is_setting && !self.is_program(value)).then_some(span)
    }

    /// Up to the closing quote, unless this looks like the text between two quoted strings.
    pub(super) fn quoted(&self, start: usize, quote: &str) -> Option<Range<usize>> {
        let mut chars = self.from(start).char_indices().take(LONGEST_QUOTED);
        let length = loop {
            match chars.next()? {
                (at, _) if self.from(start + at).starts_with(quote) => break at,
                (_, '\n') => return None,
                (_, '\\') if quote == "\"" => drop(chars.next()),
                _ => {}
            }
        };
        let value = self.get(start..start + length);
        let is_code = value.starts_with([' ', ';', '|', ')', ','])
            || (value.contains(' ') && value.contains([';', '|', '(']))
            // The far side splits the words of `ssh` again.
            || (value.contains([' ', ';', '|', '&']) && self.runs("ssh"))
            || (quote != "'" && (value.contains("$(") || value.contains('`')));
        (!is_code && self.is_inert(value)).then_some(start..start + length)
    }

    /// Whether no program that the action runs stands after a gap or an operator in it.
    pub(super) fn is_inert(&self, value: &str) -> bool {
        value.split([' ', ';', '&', '|', '(', '`']).skip(1).all(|piece| {
            let mut words = piece.split(|c| !is_word_char(c));
            !words.any(|word| self.runs(word))
        })
    }
}

pub(super) fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-.".contains(c)
}

/// What can stand in an unquoted value without being syntax to a shell.
pub(super) fn is_value_char(c: char) -> bool {
    !c.is_whitespace() && !";&|<>()`'\"\\".contains(c)
}
