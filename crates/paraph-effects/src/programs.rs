//! paraph's two programs, which lie side by side.

use std::env;
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::Context;

/// `paraph hook` as a program of its own.
pub const HOOK_PROGRAM: &str = "paraph-hook";

/// This process's program, or for a hook the `paraph` beside it.
pub fn main_program() -> Option<PathBuf> {
    static THIS: LazyLock<Option<PathBuf>> = LazyLock::new(|| env::current_exe().ok());
    let this = THIS.clone()?;
    Some(if this.ends_with(HOOK_PROGRAM) { this.with_file_name("paraph") } else { this })
}

impl Context {
    /// The paths of both, whether or not they exist.
    pub fn programs(&self) -> impl Iterator<Item = PathBuf> {
        self.program.iter().flat_map(|main| [main.clone(), main.with_file_name(HOOK_PROGRAM)])
    }
}
