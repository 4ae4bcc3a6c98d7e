//! Landlock: which files may be opened, and no reach to processes or sockets outside.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::{fs, io, ptr};

use landlock::{
    ABI, Access, AccessFs, PathBeneath, RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::fs::{CWD, FileType};

use super::Doing;
use super::mounts::{kind_of, open};
use crate::confinement::{Mount, View};
use crate::signals::checked;

/// Older kernels enforce the part that they know. [`crate::Means`] says what makes up for the rest.
const NEWEST: ABI = ABI::V9;

pub(super) struct Ruleset(RulesetCreated);

#[derive(Clone, Copy)]
pub(super) enum Rights {
    List,
    Read,
    Write,
}

/// 0 where there is no Landlock.
pub(super) fn version() -> u32 {
    // SAFETY: with flag 1, which asks for the version, the call reads no memory.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0usize, 1) };
    version.try_into().unwrap_or(0)
}

/// Binds this thread, and all that it starts, for good.
pub(super) fn restrict_self(ruleset: &OwnedFd) -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })
        .map(drop)
}

impl Ruleset {
    pub fn new() -> io::Result<Self> {
        let ruleset = landlock::Ruleset::default().handle_access(AccessFs::from_all(NEWEST));
        let ruleset = ruleset.and_then(|ruleset| ruleset.scope(Scope::from_all(NEWEST))?.create());
        ruleset.map(Self).map_err(io::Error::other)
    }

    /// Grants a file, or a folder and all below it.
    pub fn grant(&mut self, file: impl AsFd, rights: Rights) -> io::Result<()> {
        let kind = kind_of(&file)?;
        let mut access = match rights {
            Rights::List => AccessFs::ReadDir.into(),
            Rights::Read => AccessFs::from_read(NEWEST),
            Rights::Write => {
                AccessFs::from_all(NEWEST) & !(AccessFs::MakeChar | AccessFs::MakeBlock)
            }
        };
        match kind {
            FileType::Symlink => return Ok(()),
            // A socket is granted by its own name, never with its folder.
            FileType::Directory => access.remove(AccessFs::ResolveUnix),
            _ => access &= AccessFs::from_file(NEWEST),
        }
        (&mut self.0).add_rule(PathBeneath::new(file, access)).map(drop).map_err(io::Error::other)
    }

    /// Grants a view with no mounts to help. Landlock has no exceptions, so a folder with a mask
    /// below it is granted entry by entry: nothing new can be made in it.
    pub fn grant_without_mounts(&mut self, view: &View) -> io::Result<()> {
        for (path, mount) in &view.mounts {
            match mount {
                Mount::Read => self.grant_around_masks(view, path, Rights::Read)?,
                Mount::Write => {
                    self.grant_around_masks(view, path, Rights::Read)?;
                    self.grant_around_masks(view, path, Rights::Write)?;
                }
                _ => {}
            }
        }
        if view.proc {
            self.grant(open(CWD, Path::new("/proc"))?, Rights::Read)?;
        }
        Ok(())
    }

    fn grant_around_masks(&mut self, view: &View, path: &Path, rights: Rights) -> io::Result<()> {
        let is_below = |other: &Path| other != path && other.starts_with(path);
        let mut masks = view.mounts.iter().filter(|(other, _)| is_below(other));
        let is_obstructed = match rights {
            Rights::Write => masks.next().is_some() || view.pins.iter().any(|pin| is_below(pin)),
            _ => masks.any(|(_, mount)| matches!(mount, Mount::Hidden | Mount::Empty)),
        };
        // What has gone since it was listed needs no grant.
        let Ok(file) = open(CWD, path) else { return Ok(()) };
        if !is_obstructed {
            return self.grant(file, rights);
        }
        self.grant(file, Rights::List)?;
        for entry in fs::read_dir(path).doing(path.display())? {
            let (is_socket, entry) =
                entry.and_then(|it| Ok((it.file_type()?.is_socket(), it.path())))?;
            match (view.mounts.get(&entry), rights) {
                _ if is_socket => {}
                (None, _) | (Some(Mount::Text(_)), Rights::Read) => {
                    self.grant_around_masks(view, &entry, rights)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn finish(self) -> io::Result<OwnedFd> {
        Option::from(self.0).ok_or_else(|| io::Error::other("Landlock is not enforced"))
    }
}
