//! The file effects of a program's arguments.

use std::fs;
use std::path::Path;

use paraph_core::{Access, FileEffect};
use walkdir::WalkDir;

use super::exclude::Excluded;
use super::role::Role;
use super::table::Reading;
use crate::shell::{PROCESS_PATH, State, Stdin, Text, Walker, matches};
use crate::{FileUse, net, patch};

const MOST_PATCH_BYTES: u64 = 64 << 20;

impl Walker<'_, '_> {
    /// Uses a path that may be partly unknown.
    pub(crate) fn path(&mut self, usage: FileUse, text: &Text, state: &State) {
        let cwd = state.cwd.as_ref();
        if let Some(path) = text.known() {
            // These name streams that are open already.
            let is_stream = matches!(path, "" | "-" | "/dev/stdin" | "/dev/stdout" | "/dev/stderr")
                || path.strip_prefix("/dev/fd/").is_some_and(|it| it.parse::<u16>().is_ok());
            if !is_stream || usage == FileUse::Remove && path == "-" {
                self.found.file(usage, cwd, path);
            }
            return;
        }
        let is_read = usage.is_read();
        if let Some(paths) = (!is_read).then(|| self.temporary(text)).flatten() {
            return paths.iter().for_each(|path| self.found.file(usage, cwd, path));
        } else if !is_read {
            self.unknown_change(text);
        }
        // What is known still counts: the folder of `~/.ssh/$key`, the name of `$dir/.env`.
        let folder = text.start().rsplit_once('/').map(|(folder, _)| folder);
        let name = text.end().strip_prefix('/').filter(|_| is_read);
        for path in folder.into_iter().chain(name).filter(|path| !path.is_empty()) {
            if self.found.exists(cwd, path) {
                self.found.file(if is_read { FileUse::Read } else { FileUse::Write }, cwd, path);
            }
        }
    }

    fn unknown_change(&mut self, path: &Text) {
        self.found.opaque(format!("a change to the unknown path {path}"));
    }

    /// What a path such as `/tmp/a.$$` may be: a new one, or a file that an earlier shell left.
    /// `None` if it could lead anywhere else.
    fn temporary(&mut self, text: &Text) -> Option<Vec<String>> {
        let (before, after) = text.around_process_id()?;
        let is_plain = |name: &str| {
            name != ".." && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let mut names = after.split('/').chain([before.strip_prefix("/tmp/")?]);
        (names.all(is_plain) && self.found.links.planned.is_empty()).then_some(())?;
        let pattern = format!("{before}[0-9]*{}", after.split('/').next()?);
        let mut paths = matches(self.found, None, &pattern)?;
        let is_file = |path| fs::symlink_metadata(path).is_ok_and(|it| it.is_file());
        paths.iter().all(is_file).then_some(())?;
        paths.push(text.to_string());
        Some(paths)
    }

    pub(super) fn file_argument(
        &mut self,
        role: Role,
        text: &Text,
        reading: &Reading,
        state: &State,
    ) {
        use FileUse::*;
        let (cwd, start) = (state.cwd.as_ref(), text.start());
        if let Some(host) = remote(text, reading).filter(|_| role != Role::Text) {
            return net::host(self.found, host);
        }
        let is_known = text.known().is_some();
        let is_mode = || {
            is_known
                && start.contains(|c: char| c.is_ascii_digit() || "+-=".contains(c))
                && start.chars().all(|c| "01234567ugoarwxXst+-=,".contains(c))
        };
        let uses: &[FileUse] = match role {
            Role::Read | Role::Archive => &[Read],
            Role::ReadAll | Role::Copy => {
                return self.all_but_excluded(ReadAll, text, reading, state);
            }
            Role::List if is_known && self.found.is_folder(cwd, start) => &[Read],
            Role::Mount if start.starts_with(['/', '.']) => {
                let outside =
                    start.split_once(':').map_or(text.clone(), |(path, _)| Text::new(path));
                return self.path(Read, &outside, state);
            }
            Role::Write | Role::NewArchive | Role::Site => &[Write],
            Role::Overwrite if is_known && self.found.exists(cwd, start) => &[Write],
            Role::Mode | Role::ModeAll if is_mode() => &[],
            Role::Mode => &[Write],
            Role::WriteAll | Role::ModeAll => &[WriteAll],
            // Through a hard link, a file can be changed under another name.
            Role::Edit | Role::Alias => &[Read, Write],
            Role::Remove => &[Remove],
            Role::Move => &[ReadAll, Remove],
            Role::EmptyFolder => &[Exactly(Access::Delete)],
            Role::NewFolder if !is_known || !self.found.is_folder(cwd, start) => {
                let folder = text.known().and_then(|path| self.found.locate(cwd, path));
                self.found.planned_folders.extend(folder);
                &[Write]
            }
            Role::Patch => {
                self.patch_file(text, reading, state);
                &[Read]
            }
            _ => &[],
        };
        uses.iter().for_each(|usage| self.path(*usage, text, state));
    }

    /// What `cp`, `mv`, `ln` and their like leave at their destination.
    pub(super) fn transfer(&mut self, reading: &Reading, state: &State) {
        use Role::{Alias, Copy, FolderInto, Into, Link, Mirror, Move, Onto};
        let with = |roles: &'static [Role]| {
            reading.values.iter().filter(move |(it, _)| roles.contains(it))
        };
        let here = (FolderInto, Text::new("."));
        let sole_link = reading.roles.contains(&Into) && with(&[Link, Alias]).count() == 1;
        let target = with(&[Into, FolderInto, Onto, Mirror]).next().or(sole_link.then_some(&here));
        let Some((how, target)) = target.filter(|(_, it)| remote(it, reading).is_none()) else {
            return;
        };
        if *how == Mirror {
            self.all_but_excluded(FileUse::WriteAll, target, reading, state);
        }
        let sources: Vec<_> = with(&[Copy, Move, Alias, Link]).collect();
        let is_folder = *how != Onto
            && (*how == FolderInto
                || sources.len() > 1
                || target.end().ends_with('/')
                || target.known().is_some_and(|it| self.found.is_folder(state.cwd.as_ref(), it)));
        for (role, source) in sources {
            let mut path = target.clone();
            // To rsync, a final `/` means what the folder holds.
            if is_folder && !(reading.is_remote && source.end().ends_with('/')) {
                let end = source.end().trim_end_matches('/');
                let name = end
                    .rsplit_once(['/', ':'])
                    .map(|(_, name)| name)
                    .or(source.known().and(Some(end)));
                path.push(&Text::new("/"));
                path.push(&name.map_or(source.clone(), Text::new));
            }
            self.arrive(*role, source, &path, reading, state);
        }
    }

    fn arrive(
        &mut self,
        role: Role,
        source: &Text,
        target: &Text,
        reading: &Reading,
        state: &State,
    ) {
        let cwd = state.cwd.as_ref();
        self.path(FileUse::Write, target, state);
        // What is done later through this link, or in this folder, could not be followed.
        let may_be_folder = || source.known().is_none_or(|it| self.found.is_folder(cwd, it));
        if target.known().is_none() && (role == Role::Link || may_be_folder()) {
            self.unknown_change(target);
        }
        let (Some(source), Some(target)) = (source.known(), target.known()) else { return };
        let Some(path) = self.found.locate(cwd, target) else { return };
        if role == Role::Link {
            self.found.links.planned.insert(path.as_str().into(), source.into());
            return;
        }
        let folder = self.found.locate(cwd, source).filter(|it| Path::new(it.as_str()).is_dir());
        let Some(folder) = folder else { return };
        if !self.found.exists(cwd, target) {
            self.found.planned_folders.insert(path.clone());
            return self
                .found
                .checked(Access::Create, FileEffect { path, written: None, tree: true });
        }
        // Two folders are merged, so only what the source holds is changed.
        let excluded = Excluded::of(reading);
        let entries = WalkDir::new(&folder).min_depth(1).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(|it| !excluded.has_name(it.file_name())).flatten() {
            if !self.found.may_look() {
                return self.found.opaque(format!("{folder} holds too much to look at"));
            }
            let rest = entry.path().strip_prefix(&folder).unwrap_or(entry.path());
            self.found.file(FileUse::Write, cwd, &format!("{target}/{}", rest.display()));
        }
    }

    /// The files that a program changes without their being among its words.
    pub(super) fn unnamed_files(&mut self, reading: &Reading, state: &State, stdin: &Stdin) {
        for role in &reading.roles {
            match role {
                Role::Here => self.path(FileUse::Write, &Text::new("."), state),
                Role::Site if reading.all(Role::Site).next().is_none() => {
                    self.path(FileUse::Write, &Text::new("."), state)
                }
                Role::Download => {
                    for url in reading.all(Role::Url) {
                        let path = url.end().split(['?', '#']).next().unwrap_or_default();
                        let name =
                            path.rsplit_once('/').map(|(_, name)| Text::new(&format!("./{name}")));
                        self.path(FileUse::Write, &name.unwrap_or_else(|| url.clone()), state);
                    }
                }
                Role::StdinPatch | Role::PatchText => {
                    match (reading.all(Role::PatchText).next(), stdin) {
                        _ if reading.all(Role::Patch).any(|file| !file.is("-")) => {}
                        (Some(text), _) | (None, Stdin::Text(text)) => {
                            self.patch(text, reading, state)
                        }
                        (None, Stdin::File(path)) => self.patch_file(path, reading, state),
                        (None, Stdin::Unknown) => self.found.opaque("a patch from another program"),
                        (None, Stdin::Inherited) => {}
                    }
                }
                _ => {}
            }
        }
    }

    fn patch_file(&mut self, path: &Text, reading: &Reading, state: &State) {
        let file = path.known().filter(|it| *it != PROCESS_PATH);
        let file = file.and_then(|path| self.found.locate(state.cwd.as_ref(), path));
        let is_small = |file: &_| {
            fs::metadata(file).is_ok_and(|it| it.is_file() && it.len() <= MOST_PATCH_BYTES)
        };
        match file.filter(is_small).and_then(|file| fs::read(file).ok()) {
            Some(bytes) => self.patch(&Text::new(&String::from_utf8_lossy(&bytes)), reading, state),
            None if path.is("-") => {}
            None => self.found.opaque(format!("the patch in {path}, which cannot be read yet")),
        }
    }

    fn patch(&mut self, text: &Text, reading: &Reading, state: &State) {
        if text.known().is_none() {
            self.found.opaque("a patch that is not known until it runs");
        }
        let strip = reading.all(Role::Strip).next().and_then(|count| count.known()?.parse().ok());
        if self.spend(0, text.len()) {
            patch::apply(self.found, state.cwd.as_ref(), &text.to_string(), strip);
        }
    }
}

fn remote<'a>(path: &'a Text, reading: &Reading) -> Option<&'a str> {
    let start = path.start();
    let host = match start.split_once("://") {
        Some((_, rest)) => rest.split('/').next()?.rsplit('@').next(),
        None => net::remote_host(start),
    };
    host.filter(|_| reading.is_remote)
}
