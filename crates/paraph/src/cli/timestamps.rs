//! `timestamp`: having an RFC 3161 authority vouch for the time of the log's checkpoints.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, Subcommand};
use paraph::{Duration, Name};
use paraph_witness::Authority;
use serde_json::json;

use super::Exit;
use super::outsiders::listed;
use super::session::{Format, Session};
use super::trust::read_roots;

/// Have an RFC 3161 authority timestamp the log's checkpoints
#[derive(Args)]
#[command(
    after_help = "Examples:\n  paraph timestamp set https://tsa.example.org --root root.pem\n  paraph timestamp now"
)]
pub struct TimestampArgs {
    #[command(subcommand)]
    command: TimestampCommand,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum TimestampCommand {
    /// Use this authority from now on, once it has given a good timestamp
    Set {
        /// The authority's address
        #[arg(value_parser = paraph_outbound::url)]
        url: String,
        /// The root certificate that its own must lead to
        #[arg(long, value_name = "PEM")]
        root: PathBuf,
        /// The least time between two timestamps
        #[arg(long, value_name = "DURATION", default_value = "10m")]
        every: Duration,
    },
    /// Timestamp the newest checkpoint now
    Now,
    /// Stop; the timestamps so far are kept
    Off,
}

pub fn run(TimestampArgs { command, format }: TimestampArgs) -> Exit {
    let (outsiders, mut listed) = listed()?;
    match command {
        TimestampCommand::Set { url, root, every } => {
            listed.authority = Some(Authority { url, roots: read_roots(&root)?.0, every })
        }
        TimestampCommand::Now => {}
        TimestampCommand::Off => {
            listed.authority = None;
            outsiders.list(&listed)?;
            return format.done(&json!({"authority": null}), "No more timestamps are asked for.");
        }
    }
    let authority = listed
        .authority
        .as_ref()
        .context("there is no authority; name one with `paraph timestamp set`")?;
    let (_, checkpoint) = Session::default().client(&Name::OWNER)?.status()?;
    let time = outsiders
        .timestamps()
        .request(authority, &checkpoint)
        .map_err(|why| anyhow::anyhow!("there is no timestamp: {why}"))?;
    outsiders.list(&listed)?;
    format.done(
        &json!({"size": checkpoint.size(), "time": time.to_string()}),
        format!("The first {} entries are timestamped, at {time}.", checkpoint.size()),
    )
}
