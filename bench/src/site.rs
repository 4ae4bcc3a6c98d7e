//! A scratch home with its daemon.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use paraph::{Client, Home, Http, Name, Storage};
use tempfile::TempDir;

pub struct Site {
    pub home: Home,
    pub owner: Client,
    folder: TempDir,
}

impl Site {
    pub fn new() -> Result<Self> {
        Self::on(&Storage::Sqlite)
    }

    pub fn on(storage: &Storage) -> Result<Self> {
        Self::with(|home| Ok(paraph::set_up_in(home, storage, || Ok(None)).map(drop)?))
    }

    pub fn second_node(&self) -> Result<Self> {
        Self::with(|home| {
            let copied =
                Command::new("cp").arg("-a").args([self.home.path(), home.path()]).status()?;
            copied.success().then_some(()).context("the home cannot be copied")
        })
    }

    /// Beside the build, since the temporary folder is often in memory, where a sync costs nothing.
    fn with(fill: impl FnOnce(&Home) -> Result<()>) -> Result<Self> {
        let folder = TempDir::new_in(program()?.with_file_name(""))?;
        let home = Home::at(folder.path().join("home"))?;
        fill(&home)?;
        let http = Http::local(home.clone(), Some(program()?));
        Ok(Self {
            owner: Client::new(home.credential(&Name::OWNER)?, Arc::new(http)),
            home,
            folder,
        })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn stop(&self) -> Result<()> {
        Ok(self.home.stop_daemon().map(drop)?)
    }

    /// Gives how many entries it decided again.
    pub fn audit(&self) -> Result<u64> {
        Ok(paraph::audit_home(&self.home, self.owner.credential().log(), &[], |_, _| {})?.entries)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // It also stops by itself once its home is gone.
        let _ = self.stop();
    }
}

pub fn program() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("paraph"))
}
