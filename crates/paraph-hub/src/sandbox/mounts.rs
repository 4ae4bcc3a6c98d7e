//! Builds a new root that holds a [`View`] and nothing else.
//!
//! Paths are opened without following links, and then mounted by descriptor, so a link that
//! appears after the view was worked out leads nowhere.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;

use rustix::fs::{self as sys, CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags as Attr, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags,
};
use rustix::process::{chroot, fchdir};

use super::landlock::{Rights, Rulesets};
use super::{AGENT_SOCKET, Doing, HUB_FOLDER};
use crate::signals::checked;
use crate::view::{Mount, View, has_gone};

const INERT: Attr = Attr::MOUNT_ATTR_NOSUID.union(Attr::MOUNT_ATTR_NODEV);
const READ_ONLY: Attr = Attr::MOUNT_ATTR_RDONLY;
const FOLDER: Mode = Mode::from_raw_mode(0o755);

pub(super) struct Root {
    top: OwnedFd,
    /// Holds what masks are made from. `proc` covers it before the command starts.
    stage: OwnedFd,
    proc: OwnedFd,
    /// `/tmp`, with `/dev/shm` in a file system of its own.
    scratch: [OwnedFd; 2],
    terminals: OwnedFd,
    staged: usize,
}

impl Root {
    /// Does all that does not depend on the view. Paths still lead into the old root.
    pub fn prepare() -> io::Result<(Self, UnixListener)> {
        // What is unmounted outside goes here too, so that the old root keeps no device busy.
        mount::mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::DOWNSTREAM)
            .doing("keeping mounts from spreading")?;
        let top = new_mount("tmpfs", &[("mode", "755")], INERT)?;
        attach(&top, open(CWD, Path::new("/"))?)?;
        for folder in ["dev", "dev/pts", "dev/shm", inner(HUB_FOLDER), "proc", "tmp"] {
            sys::mkdirat(&top, folder, FOLDER)?;
        }
        for (link, target) in [
            ("dev/fd", "/proc/self/fd"),
            ("dev/stdin", "/proc/self/fd/0"),
            ("dev/stdout", "/proc/self/fd/1"),
            ("dev/stderr", "/proc/self/fd/2"),
            ("dev/ptmx", "pts/ptmx"),
        ] {
            sys::symlinkat(target, &top, link)?;
        }
        let place = |path: &str, kind, options: &[_], attributes| {
            let made = new_mount(kind, options, attributes)?;
            attach(&made, open(&top, Path::new(path))?).map(|()| made)
        };
        let scratch = [place("tmp", "tmpfs", &[], INERT)?, place("dev/shm", "tmpfs", &[], INERT)?];
        let terminals =
            place("dev/pts", "devpts", &[("ptmxmode", "666")], Attr::MOUNT_ATTR_NOSUID)?;
        let proc = new_mount("proc", &[], INERT | READ_ONLY)?;

        let stage = open(&top, Path::new("proc"))?;
        sys::mkdirat(&stage, "folder", Mode::empty())?;
        // Even root cannot open a device on a mount that allows none.
        let device = copy(open(CWD, Path::new("/dev/null"))?, INERT | READ_ONLY)?;
        attach(&device, create(&stage, Path::new("file"))?)?;

        fchdir(&top)?;
        let agent = UnixListener::bind(inner(AGENT_SOCKET))?;
        Ok((Self { top, stage, proc, scratch, terminals, staged: 0 }, agent))
    }

    pub fn open_terminal(&self, flags: OFlags) -> io::Result<OwnedFd> {
        Ok(sys::openat(&self.terminals, "ptmx", flags, Mode::empty())?)
    }

    /// Mounts the view, grants it in `rules`, and leaves the old root for good.
    pub fn enter(&mut self, view: &View, rules: &mut Rulesets) -> io::Result<()> {
        let mut made = vec![];
        for (path, mount) in view.mounts() {
            let mounted = match self.place(view, path, mount) {
                // It has gone since it was listed. If it comes back, the broker still has the view.
                Err(error) if has_gone(&error) => None,
                placed => placed.doing(path.display())?,
            };
            match (mounted, mount) {
                (Some(mounted), Mount::Write) => rules.grant(mounted, Rights::to_write(path))?,
                (Some(mounted), Mount::Empty) => made.push(mounted),
                _ => {}
            }
        }
        for folder in made.iter().chain([&self.top]) {
            set_attributes(folder, READ_ONLY, 0)?;
        }
        for scratch in &self.scratch {
            rules.grant(scratch, Rights::Write)?;
        }
        rules.grant(&self.terminals, Rights::Device)?;
        // Nothing is in this root but what may be read.
        rules.grant(&self.top, Rights::Read)?;
        rules.grant(open(&self.top, Path::new(inner(AGENT_SOCKET)))?, Rights::Write)?;
        attach(&self.proc, &self.stage)?;
        fchdir(&self.top)?;
        // The new root is mounted over the old, so even the `..` of the root leads back into it.
        // To unmount the old one too would be to wait for every processor.
        chroot(".").doing("changing the root")
    }

    /// The bytes kept in the private `/tmp` and `/dev/shm`, which are memory too.
    pub fn scratch_bytes(&self) -> u64 {
        let usage = self.scratch.iter().filter_map(|scratch| sys::fstatvfs(scratch).ok());
        usage.map(|usage| (usage.f_blocks - usage.f_bfree) * usage.f_frsize).sum()
    }

    fn place(&mut self, view: &View, path: &Path, mount: &Mount) -> io::Result<Option<OwnedFd>> {
        let inside = path.strip_prefix("/").map_err(io::Error::other)?;
        let in_real_folder = view.is_mask(path);
        let (mounted, is_folder) = match mount {
            Mount::Read | Mount::Write => {
                let real = open(CWD, path)?;
                let kind = kind_of(&real)?;
                let mut attributes = INERT;
                attributes.set(READ_ONLY, *mount == Mount::Read);
                attributes.set(Attr::MOUNT_ATTR_NODEV, !path.starts_with("/dev"));
                // A device is written all the same, and keeps its owner and mode.
                if matches!(kind, FileType::CharacterDevice | FileType::BlockDevice) {
                    attributes |= READ_ONLY;
                }
                (copy(real, attributes)?, kind == FileType::Directory)
            }
            Mount::Hidden => {
                // Opened once, since a file may give way to a folder at any time.
                let target = open(&self.top, inside)?;
                let mask = self.mask(kind_of(&target)? == FileType::Directory)?;
                return attach(&mask, target).map(|()| None);
            }
            Mount::Empty if in_real_folder || path.starts_with("/tmp") => {
                (new_mount("tmpfs", &[("mode", "755")], INERT)?, true)
            }
            Mount::Empty => return self.make(inside, make_folder).map(|()| None),
            Mount::Link(target) => {
                return self.make(inside, |top, at| sys::symlinkat(target, top, at)).map(|()| None);
            }
            Mount::Text(text) => {
                let name = self.fresh_name();
                let mut file = File::from(create(&self.stage, Path::new(&name))?);
                file.write_all(text)?;
                (copy(&file, INERT | READ_ONLY)?, false)
            }
        };
        if is_folder && !in_real_folder {
            self.make(inside, make_folder)?;
        } else if !in_real_folder {
            self.make(inside, |top, at| create(top, at).map(drop))?;
        }
        attach(&mounted, open(&self.top, inside)?)?;
        Ok(Some(mounted))
    }

    fn mask(&self, is_folder: bool) -> io::Result<OwnedFd> {
        let name = if is_folder { "folder" } else { "file" };
        copy(open(&self.stage, Path::new(name))?, INERT | READ_ONLY)
    }

    /// Makes something in the new root's own folders, and the folders above it.
    fn make(&self, path: &Path, make: impl Fn(&OwnedFd, &Path) -> SysResult) -> io::Result<()> {
        match (make(&self.top, path), path.parent()) {
            (Err(Errno::NOENT), Some(parent)) => {
                self.make(parent, make_folder)?;
                Ok(make(&self.top, path)?)
            }
            (Err(Errno::EXIST), _) => Ok(()),
            (result, _) => Ok(result?),
        }
    }

    fn fresh_name(&mut self) -> String {
        self.staged += 1;
        self.staged.to_string()
    }
}

type SysResult<T = ()> = rustix::io::Result<T>;

/// Opens the last segment itself even if it is a link, and refuses a link before it.
pub(super) fn open(folder: impl AsFd, path: &Path) -> SysResult<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    sys::openat2(folder, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

pub(super) fn kind_of(file: impl AsFd) -> SysResult<FileType> {
    Ok(FileType::from_raw_mode(sys::fstat(file)?.st_mode))
}

fn inner(path: &str) -> &str {
    path.trim_start_matches('/')
}

fn make_folder(top: &OwnedFd, path: &Path) -> SysResult {
    sys::mkdirat(top, path, FOLDER)
}

fn create(folder: &OwnedFd, path: &Path) -> SysResult<OwnedFd> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    sys::openat(folder, path, flags, Mode::from_raw_mode(0o644))
}

fn new_mount(kind: &str, options: &[(&str, &str)], attributes: Attr) -> io::Result<OwnedFd> {
    let make = || {
        let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
        for (key, value) in options {
            mount::fsconfig_set_string(&context, *key, *value)?;
        }
        mount::fsconfig_create(&context)?;
        mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
    };
    make().doing(format_args!("mounting {kind}"))
}

/// A bind mount of `source` and the mounts below it, not yet attached anywhere.
fn copy(source: impl AsFd, attributes: Attr) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let copy = mount::open_tree(source, "", flags)?;
    set_attributes(&copy, attributes, libc::AT_RECURSIVE)?;
    Ok(copy)
}

fn attach(mounted: &OwnedFd, target: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(mounted, "", target, "", flags)?)
}

fn set_attributes(mounted: &OwnedFd, attributes: Attr, flags: libc::c_int) -> io::Result<()> {
    // `struct mount_attr`: what to set, what to clear, propagation, a user namespace. What is mounted
    // outside later must not show here, free of these attributes.
    let private = MountPropagationFlags::PRIVATE.bits().into();
    let request: [u64; 4] = [attributes.bits().into(), 0, private, 0];
    let (fd, flags, size) =
        (mounted.as_raw_fd(), flags | libc::AT_EMPTY_PATH, size_of_val(&request));
    // SAFETY: the call reads a C string and `size` bytes of `request`, which outlive it.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, request.as_ptr(), size)
    })
    .map(drop)
}
