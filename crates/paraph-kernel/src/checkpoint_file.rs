//! The newest checkpoint, kept outside the store so that a rollback of the store alone is caught.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

pub(crate) struct CheckpointFile {
    path: PathBuf,
    file: File,
    length: usize,
}

impl CheckpointFile {
    /// With what it holds.
    pub(crate) fn open(path: PathBuf) -> io::Result<(Self, String)> {
        let file = File::options().read(true).write(true).open(&path)?;
        let note = io::read_to_string((&file).take(4096))?;
        Ok((Self { path, file, length: note.len() }, note))
    }

    /// A power cut leaves this note or an older one. It fits in one disk sector, so it is written in
    /// place and unsynced, except when its size gains a digit: a file's length and its bytes reach
    /// the disk apart.
    pub(crate) fn write(&mut self, note: &str) -> io::Result<()> {
        if note.len() == self.length {
            return self.file.write_all_at(note.as_bytes(), 0);
        }
        let next = self.path.with_extension("next");
        let file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&next)?;
        file.write_all_at(note.as_bytes(), 0)?;
        file.sync_all()?;
        fs::rename(next, &self.path)?;
        (self.file, self.length) = (file, note.len());
        Ok(())
    }
}
