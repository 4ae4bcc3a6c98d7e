//! Tiles (c2sp.org/tlog-tiles): the tree as static files of up to 256 hashes each.

use std::fmt::Display;

use tlog_tiles::Hash;

use crate::Tree;

/// Hashes in a full tile, and entries in a full bundle.
pub const TILE_WIDTH: u64 = 256;

/// One tile's place among those of its level, or one bundle's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub number: u64,
    pub width: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Tile {
    pub path: String,
    pub bytes: Vec<u8>,
}

/// Makes a tree's tiles as its leaves come, keeping only those that are not full yet.
#[derive(Debug, Default)]
pub struct Tiler {
    size: u64,
    /// From level 0 up.
    partial: Vec<Vec<Hash>>,
}

impl Place {
    /// Of item `index`, when there are `count` at its level.
    pub fn of(index: u64, count: u64) -> Self {
        let number = index / TILE_WIDTH;
        Self { number, width: count.saturating_sub(number * TILE_WIDTH).min(TILE_WIDTH) }
    }

    /// As in `FOLDER/x001/234.p/17`.
    pub fn path(self, folder: impl Display) -> String {
        let (mut path, mut rest) = (format!("{:03}", self.number % 1000), self.number / 1000);
        while rest > 0 {
            (path, rest) = (format!("x{:03}/{path}", rest % 1000), rest / 1000);
        }
        if self.width == TILE_WIDTH {
            format!("{folder}/{path}")
        } else {
            format!("{folder}/{path}.p/{}", self.width)
        }
    }
}

impl Tiler {
    /// Goes on from a tree of this size, given a way to read its partial tiles by their path.
    pub fn resume(size: u64, read: impl Fn(&str) -> Option<Vec<u8>>) -> Option<Self> {
        let level = |level: usize| {
            let count = size >> (8 * level);
            let place = Place::of(count, count);
            let bytes = if place.width == 0 { vec![] } else { read(&tile_path(level, place))? };
            (bytes.len() as u64 == place.width * 32)
                .then(|| bytes.as_chunks().0.iter().copied().map(Hash).collect())
        };
        Some(Self {
            size,
            partial: (0..8)
                .take_while(|level| size >> (8 * level) > 0)
                .map(level)
                .collect::<Option<_>>()?,
        })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Gives the tiles that this leaf fills.
    pub fn push(&mut self, leaf: Hash) -> Vec<Tile> {
        self.size += 1;
        let (mut full, mut hash) = (vec![], leaf);
        for (level, hashes) in self.partial.iter_mut().enumerate() {
            hashes.push(hash);
            if (hashes.len() as u64) < TILE_WIDTH {
                return full;
            }
            full.push(tile(level, self.size, hashes));
            let mut subtree = Tree::default();
            hashes.drain(..).for_each(|hash| subtree.push(hash));
            hash = subtree.root();
        }
        self.partial.push(vec![hash]);
        full
    }

    pub fn partial_tiles(&self) -> impl Iterator<Item = Tile> {
        self.partial
            .iter()
            .enumerate()
            .filter(|(_, hashes)| !hashes.is_empty())
            .map(|(level, hashes)| tile(level, self.size, hashes))
    }

    pub fn root(&self) -> Hash {
        // What lies below a level is a last, shorter subtree beside that level's hashes.
        let fold = |below: Option<Hash>, hashes: &Vec<Hash>| {
            let mut tree = Tree::default();
            hashes.iter().copied().chain(below).for_each(|hash| tree.push(hash));
            (tree.size() > 0).then(|| tree.root())
        };
        self.partial.iter().fold(None, fold).unwrap_or(tlog_tiles::EMPTY_HASH)
    }
}

/// The last tile of its level in a tree of this size.
fn tile(level: usize, size: u64, hashes: &[Hash]) -> Tile {
    let count = size >> (8 * level);
    Tile {
        path: tile_path(level, Place::of(count - 1, count)),
        bytes: hashes.iter().flat_map(|hash| hash.0).collect(),
    }
}

fn tile_path(level: usize, place: Place) -> String {
    place.path(format_args!("tile/{level}"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::leaf_hash;

    #[test]
    fn a_tree_of_70000_has_the_tiles_that_the_specification_lists() {
        let (mut tiler, mut tree, mut files) = (Tiler::default(), Tree::default(), BTreeMap::new());
        for number in 0..70_000u64 {
            let leaf = leaf_hash(&number.to_be_bytes());
            tree.push(leaf);
            files.extend(tiler.push(leaf).into_iter().map(|tile| (tile.path, tile.bytes)));
            if [1, 255, 256, 257, 65_536, 65_537, 70_000].contains(&tree.size()) {
                let partial: BTreeMap<_, _> =
                    tiler.partial_tiles().map(|tile| (tile.path, tile.bytes)).collect();
                tiler = Tiler::resume(tree.size(), |path| partial.get(path).cloned()).unwrap();
                assert_eq!(tiler.root(), tree.root());
            }
        }
        assert_eq!(
            (files.len(), files["tile/0/272"].len(), files["tile/1/000"].len()),
            (274, 8192, 8192)
        );
        let partial: Vec<_> = tiler.partial_tiles().map(|tile| tile.path).collect();
        assert_eq!(partial, ["tile/0/273.p/112", "tile/1/001.p/17", "tile/2/000.p/1"]);
        assert_eq!(Place { number: 1_234_067, width: 256 }.path("tile/0"), "tile/0/x001/x234/067");
    }
}
