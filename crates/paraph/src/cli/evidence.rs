//! `receipt`, `verify` and `audit`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use paraph::{
    AuditReport, Checkpoint, EntryId, Home, Intent, Name, Printable, Receipt, VerifierKey, limits,
};
use serde::Serialize;

use super::card::{self, EntryView, StoryView};
use super::session::{Format, Session};
use super::{Outcome, input, output};

/// A chain of 16 delegations with the largest policies still fits.
const RECEIPT_BYTES: usize = 64 << 20;
const CHECKPOINT_BYTES: usize = 64 << 10;

/// Write an entry's receipt to stdout: everything behind it, with proofs
#[derive(Args)]
#[command(after_help = "Example:\n  paraph receipt 12 > receipt.json")]
pub struct ReceiptArgs {
    /// An action, a denial or any other entry
    entry: EntryId,
    #[command(flatten)]
    session: Session,
}

/// Check a receipt offline, and print its chain in plain words
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph verify receipt.json --key \"$KEY\"
  paraph verify receipt.json --key \"$KEY\" --intent intent.json")]
pub struct VerifyArgs {
    /// The receipt, or - for stdin
    file: PathBuf,
    /// The log's key, as `paraph status` prints it [default: this home's]
    #[arg(long)]
    key: Option<String>,
    /// Also check that it is for this action: {"effects": [...], "args": ...}
    #[arg(long, value_name = "FILE")]
    intent: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

/// Decide every request in the log again, and compare
#[derive(Args)]
#[command(after_help = "Examples:\n  paraph audit\n  paraph audit --checkpoint kept-elsewhere.txt")]
pub struct AuditArgs {
    /// The log's key, as `paraph status` prints it [default: this home's]
    #[arg(long)]
    key: Option<String>,
    /// Also check that the log extends this checkpoint
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct VerifiedView<'a> {
    verified: bool,
    #[serde(flatten)]
    story: StoryView<'a>,
    chain: Vec<EntryView<'a>>,
    size: u64,
}

#[derive(Serialize)]
struct AuditView<'a> {
    passed: bool,
    #[serde(flatten)]
    report: &'a AuditReport,
}

pub fn receipt(args: ReceiptArgs) -> Outcome {
    let (receipt, _) = args.session.client(&Name::OWNER)?.receipt(args.entry)?;
    output::write_json(&mut std::io::stdout(), &serde_json::to_string_pretty(&receipt)?)?;
    Ok(0)
}

pub fn verify(args: VerifyArgs) -> Outcome {
    let (key, text) = (key(args.key.as_deref())?, input::text(&args.file, RECEIPT_BYTES)?);
    let fails = |why: &dyn std::fmt::Display| {
        anyhow!("{} does NOT verify: {why}", Printable(args.file.display()))
    };
    let verified = Receipt::parse(&text)
        .and_then(|receipt| receipt.verify(&key))
        .map_err(|why| fails(&why))?;
    let (story, size) = (verified.story(), verified.checkpoint().size());
    if let Some(path) = &args.intent {
        let intent: Intent = serde_json::from_str(&input::text(path, 4 * limits::BODY_BYTES)?)
            .map_err(|why| {
                anyhow!("{} is not an intent: {}", Printable(path.display()), Printable(why))
            })?;
        let action = story.first.action().ok_or_else(|| fails(&"it is not for an action"))?;
        intent.check(action).map_err(|why| fails(&why))?;
    }
    let chain = verified
        .entries()
        .iter()
        .filter(|entry| story.entries().all(|part| part.id() != entry.id()));
    let words = format!(
        "Verified: each entry below is signed by the key its signer then had, and is among the first {size}\nof the log {}.{}\n\nIt rests on:\n{}\n{}",
        key.name(),
        if args.intent.is_some() { " It is for the intended action." } else { "" },
        chain
            .clone()
            .map(|entry| format!(
                "  {:<4} {}  {}\n",
                entry.id(),
                entry.leaf.time,
                card::sentence(entry)
            ))
            .collect::<String>(),
        card::story(story),
    );
    args.format.done(
        &VerifiedView {
            verified: true,
            story: story.into(),
            chain: chain.map(Into::into).collect(),
            size,
        },
        words,
    )
}

pub fn audit(args: AuditArgs) -> Outcome {
    let key = key(args.key.as_deref())?;
    let kept =
        args.checkpoint.iter().map(|path| checkpoint(path, &key)).collect::<Result<Vec<_>>>()?;
    let report = paraph::audit_home(&Home::locate()?, &key, &kept, progress())?;
    let AuditReport {
        entries,
        first,
        last,
        allowed,
        held,
        denied,
        approvals,
        approvals_by_passkey,
        waivers,
        ..
    } = report;
    let words = format!(
        "The audit passed: all {entries} entries were decided again, with the same result.\n  \
         period     {first} to {last}\n  \
         decisions  {allowed} allowed, {held} held, {denied} denied{}\n  \
         approvals  {approvals}, of which {approvals_by_passkey} by passkey; {waivers} gave a waiver\n  \
         outcomes   {} signed by a hub, {} self-reported, {} unknown",
        paraph::describe::clause(
            ", and more denials that were only counted: ",
            Some(report.denials_only_counted).filter(|count| *count > 0)
        ),
        report.outcomes_by_hub,
        report.outcomes_self_reported,
        report.outcomes_unknown,
    );
    args.format.done(&AuditView { passed: true, report: &report }, words)
}

/// The one given, or else the home's. No home is ever made for this.
fn key(given: Option<&str>) -> Result<VerifierKey> {
    match given {
        Some(text) => text.parse().context("bad --key"),
        None => paraph::log_key(&Home::locate()?).context("pass the log's key with --key"),
    }
}

/// Mail and editors change line ends and add blank lines; a checkpoint has none of its own there.
fn checkpoint(path: &Path, key: &VerifierKey) -> Result<Checkpoint> {
    let note: String = input::text(path, CHECKPOINT_BYTES)?
        .trim()
        .lines()
        .flat_map(|line| [line.trim(), "\n"])
        .collect();
    Checkpoint::open(&note, key)
        .with_context(|| format!("{} cannot be used", Printable(path.display())))
}

/// A line on the terminal that follows a long audit, and is gone when it ends.
fn progress() -> impl FnMut(u64, u64) {
    const STEP: u64 = 1 << 15;
    let is_seen = std::io::stderr().is_terminal();
    move |done, all| match done {
        _ if !is_seen || all < STEP => {}
        _ if done + 1 == all => eprint!("\r\x1b[K"),
        _ if done % STEP == 0 => {
            eprint!("\r[{:<30}] {done} of {all} ", "#".repeat((done * 30 / all) as usize))
        }
        _ => {}
    }
}
