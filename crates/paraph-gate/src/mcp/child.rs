//! A server that runs as a child process, and speaks one message a line.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use super::relay::Relay;
use super::{End, Server};
use crate::Error;

/// How long the server gets to exit once its input is closed, and again once it is told to.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Child {
    /// A queue, so that a server which does not read holds up no cancellation or refusal.
    input: Mutex<Option<Sender<Vec<u8>>>>,
    pid: Pid,
    exit: Mutex<Receiver<u8>>,
}

impl Child {
    pub(super) fn start(
        words: &[String],
        relay: Arc<Relay>,
        ends: Sender<End>,
    ) -> Result<Self, Error> {
        let program = words.first().cloned().unwrap_or_default();
        let mut command = Command::new(&program);
        command.args(words.iter().skip(1)).stdin(Stdio::piped()).stdout(Stdio::piped());
        // The server is the agent's tool, and has no need of the way to paraph's keys.
        command.env_remove("PARAPH_KEY").env_remove("PARAPH_PASSPHRASE_FILE");
        let mut child = command.spawn().map_err(|cause| Error::ServerStart { program, cause })?;
        let (pid, stdin, stdout) =
            (Pid::from_child(&child), child.stdin.take(), child.stdout.take());
        let ((input, lines), (exited, exit)) = (mpsc::channel(), mpsc::channel());
        let (drained, is_drained) = mpsc::channel::<()>();
        thread::spawn(move || stdin.map(|stdin| feed(stdin, &lines)));
        thread::spawn(move || {
            let (mut stdout, mut line) = (BufReader::with_capacity(64 << 10, stdout?), vec![]);
            while stdout.read_until(b'\n', &mut line).is_ok_and(|size| size > 0) {
                relay.on_server_line(&line);
                line.clear();
            }
            drained.send(()).ok()
        });
        thread::spawn(move || {
            let status = child
                .wait()
                .ok()
                .and_then(|it| it.code().or(it.signal().map(|signal| 128 + signal)));
            // Something that the server started may keep its output open.
            let _ = is_drained.recv_timeout(PATIENCE);
            let _ = exited.send(status.and_then(|it| it.try_into().ok()).unwrap_or(1));
            ends.send(End::Server)
        });
        Ok(Self { input: Mutex::new(Some(input)), pid, exit: Mutex::new(exit) })
    }
}

fn feed(mut stdin: ChildStdin, lines: &Receiver<Vec<u8>>) {
    // It ends when the queue is closed or the server has gone, and the server's exit is seen apart.
    let _ = lines.iter().try_for_each(|line| stdin.write_all(&line));
}

impl Server for Child {
    fn send(&self, line: Vec<u8>) {
        self.input.lock().as_ref().map(|input| input.send(line));
    }

    fn close(&self) -> u8 {
        self.input.lock().take();
        let exit = self.exit.lock();
        for signal in [Signal::TERM, Signal::KILL] {
            match exit.recv_timeout(PATIENCE) {
                Ok(status) => return status,
                Err(_) => drop(kill_process(self.pid, signal)),
            }
        }
        exit.recv().unwrap_or(1)
    }
}
