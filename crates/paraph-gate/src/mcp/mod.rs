//! The MCP proxy: a server on stdio to its client, which relays the original bytes both ways.

mod child;
mod events;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod message;
mod relay;
mod session;
mod upstream;

use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use paraph_client::Client;
use paraph_effects::Context;

use self::child::Child;
use self::relay::{Relay, to_client};
use self::upstream::Upstream;
use crate::gate::Gate;
use crate::{Error, input};

pub struct Proxy {
    /// The `SERVER` of `call:SERVER/tool`.
    pub name: String,
    /// How long a held call waits before it is answered "pending".
    pub wait: Duration,
    pub target: Target,
}

pub enum Target {
    /// A program and its arguments.
    Command(Vec<String>),
    /// Each header is `Name: value`.
    Url { url: String, headers: Vec<String> },
}

trait Server: Send + Sync {
    /// Queues one line, and never blocks.
    fn send(&self, line: Vec<u8>);

    /// Lets the server finish, and gives the proxy's exit status.
    fn close(&self) -> u8;
}

/// Which side ended the conversation.
enum End {
    Client,
    Server,
}

impl Proxy {
    /// Serves this process's stdin and stdout until either side ends. Gives the exit status.
    pub fn run(self, client: Client, context: Context) -> Result<u8, Error> {
        let Self { name, wait, target } = self;
        let is_plain = |c: char| c.is_alphanumeric() || "-_.".contains(c);
        if name.is_empty() || name == "host" || !name.chars().all(is_plain) {
            return Err(Error::ServerName(name));
        }
        let ((outcomes, to_report), (ends, end)) = (mpsc::channel(), mpsc::channel());
        let reporter = client.with(client.credential().clone());
        let relay = Arc::new(Relay {
            gate: Gate::new(client),
            name,
            wait,
            context,
            calls: Default::default(),
            outcomes,
        });
        let server: Arc<dyn Server> = match target {
            Target::Command(words) => Arc::new(Child::start(&words, relay.clone(), ends.clone())?),
            Target::Url { url, headers } => {
                Arc::new(Upstream::start(&url, &headers, relay.clone())?)
            }
        };
        let reporting = thread::spawn(move || {
            for (entry, outcome) in to_report.iter().map_while(|report| report) {
                if let Err(error) = reporter.report(entry, outcome) {
                    eprintln!("paraph: the outcome of entry {entry} was not recorded: {error}");
                }
            }
        });
        thread::spawn({
            let (relay, server) = (relay.clone(), server.clone());
            move || {
                // A panic here must end the proxy too, not leave its client waiting.
                let _ = thread::spawn(move || read_client(&relay, &server)).join();
                ends.send(End::Client)
            }
        });
        let _ = end.recv();
        relay.give_up();
        let status = server.close();
        let _ = relay.outcomes.send(None);
        Ok(if reporting.join().is_ok() { status } else { 1 })
    }
}

fn read_client(relay: &Arc<Relay>, server: &Arc<dyn Server>) -> io::Result<()> {
    let mut stdin = io::stdin().lock();
    loop {
        let mut line = vec![];
        match stdin.by_ref().take(input::BYTES as u64 + 1).read_until(b'\n', &mut line)? {
            0 => return Ok(()),
            size if size > input::BYTES && !line.ends_with(b"\n") => {
                to_client(message::too_long().as_bytes());
                stdin.skip_until(b'\n')?;
            }
            _ if line.trim_ascii().is_empty() => {}
            _ => {
                line.drain(..if line.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 });
                line.extend((!line.ends_with(b"\n")).then_some(b'\n'));
                relay.on_client_line(line, server);
            }
        }
    }
}
