//! Copies a log from one store to another.

use super::{Store, StoreError};

/// Adds to `to` the entries that it lacks. Only the last of them brings the checkpoint, so a copy
/// that is cut short serves no one, and can be taken up again.
pub fn copy(
    from: &dyn Store,
    to: &dyn Store,
    mut progress: impl FnMut(u64, u64),
) -> Result<(), StoreError> {
    let (checkpoint, size) = from.head()?.unwrap_or_default();
    let mut next = to.head()?.map_or(0, |(_, size)| size);
    while next < size {
        progress(next, size);
        let entries = from.read(next..size).map_err(|it| StoreError::Failed(it.to_string()))?;
        let end = next + entries.len() as u64;
        to.append(next, &entries, if end == size { &checkpoint } else { "" })?;
        next = end;
    }
    Ok(())
}
