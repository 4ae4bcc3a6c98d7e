//! `store`: where the log is kept.

use anyhow::Result;
use clap::{Args, Subcommand};
use paraph::{Printable, Storage};
use serde_json::json;

use super::input::Confirmation;
use super::session::{Format, local_home};
use super::{Exit, Usage, progress};

/// Show where the log is kept, or move it to PostgreSQL
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph store show
  PGPASSWORD=… paraph store move postgres://paraph@db.example/paraph")]
pub struct StoreArgs {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Command {
    /// Show where the log is kept
    #[command(after_help = "Example:\n  paraph store show")]
    Show,
    /// Move the log from SQLite to PostgreSQL, with the same key, origin and proofs
    ///
    /// It stops the kernel, and the SQLite file takes no more entries afterwards. A move that was
    /// cut short can be run again.
    #[command(
        after_help = "Example:\n  PGPASSWORD=… paraph store move postgres://paraph@db.example/paraph"
    )]
    Move {
        /// postgres://USER@HOST/DATABASE. Give its password in PGPASSWORD, which other users cannot see
        url: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Give a log that is in PostgreSQL a new address, password or certificate
    #[command(
        after_help = "Example:\n  PGPASSWORD=… paraph store set postgres://paraph@db2.example/paraph"
    )]
    Set {
        /// postgres://USER@HOST/DATABASE. Give its password in PGPASSWORD, which other users cannot see
        url: String,
    },
}

pub fn run(StoreArgs { command, format }: StoreArgs) -> Exit {
    let home = local_home()?;
    paraph::log_key(&home)?;
    let words = match command {
        Command::Show => format!("The log is in {}.", Storage::of(&home)?),
        Command::Move { url, confirmation } => {
            let to = storage(&url)?;
            confirmation.ask(&format!("Move the log to {to}, for good?"), "moved")?;
            home.stop_daemon()?;
            let entries = paraph::move_log(&home, &to, progress::bar())?;
            format!(
                "All {entries} entries are in {to}, and audited there.\n{} takes no more entries, and later erasures do not reach it; delete it when you no longer want it.",
                Printable(home.database().display())
            )
        }
        Command::Set { url } => {
            let to = storage(&url)?;
            paraph::set_storage(&home, &to)?;
            format!("From its next start, this home's kernel uses {to}.")
        }
    };
    let storage = Storage::of(&home)?;
    let kind = if storage.is_shared() { "postgres" } else { "sqlite" };
    format.done(&json!({"kind": kind, "store": storage.to_string()}), words)
}

/// It is not left to clap, whose errors quote the value.
pub fn storage(url: &str) -> Result<Storage> {
    let password = std::env::var("PGPASSWORD").ok();
    Ok(Storage::postgres(url, password.as_deref()).map_err(|why| Usage(why.to_string()))?)
}
