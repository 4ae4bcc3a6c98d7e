//! `mission` and `record`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use paraph::describe::clip;
use paraph::{
    Body, CreateMission, EntryId, Identity, Json, MissionStage, MissionView, Name, Query, Record,
    RecordKind, Under,
};
use serde_json::json;

use super::session::{Session, UnderArgs};
use super::{Exit, input};

/// Create missions, and take them to their end
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph mission create 'Fix the flaky login test' --start
  paraph mission close 7 --evidence 9 --evidence 12")]
pub struct MissionArgs {
    #[command(subcommand)]
    command: MissionCommand,
    #[command(flatten)]
    session: Session,
}

#[derive(Subcommand)]
enum MissionCommand {
    /// Create a mission; its id is its entry
    Create {
        /// What it is to achieve
        goal: String,
        /// Start it at once
        #[arg(long)]
        start: bool,
        /// The scope that it belongs to
        #[arg(long, value_name = "NAME")]
        scope: Option<Name>,
    },
    /// Start a mission, so that actions and records can be part of it
    Start {
        /// Its entry
        mission: EntryId,
    },
    /// Close a mission as achieved; the delegations bound to it end
    Close {
        #[command(flatten)]
        end: End,
        /// Its records, redeemed actions or outcomes that show this
        #[arg(long, value_name = "ENTRY", required = true, num_args = 1.., value_delimiter = ',')]
        evidence: Vec<EntryId>,
    },
    /// End a mission that was not achieved
    Fail(End),
    /// End a mission that is no longer wanted
    Cancel(End),
    /// List missions
    List,
}

#[derive(Args)]
struct End {
    /// Its entry
    mission: EntryId,
    /// A note for the record
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

/// Record an observation, a retrieval or a note, as evidence
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph record retrieval 'The build log' --source https://ci.example.org/42 --file build.log
  paraph record observation 'The test passes now' --from 8 --mission 7")]
pub struct RecordArgs {
    /// observation, retrieval or note
    kind: RecordKind,
    /// What was seen, fetched or thought
    text: String,
    /// Where it came from, such as a URL or a path; a retrieval needs this
    #[arg(long)]
    source: Option<String>,
    /// The retrieval that it rests on
    #[arg(long, value_name = "ENTRY", conflicts_with = "source")]
    from: Option<EntryId>,
    /// Record this file's digest and size with it
    #[arg(long)]
    file: Option<PathBuf>,
    /// More, for programs to read
    #[arg(long, value_name = "JSON", value_parser = str::parse::<Json>)]
    data: Option<Json>,
    #[command(flatten)]
    under: UnderArgs,
    #[command(flatten)]
    session: Session,
}

pub fn run(MissionArgs { command, session }: MissionArgs) -> Exit {
    let client = Identity::from(session.client(&Name::OWNER)?);
    let step = |to, End { mission, note }, evidence| {
        let entry = client.join_mission(mission).move_to(to, evidence, note.as_deref());
        entry.map(|entry| (mission, to, entry))
    };
    let (mission, stage, entry) = match command {
        MissionCommand::List => {
            let missions: Vec<MissionView> = client.query(Query::Missions {})?;
            let row = |found: &MissionView| {
                [
                    found.entry.to_string(),
                    found.stage.to_string(),
                    found.creator.to_string(),
                    found.scope.to_string(),
                    clip(&found.goal, 160),
                ]
            };
            return session.format.list(&missions, ["ID", "STAGE", "BY", "SCOPE", "GOAL"], row);
        }
        MissionCommand::Create { goal, start, scope } => {
            let create = CreateMission {
                goal: client.masker().text(&goal),
                under: Under { scope, ..Under::default() },
                name: None,
                workspace: None,
                start,
            };
            let entry = client.carry_out(&Body::CreateMission(create))?;
            (entry, if start { MissionStage::Started } else { MissionStage::Created }, entry)
        }
        MissionCommand::Start { mission } => {
            step(MissionStage::Started, End { mission, note: None }, vec![])?
        }
        MissionCommand::Close { end, evidence } => step(MissionStage::Closed, end, evidence)?,
        MissionCommand::Fail(end) => step(MissionStage::Failed, end, vec![])?,
        MissionCommand::Cancel(end) => step(MissionStage::Cancelled, end, vec![])?,
    };
    session.format.done(
        &json!({"id": mission, "stage": stage, "entry": entry}),
        format!("Mission {mission} is {stage}."),
    )
}

pub fn record(args: RecordArgs) -> Exit {
    let content = args.file.as_deref().map(input::content).transpose()?;
    let client = Identity::from(args.session.client(&Name::OWNER)?);
    let entry = client.under(args.under.resolve(&client)?).record(Record {
        source: args.source,
        from: args.from,
        content,
        data: args.data.unwrap_or_default(),
        ..Record::new(args.kind, &args.text)
    })?;
    args.session
        .format
        .done(&json!({"entry": entry}), format!("Recorded the {} as entry {entry}.", args.kind))
}
