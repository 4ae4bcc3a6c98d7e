//! What must hold of each of paraph's parsers on any input, and the samples to start from.
//!
//! `scripts/fuzz` runs these under libFuzzer. A target that needs files makes them in the current
//! folder.
#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, reason = "it is test code")]

mod gate;
mod history;
mod hook;
mod mcp;
mod note;
mod passkey;
mod policy;
mod program;
mod receipt;
mod request;
mod shell;
mod signal;
mod tiles;

use std::fmt::Display;

use paraph_core::Printable;

pub struct Target {
    pub name: &'static str,
    /// Panics if a property fails.
    pub check: fn(&[u8]),
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! targets {
    ($($name:ident),+) => {
        &[$(Target { name: stringify!($name), check: $name::check, seeds: $name::seeds }),+]
    };
}

pub const TARGETS: &[Target] =
    targets!(request, policy, receipt, note, tiles, passkey, shell, program, hook, mcp, signal);

/// The parts of an input that has several, between zero bytes. Missing ones are empty.
fn parts<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut parts = input.splitn(N, |byte| *byte == 0);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

#[track_caller]
fn assert_printable(text: impl Display) {
    let text = text.to_string();
    assert!(!text.contains(Printable::is_hidden), "it could act on a terminal: {text:?}");
}
