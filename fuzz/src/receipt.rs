//! Receipts. The input is a receipt's file, or else entries for a thief with the log's key to sign:
//! a line each, of a leaf, a tab and a body.

use std::sync::LazyLock;

use paraph_audit::{Proven, Receipt, audit, leaf_hashes};
use paraph_core::*;
use paraph_tlog::Checkpoint;

use crate::assert_printable;
use crate::history::{LOG, LOG_KEY, SAMPLE, tree_of};

/// The entry that each sample is the receipt of, and those that it holds.
const SAMPLES: [(u64, &[u64]); 6] = [
    (0, &[0]),
    (8, &[0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]),
    (16, &[0, 2, 5, 6, 13, 14, 15, 16]),
    (17, &[0, 2, 3, 5, 17, 22, 33]),
    (23, &[0, 2, 4, 5, 23, 24, 25, 26]),
    (29, &[0, 1, 4, 27, 28, 29, 30, 31, 32]),
];

static HONEST: LazyLock<[Receipt; 6]> =
    LazyLock::new(|| SAMPLES.map(|(entry, held)| signed(&SAMPLE.stored, entry, held)));

pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    match Receipt::parse(&text).and_then(|receipt| Ok((receipt.verify(LOG.verifier())?, receipt))) {
        Ok((_, receipt)) => {
            let honest = HONEST.iter().find(|honest| honest.entry == receipt.entry).unwrap();
            assert_eq!(receipt.checkpoint, honest.checkpoint);
            assert_eq!(receipt.entries.len(), honest.entries.len());
            for (given, honest) in receipt.entries.iter().zip(&honest.entries) {
                assert!(
                    given.leaf == honest.leaf
                        && (given.body.is_none() || given.body == honest.body)
                );
            }
        }
        Err(error) => assert_printable(error),
    }
    forge(&text);
}

/// Each line takes the place in the sample log that its leaf names. The first is the subject.
fn forge(text: &str) -> Option<()> {
    let (mut log, mut held) = (SAMPLE.stored.clone(), vec![]);
    for line in text.lines() {
        let (leaf, body) = line.split_once('\t')?;
        let number = Leaf::parse(leaf).map_err(assert_printable).ok()?.entry.0;
        let body = Some(body.to_owned()).filter(|body| !body.is_empty());
        *log.get_mut(usize::try_from(number).ok()?)? = Stored { leaf: leaf.into(), body };
        held.push(number);
    }
    let entry = *held.first()?;
    held.sort_unstable();
    let receipt = signed(&log, entry, &held);
    let verified = receipt.verify(LOG.verifier()).map_err(assert_printable).ok()?;
    for Entry { leaf, .. } in verified.entries() {
        let is_honest = |honest: &Entry| honest.leaf.request == leaf.request;
        assert!(SAMPLE.entries.iter().any(is_honest), "no one signed {leaf:?}");
    }
    let story = verified.story();
    story.entries().for_each(|entry| assert_printable(entry.summary() + &entry.reason()));
    let has = |op| story.entries().any(|entry| entry.leaf.op() == Some(op));
    assert!(!matches!(story.stage(), Some(Stage::Succeeded | Stage::Failed)) || has(Op::Report));
    assert!(story.stage() != Some(Stage::Rejected) || has(Op::Reject));

    // What the receipt leaves to the audit, the audit finds. An erased action is beyond it.
    let changed = |number: &&u64| {
        let (forged, honest) = (log[**number as usize].leaf(), &SAMPLE.entries[**number as usize]);
        forged.is_ok_and(|it| it.request == honest.leaf.request && it.event != honest.leaf.event)
    };
    if held.iter().filter(changed).any(|number| log[*number as usize].body.is_some()) {
        let checkpoint = &receipt.checkpoint;
        assert_printable(audit(LOG.verifier(), checkpoint, &[], &log, |_, _| {}).unwrap_err());
    }
    Some(())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = vec![];
    for (receipt, (entry, held)) in HONEST.iter().zip(SAMPLES) {
        receipt.verify(LOG.verifier()).unwrap();
        seeds.push(serde_json::to_vec(receipt).unwrap());
        let line = |number: &u64| {
            let Stored { leaf, body } = &SAMPLE.stored[*number as usize];
            format!("{leaf}\t{}\n", body.as_deref().unwrap_or_default())
        };
        let others = held.iter().filter(|number| **number != entry);
        seeds.push([&entry].into_iter().chain(others).map(line).collect::<String>().into_bytes());
    }
    seeds
}

fn signed(log: &Vec<Stored>, entry: u64, held: &[u64]) -> Receipt {
    let tree = tree_of(log);
    let prove = |number: &u64| {
        let Stored { leaf, body } = log[*number as usize].clone();
        let proof = tree.prove_inclusion(*number, tree.size(), &|range| leaf_hashes(log, range));
        let proof = proof.unwrap().iter().map(|hash| Digest(hash.0)).collect();
        (EntryId(*number), Proven { leaf, body, proof })
    };
    let checkpoint = Checkpoint::sign(&tree, &LOG);
    Receipt::sign(EntryId(entry), &checkpoint, held.iter().map(prove).collect(), None, &LOG_KEY)
}
