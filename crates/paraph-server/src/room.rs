//! How much one listener may have under way, and which of its connections must go.
//!
//! Each listener has its own room, so a crowd on the network never shuts a hook out. Deadlines are
//! swept, not timed one by one, which keeps timers off a request's path.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;

/// For the handshake and the head of the first request.
const GREETING: Duration = Duration::from_secs(10);
/// For a request's body.
const BODY: Duration = Duration::from_secs(30);
/// For taking a reply and sending the head of the next request.
const IDLE: Duration = Duration::from_secs(60);
/// A connection that has been quiet for less keeps its place against a newcomer.
pub(crate) const QUIET: Duration = Duration::from_millis(100);
/// Of all large bodies that are in memory at once.
const BODY_BYTES: usize = 128 << 20;
/// The deadline of a connection that is waiting for the kernel.
const NEVER: u64 = u64::MAX;

pub(crate) struct Room {
    /// The listener's, as metrics have it.
    pub(crate) name: &'static str,
    pub(crate) writes: Allowance,
    pub(crate) queries: Allowance,
    pub(crate) waiters: Allowance,
    pub(crate) body_bytes: Allowance,
    most: usize,
    opened: Instant,
    guests: Mutex<HashMap<u64, Guest>>,
    admitted: AtomicU64,
}

/// A bound on something that is under way. What is over it is refused, and never queued.
pub(crate) struct Allowance {
    most: usize,
    left: Arc<Semaphore>,
}

/// A connection's place, which it gives up when this is dropped.
pub(crate) struct Seat {
    room: Arc<Room>,
    number: u64,
    times: Arc<Times>,
}

struct Guest {
    times: Arc<Times>,
    /// `None` until a lane has taken it up.
    task: Option<AbortHandle>,
}

/// In milliseconds since the room opened.
#[derive(Default)]
struct Times {
    quiet_since: AtomicU64,
    deadline: AtomicU64,
}

impl Room {
    pub(crate) fn new(name: &'static str, connections: usize, queue: usize) -> Arc<Self> {
        Arc::new(Self {
            name,
            writes: Allowance::new(queue),
            queries: Allowance::new(queue),
            // Waiters cannot be turned out, and must leave room for whoever comes to approve.
            waiters: Allowance::new(connections * 3 / 4),
            body_bytes: Allowance::new(BODY_BYTES),
            most: connections,
            opened: Instant::now(),
            guests: Mutex::default(),
            admitted: AtomicU64::new(0),
        })
    }

    pub(crate) fn connections(&self) -> usize {
        self.guests.lock().len()
    }

    /// If it is full, the connection that has been quiet for longest makes way.
    pub(crate) fn admit(self: &Arc<Self>) -> Option<Seat> {
        let (now, mut guests) = (Instant::now(), self.guests.lock());
        let mut turned_out = None;
        if guests.len() >= self.most {
            let (since, number) = (guests.iter().filter(|(_, guest)| guest.can_be_closed()))
                .map(|(number, guest)| (guest.times.quiet_since.load(Relaxed), *number))
                .min()?;
            if since + millis(QUIET) > self.time(now) {
                return None;
            }
            turned_out = guests.remove(&number);
        }
        let (number, times) = (self.admitted.fetch_add(1, Relaxed), Arc::<Times>::default());
        let seat = Seat { room: self.clone(), number, times: times.clone() };
        seat.allow(now, GREETING);
        guests.insert(number, Guest { times, task: None });
        drop(guests);
        turned_out.iter().for_each(Guest::close);
        Some(seat)
    }

    /// Closes the connections whose time is up at `now`, and says how many.
    pub(crate) fn sweep(&self, now: Instant) -> usize {
        let now = self.time(now);
        self.close(|guest| guest.times.deadline.load(Relaxed) <= now)
    }

    /// Closes all that are not waiting for the kernel.
    pub(crate) fn clear(&self) {
        self.close(|_| true);
    }

    fn close(&self, is_due: impl Fn(&Guest) -> bool) -> usize {
        let is_due = |_: &u64, guest: &mut Guest| guest.can_be_closed() && is_due(guest);
        let due: Vec<_> = self.guests.lock().extract_if(is_due).collect();
        due.iter().for_each(|(_, guest)| guest.close());
        due.len()
    }

    fn time(&self, instant: Instant) -> u64 {
        millis(instant.duration_since(self.opened))
    }
}

impl Allowance {
    fn new(most: usize) -> Self {
        Self { most, left: Semaphore::new(most).into() }
    }

    pub(crate) fn take(&self, count: usize) -> Option<OwnedSemaphorePermit> {
        self.left.clone().try_acquire_many_owned(count.try_into().ok()?).ok()
    }

    pub(crate) fn used(&self) -> usize {
        self.most - self.left.available_permits()
    }
}

impl Seat {
    /// Has `serve` start the connection's task, which is ended if the seat is taken away.
    pub(crate) fn occupy(self, serve: impl FnOnce(Self) -> AbortHandle) {
        let (room, number) = (self.room.clone(), self.number);
        let task = serve(self);
        if let Some(guest) = room.guests.lock().get_mut(&number) {
            guest.task = Some(task);
        }
    }

    pub(crate) fn expect_body(&self, now: Instant) {
        self.allow(now, BODY);
    }

    pub(crate) fn wait_for_kernel(&self) {
        self.times.deadline.store(NEVER, Relaxed);
    }

    pub(crate) fn expect_next(&self, now: Instant) {
        self.allow(now, IDLE);
    }

    fn allow(&self, now: Instant, most: Duration) {
        let now = self.room.time(now);
        self.times.quiet_since.store(now, Relaxed);
        self.times.deadline.store(now + millis(most), Relaxed);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let guest = self.room.guests.lock().remove(&self.number);
        drop(guest);
    }
}

impl Guest {
    fn can_be_closed(&self) -> bool {
        self.task.is_some() && self.times.deadline.load(Relaxed) != NEVER
    }

    fn close(&self) {
        self.task.iter().for_each(AbortHandle::abort);
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_secs() * 1000 + u64::from(duration.subsec_millis())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sit(room: &Arc<Room>, then: impl FnOnce(&Seat)) {
        let seat = room.admit().unwrap();
        then(&seat);
        let stay = async |_seat: Seat| std::future::pending::<()>().await;
        seat.occupy(|seat| tokio::spawn(stay(seat)).abort_handle());
    }

    #[tokio::test]
    async fn each_stage_has_its_own_time_and_the_kernels_has_none() {
        let (room, now) = (Room::new("test", 10, 1), Instant::now());
        sit(&room, |_| {});
        sit(&room, |seat| seat.expect_body(now));
        sit(&room, |seat| seat.expect_next(now));
        sit(&room, Seat::wait_for_kernel);
        let closed = [9, 29, 59, 61, 9999].map(|at| room.sweep(now + Duration::from_secs(at)));
        assert_eq!((closed, room.connections()), ([0, 1, 1, 1, 0], 1));
    }

    #[tokio::test]
    async fn only_a_quiet_connection_makes_way() {
        let room = Room::new("test", 2, 1);
        sit(&room, Seat::wait_for_kernel);
        sit(&room, |_| {});
        tokio::time::sleep(QUIET * 2).await;
        sit(&room, Seat::wait_for_kernel);
        tokio::time::sleep(QUIET * 2).await;
        assert!(room.admit().is_none());
        assert_eq!(room.connections(), 2);
    }
}
