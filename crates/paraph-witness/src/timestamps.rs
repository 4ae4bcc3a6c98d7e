//! A folder of timestamps, in a home or an export: `SIZE.checkpoint` and `SIZE.tsr` for each, as
//! `openssl ts -verify` takes them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use paraph_client::{Error, write_private};
use paraph_core::Time;
use paraph_tlog::Checkpoint;

use crate::{Authority, Roots, TimestampError};

/// Far more than a reply with its certificates takes.
const FILE_BYTES: u64 = 1 << 20;

pub struct Timestamps(PathBuf);

impl Timestamps {
    pub fn within(folder: &Path) -> Self {
        Self(folder.join("timestamps"))
    }

    /// Of the checkpoints that have one, smallest first.
    pub fn sizes(&self) -> Vec<u64> {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut sizes: Vec<_> = files
            .filter_map(|file| file.file_name().to_str()?.strip_suffix(".tsr")?.parse().ok())
            .collect();
        sizes.sort_unstable();
        sizes
    }

    /// The largest size up to `most` that has one, and when that was kept.
    pub(crate) fn newest(&self, most: u64) -> Option<(u64, SystemTime)> {
        let size = self.sizes().into_iter().rfind(|size| *size <= most)?;
        let [_, reply] = self.paths(size);
        Some((size, reply.metadata().ok()?.modified().ok()?))
    }

    /// The checkpoint's, then the reply's.
    pub fn paths(&self, size: u64) -> [PathBuf; 2] {
        ["checkpoint", "tsr"].map(|ending| self.0.join(format!("{size}.{ending}")))
    }

    /// The checkpoint and the authority's reply, neither of them checked.
    pub fn read(&self, size: u64) -> Result<(String, Vec<u8>), Error> {
        let [checkpoint, reply] = self
            .paths(size)
            .map(|path| paraph_client::read_bounded(&path, FILE_BYTES).map_err(Error::file(&path)));
        Ok((String::from_utf8_lossy(&checkpoint?).into_owned(), reply?))
    }

    /// Has the authority timestamp a checkpoint, checks its reply, and keeps both.
    pub fn request(
        &self,
        authority: &Authority,
        checkpoint: &Checkpoint,
    ) -> Result<Time, TimestampError> {
        let (reply, time) = Roots::from_pem(&authority.roots)?
            .request(&authority.url, checkpoint.note().as_bytes())?;
        let [checkpoint_path, reply_path] = self.paths(checkpoint.size());
        // The first is the one that proves most.
        if !reply_path.exists() {
            write_private(&checkpoint_path, checkpoint.note().as_bytes(), true)?;
            write_private(&reply_path, &reply, true)?;
        }
        Ok(time)
    }
}
