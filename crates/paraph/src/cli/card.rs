//! An entry in full, for a person. Nothing that was signed is cut short here.

use std::fmt::{Display, Write};

use paraph::describe::{self, clause};
use paraph::{Body, Decision, Entry, Event, Name, Printable, Stage, Story};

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
