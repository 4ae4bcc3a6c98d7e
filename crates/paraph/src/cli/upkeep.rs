//! `erase`, `backup` and `recover`: keeping a log for years.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{ArgGroup, Args};
use paraph::describe::{self, clause, list};
use paraph::{EntryId, Erasable, Erasure, Home, Name, Passphrase, Printable, Suspended, Time};
use serde_json::json;

use super::session::{Format, Session, local_home};
use super::{Exit, history, input, output, progress, times};

/// Remove actions' commands, paths and arguments from the log for good
///
/// Who asked, when, under what authority and what was decided all stay, and so do the proofs.
/// Receipts, backups and copies of exports that were made earlier are not changed.
#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true), after_help = "\
Examples:
  paraph erase 12
  paraph erase --older-than 90d --yes")]
pub struct EraseArgs {
    /// The action in this entry
    #[arg(group = "which")]
    entry: Option<EntryId>,
    /// Every action of this mission
    #[arg(long, value_name = "ENTRY", group = "which")]
    mission: Option<EntryId>,
    /// Every action before this: 90d (ago), or a date
    #[arg(long, value_name = "TIME", group = "which", value_parser = times::moment)]
    older_than: Option<Time>,
    #[command(flatten)]
    confirmation: input::Confirmation,
    #[command(flatten)]
    session: Session,
}

/// Copy the log and its keys to a new folder, while the kernel serves
#[derive(Args)]
#[command(after_help = "Example:\n  paraph backup /mnt/safe/paraph-monday")]
pub struct BackupArgs {
    /// A new or empty folder. It will contain secret keys
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[command(flatten)]
    format: Format,
}

/// Start a successor to a log that is damaged, rolled back or restored, or whose key is lost or leaked
///
/// The old log is kept, read-only. The new one has new keys, the same policies and budgets, and no
/// delegation in force: any of them may have been revoked in an entry that was lost.
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph recover
  paraph recover --resume 3f9a1c0b77de")]
pub struct RecoverArgs {
    /// After a recovery, give this suspended delegation anew
    #[arg(long, value_name = "ID", conflicts_with = "list")]
    resume: Vec<String>,
    /// List the delegations that are still suspended
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    confirmation: input::Confirmation,
    #[command(flatten)]
    format: Format,
}

pub fn erase(args: EraseArgs) -> Exit {
    let owner = args.session.client(&Name::OWNER)?;
    args.mission.map_or(Ok(()), |mission| history::check_mission(&owner, mission))?;
    let which = args
        .entry
        .map(Erasable::Entry)
        .or(args.mission.map(Erasable::Mission))
        .unwrap_or(Erasable::Before(args.older_than.unwrap_or_default()));
    let plan = Erasure::plan(&owner, which)?;
    if let Some(entry) = args.entry.filter(|_| plan.bodies == 0 || !plan.still_open.is_empty()) {
        let why = if plan.still_open.is_empty() {
            "is not an action, or is erased already; only actions can be erased"
        } else {
            "is still open; reject it, or wait until it ends"
        };
        bail!("entry {entry} {why}");
    }
    if !plan.still_open.is_empty() {
        note!(
            "these are still open, and are left: {}",
            describe::clip(list(&plan.still_open), 200)
        );
    }
    if plan.bodies > 0 {
        let entries = output::count(plan.bodies, "entry", "entries");
        args.confirmation.ask(&format!("Erase the actions in {entries}, for good?"), "erased")?;
    }
    let entries = plan.sign(&owner)?;
    let words =
        format!("Actions erased: {}{}.", plan.bodies, clause(", as recorded in entry ", &entries));
    args.session.format.done(
        &json!({"erased": plan.bodies, "entry": entries.last(), "still_open": plan.still_open}),
        words,
    )
}

pub fn backup(args: BackupArgs) -> Exit {
    let entries = paraph::back_up(&local_home()?, &args.folder, progress::bar())?.entries;
    let words = format!(
        "{} has all {entries} entries, audited, and the secret keys.\nTo restore it, make it the home and run `paraph recover`.",
        Printable(args.folder.display())
    );
    args.format.done(&json!({"entries": entries}), words)
}

pub fn recover(args: RecoverArgs) -> Exit {
    let home = local_home()?;
    if !args.resume.is_empty() {
        return resume(&home, &args);
    }
    if args.list {
        return args.format.list(&paraph::suspended(&home)?, ["ID", "TERMS"], |found| {
            [found.id.short(), terms(found)]
        });
    }
    let question =
        "End this log, and start a new one with new keys and every delegation suspended?";
    args.confirmation.ask(question, "changed")?;
    home.stop_daemon()?;
    let recovery = paraph::recover(&home, || Passphrase::choose(&Name::OWNER))?;
    let (key, suspended) = (paraph::log_key(&home)?, paraph::suspended(&home)?);
    let mut lines = vec![
        format!(
            "The old log is kept in {}; its first {} entries are sound.",
            Printable(recovery.previous.display()),
            recovery.sound
        ),
        format!("The new log's key, for verifiers and witnesses:\n  {key}"),
        "No one has any authority yet. Give it with `paraph delegate --to agent`.".to_owned(),
    ];
    if !suspended.is_empty() {
        lines.push("Or resume those of these that you know were not revoked since:".to_owned());
        lines.extend(suspended.iter().map(|found| {
            format!("  paraph recover --resume {}  # {}", found.id.short(), terms(found))
        }));
    }
    lines.extend(
        Some(list(&recovery.left_behind))
            .filter(|left| !left.is_empty())
            .map(|left| format!("Not carried over: {left}.")),
    );
    let suspended: Vec<_> =
        suspended.iter().map(|found| json!({"id": found.id, "to": found.terms.to})).collect();
    let value = json!({
        "key": key.to_string(), "previous": recovery.previous.display().to_string(),
        "sound": recovery.sound, "suspended": suspended, "left_behind": recovery.left_behind,
    });
    args.format.done(&value, lines.join("\n"))
}

fn resume(home: &Home, args: &RecoverArgs) -> Exit {
    let suspended = paraph::suspended(home)?;
    let find = |id: &String| {
        let mut named = suspended.iter().filter(|found| found.id.to_string().starts_with(id));
        match (named.next(), named.next()) {
            (Some(only), None) if !id.is_empty() => Ok(only),
            _ => bail!(
                "`{}` does not name one suspended delegation; `paraph recover --list` shows them",
                Printable(id)
            ),
        }
    };
    let (chosen, owner) = (
        args.resume.iter().map(find).collect::<Result<Vec<_>>>()?,
        Session::default().client(&Name::OWNER)?,
    );
    for delegation in chosen {
        let id = paraph::resume(home, &owner, delegation)?;
        args.format.done(
            &json!({"id": id, "to": delegation.terms.to}),
            format!("Given anew as {}: {}.", id.short(), terms(delegation)),
        )?;
    }
    Ok(0)
}

fn terms(suspended: &Suspended) -> String {
    describe::delegation(&suspended.terms)
}
