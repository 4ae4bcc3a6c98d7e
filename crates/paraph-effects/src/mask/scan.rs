//! Finds the secrets in a text, in one pass and with no pattern to compile first.
//!
//! A span never takes in what a shell would run: it stops at an operator or a substitution.

use std::ops::Range;

use paraph_core::MASK_PREFIX;

use super::flags::{
    SETTING_FLAGS, cookie_flag, joined_flag, joins_password, login_flag, names_secret,
    precedes_secret, stores_secret, takes_over, takes_script,
};
use super::tokens::token;
use super::{is_secret_name, url};

/// A quoted value longer than this is taken for text between two other quotes.
const LONGEST_QUOTED: usize = 8192;
/// A longer value names no file or program. To mask it also saves reading it again from each word.
const LONGEST_PATH: usize = 4096;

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

pub(super) fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-.".contains(c)
}

/// What can stand in an unquoted value without being syntax to a shell.
fn is_value_char(c: char) -> bool {
    !c.is_whitespace() && !";&|<>()`'\"\\".contains(c)
}

/// Whether `name`, `gap` and `value` only look like a secret and its name. A mask there would keep
/// from rules and approvers which task or image is meant.
fn is_ordinary(name: &str, gap: &str, value: &str) -> bool {
    let is_word = |it: &str| it.len() <= 14 && it.chars().all(|c| c.is_ascii_lowercase());
    let is_task = || value.len() <= 32 && value.split([':', '-', '_']).all(is_word);
    let is_port_or_version = || {
        let number = value.split(['/', '.']).next().unwrap_or_default().trim_start_matches('v');
        value.len() <= LONGEST_PATH && number.parse::<u16>().is_ok()
    };
    match (name, gap) {
        // `http://auth:8080/health`, `org/auth:v2`.
        ("auth", ":") if is_port_or_version() => true,
        // `npm run secrets:rotate`, and a commit's `auth: fix`.
        ("auth" | "jwt" | "token" | "secret" | "secrets" | "credentials", ":") | ("auth", ": ") => {
            is_task()
        }
        (_, ": ") => matches!(value, "str" | "string" | "String"),
        (_, " = ") => matches!(value, "await" | "new"),
        _ => false,
    }
}

pub(super) struct Scanner<'a> {
    text: &'a str,
    programs: &'a [&'a str],
    /// It is a value, and no script.
    is_one_word: bool,
}

impl<'a> Scanner<'a> {
    pub(super) fn get(&self, span: Range<usize>) -> &'a str {
        self.text.get(span).unwrap_or_default()
    }

    pub(super) fn from(&self, at: usize) -> &'a str {
        self.get(at..self.text.len())
    }

    fn find(&self, at: usize, wanted: impl Fn(char) -> bool) -> Option<usize> {
        Some(at + self.from(at).find(wanted)?)
    }

    pub(super) fn run(&self, at: usize, wanted: impl Fn(char) -> bool) -> Range<usize> {
        at..self.find(at, |c| !wanted(c)).unwrap_or(self.text.len())
    }

    /// Past blanks, and past each backslash that continues the line, which none does in a comment.
    fn after_blanks(&self, mut at: usize) -> usize {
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

    fn is_program(&self, path: &str) -> bool {
        path.len() <= LONGEST_PATH && self.runs(path.rsplit('/').next().unwrap_or(path))
    }

    fn runs(&self, name: &str) -> bool {
        self.programs.binary_search(&name).is_ok()
    }

    /// The value that follows `word`, which ends at `at`, if the word says that it is a secret.
    fn after_name(&self, word: &str, at: usize, program: &str) -> Option<Range<usize>> {
        let rest = self.from(at);
        if rest.starts_with("://") {
            return self.url_password(word, at + 3..self.text.len(), self.is_one_word);
        }
        let after_blanks = |at| self.after_blanks(at);
        let flag_value = |length| {
            let start = after_blanks(at - word.len() + length);
            self.value(start + usize::from(self.from(start).starts_with('=')))
        };
        if program == "curl"
            && let Some(length) = cookie_flag(word)
        {
            // With no `=` in it, the value names a file.
            let cookie = flag_value(length)
                .filter(|it| it.len() > LONGEST_PATH || self.get(it.clone()).contains('='));
            return cookie.map(|cookie| self.more_cookies(cookie));
        }
        if let Some(length) = login_flag(word).filter(|_| program == "curl") {
            let login = flag_value(length)?;
            let Some((user, password)) = self.get(login.clone()).split_once(':') else {
                return Some(login);
            };
            // With no password, the user's name is the key.
            return Some(if password.is_empty() {
                login.start..login.end - 1
            } else {
                login.start + user.len() + 1..login.end
            });
        }
        if joined_flag(word, program).is_some() {
            let has_gap = word.len() == 2 && !joins_password(program);
            return self.value(if has_gap { after_blanks(at) } else { at - word.len() + 2 });
        }
        if rest.starts_with(" '") && self.is_sql_password(word, at) {
            return self.value(at + 1);
        }
        if word == "Bearer" && rest.starts_with(' ') {
            return self.value(after_blanks(at)).filter(|span| span.len() >= 12);
        }
        if let Some(value) = self.in_source(word, at) {
            return Some(value);
        }
        let near = if rest.starts_with("\\\n") { "" } else { rest.get(..3).unwrap_or(rest) };
        let closers = near.len() - near.trim_start_matches(['\\', '"', '\'', ']']).len();
        if precedes_secret(word)
            && rest.starts_with(' ')
            && !self.from(after_blanks(at)).starts_with('=')
        {
            return self.value(after_blanks(at));
        }
        let sign = after_blanks(at + closers);
        let start = match self.from(sign).as_bytes() {
            [b'=', b'=', ..] | [b':', b':', ..] => return None,
            // To a shell, what follows `NAME= ` is a command.
            [b'=', ..]
                if sign == at && self.get(at..after_blanks(at + 1)).contains([' ', '\t']) =>
            {
                return None;
            }
            // As Go, PHP and Ruby write it.
            [b':', b'=', b' ', ..] | [b'=', b'>', b' ', b'\'' | b'"', ..] => after_blanks(sign + 2),
            [b'=' | b':', ..] => after_blanks(sign + 1),
            [next, ..]
                if word.starts_with('-')
                    && (word.starts_with("--") || names_secret(word))
                    && sign > at
                    && closers == 0
                    && *next != b'-' =>
            {
                sign
            }
            _ => return None,
        };
        let is_query_key = matches!(word, "key" | "sig" | "X-Amz-Signature")
            && self.get(0..at - word.len()).ends_with(['?', '&']);
        if !(is_query_key || is_secret_name(word) || stores_secret(program, word)) {
            return None;
        }
        let value = self.quoted_setting(at - word.len(), start).or_else(|| self.value(start))?;
        if is_ordinary(word, self.get(at..value.start), self.get(value.clone())) {
            return None;
        }
        let scheme = self.get(value.clone()).to_ascii_lowercase();
        if matches!(scheme.as_str(), "bearer" | "basic" | "token" | "bot")
            && self.from(value.end).starts_with(' ')
        {
            return self.value(after_blanks(value.end));
        }
        let name = word.to_ascii_lowercase();
        // Any other first word may be a scheme or the secret itself, so both words go.
        if name.ends_with("authorization")
            && self.from(sign).starts_with(": ")
            && self.from(value.end).starts_with(' ')
            && let Some(next) = self.value(value.end + 1).filter(|it| it.start == value.end + 1)
        {
            return Some(value.start..next.end);
        }
        Some(if name.ends_with("cookie") { self.more_cookies(value) } else { value })
    }

    /// Whether `word`, which ends at `at`, is the end of `WITH PASSWORD` or `IDENTIFIED BY`.
    fn is_sql_password(&self, word: &str, at: usize) -> bool {
        let ends =
            |words: &str| self.get(at.saturating_sub(words.len())..at).eq_ignore_ascii_case(words);
        word == "PASSWORD"
            || ["with password", "encrypted password", "identified by"].into_iter().any(ends)
    }

    /// The value in `-e 'NAME=a b'`, where the quotes are around the name too.
    fn quoted_setting(&self, name: usize, value: usize) -> Option<Range<usize>> {
        let quote = self.get(name.checked_sub(1)?..name);
        let flag = self.get(0..name - 1).strip_suffix(' ')?;
        let is_setting =
            matches!(quote, "'" | "\"") && SETTING_FLAGS.iter().any(|it| flag.ends_with(it));
        is_setting
            .then(|| self.quoted(value, quote))?
            .filter(|span| !span.is_empty() && !self.from(value).starts_with('$'))
    }

    fn more_cookies(&self, mut span: Range<usize>) -> Range<usize> {
        while self.from(span.end).starts_with(';') {
            let next = self.run(self.run(span.end + 1, |c| c == ' ').end, is_value_char);
            // To a shell, this is an assignment.
            if !self
                .get(next.clone())
                .split_once('=')
                .is_some_and(|(name, _)| name.chars().all(is_word_char))
            {
                break;
            }
            span.end = next.end;
        }
        span
    }

    /// The password in what follows `scheme://`.
    fn url_password(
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
    fn quoted(&self, start: usize, quote: &str) -> Option<Range<usize>> {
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
    fn is_inert(&self, value: &str) -> bool {
        value.split([' ', ';', '&', '|', '(', '`']).skip(1).all(|piece| {
            let mut words = piece.split(|c| !is_word_char(c));
            !words.any(|word| self.runs(word))
        })
    }
}
