//! A store whose next commit can be made to fail.

use std::ops::Range;
use std::sync::Arc;

use paraph_audit::{Source, Unreadable};
use paraph_core::Stored;
use paraph_kernel::{Shared, Store, StoreError};
use parking_lot::Mutex;

/// What the next commit does.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Trouble {
    #[default]
    None,
    Fails,
    /// It reaches the disk, and the kernel is told that it failed.
    LosesItsAnswer,
}

pub struct Troubled(pub Box<dyn Store>, pub Arc<Mutex<Trouble>>);

impl Source for Troubled {
    fn read(&self, range: Range<u64>) -> Result<Vec<Stored>, Unreadable> {
        self.0.read(range)
    }
}

impl Store for Troubled {
    fn erase(&self, entries: &[u64], patient: bool) -> Result<(), StoreError> {
        self.0.erase(entries, patient)
    }

    fn head(&self) -> Result<Option<(String, u64)>, StoreError> {
        self.0.head()
    }

    fn append(&self, first: u64, entries: &[Stored], checkpoint: &str) -> Result<(), StoreError> {
        let trouble = std::mem::take(&mut *self.1.lock());
        if trouble != Trouble::Fails {
            self.0.append(first, entries, checkpoint)?;
        }
        if trouble == Trouble::None {
            Ok(())
        } else {
            Err(StoreError::Failed("the disk is full".into()))
        }
    }

    fn shared(&self) -> Option<&dyn Shared> {
        self.0.shared()
    }
}
