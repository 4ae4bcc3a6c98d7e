//! Reads an export that may be anyone's: every file is bounded, and every byte is checked.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use paraph_audit::{AuditError, AuditReport, Source, Unreadable, audit};
use paraph_client::{open_plain, read_bounded};
use paraph_core::{Stored, limits};
use paraph_tlog::{Checkpoint, Place, TILE_WIDTH, Tile, Tiler, VerifierKey, leaf_hash};

use super::{BODIES, CHECKPOINT, ENTRIES, ExportError, FORMAT, WITH_BODIES, WITHOUT_BODIES};
use crate::Error;

const NOTE_BYTES: u64 = 64 << 10;
/// A read stops once it has this many bytes.
const READ_BYTES: usize = 4 << 20;

pub struct Export {
    folder: PathBuf,
    key: VerifierKey,
    checkpoint: Checkpoint,
}

/// One file of items, each after its length.
pub(super) struct Bundle {
    file: BufReader<File>,
    /// The bytes of a length.
    prefix: usize,
}

impl Export {
    pub fn open(folder: &Path, key: &VerifierKey) -> Result<Self, Error> {
        if folder.join(FORMAT).try_exists().is_ok_and(|is_there| !is_there) || folder.is_file() {
            let why = "it is not a folder that `paraph export` wrote, since it has no `format` file; to audit a home or a backup, name it in PARAPH_HOME";
            return Err(ExportError::file(folder.to_owned())(why).into());
        }
        let read = |name| {
            read_bounded(&folder.join(name), NOTE_BYTES)
                .map_err(ExportError::file(folder.join(name)))
        };
        let checkpoint = Checkpoint::open(&String::from_utf8_lossy(&read(CHECKPOINT)?), key)
            .map_err(AuditError::Checkpoint)?;
        if ![WITH_BODIES, WITHOUT_BODIES].map(str::as_bytes).contains(&read(FORMAT)?.as_slice()) {
            return Err(ExportError::file(folder.join(FORMAT))(
                "this is not export format 1; if it is a newer one, upgrade paraph",
            )
            .into());
        }
        Ok(Self { folder: folder.to_owned(), key: key.clone(), checkpoint })
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// Decides its log again, and checks that its tiles are that log's.
    pub fn audit(
        &self,
        kept: &[Checkpoint],
        progress: impl FnMut(u64, u64),
    ) -> Result<AuditReport, Error> {
        let report = audit(&self.key, self.checkpoint.note(), kept, self, progress);
        if matches!(report, Ok(_) | Err(AuditError::Incomplete { .. })) {
            self.check_tiles()?;
        }
        Ok(report?)
    }

    fn check_tiles(&self) -> Result<(), ExportError> {
        let check = |Tile { path, bytes }| {
            let path = self.folder.join(path);
            let found =
                read_bounded(&path, TILE_WIDTH * 32).map_err(ExportError::file(path.clone()))?;
            (found == bytes).then_some(()).ok_or_else(|| {
                ExportError::file(path)("its hashes are not those of the log's entries")
            })
        };
        let (mut tiler, size) = (Tiler::default(), self.checkpoint.size());
        while tiler.size() < size {
            let place = Place::of(tiler.size(), size);
            let path = self.folder.join(place.path(ENTRIES));
            let mut bundle = Bundle::leaves(&path).map_err(ExportError::file(path.clone()))?;
            for _ in 0..place.width {
                let leaf = bundle.next().map_err(ExportError::file(path.clone()))?;
                tiler.push(leaf_hash(leaf.as_bytes())).into_iter().try_for_each(check)?;
            }
        }
        tiler.partial_tiles().try_for_each(check)
    }

    /// The error has the file's name in it.
    fn read_into(&self, range: &Range<u64>, found: &mut Vec<Stored>) -> Result<(), String> {
        let place = Place::of(range.start, self.checkpoint.size());
        let [entries, bodies] = [ENTRIES, BODIES].map(|folder| place.path(folder));
        let (in_entries, in_bodies) =
            (|cause| format!("{entries}: {cause}"), |cause| format!("{bodies}: {cause}"));
        let mut leaves = Bundle::leaves(&self.folder.join(&entries)).map_err(in_entries)?;
        let mut texts = Bundle::bodies(&self.folder.join(&bodies)).map_err(in_bodies)?;
        let (first, mut bytes) = (place.number * TILE_WIDTH, 0);
        for entry in first..range.end.min(first + place.width) {
            if entry < range.start {
                leaves.skip().map_err(in_entries)?;
                texts.skip().map_err(in_bodies)?;
                continue;
            }
            let (leaf, body) =
                (leaves.next().map_err(in_entries)?, texts.next().map_err(in_bodies)?);
            if entry + 1 == first + place.width {
                leaves.end().map_err(in_entries)?;
                texts.end().map_err(in_bodies)?;
            }
            bytes += leaf.len() + body.len();
            found.push(Stored { leaf, body: Some(body).filter(|body| !body.is_empty()) });
            if bytes > READ_BYTES {
                break;
            }
        }
        Ok(())
    }
}

impl Source for Export {
    fn read(&self, range: Range<u64>) -> Result<Vec<Stored>, Unreadable> {
        let mut found = vec![];
        match self.read_into(&range, &mut found) {
            // The next read starts at the bad entry, and names it.
            _ if !found.is_empty() => Ok(found),
            Ok(()) => Err(Unreadable::missing(range.start)),
            Err(cause) => Err(Unreadable::new(range.start, cause)),
        }
    }
}

impl Bundle {
    fn leaves(path: &Path) -> io::Result<Self> {
        Ok(Self { file: BufReader::with_capacity(64 << 10, open_plain(path)?), prefix: 2 })
    }

    pub(super) fn bodies(path: &Path) -> io::Result<Self> {
        Ok(Self { prefix: 4, ..Self::leaves(path)? })
    }

    pub(super) fn next(&mut self) -> io::Result<String> {
        let mut item = vec![0; self.length()?];
        self.file.read_exact(&mut item).map_err(cut_short)?;
        String::from_utf8(item).map_err(|_| io::Error::other("an item is not UTF-8"))
    }

    fn skip(&mut self) -> io::Result<()> {
        let length = self.length()?;
        self.file.seek_relative(length as i64)
    }

    fn end(&mut self) -> io::Result<()> {
        if self.file.fill_buf()?.is_empty() {
            Ok(())
        } else {
            Err(io::Error::other("it goes on past its last item"))
        }
    }

    fn length(&mut self) -> io::Result<usize> {
        let mut bytes = [0; 4];
        self.file
            .read_exact(bytes.get_mut(4 - self.prefix..).unwrap_or_default())
            .map_err(cut_short)?;
        let length = u32::from_be_bytes(bytes) as usize;
        if length <= limits::BODY_BYTES {
            Ok(length)
        } else {
            Err(io::Error::other("an item is longer than any can be"))
        }
    }
}

fn cut_short(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::UnexpectedEof {
        io::Error::other("it is cut short")
    } else {
        error
    }
}
