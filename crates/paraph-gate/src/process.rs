//! A hook as a whole process: its streams, its deadline and its exit status.

use std::fmt::Display;
use std::io::{self, Write};
use std::{process, thread};

use paraph_client::{Client, Home};
use paraph_core::{Duration, Name};

use crate::hook::{Hook, Progress, Reply};
use crate::{Host, setup};

/// A larger one would take a page table of its own.
const WATCHDOG_STACK: usize = 128 << 10;

impl Hook {
    /// The status with which every host denies a call.
    pub const BLOCK: u8 = 2;

    /// Answers the event on standard input, by the deadline at the latest, and exits.
    pub fn be_process<E: Display>(
        self,
        connect: impl FnOnce(Host) -> Result<(Home, Client), E>,
    ) -> ! {
        let progress: &Progress = Box::leak(Box::default());
        let watchdog = thread::Builder::new().stack_size(WATCHDOG_STACK).spawn(move || {
            thread::sleep(self.deadline());
            let deadline = Duration::from(self.deadline());
            finish(&self.fault(progress, format_args!("no answer came within {deadline}")))
        });
        finish(&match watchdog {
            Ok(_) => self.answer(io::stdin().lock(), progress, connect),
            Err(error) => self.fault(progress, error),
        })
    }

    /// The host that is asking, else the one whose settings hold the hook, else `agent`.
    pub fn signer(self, asking: Host, home: &Home) -> Name {
        // A host that was disconnected keeps its key, and has no authority.
        let is_connected = |host: &Host| {
            *host == self.host || matches!(setup::registered(*host, home), Ok(Some(_)))
        };
        let mut names = [asking, self.host].into_iter().filter(is_connected).map(Host::identity);
        names.find(|name| home.key(name).exists()).unwrap_or(Name::AGENT)
    }
}

/// The lock is kept to the end, so that the watchdog cannot add a second answer.
fn finish(reply: &Reply) -> ! {
    let mut stdout = io::stdout().lock();
    let said = stdout.write_all(reply.stdout.as_bytes()).and_then(|()| stdout.flush());
    let _ = io::stderr().write_all(reply.stderr.as_bytes());
    process::exit(if said.is_ok() { reply.status } else { Hook::BLOCK }.into())
}
