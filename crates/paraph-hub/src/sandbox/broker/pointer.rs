//! The files that send git to another folder: `.git`, when it is a file, and `commondir`.
//!
//! They may lead only to a `.git` folder, or below its `modules` or `worktrees`. No checkout can
//! put anything there, and no link or folder from elsewhere is let in.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use super::judge::Judge;
use super::{Result, errno, memory_file};
use crate::survey::Guard;

/// More than any path.
const POINTER_BYTES: usize = 8192;
/// A draft that nothing was written to is given up after so many more.
const MOST_DRAFTS: usize = 16;

/// What the command writes in place of a pointer. git writes these with no `rename`, so the text
/// is judged and copied before the command's next call, or when it ends.
pub(super) struct Draft {
    text: File,
    pointer: File,
    real: PathBuf,
}

impl Judge {
    /// 0 for a `.git` folder, 1 for its `modules` and `worktrees`, and more for what is in those.
    pub(super) fn depth_in_git(&self, path: &Path) -> Option<usize> {
        depth_in_git(path, self.guards.lock().first().and_then(Guard::common_dir))
    }

    /// Whether `text` may be that of the pointer at `real`.
    pub(super) fn leads_safely(&self, real: &Path, text: &[u8]) -> bool {
        let Ok(line) = str::from_utf8(text).map(|it| it.trim_end_matches(['\r', '\n'])) else {
            return false;
        };
        match line.strip_prefix("gitdir: ") {
            _ if line.is_empty() => true,
            _ if line.contains(char::is_control) => false,
            Some(path) if is_named(real, ".git") => self.depth_in_git(path.as_ref()).is_some(),
            _ => {
                is_named(real, "commondir") && line == "../.." && self.depth_in_git(real) > Some(2)
            }
        }
    }

    /// Returns the file for the command to write.
    pub(super) fn draft(&self, pointer: OwnedFd, real: &Path) -> Result<OwnedFd> {
        let text = memory_file()?;
        let (commands, mut drafts) = (text.try_clone().map_err(errno)?, self.drafts.lock());
        if drafts.len() >= MOST_DRAFTS {
            drafts.remove(0);
        }
        drafts.push(Draft { text, pointer: pointer.into(), real: real.to_owned() });
        Ok(commands.into())
    }

    pub fn settle_drafts(&self) {
        self.drafts.lock().retain(|Draft { text, pointer, real }| {
            let mut bytes = [0; POINTER_BYTES];
            let written = text.read_at(&mut bytes, 0).ok().and_then(|count| bytes.get(..count));
            match written {
                Some([]) => return true,
                Some(text) if self.leads_safely(real, text) => {
                    // Half a path could lead anywhere.
                    if pointer.set_len(0).and_then(|()| pointer.write_all_at(text, 0)).is_err() {
                        let _ = pointer.set_len(0);
                    }
                }
                _ => drop(self.refuse_in_git(real)),
            }
            false
        });
    }
}

/// Some file systems ignore case.
pub(super) fn is_named(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|last| last.eq_ignore_ascii_case(name))
}

/// By its text alone, so that it stays true wherever the folders above it move or lead.
fn depth_in_git(path: &Path, common_dir: Option<&Path>) -> Option<usize> {
    let tops = path.ancestors().filter(|it| is_named(it, ".git") || Some(*it) == common_dir);
    let depth_below = |top| {
        let below: Vec<_> = path.strip_prefix(top).ok()?.components().collect();
        let is_shelf = |it: &Component| {
            ["modules", "worktrees"].iter().any(|name| it.as_os_str().eq_ignore_ascii_case(name))
        };
        let descends = below.iter().all(|it| matches!(it, Component::Normal(_)));
        (descends && below.first().is_none_or(is_shelf)).then_some(below.len())
    };
    tops.filter_map(depth_below).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_gits_own_folders_have_a_depth() {
        for (path, depth) in [
            ("/app/.git", Some(0)),
            ("../.git/", Some(0)),
            ("../../.git/modules/libs/a", Some(3)),
            ("/app/.git/worktrees/a", Some(2)),
            ("/app/.git/modules/a/.git", Some(3)),
            ("/app.bare/worktrees/a", Some(2)),
            ("/other.bare/worktrees/a", None),
            ("/app/a.git", None),
            ("/app/.git/objects", None),
            ("/app/.git/..", None),
            ("/app/.git/modules/../../a", None),
            ("/app/.git/modules/a/..", None),
            ("", None),
        ] {
            assert_eq!(depth_in_git(path.as_ref(), Some("/app.bare".as_ref())), depth, "{path}");
        }
    }
}
