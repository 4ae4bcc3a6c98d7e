//! A call of a tool as its caller describes it, and the action that this comes to.

use std::path::PathBuf;
use std::time::Duration;

use paraph_client::Home;
use paraph_core::{Action, Effect, EntryId, Invalid, Json, Printable};
use paraph_effects::Context;

use crate::Error;

/// What a tool does, and how to ask for it.
///
/// An effect is written as in a policy: `call:billing/refund`, `read:./notes.md`. Its target may be
/// the name of an argument in braces: `write:{path}`, `net:{url}`, `exec:{command}`.
///
/// ```
/// use std::time::Duration;
///
/// use paraph::Call;
///
/// let copy = Call::new("copy", ["read:{from}", "write:{to}"]).wait(Duration::from_secs(60));
/// let refund = Call::from("call:billing/refund").key("order-17");
/// assert_eq!(refund.tool, "refund");
/// ```
#[derive(Clone, Debug)]
pub struct Call {
    /// The tool's name, for the record.
    pub tool: String,
    pub effects: Vec<String>,
    /// How long to wait if it is held. By default, not at all.
    pub wait: Duration,
    /// An idempotency key. Asking again with it, from any process, joins the same hold and never
    /// runs the tool a second time.
    pub key: Option<String>,
    /// Whether a key whose tool has failed is good for another attempt, which is decided afresh.
    pub retry: bool,
    /// The record, such as a signal, that led to it.
    pub cause: Option<EntryId>,
}

/// Why a call cannot be put to the kernel. Its tool has not run.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Effect(#[from] Invalid),
    #[error("a call needs at least one effect, such as call:billing/refund")]
    NoEffect,
    #[error("in `{}`, an argument must be the whole target, as in write:{{path}}", Printable(.0))]
    PartialTarget(String),
    #[error("an effect names the argument `{0}`, which must be a string or a list of strings")]
    Target(String),
    #[error("the arguments cannot be recorded: {0}")]
    Arguments(String),
    #[error(transparent)]
    Context(#[from] paraph_effects::ContextError),
}

impl Call {
    pub fn new(tool: &str, effects: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            tool: tool.to_owned(),
            effects: effects.into_iter().map(Into::into).collect(),
            wait: Duration::ZERO,
            key: None,
            retry: false,
            cause: None,
        }
    }

    #[must_use]
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    #[must_use]
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    #[must_use]
    pub fn cause(self, cause: EntryId) -> Self {
        Self { cause: Some(cause), ..self }
    }

    /// The names of the arguments that its effects take their targets from.
    pub fn targets(&self) -> Result<Vec<&str>, CallError> {
        if self.effects.is_empty() {
            return Err(CallError::NoEffect);
        }
        self.effects.iter().filter_map(|effect| split(effect).map(|it| it.1).transpose()).collect()
    }

    /// Paths are resolved from the current folder, as they are at this moment.
    pub(crate) fn action(&self, args: Json, home: Option<&Home>) -> Result<Action, Error> {
        self.targets()?;
        // Such a call is the same wherever it is made, so a process in any folder can join its hold.
        let plain = |effect: &String| {
            let target = effect.strip_prefix("call:").filter(|target| !target.contains('{'));
            target.map(|target| Effect::Call(target.to_owned()))
        };
        if let Some(effects) = self.effects.iter().map(plain).collect() {
            return Ok(Action { args, ..Action::new(&self.tool, effects) });
        }
        let home = home.cloned().map_or_else(Home::locate, Ok)?;
        Ok(self.in_context(args, home.path().to_owned())?)
    }

    fn in_context(&self, args: Json, home: PathBuf) -> Result<Action, CallError> {
        // The running program is not paraph, so it needs no protection.
        let context = Context { program: None, ..Context::current(&home)? };
        let mut effects = vec![];
        for effect in &self.effects {
            let (kind, Some(name)) = split(effect)? else {
                effects.extend(context.typed(effect)?);
                continue;
            };
            let targets: Option<Vec<_>> = match args.get(name) {
                Some(Json::String(target)) => Some(vec![target.as_str()]),
                Some(Json::Array(items)) if !items.is_empty() => {
                    items.iter().map(Json::as_str).collect()
                }
                _ => None,
            };
            let targets = targets.ok_or_else(|| CallError::Target(name.to_owned()))?;
            if kind == "exec" && matches!(args.get(name), Some(Json::Array(_))) {
                effects.extend(context.argv(&targets));
                continue;
            }
            for target in targets {
                effects.extend(context.typed(&format!("{kind}:{target}"))?);
            }
        }
        Ok(context.action(&self.tool, args, effects))
    }
}

/// One effect, whose last part names the tool.
impl From<&str> for Call {
    fn from(effect: &str) -> Self {
        let tool = match effect.split_once(':') {
            Some(("call", target)) => target.rsplit('/').next(),
            other => other.map(|(kind, _)| kind),
        };
        Self::new(tool.unwrap_or(effect), [effect])
    }
}

/// An effect's kind, and the argument that is its target, if one is.
///
/// An argument within a longer target is refused: only the tool knows how it joins or quotes it.
fn split(effect: &str) -> Result<(&str, Option<&str>), CallError> {
    let (kind, target) = paraph_effects::kind_and_target(effect)?;
    let named = target.match_indices('{').find_map(|(at, _)| {
        let (before, rest) = target.split_at(at);
        let (name, _) = rest.strip_prefix('{')?.split_once('}')?;
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        (is_name && !(kind == "exec" && before.ends_with('$'))).then_some(name)
    });
    match named {
        Some(name) if name.len() + 2 < target.len() => {
            Err(CallError::PartialTarget(effect.to_owned()))
        }
        named => Ok((kind, named)),
    }
}
