//! Requests: their headers and bodies, and all that `decide` and `apply` do with them.
//!
//! The first byte says how many of the sample log's entries come first. The rest is a script.

use paraph_core::*;

use crate::history::{History, SAMPLE, SCRIPT};

/// Each costs a signature, and few requests can depend on more.
const LINES: usize = 6;

pub fn check(input: &[u8]) {
    let Some((size, script)) = input.split_first() else { return };
    let script = String::from_utf8_lossy(script);
    if let Some(request) = Request::from_http(Op::Act, &script, vec![]) {
        let again = Request::from_http(Op::Act, &request.header.authorization(), vec![]);
        return assert_eq!(again, Some(request));
    }
    let mut history = History::after(&SAMPLE.entries[..usize::from(*size) % SAMPLE.entries.len()]);
    for line in script.lines().take(LINES) {
        let Some(leaf) = history.run(line) else { continue };
        let (signer, op) = (leaf.signer().unwrap(), leaf.op().unwrap());
        let is_the_owners = matches!(op, Op::Enrol | Op::Invite | Op::Erase | Op::Unfreeze);
        assert!(leaf.is_denial() || !is_the_owners || history.state.owner() == Some(signer));
        let written = history.entries.last().unwrap().body.as_ref().unwrap().to_bytes();
        assert_eq!(Body::parse(op, &written).unwrap().to_bytes(), written);
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let lines: Vec<_> = SCRIPT.lines().map(|line| line.trim_start_matches('!')).collect();
    let requests =
        SAMPLE.entries.iter().filter_map(|it| Some((it.id(), it.leaf.request.as_ref()?)));
    let mut seeds = vec![];
    for (place, (EntryId(size), header)) in requests.enumerate() {
        let three = lines[place..lines.len().min(place + 3)].join("\n");
        let query = r#"owner 0 query {"receipt":{"entry":1}}"#;
        let others = [header.authorization(), query.to_owned()].into_iter().filter(|_| place == 0);
        for script in [lines[place].to_owned(), three].into_iter().chain(others) {
            seeds.push([&[size as u8], script.as_bytes()].concat());
        }
    }
    seeds
}
