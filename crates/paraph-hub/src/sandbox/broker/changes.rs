//! The calls that make, move, remove or alter a file.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use paraph_core::{Access, Salt};
use rustix::fs::{self as sys, AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, Uid};
use rustix::io::Errno;

use super::call::{Change, New};
use super::resolve::{Given, Place, name_of};
use super::{Errand, Result};
use crate::sandbox::mounts::{self, kind_of};
use crate::toolchain::is_inert_config;

/// More than the settings of any new repository.
const SETTINGS_BYTES: u64 = 64 << 10;

impl Errand<'_> {
    pub(super) fn make(&self, path: &Given, what: New) -> Result {
        let place = self.process.place(path)?;
        let (judge, Place { folder, name, real }) = (self.judge, &place);
        match what {
            New::Folder(mode) => {
                // A rule about files named `.env` leaves alone a folder that has the name.
                let may_create = || match judge.is_part_of_new_repository(real) {
                    true => Ok(()),
                    false => judge.check_folder(Access::Create, real),
                };
                judge.if_absent(&place, may_create)?;
                self.with_umask(|| sys::mkdirat(folder, name, mode))?;
                judge.note_new_folder(&place);
                Ok(())
            }
            New::Node(kind @ (FileType::RegularFile | FileType::Fifo | FileType::Socket), mode) => {
                judge.if_absent(&place, || judge.check(Access::Create, real))?;
                self.with_umask(|| sys::mknodat(folder, name, kind, mode, 0))
            }
            New::Node(..) => Err(Errno::PERM),
            New::Symlink(target) => {
                judge.if_absent(&place, || judge.check_symlink(real))?;
                sys::symlinkat(target, folder, name)
            }
        }
    }

    pub(super) fn link(&self, from: &Given, to: &Given) -> Result {
        let (file, to) = (self.process.find(from)?, self.process.place(to)?);
        self.judge.if_absent(&to, || match kind_of(&file)? {
            FileType::Symlink => self.judge.check_symlink(&to.real),
            _ => self.judge.check(Access::Create, &to.real),
        })?;
        // The new name would have all rights to it. Told this, programs make a copy.
        let real = self.process.proc.real_path(&file)?;
        for access in [Access::Read, Access::Write] {
            self.judge.check_file(access, &real).map_err(|_| Errno::XDEV)?;
        }
        self.link_to(&file, &to.folder, to.name.as_ref())
    }

    /// No verdict here rests on what kind of file has the old name, as another run could change
    /// that at the last moment.
    pub(super) fn rename(&self, from: &Given, to: &Given, flags: RenameFlags) -> Result {
        let (from, to) = (self.process.place(from)?, self.process.place(to)?);
        if !(RenameFlags::NOREPLACE | RenameFlags::EXCHANGE).contains(flags) {
            return Err(Errno::INVAL);
        }
        from.found()?;
        self.judge.check_departure(&from.real)?;
        if flags.is_empty() && self.judge.is_part_of_new_repository(&to.real) {
            return self.put_settings(&from, &to);
        }
        if flags.contains(RenameFlags::EXCHANGE) {
            self.judge.check_departure(&to.real)?;
            self.judge.check(Access::Create, &from.real)?;
        } else if flags.is_empty() && to.found().is_ok() {
            self.judge.check_entry(Access::Write, &to.real)?;
        }
        self.judge.check(Access::Create, &to.real)?;
        if self.judge.is_alike_below(&from.real, &to.real) {
            return sys::renameat_with(&from.folder, &from.name, &to.folder, &to.name, flags);
        }
        // What is in a folder would come under other rules. Told this, `mv` copies it file by file.
        let file = mounts::open(&from.folder, from.name.as_ref())?;
        if kind_of(&file)? != FileType::RegularFile || flags.contains(RenameFlags::EXCHANGE) {
            return Err(Errno::XDEV);
        }
        let passing = format!(".paraph-{}", Salt::random());
        self.link_to(&file, &to.folder, passing.as_ref()).map_err(|_| Errno::XDEV)?;
        let renamed = sys::renameat_with(&to.folder, &passing, &to.folder, &to.name, flags);
        let _ = sys::unlinkat(&to.folder, &passing, AtFlags::empty());
        renamed.and_then(|()| sys::unlinkat(&from.folder, &from.name, AtFlags::empty()))
    }

    pub(super) fn remove(&self, path: &Given, flags: AtFlags) -> Result {
        let place = self.process.place(path)?;
        let found = place.found()?;
        let is_own = flags.contains(AtFlags::REMOVEDIR) && self.judge.forget_new_folder(&found);
        if !is_own && !self.judge.is_part_of_new_repository(&place.real) {
            self.judge.check_entry(Access::Delete, &place.real)?;
        }
        let removed = sys::unlinkat(&place.folder, &place.name, flags);
        if is_own && removed.is_err() {
            self.judge.note_new_folder(&place);
        }
        removed
    }

    pub(super) fn alter(&self, path: &Given, change: Change) -> Result {
        let (proc, file) = (self.process.proc, self.process.find(path)?);
        let (kind, real) = (kind_of(&file)?, proc.real_path(&file)?);
        match (kind, &change) {
            (FileType::Directory, Change::Size(_)) => return Err(Errno::ISDIR),
            (FileType::RegularFile, Change::Size(_)) => {
                self.judge.check_file(Access::Write, &real)?
            }
            (_, Change::Size(_)) => return Err(Errno::INVAL),
            (FileType::Symlink, Change::Mode(_)) => return Err(Errno::OPNOTSUPP),
            // To be granted a device is not to own it.
            (FileType::CharacterDevice | FileType::BlockDevice, _)
                if !real.starts_with("/dev/pts") =>
            {
                return Err(Errno::ROFS);
            }
            _ if self.judge.is_part_of_new_repository(&real) => {}
            (FileType::Directory, _) => self.judge.check_folder(Access::Write, &real)?,
            _ => self.judge.check_file(Access::Write, &real)?,
        }
        let (folder, name, flags) = (&proc.own_files, name_of(&file), AtFlags::empty());
        match change {
            Change::Size(size) => sys::ftruncate(proc.reopen(&file, OFlags::WRONLY)?, size),
            Change::Mode(mode) => sys::chmodat(folder, name, mode, flags),
            Change::Times(times) => sys::utimensat(folder, name, &times, flags),
            Change::Owner(user, group) => {
                let given = |id: u32| Some(id).filter(|id| *id != u32::MAX);
                let (user, group) =
                    (given(user).map(Uid::from_raw), given(group).map(Gid::from_raw));
                sys::chownat(folder, name, user, group, flags)
            }
        }
    }

    fn link_to(&self, file: &OwnedFd, folder: &OwnedFd, name: &Path) -> Result {
        let own_files = &self.process.proc.own_files;
        sys::linkat(own_files, name_of(file), folder, name, AtFlags::SYMLINK_FOLLOW)
    }

    /// Gives a new repository its settings, if they can run nothing. They are copied, since the
    /// command may still have their file open.
    fn put_settings(&self, from: &Place, to: &Place) -> Result {
        let open = |place: &Place, flags| {
            let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            sys::openat(&place.folder, &place.name, flags, Mode::from_raw_mode(0o666))
                .map(File::from)
        };
        let mut text = String::new();
        let size = open(from, OFlags::RDONLY)?.take(SETTINGS_BYTES).read_to_string(&mut text);
        let is_whole = size.is_ok_and(|size| (size as u64) < SETTINGS_BYTES);
        if !(to.real.ends_with("config") && is_whole && is_inert_config(&text)) {
            return self.judge.refuse(Access::Write, &to.real);
        }
        let mut file =
            self.with_umask(|| open(to, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC))?;
        file.write_all(text.as_bytes())
            .map_err(|it| Errno::from_io_error(&it).unwrap_or(Errno::IO))?;
        sys::unlinkat(&from.folder, &from.name, AtFlags::empty())
    }
}
