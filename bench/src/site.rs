//! A scratch home with its daemon.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use paraph::{Client, Home, Http, Name};
use tempfile::TempDir;

pub struct Site {
    pub home: Home,
    pub owner: Client,
    folder: TempDir,
}

impl Site {
    /// Beside the build, since the temporary folder is often in memory, where a sync costs nothing.
    pub fn new() -> Result<Self> {
        let program = std::env::current_exe()?.with_file_name("paraph");
        let folder = TempDir::new_in(program.with_file_name(""))?;
        let home = Home::at(folder.path().join("home"))?;
        paraph::set_up(&home, || Ok(None))?;
        let owner = Client::new(
            home.credential(&Name::OWNER)?,
            Arc::new(Http::local(home.clone(), Some(program))),
        );
        Ok(Self { home, owner, folder })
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
