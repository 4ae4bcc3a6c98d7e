//! The effects found so far. Every path passes through here, so none escapes resolution.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use paraph_core::{AbsPath, Access, Effect, FileEffect};

use crate::protected::Settings;
use crate::resolve::{Links, resolve};
use crate::{Context, limits};

/// What a tool does with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileUse {
    Read,
    /// Reads a file, or all that a folder holds.
    ReadAll,
    /// Looks through a file or a folder for a text. In the workspace, that is a read of the folder
    /// alone, or one `.env` would hold every search. Anywhere else it is a read of all in it.
    Search,
    /// Changes a file, or creates it if there is none.
    Write,
    /// Changes a file, or all that a folder holds.
    WriteAll,
    /// Removes a file, a link itself, or a folder with all that it holds.
    Remove,
    /// This access to this one path, whatever is there.
    Exactly(Access),
}

impl FileUse {
    pub(crate) fn is_read(self) -> bool {
        matches!(self, Self::Read | Self::ReadAll | Self::Search | Self::Exactly(Access::Read))
    }
}

pub(crate) struct Findings<'a> {
    pub(crate) context: &'a Context,
    pub(crate) links: Links,
    /// Folders that the command will have made by the time it uses them.
    pub(crate) planned_folders: HashSet<AbsPath>,
    removed: HashSet<PathBuf>,
    effects: Vec<Effect>,
    seen: HashSet<Effect>,
    settings: OnceCell<Settings>,
    entries_left: usize,
}

impl<'a> Findings<'a> {
    pub(crate) fn new(context: &'a Context) -> Self {
        Self {
            context,
            links: Links::default(),
            planned_folders: HashSet::new(),
            removed: HashSet::new(),
            effects: vec![],
            seen: HashSet::new(),
            settings: OnceCell::new(),
            entries_left: limits::FOLDER_ENTRIES,
        }
    }

    pub(crate) fn into_effects(self) -> Vec<Effect> {
        self.effects
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.effects.is_empty()
    }

    pub(crate) fn add(&mut self, effect: Effect) {
        if self.seen.insert(effect.clone()) {
            self.effects.push(effect);
        }
    }

    pub(crate) fn opaque(&mut self, what: impl Into<String>) {
        self.add(Effect::Opaque(what.into()));
    }

    /// Counts one folder entry against the limit, and says whether it may be looked at.
    pub(crate) fn may_look(&mut self) -> bool {
        self.entries_left = self.entries_left.saturating_sub(1);
        self.entries_left > 0
    }

    /// Where `path` leads. `cwd` is `None` after a `cd` to somewhere unknown.
    pub(crate) fn locate(&self, cwd: Option<&AbsPath>, path: &str) -> Option<AbsPath> {
        let cwd = cwd.or(path.starts_with('/').then_some(&self.context.cwd))?;
        resolve(cwd, path, true, &self.links).ok()
    }

    /// Whether it will be one by this point of the command.
    pub(crate) fn is_folder(&self, cwd: Option<&AbsPath>, path: &str) -> bool {
        let Some(located) = self.locate(cwd, path) else { return false };
        let path: &Path = located.as_ref();
        self.planned_folders.contains(&located)
            || (path.is_dir() && !path.ancestors().any(|it| self.removed.contains(it)))
    }

    pub(crate) fn exists(&self, cwd: Option<&AbsPath>, path: &str) -> bool {
        self.locate(cwd, path).is_some_and(|path| fs::symlink_metadata(path).is_ok())
    }

    /// Whether a word that may be no path at all names something that exists or is protected.
    pub(crate) fn is_notable(&self, cwd: Option<&AbsPath>, word: &str) -> bool {
        let path = self.locate(cwd, word);
        path.is_some_and(|it| self.context.home.contains(&it) || fs::symlink_metadata(it).is_ok())
    }

    pub(crate) fn file(&mut self, usage: FileUse, cwd: Option<&AbsPath>, path: &str) {
        let is_read = usage.is_read();
        if cwd.is_none() && !path.starts_with('/') && !is_read {
            return self.opaque(format!("a change to {path} in an unknown folder"));
        }
        // For a read from an unknown folder, where the work began is the best guess.
        let cwd = cwd.unwrap_or(&self.context.cwd);
        let resolved = resolve(cwd, path, usage != FileUse::Remove, &self.links);
        match resolved.and_then(|resolved| Ok((resolved, cwd.join(path)?))) {
            Ok((resolved, written)) => self.resolved(usage, resolved, written),
            Err(invalid) => self.opaque(invalid.to_string()),
        }
    }

    fn resolved(&mut self, usage: FileUse, path: AbsPath, written: AbsPath) {
        let there = || fs::symlink_metadata(&path).ok();
        let is_folder = || there().is_some_and(|it| it.is_dir());
        let (access, tree) = match usage {
            FileUse::Read => (Access::Read, false),
            FileUse::Search
                if self.context.workspace.as_ref().is_some_and(|it| it.root.contains(&path)) =>
            {
                (Access::Read, false)
            }
            FileUse::ReadAll | FileUse::Search => (Access::Read, is_folder()),
            FileUse::Write | FileUse::WriteAll if there().is_none() => (Access::Create, false),
            FileUse::Write => (Access::Write, false),
            FileUse::WriteAll => (Access::Write, is_folder()),
            FileUse::Remove => (Access::Delete, is_folder()),
            FileUse::Exactly(access) => (access, false),
        };
        if access == Access::Delete {
            self.planned_folders.remove(&path);
            self.removed.insert(path.as_str().into());
        }
        let written = Some(written).filter(|written| *written != path);
        self.checked(access, FileEffect { path, written, tree });
    }

    /// Adds a file effect, and a protected one if it reaches for paraph itself.
    pub(crate) fn checked(&mut self, access: Access, file: FileEffect) {
        let settings = || self.settings.get_or_init(|| Settings::of(self.context));
        let protected = crate::protected::file(self.context, access, &file, settings);
        self.add(Effect::file(access, file));
        protected.into_iter().for_each(|effect| self.add(effect));
    }
}
