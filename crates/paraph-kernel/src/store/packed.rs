//! A leaf as SQLite keeps it: one LZ4 block, which saves the third of it that every leaf repeats.

use std::cell::RefCell;

use lz4_flex::block::{compress_with_dict, decompress_into_with_dict};
use paraph_core::limits;

/// Part of the file format: not one byte of it may change.
const DICTIONARY: &[u8] = concat!(
    r#"{"deny":{"rule":{"rule":{"link":{"delegation":"#,
    r#","event":"done","request":{"identity":"hub","key":"=","op":"report","time":,"about":"#,
    r#"{"v":1,"entry":,"time":18,"event":{"allow":{"cost":{"energy":"25"},"#,
    r#""rule":{"link":{"scope":"default"},"policy":2,"number":1}}},"#,
    r#""request":{"identity":"agent","key":"=","op":"act","time":,"nonce":"","body":""#,
    r#"","signature":"=="},"scope":"default","delegation":,"mission":,"once":{"key":"","action":""#,
)
.as_bytes();

thread_local! {
    static UNPACKED: RefCell<Vec<u8>> = RefCell::new(vec![0; limits::LEAF_BYTES]);
}

pub(super) fn pack(leaf: &str) -> Vec<u8> {
    compress_with_dict(leaf.as_bytes(), DICTIONARY)
}

pub(super) fn unpack(packed: &[u8]) -> Option<String> {
    UNPACKED.with_borrow_mut(|buffer| {
        let length = decompress_into_with_dict(packed, buffer, DICTIONARY).ok()?;
        str::from_utf8(buffer.get(..length)?).ok().map(str::to_owned)
    })
}
