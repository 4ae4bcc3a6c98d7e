//! A PostgreSQL server of a test's own, which it may stop, and homes that keep their log there.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::world::{Ran, World};

pub const PASSWORD: &str = "throwaway-password";

pub struct Postgres {
    folder: TempDir,
    pub url: String,
}

impl Postgres {
    pub fn new() -> Self {
        let mut server = Self { folder: TempDir::new().unwrap(), url: String::new() };
        server.url = server.script(&["start"]).ok().stdout.trim().to_owned();
        assert!(server.url.contains(PASSWORD));
        server
    }

    pub fn start(&self) {
        self.script(&["start"]).ok();
    }

    /// `immediate` is as good as a crash.
    pub fn stop(&self, mode: &str) {
        self.script(&["stop", mode]).ok();
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn sql(&self, statement: &str) -> String {
        let mut psql = Command::new("psql");
        psql.args(["-XAt", &self.url, "-c", statement]).stdout(Stdio::piped());
        Ran::of(&mut psql).ok().stdout.trim().to_owned()
    }

    /// A home with a new log here.
    pub fn world(&self) -> World {
        let world = World::new();
        world.run(&format!("init --store {}", self.url)).ok();
        world
    }

    fn script(&self, words: &[&str]) -> Ran {
        let mut script =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/postgres"));
        script.arg(words[0]).arg(self.folder.path()).args(&words[1..]);
        Ran::of(script.stdout(Stdio::piped()).stderr(Stdio::piped()))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.script(&["stop"]);
    }
}

impl World {
    /// Another user with a copy of this home.
    pub fn second_node(&self) -> Self {
        let node = Self::new();
        copy(&self.home, &node.home);
        node
    }
}

/// In place of whatever is there.
pub fn copy(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}
