//! Which node to try first: for a while, the one that answered when an earlier one did not.
//!
//! It is kept in the home too, or every hook would wait for a hung node anew. It lapses, so that
//! clients come back to the order that they were given.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use paraph_core::Digest;
use parking_lot::Mutex;

use crate::Home;

const LIFE: Duration = Duration::from_secs(60);
const VERSION: &str = "1 ";

#[derive(Default)]
pub(crate) struct Detour {
    file: Option<PathBuf>,
    /// The node's place in the list, and when it was turned to.
    taken: Mutex<Option<(usize, SystemTime)>>,
}

impl Detour {
    /// It is only a hint, so a file that cannot be read or written changes nothing else.
    pub(crate) fn new(urls: &str, home: Option<&Home>) -> Self {
        let file =
            home.map(|home| home.path().join(format!("detour-{}", Digest::of(urls).short())));
        let read = |file: &PathBuf| {
            let node = fs::read_to_string(file).ok()?.strip_prefix(VERSION)?.trim().parse().ok()?;
            Some((node, file.metadata().ok()?.modified().ok()?))
        };
        Self { taken: Mutex::new(file.as_ref().and_then(read)), file }
    }

    pub(crate) fn first(&self) -> usize {
        let is_fresh = |since: &SystemTime| since.elapsed().is_ok_and(|age| age < LIFE);
        self.taken.lock().filter(|(_, since)| is_fresh(since)).map_or(0, |(node, _)| node)
    }

    pub(crate) fn take(&self, node: usize) {
        *self.taken.lock() = Some((node, SystemTime::now()));
        let save = |file: &PathBuf| {
            let mut new = tempfile::NamedTempFile::new_in(file.parent()?).ok()?;
            writeln!(new, "{VERSION}{node}").ok()?;
            new.persist(file).ok()
        };
        self.file.as_ref().and_then(save);
    }
}
