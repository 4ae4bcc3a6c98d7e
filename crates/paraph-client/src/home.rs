//! The home: paraph's own folder, private to its user.

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use paraph_core::Name;

use crate::{Credential, Error};

/// The longest path that a Unix socket's address holds on every system.
const SOCKET_PATH_BYTES: usize = 103;

/// What a user, a file system or a set-up that was cut short may leave in a home with no keys yet.
const MAY_COME_FIRST: [&str; 6] =
    ["ca.pem", "toolchains", "lost+found", "start.lock", "setup.new", "setup.done"];

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    /// `$PARAPH_HOME`, or else `paraph` in the platform's data folder. Nothing is created.
    pub fn locate() -> Result<Self, Error> {
        let named =
            std::env::var_os("PARAPH_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        Self::at(named.or_else(|| Some(dirs::data_dir()?.join("paraph"))).ok_or(Error::NoHome)?)
    }

    pub fn at(path: impl AsRef<Path>) -> Result<Self, Error> {
        std::path::absolute(&path).map(Self).map_err(Error::file(path.as_ref()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("log.db")
    }

    pub fn log_key(&self) -> PathBuf {
        self.0.join("log.key")
    }

    /// The newest checkpoint, kept outside the database.
    pub fn checkpoint(&self) -> PathBuf {
        self.0.join("checkpoint")
    }

    /// In place of [`Self::checkpoint`], in a backup or a log that has a successor. Such a log can be
    /// audited, and never serves: it would fork from what the original went on to publish.
    pub fn kept_checkpoint(&self) -> PathBuf {
        self.0.join("checkpoint.kept")
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join("kernel.sock")
    }

    /// What a kernel in the background has printed.
    pub fn kernel_output(&self) -> PathBuf {
        self.0.join("kernel.out")
    }

    /// If it is there, it has the only authorities that are trusted for `https://` nodes.
    pub fn ca_file(&self) -> PathBuf {
        self.0.join("ca.pem")
    }

    pub fn keys(&self) -> PathBuf {
        self.0.join("keys")
    }

    pub fn key(&self, name: &Name) -> PathBuf {
        self.keys().join(format!("{name}.key"))
    }

    /// The names of the keys that it has, in order.
    pub fn key_names(&self) -> Vec<Name> {
        let files = fs::read_dir(self.keys()).into_iter().flatten().flatten();
        let mut names: Vec<_> = files
            .filter_map(|file| file.file_name().to_str()?.strip_suffix(".key")?.parse().ok())
            .collect();
        names.sort();
        names
    }

    pub fn credential(&self, name: &Name) -> Result<Credential, Error> {
        Credential::read(&self.key(name)).map_err(|error| match error {
            Error::File { cause, .. } if matches!(cause.kind(), NotFound | NotADirectory) => {
                Error::NoKey { name: name.clone(), home: self.0.clone() }
            }
            error => error,
        })
    }

    /// Makes the folder if need be, and closes it to other users.
    pub fn create(&self) -> Result<(), Error> {
        let create = || {
            if self.0.iter().any(|part| part == "~") {
                return Err(io::Error::other("no shell has expanded its `~`"));
            }
            if self.0.is_file() {
                return Err(io::Error::other("it is a file"));
            }
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            if self.has_another_use()? {
                return Err(io::Error::other("it has other files in it"));
            }
            fs::set_permissions(&self.0, fs::Permissions::from_mode(0o700))
        };
        create().map_err(|why| Error::BadHome { path: self.0.clone(), why: why.to_string() })
    }

    /// It may lie in a project, or in a `~` that is kept in git.
    pub fn hide_from_git(&self) -> Result<(), Error> {
        let path = self.0.join(".gitignore");
        if path.exists() { Ok(()) } else { write_private(&path, b"*\n", true) }
    }

    /// A project must not get keys, and a shared folder such as `/tmp` must not be closed.
    fn has_another_use(&self) -> io::Result<bool> {
        if self.keys().exists() || self.log_key().exists() {
            return Ok(false);
        }
        let is_foreign = |file: fs::DirEntry| {
            let name = file.file_name().to_string_lossy().into_owned();
            !name.starts_with('.') && !MAY_COME_FIRST.contains(&name.as_str())
        };
        let has_files = fs::read_dir(&self.0)?.flatten().any(is_foreign);
        // Read last: another set-up closes the folder before it writes there.
        let is_open = self.0.metadata()?.permissions().mode() & 0o077 != 0;
        Ok(has_files && is_open || self.0.join(".git").exists())
    }

    /// Calls `with` on a path to the socket that is short enough to bind or connect to.
    pub fn with_socket<T>(&self, with: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let socket = self.socket();
        if socket.as_os_str().len() <= SOCKET_PATH_BYTES || !cfg!(target_os = "linux") {
            return with(&socket);
        }
        let folder = File::open(&self.0)?;
        with(Path::new(&format!("/proc/self/fd/{}/kernel.sock", folder.as_raw_fd())))
    }
}

/// Writes a file that only its user can read: whole or not at all, and synced.
pub fn write_private(path: &Path, bytes: &[u8], replace: bool) -> Result<(), Error> {
    let write = || {
        let folder =
            std::path::absolute(path)?.parent().ok_or(io::ErrorKind::InvalidInput)?.to_owned();
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        if replace { file.persist(path) } else { file.persist_noclobber(path) }?;
        File::open(folder)?.sync_all()
    };
    write().map_err(Error::file(path))
}

/// Reads a file that may be someone else's, unless it has more than `most` bytes.
pub fn read_bounded(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![];
    open_plain(path)?.take(most + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > most {
        Err(io::Error::other("it is longer than it can be"))
    } else {
        Ok(bytes)
    }
}

/// Opens a file that may be someone else's: a pipe or a device in its place would never end.
pub fn open_plain(path: &Path) -> io::Result<File> {
    if path.metadata()?.is_file() {
        File::open(path)
    } else {
        Err(io::Error::other("it is not a plain file"))
    }
}
