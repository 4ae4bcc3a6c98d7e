//! Keeps git working when a file that it tracks is hidden.
//!
//! git would take the mask for a change that it cannot read, and `git add -A` would fail. So for
//! the length of the run the index says that the file is unchanged.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, Command, Stdio};

/// Starts a command confined, and in the working tree: the repository's settings can run programs.
pub(super) type Git<'a> = &'a dyn Fn(Command) -> io::Result<Child>;

/// Returns the files that it marked. Those that the user had marked are left alone.
pub(super) fn mark_unchanged(git: Git, hidden: &[OsString]) -> Vec<OsString> {
    let listing = run(git, &["--literal-pathspecs", "ls-files", "-v", "-z"], hidden);
    let unmarked = listing.split(|byte| *byte == 0).filter_map(|line| line.strip_prefix(b"H "));
    let marked: Vec<_> = unmarked.map(|path| OsStr::from_bytes(path).to_owned()).collect();
    run(git, &["update-index", "--assume-unchanged"], &marked);
    marked
}

pub(super) fn unmark(git: Git, marked: &[OsString]) {
    run(git, &["update-index", "--no-assume-unchanged"], marked);
}

/// If this fails, git later refuses the hidden file by name, and stages nothing wrong.
fn run(git: Git, args: &[&str], paths: &[OsString]) -> Vec<u8> {
    if paths.is_empty() {
        return vec![];
    }
    let mut command = Command::new("git");
    command.args(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"]);
    command.args(args).arg("--").args(paths).stdin(Stdio::null()).stderr(Stdio::null());
    command.stdout(Stdio::piped());
    git(command).and_then(Child::wait_with_output).map(|output| output.stdout).unwrap_or_default()
}
