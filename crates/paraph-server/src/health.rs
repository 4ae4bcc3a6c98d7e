//! The thread that has the kernel enter what is due, and so finds out whether it can serve.
//!
//! It may block on the store. A health check only reads what it last found.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use paraph_core::{Level, Reader};
use parking_lot::Mutex;

use crate::serve::{Phase, Shared};

/// A kernel that has not got through a tick for this long is stuck.
const STUCK: Duration = Duration::from_secs(3);
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);
const COUNT_HOLDS_EVERY: Duration = Duration::from_secs(1);

/// When the kernel last got through a tick; `None` if the last one failed.
pub(crate) struct Health(Mutex<Option<Instant>>);

impl Health {
    /// Of a kernel that has just checked its whole log.
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Some(Instant::now())))
    }
}

impl Shared {
    /// The cause is one word, since anyone may ask. The log of the process has the rest.
    pub(crate) fn readiness(&self) -> Result<(), &'static str> {
        match *self.health.0.lock() {
            _ if *self.phase.borrow() != Phase::Serving => Err("draining"),
            _ if self.kernel.ready().is_err() => Err("unavailable"),
            None => Err("unavailable"),
            Some(checked) if checked.elapsed() > STUCK => Err("stuck"),
            Some(_) => Ok(()),
        }
    }
}

/// Runs until the sender of `stopped` is dropped.
pub(crate) fn tick(shared: &Shared, stopped: &Receiver<()>) {
    let (kernel, mut complained, mut counted) =
        (&shared.kernel, None::<Instant>, (0, Instant::now()));
    while stopped.recv_timeout(kernel.tick_every()) == Err(RecvTimeoutError::Timeout) {
        let (fault, now) = (kernel.tick().and_then(|()| kernel.ready()).err(), Instant::now());
        *shared.health.0.lock() = fault.is_none().then_some(now);
        if let Some(fault) = fault {
            if complained.is_none_or(|last| now - last > COMPLAIN_EVERY) {
                shared.log(Level::Error, "unavailable", fault);
                complained = Some(now);
            }
            continue;
        }
        if complained.take().is_some() {
            shared.log(Level::Info, "ready", "the kernel serves again");
        }
        let size = kernel.size();
        if size != counted.0 && now - counted.1 > COUNT_HOLDS_EVERY {
            let count = |all: &Reader| all.open_holds() as u64;
            if let Some(holds) = kernel.owner().and_then(|owner| kernel.look(&owner, count).ok()) {
                shared.metrics.open_holds.store(holds, Relaxed);
                counted = (size, now);
            }
        }
    }
}
