//! The secrets that this process has masked lately. An error may quote one with nothing to tell it
//! by, and may pass through the calls of other identities.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

const KEPT: usize = 1024;
/// A shorter one would be found in any text.
const BYTES: RangeInclusive<usize> = 4..=4096;

static FIRST: OnceLock<Box<Recent>> = OnceLock::new();

/// A forked child adds its own, since its parent may have held the lock.
#[derive(Default)]
struct Recent {
    process: u32,
    secrets: Mutex<VecDeque<Box<str>>>,
    child: OnceLock<Box<Recent>>,
}

pub(super) fn note(secret: &str) {
    if BYTES.contains(&secret.len()) {
        let mut secrets = own();
        secrets.retain(|it| **it != *secret);
        secrets.push_front(secret.into());
        secrets.truncate(KEPT);
    }
}

/// In no order, and they may overlap.
pub(super) fn spans_in(text: &str) -> Vec<Range<usize>> {
    let secrets = own();
    let found = secrets.iter().flat_map(|secret| text.match_indices(&**secret));
    found.map(|(at, secret)| at..at + secret.len()).collect()
}

fn own() -> MutexGuard<'static, VecDeque<Box<str>>> {
    let (process, mut place) = (std::process::id(), &FIRST);
    loop {
        let recent = place.get_or_init(|| Recent { process, ..Recent::default() }.into());
        if recent.process == process {
            return recent.secrets.lock().unwrap_or_else(PoisonError::into_inner);
        }
        place = &recent.child;
    }
}
