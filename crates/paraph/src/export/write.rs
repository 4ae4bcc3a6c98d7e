//! Writes an export, or brings one up to date. The checkpoint goes last, so that a reader never
//! sees one whose files are not there.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use paraph_audit::{AuditError, Finding, Gaps};
use paraph_client::Home;
use paraph_core::{Body, EntryId, Erase, Event, Op};
use paraph_kernel::Store;
use paraph_tlog::{Checkpoint, Place, TILE_WIDTH, Tile, Tiler, VerifierKey, leaf_hash};
use paraph_witness::{Outsiders, Timestamps};
use roaring::RoaringTreemap;

use super::read::Bundle;
use super::{BODIES, CHECKPOINT, ENTRIES, ExportError, FORMAT, WITH_BODIES, WITHOUT_BODIES};
use crate::Error;
use crate::stored::Snapshot;

/// What an export now holds.
#[derive(Debug, serde::Serialize)]
pub struct Exported {
    pub entries: u64,
    /// Since the last export to this folder.
    pub added: u64,
}

struct Writer<'a> {
    folder: &'a Path,
    store: &'a dyn Store,
    size: u64,
    withhold: bool,
    tiler: Tiler,
    gaps: Gaps,
    erasures: Vec<Erase>,
}

/// `cosigned` is a checkpoint to export at in place of the newest. `withhold` leaves out the
/// actions' bodies.
pub fn export(
    home: &Home,
    key: &VerifierKey,
    folder: &Path,
    cosigned: Option<Checkpoint>,
    withhold: bool,
) -> Result<Exported, Error> {
    // The bodies are as private as the home, until their owner opens the folder.
    let mode = if withhold { 0o777 } else { 0o700 };
    let create = || {
        folder.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::DirBuilder::new().recursive(true).mode(mode).create(folder)
    };
    create().map_err(ExportError::file(folder.to_owned()))?;
    let turn = File::open(folder)
        .and_then(|folder| folder.lock().map(|()| folder))
        .map_err(ExportError::file(folder.to_owned()))?;
    let snapshot = Snapshot::take(home, key)?;
    let occupied = |why| ExportError::Occupied { folder: folder.to_owned(), why };
    let earlier = earlier(folder, key, withhold)?;
    if earlier.is_none() && !withhold {
        // Not every folder can be closed, and the command says when one is open.
        let _ = close(&turn);
    }
    let before = earlier.as_ref().map_or(0, Checkpoint::size);
    let checkpoint =
        cosigned.filter(|cosigned| cosigned.size() >= before).unwrap_or(snapshot.checkpoint);
    let tiler = Tiler::resume(before, |path| fs::read(folder.join(path)).ok());
    let tiler = tiler
        .filter(|tiler| earlier.as_ref().is_none_or(|earlier| earlier.root() == tiler.root()))
        .ok_or_else(|| occupied("holds an export that is damaged"))?;
    let size = checkpoint.size();
    if size < before {
        return Err(occupied("holds more of this log than the home does").into());
    }

    let mut writer = Writer {
        folder,
        store: &*snapshot.store,
        size,
        withhold,
        tiler,
        gaps: Gaps::default(),
        erasures: vec![],
    };
    writer.put(FORMAT, |file| {
        file.write_all(if withhold { WITHOUT_BODIES } else { WITH_BODIES }.as_bytes())
    })?;
    while writer.tiler.size() < size {
        writer.bundle(Place::of(writer.tiler.size(), size))?;
    }
    if writer.tiler.root() != checkpoint.root() {
        return Err(if before == 0 {
            AuditError::OtherRoot.into()
        } else {
            occupied("holds an export that the home's log does not extend").into()
        });
    }
    if let Some((entry, _)) = writer.gaps.unexplained() {
        let is_whole = size == snapshot.size;
        return Err(if is_whole {
            AuditError::Entry {
                entry,
                finding: Finding::Unsound(paraph_core::EntryError::BodyMissing),
            }
            .into()
        } else {
            ExportError::Overtaken.into()
        });
    }
    writer.tiler.partial_tiles().try_for_each(|tile| writer.put_tile(tile))?;
    writer.blank_erased()?;
    writer.copy_timestamps(&Outsiders::of(home).timestamps())?;
    writer.put(CHECKPOINT, |file| file.write_all(checkpoint.note().as_bytes()))?;
    turn.sync_all().map_err(ExportError::file(folder.to_owned()))?;
    ["tile", BODIES].iter().try_for_each(|name| writer.tidy(&folder.join(name)))?;
    Ok(Exported { entries: size, added: size - before })
}

/// To other users, unless it is meant for all of them, as `/tmp` is.
fn close(folder: &File) -> io::Result<()> {
    const STICKY: u32 = 0o1000;
    let mode = folder.metadata()?.permissions().mode();
    if mode & STICKY != 0 {
        return Ok(());
    }
    folder.set_permissions(Permissions::from_mode(mode & !0o077))
}

/// The checkpoint of the export that is there, if one is.
fn earlier(
    folder: &Path,
    key: &VerifierKey,
    withhold: bool,
) -> Result<Option<Checkpoint>, ExportError> {
    let occupied = |why| ExportError::Occupied { folder: folder.to_owned(), why };
    let is_hidden = |file: fs::DirEntry| file.file_name().as_encoded_bytes().starts_with(b".");
    match fs::read_to_string(folder.join(FORMAT)).as_deref() {
        Err(_) if fs::read_dir(folder).into_iter().flatten().flatten().all(is_hidden) => {
            return Ok(None);
        }
        Ok(WITH_BODIES) if withhold => {
            return Err(occupied("holds an export with the actions' bodies"));
        }
        Ok(WITHOUT_BODIES) if !withhold => {
            return Err(occupied("holds an export without the actions' bodies"));
        }
        Ok(WITH_BODIES | WITHOUT_BODIES) => {}
        _ => return Err(occupied("holds something other than an export of this format")),
    }
    let note = fs::read_to_string(folder.join(CHECKPOINT)).ok();
    note.map(|note| {
        Checkpoint::open(&note, key).map_err(|_| occupied("holds an export of another log"))
    })
    .transpose()
}

impl Writer<'_> {
    /// Writes both bundles at this place, and the tiles that its new entries fill.
    fn bundle(&mut self, place: Place) -> Result<(), Error> {
        let (first, mut leaves) = (place.number * TILE_WIDTH, vec![]);
        let (path, mut bodies) = self.begin(&place.path(BODIES))?;
        let mut entry = first;
        while entry < first + place.width {
            for stored in self.store.read(entry..first + place.width).map_err(AuditError::from)? {
                let unsound = |cause: paraph_core::EntryError| AuditError::Entry {
                    entry: EntryId(entry),
                    finding: cause.into(),
                };
                let leaf = stored.leaf().map_err(unsound)?;
                if entry >= self.tiler.size() {
                    let erase = (leaf.op() == Some(Op::Erase) && leaf.event == Event::Done)
                        .then(|| stored.body(&leaf));
                    let erase = erase.transpose().map_err(|cause| unsound(cause.into()))?.flatten();
                    self.gaps.note(&leaf, stored.body.is_some(), erase.as_ref());
                    self.erasures.extend(erase.and_then(|body| {
                        if let Body::Erase(erase) = body { Some(erase) } else { None }
                    }));
                    self.tiler
                        .push(leaf_hash(stored.leaf.as_bytes()))
                        .into_iter()
                        .try_for_each(|tile| self.put_tile(tile))?;
                }
                let length = u16::try_from(stored.leaf.len()).map_err(|_| AuditError::OtherRoot)?;
                leaves.extend(length.to_be_bytes().into_iter().chain(stored.leaf.bytes()));
                let is_withheld = self.withhold && leaf.op().is_some_and(Op::carries_action);
                write_body(
                    &mut bodies,
                    stored.body.as_deref().filter(|_| !is_withheld).unwrap_or_default(),
                )
                .map_err(ExportError::file(path.clone()))?;
                entry += 1;
            }
        }
        finish(bodies, &path)?;
        Ok(self.put(&place.path(ENTRIES), |file| file.write_all(&leaves))?)
    }

    /// Takes what the new erasures name out of the bundles, old and new.
    fn blank_erased(&self) -> Result<(), Error> {
        let mut erased = RoaringTreemap::new();
        for range in self.erasures.iter().flat_map(Erase::ranges).filter(|_| !self.withhold) {
            erased.insert_range(range);
        }
        for number in erased.iter().map(|entry| entry / TILE_WIDTH).collect::<BTreeSet<_>>() {
            let (first, place) = (number * TILE_WIDTH, Place::of(number * TILE_WIDTH, self.size));
            let mut actions = RoaringTreemap::new();
            let mut entry = first;
            while entry < first + place.width {
                for stored in
                    self.store.read(entry..first + place.width).map_err(AuditError::from)?
                {
                    actions.extend(
                        stored
                            .leaf()
                            .is_ok_and(|leaf| leaf.op().is_some_and(Op::carries_action))
                            .then_some(entry),
                    );
                    entry += 1;
                }
            }
            self.put(&place.path(BODIES), |file| {
                let mut old = Bundle::bodies(&self.folder.join(place.path(BODIES)))?;
                (first..first + place.width).try_for_each(|entry| {
                    let body = old.next()?;
                    write_body(
                        file,
                        if erased.contains(entry) && actions.contains(entry) { "" } else { &body },
                    )
                })
            })?;
        }
        Ok(())
    }

    fn copy_timestamps(&self, from: &Timestamps) -> Result<(), ExportError> {
        let to = Timestamps::within(self.folder);
        let paths = from
            .sizes()
            .into_iter()
            .filter(|size| *size <= self.size)
            .flat_map(|size| from.paths(size).into_iter().zip(to.paths(size)));
        paths.filter(|(_, to)| !to.exists()).try_for_each(|(from, to)| {
            self.put(&to.strip_prefix(self.folder).unwrap_or(&to).to_string_lossy(), |file| {
                io::copy(&mut File::open(from)?, file).map(drop)
            })
        })
    }

    /// Removes each partial file once its full one is there, as the specification allows. Of the
    /// bodies only the newest stays, since an older one could still hold what has been erased.
    fn tidy(&self, folder: &Path) -> Result<(), ExportError> {
        let newest_bodies = self.folder.join(Place::of(self.size, self.size).path(BODIES));
        let is_bodies = folder.starts_with(self.folder.join(BODIES));
        for file in fs::read_dir(folder).map_err(ExportError::file(folder.to_owned()))?.flatten() {
            let (path, is_folder) = (file.path(), file.file_type().is_ok_and(|kind| kind.is_dir()));
            let is_partials = |path: &Path| path.extension().is_some_and(|ending| ending == "p");
            if is_folder && is_partials(&path) && path.with_extension("").exists() {
                fs::remove_dir_all(&path).map_err(ExportError::file(path))?;
            } else if is_folder {
                self.tidy(&path)?;
            } else if is_bodies && is_partials(folder) && path != newest_bodies {
                fs::remove_file(&path).map_err(ExportError::file(path))?;
            }
        }
        Ok(())
    }

    fn put_tile(&self, tile: Tile) -> Result<(), ExportError> {
        self.put(&tile.path, |file| file.write_all(&tile.bytes))
    }

    fn put(
        &self,
        name: &str,
        write: impl FnOnce(&mut Draft) -> io::Result<()>,
    ) -> Result<(), ExportError> {
        let (path, mut file) = self.begin(name)?;
        write(&mut file).map_err(ExportError::file(path.clone()))?;
        finish(file, &path)
    }

    /// A file takes its name only once it is whole. Its mode is the umask's, for a web server to read.
    fn begin(&self, name: &str) -> Result<(PathBuf, Draft), ExportError> {
        let path = self.folder.join(name);
        let mode = Permissions::from_mode(0o666);
        let file = fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| tempfile::Builder::new().permissions(mode).tempfile_in(self.folder));
        let file = file.map_err(ExportError::file(path.clone()))?;
        Ok((path, BufWriter::with_capacity(64 << 10, file)))
    }
}

type Draft = BufWriter<tempfile::NamedTempFile>;

fn finish(draft: Draft, path: &Path) -> Result<(), ExportError> {
    let keep = || {
        let file = draft.into_inner().map_err(io::IntoInnerError::into_error)?;
        file.as_file().sync_data()?;
        file.persist(path).map(drop).map_err(io::Error::from)
    };
    keep().map_err(ExportError::file(path.to_owned()))
}

fn write_body(file: &mut Draft, body: &str) -> io::Result<()> {
    file.write_all(&u32::try_from(body.len()).map_err(io::Error::other)?.to_be_bytes())?;
    file.write_all(body.as_bytes())
}
