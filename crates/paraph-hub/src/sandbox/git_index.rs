//! Keeps git working when a file that it tracks is hidden.
//!
//! git would take the mask for a change that it cannot read, and `git add -A` would fail. So for
//! the length of the run the index says that the file is unchanged.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::process::{WaitOptions, waitpid};

use super::bonds::{Bonds, Program};
use crate::environment::USUAL_PATH;

/// Init keeps no other limit while it waits, and a pipe in `.git` would hang git.
const SECONDS: u32 = 10;

/// It runs confined, since the repository's settings can run programs.
pub(super) struct Git<'a> {
    pub bonds: &'a Bonds,
    pub env: &'a [(String, String)],
    pub worktree: &'a Path,
}

impl Git<'_> {
    /// Returns the files that it marked. Those that the user had marked are left alone.
    pub fn mark_unchanged(&self, hidden: &[OsString]) -> Vec<OsString> {
        let listing = self.run(&["--literal-pathspecs", "ls-files", "-v", "-z"], hidden);
        let unmarked = listing.split(|byte| *byte == 0).filter_map(|line| line.strip_prefix(b"H "));
        let marked: Vec<_> = unmarked.map(|path| OsStr::from_bytes(path).to_owned()).collect();
        self.run(&["update-index", "--assume-unchanged"], &marked);
        marked
    }

    pub fn unmark(&self, marked: &[OsString]) {
        self.run(&["update-index", "--no-assume-unchanged"], marked);
    }

    /// If this fails, git later refuses the hidden file by name, and stages nothing wrong.
    fn run(&self, args: &[&str], paths: &[OsString]) -> Vec<u8> {
        if paths.is_empty() {
            return vec![];
        }
        let git = ["git", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"];
        let words = git.iter().chain(args).chain(&["--"]).map(OsStr::new);
        self.output(words.chain(paths.iter().map(AsRef::as_ref)).collect()).unwrap_or_default()
    }

    fn output(&self, argv: Vec<&OsStr>) -> io::Result<Vec<u8>> {
        let ((mut reader, writer), null) = (io::pipe()?, std::fs::File::open("/dev/null")?);
        let child = self.bonds.spawn(&Program {
            argv,
            env: self.env,
            path: USUAL_PATH,
            cwd: self.worktree,
            streams: [null.as_fd(), writer.as_fd(), null.as_fd()],
            terminal: None,
            seconds: SECONDS,
        })??;
        drop(writer);
        let mut output = vec![];
        reader.read_to_end(&mut output)?;
        waitpid(Some(child), WaitOptions::empty())?;
        Ok(output)
    }
}
