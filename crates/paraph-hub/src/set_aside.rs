//! No mount can guard a name that does not exist yet. So when a command ends, a new file that its
//! grant did not allow is moved out of reach before anything can run it. Nothing is deleted.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use paraph_core::{Access, Digest, EntryId, FileEffect, Printable};
use paraph_effects::Context;
use rustix::fs::CWD;

use crate::environment::trusted_path;
use crate::sandbox::open_without_links;
use crate::survey::FINE_GRAIN;
use crate::toolchain::is_harmless_repository_file;

/// Returns the paths that it cleared. What it tells is safe to print.
pub(crate) fn set_aside(
    context: &Context,
    entry: EntryId,
    started: SystemTime,
    mut intruders: Vec<PathBuf>,
    tell: impl Fn(String),
) -> Vec<PathBuf> {
    let was_approved = |path: &Path| {
        let noted = fs::metadata(approval_note(context, path)).and_then(|note| note.modified());
        noted.is_ok_and(|noted| noted + FINE_GRAIN >= started)
    };
    intruders.retain(|path| !was_approved(path) && !is_harmless_repository_file(context, path));
    let folder = Path::new(context.home.as_str()).join("set-aside").join(entry.to_string());
    intruders.retain(|path| {
        let place = folder.join(path.strip_prefix("/").unwrap_or(path));
        let moved = move_to(context, path, &place);
        let result = match &moved {
            Ok(()) => format!("it is now {}; move it back if it is yours", place.display()),
            Err(error) => {
                format!("it could not be moved away ({error}); look at it before you go on")
            }
        };
        let said =
            format!("{} appeared, and the command may not create it: {result}", path.display());
        tell(Printable(said).to_string());
        moved.is_ok()
    });
    intruders
}

/// Tells the runs that are going on now that this file has an approver's leave to appear.
pub(crate) fn note_approval(context: &Context, access: Access, file: &FileEffect) {
    if access != Access::Read {
        let note = approval_note(context, file.path.as_ref());
        let _ = note.parent().map(fs::create_dir_all);
        let _ = fs::write(note, "1\n");
    }
}

/// Gives a folder's owner full rights to it again, and returns it.
pub(crate) fn open_up(folder: &Path) -> io::Result<OwnedFd> {
    let folder = open_without_links(CWD, folder)?;
    let found = fs::metadata(by_descriptor(&folder))?;
    if found.is_dir() && found.permissions().mode() & 0o700 != 0o700 {
        let mode = fs::Permissions::from_mode(found.permissions().mode() | 0o700);
        fs::set_permissions(by_descriptor(&folder), mode)?;
    }
    Ok(folder)
}

/// By way of its folder's descriptor, so that a link put there meanwhile leads nowhere else.
fn move_to(context: &Context, path: &Path, place: &Path) -> io::Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = open_up(folder)?;
    let _ = open_up(path);
    place.parent().map_or(Ok(()), fs::create_dir_all)?;
    match fs::rename(by_descriptor(&folder).join(name), place) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            let mut mv = Command::new("mv");
            mv.env("PATH", trusted_path(context)).current_dir(by_descriptor(&folder));
            let moved = mv.arg("--").arg(name).arg(place).output()?.status.success();
            moved.then_some(()).ok_or(error)
        }
        renamed => renamed,
    }
}

fn by_descriptor(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn approval_note(context: &Context, path: &Path) -> PathBuf {
    let name = Digest::of(path.as_os_str().as_encoded_bytes());
    Path::new(context.home.as_str()).join("approved-files").join(name.to_string())
}
