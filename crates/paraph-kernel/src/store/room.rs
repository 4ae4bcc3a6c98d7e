//! Keeps SQLite from running out of disk where that would end the process.
//!
//! SQLite maps the index of its WAL into memory, and claims the space by writing one byte in every
//! 4 KiB. On some disks that is not enough, and to touch the index once they are full is SIGBUS.
//! So on those, room is looked for first.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{statfs, statvfs};

use super::StoreError;

const BTRFS: u32 = 0x9123_683e;
/// The index grows by the first, for each of the second in the WAL.
const INDEX_STEP: u64 = 32 << 10;
const WAL_STEP: u64 = 4062 * (4096 + 24);
/// For the index's next step, and the pages that any commit touches.
const MARGIN: u64 = 256 << 10;

pub(super) enum Room {
    /// What SQLite has claimed is its own.
    Claimed,
    /// Blocks are under 4 KiB, so the index has holes until it is written.
    Holes(PathBuf),
    /// Each change takes a new block, and readers change the index too.
    Copies(PathBuf),
}

impl Room {
    #[allow(clippy::unnecessary_cast, reason = "the type differs between systems")]
    pub(super) fn around(database: &Path) -> Self {
        match statfs(database) {
            Ok(disk) if disk.f_type as u32 == BTRFS => Self::Copies(database.to_owned()),
            Ok(disk) if disk.f_bsize < 4096 => Self::Holes(database.to_owned()),
            _ => Self::Claimed,
        }
    }

    /// A running kernel's index has no holes, so its log can still be backed up.
    pub(super) fn for_opening(&self) -> Result<(), StoreError> {
        let (Self::Holes(database) | Self::Copies(database)) = self else { return Ok(()) };
        let steps = beside(database, "-wal").metadata().map_or(0, |wal| wal.len()) / WAL_STEP + 1;
        let has = beside(database, "-shm").metadata().map_or(0, |index| index.blocks() * 512);
        match (steps * INDEX_STEP).saturating_sub(has) {
            0 => self.for_reading(),
            missing => self.for_writing(|| missing),
        }
    }

    pub(super) fn for_reading(&self) -> Result<(), StoreError> {
        if let Self::Copies(database) = self { require(database, INDEX_STEP) } else { Ok(()) }
    }

    /// For rows of so many bytes, which may leave half of each page empty.
    pub(super) fn for_writing(&self, bytes: impl FnOnce() -> u64) -> Result<(), StoreError> {
        let (Self::Holes(database) | Self::Copies(database)) = self else { return Ok(()) };
        require(database, 2 * bytes() + MARGIN)
    }
}

fn require(database: &Path, bytes: u64) -> Result<(), StoreError> {
    // A file system that does not tell its size, as some under FUSE, gives 0 for both counts.
    let is_full = statvfs(database)
        .is_ok_and(|disk| disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < bytes);
    if is_full { Err(StoreError::Full) } else { Ok(()) }
}

/// One of the files that SQLite keeps beside a database.
pub(super) fn beside(database: &Path, ending: &str) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_that_tells_no_size_is_not_full() {
        assert!(require(Path::new("/proc"), MARGIN).is_ok());
        assert!(matches!(require(Path::new("."), u64::MAX), Err(StoreError::Full)));
    }
}
