//! `act`, `report` and `check`: for callers that perform an action themselves.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use paraph::describe::clause;
use paraph::{
    Act, Action, Answer, AnswerKind, Decision, Duration, EntryId, Event, Home, Json, Name,
    Printable, RuleRef,
};
use paraph_effects::Context;
use serde::Serialize;

use super::session::{Format, Session, UnderArgs};
use super::{Exit, Usage, input, output, status_of};

/// Decide and record an action that you will perform yourself
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph act write:./notes.md && echo done >> notes.md
  paraph act --wait 5m --args '{\"amount\": 400}' call:billing/refund")]
pub struct ActArgs {
    /// What it would do: read:PATH, write:PATH, create:PATH, delete:PATH, exec:COMMAND, net:HOST or call:SERVER/TOOL
    #[arg(required = true, value_name = "EFFECT")]
    effects: Vec<String>,
    /// Its arguments, which `when` and `[[charge]]` read
    #[arg(long, value_name = "JSON", value_parser = str::parse::<Json>)]
    args: Option<Json>,
    /// The name of the tool, for the record
    #[arg(long, default_value = "act")]
    tool: String,
    /// If it is held, wait this long for an answer
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    wait: Duration,
    /// An idempotency key: asking again with it never allows the action a second time
    #[arg(long)]
    key: Option<String>,
    /// The record, such as a signal, that led to this action
    #[arg(long, value_name = "ENTRY")]
    cause: Option<EntryId>,
    #[command(flatten)]
    under: UnderArgs,
    #[command(flatten)]
    session: Session,
}

/// Record what came of an allowed action
#[derive(Args)]
#[command(after_help = "Example:\n  paraph report 12 --exit 0 --output result.json")]
pub struct ReportArgs {
    /// The entry that `act` gave
    entry: EntryId,
    /// Its exit status: 0 for success
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    exit: i32,
    /// What went wrong; with this, it has failed whatever its status
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
    /// Record this file's digest and size as its input
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Record this file's digest and size as its output
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    session: Session,
}

/// Show what would be decided, and by which rule; nothing is recorded
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph check read:~/.ssh/id_ed25519
  paraph check --shell 'cargo fmt && git push'")]
pub struct CheckArgs {
    /// What it would do, such as read:PATH, exec:COMMAND, net:HOST or call:SERVER/TOOL
    #[arg(required_unless_present = "shell", value_name = "EFFECT")]
    effects: Vec<String>,
    /// Check all that this command line would do
    #[arg(long, value_name = "COMMAND", conflicts_with = "effects", allow_hyphen_values = true)]
    shell: Option<String>,
    /// Its arguments, which `when` and `[[charge]]` read
    #[arg(long, value_name = "JSON", value_parser = str::parse::<Json>)]
    args: Option<Json>,
    #[command(flatten)]
    under: UnderArgs,
    #[command(flatten)]
    session: Session,
}

#[derive(Serialize)]
struct Decided<'a> {
    decision: Decision,
    reason: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    entry: Option<EntryId>,
    effects: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<&'a RuleRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<Json>,
}

pub fn act(args: ActArgs) -> Exit {
    let context = Context::current(Home::locate()?.path())?;
    let action =
        context.action(&args.tool, args.args.unwrap_or_default(), typed(&context, &args.effects)?);
    let client = args.session.client(&Name::AGENT)?;
    let under = args.under.resolve(&client)?;
    let act = Act {
        key: args.key,
        cause: args.cause,
        under: under.clone(),
        ..Act::new(client.prepare(action, &under)?)
    };
    let announce = |held: &Answer| {
        note!("{}; waiting up to {} for approval", headline(Decision::Hold, held), args.wait)
    };
    let mut answer = client.act_and_wait(&act, args.wait.into(), announce)?;
    if let (AnswerKind::Repeat, Some(entry)) = (answer.result, answer.entry) {
        let stage = client.story(entry)?.stage();
        answer.reason = format!(
            "this key was settled in entry {entry}{}; it is not allowed again",
            clause(", which now reads: ", stage)
        );
    }
    print(args.session.format, &answer, &act.action)
}

pub fn report(args: ReportArgs) -> Exit {
    let digest = |path: Option<PathBuf>| path.map(|path| input::content(&path)).transpose();
    let (input, output) = (digest(args.input)?, digest(args.output)?);
    let client = args.session.client(&Name::AGENT)?;
    // A script may pass on whatever its command wrote to standard error.
    let error = args
        .error
        .filter(|error| !error.trim().is_empty())
        .map(|error| client.masker().text(&error));
    let entry = client.report(
        args.entry,
        paraph::Outcome { exit: Some(args.exit), error, input, output, ..Default::default() },
    )?;
    args.session.format.done(
        &serde_json::json!({"entry": entry}),
        format!("Recorded the outcome of entry {} as entry {entry}.", args.entry),
    )
}

pub fn check(args: CheckArgs) -> Exit {
    let context = Context::current(Home::locate()?.path())?;
    let effects = match args.shell {
        Some(command) => context.shell(&command),
        None => typed(&context, &args.effects).map_err(|why| {
            Usage(format!("{why}; to check a command line, pass --shell 'COMMAND'"))
        })?,
    };
    let client = args.session.client(&Name::AGENT)?;
    let under = args.under.resolve(&client)?;
    let action =
        client.prepare(context.action("check", args.args.unwrap_or_default(), effects), &under)?;
    let status = print(args.session.format, &client.check(action.clone(), under)?, &action)?;
    if !args.session.format.json {
        action.effects.iter().try_for_each(|effect| say!("  {}", Printable(effect)))?;
    }
    Ok(status)
}

fn typed(context: &Context, texts: &[String]) -> Result<Vec<paraph::Effect>> {
    let effects: Result<Vec<_>, _> = texts.iter().map(|text| context.typed(text)).collect();
    Ok(effects.map_err(|invalid| Usage(invalid.to_string()))?.concat())
}

fn print(format: Format, answer: &Answer, action: &Action) -> Exit {
    let decision = answer.decision().unwrap_or(Decision::Deny);
    let decided = Decided {
        decision,
        reason: &answer.reason,
        entry: answer.entry,
        effects: action.effects.iter().map(ToString::to_string).collect(),
        rule: answer.event.as_ref().and_then(Event::rule),
        cost: answer.event.as_ref().and_then(Event::cost).map(output::cost),
    };
    format.done(&decided, headline(decision, answer))?;
    Ok(status_of(decision))
}

fn headline(decision: Decision, answer: &Answer) -> String {
    format!("{decision}{}: {}", clause(", entry ", answer.entry), answer.reason)
}
