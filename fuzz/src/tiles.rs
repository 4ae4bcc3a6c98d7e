//! Exports: tiles, bundles of entries and bodies. The first byte picks a file of a sound export, and
//! the rest takes its place.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use paraph::Export;
use paraph_tlog::{Checkpoint, Place, Tiler, leaf_hash};

use crate::assert_printable;
use crate::history::{LOG, SAMPLE, tree_of};

/// Few, since each audit checks their signatures.
const SIZE: usize = 6;

static FILES: LazyLock<[(String, Vec<u8>); 5]> = LazyLock::new(|| {
    let (log, place) = (&SAMPLE.stored[..SIZE], Place::of(0, SIZE as u64));
    let (mut leaves, mut bodies, mut hashes) = (vec![], vec![], vec![]);
    for stored in log {
        let (leaf, body) = (stored.leaf.as_bytes(), stored.body.as_ref().unwrap().as_bytes());
        leaves.extend([&(leaf.len() as u16).to_be_bytes(), leaf].concat());
        bodies.extend([&(body.len() as u32).to_be_bytes(), body].concat());
        hashes.extend(leaf_hash(leaf).0);
    }
    let files = [
        ("checkpoint".into(), Checkpoint::sign(&tree_of(log), &LOG).note().into()),
        ("format".into(), b"paraph export 1\nactions: included\n".into()),
        (place.path("tile/0"), hashes),
        (place.path("tile/entries"), leaves),
        (place.path("bodies"), bodies),
    ];
    for (path, bytes) in &files {
        fs::create_dir_all(Path::new(".").join(path).parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    files
});

pub fn check(input: &[u8]) {
    let Some((choice, bytes)) = input.split_first() else { return };
    let (path, sound) = &FILES[usize::from(*choice) % FILES.len()];
    if let Some(mut tiler) = Tiler::resume(u64::from(*choice) * 0x0101, |_| Some(bytes.into())) {
        assert!(tiler.partial_tiles().all(|tile| tile.bytes == bytes));
        tiler.push(tiler.root());
    }
    replace(path, bytes);
    let report =
        Export::open(Path::new("."), LOG.verifier()).and_then(|it| it.audit(&[], |_, _| {}));
    replace(path, sound);
    match report {
        // A checkpoint may bear more signatures, and `format` has another sound text.
        Ok(report) if ["checkpoint", "format"].contains(&path.as_str()) => {
            assert_eq!(report.decided_again, SIZE as u64)
        }
        Ok(_) => assert_eq!(bytes, sound),
        Err(error) => {
            assert_ne!(bytes, sound, "{error}");
            assert_printable(error);
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    (0..).zip(&*FILES).map(|(choice, (_, bytes))| [&[choice], bytes.as_slice()].concat()).collect()
}

/// ext4 starts a write to the disk when a file is written over, but not for a new one.
fn replace(path: &str, bytes: &[u8]) {
    fs::remove_file(path).unwrap();
    fs::write(path, bytes).unwrap();
}
