//! A pattern of any kind, and the effects that it is matched against.

use std::sync::Arc;

use super::exec_pattern::{Command, ExecPattern};
use super::file_pattern::{FilePattern, FileSubject, Segments};
use super::glob::{Glob, expand_braces};
use super::{Match, Places, Reading, nearest};
use crate::{Access, Action, Effect, NetEffect, limits};

const KINDS: [&str; 7] = ["read", "write", "create", "delete", "exec", "net", "call"];

/// One spelling of a pattern: braces, `~` and links are already expanded.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: Arc<str>,
    target: Target,
}

#[derive(Clone, Debug)]
enum Target {
    File(FilePattern),
    Exec(ExecPattern),
    Net(NetPattern),
    Call(Glob),
}

#[derive(Clone, Debug)]
struct NetPattern {
    /// Empty for any host.
    host: String,
    /// It names the hosts below `host`, not `host` itself.
    below: bool,
    port: Option<u16>,
    path: Option<Segments>,
}

/// One form of an effect, ready to be matched. A path through a link has two.
pub(super) enum Subject<'a> {
    File(FileSubject<'a>),
    Exec(Command<'a>),
    Net(&'a NetEffect),
    Call(&'a str),
}

impl Pattern {
    /// Every spelling that `text` stands for. The error completes "this pattern is wrong: …".
    pub fn parse(text: &str, places: &Places) -> Result<Vec<Self>, String> {
        if text.len() > limits::PATTERN_BYTES {
            return Err(format!("it is longer than {} bytes", limits::PATTERN_BYTES));
        }
        let (kind, target) =
            text.split_once(':').ok_or("a pattern is `kind:target`, as in `exec:git push`")?;
        let mut targets = vec![];
        for target in expand_braces(target)? {
            let files = |access| {
                FilePattern::parse(access, &target, places)
                    .map(|all| all.into_iter().map(Target::File))
            };
            match kind {
                "read" => targets.extend(files(Access::Read)?),
                "write" => targets.extend(files(Access::Write)?),
                "create" => targets.extend(files(Access::Create)?),
                "delete" => targets.extend(files(Access::Delete)?),
                "exec" => targets.push(Target::Exec(ExecPattern::parse(&target)?)),
                "net" => targets.push(Target::Net(NetPattern::parse(&target)?)),
                "call" if target.is_empty() => {
                    return Err("it names no tool; `call:*` is any".into());
                }
                "call" => targets.push(Target::Call(Glob::parse(&target)?)),
                _ => {
                    return Err(format!(
                        "`{kind}` is not a kind of effect; {}",
                        nearest(kind, &KINDS)
                    ));
                }
            }
        }
        let text: Arc<str> = text.into();
        Ok(targets.into_iter().map(|target| Self { text: text.clone(), target }).collect())
    }

    /// As the policy has it.
    pub fn text(&self) -> &Arc<str> {
        &self.text
    }

    pub fn as_file(&self) -> Option<&FilePattern> {
        match &self.target {
            Target::File(file) => Some(file),
            _ => None,
        }
    }

    /// Whether it covers this effect of the action as an `allow` would have to.
    pub fn covers(&self, effect: &Effect, action: &Action) -> bool {
        let subjects = Subject::of(effect, action);
        subjects.first().is_some_and(|subject| self.matches(subject, Reading::All) == Match::Yes)
    }

    pub(super) fn matches(&self, subject: &Subject, reading: Reading) -> Match {
        match (&self.target, subject) {
            (Target::File(pattern), Subject::File(file)) => pattern.matches(file, reading).into(),
            (Target::Exec(pattern), Subject::Exec(command)) => pattern.matches(command, reading),
            (Target::Net(pattern), Subject::Net(net)) => pattern.matches(net, reading),
            (Target::Call(glob), Subject::Call(tool)) => glob.matches(tool).into(),
            _ => Match::No,
        }
    }

    /// Where the index files it: every subject that it can match has keys that start with these.
    pub(super) fn keys(&self) -> Vec<&str> {
        let (root, rest): (_, Vec<&str>) = match &self.target {
            Target::File(file) => {
                (if file.is_relative() { "." } else { "/" }, file.literal_segments().collect())
            }
            Target::Exec(exec) => ("exec", exec.program.literal().into_iter().collect()),
            Target::Net(net) => ("net", net.host.rsplit_terminator('.').collect()),
            Target::Call(glob) => ("call", glob.literal().into_iter().collect()),
        };
        [root].into_iter().chain(rest).collect()
    }

    /// It matches a subject only if each of these matches one of the [`Subject::words`].
    pub(super) fn globs(&self) -> Vec<&Glob> {
        match &self.target {
            Target::File(file) => file.segments().iter().flatten().collect(),
            Target::Exec(exec) => exec.positionals.iter().chain([&exec.program]).collect(),
            Target::Net(net) => net.path.iter().flat_map(|path| &path.0).flatten().collect(),
            Target::Call(glob) => vec![glob],
        }
    }
}

impl NetPattern {
    fn parse(text: &str) -> Result<Self, &'static str> {
        const FORM: &str =
            "write `host[:port][/path]` with no scheme, in ASCII; `*.` may start the host";
        let (host, port, path) = NetEffect::split(text).ok_or(FORM)?;
        let (host, below) = match host.strip_prefix("*.") {
            None if host == "*" => (String::new(), true),
            Some(parent) => (NetEffect::normal_host(parent).ok_or(FORM)?, true),
            None => (NetEffect::normal_host(host).ok_or(FORM)?, false),
        };
        let path = path
            .map(|path| path.trim_start_matches('/'))
            .filter(|path| !matches!(*path, "" | "**"));
        Ok(Self {
            host,
            below,
            port,
            path: path.map(Segments::parse).transpose()?.map(Segments::or_below),
        })
    }

    fn matches(&self, net: &NetEffect, reading: Reading) -> Match {
        let host = match net.host().strip_suffix(&self.host) {
            Some(rest) if self.below => self.host.is_empty() || rest.ends_with('.'),
            rest => rest == Some(""),
        };
        let port = match (self.port, net.port()) {
            (None, _) => true,
            (Some(named), Some(port)) => named == port,
            (Some(named), None) => reading == Reading::Any && matches!(named, 80 | 443),
        };
        match (&self.path, net.path()) {
            _ if !(host && port) => Match::No,
            (None, _) => Match::Yes,
            (Some(segments), Some(path)) => {
                segments.matches(&path.segments().collect::<Vec<_>>()).into()
            }
            (Some(_), None) => Match::unknown(reading),
        }
    }
}

impl<'a> Subject<'a> {
    /// The resolved form comes first. No pattern matches an opaque or protected effect.
    pub(super) fn of(effect: &'a Effect, action: &Action) -> Vec<Self> {
        if let Some((access, file)) = effect.as_file() {
            let paths = [&file.path].into_iter().chain(&file.written);
            return paths
                .map(|path| Self::File(FileSubject::new(access, path, file.tree, action)))
                .collect();
        }
        match effect {
            Effect::Exec(words) => vec![Self::Exec(Command::new(words))],
            Effect::Net(net) => vec![Self::Net(net)],
            Effect::Call(tool) => vec![Self::Call(tool)],
            _ => vec![],
        }
    }

    /// `None` if it stands for more than it spells out, as a whole folder does.
    pub(super) fn words(&self) -> Option<Vec<&str>> {
        match self {
            Self::File(file) if file.tree => None,
            // A worktree's common directory is `./.git`, whatever its own name.
            Self::File(file) => Some(
                file.absolute
                    .iter()
                    .chain(file.relative.iter().flatten().take(1))
                    .copied()
                    .collect(),
            ),
            Self::Exec(command) => command.words(),
            Self::Net(net) => Some(net.path()?.segments().collect()),
            Self::Call(tool) => Some(vec![tool]),
        }
    }
}
