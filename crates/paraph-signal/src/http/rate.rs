//! A sliding limit on requests a minute from each address.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(60);

pub(super) struct RateLimit {
    /// Zero is no limit.
    per_minute: usize,
    recent: HashMap<IpAddr, VecDeque<Instant>>,
    swept: Instant,
}

impl RateLimit {
    pub(super) fn new(per_minute: usize, now: Instant) -> Self {
        Self { per_minute, recent: HashMap::new(), swept: now }
    }

    /// Counts a request, unless it is one too many.
    pub(super) fn admit(&mut self, source: IpAddr, now: Instant) -> bool {
        if self.per_minute == 0 {
            return true;
        }
        if now - self.swept >= WINDOW {
            self.recent.retain(|_, times| times.back().is_some_and(|&last| now - last < WINDOW));
            self.swept = now;
        }
        let times = self.recent.entry(source).or_default();
        times.drain(..times.partition_point(|&time| now - time >= WINDOW));
        let admitted = times.len() < self.per_minute;
        times.extend(admitted.then_some(now));
        admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_slides_for_each_address_and_idle_ones_are_forgotten() {
        let start = Instant::now();
        let mut limit = RateLimit::new(2, start);
        let mut admit = |host: u8, second| {
            limit.admit([192, 0, 2, host].into(), start + Duration::from_secs(second))
        };
        let admitted = [(1, 0), (1, 30), (1, 59), (2, 59), (1, 60), (1, 61), (3, 200)];
        let admitted = admitted.map(|(host, second)| admit(host, second));
        assert_eq!(admitted, [true, true, false, true, true, false, true]);
        assert_eq!(limit.recent.len(), 1);
    }
}
