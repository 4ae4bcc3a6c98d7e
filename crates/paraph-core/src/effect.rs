//! Effects: what an action would do to the world, as a gate has worked it out.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{AbsPath, Invalid, serde_as_text};

/// One `kind:target`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Read(FileEffect),
    Write(FileEffect),
    Create(FileEffect),
    Delete(FileEffect),
    /// A program and its arguments.
    Exec(Vec<Word>),
    Net(NetEffect),
    /// `server/tool`.
    Call(String),
    /// Something the gate could not work out. It is at least held.
    Opaque(String),
    /// A reach for paraph itself: its home, its hooks or an owner's command. It is always denied.
    Protected(String),
}

/// The kinds of effect that name a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Access {
    Read,
    /// Includes the narrower `Create` and `Delete`.
    Write,
    Create,
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileEffect {
    /// With every link resolved.
    pub path: AbsPath,
    /// The path as the agent wrote it, where a link makes that differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<AbsPath>,
    /// The effect reaches all that the folder holds, as removing or moving it does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tree: bool,
}

/// One word of a command.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub enum Word {
    Known(String),
    /// Only the shell will know, such as `$verb`: it may become any number of words.
    Unknown {
        unknown: String,
    },
}

/// `host[:port][/path]`, with the host in lower case and an IPv6 address in brackets.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NetEffect {
    host: String,
    port: Option<u16>,
    path: Option<AbsPath>,
}

impl Effect {
    pub fn file(access: Access, file: FileEffect) -> Self {
        match access {
            Access::Read => Self::Read(file),
            Access::Write => Self::Write(file),
            Access::Create => Self::Create(file),
            Access::Delete => Self::Delete(file),
        }
    }

    pub fn exec(words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::Exec(words.into_iter().map(|word| Word::Known(word.into())).collect())
    }

    pub fn as_file(&self) -> Option<(Access, &FileEffect)> {
        match self {
            Self::Read(file) => Some((Access::Read, file)),
            Self::Write(file) => Some((Access::Write, file)),
            Self::Create(file) => Some((Access::Create, file)),
            Self::Delete(file) => Some((Access::Delete, file)),
            _ => None,
        }
    }

    /// What the effect costs. An action pays for its dearest one.
    pub fn energy(&self) -> u64 {
        match self {
            Self::Read(_) => 1,
            Self::Create(_) => 10,
            Self::Write(_) | Self::Delete(_) => 15,
            _ => 25,
        }
    }
}

/// The text is the agent's: print it through [`Printable`](crate::Printable).
impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Read(file) => write!(f, "read:{file}"),
            Self::Write(file) => write!(f, "write:{file}"),
            Self::Create(file) => write!(f, "create:{file}"),
            Self::Delete(file) => write!(f, "delete:{file}"),
            Self::Exec(words) => {
                f.write_str("exec:")?;
                let mut gap = "";
                words
                    .iter()
                    .try_for_each(|word| write!(f, "{}{word}", std::mem::replace(&mut gap, " ")))
            }
            Self::Net(net) => write!(f, "net:{net}"),
            Self::Call(tool) => write!(f, "call:{tool}"),
            Self::Opaque(what) => write!(f, "opaque:{what}"),
            Self::Protected(what) => write!(f, "protected:{what}"),
        }
    }
}

impl From<AbsPath> for FileEffect {
    fn from(path: AbsPath) -> Self {
        Self { path, written: None, tree: false }
    }
}

impl fmt::Display for FileEffect {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.path.fmt(f)?;
        if self.tree {
            f.write_str(" (and all in it)")?;
        }
        self.written.iter().try_for_each(|written| write!(f, " (written as {written})"))
    }
}

/// Quoted as a shell needs it, so that a reader sees where each word ends.
impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_plain = |c: char| c.is_alphanumeric() || "_-+=.,:/@%~^".contains(c);
        match self {
            Self::Known(text) if !text.is_empty() && text.chars().all(is_plain) => {
                f.write_str(text)
            }
            Self::Known(text) => write!(f, "'{}'", text.replace('\'', r"'\''")),
            Self::Unknown { unknown } => f.write_str(unknown),
        }
    }
}

impl NetEffect {
    pub fn host(&self) -> &str {
        &self.host
    }

    /// `None` stands for either of the web's ports, 80 and 443.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// `None` stands for any path, as a tunnel may reach.
    pub fn path(&self) -> Option<&AbsPath> {
        self.path.as_ref()
    }

    /// Splits `host[:port][/path]`; the path keeps its leading `/`.
    pub(crate) fn split(text: &str) -> Option<(&str, Option<u16>, Option<&str>)> {
        let (authority, path) = text.split_at(text.find('/').unwrap_or(text.len()));
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => (host, Some(port.parse().ok()?)),
            _ => (authority, None),
        };
        Some((host, port, Some(path).filter(|path| !path.is_empty())))
    }

    /// The one spelling of a host: lower case, no final dot, IPv6 in its shortest form.
    pub(crate) fn normal_host(host: &str) -> Option<String> {
        if let Some(address) = host.strip_prefix('[') {
            let address: std::net::Ipv6Addr = address.strip_suffix(']')?.parse().ok()?;
            return Some(format!("[{address}]"));
        }
        let host = host.strip_suffix('.').unwrap_or(host);
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        (host.len() <= 253 && host.split('.').all(is_label)).then(|| host.to_ascii_lowercase())
    }
}

impl FromStr for NetEffect {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = || Invalid::new(text, "`host[:port][/path]` with an ASCII host name");
        let (host, port, path) = Self::split(text).ok_or_else(invalid)?;
        let host = Self::normal_host(host).ok_or_else(invalid)?;
        Ok(Self { host, port, path: path.map(|path| AbsPath::root().join(path)).transpose()? })
    }
}

impl fmt::Display for NetEffect {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.host)?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))?;
        self.path.iter().try_for_each(|path| path.fmt(f))
    }
}

serde_as_text!(NetEffect);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_approver_is_shown_each_word_path_and_host_as_it_is() {
        let (path, written) = ("/a".parse().unwrap(), "/b".parse().ok());
        for (effect, shown) in [
            (Effect::exec(["rm", "a b", "", "it's"]), r"exec:rm 'a b' '' 'it'\''s'"),
            (
                Effect::Delete(FileEffect { path, written, tree: true }),
                "delete:/a (and all in it) (written as /b)",
            ),
            (Effect::Net("A.org.:8/b/../c".parse().unwrap()), "net:a.org:8/c"),
            (Effect::Net("[0::1]".parse().unwrap()), "net:[::1]"),
        ] {
            assert_eq!(effect.to_string(), shown);
        }
        for host in ["a..org", "a@b.org", &"a".repeat(254)] {
            assert!(host.parse::<NetEffect>().is_err(), "{host}");
        }
    }
}
