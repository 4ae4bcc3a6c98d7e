//! Resolves paths as the system will: through links and `..`, also where nothing exists yet.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::{fs, io};

use paraph_core::{AbsPath, Invalid, limits};

use crate::ContextError;

/// Linux gives up after this many.
const MOST_LINKS: usize = 40;

/// These lead somewhere else in the agent's process than in ours.
const OWN_LINKS: &[&str] =
    &["/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/proc/self", "/proc/thread-self"];

/// The links that one command meets, each with its target.
#[derive(Default)]
pub(crate) struct Links {
    /// Those that it will have made by the time it uses them.
    pub(crate) planned: BTreeMap<PathBuf, PathBuf>,
    /// What the system has said of each path so far, since a long script passes the same often.
    read: RefCell<HashMap<OsString, Option<PathBuf>>>,
}

/// A path of this process, made absolute and with every link resolved.
pub(crate) fn real(path: &Path) -> Result<AbsPath, ContextError> {
    Links::default().real(path)
}

/// Where `path` leads from `cwd`. A final link is followed only if `follow`, or if `/` ends it.
pub(crate) fn resolve(
    cwd: &AbsPath,
    path: &str,
    follow: bool,
    links: &Links,
) -> Result<AbsPath, Invalid> {
    if path.len() > limits::PATH_BYTES {
        return Err(Invalid::new(path, "a path of at most 4096 bytes"));
    }
    let backwards = |path: &str| path.rsplit('/').map(str::to_owned).collect::<Vec<_>>();
    let mut ahead = backwards(path);
    if !path.starts_with('/') {
        ahead.extend(backwards(cwd.as_str()));
    }
    let (mut here, mut followed) = (PathBuf::from("/"), 0);
    while let Some(name) = ahead.pop() {
        match name.as_str() {
            "" | "." => continue,
            ".." => {
                here.pop();
                continue;
            }
            name => here.push(name),
        }
        if ahead.is_empty() && !follow {
            break;
        }
        let Some(target) = links.target(&here, cwd) else {
            continue;
        };
        followed += 1;
        let target = target.to_str().filter(|_| followed <= MOST_LINKS);
        let target =
            target.ok_or_else(|| Invalid::new(path, "a path whose links lead anywhere"))?;
        here.pop();
        if target.starts_with('/') {
            here = PathBuf::from("/");
        }
        ahead.extend(backwards(target));
    }
    AbsPath::try_from(here.as_path())
}

impl Links {
    /// As [`real`], for paths that share their start.
    pub(crate) fn real(&self, path: &Path) -> Result<AbsPath, ContextError> {
        let absolute = path::absolute(path)?;
        let text = absolute.to_str().ok_or_else(|| io::Error::other("a path is not UTF-8"))?;
        Ok(resolve(&AbsPath::root(), text, true, self)?)
    }

    fn target(&self, path: &Path, cwd: &AbsPath) -> Option<PathBuf> {
        let mut read = self.read.borrow_mut();
        if let Some(known) = self
            .planned
            .get(path)
            .map(Some)
            .or_else(|| read.get(path.as_os_str()).map(Option::as_ref))
        {
            return known.cloned();
        }
        match OWN_LINKS.iter().find_map(|own| path.strip_prefix(own).ok()) {
            Some(rest) if rest == Path::new("root") => Some("/".into()),
            Some(rest) if rest == Path::new("cwd") => Some(cwd.as_str().into()),
            Some(_) => None,
            None => read.entry(path.into()).or_insert(fs::read_link(path).ok()).clone(),
        }
    }
}
