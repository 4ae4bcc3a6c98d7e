//! Whether the command may do a thing to a real path: the word of its view and of its guards.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use paraph_core::{Access, Decision, Effect};
use parking_lot::Mutex;
use rustix::fs::Stat;
use rustix::io::Errno;

use super::pointer::{Draft, is_named};
use super::repository::Part;
use super::resolve::Place;
use super::{PASSING, Result};
use crate::survey::{ANY_NAME, Guard};
use crate::view::{Mount, View};

const MOST_REFUSALS: usize = 100;

pub(in crate::sandbox) struct Judge {
    view: View,
    /// Whether `/tmp`, `/dev/shm` and `/dev/pts` are the command's own.
    has_namespaces: bool,
    /// One for the rules at the start, and one for each change since.
    pub(super) guards: Mutex<Vec<Guard>>,
    /// The folders that the command made under a name that a rule is about, by device and inode.
    new_folders: Mutex<BTreeSet<(u64, u64)>>,
    /// What an approver has signed for since the start, when a hook inside asked.
    admitted: Mutex<Vec<Effect>>,
    refused: Mutex<Vec<Effect>>,
    pub(super) drafts: Mutex<Vec<Draft>>,
    /// The number under `/dev/pts` of the command's terminal, if nothing is typed into that.
    pub keyless_terminal: OnceLock<u32>,
}

impl Judge {
    pub fn new(view: View, has_namespaces: bool) -> Self {
        let (guards, new_folders, admitted, refused, drafts, keyless_terminal) = Default::default();
        Self {
            view,
            has_namespaces,
            guards,
            new_folders,
            admitted,
            refused,
            drafts,
            keyless_terminal,
        }
    }

    pub fn add(&self, guard: Guard) {
        self.guards.lock().push(guard);
    }

    pub fn admit(&self, effects: Vec<Effect>) {
        self.admitted.lock().extend(effects);
    }

    /// What a rule, and not the lack of one, kept from the command.
    pub fn refused(&self) -> Vec<Effect> {
        self.refused.lock().clone()
    }

    pub(super) fn check(&self, access: Access, path: &Path) -> Result {
        if matches!(access, Access::Create | Access::Write)
            && path.iter().rev().take(2).any(is_passing)
        {
            return Err(Errno::ACCESS);
        }
        match self.view.at(path) {
            Some((_, Mount::Write)) => {}
            Some((_, Mount::Read | Mount::Text(_))) if access == Access::Read => {}
            Some((_, Mount::Hidden)) => return self.refuse(access, path),
            Some((mask, Mount::Read)) if self.view.is_mask(mask) => {
                return self.refuse(access, path).or(Err(Errno::ROFS));
            }
            None | Some((_, Mount::Empty)) if self.is_its_own(access, path) => return Ok(()),
            _ if access == Access::Read || !self.has_namespaces => return Err(Errno::ACCESS),
            _ => return Err(Errno::ROFS),
        }
        match self.decision(access, path) {
            Decision::Allow => Ok(()),
            Decision::Hold if self.is_admitted(access, path) => Ok(()),
            _ => self.refuse(access, path),
        }
    }

    /// What the view has in place of this file's content, where no mount can show it.
    pub(super) fn text_for(&self, path: &Path) -> Option<&[u8]> {
        match self.view.get(path).filter(|_| !self.has_namespaces)? {
            Mount::Text(text) => Some(text),
            _ => None,
        }
    }

    /// For the real path of an open file, which may have lost its name or never had one.
    pub(super) fn check_file(&self, access: Access, path: &Path) -> Result {
        match path.as_os_str().as_bytes().strip_suffix(b" (deleted)") {
            _ if !path.is_absolute() => Ok(()),
            Some(former) if former.starts_with(b"/memfd:") => Ok(()),
            Some(former) => {
                self.check(access, OsStr::from_bytes(former).as_ref()).and(self.check(access, path))
            }
            None => self.check(access, path),
        }
    }

    /// A folder is judged by what it may hold, as in the view.
    pub(super) fn check_folder(&self, access: Access, path: &Path) -> Result {
        let is_open = self.is_lasting(path)
            && !path.file_name().is_some_and(is_passing)
            && self.decision(Access::Create, &path.join(ANY_NAME)) == Decision::Allow;
        if is_open { Ok(()) } else { self.check(access, path) }
    }

    /// For removing or replacing what has this name.
    pub(super) fn check_entry(&self, access: Access, path: &Path) -> Result {
        self.check(access, path)?;
        let is_fixed = self.view.pins.contains(path.as_os_str()) || self.view.get(path).is_some();
        if is_fixed { Err(Errno::BUSY) } else { Ok(()) }
    }

    /// Under another name, a file is free of all that restricted it.
    pub(super) fn check_departure(&self, path: &Path) -> Result {
        self.check(Access::Read, path)?;
        self.check(Access::Write, path)?;
        self.check_entry(Access::Delete, path)
    }

    /// A link named `.claude` would make any folder's `settings.json` the host's.
    pub(super) fn check_symlink(&self, path: &Path) -> Result {
        let leads = self.guards.lock().iter().any(|guard| guard.leads_to_restrictions(path));
        if leads && self.is_lasting(path) { self.refuse(Access::Create, path) } else { Ok(()) }
    }

    pub(super) fn is_alike_below(&self, one: &Path, other: &Path) -> bool {
        self.guards.lock().iter().all(|guard| guard.is_alike_below(one, other))
    }

    /// Whether it is in a real folder that may be written, and so outlives the command.
    pub(super) fn is_lasting(&self, path: &Path) -> bool {
        matches!(self.view.at(path), Some((_, Mount::Write)))
    }

    /// Whether it, or the folder that has its name, is lasting.
    pub(super) fn is_in_reach(&self, path: &Path) -> bool {
        path.ancestors().take(2).any(|it| self.is_lasting(it))
    }

    /// Whether the command may write what it likes to this part of a repository.
    pub(super) fn allows_in_git(&self, path: &Path) -> bool {
        let usual = self.usual_name(path);
        !self.is_in_reach(path)
            || [path, &usual].iter().any(|it| self.is_admitted(Access::Write, it))
            || self.strictest(|guard| guard.decision_as(path, &usual)) == Decision::Allow
    }

    pub(super) fn refuse_in_git(&self, path: &Path) -> Result {
        self.refuse(Access::Write, &self.usual_name(path))
    }

    pub(super) fn refuse(&self, access: Access, path: &Path) -> Result {
        let mut refused = self.refused.lock();
        if let Ok(path) = paraph_core::AbsPath::try_from(path) {
            let effect = Effect::file(access, path.into());
            if refused.len() < MOST_REFUSALS && !refused.contains(&effect) {
                refused.push(effect);
            }
        }
        Err(Errno::ACCESS)
    }

    pub(super) fn note_new_folder(&self, place: &Place) {
        let is_notable = self.depth_in_git(&place.real).is_some()
            || self.decision(Access::Delete, &place.real) != Decision::Allow;
        if let Some(found) = is_notable.then(|| place.found().ok()).flatten() {
            self.new_folders.lock().insert((found.st_dev, found.st_ino));
        }
    }

    /// Returns whether it was one.
    pub(super) fn forget_new_folder(&self, found: &Stat) -> bool {
        self.new_folders.lock().remove(&(found.st_dev, found.st_ino))
    }

    /// Whether the command made this folder, under a name that a rule is about.
    pub(super) fn is_new(&self, folder: &Path) -> bool {
        let found = rustix::fs::lstat(folder);
        found.is_ok_and(|it| self.new_folders.lock().contains(&(it.st_dev, it.st_ino)))
    }

    /// Whether this is the held `config`, `hooks` or a sample hook in a `.git`, or a submodule's
    /// folder, that the command made. `git init` cannot do without them.
    pub(super) fn is_part_of_new_repository(&self, path: &Path) -> bool {
        let is_sample = path.extension().is_some_and(|extension| extension == "sample");
        let part = if is_sample { path.parent().unwrap_or(path) } else { path };
        (part.ends_with("hooks") || path.ends_with("config"))
            && part.parent().is_some_and(|it| self.depth_in_git(it).is_some() && self.is_new(it))
            && self.is_lasting(path)
            && self.decision(Access::Write, path) == Decision::Hold
    }

    /// What the rules know a part of a repository by: `.git/config`, unless it is among the hooks.
    fn usual_name(&self, path: &Path) -> PathBuf {
        let (up, part) = match Part::by_name(path) {
            _ if is_named(path, ".git") => (0, "config".into()),
            Some(Part::Hook) => (2, Path::new("hooks").join(path.file_name().unwrap_or_default())),
            Some(Part::Hooks) => (1, "hooks".into()),
            _ => (1, "config".into()),
        };
        let folder = path.ancestors().nth(up).unwrap_or(path);
        folder.join(if self.depth_in_git(folder) == Some(0) { "" } else { ".git" }).join(part)
    }

    fn decision(&self, access: Access, path: &Path) -> Decision {
        self.strictest(|guard| guard.decision(access, path))
    }

    fn strictest(&self, decision: impl Fn(&Guard) -> Decision) -> Decision {
        self.guards.lock().iter().map(decision).max().unwrap_or(Decision::Deny)
    }

    /// To create a file is also to write it.
    fn is_admitted(&self, access: Access, path: &Path) -> bool {
        self.admitted.lock().iter().filter_map(Effect::as_file).any(|(signed, file)| {
            path == Path::new(file.path.as_str())
                && match (signed, access) {
                    (Access::Write, _) => access != Access::Read,
                    (Access::Create, Access::Write) => true,
                    _ => signed == access,
                }
        })
    }

    fn is_its_own(&self, access: Access, path: &Path) -> bool {
        let is_in = |folders: &[&str]| folders.iter().any(|folder| path.starts_with(folder));
        let is_read = access == Access::Read;
        self.has_namespaces && is_in(&["/tmp", "/dev/shm", "/dev/pts"])
            || is_read && self.view.proc && is_in(&["/proc"])
            // Landlock knows which terminal is the command's.
            || is_read && is_in(&["/dev/pts"])
    }
}

fn is_passing(name: &OsStr) -> bool {
    name.as_bytes().starts_with(PASSING.as_bytes())
}
