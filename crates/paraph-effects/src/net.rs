//! Turns URLs and host names into `net` effects.

use paraph_core::{Effect, Invalid, NetEffect};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::FileUse;
use crate::findings::Findings;

/// The schemes that mark a word as a URL even where no URL is expected, with their usual ports.
const SCHEMES: &[(&str, u16)] = &[
    ("http", 80),
    ("https", 443),
    ("ws", 80),
    ("wss", 443),
    ("ftp", 21),
    ("ftps", 990),
    ("sftp", 22),
    ("ssh", 22),
    ("git", 9418),
    ("rsync", 873),
    ("postgres", 5432),
    ("postgresql", 5432),
    ("mysql", 3306),
    ("redis", 6379),
    ("rediss", 6379),
    ("mongodb", 27017),
    ("mongodb+srv", 27017),
    ("amqp", 5672),
    ("tcp", 0),
    ("file", 0),
];

/// The web addresses in free text, such as a prompt.
pub fn urls_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "<>\"`".contains(c)).flat_map(|word| {
        let lower = word.to_ascii_lowercase();
        let starts = ["http://", "https://"].map(|scheme| lower.find(scheme));
        let url = word.get(starts.into_iter().flatten().min()?..)?;
        Some(url.trim_end_matches(['.', ',', ';', ':', '!', '?', ')', '\'']))
    })
}

/// The URL that a word is, if it is one. `git+https://…` and `pkg@https://…` count.
pub(crate) fn as_url(word: &str) -> Option<&str> {
    let (before, _) = word.split_once("://").filter(|_| !word.contains(char::is_whitespace))?;
    let whole = before.rsplit('@').next()?;
    let scheme = whole.strip_prefix("git+").unwrap_or(whole);
    SCHEMES.iter().find(|(known, _)| scheme.eq_ignore_ascii_case(known))?;
    word.get(before.len() - scheme.len()..)
}

/// The host of `user@host:path`, as git, scp and rsync write a remote file.
pub(crate) fn remote_host(word: &str) -> Option<&str> {
    let (login, _) = word.split_once(':').filter(|(login, _)| !login.contains('/'))?;
    login.rsplit('@').next().filter(|host| !host.is_empty())
}

/// `host[:port][/path]`. The port and path stay open unless they are written.
pub(crate) fn typed(text: &str) -> Result<NetEffect, Invalid> {
    let text = text.split(['?', '#']).next().unwrap_or_default();
    percent_decode_str(text).decode_utf8_lossy().parse()
}

pub(crate) fn host(found: &mut Findings, host: &str) {
    match host.parse() {
        Ok(net) => found.add(Effect::Net(net)),
        Err(_) => found.opaque(format!("a connection to {host}")),
    }
}

pub(crate) fn reach(found: &mut Findings, text: &str) {
    match parse(text) {
        Some(url) if url.scheme() == "file" => {
            let path = percent_decode_str(url.path()).decode_utf8_lossy();
            found.file(FileUse::Read, None, &path);
        }
        // `postgres:///app` names the local socket.
        Some(url) if url.host_str().is_none() => host(found, "localhost"),
        url => match url.and_then(|url| effect(&url, true)) {
            Some(net) => found.add(Effect::Net(net)),
            None => found.opaque(format!("a connection to {text}")),
        },
    }
}

/// For a URL of which only `start` is known: its host, if that much is settled.
pub(crate) fn reach_from(start: &str) -> Option<Effect> {
    let after_scheme = start.split_once("://").map_or(start, |(_, rest)| rest);
    let url = parse(start).filter(|_| after_scheme.contains(['/', '?']))?;
    effect(&url, after_scheme.contains('?')).map(Effect::Net)
}

fn parse(text: &str) -> Option<Url> {
    let is_scheme = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
    let (scheme, rest) =
        text.split_once("://").filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("http", text));
    // Browsers end the host at a backslash and curl does not; curl also expands braces.
    let authority = rest.split(['/', '?', '#']).next()?;
    // In `db://user:/word@host`, what reads as a path is more likely a password.
    let is_login = authority.ends_with(':') && rest.contains('@') && !scheme.starts_with("http");
    let is_clear = !authority.contains(['\\', '{']) && !is_login;
    Url::parse(&format!("{scheme}://{rest}")).ok().filter(|_| is_clear)
}

fn effect(url: &Url, with_path: bool) -> Option<NetEffect> {
    let usual = SCHEMES.iter().find(|(scheme, port)| *scheme == url.scheme() && *port != 0);
    let port = url.port().or(usual.map(|(_, port)| *port));
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    let path = percent_decode_str(if with_path { url.path() } else { "" }).decode_utf8_lossy();
    format!("{}{port}{path}", url.host_str()?).parse().ok()
}
