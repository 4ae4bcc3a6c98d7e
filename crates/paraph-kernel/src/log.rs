//! What the kernel holds in memory of its log, and the checks that it passes before it serves.

use std::io;

use paraph_audit::{Gaps, Unreadable, is_genesis, leaf_hashes, read_in_order};
use paraph_core::{
    Body, Entry, EntryError, EntryId, Event, Inapplicable, Leaf, Origin, State, Stored, apply,
};
use paraph_tlog::{Checkpoint, Hash, NoteError, Tree, VerifierKey, leaf_hash};
use roaring::RoaringTreemap;

use crate::entries::{Entries, Marks};
use crate::index::Index;
use crate::{News, Store, StoreError};

pub(crate) struct Log {
    pub(crate) state: State,
    pub(crate) tree: Tree,
    pub(crate) index: Index,
    /// The newest that is committed and checked. `None` until there is one.
    pub(crate) checkpoint: Option<Checkpoint>,
    gaps: Gaps,
    /// Only for a shared store.
    marks: Option<Marks>,
    /// The bodies that an erasure names and the store may still have. `None` once it has no copy.
    to_erase: Option<RoaringTreemap>,
}

/// Why a kernel refuses to serve a log.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("the log cannot be used: {0}")]
    Store(#[from] StoreError),
    #[error("the log is damaged: {0}")]
    Unreadable(Unreadable),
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

/// An entry with its hashes worked out.
struct Hashed {
    hash: Hash,
    leaf: Leaf,
    has_body: bool,
    /// Only where `apply` reads it.
    body: Option<Box<Body>>,
}

impl Log {
    pub(crate) fn new(origin: &Origin, store: &dyn Store) -> Self {
        Self {
            state: State::new(origin.clone()),
            tree: Tree::default(),
            index: Index::default(),
            checkpoint: None,
            gaps: Gaps::default(),
            marks: store.shared().map(|_| Marks::default()),
            to_erase: None,
        }
    }

    /// Whether its checkpoint vouches for all that it holds. Nothing may be shown of one that is
    /// not: it has entries that are not known to be committed, or not yet checked.
    pub(crate) fn is_settled(&self) -> bool {
        self.committed() == self.tree.size()
    }

    /// Takes in the entries that it lacks, and hashes every leaf and body of them against the
    /// store's checkpoint. Start-up and following another kernel are both this.
    pub(crate) fn follow(
        &mut self,
        store: &dyn Store,
        key: &VerifierKey,
        mut news: News,
    ) -> Result<(), OpenError> {
        let own = self.checkpoint.as_ref().map(|own| (own.note(), own.size()));
        if self.is_settled() && own == news.head.as_ref().map(|(note, size)| (&**note, *size)) {
            return Ok(());
        }
        let mut unexplained = None;
        loop {
            let checkpoint = self.take_in(store, key, news)?;
            match self.gaps.unexplained().map(|(entry, _)| entry) {
                None => break self.checkpoint = checkpoint,
                Some(entry) if unexplained == Some(entry) => {
                    return Err(OpenError::Unsound { entry, cause: EntryError::BodyMissing });
                }
                // Another kernel may have erased it meanwhile, and then its entry says so by now.
                first => unexplained = first,
            }
            news = News { head: store.head()?, ..News::default() };
        }
        Ok(())
    }

    fn take_in(
        &mut self,
        store: &dyn Store,
        key: &VerifierKey,
        News { head, entries, .. }: News,
    ) -> Result<Option<Checkpoint>, OpenError> {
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
        let (first, mut absent) = (self.tree.size(), RoaringTreemap::new());
        let mut take = |entry, hashed: Result<_, EntryError>| {
            let Hashed { hash, leaf, has_body, body } =
                hashed.map_err(|cause| OpenError::Unsound { entry, cause })?;
            let starts_well = entry != EntryId(0)
                || is_genesis(&Entry { leaf: leaf.clone(), body: body.as_deref().cloned() }, key);
            self.gaps.note(&leaf, has_body, body.as_deref());
            absent.extend((!has_body).then_some(entry.0));
            let pushed = self.push(hash, &leaf, body.as_deref());
            pushed.ok().filter(|()| starts_well).ok_or(OpenError::Inapplicable { entry })
        };
        let mut rest = first..size;
        for (stored, entry) in entries.iter().zip(&mut rest) {
            take(EntryId(entry), Hashed::of(stored))?;
        }
        read_in_order(store, rest, |chunk| chunk.iter().map(Hashed::of).collect(), take)?;
        if checkpoint.as_ref().map_or(Tree::default().root(), Checkpoint::root) != self.tree.root()
        {
            return Err(OpenError::OtherRoot);
        }
        self.to_erase.iter_mut().for_each(|named| *named -= &absent);
        Ok(checkpoint)
    }

    pub(crate) fn push(
        &mut self,
        hash: Hash,
        leaf: &Leaf,
        body: Option<&Body>,
    ) -> Result<(), Inapplicable> {
        apply(&mut self.state, leaf, body)?;
        self.tree.push(hash);
        self.marks.iter().for_each(|marks| marks.push(hash));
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

    /// The committed entries, for reading without the log in hand.
    pub(crate) fn entries<'a>(&self, store: &'a dyn Store) -> Entries<'a> {
        Entries::new(store, self.committed(), self.marks.clone())
    }

    /// Whether the committed tree had this root at this size.
    pub(crate) fn had(&self, size: u64, root: Hash, store: &dyn Store) -> Result<bool, StoreError> {
        if size > self.committed() {
            return Ok(false);
        }
        let leaves = |range: std::ops::Range<u64>| {
            leaf_hashes(&self.entries(store), range.start..range.end.min(self.committed()))
        };
        let found = self.tree.root_at(size, &leaves);
        found.map(|found| found == root).map_err(|cause| StoreError::Failed(cause.to_string()))
    }

    /// Fails unless it extends a checkpoint that someone may have been shown.
    pub(crate) fn extends(&self, shown: &Checkpoint, store: &dyn Store) -> Result<(), OpenError> {
        let (size, (published, root)) = (self.committed(), shown.tree());
        match self.had(published, root, store)? {
            true => Ok(()),
            false if published > size => Err(OpenError::RolledBack { size, published }),
            false => Err(OpenError::Forked { published }),
        }
    }

    fn committed(&self) -> u64 {
        self.checkpoint.as_ref().map_or(0, Checkpoint::size)
    }
}

impl Hashed {
    fn of(stored: &Stored) -> Result<Self, EntryError> {
        let leaf = stored.leaf()?;
        let body = if leaf.apply_reads_body() { stored.body(&leaf)?.map(Box::new) } else { None };
        let (hash, has_body) = (leaf_hash(stored.leaf.as_bytes()), stored.body.is_some());
        Ok(Self { hash, leaf, has_body, body })
    }
}

impl From<Unreadable> for OpenError {
    fn from(error: Unreadable) -> Self {
        if error.is_away { StoreError::Failed(error.cause).into() } else { Self::Unreadable(error) }
    }
}
