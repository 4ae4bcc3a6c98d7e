//! Signed notes, checkpoints, cosignatures, their keys, and proofs as text.

use std::sync::LazyLock;

use paraph_tlog::*;

const SIZE: u64 = 21;
const COSIGNED_AT: u64 = 77;

static LOG: LazyLock<NoteSigner> = LazyLock::new(|| NoteSigner::new("log", [1; 32]));
static WITNESS: LazyLock<Cosigner> = LazyLock::new(|| Cosigner::new("witness", [2; 32]));
static TREE: LazyLock<Tree> = LazyLock::new(|| {
    let mut tree = Tree::default();
    (0..SIZE).for_each(|number| tree.push(leaf(number)));
    tree
});

pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let whole = (SIZE, TREE.root());
    if let Ok(key) = text.parse::<VerifierKey>() {
        assert_eq!(key.to_string(), text.trim());
    } else if let Ok(proof) = text.parse::<InclusionProof>() {
        assert_eq!(proof.to_string(), text);
        let claimed = leaf_hash(&proof.extra.unwrap_or_default());
        if check_inclusion(claimed, proof.index, whole, &proof.hashes).is_ok() {
            assert_eq!(claimed, leaf(proof.index));
        }
    } else if let Ok(proof) = text.parse::<ConsistencyProof>() {
        assert_eq!(proof.to_string(), text);
        // A witness checks a proof against whatever size and root a log has signed.
        let older = (proof.old, TREE.root_at(proof.old.min(SIZE), &leaves).unwrap());
        let newer = open(&proof.checkpoint).map_or(whole, |checkpoint| checkpoint.tree());
        if check_consistency(older, newer, &proof.hashes).is_ok() && newer == whole {
            assert_eq!(Ok(proof.hashes), TREE.prove_consistency(proof.old, SIZE, &leaves));
        }
    } else {
        open(text);
    }
}

/// A note as it is, or else a text that the log then signs.
fn open(text: &str) -> Option<Checkpoint> {
    let key = LOG.verifier();
    if let Ok(checkpoint) = Checkpoint::open(text, key) {
        assert_eq!(checkpoint.tree(), (SIZE, TREE.root()));
        assert!(WITNESS.verifier().cosigned(&checkpoint).ok().is_none_or(|at| at == COSIGNED_AT));
        return Some(checkpoint);
    }
    let note = LOG.sign(Some(text).filter(|text| text.ends_with('\n') && !text.contains('—'))?);
    assert_eq!(key.open(&note).ok()?, text);
    let checkpoint = Checkpoint::open(&note, key).ok()?;
    assert!(text.starts_with(&format!("log\n{}\n{}\n", checkpoint.size(), checkpoint.root())));
    Some(checkpoint)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let signed = Checkpoint::sign(&TREE, &LOG);
    let text = split_note(signed.note()).unwrap().0.to_owned();
    let inclusion = InclusionProof {
        extra: Some(b"5".into()),
        index: 5,
        hashes: TREE.prove_inclusion(5, SIZE, &leaves).unwrap(),
        checkpoint: signed.note().into(),
    };
    let hashes = TREE.prove_consistency(6, SIZE, &leaves).unwrap();
    [
        format!("{}{}", signed.note(), WITNESS.cosign(&signed, COSIGNED_AT)),
        format!("{text}an extension\n"),
        LOG.verifier().to_string(),
        inclusion.to_string(),
        ConsistencyProof { old: 6, hashes, checkpoint: text }.to_string(),
    ]
    .map(String::into_bytes)
    .into()
}

fn leaf(number: u64) -> Hash {
    leaf_hash(number.to_string().as_bytes())
}

fn leaves(range: std::ops::Range<u64>) -> Option<Vec<Hash>> {
    Some(range.map(leaf).collect())
}
