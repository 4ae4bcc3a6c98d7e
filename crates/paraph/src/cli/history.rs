//! `log` and `show`.

use std::io::{BufWriter, Write};

use anyhow::{Result, bail, ensure};
use clap::Args;
use paraph::describe::{clause, clip};
use paraph::view::{EntryView, StoryView};
use paraph::{
    Body, Client, Decision, Duration, Entry, EntryId, Filter, IdentityView, Name, Query, ScopeView,
    Time,
};

use super::session::Session;
use super::sheet::{self, Report};
use super::{Exit, Usage, card, output, times};

/// Entries that a person is shown unless they ask for more.
const SCREENFUL: usize = 50;

/// List entries, oldest first
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph log --decision deny --since 2h
  paraph log --identity agent --text 'git push' --json
  paraph log --mission 7 --format html > report.html
  paraph log --follow")]
pub struct LogArgs {
    /// Only what this identity signed
    #[arg(long, value_name = "NAME")]
    identity: Option<Name>,
    /// Only this mission's
    #[arg(long, value_name = "ENTRY")]
    mission: Option<EntryId>,
    /// Only this scope's
    #[arg(long, value_name = "NAME")]
    scope: Option<Name>,
    /// Only those with this decision: allow, hold or deny
    #[arg(long)]
    decision: Option<Decision>,
    /// From this time: 2h (ago), 2027-01-31, '2027-01-31 09:00' or 2027-01-31T09:00Z
    #[arg(long, value_name = "TIME", value_parser = times::moment)]
    since: Option<Time>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = times::moment)]
    until: Option<Time>,
    /// Only those whose description or arguments contain this text, in any case
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,
    /// Only the newest N [default: 50 as text, and all in any other format]
    #[arg(long, short = 'n', value_name = "N", conflicts_with = "all")]
    last: Option<usize>,
    /// All, however many
    #[arg(long)]
    all: bool,
    /// How to print them
    #[arg(long, value_enum, default_value = "text", conflicts_with = "json")]
    format: Form,
    /// Then wait, and print new entries as they come
    #[arg(long, short, conflicts_with = "until")]
    follow: bool,
    #[command(flatten)]
    session: Session,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Form {
    /// One line each
    Text,
    /// One object a line, as --json gives
    Jsonl,
    /// For a spreadsheet
    Csv,
    /// A report in one file
    Html,
}

/// Show an entry in full, with what became of it
#[derive(Args)]
#[command(
    after_help = "Examples:\n  paraph show 12\n  paraph show 12 --json | jq .action > intent.json"
)]
pub struct ShowArgs {
    /// Its number
    entry: EntryId,
    #[command(flatten)]
    session: Session,
}

pub fn log(args: LogArgs) -> Exit {
    let LogArgs { identity, mission, scope, decision, since, until, text, session, .. } = args;
    let form = if session.format.json { Form::Jsonl } else { args.format };
    if form == Form::Html && args.follow {
        return Err(Usage("a report has an end, so it cannot follow".to_owned()).into());
    }
    let client = session.client(&Name::OWNER)?;
    let mut filter =
        Filter { identity, mission, scope, decision, since, until, text, ..Filter::default() };
    if !args.follow {
        check_names(&client, &filter)?;
    }
    if let Some(last) = args.last.or((form == Form::Text && !args.all).then_some(SCREENFUL)) {
        let newest = Filter { newest_first: true, limit: last.saturating_add(1), ..filter.clone() };
        filter.from =
            client.log(newest).nth(last).transpose()?.map(|left_out| left_out.id().next());
        if filter.from.is_some() && args.last.is_none() {
            note!("these are the newest {SCREENFUL}; --all shows the rest");
        }
    }
    let (mut out, mut report) = (BufWriter::new(std::io::stdout().lock()), Report::default());
    match form {
        Form::Csv => sheet::csv_head(&mut out)?,
        Form::Html => {
            let title = mission.map(|mission| {
                client.entry(mission).map(|entry| format!("Mission {mission}{}", goal(&entry)))
            });
            Report::head(
                &mut out,
                &title.transpose()?.unwrap_or("What the agents did".to_owned()),
            )?;
        }
        Form::Text | Form::Jsonl => {}
    }
    loop {
        let mut entries = client.log(filter.clone());
        for entry in &mut entries {
            let entry = entry?;
            match form {
                Form::Text => writeln!(out, "{}", line(&entry)),
                Form::Jsonl => {
                    output::write_json(&mut out, &serde_json::to_string(&EntryView::from(&entry))?)
                }
                Form::Csv => sheet::csv_row(&mut out, &entry),
                Form::Html => report.row(&mut out, &entry),
            }?;
        }
        if form == Form::Html {
            report.foot(&mut out, client.credential().log(), &client.status()?.1)?;
        }
        out.flush()?;
        if !args.follow {
            return Ok(0);
        }
        (filter.from, filter.wait) = (Some(EntryId(entries.size())), Duration::seconds(3600));
    }
}

pub fn show(args: ShowArgs) -> Exit {
    let story = args.session.client(&Name::OWNER)?.story(args.entry)?;
    // An approval or an outcome is shown within its action's story, and as itself in JSON.
    match story.rest.iter().find(|entry| entry.id() == args.entry) {
        Some(entry) => args.session.format.done(&EntryView::from(entry), card::story(&story)),
        None => args.session.format.done(&StoryView::from(&story), card::story(&story)),
    }
}

/// A mistyped name would match nothing, and that reads as if nothing had been done.
fn check_names(client: &Client, filter: &Filter) -> Result<()> {
    let Filter { identity, scope, mission, .. } = filter.clone();
    let named = Filter { identity, scope, mission, limit: 1, ..Filter::default() };
    let is_named = named.identity.is_some() || named.scope.is_some() || mission.is_some();
    if !is_named || client.log(named).next().transpose()?.is_some() {
        return Ok(());
    }
    if let Some(name) = &filter.identity {
        let all: Vec<IdentityView> = client.query(Query::Identities {})?;
        if all.iter().all(|known| known.name != *name) {
            let fresh = all.iter().map(|it| &it.name).filter(|it| it.label() == name.as_str());
            let fresh = clip(clause(", only ", fresh), 200);
            bail!("there is no identity named {name}{fresh}; `paraph id list` shows them");
        }
    }
    if let Some(name) = &filter.scope {
        let all: Vec<ScopeView> = client.query(Query::Scopes {})?;
        let is_known = all.iter().any(|known| known.name == *name);
        ensure!(is_known, "you have no scope named {name}; `paraph scope list` shows them");
    }
    mission.map_or(Ok(()), |mission| check_mission(client, mission))
}

pub fn check_mission(client: &Client, mission: EntryId) -> Result<()> {
    let is_mission = matches!(client.entry(mission)?.body, Some(Body::CreateMission(_)));
    ensure!(is_mission, "entry {mission} is not a mission; `paraph mission list` shows them");
    Ok(())
}

fn goal(entry: &Entry) -> String {
    match &entry.body {
        Some(Body::CreateMission(create)) => format!(": {}", clip(&create.goal, 200)),
        _ => String::new(),
    }
}

fn line(entry: &Entry) -> String {
    let (leaf, time) = (&entry.leaf, output::local_time(entry.leaf.time));
    let (who, decision) =
        (leaf.signer().map_or("-", Name::as_str), leaf.decision().map_or("", Decision::as_str));
    format!("{:>6}  {time}  {who:<12}  {decision:<5}  {}", entry.id(), clip(entry.summary(), 160))
}
