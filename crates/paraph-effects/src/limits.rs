//! The stated limits of the analysis. Whatever lies past one is opaque.

/// Levels of nesting in a command: brackets, substitutions, wrappers and function calls.
pub const SHELL_DEPTH: usize = 48;
/// Words and operators in a command, and again the words that they expand to.
pub const SHELL_WORDS: usize = 500_000;
/// Variables and functions that one command defines.
pub const SHELL_NAMES: usize = 256;
/// Bytes that a command's words and here-documents may expand to in all.
pub const EXPANDED_BYTES: usize = 256 << 20;
/// Entries of folders that are looked at for one action.
pub const FOLDER_ENTRIES: usize = 1_000_000;
/// Effects recorded for one action. Of the rest, only those that rules hold, deny or charge.
pub const LISTED_EFFECTS: usize = 500;
/// Words recorded for one command, not counting its flags.
pub const LISTED_WORDS: usize = 200;
