//! Reads local files within a bound, and writes them whole or not at all.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::error::{Code, Error, Result, ensure};
use crate::json;

/// Room for a trust file of some 200,000 keys. Every other document is far smaller.
const MAX_DOCUMENT: u64 = 64 << 20;

pub(crate) const PRIVATE: u32 = 0o600;
pub(crate) const PUBLIC: u32 = 0o644;

/// All that the reader has, or `None` if that is more than `max` bytes.
pub(crate) fn read_at_most(reader: impl Read, max: u64) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::with_capacity(4096);
    reader.take(max.saturating_add(1)).read_to_end(&mut bytes)?;
    Ok((bytes.len() as u64 <= max).then_some(bytes))
}

/// A document's exact bytes. `name` is for messages.
pub(crate) fn read_from(reader: impl Read, name: &Path) -> Result<Vec<u8>> {
    let bytes = read_at_most(reader, MAX_DOCUMENT).map_err(Error::io(name))?;
    bytes.ok_or_else(|| Code::Local.because("larger than 64 MiB").in_file(name))
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    read_from(File::open(path).map_err(Error::io(path))?, path)
}

/// Drops the byte order mark that some editors add.
pub(crate) fn unmarked(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes)
}

/// Reads a JSON file that a person may have edited, naming the file in any error.
pub(crate) fn load<T>(path: &Path, shape: impl FnOnce(Value) -> Result<T>) -> Result<T> {
    json::parse(unmarked(&read(path)?)).and_then(shape).map_err(|error| error.in_file(path))
}

/// Whether [`create`] may make this file: it is new, and a private one is in a private folder.
pub(crate) fn check_new(path: &Path, mode: u32) -> Result<()> {
    ensure!(
        fs::symlink_metadata(path).is_err(),
        Code::Local,
        "{} already exists, and is never overwritten",
        path.display()
    );
    if mode == PRIVATE { require_private_folder(path) } else { Ok(()) }
}

pub(crate) fn create(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    check_new(path, mode)?;
    staged(path, bytes, mode)?.persist_noclobber(path).map_err(Error::io(path))?;
    sync_folder(path)
}

/// Replaces a file so that no reader sees part of it. An existing file keeps its mode and links.
pub(crate) fn replace(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let (path, mode) = match fs::metadata(path) {
        // Such as /dev/stdout, which must be written to and not replaced.
        Ok(old) if !old.is_file() => return fs::write(path, bytes).map_err(Error::io(path)),
        Ok(old) => (path.canonicalize().map_err(Error::io(path))?, old.mode() & 0o777),
        Err(_) => (path.to_owned(), mode),
    };
    staged(&path, bytes, mode)?.persist(&path).map_err(Error::io(&path))?;
    sync_folder(&path)
}

/// Makes the folder that will hold `path`, and any above it, for this user alone.
pub(crate) fn make_folder(path: &Path) -> Result<()> {
    let folder = folder(path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(Error::io(folder))
}

/// Locks the folder of `path` against other threads and processes until the result is dropped.
///
/// The folder, because a file that is replaced would leave its lock behind.
pub(crate) fn lock_folder(path: &Path) -> Result<File> {
    let folder = folder(path);
    File::open(folder).and_then(|open| open.lock().map(|()| open)).map_err(Error::io(folder))
}

/// Refuses a folder in which another user could swap the file.
pub(crate) fn require_private_folder(path: &Path) -> Result<()> {
    let folder = folder(path);
    let found = fs::metadata(folder).map_err(Error::io(folder))?;
    ensure!(
        is_mine(&found) && found.mode() & 0o022 == 0,
        Code::Local,
        "other users can write to the folder of {}; use a folder of your own, with mode 700 or 755",
        path.display()
    );
    Ok(())
}

pub(crate) fn is_mine(file: &fs::Metadata) -> bool {
    file.uid() == rustix::process::geteuid().as_raw()
}

fn staged(path: &Path, bytes: &[u8], mode: u32) -> Result<NamedTempFile> {
    let stage = || {
        let mut file = NamedTempFile::new_in(folder(path))?;
        file.write_all(bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all().map(|()| file)
    };
    // The kind alone: tempfile's message names the temporary file, which would only confuse.
    stage().map_err(|error| Error::io(path)(error.kind()))
}

fn sync_folder(path: &Path) -> Result<()> {
    File::open(folder(path)).and_then(|folder| folder.sync_all()).map_err(Error::io(path))
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
