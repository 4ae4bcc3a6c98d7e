//! Finds the secret in a URL, also where nobody has escaped it.

use std::ops::Range;

use super::scanner::is_word_char;
use super::tokens::token;

/// A login is not looked for beyond this, so that the time grows with the text alone.
const LONGEST_LOGIN: usize = 8192;

/// The hosts that take a secret in the path, each with how that starts and the folders between.
const SECRET_PATHS: &[(&str, &str, usize)] = &[
    ("hooks.slack.com", "/services/", 2),
    ("discord.com", "/api/webhooks/", 1),
    ("api.telegram.org", "/bot", 0),
];

/// The secret in the path of a webhook, in what follows `scheme://`.
pub(super) fn in_path(rest: &str) -> Option<Range<usize>> {
    let mut path = SECRET_PATHS.iter().find_map(|(host, start, folders)| {
        let path = rest.strip_prefix(host)?.trim_start_matches(":443").strip_prefix(start)?;
        (0..*folders).try_fold(path, |it, _| it.trim_start_matches(is_word_char).strip_prefix('/'))
    })?;
    let start = rest.len() - path.len();
    path = path.trim_start_matches(|c| is_word_char(c) || c == ':');
    Some(start..rest.len() - path.len()).filter(|span| span.len() >= 16)
}

/// In `user:password@host`, which follows `scheme://`, the password; or the user, if that is all
/// there is. Unless the URL is surely one word, the password stops where a command could start.
pub(super) fn password(scheme: &str, rest: &str, is_one_word: bool) -> Option<Range<usize>> {
    let login = login(scheme, rest)?;
    let start = match login.split_once(':') {
        Some((user, password)) if token(user, 0).is_none() && !password.is_empty() => {
            user.len() + 1
        }
        None if login.len() < 16 => return None,
        _ => 0,
    };
    let password = login.get(start..)?;
    let length = if is_one_word { password.len() } else { before_command(password) };
    Some(start..start + length).filter(|span| !span.is_empty())
}

fn login<'a>(scheme: &str, rest: &'a str) -> Option<&'a str> {
    let rest = rest.get(..rest.floor_char_boundary(LONGEST_LOGIN))?;
    let mut ends = rest.match_indices(|c: char| c.is_whitespace() || "<>`'\"\\:".contains(c));
    let end = ends.find(|(at, end)| {
        *end != ":" || rest.get(*at..).is_some_and(|next| next.starts_with("://"))
    });
    let url = rest.get(..end.map_or(rest.len(), |(at, _)| at))?;
    let first = url.find('@')?;
    let (before, after) = url.split_at(first);
    let (user, password) = before.split_once(':').unwrap_or((before, ""));
    if user.contains(['/', '?', ';', '|', '(', ')']) || user.starts_with('[') {
        return None;
    }
    // In `host:8080/@name` the `@` is the path's.
    let is_port = |port: &str| match port {
        "" => scheme.starts_with("http"),
        _ => port.starts_with(['$', '{']) || port.bytes().all(|it| it.is_ascii_digit()),
    };
    if password.split_once(['/', '?', ';', '|', ')']).is_some_and(|(port, after)| {
        is_port(port) && (!port.is_empty() || password.len() == after.len() + 1)
    }) {
        return None;
    }
    let more = after.split(['/', '?', ';', '|', '(', ')']).next()?.rfind('@')?;
    url.get(..first + more)
}

/// After one operator, the rest could only be part of a program's name that has `@host` in it.
/// With any more syntax, it could be a whole command.
fn before_command(password: &str) -> usize {
    let is_operator = |c| matches!(c, ';' | '&' | '|');
    let operator = password.find(is_operator).filter(|at| {
        let rest = password.get(at + 1..).unwrap_or_default();
        rest.contains(|c| is_operator(c) || ")$[{".contains(c))
    });
    operator.into_iter().chain(password.find("$(")).min().unwrap_or(password.len())
}
