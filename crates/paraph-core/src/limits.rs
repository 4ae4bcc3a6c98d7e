//! The stated limits. Each is far above real use, and input beyond it is refused at once.

/// Bytes in a request body.
pub const BODY_BYTES: usize = 1 << 20;
/// Bytes in a leaf: what a tlog-tiles entry bundle can frame.
pub const LEAF_BYTES: usize = 65_535;
/// Levels of nesting in JSON arguments.
pub const JSON_DEPTH: usize = 64;
/// Effects in one action.
pub const EFFECTS: usize = 10_000;
/// Bytes in a path.
pub const PATH_BYTES: usize = 4096;
