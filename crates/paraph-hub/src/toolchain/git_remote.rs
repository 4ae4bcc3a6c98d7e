//! Where a git remote is, and how the user proves who they are to it.

use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use paraph_core::NetEffect;
use paraph_effects::Context;
use url::Url;

use super::git_config::{output_of, outside};
use crate::sandbox::TUNNEL;

/// The credential reaches git in a variable, which no other process can read.
const HELPER: &str = r#"!f() { test "$1" = get && printf '%s\n' "$PARAPH_GIT_CREDENTIAL"; }; f"#;

pub(super) struct Remote {
    pub url: String,
    pub host: NetEffect,
    login: Login,
}

enum Login {
    Http(Url),
    Ssh { user: String },
}

/// What git is given to log in with.
#[derive(Default)]
pub(super) struct Credentials {
    pub env: Vec<(String, String)>,
    pub config: Vec<(String, String)>,
    /// The ssh-agent's.
    pub socket: Option<String>,
}

impl Remote {
    /// `None` for a path, or a protocol that has no credentials.
    pub fn parse(context: &Context, url: &str) -> Option<Self> {
        let (host, login) = if url.starts_with("https://") || url.starts_with("http://") {
            let parsed = Url::parse(url).ok()?;
            let host = format!("{}:{}", parsed.host_str()?, parsed.port_or_known_default()?);
            (host, Login::Http(parsed))
        } else {
            // The user's ssh settings may give the name another host, port and user.
            let settings =
                output_of(outside(context, "ssh").args(["-G", "--", &ssh_target(url)?]))?;
            let get = |key| settings.lines().find_map(|line| line.strip_prefix(key));
            let user = get("user ").filter(|user| is_plain(user))?.to_owned();
            let (host, port) = (get("hostname ")?, get("port ")?);
            let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
            (format!("{host}:{port}"), Login::Ssh { user })
        };
        Some(Self { url: url.to_owned(), host: host.parse().ok()?, login })
    }

    /// `folder` is private to this run, and git can read it.
    pub fn credentials(&self, context: &Context, folder: &Path) -> Credentials {
        match &self.login {
            Login::Http(url) => Credentials {
                env: vec![("PARAPH_GIT_CREDENTIAL".into(), fill(context, url).unwrap_or_default())],
                config: vec![(
                    format!("credential.{}.helper", url.origin().ascii_serialization()),
                    HELPER.into(),
                )],
                socket: None,
            },
            Login::Ssh { user } => {
                let known_hosts = folder.join("known_hosts");
                if let Some(user_home) = &context.user_home {
                    let _ = std::fs::copy(format!("{user_home}/.ssh/known_hosts"), &known_hosts);
                }
                let options = [
                    "BatchMode=yes".to_owned(),
                    format!("HostName={}", self.host.host().trim_matches(['[', ']'])),
                    format!("Port={}", self.host.port().unwrap_or(22)),
                    format!("User={user}"),
                    format!("UserKnownHostsFile={}", known_hosts.display()),
                    format!("ProxyCommand={TUNNEL} \"{}\"", self.host),
                ];
                let command = format!("ssh -F /dev/null -o '{}'", options.join("' -o '"));
                let socket =
                    context.env.get("SSH_AUTH_SOCK").and_then(|it| context.within(it).ok());
                let socket = socket.map(|there| there.cwd.to_string());
                let mut env = vec![("GIT_SSH_COMMAND".into(), command)];
                env.extend(socket.clone().map(|socket| ("SSH_AUTH_SOCK".into(), socket)));
                Credentials { env, config: vec![], socket }
            }
        }
    }
}

/// Asks the user's own credential helpers, about the host as it was put to the kernel.
fn fill(context: &Context, url: &Url) -> Option<String> {
    let mut git = outside(context, "git");
    let mut git = git
        .args(["credential", "fill"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .ok()?;
    let asked = writeln!(git.stdin.take()?, "url={url}\n");
    let answer =
        String::from_utf8(git.wait_with_output().ok()?.stdout).ok().filter(|_| asked.is_ok())?;
    let is_login = |line: &&str| line.starts_with("username=") || line.starts_with("password=");
    Some(answer.lines().filter(is_login).collect::<Vec<_>>().join("\n"))
}

/// `ssh://[user@]host[:port]`, from that form or from `[user@]host:path`.
fn ssh_target(url: &str) -> Option<String> {
    let authority = match url.split_once("://") {
        Some(("ssh", rest)) => rest.split('/').next()?,
        Some(_) => return None,
        None => url.split_once(':').filter(|(_, path)| !path.starts_with(':'))?.0,
    };
    authority.split(['@', ':']).all(is_plain).then(|| format!("ssh://{authority}"))
}

/// Safe as one word of a shell command.
fn is_plain(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphanumeric())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_ssh_addresses_are_taken() {
        assert_eq!(ssh_target("git@example.org:a/b.git").unwrap(), "ssh://git@example.org");
        assert_eq!(ssh_target("ssh://me@host:2222/a").unwrap(), "ssh://me@host:2222");
        for url in ["../bare.git", "./a:b", "ext::sh -c x", "-oProxyCommand=x:y", "ssh://a b/c"] {
            assert_eq!(ssh_target(url), None, "{url}");
        }
    }
}
