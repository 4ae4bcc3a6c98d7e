//! Finds the secrets in a text, in one pass and with no pattern to compile first.
//!
//! A span never takes in what a shell would run: it stops at an operator or a substitution.

use std::ops::Range;

use paraph_core::MASK_PREFIX;

use super::is_secret_name;

/// How issuers start their tokens, each with the fewest characters that follow.
const TOKEN_SHAPES: &[(&str, usize)] = &[
    ("ghp_", 20),
    ("gho_", 20),
    ("ghu_", 20),
    ("ghs_", 20),
    ("ghr_", 20),
    ("github_pat_", 20),
    ("glpat-", 16),
    ("sk-", 20),
    ("sk_live_", 10),
    ("sk_test_", 10),
    ("rk_live_", 10),
    ("whsec_", 16),
    ("xoxb-", 10),
    ("xoxp-", 10),
    ("xoxa-", 10),
    ("xoxs-", 10),
    ("xapp-", 10),
    ("AKIA", 16),
    ("ASIA", 16),
    ("AIza", 30),
    ("ya29.", 20),
    ("GOCSPX-", 20),
    ("npm_", 30),
    ("pypi-", 40),
    ("hf_", 30),
    ("gsk_", 30),
    ("xai-", 40),
    ("dop_v1_", 40),
    ("shpat_", 30),
    ("SG.", 40),
    ("hvs.", 20),
    ("lin_api_", 30),
    ("AGE-SECRET-KEY-", 40),
    ("eyJ", 30),
];

/// The flags and programs that take `NAME=value` as one word.
pub(super) const SETTING_FLAGS: &[&str] = &["-e", "--env", "--build-arg", "--set", "-var"];
pub(super) const SETTERS: &[&str] = &["env", "sudo", "make", "cross-env", "heroku", "fly"];

/// A quoted value longer than this is taken for text between two other quotes.
const LONGEST_QUOTED: usize = 8192;

/// Where the secrets are, in order and apart. `programs` are those that the action runs.
pub(super) fn secrets(text: &str, programs: &[&str]) -> Vec<Range<usize>> {
    let scanner = Scanner { text, programs };
    let (mut spans, mut at, mut in_key) = (vec![], 0, false);
    // The program, if any, that takes a password in a way of its own.
    let (mut program, mut quote) = ("", None);
    while let Some(start) = scanner.find(at, |c| is_word_char(c) || c == '[') {
        let end = scanner.run(start, is_word_char).end.max(start + 1);
        let word = scanner.get(start..end);
        if !program.is_empty() && scanner.ends_command(at..start, &mut quote) {
            program = "";
        }
        // The `login` of `curl example.org/login` is no program.
        if password_flag(word).is_some()
            && (program != "curl" || scanner.get(at..start).contains(['(', '`']))
        {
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
    if programs.is_empty() || programs.contains(&"ssh") {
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

/// The token that a word is, or that follows its first `skip` bytes or a flag's letter.
pub(super) fn token(word: &str, skip: usize) -> Option<Range<usize>> {
    let start = if word.starts_with('-') { 2 } else { skip };
    let token = word.get(start..).filter(|token| token.len() >= 15)?.trim_end_matches('.');
    let (shape, least) = TOKEN_SHAPES.iter().find(|(shape, _)| token.starts_with(shape))?;
    // Only these have dots in them. For the rest, a dot starts a file's extension.
    let token = if shape.ends_with(['.', 'J']) { token } else { token.split('.').next()? };
    let body = token.get(shape.len()..).filter(|body| body.len() >= *least)?;
    // A name such as `sk-learn-notes-from-2027` is made of short words.
    let is_random = body.split(['-', '_', '.']).any(|run| run.len() >= 12.min(*least));
    is_random.then_some(start..start + token.len())
}

/// The flag by which a program takes a password, where its name does not say so.
pub(super) fn password_flag(program: &str) -> Option<&'static str> {
    match program {
        "mysql" | "mysqldump" | "mysqladmin" | "mariadb" | "sshpass" | "login" | "mongosh" => {
            Some("-p")
        }
        "redis-cli" => Some("-a"),
        "curl" => Some("-u"),
        "secret" => Some("-b"),
        _ => None,
    }
}

/// For MySQL, a word after `-p` and a gap is the database.
pub(super) fn joins_password(program: &str) -> bool {
    program.starts_with("mysql") || program == "mariadb"
}

/// The length of the flag that `word` starts with, if curl takes `user:password` by it.
pub(super) fn login_flag(word: &str) -> Option<usize> {
    let name = word.split('=').next()?;
    if matches!(name, "--user" | "--proxy-user") {
        return Some(name.len());
    }
    // Flags with no value may share its word, as in `-su`.
    let rest = word.strip_prefix('-')?.trim_start_matches(|c| "fgiIkLNOsSv".contains(c));
    rest.starts_with(['u', 'U']).then(|| word.len() - rest.len() + 1)
}

/// `gh secret set`, `az keyvault secret set` and `kubectl create secret` take it by a plain name.
pub(super) fn stores_secret(program: &str, flag: &str) -> bool {
    program == "secret" && matches!(flag, "--body" | "--value" | "--from-literal")
}

/// `aws configure set` and `npm config set` take a name and then its value.
pub(super) fn precedes_secret(word: &str) -> bool {
    (word.starts_with("aws_") && is_secret_name(word)) || word.ends_with("_authToken")
}

pub(super) fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-.".contains(c)
}

/// What can stand in an unquoted value without being syntax to a shell.
fn is_value_char(c: char) -> bool {
    !c.is_whitespace() && !";&|<>()`'\"\\".contains(c)
}

struct Scanner<'a> {
    text: &'a str,
    programs: &'a [&'a str],
}

impl<'a> Scanner<'a> {
    fn get(&self, span: Range<usize>) -> &'a str {
        self.text.get(span).unwrap_or_default()
    }

    fn from(&self, at: usize) -> &'a str {
        self.get(at..self.text.len())
    }

    fn find(&self, at: usize, wanted: impl Fn(char) -> bool) -> Option<usize> {
        Some(at + self.from(at).find(wanted)?)
    }

    fn run(&self, at: usize, wanted: impl Fn(char) -> bool) -> Range<usize> {
        at..self.find(at, |c| !wanted(c)).unwrap_or(self.text.len())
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
            let follows_flag = self.get(flag.clone()).starts_with("--")
                && is_name(self.get(flag.clone()))
                && self.get(flag.end..word.start).chars().all(|c| c == ' ');
            let named = self.get(word.clone()).split_once('=').filter(|(name, _)| is_name(name));
            let start = named
                .map(|(name, _)| word.start + name.len() + 1)
                .or(follows_flag.then_some(word.start))?;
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
        (text.len() >= 16 && !self.programs.iter().any(|it| text.ends_with(&format!("/{it}")))
            || text.ends_with('='))
        .then_some(line)
    }

    /// The value that follows `word`, which ends at `at`, if the word says that it is a secret.
    fn after_name(&self, word: &str, at: usize, program: &str) -> Option<Range<usize>> {
        let rest = self.from(at);
        if rest.starts_with("://") {
            return self.url_password(at + 3);
        }
        let after_blanks = |at| self.run(at, |c| c == ' ' || c == '\t').end;
        if let Some(length) = login_flag(word).filter(|_| program == "curl") {
            let start = after_blanks(at - word.len() + length);
            let login = self.value(start + usize::from(self.from(start).starts_with('=')))?;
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
        if password_flag(program).is_some_and(|flag| word.starts_with(flag)) {
            let has_gap = word.len() == 2 && !joins_password(program);
            return self.value(if has_gap { after_blanks(at) } else { at - word.len() + 2 });
        }
        if rest.starts_with(" '") && self.is_sql_password(word, at) {
            return self.value(at + 1);
        }
        if word == "Bearer" && rest.starts_with(' ') {
            return self.value(after_blanks(at)).filter(|span| span.len() >= 12);
        }
        let closed = rest.get(..3).unwrap_or(rest).trim_start_matches(['\\', '"', '\'', ']']);
        if precedes_secret(word)
            && rest.starts_with(' ')
            && !self.from(after_blanks(at)).starts_with('=')
        {
            return self.value(after_blanks(at));
        }
        let sign = after_blanks(at + rest.get(..3).unwrap_or(rest).len() - closed.len());
        let start = match self.from(sign).as_bytes() {
            [b'=', b'=', ..] | [b':', b':', ..] => return None,
            // To a shell, what follows `NAME= ` is a command.
            [b'=', b' ' | b'\t', ..] if sign == at => return None,
            // As Go, PHP and Ruby write it.
            [b':', b'=', b' ', ..] | [b'=', b'>', b' ', b'\'' | b'"', ..] => after_blanks(sign + 2),
            [b'=' | b':', ..] => after_blanks(sign + 1),
            [next, ..]
                if word.starts_with("--")
                    && sign > at
                    && closed.len() == rest.len().min(3)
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
        while self.from(span.end).starts_with("; ") {
            let next = self.run(span.end + 2, is_value_char);
            if !self.get(next.clone()).contains('=') {
                break;
            }
            span.end = next.end;
        }
        span
    }

    /// In `scheme://user:password@host`, the password; or the user, if that is all there is.
    fn url_password(&self, at: usize) -> Option<Range<usize>> {
        let authority = self.run(at, |c| (is_value_char(c) || c == '&') && c != '/' && c != '?');
        let (login, _) = self.get(authority).rsplit_once('@')?;
        let span = match login.split_once(':') {
            Some((user, password)) if token(user, 0).is_none() && !password.is_empty() => {
                at + user.len() + 1..at + login.len()
            }
            None if login.len() < 16 => return None,
            _ => at..at + login.len(),
        };
        Some(span).filter(|span| self.is_inert(self.get(span.clone())))
    }

    /// A quoted or bare value. A reference to a variable is no secret.
    fn value(&self, at: usize) -> Option<Range<usize>> {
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
        let is_program = self.programs.contains(&value.rsplit('/').next().unwrap_or(value));
        (!is_setting && !is_program).then_some(span)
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
            || (value.contains([' ', ';', '|']) && self.programs.contains(&"ssh"))
            || (quote != "'" && (value.contains("$(") || value.contains('`')));
        (!is_code && self.is_inert(value)).then_some(start..start + length)
    }

    /// Whether no program that the action runs stands after a gap or an operator in it.
    fn is_inert(&self, value: &str) -> bool {
        value.split([' ', ';', '&', '|', '(', '`']).skip(1).all(|piece| {
            let mut words = piece.split(|c| !is_word_char(c));
            !words.any(|word| self.programs.contains(&word))
        })
    }
}
