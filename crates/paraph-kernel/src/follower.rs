//! Keeps the log in memory in step with the store, through failed commits and others' appends.

use std::time::{Duration, Instant};

use paraph_core::{Fault, Salt, Stored};
use paraph_tlog::Checkpoint;

use crate::checkpoint_file::CheckpointFile;
use crate::log::Log;
use crate::{Answered, Kernel, News, OpenError, Shared, StoreError};

/// After a failure, the store is left alone for this long. If it was found unsound, then for as long
/// as that took.
const SHORTEST_REST: Duration = Duration::from_millis(50);

pub(crate) struct Follower {
    /// `None` while a batch has it, and when it must be read from the start.
    log: Option<Box<Log>>,
    /// The newest checkpoint that anyone may have been shown.
    published: Option<Checkpoint>,
    checkpoint_file: Option<CheckpointFile>,
    /// When the last look at the store began, unless something has gone wrong since.
    looked: Option<Instant>,
    /// Until when, and why.
    resting: Option<(Instant, String)>,
    /// Why it will answer nothing more.
    halted: Option<String>,
}

impl Follower {
    pub(crate) fn new(
        published: Option<Checkpoint>,
        checkpoint_file: Option<CheckpointFile>,
    ) -> Self {
        Self { log: None, published, checkpoint_file, looked: None, resting: None, halted: None }
    }

    pub(crate) fn halt(&mut self, why: String) {
        (self.halted, self.looked) = (Some(why), None);
    }

    /// Only ever what is committed.
    pub(crate) fn log(&mut self, kernel: &Kernel) -> Result<&mut Log, OpenError> {
        if self.looked.is_none() || self.log.is_none() {
            self.look(kernel, |_| news(kernel))?;
        }
        self.log.as_deref_mut().ok_or_else(|| StoreError::Conflict.into())
    }

    /// With all that any kernel had committed by `then`. Those who queue for it share one look.
    pub(crate) fn log_as_of(
        &mut self,
        kernel: &Kernel,
        then: Instant,
    ) -> Result<&mut Log, OpenError> {
        self.looked.take_if(|looked| *looked <= then && kernel.store.shared().is_some());
        self.log(kernel)
    }

    /// The log to decide against, and those of the nonces that another kernel has answered. Until
    /// [`Self::commit`], no other kernel appends.
    pub(crate) fn take_turn(
        &mut self,
        kernel: &Kernel,
        nonces: impl Iterator<Item = Salt>,
    ) -> Result<(Box<Log>, Vec<Answered>), OpenError> {
        // What may take long is done before the others are made to wait.
        self.log(kernel)?;
        let answered = match kernel.store.shared() {
            Some(shared) => self.look(kernel, |size| shared.take_turn(size, nonces.collect()))?,
            None => vec![],
        };
        Ok((self.log.take().ok_or(StoreError::Conflict)?, answered))
    }

    /// `entries` are the last of `log`. `answered` are the requests that got none.
    pub(crate) fn commit(
        &mut self,
        kernel: &Kernel,
        mut log: Box<Log>,
        entries: &[Stored],
        answered: impl Iterator<Item = Answered>,
    ) -> Result<(), Fault> {
        let (store, first) = (&*kernel.store, log.tree.size() - entries.len() as u64);
        let signed = (!entries.is_empty()).then(|| Checkpoint::sign(&log.tree, &kernel.signer));
        let write = || {
            store.shared().map_or(Ok(()), |shared| shared.note_answered(answered.collect()))?;
            signed.iter().try_for_each(|signed| store.append(first, entries, signed.note()))?;
            store.shared().map_or(Ok(()), |shared| shared.end_turn(true))
        };
        let failed = |cause: &dyn std::fmt::Display| {
            Fault::Unavailable(format!("the log cannot be written, so nothing is allowed: {cause}"))
        };
        if let Err(cause) = write() {
            // No one knows how much of it reached the disk. The next look settles that.
            (self.log, self.looked) = (Some(log), None);
            let found = store.shared().zip(signed.as_ref());
            if found.is_some_and(|(shared, signed)| self.finds(kernel, shared, signed)) {
                return Ok(());
            }
            kernel.note_trouble(Some(failed(&cause)));
            return Err(failed(&cause));
        }
        if let Some(signed) = signed {
            self.publish(&signed).map_err(|cause| failed(&cause))?;
            log.checkpoint = Some(signed);
            kernel.announce(log.tree.size());
        }
        self.log = Some(log);
        Ok(())
    }

    /// Whether a commit whose answer was lost did happen. Once a new turn begins, it has ended.
    fn finds(&mut self, kernel: &Kernel, shared: &dyn Shared, signed: &Checkpoint) -> bool {
        let ask = |size| {
            shared.end_turn(false)?;
            let news = shared.take_turn(size, vec![])?;
            shared.end_turn(false).map(|()| news)
        };
        self.look(kernel, ask).is_ok()
            && self.log.as_ref().is_some_and(|log| log.extends(signed, &*kernel.store).is_ok())
    }

    /// `ask` is told how many entries there are in memory.
    fn look(
        &mut self,
        kernel: &Kernel,
        ask: impl FnOnce(u64) -> Result<News, StoreError>,
    ) -> Result<Vec<Answered>, OpenError> {
        let started = Instant::now();
        let resting = self.resting.as_ref().filter(|(until, _)| started < *until);
        if let Some(why) = self.halted.as_ref().or(resting.map(|(_, why)| why)) {
            return Err(OpenError::Halted(why.clone()));
        }
        let news = ask(self.log.as_ref().map_or(0, |log| log.tree.size()));
        let answered = news.map_err(OpenError::from).and_then(|mut news| {
            let answered = std::mem::take(&mut news.answered);
            self.catch_up(kernel, news).map(|()| answered)
        });
        let why = answered.as_ref().err().map(ToString::to_string);
        self.looked = why.is_none().then_some(started);
        let took = if matches!(answered, Err(OpenError::Store(_))) {
            Duration::ZERO
        } else {
            started.elapsed()
        };
        self.resting = why.clone().map(|why| (Instant::now() + took.max(SHORTEST_REST), why));
        kernel.note_trouble(why.map(Fault::Unavailable));
        answered
    }

    fn catch_up(&mut self, kernel: &Kernel, mut news: News) -> Result<(), OpenError> {
        let (store, key) = (&*kernel.store, kernel.key());
        let disputed = news.disputed.take().and_then(|note| Checkpoint::open(&note, key).ok());
        let size = news.head.as_ref().map_or(0, |(_, size)| *size);
        if let (Some(_), Some(published)) = (&self.log, &self.published)
            && size < published.size()
        {
            return Err(
                self.dispute(kernel, OpenError::RolledBack { size, published: published.size() })
            );
        }
        let log = match self.log.take() {
            None => self.load(kernel, news)?,
            Some(mut log) => match log.follow(store, key, news) {
                Ok(()) => log,
                // What it has read so far may yet be borne out.
                Err(error @ (OpenError::Store(_) | OpenError::Unreadable(_))) => {
                    self.log = Some(log);
                    return Err(error);
                }
                // A commit of its own did not happen, or the store is unsound. This tells which.
                Err(_) => {
                    drop(log);
                    kernel.note_trouble(Some(Fault::Unavailable(
                        "the log is being read again".to_owned(),
                    )));
                    // That takes too long for the others to wait.
                    store.shared().map_or(Ok(()), |shared| shared.end_turn(false))?;
                    self.load(kernel, self::news(kernel)?)?
                }
            },
        };
        let log = self.log.insert(log);
        disputed.iter().try_for_each(|disputed| log.extends(disputed, store))?;

        kernel.time.at_least(log.state.time());
        // Until the log is read again no key is taken off, so the count tells whether there are new ones.
        if kernel.enrolled.read().len() != log.state.keys().len() {
            *kernel.enrolled.write() = log.state.keys().clone();
        }
        if let Some(newest) = log.checkpoint.clone().filter(|it| it.size() != kernel.size()) {
            self.publish(&newest).map_err(OpenError::CheckpointFile)?;
            kernel.announce(newest.size());
        }
        Ok(())
    }

    /// Reads the whole log, and holds it against what was last published.
    fn load(&self, kernel: &Kernel, news: News) -> Result<Box<Log>, OpenError> {
        let store = &*kernel.store;
        let mut log = Box::new(Log::new(&kernel.origin, store));
        log.follow(store, kernel.key(), news)?;
        let extends = self.published.iter().try_for_each(|shown| log.extends(shown, store));
        extends.map_err(|error| self.dispute(kernel, error))?;
        // It may have had keys from a commit that did not happen.
        *kernel.enrolled.write() = log.state.keys().clone();
        Ok(log)
    }

    /// A kernel that never saw the lost entries would otherwise go on from the older state.
    fn dispute(&self, kernel: &Kernel, error: OpenError) -> OpenError {
        if let (Some(shared), Some(published)) = (kernel.store.shared(), &self.published)
            && matches!(error, OpenError::RolledBack { .. } | OpenError::Forked { .. })
        {
            // If this fails, the next look tries again.
            let _ = shared.end_turn(false).and_then(|()| shared.dispute(published.note()));
        }
        error
    }

    fn publish(&mut self, checkpoint: &Checkpoint) -> std::io::Result<()> {
        self.published = Some(checkpoint.clone());
        self.checkpoint_file.iter_mut().try_for_each(|file| file.write(checkpoint.note()))
    }
}

fn news(kernel: &Kernel) -> Result<News, StoreError> {
    match kernel.store.shared() {
        Some(shared) => shared.news(),
        None => Ok(News { head: kernel.store.head()?, ..News::default() }),
    }
}
