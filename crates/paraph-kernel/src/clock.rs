//! Kernel time: the wall clock, except that it never runs backwards or stands still.

use std::time::{Instant, SystemTime};

use paraph_core::{Duration, Time};
use parking_lot::Mutex;

pub trait Clock: Send + Sync {
    /// The wall clock's time, and how long a clock that is never set has been running.
    fn read(&self) -> (Time, Duration);
}

pub struct SystemClock(Instant);

impl Default for SystemClock {
    fn default() -> Self {
        Self(Instant::now())
    }
}

impl Clock for SystemClock {
    fn read(&self) -> (Time, Duration) {
        (SystemTime::now().into(), self.0.elapsed().into())
    }
}

pub(crate) struct KernelTime {
    clock: Box<dyn Clock>,
    /// The kernel time last given, and the steady clock then.
    last: Mutex<(Time, Duration)>,
}

impl KernelTime {
    pub(crate) fn new(clock: Box<dyn Clock>) -> Self {
        Self { last: Mutex::new(clock.read()), clock }
    }

    /// While the wall clock is behind, time goes on from where it was, so that things still expire.
    pub(crate) fn now(&self) -> Time {
        self.at_least(Time(0))
    }

    pub(crate) fn at_least(&self, floor: Time) -> Time {
        let mut last = self.last.lock();
        let (wall, steady) = self.clock.read();
        *last = (wall.max(floor).max(last.0 + Duration(steady.0.saturating_sub(last.1.0))), steady);
        last.0
    }
}
