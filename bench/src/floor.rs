//! The least that a durable, signed decision can cost here: one verification, one signature and
//! one synced SQLite commit of one small row, with no socket in between.

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use paraph::SecretKey;
use rusqlite::Connection;

pub struct Floor(Connection);

impl Floor {
    pub fn new(folder: &Path) -> Result<Self> {
        let database = Connection::open(folder.join("floor.db"))?;
        database.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; CREATE TABLE rows (row BLOB);")?;
        Ok(Self(database))
    }

    pub fn time(&self, count: usize) -> Result<Vec<Duration>> {
        let (key, message) = (SecretKey::random(), [7; 200]);
        let (public, signature) = (key.public(), key.sign(&message));
        let mut insert = self.0.prepare("INSERT INTO rows VALUES (?)")?;
        let once = |_| {
            let started = Instant::now();
            ensure!(public.verifies(black_box(&message), &signature));
            insert.execute([key.sign(black_box(&message)).0])?;
            Ok(started.elapsed())
        };
        (0..count).map(once).collect()
    }
}
