//! Keeps a command from leaving settings or hooks that git would obey later, unconfined.
//!
//! Rules name `.git/config` and `.git/hooks`, but git takes any folder with `HEAD`, `objects` and
//! `refs` for a repository. So the parts of such a folder are judged as if it were a `.git`, and
//! where that is restricted they take only what can run nothing. A folder becomes a repository only
//! if what it has already is as harmless.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};
use std::thread;
use std::time::Duration;

use paraph_core::Access;
use rustix::fs::{self as sys, AtFlags, Dir, FileType, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use super::pointer::is_named;
use super::resolve::Place;
use super::{Errand, Result, errno, passing_name};
use crate::sandbox::mounts::{kind_of, open};
use crate::toolchain::is_inert_config;

/// What makes a folder a repository, or with `HEAD` and `commondir`, a way to one.
const MARKS: [&str; 4] = ["HEAD", "commondir", "objects", "refs"];
/// More than the settings of any new repository.
const SETTINGS_BYTES: u64 = 64 << 10;
/// How many milliseconds a folder's lock is waited for. A command can hold it too.
const LOCK_TRIES: usize = 500;

/// What git would obey, and the rules do not let the command write freely.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Pointer,
    Settings,
    Hooks,
    Hook,
}

/// While this lives, no other run can make the folder a repository.
#[derive(Default)]
pub(super) struct Finding {
    pub part: Option<Part>,
    lock: Option<OwnedFd>,
}

impl Errand<'_> {
    /// For a name that is about to be given to something.
    pub(super) fn arriving_at(&self, place: &Place) -> Result<Finding> {
        let (finding, folder) = (self.part_at(place)?, &place.folder);
        let mark = MARKS.into_iter().find(|mark| is_named(&place.real, mark));
        let (Some(mark), Some(real), Some(_)) = (mark, place.real.parent(), &finding.lock) else {
            return Ok(finding);
        };
        let will_have = |name| Result::Ok(name == mark || has(folder, name)?);
        let is_way = will_have("HEAD")?
            && will_have("commondir")?
            && self.judge.depth_in_git(real).is_none();
        let completes =
            self.is_repository(folder, real, mark)? && !self.is_repository(folder, real, "")?;
        let config = real.join("config");
        if (is_way || completes)
            && !self.judge.allows_in_git(&config)
            && (is_way || self.disarm(folder, real).is_err())
        {
            self.judge.refuse_in_git(&config)?;
        }
        Ok(finding)
    }

    /// For an open file that is about to be changed, or linked.
    pub(super) fn part_of(&self, file: &OwnedFd, real: &Path) -> Result<Finding> {
        if Part::by_name(real).is_none() || !self.judge.is_lasting(real) {
            return Ok(Finding::default());
        }
        let (folder, name) = real.parent().zip(real.file_name()).ok_or(Errno::NOENT)?;
        let place = Place { folder: open(sys::CWD, folder)?, name: name.into(), real: real.into() };
        let (finding, there, opened) = (self.part_at(&place)?, place.found()?, sys::fstat(file)?);
        // If not, its folder has just been moved, and another was looked at.
        let is_same = (there.st_dev, there.st_ino) == (opened.st_dev, opened.st_ino);
        is_same.then_some(finding).ok_or(Errno::NOENT)
    }

    /// A link in git's own folders must stay in them, as the one does that `git init` tries.
    pub(super) fn check_target(&self, link: &Path, target: &[u8]) -> Result {
        let mut steps = Path::new(std::ffi::OsStr::from_bytes(target)).components();
        match self.judge.depth_in_git(link) {
            Some(2..) if steps.all(|it| matches!(it, Component::Normal(_))) => Ok(()),
            Some(_) if !self.judge.allows_in_git(link) => self.judge.refuse_in_git(link),
            _ => Ok(()),
        }
    }

    /// Whether a folder or link may take the other name as it is.
    pub(super) fn is_alike_to_git(&self, from: &Path, to: &Path) -> bool {
        match (self.judge.depth_in_git(from), self.judge.depth_in_git(to)) {
            (None, None) | (Some(2..), Some(2..)) => true,
            _ => self.judge.allows_in_git(from) && self.judge.allows_in_git(to),
        }
    }

    /// In place of a `rename`, if the text is harmless. It is copied, since the command may still
    /// have its file open.
    pub(super) fn put(&self, from: &Place, to: &Place, part: Part) -> Result {
        let (text, mode) = self.read(from)?;
        // `git submodule update` writes again what is there.
        if !self.read(to).is_ok_and(|(now, _)| now == text) {
            let text = match part {
                Part::Pointer => self.judge.leads_safely(&to.real, text.as_bytes()).then_some(text),
                Part::Settings => self.inert(&text, &to.real),
                Part::Hooks | Part::Hook => None,
            };
            let Some(text) = text else { return self.judge.refuse_in_git(&to.real) };
            match to.found() {
                _ if self.judge.is_part_of_new_repository(&to.real) => {}
                Ok(_) => self.judge.check_departure(&to.real)?,
                Err(_) => self.judge.check(Access::Create, &to.real)?,
            }
            replace(to, &text, mode)?;
        }
        sys::unlinkat(&from.folder, &from.name, AtFlags::empty())
    }

    fn part_at(&self, place: &Place) -> Result<Finding> {
        let (Place { folder, real, .. }, judge) = (place, self.judge);
        let (part, above) = (Part::by_name(real), real.parent().unwrap_or(real));
        if !Finding::concerns(real) || !judge.is_in_reach(real) {
            return Ok(Finding::default());
        }
        let (repository, real_repository) = match part {
            Some(Part::Hook) => (&open(folder, "..".as_ref())?, above.parent().unwrap_or(above)),
            _ => (folder, above),
        };
        let may_change = !is_named(real_repository, ".git") && judge.is_lasting(real_repository);
        let lock = may_change.then(|| self.lock(repository)).transpose()?;
        let is_obeyed = match part {
            None => false,
            Some(Part::Pointer) => is_named(real, ".git") || judge.depth_in_git(above).is_some(),
            _ if is_named(real, "config.worktree") => true,
            _ => self.is_repository(repository, real_repository, "")?,
        };
        let is_restricted =
            judge.is_part_of_new_repository(real) || is_obeyed && !judge.allows_in_git(real);
        Ok(Finding { part: part.filter(|_| is_restricted), lock })
    }

    /// Or would be, with `coming`. A worktree's repository needs no `HEAD` of its own.
    fn is_repository(&self, folder: &OwnedFd, real: &Path, coming: &str) -> Result<bool> {
        let has = |name| Result::Ok(name == coming || has(folder, name)?);
        let depth = self.judge.depth_in_git(real);
        Ok(depth == Some(0) || has("objects")? && has("refs")? && (depth.is_some() || has("HEAD")?))
    }

    /// Puts copies in place of a folder's settings and sample hooks, so that nothing which is open
    /// or linked leads to them. It fails if they could run anything.
    fn disarm(&self, folder: &OwnedFd, real: &Path) -> Result {
        let (config, hooks) = (Path::new("config"), Path::new("hooks"));
        if has(folder, "config")? && kind_of(open(folder, config)?)? != FileType::Directory {
            let folder = rustix::io::fcntl_dupfd_cloexec(folder, 0)?;
            let place = Place { folder, name: config.into(), real: real.join(config) };
            let (text, mode) = self.read(&place)?;
            replace(&place, &self.inert(&text, &place.real).ok_or(Errno::ACCESS)?, mode)?;
        }
        if !has(folder, "hooks")? {
            return Ok(());
        }
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let old = sys::openat(folder, hooks, flags, Mode::empty())?;
        let names = Dir::read_from(&old)?.map(|entry| Ok(entry?.file_name().to_owned()));
        let mut names = names.collect::<Result<Vec<_>>>()?;
        names.retain(|name| ![c".", c".."].contains(&name.as_c_str()));
        if !names.iter().all(|name| name.to_bytes().ends_with(b".sample")) {
            return Err(Errno::ACCESS);
        }
        let passing = passing_name();
        sys::mkdirat(folder, &passing, Mode::from_raw_mode(sys::fstat(&old)?.st_mode))?;
        let new = open(folder, passing.as_ref())?;
        let moved = names.iter().try_for_each(|name| sys::renameat(&old, name, &new, name));
        let replaced = moved.and_then(|()| sys::renameat(folder, &passing, folder, hooks));
        replaced.inspect_err(|_| _ = sys::unlinkat(folder, &passing, AtFlags::REMOVEDIR))
    }

    /// A small file's text and mode. For anything else, `mv` is told to copy it.
    fn read(&self, place: &Place) -> Result<(String, Mode)> {
        let file = open(&place.folder, place.name.as_ref())?;
        let (found, mut text) = (sys::fstat(&file)?, String::new());
        if FileType::from_raw_mode(found.st_mode) != FileType::RegularFile {
            return Err(Errno::XDEV);
        }
        self.judge.check(Access::Read, &place.real)?;
        let file = File::from(self.process.proc.reopen(&file, OFlags::RDONLY)?);
        match file.take(SETTINGS_BYTES).read_to_string(&mut text) {
            Ok(size) if (size as u64) < SETTINGS_BYTES => {
                Ok((text, Mode::from_raw_mode(found.st_mode & 0o666)))
            }
            _ => Err(Errno::XDEV),
        }
    }

    /// `core.worktree` could have git check files out anywhere. A submodule does without it.
    fn inert(&self, text: &str, real: &Path) -> Option<String> {
        let is_submodule = self.judge.depth_in_git(real).is_some();
        let is_kept = |line: &&str| !(is_submodule && line.starts_with("\tworktree = "));
        Some(text.split_inclusive('\n').filter(is_kept).collect::<String>())
            .filter(|text| is_inert_config(text))
    }

    fn lock(&self, folder: &OwnedFd) -> Result<OwnedFd> {
        let folder = self.process.proc.reopen(folder, OFlags::RDONLY)?;
        for _ in 0..LOCK_TRIES {
            match sys::flock(&folder, FlockOperation::NonBlockingLockExclusive) {
                Err(Errno::WOULDBLOCK) => thread::sleep(Duration::from_millis(1)),
                // Some file systems have no locks.
                _ => return Ok(folder),
            }
        }
        Err(Errno::BUSY)
    }
}

impl Finding {
    /// Whether the path's name means anything to git.
    pub fn concerns(path: &Path) -> bool {
        Part::by_name(path).is_some() || MARKS.iter().any(|mark| is_named(path, mark))
    }
}

impl Part {
    /// What it is if its folder is a repository.
    pub fn by_name(path: &Path) -> Option<Self> {
        let is_any = |names: [&str; 2]| names.iter().any(|name| is_named(path, name));
        let is_sample = path.extension().is_some_and(|extension| extension == "sample");
        if is_any([".git", "commondir"]) {
            Some(Self::Pointer)
        } else if is_any(["config", "config.worktree"]) {
            Some(Self::Settings)
        } else if is_named(path, "hooks") {
            Some(Self::Hooks)
        } else {
            (is_named(path.parent()?, "hooks") && !is_sample).then_some(Self::Hook)
        }
    }
}

fn has(folder: &OwnedFd, name: &str) -> Result<bool> {
    match sys::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(false),
        found => found.map(|_| true),
    }
}

fn replace(Place { folder, name, .. }: &Place, text: &str, mode: Mode) -> Result {
    let (passing, flags) = (passing_name(), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL);
    let mut file = File::from(sys::openat(folder, &passing, flags | OFlags::CLOEXEC, mode)?);
    let written = file.write_all(text.as_bytes()).map_err(errno);
    let replaced = written.and_then(|()| sys::renameat(folder, &passing, folder, name));
    replaced.inspect_err(|_| _ = sys::unlinkat(folder, &passing, AtFlags::empty()))
}
