//! An entry in full, for a person or a program. Nothing that was signed is cut short here.

use std::fmt::{Display, Write};

use paraph::describe::{self, clause};
use paraph::{
    AbsPath, Body, Decision, Entry, EntryId, Event, Json, Name, Op, Printable, Stage, Story,
};
use serde::Serialize;

use super::output;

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
    outcome: Option<&'a paraph::Outcome>,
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
    action: Option<&'a paraph::Action>,
    then: Vec<EntryView<'a>>,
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
            cost: leaf.event.cost().map(output::cost),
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

/// One entry on one line: who did what.
pub fn sentence(entry: &Entry) -> String {
    let who = entry.leaf.signer().map_or("the kernel", Name::as_str);
    match entry.leaf.decision() {
        Some(Decision::Deny) => format!("{who}: {} (denied: {})", entry.summary(), entry.reason()),
        _ if matches!(entry.leaf.event, Event::Redeem { .. }) => {
            format!("{who}: redeem the grant{}", clause(" of entry ", entry.leaf.about))
        }
        _ => format!("{who}: {}", entry.summary()),
    }
}

/// The first entry with all its details, then what followed.
pub fn story(story: &Story) -> String {
    let (entry, leaf) = (&story.first, &story.first.leaf);
    let mut card =
        Card(format!("Entry {}{}\n", entry.id(), clause(": ", story.stage().map(stage_in_words))));
    card.row("time", [leaf.time]);
    let under = format!(
        "{}{}{}",
        clause(", in scope ", &leaf.scope),
        clause(", under the delegation in entry ", leaf.delegation),
        clause(", for mission ", leaf.mission)
    );
    card.row("who", leaf.signer().map(|signer| format!("{signer}{under}")));
    match entry.action() {
        Some(action) => {
            card.row("tool", [&action.tool]);
            card.row("effects", &action.effects);
            card.row("arguments", Some(&action.args).filter(|args| !args.is_null()));
            card.row("workspace", action.workspace.iter().chain(&action.common_dir));
            card.row(
                "runs on",
                action.executor.as_ref().map(|executor| {
                    format!("{}, with toolchain {}", executor.hub, executor.toolchain.short())
                }),
            );
        }
        None => card.row("what", [entry.summary()]),
    }
    match &entry.body {
        Some(Body::Act(act)) => card.row(
            "cause",
            act.cause.map(|cause| format!("entry {cause}, by the caller's own word")),
        ),
        Some(Body::Record(record)) => {
            card.row("content", record.content);
            card.row("data", Some(&record.data).filter(|data| !data.is_null()));
        }
        Some(Body::ApplyPolicy(apply)) => card.row("policy", apply.policy.text().source.lines()),
        Some(Body::Delegate(delegate)) => card
            .row("policy", delegate.policy.iter().flat_map(|policy| policy.text().source.lines())),
        _ => {}
    }
    card.row("decision", leaf.decision().map(|decision| format!("{decision}: {}", entry.reason())));
    card.row("observed", leaf.observed().map(|_| entry.reason()));
    card.row("cost", leaf.event.cost().map(describe::cost));
    let mut approvers: Vec<_> = leaf.needs().iter().map(describe::approvers).collect();
    approvers.dedup();
    card.row("approvers", approvers);
    card.row("waivers", leaf.waivers().iter().map(|waiver| format!("entry {waiver}")));
    card.row(
        "then",
        story
            .rest
            .iter()
            .map(|entry| format!("{}  {}  {}", entry.id(), entry.leaf.time, sentence(entry))),
    );
    for (report, outcome) in story.rest.iter().filter_map(|entry| Some((entry, entry.outcome()?))) {
        let by = if leaf.executor().is_some() { "signed by the hub" } else { "self-reported by" };
        card.row(
            "outcome",
            [format!("{}; {by}{}", describe::outcome(outcome), clause(" ", report.leaf.signer()))],
        );
        card.row("input", outcome.input);
        card.row("output", outcome.output);
        card.row("stderr", outcome.stderr);
        card.row("enforced", Some(&outcome.enforced).filter(|enforced| !enforced.is_null()));
    }
    card.0.trim_end().to_owned()
}

fn stage_in_words(stage: Stage) -> String {
    match stage {
        Stage::Held => "held, waiting for approval".to_owned(),
        Stage::Granted => "granted, not yet redeemed".to_owned(),
        Stage::Unknown => "allowed, outcome unknown".to_owned(),
        Stage::Succeeded | Stage::Failed => format!("allowed, and {stage}"),
        Stage::Denied | Stage::Rejected | Stage::Expired => stage.to_string(),
    }
}

struct Card(String);

impl Card {
    /// One line for each value, and none if there are none.
    fn row(&mut self, mut label: &str, values: impl IntoIterator<Item: Display>) {
        for value in values {
            // Writing to a `String` cannot fail.
            let _ = writeln!(self.0, "  {:<10} {}", std::mem::take(&mut label), Printable(value));
        }
    }
}
