//! Runs a host's command for its output, within a time and a size, leaving nothing behind.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use crate::resolve::Limits;

/// How often to look whether a silent command has ended.
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };

/// A command line, split into words as a shell would, and run without one.
pub(crate) struct Program {
    name: String,
    arguments: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("could not run: {0}")]
    Io(#[from] io::Error),
    #[error("ended with {0}")]
    Status(ExitStatus),
    #[error("did not finish in time")]
    TimedOut,
    #[error("wrote more than is allowed")]
    TooLarge,
}

impl Program {
    /// `None` if the line is empty or has an unclosed quote.
    pub(crate) fn parse(line: &str) -> Option<Self> {
        let mut words = shlex::split(line)?.into_iter();
        Some(Self { name: words.next()?, arguments: words.collect() })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn output(
        &self,
        last_argument: Option<&str>,
        input: Stdio,
        limits: Limits,
    ) -> Result<Vec<u8>, Failure> {
        let mut child = Command::new(&self.name)
            .args(&self.arguments)
            .args(last_argument)
            .stdin(input)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let output = collect(&mut child, limits);
        // The child is not yet reaped, so its id cannot have passed to another process.
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        let _ = child.kill();
        let (status, output) = (child.wait()?, output?);
        if status.success() { Ok(output) } else { Err(Failure::Status(status)) }
    }
}

/// Reads until the child has ended and the pipe is empty. Its own children may keep the pipe open.
fn collect(child: &mut Child, limits: Limits) -> Result<Vec<u8>, Failure> {
    let (start, mut pipe) = (Instant::now(), child.stdout.take());
    let (mut output, mut chunk) = (Vec::new(), vec![0; 1 << 16]);
    while start.elapsed() < limits.timeout {
        let unreaped = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let ended = waitid(WaitId::Pid(Pid::from_child(child)), unreaped);
        let ended = ended.map_err(io::Error::from)?.is_some();
        let Some(open) = &mut pipe else {
            if ended {
                return Ok(output);
            }
            std::thread::sleep(Duration::from_micros(200));
            continue;
        };
        match poll(&mut [PollFd::new(open, PollFlags::IN)], Some(&TICK)) {
            Ok(0) if ended => return Ok(output),
            Ok(0) | Err(_) => {}
            Ok(_) => match open.read(&mut chunk)? {
                0 => pipe = None,
                count => output.extend(chunk.iter().take(count)),
            },
        }
        if output.len() as u64 > limits.max_bytes {
            return Err(Failure::TooLarge);
        }
    }
    Err(Failure::TimedOut)
}
