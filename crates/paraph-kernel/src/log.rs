//! What the kernel holds in memory of its log, and the checks that it passes before it serves.

use std::io;

use paraph_audit::{Gaps, Unreadable, is_genesis, leaf_hashes, read_in_order};
use paraph_core::{
    Body, Entry, EntryError, EntryId, Event, Inapplicable, Leaf, Origin, State, Stored, apply,
};
use paraph_tlog::{Checkpoint, Hash, NoteError, Tree, VerifierKey, leaf_hash};

use roaring::RoaringTreemap;

use crate::index::Index;
use crate::{Store, StoreError};

pub(crate) struct Log {
    pub(crate) state: State,
    pub(crate) tree: Tree,
    pub(crate) index: Index,
    /// `None` until the first commit.
    pub(crate) checkpoint: Option<Checkpoint>,
    /// The bodies that an erasure names and the store may still have. `None` once it has no copy.
    pub(crate) to_erase: Option<RoaringTreemap>,
}

/// Why a kernel refuses to serve a log.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("the log cannot be opened: {0}")]
    Store(#[from] StoreError),
    #[error("the log is damaged: {0}")]
    Unreadable(#[from] Unreadable),
    #[error("the log is damaged at entry {entry}: {cause}")]
    Unsound { entry: EntryId, cause: EntryError },
    #[error("the log is damaged at entry {entry}: {Inapplicable}")]
    Inapplicable { entry: EntryId },
    #[error("the log's checkpoint is bad: {0}")]
    Checkpoint(NoteError),
    #[error("the log has {size} entries, and its checkpoint signs {signed}")]
    Size { size: u64, signed: u64 },
    #[error("the log was changed: its entries are not those that its checkpoint signs")]
    OtherRoot,
    #[error("the log was rolled back: it has {size} entries, and {published} had been published")]
    RolledBack { size: u64, published: u64 },
    #[error(
        "the log was rewritten: its first {published} entries are not those that had been published"
    )]
    Forked { published: u64 },
    #[error("{0}")]
    Halted(String),
    #[error("the checkpoint file cannot be read, so a rollback cannot be ruled out: {0}")]
    CheckpointFile(io::Error),
    #[error("the checkpoint file is bad, so a rollback cannot be ruled out: {0}")]
    BadCheckpointFile(NoteError),
}

impl Log {
    /// Hashes every leaf and body again, against the store's checkpoint and the one last published.
    pub(crate) fn load(
        store: &dyn Store,
        origin: &Origin,
        key: &VerifierKey,
        published: Option<&Checkpoint>,
    ) -> Result<Self, OpenError> {
        let head = store.head()?;
        let checkpoint = head
            .as_ref()
            .map(|(note, _)| Checkpoint::open(note, key))
            .transpose()
            .map_err(OpenError::Checkpoint)?;
        let (size, signed) =
            (head.map_or(0, |(_, size)| size), checkpoint.as_ref().map_or(0, Checkpoint::size));
        if size != signed {
            return Err(OpenError::Size { size, signed });
        }

        let mut log = Self {
            state: State::new(origin.clone()),
            tree: Tree::default(),
            index: Index::default(),
            checkpoint,
            to_erase: None,
        };
        let read = |stored: Stored| {
            let leaf = stored.leaf()?;
            let body =
                if leaf.apply_reads_body() { stored.body(&leaf)?.map(Box::new) } else { None };
            Ok((leaf_hash(stored.leaf.as_bytes()), leaf, stored.body.is_some(), body))
        };
        let (mut gaps, mut absent) = (Gaps::default(), RoaringTreemap::new());
        read_in_order(
            store,
            size,
            |chunk| chunk.into_iter().map(read).collect(),
            |entry, read: Result<_, EntryError>| {
                let (hash, leaf, has_body, body) =
                    read.map_err(|cause| OpenError::Unsound { entry, cause })?;
                let starts_well = entry != EntryId(0)
                    || is_genesis(
                        &Entry { leaf: leaf.clone(), body: body.as_deref().cloned() },
                        key,
                    );
                gaps.note(&leaf, has_body, body.as_deref());
                absent.extend((!has_body).then_some(entry.0));
                let pushed = log.push(hash, &leaf, body.as_deref());
                pushed.ok().filter(|()| starts_well).ok_or(OpenError::Inapplicable { entry })
            },
        )?;
        if log.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.root() != log.tree.root()) {
            return Err(OpenError::OtherRoot);
        }
        if let Some((entry, _)) = gaps.unexplained() {
            return Err(OpenError::Unsound { entry, cause: EntryError::BodyMissing });
        }
        log.to_erase = log.to_erase.map(|named| named - absent);

        match published.map(Checkpoint::tree) {
            Some((published, _)) if published > size => {
                Err(OpenError::RolledBack { size, published })
            }
            Some((published, root)) if !log.had(published, root, store) => {
                Err(OpenError::Forked { published })
            }
            _ => Ok(log),
        }
    }

    pub(crate) fn push(
        &mut self,
        hash: Hash,
        leaf: &Leaf,
        body: Option<&Body>,
    ) -> Result<(), Inapplicable> {
        apply(&mut self.state, leaf, body)?;
        self.tree.push(hash);
        self.index.add(leaf);
        if let (Event::Done, Some(Body::Erase(erase))) = (&leaf.event, body) {
            *self.to_erase.get_or_insert_default() |= self.index.add_erasure(leaf.entry, erase);
        }
        Ok(())
    }

    /// Has the store drop what committed erasures name. Until that succeeds, it is tried again.
    pub(crate) fn finish_erasures(
        &mut self,
        store: &dyn Store,
        patient: bool,
    ) -> Result<(), StoreError> {
        if let Some(entries) = &mut self.to_erase {
            let erased = store.erase(&entries.iter().collect::<Vec<_>>(), patient);
            if matches!(erased, Err(StoreError::StillRead)) {
                entries.clear();
            }
            erased?;
            self.to_erase = None;
        }
        Ok(())
    }

    /// Whether the committed tree had this root at this size.
    pub(crate) fn had(&self, size: u64, root: Hash, store: &dyn Store) -> bool {
        let committed = self.checkpoint.as_ref().map_or(0, Checkpoint::size);
        let leaves =
            |range: std::ops::Range<u64>| leaf_hashes(store, range.start..range.end.min(committed));
        size <= committed && self.tree.root_at(size, &leaves) == Ok(root)
    }
}
