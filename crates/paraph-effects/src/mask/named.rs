//! Finds the secret that follows a name or a flag.

use std::ops::Range;

use super::flags::{
    SETTING_FLAGS, cookie_flag, joined_flag, joins_password, login_flag, names_secret,
    precedes_secret, stores_secret,
};
use super::is_secret_name;
use super::scanner::{LONGEST_PATH, Scanner, is_value_char, is_word_char};

impl Scanner<'_> {
    /// The value that follows `word`, which ends at `at`, if the word says that it is a secret.
    pub(super) fn after_name(&self, word: &str, at: usize, program: &str) -> Option<Range<usize>> {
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
