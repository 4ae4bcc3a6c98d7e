//! Decides each tool call that passes between a client and a server, and records its outcome.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant};

use paraph_core::{Act, AnswerKind, Digest, Effect, EntryId, Json, Outcome, Under};
use paraph_effects::Context;
use parking_lot::Mutex;

use super::Server;
use super::message::{self, Envelope, FromClient, Id, Told, ToolCall};
use crate::Error;
use crate::gate::{self, Gate, Passage};

/// Calls that wait for the client's input. Past this, the oldest is decided again if it goes on.
const MOST_PAUSED: usize = 1000;

pub(super) struct Relay {
    pub(super) gate: Gate,
    pub(super) name: String,
    pub(super) wait: Duration,
    pub(super) context: Context,
    pub(super) calls: Mutex<Calls>,
    /// Outcomes are reported off the path of the messages. `None` ends the reporter.
    pub(super) outcomes: Sender<Option<(EntryId, Outcome)>>,
}

#[derive(Default)]
pub(super) struct Calls {
    held: HashMap<Id, Arc<Held>>,
    /// Forwarded and not yet answered, each with its action's fingerprint.
    running: HashMap<Id, (EntryId, Digest)>,
    /// Answered with `input_required`: the action, the server's state and the entry.
    paused: Vec<(Digest, Json, EntryId)>,
}

struct Held {
    call: ToolCall,
    action: Digest,
    /// What the client is told if the call is given up while it is still held.
    pending: String,
}

impl Relay {
    pub(super) fn on_client_line(self: &Arc<Self>, line: Vec<u8>, server: &Arc<dyn Server>) {
        match message::from_client(&line) {
            Err(answer) => to_client(answer.as_bytes()),
            Ok(FromClient::Other) => server.send(line),
            Ok(FromClient::Cancel(id)) => {
                let was_held = self.calls.lock().held.remove(&id).is_some();
                if !was_held {
                    self.lose(&id);
                    server.send(line);
                }
            }
            Ok(FromClient::Call(call)) => self.call(call, line, server),
        }
    }

    fn call(self: &Arc<Self>, call: ToolCall, line: Vec<u8>, server: &Arc<dyn Server>) {
        let until = Instant::now() + self.wait;
        let calls = self.calls.lock();
        let is_open = calls.held.contains_key(&call.id) || calls.running.contains_key(&call.id);
        drop(calls);
        if is_open {
            return to_client(message::id_in_use(&call.id).as_bytes());
        }
        let name = format!("{}/{}", self.name, call.tool);
        let action =
            self.context.action(&name, call.arguments.clone(), vec![Effect::Call(name.clone())]);
        let act = Act::new(self.gate.masker.action(action));
        let action = act.action.fingerprint();
        // A client that tries again has given up on its last try, whether or not it said so.
        let earlier: Vec<_> =
            self.calls.lock().held.extract_if(|_, it| it.action == action).collect();
        earlier.iter().for_each(|(_, held)| to_client(held.pending.as_bytes()));
        let passage =
            self.resume(&call, &act, action).transpose().unwrap_or_else(|| self.gate.ask(&act));
        match passage {
            Ok(Passage::Open(entry)) => {
                self.calls.lock().running.insert(call.id, (entry, action));
                server.send(line);
            }
            Ok(passage @ Passage::Held { .. }) if !self.wait.is_zero() => {
                let held = Arc::new(Held { pending: refusal(&call, Ok(&passage)), call, action });
                self.calls.lock().held.insert(held.call.id.clone(), held.clone());
                let (relay, server) = (self.clone(), server.clone());
                thread::spawn(move || {
                    let passage =
                        relay.gate.wait(&act, passage, until, || relay.calls.lock().holds(&held));
                    relay.release(&held, passage, line, &*server);
                });
            }
            refused => to_client(refusal(&call, refused.as_ref()).as_bytes()),
        }
    }

    /// A call that brings the input which its server asked for is the same action going on.
    fn resume(&self, call: &ToolCall, act: &Act, action: Digest) -> Result<Option<Passage>, Error> {
        let mut calls = self.calls.lock();
        let is_it = |(paused, state, _): &(_, Json, _)| {
            *paused == action && Some(state) == call.resumes.as_ref()
        };
        let Some(place) = calls.paused.iter().position(is_it) else { return Ok(None) };
        let (_, _, entry) = calls.paused.remove(place);
        drop(calls);
        // Its authority may have been revoked in the meantime.
        let is_denied = self.gate.client.check(act.action.clone(), Under::default())?.result
            == AnswerKind::Deny;
        Ok((!is_denied).then_some(Passage::Open(entry)))
    }

    fn release(
        &self,
        held: &Arc<Held>,
        passage: Result<Passage, Error>,
        line: Vec<u8>,
        server: &dyn Server,
    ) {
        let mut calls = self.calls.lock();
        let is_wanted = calls.holds(held) && calls.held.remove(&held.call.id).is_some();
        match passage {
            Ok(Passage::Open(entry)) if is_wanted => {
                calls.running.insert(held.call.id.clone(), (entry, held.action));
                // Under the lock, so that a cancellation cannot overtake the call.
                server.send(line);
            }
            Ok(Passage::Open(entry)) => {
                self.report(entry, Some("the client cancelled it, and it was not forwarded"))
            }
            refused if is_wanted => {
                drop(calls);
                to_client(refusal(&held.call, refused.as_ref()).as_bytes());
            }
            _ => {}
        }
    }

    pub(super) fn on_server_line(&self, line: &[u8]) {
        // Noted first, since the client may use the id again as soon as it has its answer.
        let outcome = self.answered(line);
        to_client(line);
        if outcome.is_some() {
            // The reporter outlives every sender.
            let _ = self.outcomes.send(outcome);
        }
    }

    /// The outcome that this line tells, if it answers a running call.
    fn answered(&self, line: &[u8]) -> Option<(EntryId, Outcome)> {
        if self.calls.lock().running.is_empty() {
            return None;
        }
        let envelope =
            serde_json::from_slice::<Envelope>(line).ok().filter(|it| it.method.is_none())?;
        let (entry, action) = self.calls.lock().running.remove(&Id::of(envelope.id.as_ref())?)?;
        let body = envelope.error.or(envelope.result).map_or("", |raw| raw.get());
        let (exit, error) = match message::told(&envelope) {
            Told::Success => (Some(0), None),
            Told::Failure(error) => (None, Some(error)),
            Told::Nothing => (None, None),
            Told::InputRequired(state) => {
                let paused = &mut self.calls.lock().paused;
                paused.drain(..paused.len().saturating_sub(MOST_PAUSED));
                paused.push((action, state, entry));
                return None;
            }
        };
        Some((entry, self.gate.outcome(exit, error.as_deref(), body.as_bytes())))
    }

    /// Tells the client that the held calls are still pending. None of them is forwarded after this.
    pub(super) fn give_up(&self) {
        let held = std::mem::take(&mut self.calls.lock().held);
        held.values().for_each(|held| to_client(held.pending.as_bytes()));
    }

    /// No answer will come to this call, which the server may or may not have carried out.
    pub(super) fn lose(&self, id: &Id) {
        let running = self.calls.lock().running.remove(id);
        running.into_iter().for_each(|(entry, _)| self.report(entry, None));
    }

    fn report(&self, entry: EntryId, error: Option<&str>) {
        let outcome = Outcome { error: error.map(Into::into), ..Outcome::default() };
        let _ = self.outcomes.send(Some((entry, outcome)));
    }
}

impl Calls {
    fn holds(&self, held: &Arc<Held>) -> bool {
        self.held.get(&held.call.id).is_some_and(|it| Arc::ptr_eq(it, held))
    }
}

fn refusal(call: &ToolCall, passage: Result<&Passage, &Error>) -> String {
    let text = passage.map_or_else(gate::fault, |it| it.refusal().unwrap_or_default());
    match passage {
        Ok(Passage::Held { entry, .. }) => message::refusal(call, &text, "hold", Some(*entry)),
        Ok(Passage::Closed { entry, .. }) => message::refusal(call, &text, "deny", *entry),
        _ => message::refusal(call, &text, "deny", None),
    }
}

/// Writes one whole line. If the client has gone, its input ends too, and that stops the proxy.
pub(super) fn to_client(line: &[u8]) {
    let mut stdout = io::stdout().lock();
    let end: &[u8] = if line.ends_with(b"\n") { b"" } else { b"\n" };
    let _ =
        stdout.write_all(line).and_then(|()| stdout.write_all(end)).and_then(|()| stdout.flush());
}
