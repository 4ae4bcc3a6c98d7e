//! One run of a host's hook: decides a tool call before it runs, or records its outcome after.

mod conversation;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod payload;
mod reply;
mod tools;
mod verdict;

use std::fmt::Display;
use std::io::Read;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use paraph_client::{Client, Home};
use paraph_core::{Act, Action, AnswerKind, Digest, Salt, Under};
use paraph_effects::Context;

use self::conversation::{Conversation, Running};
use self::payload::{Call, Echo, Ending, Phase};
pub use self::reply::Reply;
use crate::gate::{self, Gate, Passage};
use crate::{Error, Host};

/// How long a hold waits when the hook is not told. Copilot's own limit is 30 s unless it is set.
pub const DEFAULT_WAIT: Duration = Duration::from_secs(20);
/// What a hook may take beyond its wait, to start the kernel and to answer.
const GRACE: Duration = Duration::from_secs(8);

#[derive(Clone, Copy)]
pub struct Hook {
    pub host: Host,
    /// How long a held call waits for its approval.
    pub wait: Duration,
    /// Record what would be decided, and block nothing.
    pub observes: bool,
}

/// What a hook has found out, for a thread that may have to answer in its place.
#[derive(Default)]
pub struct Progress {
    /// The host that asks, once it is known that the tool has run.
    has_run: OnceLock<Host>,
}

impl Hook {
    /// When the process must answer with [`Self::fault`], whatever it is stuck on: most hosts let
    /// a call run if its hook times out.
    pub fn deadline(&self) -> Duration {
        self.wait.max(DEFAULT_WAIT).saturating_add(GRACE)
    }

    /// The answer when the hook itself has failed.
    pub fn fault(&self, progress: &Progress, cause: impl Display) -> Reply {
        if let Some(host) = progress.has_run.get() {
            return unrecorded(*host, cause);
        }
        match self.observes {
            true => Reply {
                stderr: format!("paraph did not record this call: {cause}\n"),
                ..Reply::no_objection(self.host)
            },
            false => Reply::fault(self.host, &gate::fault(cause)),
        }
    }

    /// Answers one event. `connect` gives the client for the host that turns out to be asking.
    pub fn answer<E: Display>(
        &self,
        input: impl Read,
        progress: &Progress,
        connect: impl FnOnce(Host) -> Result<(Home, Client), E>,
    ) -> Reply {
        // A panic's own status, 101, would let the call run in most hosts.
        panic::catch_unwind(AssertUnwindSafe(|| self.try_answer(input, progress, connect)))
            .unwrap_or_else(|_| self.fault(progress, "paraph has a bug, which is worth reporting"))
    }

    fn try_answer<E: Display>(
        &self,
        input: impl Read,
        progress: &Progress,
        connect: impl FnOnce(Host) -> Result<(Home, Client), E>,
    ) -> Reply {
        let until = Instant::now() + self.wait;
        let mut bytes = Vec::with_capacity(8 << 10);
        let read = input
            .take(crate::input::BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .map_err(Error::Input);
        payload::mend_surrogates(&mut bytes);
        let call = read.and_then(|size| match size > crate::input::BYTES {
            true => Err(Error::TooLarge),
            false => payload::parse(self.host, &bytes),
        });
        let call = match call {
            Ok(Some(call)) => call,
            Ok(None) => return Reply::noted(self.host),
            Err(error) if payload::has_run(&bytes) => return unrecorded(self.host, error),
            Err(error) => return self.fault(progress, error),
        };
        if let Phase::After(_) = call.phase {
            progress.has_run.get_or_init(|| call.host);
        }
        let hook = Self { host: call.host, ..*self };
        let reply =
            connect(call.host).map_err(|error| error.to_string()).and_then(|(home, client)| {
                let conversation = Conversation::of(&call, home.path(), &client);
                let visit = Visit {
                    hook,
                    call: &call,
                    home: home.path(),
                    gate: Gate::new(client),
                    conversation,
                };
                visit.answer(until).map_err(|error| error.to_string())
            });
        reply.unwrap_or_else(|cause| hook.fault(progress, cause))
    }
}

/// The tool has run. Status 1 shows the user a warning and withholds nothing.
fn unrecorded(host: Host, cause: impl Display) -> Reply {
    Reply {
        stderr: format!("paraph did not record this call's outcome: {cause}\n"),
        status: 1,
        ..Reply::noted(host)
    }
}

struct Visit<'a> {
    hook: Hook,
    call: &'a Call<'a>,
    home: &'a Path,
    gate: Gate,
    conversation: Conversation,
}

impl Visit<'_> {
    fn answer(&self, until: Instant) -> Result<Reply, Error> {
        let refusal = match &self.call.phase {
            Phase::Before => self.decide(until)?,
            Phase::Rehearsal => self.rehearse()?,
            Phase::After(ending) => {
                return self.record(ending).map(|()| Reply::noted(self.call.host));
            }
        };
        Ok(match refusal.filter(|_| !self.hook.observes) {
            Some(reason) => Reply::deny(self.call.host, &self.call.event, &reason),
            None => Reply::no_objection(self.call.host),
        })
    }

    /// Where the call starts. The hook's own folder says nothing: Cursor starts it in `~/.cursor`.
    fn context(&self) -> Result<Context, Error> {
        let Call { cwd, roots, .. } = self.call;
        let around =
            |root: &&String| cwd.as_ref().is_some_and(|cwd| Path::new(cwd).starts_with(root));
        let start = roots.iter().find(around).or(roots.first()).or(cwd.as_ref());
        let context = Context::at(Path::new(start.ok_or(Error::Missing("cwd"))?), self.home)?;
        Ok(match cwd.as_ref().filter(|_| !roots.is_empty()) {
            Some(cwd) => context.within(cwd)?,
            None => context,
        })
    }

    /// Gives the reason, if the call may not run.
    fn decide(&self, until: Instant) -> Result<Option<String>, Error> {
        let (mut context, client) = (self.context()?, &self.gate.client);
        let root = context.workspace.as_ref().map(|workspace| workspace.root.clone());
        let pin = match self
            .conversation
            .pin()
            .map_or_else(|| self.conversation.begin(client, self.call, root.clone()), Ok)
        {
            Ok(pin) => Some(pin),
            // A delegation may be bound to a mission of its own. Any other cause denies the action.
            Err(Error::Client(error)) if error.is_denial() => None,
            Err(error) => return Err(error),
        };
        if let Some(pin) = &pin {
            context.workspace = pin.workspace();
        }
        let under = Under { mission: pin.as_ref().map(|pin| pin.mission), ..Under::default() };
        let action = self.gate.client.prepare(tools::action(self.call, &context)?, &under)?;
        if self.is_echo(&action) {
            return Ok(None);
        }
        let act = Act { key: self.key(), under, ..Act::new(action) };
        if self.hook.observes {
            return Ok(client.act(&Act { observe: true, ..act }).map(|_| None)?);
        }
        let passage = self.gate.wait(&act, self.gate.ask(&act)?, until, || true)?;
        if let (Passage::Open(entry), None) = (&passage, &self.call.echoes) {
            let may_echo = matches!(self.call.host, Host::Codex | Host::Cursor);
            let effects = if may_echo { effect_tags(&act.action).collect() } else { vec![] };
            let (name, target) = (self.name(), self.target());
            self.conversation.start(&Running { name, entry: *entry, target, effects })?;
        }
        Ok(passage.refusal())
    }

    fn rehearse(&self) -> Result<Option<String>, Error> {
        let action = self
            .gate
            .client
            .prepare(tools::action(self.call, &self.context()?)?, &Under::default())?;
        let answer = self.gate.client.check(action, Under::default())?;
        // A hold is left to the real call, where there is something to approve.
        let closed = Passage::Closed { entry: None, reason: answer.reason };
        Ok(closed.refusal().filter(|_| answer.result == AnswerKind::Deny))
    }

    fn record(&self, ending: &Ending) -> Result<(), Error> {
        let Some(running) = self.conversation.finish(self.name())? else { return Ok(()) };
        let (exit, error) = verdict::of(self.call, ending);
        let rewritten = (running.target != self.target()).then(|| {
            format!(
                "the host ran something other than what was decided: {}",
                tools::target(self.call)
            )
        });
        // This process has yet to see the call's secrets, which an error may quote.
        let error = rewritten.as_deref().or(error.as_deref()).inspect(|_| drop(self.input()));
        self.gate
            .client
            .report(running.entry, self.gate.outcome(exit, error, ending.output.as_bytes()))?;
        Ok(())
    }

    /// Whether this is a second event for a call that is running, and does no more than that one.
    fn is_echo(&self, action: &Action) -> bool {
        let Some(echo) = &self.call.echoes else { return false };
        self.conversation.running().any(|running| {
            !matches!(echo, Echo::Of(parent) if tag(parent) != running.name)
                && effect_tags(action).all(|effect| running.effects.contains(&effect))
        })
    }

    /// The idempotency key: the same for every hook that one event runs.
    fn key(&self) -> Option<String> {
        let event = self.call.id.as_deref().or(self.call.moment)?;
        Some(tag(format!("{:?} {event:?} {}", self.call.conversation, self.input())).to_string())
    }

    /// The same before and after the call.
    fn name(&self) -> Salt {
        self.call.id.as_ref().map_or_else(|| tag(self.input()), tag)
    }

    fn input(&self) -> String {
        format!("{} {}", self.call.tool, self.gate.masker.json(&tools::arguments(self.call)))
    }

    fn target(&self) -> Salt {
        tag(self.gate.masker.text(tools::target(self.call)))
    }
}

fn effect_tags(action: &Action) -> impl Iterator<Item = Salt> {
    action.effects.iter().map(|effect| tag(effect.to_string()))
}

fn tag(text: impl AsRef<[u8]>) -> Salt {
    Digest::of(text).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn panicking(host: Host, event: &str) -> Reply {
        let input = format!(
            r#"{{"hook_event_name": "{event}", "tool_name": "Bash", "tool_input": {{}}, "cwd": "/"}}"#
        );
        let hook = Hook { host, wait: Duration::ZERO, observes: false };
        hook.answer::<Error>(input.as_bytes(), &Progress::default(), |_| panic!("out of the blue"))
    }

    #[test]
    fn a_panic_is_a_denial_in_every_host_unless_the_tool_has_run() {
        for host in Host::EVERY {
            let reply = panicking(host, "PreToolUse");
            assert_eq!(reply.status, 2);
            assert!(reply.stdout.contains("\"deny\"") && reply.stderr.contains("paraph doctor"));
            let reply = panicking(host, "PostToolUse");
            assert_eq!(reply.status, 1);
            assert!(!reply.stdout.contains("deny") && reply.stderr.contains("did not record"));
        }
    }
}
