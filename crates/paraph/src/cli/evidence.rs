//! `receipt`, `checkpoint`, `proof` and `export`: evidence to hand to someone else.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use clap::{ArgGroup, Args};
use paraph::{Checkpoint, ConsistencyView, EntryId, Name, Printable, Query, ShellWord};
use paraph_tlog::{ConsistencyProof, Hash, check_consistency};
use serde_json::json;

use super::outsiders::await_witnesses;
use super::session::{Format, Session, local_home};
use super::trust::read_checkpoint;
use super::{Exit, output, verify};

/// Write an entry's receipt to stdout: everything behind it, with proofs
#[derive(Args)]
#[command(after_help = "Example:\n  paraph receipt 12 > receipt.json")]
pub struct ReceiptArgs {
    /// An action, a denial or any other entry
    entry: EntryId,
    #[command(flatten)]
    session: Session,
}

/// Write the log's newest signed checkpoint to stdout, to keep elsewhere
#[derive(Args)]
#[command(after_help = "Example:\n  paraph checkpoint > monday.checkpoint")]
pub struct CheckpointArgs {
    #[command(flatten)]
    session: Session,
}

/// Write a proof to stdout: that an entry is in the log, or that the log extends a checkpoint
#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true), after_help = "\
Examples:
  paraph proof 12 > 12.tlog-proof
  paraph proof --from monday.checkpoint --to friday.checkpoint > week.proof")]
pub struct ProofArgs {
    /// Prove that this entry is in the log, as a C2SP tlog-proof
    #[arg(group = "what")]
    entry: Option<EntryId>,
    /// Prove that the log extends this checkpoint
    #[arg(long, value_name = "FILE", group = "what")]
    from: Option<PathBuf>,
    /// As far as this one [default: the newest]
    #[arg(long, value_name = "FILE", requires = "from")]
    to: Option<PathBuf>,
    #[command(flatten)]
    session: Session,
}

/// Write the log to a folder of static files that anyone can audit; run it again to add what is new
#[derive(Args)]
#[command(after_help = "Examples:\n  paraph export public/\n  paraph audit public/ --key \"$KEY\"")]
pub struct ExportArgs {
    /// A new or empty folder, or an earlier export of this log
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Leave out the actions' bodies; an audit then cannot decide them again
    #[arg(long)]
    withhold: bool,
    #[command(flatten)]
    format: Format,
}

pub fn receipt(args: ReceiptArgs) -> Exit {
    let client = args.session.client(&Name::OWNER)?;
    await_witnesses(&args.session, client.credential().log())?;
    let (receipt, _) = client.receipt(args.entry)?;
    output::write_ascii_json(&mut std::io::stdout(), &serde_json::to_string_pretty(&receipt)?)?;
    Ok(0)
}

pub fn checkpoint(args: CheckpointArgs) -> Exit {
    let client = args.session.client(&Name::OWNER)?;
    let (cosigned, (_, newest)) =
        (await_witnesses(&args.session, client.credential().log())?, client.status()?);
    let checkpoint = cosigned.unwrap_or(newest);
    print(
        args.session.format,
        &json!({"size": checkpoint.size(), "checkpoint": checkpoint.note()}),
        checkpoint.note(),
    )
}

pub fn proof(args: ProofArgs) -> Exit {
    let client = args.session.client(&Name::OWNER)?;
    let key = client.credential().log();
    let text = match &args.from {
        None => {
            let entry = args.entry.context("name an entry, or a checkpoint with --from")?;
            await_witnesses(&args.session, key)?;
            let text: String = client.query(Query::Proof { entry })?;
            verify::inclusion(&text, key)?;
            text
        }
        Some(from) => {
            let older = read_checkpoint(from, key)?;
            let newer = args.to.as_deref().map(|path| read_checkpoint(path, key)).transpose()?;
            let view: ConsistencyView = client.query(Query::Consistency {
                size: older.size(),
                to: newer.as_ref().map(Checkpoint::size),
            })?;
            let newer = newer.map_or_else(|| Checkpoint::open(&view.checkpoint, key), Ok)?;
            let hashes: Vec<_> = view.proof.iter().map(|hash| Hash(hash.0)).collect();
            check_consistency(older.tree(), newer.tree(), &hashes)
                .map_err(|_| anyhow!("these checkpoints are NOT of one log: it has forked"))?;
            ConsistencyProof { old: older.size(), hashes, checkpoint: newer.note().to_owned() }
                .to_string()
        }
    };
    print(args.session.format, &json!({"proof": text}), &text)
}

pub fn export(args: ExportArgs) -> Exit {
    let home = local_home()?;
    let key = paraph::log_key(&home)?;
    let exported = paraph::export(
        &home,
        &key,
        &args.folder,
        await_witnesses(&Session::default(), &key)?,
        args.withhold,
    )?;
    let (folder, word) = (Printable(args.folder.display()), ShellWord(args.folder.display()));
    let mut words = format!(
        "{folder} now has {} entries, {} of them new. Anyone can check it with:\n  paraph audit {word} --key {key}",
        exported.entries, exported.added
    );
    if !args.withhold && args.folder.metadata()?.mode() & 0o077 == 0 {
        words += &format!(
            "\nIt has every command, path and argument, so only you can read it. To open it:\n  chmod go+rx {word}"
        );
    } else if !args.withhold {
        words += "\nIt has every command, path and argument, and is open to other users.";
    }
    args.format.done(
        &json!({"entries": exported.entries, "added": exported.added, "key": key.to_string()}),
        words,
    )
}

/// Signed text goes out byte for byte.
fn print(format: Format, value: &serde_json::Value, text: &str) -> Exit {
    if format.json { output::json(value) } else { std::io::stdout().write_all(text.as_bytes()) }?;
    Ok(0)
}
