//! Checks the proofs of RFC 6962, sections 2.1.1 and 2.1.2. A tree is its size and its root.

use tlog_tiles::Hash;

/// Far beyond any log, and below where the arithmetic of a check would overflow.
const LARGEST_TREE: u64 = 1 << 62;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the proof does not hold")]
pub struct BadProof;

pub fn check_inclusion(
    leaf: Hash,
    number: u64,
    (size, root): (u64, Hash),
    proof: &[Hash],
) -> Result<(), BadProof> {
    (size <= LARGEST_TREE
        && tlog_tiles::check_record(&proof.to_vec(), size, root, number, leaf).is_ok())
    .then_some(())
    .ok_or(BadProof)
}

pub fn check_consistency(
    older: (u64, Hash),
    (size, root): (u64, Hash),
    proof: &[Hash],
) -> Result<(), BadProof> {
    (size <= LARGEST_TREE
        && tlog_tiles::check_tree(&proof.to_vec(), size, root, older.0, older.1).is_ok())
    .then_some(())
    .ok_or(BadProof)
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde_json::Value;

    use super::*;
    use crate::leaf_hash;

    /// Some cases use short filler for a hash. Hashing that keeps equal ones equal.
    fn hash(value: &Value) -> Hash {
        let bytes = BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).unwrap();
        bytes.clone().try_into().map_or_else(|_| leaf_hash(&bytes), Hash)
    }

    /// The cases of transparency-dev/merkle, one a line, if `PARAPH_VECTORS` names their folder.
    #[test]
    fn published_vectors_pass_and_fail_as_marked() {
        let Some(folder) = std::env::var_os("PARAPH_VECTORS") else { return };
        let read =
            |name: &str| std::fs::read_to_string(std::path::Path::new(&folder).join(name)).unwrap();
        let lines = read("rfc6962-inclusion.jsonl") + &read("rfc6962-consistency.jsonl");
        for line in lines.lines() {
            let case: Value = serde_json::from_str(line).unwrap();
            let number = |key: &str| case[key].as_u64().unwrap();
            let proof: Vec<_> = case["proof"].as_array().into_iter().flatten().map(hash).collect();
            // The API takes only 32-byte hashes, and the reference refuses any other for a leaf.
            let result = match case["leafHash"].as_str() {
                Some(leaf) => Hash::parse_hash(leaf).map_err(|_| BadProof).and_then(|leaf| {
                    check_inclusion(
                        leaf,
                        number("leafIdx"),
                        (number("treeSize"), hash(&case["root"])),
                        &proof,
                    )
                }),
                None => check_consistency(
                    (number("size1"), hash(&case["root1"])),
                    (number("size2"), hash(&case["root2"])),
                    &proof,
                ),
            };
            assert_eq!(result.is_err(), case["wantErr"], "{line}");
        }
        assert_eq!(lines.lines().count(), 196);
    }

    #[test]
    fn absurd_sizes_are_refused() {
        let any = leaf_hash(b"");
        assert_eq!(check_inclusion(any, 0, (u64::MAX, any), &[any; 64]), Err(BadProof));
        assert_eq!(check_inclusion(any, 1, (LARGEST_TREE, any), &[any; 62]), Err(BadProof));
        assert_eq!(check_consistency((1, any), (u64::MAX, any), &[any; 64]), Err(BadProof));
    }
}
