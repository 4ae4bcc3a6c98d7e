//! A kernel, with the thread that takes its checkpoints to outsiders.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use paraph_core::{Level, Notice};
use paraph_kernel::{Attestations, Kernel};
use paraph_tlog::{Checkpoint, Hash};
use paraph_witness::{Gatherer, Log, Outsiders};

use crate::Error;

/// However busy the log is, a witness hears from it no more often.
const ROUND: Duration = Duration::from_secs(1);

pub struct Serving {
    kernel: Arc<Kernel>,
    /// Dropping the sender tells the thread to finish.
    gatherer: Option<(Sender<()>, JoinHandle<()>)>,
}

/// What a home's outsiders have signed, as its kernel asks for it.
pub(crate) struct Signed(pub(crate) Outsiders);

struct Proofs(Arc<Kernel>);

impl Serving {
    /// Asks the witnesses first: one that has seen more of the log than there is stops it here.
    pub(crate) fn start(kernel: Kernel, outsiders: Outsiders) -> Result<Self, Error> {
        let (kernel, mut gatherer) = (Arc::new(kernel), Gatherer::new(outsiders.clone()));
        let log = Proofs(kernel.clone());
        gatherer.cosign(&outsiders.listed()?, &log)?.iter().for_each(complain);

        let (stop, stopped) = channel();
        let (stop_stamps, stamps_stopped) = channel::<()>();
        let mut stamper = (Gatherer::new(outsiders.clone()), outsiders.clone());
        let gather = move || {
            thread::scope(|scope| {
                // A slow authority must not hold up the witnesses.
                let log = &log;
                scope.spawn(move || {
                    while stamps_stopped.recv_timeout(ROUND) == Err(RecvTimeoutError::Timeout) {
                        stamper
                            .1
                            .listed()
                            .ok()
                            .and_then(|listed| stamper.0.stamp(&listed, log))
                            .iter()
                            .for_each(complain);
                    }
                });
                // There is one round after the word to stop, so that the last entries are witnessed too.
                let mut is_last = false;
                while !is_last {
                    is_last = stopped.recv_timeout(ROUND) != Err(RecvTimeoutError::Timeout);
                    match outsiders.listed().map(|listed| gatherer.cosign(&listed, log)) {
                        Ok(Ok(problems)) => problems.iter().for_each(complain),
                        Ok(Err(alarm)) => log.0.halt(Error::from(alarm).to_string()),
                        // It was sound at start-up, and the next start will say what is wrong.
                        Err(_) => {}
                    }
                }
                drop(stop_stamps);
            });
        };
        let thread = thread::Builder::new().name("outsiders".to_owned()).spawn(gather);
        let thread = thread.map_err(|cause| paraph_client::Error::NotStarted(cause.to_string()))?;
        Ok(Self { kernel, gatherer: Some((stop, thread)) })
    }

    /// The log is closed once this and every such handle are dropped.
    pub fn shared(&self) -> Arc<Kernel> {
        self.kernel.clone()
    }
}

/// A daemon's goes to `kernel.out`.
fn complain(problem: &String) {
    let now = std::time::SystemTime::now().into();
    Notice::new(now, Level::Warning, "outsiders", problem).write(std::io::stderr());
}

/// With no outsiders.
impl From<Kernel> for Serving {
    fn from(kernel: Kernel) -> Self {
        Self { kernel: Arc::new(kernel), gatherer: None }
    }
}

impl Deref for Serving {
    type Target = Kernel;

    fn deref(&self) -> &Kernel {
        &self.kernel
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.gatherer.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Log for Proofs {
    fn checkpoint(&self) -> Option<Checkpoint> {
        self.0.checkpoint().ok()
    }

    fn prove(&self, older: u64, newer: u64) -> Option<Vec<Hash>> {
        self.0.prove_consistency(older, newer).ok()
    }
}

impl Attestations for Signed {
    fn cosigned(&self) -> Option<String> {
        self.0.cosigned()
    }

    fn timestamp(&self, size: u64) -> Option<(String, String)> {
        let timestamps = self.0.timestamps();
        let (checkpoint, reply) = timestamps
            .read(timestamps.sizes().into_iter().find(|stamped| *stamped >= size)?)
            .ok()?;
        Some((checkpoint, BASE64_STANDARD.encode(reply)))
    }
}
