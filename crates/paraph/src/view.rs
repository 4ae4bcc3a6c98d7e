//! Entries as programs are shown them: by `--json`, and in Python.

use paraph_core::{
    AbsPath, Action, Amount, Body, Cost, Decision, Entry, EntryId, Event, Json, Name, Op, Outcome,
    PendingView, Stage, Story, describe,
};
use serde::Serialize;

/// An entry as `--json` has it.
#[derive(Serialize)]
pub struct EntryView<'a> {
    entry: EntryId,
    time: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    identity: Option<&'a Name>,
    op: &'a str,
    summary: String,
    #[serde(flatten, skip_serializing_if = "Option::is_none")]
    decided: Option<Decided<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<&'a Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delegation: Option<EntryId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mission: Option<EntryId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    about: Option<EntryId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<&'a Outcome>,
}

#[derive(Serialize)]
struct Decided<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    decision: Option<Decision>,
    /// What would have been decided, had the gate not only been observing.
    #[serde(skip_serializing_if = "Option::is_none")]
    observed: Option<Decision>,
    reason: String,
    effects: Vec<String>,
    tool: Option<&'a str>,
    args: Option<&'a Json>,
    workspace: Option<&'a AbsPath>,
}

/// A story as `--json` has it.
#[derive(Serialize)]
pub struct StoryView<'a> {
    #[serde(flatten)]
    first: EntryView<'a>,
    stage: Option<Stage>,
    /// As it was signed. It serves as a file for `verify --intent`.
    action: Option<&'a Action>,
    then: Vec<EntryView<'a>>,
}

/// An open hold as `--json` has it.
#[derive(Serialize)]
pub struct HoldView<'a> {
    #[serde(flatten)]
    view: EntryView<'a>,
    expires: String,
    approvers: Vec<String>,
    approved_by: &'a [Name],
    #[serde(skip_serializing_if = "Option::is_none")]
    idempotency_key: Option<&'a str>,
}

impl<'a> HoldView<'a> {
    pub fn new(pending: &'a PendingView, entry: &'a Entry) -> Self {
        Self {
            view: entry.into(),
            expires: pending.until.to_string(),
            approvers: entry.leaf.needs().iter().map(describe::approvers).collect(),
            approved_by: &pending.approved_by,
            idempotency_key: match &entry.body {
                Some(Body::Act(act)) => act.key.as_deref(),
                _ => None,
            },
        }
    }
}

impl<'a> From<&'a Entry> for EntryView<'a> {
    fn from(entry: &'a Entry) -> Self {
        let (leaf, action) = (&entry.leaf, entry.action());
        let decided = leaf.decision().or(leaf.observed()).map(|_| Decided {
            decision: leaf.decision(),
            observed: leaf.observed(),
            reason: entry.reason(),
            effects: action
                .iter()
                .flat_map(|action| &action.effects)
                .map(ToString::to_string)
                .collect(),
            tool: action.map(|action| action.tool.as_str()),
            args: action.map(|action| &action.args),
            workspace: action.and_then(|action| action.workspace.as_ref()),
        });
        Self {
            entry: entry.id(),
            time: format!("{:.3}", leaf.time.timestamp()),
            identity: leaf.signer(),
            op: kind(entry),
            summary: entry.summary(),
            decided,
            scope: leaf.scope.as_ref(),
            delegation: leaf.delegation,
            mission: leaf.mission,
            about: leaf.about,
            cost: leaf.event.cost().map(cost),
            outcome: entry.outcome(),
        }
    }
}

impl<'a> From<&'a Story> for StoryView<'a> {
    fn from(story: &'a Story) -> Self {
        Self {
            first: (&story.first).into(),
            stage: story.stage(),
            action: story.first.action(),
            then: story.rest.iter().map(Into::into).collect(),
        }
    }
}

/// Its operation, or what the kernel did by itself.
fn kind(entry: &Entry) -> &'static str {
    entry.leaf.op().map_or(
        if matches!(entry.leaf.event, Event::Expire { .. }) { "expire" } else { "denials" },
        Op::as_str,
    )
}

/// As a JSON number, with every digit.
pub fn number(amount: Amount) -> Json {
    Json::Number(amount.to_string())
}

pub fn cost(cost: &Cost) -> Json {
    Json::object(cost.iter().map(|(unit, amount)| (unit.as_str(), number(*amount))))
}
