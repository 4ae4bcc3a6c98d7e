//! Landlock: which files may be opened, and no reach to processes or sockets outside.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::{io, ptr};

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, RulesetAttr, RulesetCreated, RulesetCreatedAttr,
    Scope,
};
use rustix::fs::{CWD, FileType};

use super::mounts::{kind_of, open};
use crate::signals::checked;
use crate::view::{Mount, View};

/// Older kernels enforce the part that they know. [`crate::Means`] says what makes up for the rest.
const NEWEST: ABI = ABI::V9;

pub(super) struct Rulesets {
    /// Init's, which the command inherits.
    shared: RulesetCreated,
    /// On top of that, the command writes nothing but devices unless the broker does it.
    commands: RulesetCreated,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rights {
    Read,
    Write,
    /// The command opens it for writing itself.
    Device,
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

impl Rights {
    pub fn to_write(path: &Path) -> Self {
        if path.starts_with("/dev") { Self::Device } else { Self::Write }
    }
}

impl Rulesets {
    pub fn new() -> io::Result<Self> {
        let handling = |access: BitFlags<AccessFs>| {
            let ruleset = landlock::Ruleset::default().handle_access(access);
            let ruleset = ruleset.and_then(|it| it.scope(Scope::from_all(NEWEST))?.create());
            ruleset.map_err(io::Error::other)
        };
        let brokered = AccessFs::from_write(ABI::V3);
        Ok(Self { shared: handling(AccessFs::from_all(NEWEST))?, commands: handling(brokered)? })
    }

    /// Grants a file, or a folder and all below it.
    pub fn grant(&mut self, file: impl AsFd, rights: Rights) -> io::Result<()> {
        let mut access = match rights {
            Rights::Read => AccessFs::from_read(NEWEST),
            _ => AccessFs::from_all(NEWEST) & !(AccessFs::MakeChar | AccessFs::MakeBlock),
        };
        match kind_of(&file)? {
            FileType::Symlink => return Ok(()),
            // A socket is granted by its own name, never with its folder.
            FileType::Directory => access.remove(AccessFs::ResolveUnix),
            _ => access &= AccessFs::from_file(NEWEST),
        }
        let add = |ruleset: &mut RulesetCreated, access| {
            ruleset.add_rule(PathBeneath::new(&file, access)).map(drop).map_err(io::Error::other)
        };
        if rights == Rights::Device {
            add(&mut self.commands, AccessFs::WriteFile.into())?;
        }
        add(&mut self.shared, access)
    }

    /// Grants a view with no mounts to help. Landlock has no exceptions, so the broker alone
    /// keeps the command from what the view masks.
    pub fn grant_without_mounts(&mut self, view: &View) -> io::Result<()> {
        for (path, mount) in view.mounts() {
            let rights = match mount {
                Mount::Read => Rights::Read,
                Mount::Write => Rights::to_write(path),
                _ => continue,
            };
            // What has gone since it was listed needs no grant.
            if let Ok(file) = open(CWD, path) {
                self.grant(file, rights)?;
            }
        }
        self.grant(open(CWD, Path::new("/proc"))?, Rights::Read)
    }

    /// Init's, and the command's.
    pub fn finish(self) -> io::Result<(OwnedFd, OwnedFd)> {
        let both = Option::from(self.shared).zip(Option::from(self.commands));
        both.ok_or_else(|| io::Error::other("Landlock is not enforced"))
    }
}
