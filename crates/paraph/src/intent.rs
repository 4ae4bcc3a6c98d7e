//! Intents: the action that someone expects a receipt to be for.

use std::collections::BTreeSet;

use paraph_core::describe::{clip, list};
use paraph_core::{AbsPath, Action, Amount, Effect, Executor, Json};
use serde::Deserialize;

/// An action as `paraph show --json` has it, or written by hand. The effects and arguments must be
/// the action's exactly; the rest is compared where it is given.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Intent {
    effects: Vec<Json>,
    #[serde(default)]
    args: Json,
    tool: Option<String>,
    workspace: Option<AbsPath>,
    common_dir: Option<AbsPath>,
    executor: Option<Executor>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is for another action: its {part} is {}, and the intent's is {}", clip(.found, 500), clip(.expected, 500))]
pub struct Mismatch {
    part: &'static str,
    found: String,
    expected: String,
}

impl Intent {
    pub fn check(&self, action: &Action) -> Result<(), Mismatch> {
        let fits = |expected: &Json, effect: &Effect| match expected.as_str() {
            Some(text) => anchored(text, action) == effect.to_string(),
            None => serde_json::from_str::<Effect>(&expected.to_string())
                .is_ok_and(|expected| expected == *effect),
        };
        let matched: Option<BTreeSet<_>> = self
            .effects
            .iter()
            .map(|expected| action.effects.iter().find(|effect| fits(expected, effect)))
            .collect();
        if matched != Some(action.effects.iter().collect()) {
            let expected = self
                .effects
                .iter()
                .map(|effect| effect.as_str().map_or_else(|| effect.to_string(), str::to_owned));
            return Err(Mismatch {
                part: "list of effects",
                found: list(&action.effects),
                expected: list(expected),
            });
        }
        let executor =
            |executor: &Executor| format!("{} with toolchain {}", executor.hub, executor.toolchain);
        let other_args = (!is_same(&self.args, &action.args)).then(|| self.args.to_string());
        for (part, expected, found) in [
            ("`args`", other_args, action.args.to_string()),
            ("tool", self.tool.clone(), action.tool.clone()),
            ("workspace", self.workspace.as_ref().map(AbsPath::to_string), list(&action.workspace)),
            (
                "common directory",
                self.common_dir.as_ref().map(AbsPath::to_string),
                list(&action.common_dir),
            ),
            (
                "executor",
                self.executor.as_ref().map(executor),
                list(action.executor.as_ref().map(executor)),
            ),
        ] {
            if let Some(expected) = expected.filter(|expected| *expected != found) {
                return Err(Mismatch { part, found, expected });
            }
        }
        Ok(())
    }
}

/// `400.50` is `400.5`, as it is to a rule: the tool that wrote an intent chose its digits.
fn is_same(one: &Json, other: &Json) -> bool {
    let value = |digits: &str| {
        let size = digits.trim_start_matches('-').parse::<Amount>().ok()?;
        Some((digits.starts_with('-'), size))
    };
    match (one, other) {
        (Json::Number(one), Json::Number(other)) => {
            one == other || value(one).is_some_and(|one| Some(one) == value(other))
        }
        (Json::Array(one), Json::Array(other)) => {
            one.len() == other.len()
                && one.iter().zip(other).all(|(one, other)| is_same(one, other))
        }
        (Json::Object(one), Json::Object(other)) => {
            one.keys().eq(other.keys())
                && one.values().zip(other.values()).all(|(one, other)| is_same(one, other))
        }
        _ => one == other,
    }
}

/// `write:./a` as the action's workspace makes it.
fn anchored(effect: &str, action: &Action) -> String {
    match (effect.split_once(":./"), &action.workspace) {
        (Some((kind @ ("read" | "write" | "create" | "delete"), path)), Some(workspace)) => {
            format!("{kind}:{workspace}/{path}")
        }
        _ => effect.to_owned(),
    }
}
