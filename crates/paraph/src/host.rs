//! A kernel that lives in this process, and that serves its home's socket meanwhile.

use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use paraph_client::{Error as ClientError, Home, Reply};
use paraph_core::{Answer, Fault, Request};
use paraph_kernel::Kernel;
use parking_lot::{Condvar, Mutex, RwLock};

use crate::socket::Socket;
use crate::{Error, Serving, Storage, open_kernel};

/// How often a waiting query looks for expiries.
const TICK: Duration = Duration::from_millis(250);
/// A waiting query looks again at most this often, however busy the log is.
const LOOK_EVERY: Duration = Duration::from_millis(5);
/// With no timer to do it, memory is freed once in so many requests.
const TICK_EVERY: u32 = 1024;
/// A request that takes no longer is not worth handing to another thread.
const PROMPT: Duration = Duration::from_millis(1);

/// Those that are open. A forked child never takes its parent's off this list, so it never closes
/// their databases.
static HOSTS: Mutex<Vec<Arc<Host>>> = Mutex::new(vec![]);

pub(crate) struct Host {
    process: u32,
    /// `None` once it is closed.
    kernel: RwLock<Option<Serving>>,
    news: Arc<News>,
    requests: AtomicU32,
    /// Its store is not across a network.
    is_near: bool,
    was_prompt: AtomicBool,
    home: Option<Home>,
    held: Mutex<Option<(File, Arc<Socket>)>>,
}

/// Counts the commits, for those who wait for one.
#[derive(Default)]
struct News {
    count: Mutex<u64>,
    came: Condvar,
}

impl Host {
    pub(crate) fn open(home: &Home) -> Result<Arc<Self>, Error> {
        let (kernel, lock) = open_kernel(home, false)?;
        let socket = Socket::bind(home)?;
        let host = Self::new(kernel, Some(home.clone()));
        *host.held.lock() = Some((lock, socket.clone()));
        socket.serve(host.clone()).map_err(|cause| {
            host.close();
            ClientError::File { path: home.socket(), cause }
        })?;
        Ok(host)
    }

    pub(crate) fn new(kernel: Serving, home: Option<Home>) -> Arc<Self> {
        let news = Arc::<News>::default();
        let observed = news.clone();
        kernel.observe(move || observed.tell());
        let host = Arc::new(Self {
            process: std::process::id(),
            kernel: RwLock::new(Some(kernel)),
            news,
            requests: AtomicU32::new(0),
            is_near: home.iter().all(|home| Storage::of(home).is_ok_and(|it| !it.is_shared())),
            was_prompt: AtomicBool::new(false),
            home,
            held: Mutex::new(None),
        });
        HOSTS.lock().push(host.clone());
        host
    }

    /// Whether this process was forked from one that had the home's database open. SQLite's locks
    /// do not survive that, so such a process must not open it again.
    pub(crate) fn is_inherited(home: &Home) -> bool {
        let real = |home: &Home| home.path().canonicalize().ok();
        HOSTS.lock().iter().any(|host| {
            host.process != std::process::id()
                && host.home.as_ref().is_some_and(|its| real(its) == real(home))
        })
    }

    /// `None` once it is closed, and then nothing was decided.
    pub(crate) fn submit(&self, request: Request) -> Option<Reply<Answer>> {
        self.with(|kernel| {
            if self.requests.fetch_add(1, Ordering::Relaxed) % TICK_EVERY == TICK_EVERY - 1 {
                kernel.tick()?;
            }
            let started = Instant::now();
            let answer = kernel.submit(request);
            self.was_prompt.store(started.elapsed() < PROMPT, Ordering::Relaxed);
            answer
        })
    }

    /// Whether its last request was, which tells of its disk and its load.
    pub(crate) fn is_prompt(&self) -> bool {
        self.is_near && self.was_prompt.load(Ordering::Relaxed)
    }

    /// It waits without the kernel in hand, so that closing need not wait for it.
    pub(crate) fn query(&self, request: Request) -> Option<Reply<Vec<u8>>> {
        let mut inquiry = match self.with(|kernel| kernel.admit(request))? {
            Reply { result: Ok(inquiry), .. } => inquiry,
            Reply { result: Err(fault), time, .. } => return Some(Reply::new(time, Err(fault))),
        };
        loop {
            let seen = *self.news.count.lock();
            let Reply { result, time, .. } = self.with(|kernel| kernel.poll(&mut inquiry))?;
            if let Some(result) = result.transpose() {
                return Some(Reply::new(time, result));
            }
            std::thread::sleep(LOOK_EVERY);
            let most = inquiry.deadline().saturating_duration_since(Instant::now()).min(TICK);
            self.news.came.wait_while_for(&mut self.news.count.lock(), |now| *now == seen, most);
        }
    }

    pub(crate) fn with<T>(
        &self,
        work: impl FnOnce(&Kernel) -> Result<T, Fault>,
    ) -> Option<Reply<T>> {
        let kernel = self.kernel.read();
        kernel.as_ref().map(|kernel| Reply {
            result: work(kernel),
            time: kernel.now(),
            is_resent: false,
        })
    }

    /// Requests that are being decided are answered first.
    pub(crate) fn close(&self) {
        if self.process != std::process::id() {
            return;
        }
        let held = self.held.lock().take();
        if let Some((_, socket)) = &held {
            socket.close();
        }
        *self.kernel.write() = None;
        self.news.tell();
        if let Some((lock, _)) = held {
            // Only closing it would leave it locked for as long as any forked child lives.
            let _ = lock.unlock();
        }
        HOSTS.lock().retain(|host| !std::ptr::eq(&**host, self));
    }
}

impl News {
    fn tell(&self) {
        *self.count.lock() += 1;
        self.came.notify_all();
    }
}

/// For a child just after `fork`: its copies of the parent's locks and sockets, for it to close.
/// Left open, they would make a parent that has crashed look alive.
pub fn inherited_descriptors() -> Vec<RawFd> {
    // A lock that is taken now was taken by a thread that the child does not have.
    let Some(hosts) = HOSTS.try_lock() else { return vec![] };
    let inherited = hosts.iter().filter(|host| host.process != std::process::id());
    let mut descriptors = vec![];
    for held in inherited.filter_map(|host| host.held.try_lock()?.take()) {
        descriptors.push(held.0.as_raw_fd());
        descriptors.extend(held.1.descriptors());
        std::mem::forget(held);
    }
    descriptors
}
