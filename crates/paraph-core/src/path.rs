//! Absolute, normalised paths: the only kind that a rule is matched against.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use crate::{Invalid, limits, serde_as_text};

/// A path that starts at `/` and has no empty, `.` or `..` segment.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AbsPath(String);

/// Folders that are never a workspace, though a project may lie below them.
const SHARED_FOLDERS: &[&str] = &[
    "/Applications",
    "/Library",
    "/Users",
    "/Volumes",
    "/home",
    "/media",
    "/mnt",
    "/nix",
    "/opt",
    "/private",
    "/private/tmp",
    "/private/var",
    "/root",
    "/run",
    "/srv",
    "/tmp",
    "/usr",
    "/usr/local",
    "/usr/local/src",
    "/usr/share",
    "/usr/src",
    "/var",
    "/var/lib",
    "/var/tmp",
];

/// Folders that hold no workspace at any depth.
const SYSTEM_TREES: &[&str] = &[
    "/System",
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/lib",
    "/lib64",
    "/nix/store",
    "/private/etc",
    "/proc",
    "/sbin",
    "/sys",
    "/usr/bin",
    "/usr/include",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/local/bin",
    "/usr/local/lib",
    "/usr/local/sbin",
    "/usr/sbin",
    "/var/log",
];

impl AbsPath {
    pub fn root() -> Self {
        Self("/".to_owned())
    }

    /// Follows `path` from here by its text alone: links are not looked at.
    pub fn join(&self, path: &str) -> Result<Self, Invalid> {
        let mut joined = String::with_capacity(self.0.len() + 1 + path.len());
        joined += if path.starts_with('/') { "" } else { self.0.trim_end_matches('/') };
        for segment in path.split('/') {
            match segment {
                "" | "." => {}
                ".." => joined.truncate(joined.rfind('/').unwrap_or_default()),
                name => joined.extend(["/", name]),
            }
        }
        if joined.is_empty() { Ok(Self::root()) } else { joined.parse() }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn segments(&self) -> impl Iterator<Item = &str> {
        self.0.split('/').filter(|segment| !segment.is_empty())
    }

    /// Whether `other` is this path or lies below it.
    pub fn contains(&self, other: &AbsPath) -> bool {
        is_within(&other.0, &self.0)
    }

    /// Whether `./` may stand for this folder, for a user whose `~` is `user_home`.
    pub fn can_be_workspace(&self, user_home: Option<&AbsPath>) -> bool {
        let is_personal = |user_home: &AbsPath| {
            let mut below = self.segments().skip(user_home.segments().count());
            let is_hidden_folder =
                below.next().is_some_and(|name| name.starts_with('.')) && below.next().is_none();
            self.contains(user_home) || (user_home.contains(self) && is_hidden_folder)
        };
        self.0 != "/"
            && !SHARED_FOLDERS.contains(&self.as_str())
            && !SYSTEM_TREES.iter().any(|tree| is_within(&self.0, tree))
            && !user_home.is_some_and(is_personal)
    }
}

fn is_within(path: &str, folder: &str) -> bool {
    folder == "/" || path.strip_prefix(folder).is_some_and(|s| s.is_empty() || s.starts_with('/'))
}

impl AsRef<Path> for AbsPath {
    fn as_ref(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl TryFrom<&Path> for AbsPath {
    type Error = Invalid;

    fn try_from(path: &Path) -> Result<Self, Invalid> {
        path.to_str().ok_or_else(|| Invalid::new(&path.to_string_lossy(), "a UTF-8 path"))?.parse()
    }
}

impl fmt::Display for AbsPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for AbsPath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() > limits::PATH_BYTES {
            return Err(Invalid::new(text, "a path of at most 4096 bytes"));
        }
        let is_normal = text.strip_prefix('/').is_some_and(|rest| {
            rest.is_empty() || rest.split('/').all(|segment| !matches!(segment, "" | "." | ".."))
        });
        if !is_normal || text.contains('\0') {
            return Err(Invalid::new(text, "an absolute path without `.`, `..` or a spare `/`"));
        }
        Ok(Self(text.to_owned()))
    }
}

serde_as_text!(AbsPath);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_normal_paths_parse() {
        for text in ["", "a", "/a/", "//a", "/work/../etc/passwd", "/work/./prod", "/a\0"] {
            assert!(text.parse::<AbsPath>().is_err(), "{text:?}");
        }
        assert_eq!(AbsPath::root().join("a//b/./../../../c/").unwrap().as_str(), "/c");
    }

    #[test]
    fn a_workspace_is_never_a_system_or_personal_folder() {
        let user_home = "/data/user".parse().unwrap();
        let can_be =
            |text: &str| text.parse::<AbsPath>().unwrap().can_be_workspace(Some(&user_home));
        for text in ["/", "/etc", "/etc/nginx", "/tmp", "/data", "/data/user", "/data/user/.ssh"] {
            assert!(!can_be(text), "{text}");
        }
        for text in ["/data/user/app", "/data/user/.config/nvim", "/usr/src/app", "/etcetera"] {
            assert!(can_be(text), "{text}");
        }
    }
}
