//! The calls that make, move, remove or alter a file.

use std::os::fd::OwnedFd;
use std::path::Path;

use paraph_core::Access;
use rustix::fs::{self as sys, AtFlags, FileType, Gid, OFlags, RenameFlags, Uid};
use rustix::io::Errno;
use rustix::net::{SocketAddrUnix, bind};
use rustix::process::fchdir;

use super::call::{Change, New, SETS_USER};
use super::repository::{Finding, Part};
use super::resolve::{Given, Place, name_of};
use super::{Errand, Result, passing_name};
use crate::sandbox::mounts::{self, kind_of};

impl Errand<'_> {
    pub(super) fn make(&self, path: &Given, what: New) -> Result {
        let place = self.process.place(path)?;
        let (judge, Place { folder, name, real }) = (self.judge, &place);
        place.require_vacant()?;
        match what {
            New::Folder(mode) => {
                // A rule about files named `.env` leaves alone a folder that has the name.
                if !judge.is_part_of_new_repository(real) {
                    judge.check_folder(Access::Create, real)?;
                }
                let _finding = self.arriving_at(&place)?;
                self.with_umask(|| sys::mkdirat(folder, name, mode))?;
                judge.note_new_folder(&place);
                Ok(())
            }
            New::Node(kind @ (FileType::RegularFile | FileType::Fifo | FileType::Socket), mode) => {
                let _finding = self.check_new_file(&place)?;
                self.with_umask(|| sys::mknodat(folder, name, kind, mode, 0))
            }
            New::Node(..) => Err(Errno::PERM),
            New::Symlink(target) => {
                let _finding = self.check_new_symlink(&place, &target)?;
                sys::symlinkat(target, folder, name)
            }
        }
    }

    pub(super) fn bind(&self, socket: i32, path: &Given) -> Result {
        let (socket, place) = (self.process.file(socket)?, self.process.place(path)?);
        place.require_vacant().or(Err(Errno::ADDRINUSE))?;
        let _finding = self.check_new_file(&place)?;
        // The system has no `bindat`, and programs pass on the address that a socket says it has.
        // So it is bound by the caller's own words, where those cannot mean the broker's `/proc`
        // nor, if another run moves a folder just then, any name that git looks for.
        let is_plain = ![b"/proc/", b"/dev/f"].iter().any(|own| path.text.starts_with(*own))
            && !Finding::concerns(&place.real);
        let address = if is_plain {
            fchdir(self.process.find(&Given { text: vec![], ..*path })?)?;
            SocketAddrUnix::new(path.text.as_slice())?
        } else {
            fchdir(&place.folder)?;
            SocketAddrUnix::new(&place.name)?
        };
        self.with_umask(|| bind(&socket, &address))
    }

    pub(super) fn link(&self, from: &Given, to: &Given) -> Result {
        let (file, to) = (self.process.find(from)?, self.process.place(to)?);
        to.require_vacant()?;
        // The new name would have all rights to it. Told this, programs make a copy.
        let real = self.process.proc.real_path(&file)?;
        for access in [Access::Read, Access::Write] {
            self.judge.check_file(access, &real).map_err(|_| Errno::XDEV)?;
        }
        if self.part_of(&file, &real)?.part.is_some() {
            return Err(Errno::XDEV);
        }
        let _finding = match kind_of(&file)? {
            FileType::Symlink => {
                self.check_new_symlink(&to, sys::readlinkat(&file, "", vec![])?.as_bytes())?
            }
            _ => self.check_new_file(&to)?,
        };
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
        if flags == RenameFlags::NOREPLACE {
            to.require_vacant()?;
        }
        let finding = self.arriving_at(&to)?;
        let mut _back = None;
        if flags.contains(RenameFlags::EXCHANGE) {
            self.judge.check_departure(&to.real)?;
            _back = Some(self.check_new_file(&from)?);
            finding.part.map_or(Ok(()), |_| self.judge.refuse_in_git(&to.real))?;
        } else if let Some(part) = finding.part {
            return self.put(&from, &to, part);
        } else if flags.is_empty() && to.found().is_ok() {
            self.judge.check_entry(Access::Write, &to.real)?;
        }
        self.judge.check(Access::Create, &to.real)?;
        if self.judge.is_alike_below(&from.real, &to.real)
            && self.is_alike_to_git(&from.real, &to.real)
        {
            return sys::renameat_with(&from.folder, &from.name, &to.folder, &to.name, flags);
        }
        // What is in a folder would come under other rules. Told this, `mv` copies it file by file.
        let file = mounts::open(&from.folder, from.name.as_ref())?;
        if kind_of(&file)? != FileType::RegularFile || flags.contains(RenameFlags::EXCHANGE) {
            return Err(Errno::XDEV);
        }
        let passing = passing_name();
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
        // Half a path could lead anywhere, and a hook's mode is what arms it.
        let matters = matches!(change, Change::Size(_)) || Part::by_name(&real) == Some(Part::Hook);
        let finding = matters.then(|| self.part_of(&file, &real)).transpose()?;
        if finding.as_ref().is_some_and(|it| it.part.is_some()) {
            return self.judge.refuse_in_git(&real);
        }
        let (folder, name, flags) = (&proc.own_files, name_of(&file), AtFlags::empty());
        match change {
            Change::Size(size) => sys::ftruncate(proc.reopen(&file, OFlags::WRONLY)?, size),
            Change::Mode(mode) if kind == FileType::Directory => {
                sys::chmodat(folder, name, mode, flags)
            }
            Change::Mode(mode) => sys::chmodat(folder, name, mode - SETS_USER, flags),
            Change::Times(times) => sys::utimensat(folder, name, &times, flags),
            Change::Owner(user, group) => {
                let given = |id: u32| Some(id).filter(|id| *id != u32::MAX);
                let (user, group) =
                    (given(user).map(Uid::from_raw), given(group).map(Gid::from_raw));
                sys::chownat(folder, name, user, group, flags)
            }
        }
    }

    /// Anything but a folder, and the files whose text is judged.
    fn check_new_file(&self, place: &Place) -> Result<Finding> {
        self.judge.check(Access::Create, &place.real)?;
        let finding = self.arriving_at(place)?;
        finding.part.map_or(Ok(()), |_| self.judge.refuse_in_git(&place.real))?;
        Ok(finding)
    }

    fn check_new_symlink(&self, place: &Place, target: &[u8]) -> Result<Finding> {
        self.judge.check_symlink(&place.real)?;
        self.check_target(&place.real, target)?;
        self.check_new_file(place)
    }

    fn link_to(&self, file: &OwnedFd, folder: &OwnedFd, name: &Path) -> Result {
        let own_files = &self.process.proc.own_files;
        sys::linkat(own_files, name_of(file), folder, name, AtFlags::SYMLINK_FOLLOW)
    }
}
