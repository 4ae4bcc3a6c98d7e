//! `holds`, `approve` and `reject`: the approver's side.

use anyhow::{Result, bail};
use clap::Args;
use paraph::describe::{self, clip};
use paraph::{Action, Client, Duration, EntryId, Event, Name, Printable, Stage, Story, Waive};
use serde::Serialize;
use serde_json::json;

use super::card;
use super::session::Session;
use super::{Exit, Usage, input};

/// List the actions that wait for approval
#[derive(Args)]
#[command(after_help = "Example:\n  paraph holds --json | jq .entry")]
pub struct HoldsArgs {
    #[command(flatten)]
    session: Session,
}

/// Show a held action in full, and sign for it
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph approve 12
  paraph approve 12 --waive 'net:docs.example.org' --for 30d")]
pub struct ApproveArgs {
    #[command(flatten)]
    answer: AnswerArgs,
    /// Also stop the rules that held it from holding what matches this pattern
    #[arg(long, value_name = "PATTERN", requires = "lasts")]
    waive: Option<String>,
    /// How long the waiver lasts
    #[arg(long = "for", id = "lasts", value_name = "DURATION", requires = "waive")]
    lasts: Option<Duration>,
}

/// Show a held action in full, and refuse it
#[derive(Args)]
#[command(after_help = "Example:\n  paraph reject 12 --note 'Open a pull request instead'")]
pub struct RejectArgs {
    #[command(flatten)]
    answer: AnswerArgs,
}

#[derive(Args)]
struct AnswerArgs {
    /// The hold's entry, as `paraph holds` lists it
    #[arg(value_name = "ID")]
    hold: EntryId,
    #[command(flatten)]
    confirmation: input::Confirmation,
    /// A note for the record; with a rejection, the agent is told it
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    #[command(flatten)]
    session: Session,
}

#[derive(Serialize)]
struct HoldView<'a> {
    #[serde(flatten)]
    view: paraph::view::HoldView<'a>,
    #[serde(skip)]
    row: [String; 4],
}

pub fn list(args: HoldsArgs) -> Exit {
    let client = args.session.client(&Name::OWNER)?;
    let holds = paraph::open_holds(&client)?;
    if holds.is_empty() && !args.session.format.json {
        say!("Nothing is held.")?;
        return Ok(0);
    }
    let views = holds.iter().map(|(pending, entry)| HoldView {
        view: paraph::view::HoldView::new(pending, entry),
        row: [
            entry.id().to_string(),
            pending.requester.to_string(),
            pending.until.since(client.now()).to_string(),
            clip(entry.reason(), 300),
        ],
    });
    args.session
        .format
        .list(&views.collect::<Vec<_>>(), ["ID", "WHO", "LEFT", "WHAT"], |view| view.row.clone())
}

pub fn approve(args: ApproveArgs) -> Exit {
    let ApproveArgs { answer: args, waive, lasts } = args;
    let (client, story) = args.fetch()?;
    let waive = waive.zip(lasts).zip(story.first.action());
    let waive =
        waive.map(|((typed, ttl), action)| waiver(&client, &typed, ttl, action)).transpose()?;
    let waived =
        waive.as_ref().map(|waive| format!("`{}` for {}", Printable(&waive.pattern), waive.ttl));
    args.confirm(&story, &format!("Approve this{}?", describe::clause(", and waive ", &waived)))?;
    let answer = client.approve(&story.first, args.note, waive)?;
    let (hold, released) =
        (story.first.id(), matches!(answer.event, Some(Event::Approve { released: true })));
    let waiver = answer.entry.filter(|_| waived.is_some());
    let words = approved(hold, &answer.reason, waiver);
    args.session.format.done(
        &json!({"entry": answer.entry, "hold": hold, "released": released, "waiver": waiver}),
        words,
    )
}

pub fn approved(hold: EntryId, reason: &str, waiver: Option<EntryId>) -> String {
    format!(
        "Hold {hold} is {reason}.{}",
        describe::clause(" To end the waiver early: paraph revoke ", waiver)
    )
}

pub fn waiver(client: &Client, typed: &str, ttl: Duration, action: &Action) -> Result<Waive> {
    Ok(paraph::waiver(client, typed, ttl, action).map_err(|why| Usage(why.to_string()))?)
}

pub fn reject(RejectArgs { answer: args }: RejectArgs) -> Exit {
    let (client, story) = args.fetch()?;
    args.confirm(&story, "Reject this?")?;
    let (hold, entry) = (story.first.id(), client.reject(&story.first, args.note)?);
    args.session
        .format
        .done(&json!({"entry": entry, "hold": hold}), format!("Hold {hold} is rejected."))
}

impl AnswerArgs {
    fn fetch(&self) -> Result<(Client, Story)> {
        let client = self.session.client(&Name::OWNER)?;
        let story = client.story(self.hold)?;
        if story.first.id() != self.hold || story.first.leaf.needs().is_empty() {
            bail!("entry {} is not a hold; `paraph holds` lists them", self.hold);
        }
        Ok((client, story))
    }

    /// There is no asking about a hold that has ended: the kernel will say no, on the record.
    fn confirm(&self, story: &Story, question: &str) -> Result<()> {
        let card = card::story(story);
        if self.session.format.json {
            note!("{card}")
        } else {
            say!("{card}")?
        }
        let is_open = matches!(story.stage(), Some(Stage::Held | Stage::Granted));
        if is_open { self.confirmation.ask(question, "signed") } else { Ok(()) }
    }
}
