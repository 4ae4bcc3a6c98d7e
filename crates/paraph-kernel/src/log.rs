//! What the kernel holds in memory of its log, and the checks that it passes before it serves.

use std::io;

use paraph_audit::{Unreadable, is_genesis, leaf_hashes, read_in_order};
use paraph_core::{
    Body, Entry, EntryError, EntryId, Inapplicable, Leaf, Origin, State, Stored, apply,
};
use paraph_tlog::{Checkpoint, Hash, NoteError, Tree, VerifierKey, leaf_hash};

use crate::index::Index;
use crate::{Store, StoreError};

pub(crate) struct Log {
    pub(crate) state: State,
    pub(crate) tree: Tree,
    pub(crate) index: Index,
    /// `None` until the first commit.
    pub(crate) checkpoint: Option<Checkpoint>,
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
        };
        let read = |stored: Stored| {
            let leaf = stored.leaf()?;
            let body =
                if leaf.apply_reads_body() { stored.body(&leaf)?.map(Box::new) } else { None };
            Ok((leaf_hash(stored.leaf.as_bytes()), leaf, body))
        };
        read_in_order(
            store,
            size,
            |chunk| chunk.into_iter().map(read).collect(),
            |entry, read: Result<_, EntryError>| {
                let (hash, leaf, body) =
                    read.map_err(|cause| OpenError::Unsound { entry, cause })?;
                let starts_well = entry != EntryId(0)
                    || is_genesis(
                        &Entry { leaf: leaf.clone(), body: body.as_deref().cloned() },
                        key,
                    );
                let pushed = log.push(hash, &leaf, body.as_deref());
                pushed.ok().filter(|()| starts_well).ok_or(OpenError::Inapplicable { entry })
            },
        )?;
        if log.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.root() != log.tree.root()) {
            return Err(OpenError::OtherRoot);
        }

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
