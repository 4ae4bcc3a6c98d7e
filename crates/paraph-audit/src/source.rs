//! Reads a whole log in order, with the work that needs no order spread over the cores.

use std::ops::Range;
use std::sync::mpsc::sync_channel;
use std::thread;

use paraph_core::{EntryId, Stored};
use paraph_tlog::{Hash, leaf_hash};

/// Enough for signatures to be checked at about their best rate, and few enough to stay in cache.
const CHUNK: u64 = 256;

/// Somewhere that entries can be read from.
pub trait Source: Sync {
    /// The first entries of the range: at least one, and fewer than all where they are large.
    fn read(&self, range: Range<u64>) -> Result<Vec<Stored>, Unreadable>;
}

#[derive(Debug, thiserror::Error)]
#[error("entry {entry} cannot be read: {cause}")]
pub struct Unreadable {
    pub entry: EntryId,
    pub cause: String,
    /// The source could not be reached, which says nothing of the entry.
    pub is_away: bool,
}

impl Unreadable {
    pub fn new(entry: u64, cause: impl ToString) -> Self {
        Self { entry: EntryId(entry), cause: cause.to_string(), is_away: false }
    }

    pub fn missing(entry: u64) -> Self {
        Self::new(entry, "it is missing")
    }
}

impl Source for Vec<Stored> {
    fn read(&self, range: Range<u64>) -> Result<Vec<Stored>, Unreadable> {
        let found: Vec<_> = range
            .clone()
            .map_while(|entry| self.get(usize::try_from(entry).ok()?).cloned())
            .collect();
        if found.is_empty() { Err(Unreadable::missing(range.start)) } else { Ok(found) }
    }
}

/// The hashes of some leaves, as a tree asks for them.
pub fn leaf_hashes(source: &(impl Source + ?Sized), range: Range<u64>) -> Option<Vec<Hash>> {
    let mut hashes = vec![];
    while range.start + (hashes.len() as u64) < range.end {
        let read = source
            .read(range.start + hashes.len() as u64..range.end)
            .ok()
            .filter(|read| !read.is_empty())?;
        hashes.extend(read.iter().map(|stored| leaf_hash(stored.leaf.as_bytes())));
    }
    Some(hashes)
}

/// Has `prepare` make one item of each entry, on other threads, and gives them to `take` in order.
pub fn read_in_order<T: Send, E: From<Unreadable>>(
    source: &(impl Source + ?Sized),
    Range { start, end }: Range<u64>,
    prepare: impl Fn(Vec<Stored>) -> Vec<T> + Sync,
    mut take: impl FnMut(EntryId, T) -> Result<(), E>,
) -> Result<(), E> {
    let mut take_all = |fetch: &dyn Fn(u64) -> Result<Vec<T>, Unreadable>| {
        let mut next = start;
        while next < end {
            let items = Some(fetch(next)?).filter(|items| !items.is_empty());
            for item in items.ok_or_else(|| Unreadable::missing(next))? {
                take(EntryId(next), item)?;
                next += 1;
            }
        }
        Ok(())
    };
    if end.saturating_sub(start) <= CHUNK {
        return take_all(&|next| source.read(next..end).map(&prepare));
    }
    let cores = thread::available_parallelism().map_or(1, |cores| cores.get().min(8)) as u64;
    let workers = cores.min((end - start).div_ceil(CHUNK));
    thread::scope(|scope| {
        let spawn = |worker: u64| {
            let ((sender, receiver), prepare) = (sync_channel(2), &prepare);
            scope.spawn(move || {
                for first in (start + worker * CHUNK..end).step_by((workers * CHUNK) as usize) {
                    let mut rest = first..end.min(first.saturating_add(CHUNK));
                    while !rest.is_empty() {
                        let items = source.read(rest.clone()).map(prepare);
                        let count = items.as_ref().map_or(0, Vec::len);
                        if sender.send(items).is_err() || count == 0 {
                            return;
                        }
                        rest.start += count as u64;
                    }
                }
            });
            receiver
        };
        let receivers: Vec<_> = (0..workers).map(spawn).collect();
        take_all(&|next| {
            let receiver = receivers.get(((next - start) / CHUNK % workers) as usize);
            receiver.and_then(|receiver| receiver.recv().ok()).unwrap_or(Ok(vec![]))
        })
    })
}
