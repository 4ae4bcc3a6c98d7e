//! The kernel's front: any number of threads submit, and share their commits.

use std::collections::{HashMap, HashSet};

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use paraph_core::{
    Answer, Authenticated, Duration, Fault, Op, Origin, PublicKey, Request, Salt, SecretKey, Time,
    authenticate,
};
use paraph_tlog::{Checkpoint, NoteSigner, VerifierKey};
use parking_lot::{Condvar, Mutex, RwLock};

use crate::checkpoint_file::CheckpointFile;
use crate::clock::KernelTime;
use crate::follower::Follower;
use crate::sequencer::Sequencer;
use crate::{Attestations, Clock, OpenError, Store, SystemClock};

/// How often memory that no decision needs any more is freed.
const FORGET_EVERY: Duration = Duration::seconds(10);

/// How often [`Kernel::tick`] should be called: alone, and beside other kernels.
const TICK: std::time::Duration = std::time::Duration::from_millis(250);
const SHARED_TICK: std::time::Duration = std::time::Duration::from_millis(25);

type Answers = Vec<Result<Answer, Fault>>;

pub struct Kernel {
    pub(crate) origin: Origin,
    pub(crate) log_key: SecretKey,
    pub(crate) signer: NoteSigner,
    pub(crate) store: Box<dyn Store>,
    pub(crate) time: KernelTime,
    pub(crate) attestations: Option<Box<dyn Attestations>>,
    /// Every key that was ever enrolled, so that a stranger's request costs nothing and is not read.
    pub(crate) enrolled: RwLock<HashSet<PublicKey>>,
    pub(crate) sequencer: Mutex<Sequencer>,
    pub(crate) relay: Mutex<crate::relay::Relay>,
    queue: Mutex<Queue>,
    /// Signalled when a turn at the sequencer ends.
    turn_ended: Condvar,
    size: Mutex<u64>,
    grew: Condvar,
    observers: RwLock<Vec<Box<dyn Fn() + Send + Sync>>>,
    forgot_at: AtomicU64,
    /// Why it cannot serve.
    trouble: Mutex<Option<Fault>>,
}

/// What a kernel is made of.
pub struct Parts {
    pub key: LogKey,
    pub store: Box<dyn Store>,
    /// Where each checkpoint is also written, so that a rollback of the store alone is caught.
    /// The file must exist; it may be empty only while the store is.
    pub checkpoint_file: Option<PathBuf>,
    pub clock: Box<dyn Clock>,
    /// What receipts and proofs then carry.
    pub attestations: Option<Box<dyn Attestations>>,
}

/// The key that signs a log's checkpoints.
#[derive(Clone, Debug)]
pub struct LogKey {
    pub origin: Origin,
    pub secret: SecretKey,
}

#[derive(Default)]
struct Queue {
    waiting: Vec<(u64, Vec<Authenticated>)>,
    answered: HashMap<u64, Answers>,
    tickets: u64,
    /// Some thread is at the sequencer.
    busy: bool,
}

impl Parts {
    pub fn new(key: LogKey, store: impl Into<Box<dyn Store>>) -> Self {
        Self {
            key,
            store: store.into(),
            checkpoint_file: None,
            clock: Box::new(SystemClock::default()),
            attestations: None,
        }
    }
}

impl LogKey {
    /// A new key, for a new log of this owner.
    pub fn random(owner_key: &PublicKey) -> Self {
        let secret = SecretKey::random();
        Self { origin: Origin::new(owner_key, &secret.public()), secret }
    }

    pub fn signer(&self) -> NoteSigner {
        NoteSigner::new(self.origin.as_str(), *self.secret.seed())
    }
}

impl Kernel {
    /// Checks the whole log before it returns. An empty one waits for its owner's `genesis`.
    pub fn open(parts: Parts) -> Result<Self, OpenError> {
        let signer = parts.key.signer();
        let (mut checkpoint_file, mut published) = (None, None);
        if let Some(path) = parts.checkpoint_file {
            let (file, note) = CheckpointFile::open(path).map_err(OpenError::CheckpointFile)?;
            if !note.is_empty() || parts.store.head()?.is_some() {
                published = Some(
                    Checkpoint::open(&note, signer.verifier())
                        .map_err(OpenError::BadCheckpointFile)?,
                );
            }
            checkpoint_file = Some(file);
        }
        let kernel = Self {
            origin: parts.key.origin,
            log_key: parts.key.secret,
            signer,
            store: parts.store,
            time: KernelTime::new(parts.clock),
            attestations: parts.attestations,
            enrolled: RwLock::default(),
            sequencer: Mutex::new(Sequencer::new(Follower::new(published, checkpoint_file))),
            relay: Mutex::default(),
            queue: Mutex::default(),
            turn_ended: Condvar::new(),
            size: Mutex::new(0),
            grew: Condvar::new(),
            observers: RwLock::default(),
            forgot_at: AtomicU64::new(0),
            trouble: Mutex::new(None),
        };
        kernel.sequencer.lock().follower.log(&kernel)?;
        Ok(kernel)
    }

    pub fn key(&self) -> &VerifierKey {
        self.signer.verifier()
    }

    /// How many entries are committed.
    pub fn size(&self) -> u64 {
        *self.size.lock()
    }

    pub fn now(&self) -> Time {
        self.time.now()
    }

    /// Fails while the store is away or unsound, and once it is halted. It waits for nothing.
    pub fn ready(&self) -> Result<(), Fault> {
        self.trouble.lock().clone().map_or(Ok(()), Err)
    }

    /// Whether other kernels may serve the same log.
    pub fn is_shared(&self) -> bool {
        self.store.shared().is_some()
    }

    /// Whether no kernel of this log has claimed the same in the last few minutes.
    pub fn claim(&self, nonce: Salt) -> Result<bool, Fault> {
        Ok(self.store.shared().map_or(Ok(true), |shared| shared.claim(nonce))?)
    }

    /// Answers one request that may add an entry, once that entry is on disk.
    pub fn submit(&self, request: Request) -> Result<Answer, Fault> {
        self.submit_all(vec![request]).pop().unwrap_or(Err(Fault::Unauthenticated))
    }

    /// Answers them in order. Their signatures are checked together, on the caller's thread.
    pub fn submit_all(&self, requests: Vec<Request>) -> Answers {
        let count = requests.len();
        let requests = match self.authenticate(requests) {
            Ok(requests) => requests,
            Err(fault) => return vec![Err(fault); count],
        };
        let passed: Vec<_> = requests.iter().map(Option::is_some).collect();
        let requests: Vec<_> = requests.into_iter().flatten().collect();
        let mut answers =
            if requests.is_empty() { vec![] } else { self.sequence(requests) }.into_iter();
        passed
            .into_iter()
            .map(|passed| {
                passed.then(|| answers.next()).flatten().unwrap_or(Err(Fault::Unauthenticated))
            })
            .collect()
    }

    /// Enters what is due, and follows what other kernels have added. A daemon calls this every
    /// [`Self::tick_every`]; otherwise the next request does it.
    pub fn tick(&self) -> Result<(), Fault> {
        let lately = Instant::now().checked_sub(SHARED_TICK / 2).unwrap_or_else(Instant::now);
        let mut sequencer = self.sequencer.lock();
        sequencer.tick(self, lately)?;
        let now = self.now();
        if now.since(Time(self.forgot_at.load(Ordering::Relaxed))) >= FORGET_EVERY {
            self.forgot_at.store(now.0, Ordering::Relaxed);
            sequencer.unlogged.forget(now);
            sequencer.follower.log(self)?.state.forget(now);
            drop(sequencer);
            self.store.tidy();
            self.store.shared().map_or(Ok(()), |shared| shared.forget())?;
        }
        Ok(())
    }

    /// A waiter hears of another kernel's entry within this time.
    pub fn tick_every(&self) -> std::time::Duration {
        if self.is_shared() { SHARED_TICK } else { TICK }
    }

    /// Makes it refuse every request from now on, with this reason.
    pub fn halt(&self, why: String) {
        let mut sequencer = self.sequencer.lock();
        self.note_trouble(Some(Fault::Unavailable(why.clone())));
        sequencer.follower.halt(why);
    }

    /// Calls `observer` after each commit, and when a hub's output moves.
    /// It must be quick, and must not call the kernel.
    pub fn observe(&self, observer: impl Fn() + Send + Sync + 'static) {
        self.observers.write().push(Box::new(observer));
    }

    pub(crate) fn note_trouble(&self, fault: Option<Fault>) {
        *self.trouble.lock() = fault;
    }

    pub(crate) fn authenticate(
        &self,
        requests: Vec<Request>,
    ) -> Result<Vec<Option<Authenticated>>, Fault> {
        // Someone is finding out whether the trouble has passed, and that can take seconds.
        if self.is_shared() && self.sequencer.is_locked() {
            self.ready()?;
        }
        let hear = || {
            let enrolled = self.enrolled.read();
            let is_heard = |Request { header, .. }: &Request| {
                enrolled.contains(&header.key) || (enrolled.is_empty() && header.op == Op::Genesis)
            };
            requests.iter().map(is_heard).collect::<Vec<_>>()
        };
        let mut heard = hear();
        if self.is_shared() && heard.contains(&false) {
            // Another kernel may have enrolled it a moment ago.
            let arrived = Instant::now();
            self.sequencer.lock().follower.log_as_of(self, arrived)?;
            heard = hear();
        }
        let requests = requests
            .into_iter()
            .zip(&heard)
            .filter_map(|(request, heard)| heard.then_some(request));
        let mut authenticated = authenticate(&self.origin, requests.collect()).into_iter();
        Ok(heard
            .into_iter()
            .map(|heard| heard.then(|| authenticated.next()).flatten().flatten())
            .collect())
    }

    /// Whoever finds the sequencer free runs it for all who wait. So a lone request changes no
    /// thread and waits for no timer, and a crowd shares one commit.
    fn sequence(&self, requests: Vec<Authenticated>) -> Answers {
        let mut queue = self.queue.lock();
        let ticket = queue.tickets;
        queue.tickets += 1;
        queue.waiting.push((ticket, requests));
        loop {
            if let Some(answers) = queue.answered.remove(&ticket) {
                return answers;
            }
            if queue.busy {
                self.turn_ended.wait(&mut queue);
                continue;
            }
            queue.busy = true;
            let jobs = std::mem::take(&mut queue.waiting);
            drop(queue);
            let all: Vec<_> = jobs.iter().flat_map(|(_, requests)| requests).collect();
            let answers = self.sequencer.lock().run(self, &all, false);
            let mut answers =
                answers.unwrap_or_else(|fault| vec![Err(fault); all.len()]).into_iter();
            queue = self.queue.lock();
            queue.answered.extend(jobs.iter().map(|(ticket, requests)| {
                (*ticket, answers.by_ref().take(requests.len()).collect())
            }));
            queue.busy = false;
            self.turn_ended.notify_all();
            if let Some(answers) = queue.answered.remove(&ticket) {
                // The requests are freed after the others have been let go.
                drop(queue);
                return answers;
            }
        }
    }

    pub(crate) fn announce(&self, size: u64) {
        *self.size.lock() = size;
        self.grew.notify_all();
        self.stir();
    }

    /// Has waiting queries look again.
    pub(crate) fn stir(&self) {
        self.observers.read().iter().for_each(|observer| observer());
    }

    pub(crate) fn wait_beyond(&self, size: u64, most: std::time::Duration) {
        self.grew.wait_while_for(&mut self.size.lock(), |now| *now <= size, most);
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        let mut sequencer = self.sequencer.lock();
        if sequencer.has_counts() {
            // There is no one left to tell if this fails.
            let _ = sequencer.run(self, &[], true);
        }
    }
}
