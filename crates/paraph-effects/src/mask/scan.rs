//! Finds the secrets in a text, in one pass and with no pattern to compile first.

use std::ops::Range;

use paraph_core::MASK_PREFIX;

use super::flags::{names_secret, takes_over, takes_script};
use super::is_secret_name;
use super::scanner::{Scanner, is_value_char, is_word_char};
use super::tokens::token;

/// Where the secrets are, in order and apart. `programs` are those that the action runs, sorted.
pub(super) fn secrets(text: &str, programs: &[&str]) -> Vec<Range<usize>> {
    scan(&Scanner { text, programs, is_one_word: false })
}

/// The same in a word of a command that is no script.
pub(super) fn secrets_in_word(text: &str) -> Vec<Range<usize>> {
    scan(&Scanner { text, programs: &[], is_one_word: !text.contains(char::is_whitespace) })
}

fn scan(scanner: &Scanner) -> Vec<Range<usize>> {
    let programs = scanner.programs;
    let (mut spans, mut at, mut in_key) = (vec![], 0, false);
    // The program, if any, that takes a password in a way of its own.
    let (mut program, mut quote, mut follows_flag) = ("", None, false);
    while let Some(start) = scanner.find(at, |c| is_word_char(c) || c == '[') {
        let end = scanner.run(start, is_word_char).end.max(start + 1);
        let word = scanner.get(start..end);
        if !program.is_empty() && scanner.ends_command(at..start, &mut quote) {
            program = "";
        }
        let gap = scanner.get(at..start);
        let is_value = std::mem::replace(&mut follows_flag, word.starts_with('-')) || gap == "/";
        let outer = if gap.contains(['(', '`']) { "" } else { program };
        // The `http` of a URL is no program.
        if takes_over(word, outer, is_value) && !scanner.from(end).starts_with(':') {
            (program, quote) = (word, None);
        }
        if word.starts_with("KEY-----") && scanner.get(0..start).ends_with("PRIVATE ") {
            in_key = scanner
                .get(start.saturating_sub(32)..start)
                .rsplit("-----")
                .next()
                .is_some_and(|it| it.starts_with("BEGIN"));
            at = start + "KEY-----".len();
            continue;
        }
        let span = in_key.then(|| scanner.key_line(start)).flatten();
        let span = span
            .or_else(|| scanner.forged_mask(start))
            // In escaped text, a token may follow the `n` of `\n` with no gap.
            .or_else(|| {
                token(word, 0)
                    .or_else(|| token(word, 1).filter(|_| scanner.get(0..start).ends_with('\\')))
                    .map(|it| start + it.start..start + it.end)
            })
            .or_else(|| scanner.after_name(word, end, program));
        at = span.as_ref().map_or(end, |span| span.end.max(end));
        spans.extend(span);
    }
    // The far side of `ssh` splits its words again.
    if programs.is_empty() || scanner.runs("ssh") {
        return spans;
    }
    spans.extend(scanner.shell_values());
    merged(spans)
}

/// In order and apart.
pub(super) fn merged(mut spans: Vec<Range<usize>>) -> Vec<Range<usize>> {
    spans.sort_by_key(|span| (span.start, std::cmp::Reverse(span.end)));
    spans.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        kept.end = if overlaps { kept.end.max(next.end) } else { kept.end };
        overlaps
    });
    spans
}

impl Scanner<'_> {
    /// Whether this gap between two words has an operator outside the `quote` that is open.
    fn ends_command(&self, gap: Range<usize>, quote: &mut Option<char>) -> bool {
        let mut before = self.get(0..gap.start).chars().next_back().unwrap_or(' ');
        let is_continued = self.get(gap.clone()).contains('\\');
        self.get(gap).chars().any(|c| {
            match (*quote, std::mem::replace(&mut before, c), c) {
                // Elsewhere it may close a quote that the program itself stands in.
                (None, ' ' | '=', '\'' | '"') => *quote = Some(c),
                (Some('"'), '\\', _) => {}
                (Some(open), ..) if open == c => *quote = None,
                _ => {}
            }
            quote.is_none() && (matches!(c, ';' | '|' | '&') || c == '\n' && !is_continued)
        })
    }

    /// In a command, the parser knows where a secret ends, however much it looks like code.
    fn shell_values(&self) -> Vec<Range<usize>> {
        let (words, mut before) = (crate::shell::literal_words(self.text), 0..0);
        let is_name = |name: &str| name.chars().all(is_word_char) && is_secret_name(name);
        let values = words.into_iter().filter_map(|word| {
            let flag = std::mem::replace(&mut before, word.clone());
            let (gap, flag) = (flag.end, self.get(flag));
            let follows_flag =
                names_secret(flag) && is_name(flag) && self.after_blanks(gap) == word.start;
            let named = self.get(word.clone()).split_once('=').filter(|(name, _)| is_name(name));
            let start = named.map(|(name, _)| word.start + name.len() + 1);
            let Some(start) = start.or(follows_flag.then_some(word.start)) else {
                let text = self.get(word.clone());
                let (before, _) = text.split_once("://").filter(|_| !takes_script(flag))?;
                let scheme = before.rsplit(|c| !is_word_char(c)).next()?;
                let is_one_word = !text.contains(char::is_whitespace);
                return self.url_password(
                    scheme,
                    word.start + before.len() + 3..word.end,
                    is_one_word,
                );
            };
            let value = self.get(start..word.end);
            let is_quoted = ['"', '\'']
                .iter()
                .any(|it| value.len() > 2 && value.starts_with(*it) && value.ends_with(*it));
            let quote = usize::from(is_quoted);
            // A plain value has been found already, or is no secret.
            (value.len() > 2 && !value.chars().all(is_value_char) && self.is_inert(value))
                .then(|| start + quote..word.end - quote)
        });
        values.collect()
    }

    /// Text that imitates a mask could pass for the action that was approved.
    fn forged_mask(&self, at: usize) -> Option<Range<usize>> {
        self.from(at).starts_with(MASK_PREFIX).then(|| {
            let end = self.run(at + MASK_PREFIX.len(), |c| c.is_ascii_hexdigit()).end;
            at..end + usize::from(self.from(end).starts_with(']'))
        })
    }

    /// A line of a private key. A short word there may be a command, and is left to be seen.
    fn key_line(&self, at: usize) -> Option<Range<usize>> {
        let line = self.run(at, |c| c.is_ascii_alphanumeric() || "+/=".contains(c));
        let text = self.get(line.clone());
        let is_program = text.contains('/') && self.is_program(text);
        (text.len() >= 16 && !is_program || text.ends_with('=')).then_some(line)
    }
}
