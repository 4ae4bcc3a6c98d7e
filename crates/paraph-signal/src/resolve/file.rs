//! Resolves `file:` URIs to regular files under given roots.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use rustix::fs::{Mode, OFlags};
use url::Url;

use super::{Limits, Resolver};
use crate::error::{Code, Error, Result, ensure};
use crate::{database, files, text};

/// Reads local files.
pub struct FileResolver {
    /// Free of links. `None` is anywhere.
    roots: Option<Vec<PathBuf>>,
    closed: Option<PathBuf>,
}

impl FileResolver {
    /// Reads only what lies under one of the roots, once links are followed.
    pub fn rooted(roots: &[impl AsRef<Path>]) -> Result<Self> {
        let real = |root: &Path| root.canonicalize().map_err(Error::io(root));
        Ok(Self {
            roots: Some(roots.iter().map(|root| real(root.as_ref())).collect::<Result<_>>()?),
            closed: None,
        })
    }

    /// Reads any file. This is for a sender, who chooses the URI, and never for a recipient.
    pub fn unrooted() -> Self {
        Self { roots: None, closed: None }
    }

    /// Never reads under this folder, whatever the roots.
    pub fn except(self, folder: Option<&Path>) -> Result<Self> {
        let closed = folder.map(|folder| folder.canonicalize().map_err(Error::io(folder)));
        Ok(Self { closed: closed.transpose()?, ..self })
    }

    /// The folder from which to walk down to `real`.
    fn root_of<'a>(&'a self, real: &'a Path) -> Option<&'a Path> {
        let Some(roots) = &self.roots else { return real.parent() };
        roots.iter().map(PathBuf::as_path).find(|root| real.starts_with(root) && real != *root)
    }
}

impl Resolver for FileResolver {
    fn is_prompt(&self) -> bool {
        true
    }

    fn resolve(&self, uri: &str, limits: Limits) -> Result<Vec<u8>> {
        let path = local_path(uri)?;
        let failed = |error: io::Error| Code::FileResolutionFailed.because(error).in_file(&path);
        let outside = || Code::FileRootNotAllowed.because("not under any file root").in_file(&path);
        let real = path.canonicalize().map_err(|error| {
            // A sender must not learn which files exist outside the roots.
            let nearest = path.ancestors().skip(1).find_map(|folder| folder.canonicalize().ok());
            let inside = nearest.is_some_and(|folder| self.root_of(&folder.join("_")).is_some());
            if inside && !leaves_by_name(&path) { failed(error) } else { outside() }
        })?;
        let root = self.root_of(&real).ok_or_else(outside)?;
        let is_closed = self.closed.as_ref().is_some_and(|closed| real.starts_with(closed));
        ensure!(
            !is_closed && !database::is_in_use(&real),
            Code::FileRootNotAllowed,
            "{} is one of this program's own files",
            path.display()
        );
        let file = open_beneath(root, &real).map_err(failed)?;
        let found = file.metadata().map_err(failed)?;
        ensure!(found.is_file(), Code::FileNotRegular, "{} is not a regular file", path.display());
        if found.len() > limits.max_bytes {
            return Err(limits.too_large());
        }
        files::read_at_most(file, limits.max_bytes)
            .map_err(failed)?
            .ok_or_else(|| limits.too_large())
    }
}

/// The `file:` URI of an existing file.
pub fn file_uri(path: &Path) -> Result<String> {
    let real = path.canonicalize().map_err(Error::io(path))?;
    let uri = Url::from_file_path(real);
    uri.map(String::from).map_err(|()| Code::InvalidFileUri.because("has no URI").in_file(path))
}

fn local_path(uri: &str) -> Result<PathBuf> {
    let (host, rest) = (text::authority(uri), uri.split_once(':').unwrap_or_default().1);
    let path = host.map_or(rest, |host| rest.get(2 + host.len()..).unwrap_or_default());
    ensure!(
        matches!(host, None | Some("" | "localhost"))
            && path.starts_with('/')
            && !path.contains(['?', '#']),
        Code::InvalidFileUri,
        "expected file:///a/whole/path, with no host, query or fragment"
    );
    Ok(OsString::from_vec(percent_decode_str(path).collect()).into())
}

/// Whether a path could pass through a folder outside the roots on its way back in.
fn leaves_by_name(path: &Path) -> bool {
    path.components().any(|part| part == std::path::Component::ParentDir)
}

/// Opens each component in turn without following links, so that none can be swapped in meanwhile.
fn open_beneath(root: &Path, real: &Path) -> io::Result<File> {
    // NONBLOCK, or opening a named pipe would wait for a writer.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut opened = rustix::fs::open(root, flags, Mode::empty())?;
    for name in real.strip_prefix(root).map_err(io::Error::other)? {
        opened = rustix::fs::openat(&opened, name, flags | OFlags::NOCTTY, Mode::empty())?;
    }
    Ok(opened.into())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;
    use std::process::Command;

    use super::*;
    use crate::fixture::{LIMITS, code, folder};
    use crate::replay::ReplayGuard;

    #[test]
    fn reads_regular_files_under_the_root_and_nothing_else() {
        let dir = folder();
        let (top, root) = (dir.path(), dir.path().join("root"));
        fs::create_dir_all(root.join("sub")).unwrap();
        fs::write(root.join("sub/é #1.md"), "plan").unwrap();
        fs::write(root.join("big"), [0; 2000]).unwrap();
        fs::write(top.join("rootless"), "secret").unwrap();
        symlink("sub/é #1.md", root.join("inward")).unwrap();
        symlink(top, root.join("outward")).unwrap();
        assert!(Command::new("mkfifo").arg(root.join("pipe")).status().unwrap().success());
        let _store = ReplayGuard::open(&root.join("own/seen.db")).unwrap();

        let resolver = FileResolver::rooted(&[&root]).unwrap();
        let at = |rest: &str| format!("file://{}{rest}", root.display());
        let encoded = file_uri(&root.join("sub/é #1.md")).unwrap();
        for uri in [&encoded, &at("/inward"), &encoded.replace("file://", "FILE://localhost")] {
            assert_eq!(resolver.resolve(uri, LIMITS).unwrap(), b"plan", "{uri}");
        }
        for (uri, expected) in [
            (at(""), Code::FileRootNotAllowed),
            (at("less"), Code::FileRootNotAllowed),
            (at("/../rootless"), Code::FileRootNotAllowed),
            (at("/%2e%2e/rootless"), Code::FileRootNotAllowed),
            (at("/../absent"), Code::FileRootNotAllowed),
            (at("/outward/rootless"), Code::FileRootNotAllowed),
            (at("/outward/absent"), Code::FileRootNotAllowed),
            (at("/own/seen.db"), Code::FileRootNotAllowed),
            (at("/own/seen.db-shm"), Code::FileRootNotAllowed),
            (at("/absent"), Code::FileResolutionFailed),
            (at("/a%00b"), Code::FileResolutionFailed),
            (at("/sub"), Code::FileNotRegular),
            (at("/pipe"), Code::FileNotRegular),
            (at("/big"), Code::CanonicalTooLarge),
            (at("/inward?x"), Code::InvalidFileUri),
            ("file://elsewhere/plan".into(), Code::InvalidFileUri),
            ("file:plan".into(), Code::InvalidFileUri),
        ] {
            assert_eq!(code(resolver.resolve(&uri, LIMITS)), expected, "{uri}");
        }
        assert_eq!(FileResolver::unrooted().resolve(&at("less"), LIMITS).unwrap(), b"secret");
    }
}
