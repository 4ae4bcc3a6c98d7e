//! The Merkle tree of RFC 6962, section 2.1.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use sha2::{Digest, Sha256};
use tlog_tiles::{Hash, HashReader, node_hash};

/// Hashes below this level are worked out again from their 16 leaves. That keeps the tree at 4 bytes
/// an entry, and a proof at two short reads.
const LOWEST_KEPT: u8 = 4;
const BLOCK: u64 = 1 << LOWEST_KEPT;

/// Gives the hashes of a range of leaves, or `None` if they cannot be read.
pub type Leaves<'a> = &'a dyn Fn(Range<u64>) -> Option<Vec<Hash>>;

#[derive(Debug, Default)]
pub struct Tree {
    size: u64,
    /// The roots of the full subtrees that make up the tree, largest first.
    edge: Vec<Hash>,
    /// The roots of the full subtrees, by level from [`LOWEST_KEPT`] up.
    levels: Vec<VecDeque<Hash>>,
    /// How many of its newest a level keeps, if not all.
    kept: Option<usize>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TreeError {
    #[error("that is outside the tree")]
    Outside,
    #[error("the leaves that the proof needs cannot be read")]
    Unreadable,
}

pub fn leaf_hash(leaf: &[u8]) -> Hash {
    Hash(Sha256::new().chain_update([0]).chain_update(leaf).finalize().into())
}

impl Tree {
    /// One that keeps only so many hashes of each level, so that its memory hardly grows. The further
    /// back a root or a proof lies, the more leaves are then read for it.
    pub fn forgetful(kept: usize) -> Self {
        Self { kept: Some(kept), ..Self::default() }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn push(&mut self, leaf: Hash) {
        let mut hash = leaf;
        for level in 1..=self.size.trailing_ones() as usize {
            let Some(left) = self.edge.pop() else { break };
            hash = node_hash(left, hash);
            if let Some(kept) = level.checked_sub(LOWEST_KEPT.into()) {
                match self.levels.get_mut(kept) {
                    Some(hashes) => {
                        if self.kept == Some(hashes.len()) {
                            hashes.pop_front();
                        }
                        hashes.push_back(hash);
                    }
                    None => self.levels.push([hash].into()),
                }
            }
        }
        self.edge.push(hash);
        self.size += 1;
    }

    pub fn root(&self) -> Hash {
        self.edge
            .iter()
            .rev()
            .copied()
            .reduce(|right, left| node_hash(left, right))
            .unwrap_or(tlog_tiles::EMPTY_HASH)
    }

    /// The root that the tree had at an earlier size.
    pub fn root_at(&self, size: u64, leaves: Leaves) -> Result<Hash, TreeError> {
        if size == self.size {
            return Ok(self.root());
        }
        self.read(size < self.size, leaves, |hashes| tlog_tiles::tree_hash(size, hashes))
    }

    /// In the tree as it was at `size`.
    pub fn prove_inclusion(
        &self,
        leaf: u64,
        size: u64,
        leaves: Leaves,
    ) -> Result<Vec<Hash>, TreeError> {
        self.read(leaf < size && size <= self.size, leaves, |hashes| {
            tlog_tiles::prove_record(size, leaf, hashes)
        })
    }

    pub fn prove_consistency(
        &self,
        older: u64,
        newer: u64,
        leaves: Leaves,
    ) -> Result<Vec<Hash>, TreeError> {
        self.read((1..=newer).contains(&older) && newer <= self.size, leaves, |hashes| {
            tlog_tiles::prove_tree(newer, older, hashes)
        })
    }

    fn read<T>(
        &self,
        is_inside: bool,
        leaves: Leaves,
        work: impl FnOnce(&Hashes) -> Result<T, tlog_tiles::Error>,
    ) -> Result<T, TreeError> {
        if !is_inside {
            return Err(TreeError::Outside);
        }
        work(&Hashes { tree: self, leaves, blocks: RefCell::default() })
            .map_err(|_| TreeError::Unreadable)
    }
}

struct Hashes<'a> {
    tree: &'a Tree,
    leaves: Leaves<'a>,
    blocks: RefCell<BTreeMap<u64, Option<Vec<Hash>>>>,
}

impl Hashes<'_> {
    fn get(&self, level: u8, number: u64) -> Option<Hash> {
        let Hashes { tree, .. } = self;
        if let Some(kept) = level.checked_sub(LOWEST_KEPT) {
            let hashes = tree.levels.get(usize::from(kept))?;
            let forgotten = (tree.size >> level) - hashes.len() as u64;
            return match number.checked_sub(forgotten) {
                Some(place) => hashes.get(usize::try_from(place).ok()?).copied(),
                None => root_of(&(self.leaves)(number << level..(number + 1) << level)?, level),
            };
        }
        // The right edge is in every proof, and needs no read.
        if tree.size >> level == number + 1 && number.is_multiple_of(2) {
            return tree.edge.get((tree.size >> level).count_ones() as usize - 1).copied();
        }
        let (first, mut blocks) = (number << level, self.blocks.borrow_mut());
        let start = first - first % BLOCK;
        let block = blocks
            .entry(start)
            .or_insert_with(|| (self.leaves)(start..tree.size.min(start + BLOCK)))
            .as_ref()?;
        root_of(block.get((first - start) as usize..)?, level)
    }
}

/// Of the subtree of this level that starts with the first of the leaves.
fn root_of(leaves: &[Hash], level: u8) -> Option<Hash> {
    let mut subtree = Tree::default();
    leaves.get(..1 << level)?.iter().for_each(|leaf| subtree.push(*leaf));
    Some(subtree.root())
}

impl HashReader for Hashes<'_> {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        let get = |index: &u64| {
            let (level, number) = tlog_tiles::split_stored_hash_index(*index);
            self.get(level, number).ok_or(tlog_tiles::Error::InvalidProof)
        };
        indexes.iter().map(get).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::{check_consistency, check_inclusion};

    fn leaf(number: u64) -> Hash {
        leaf_hash(&number.to_be_bytes())
    }

    /// The RFC's own definition.
    fn root_by_definition(leaves: Range<u64>) -> Hash {
        if leaves.end - leaves.start == 1 {
            return leaf(leaves.start);
        }
        let split = leaves.start + (leaves.end - leaves.start).next_power_of_two() / 2;
        node_hash(root_by_definition(leaves.start..split), root_by_definition(split..leaves.end))
    }

    #[test]
    fn every_root_and_proof_of_small_trees_holds() {
        let leaves = |range: Range<u64>| Some(range.map(leaf).collect());
        let (mut tree, mut roots) = (Tree::default(), vec![]);
        for size in 1..=70 {
            tree.push(leaf(size - 1));
            roots.push(root_by_definition(0..size));
            assert_eq!(Some(&tree.root()), roots.last());
            for (number, root) in (0..size).zip(&roots) {
                assert_eq!(tree.root_at(number + 1, &leaves).unwrap(), *root);
                let proof = tree.prove_inclusion(number, size, &leaves).unwrap();
                check_inclusion(leaf(number), number, (size, tree.root()), &proof).unwrap();
                let proof = tree.prove_consistency(number + 1, size, &leaves).unwrap();
                check_consistency((number + 1, *root), (size, tree.root()), &proof).unwrap();
            }
        }
        for (older, newer) in (1..70).flat_map(|newer| (1..=newer).map(move |older| (older, newer)))
        {
            let [older, newer] = [older, newer].map(|size| (size, roots[size as usize - 1]));
            check_consistency(
                older,
                newer,
                &tree.prove_consistency(older.0, newer.0, &leaves).unwrap(),
            )
            .unwrap();
            check_inclusion(
                leaf(older.0 - 1),
                older.0 - 1,
                newer,
                &tree.prove_inclusion(older.0 - 1, newer.0, &leaves).unwrap(),
            )
            .unwrap();
        }
        assert_eq!(tree.prove_inclusion(70, 70, &leaves), Err(TreeError::Outside));
        assert_eq!(tree.prove_inclusion(3, 70, &|_| None), Err(TreeError::Unreadable));
    }

    #[test]
    fn a_forgetful_tree_gives_the_same_roots_from_a_few_hashes() {
        let leaves = |range: Range<u64>| Some(range.map(leaf).collect());
        let (mut tree, mut roots) = (Tree::forgetful(4), vec![]);
        for number in 0..1500 {
            tree.push(leaf(number));
            roots.push(tree.root());
        }
        assert!(tree.levels.iter().all(|level| level.len() <= 4));
        for (size, root) in (1..).zip(roots).step_by(7) {
            assert_eq!(tree.root_at(size, &leaves), Ok(root), "{size}");
        }
    }

    #[test]
    fn a_proof_reads_a_few_leaves_however_large_the_tree() {
        let mut tree = Tree::default();
        (0..20_011).for_each(|number| tree.push(leaf(number)));
        let read = Cell::new(0);
        let leaves = |range: Range<u64>| {
            Some(range.inspect(|_| read.set(read.get() + 1)).map(leaf).collect())
        };
        assert_eq!(tree.prove_inclusion(777, tree.size(), &leaves).unwrap().len(), 15);
        assert_eq!(read.get(), 16);
    }
}
