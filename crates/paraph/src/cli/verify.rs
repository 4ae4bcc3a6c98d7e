//! `verify`: checks a receipt or a proof, offline.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use paraph::signal::PublicKey;
use paraph::view::{EntryView, StoryView};
use paraph::{Checkpoint, Entry, Intent, Leaf, Receipt, Signals, VerifierKey};
use paraph_tlog::{
    ConsistencyProof, InclusionProof, check_consistency, check_inclusion, leaf_hash,
};
use serde::Serialize;
use serde_json::json;

use super::session::Format;
use super::trust::{Attested, Trust, tidy};
use super::{Exit, Usage, card, input};

/// A chain of 16 delegations with the largest policies still fits.
const RECEIPT_BYTES: usize = 64 << 20;

/// Check a receipt or a proof offline, and say in plain words what it shows
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph verify receipt.json --key \"$KEY\"
  paraph verify receipt.json --key \"$KEY\" --intent intent.json --witness \"$WITNESS\"
  paraph verify week.proof --key \"$KEY\" --checkpoint monday.checkpoint")]
pub struct VerifyArgs {
    /// What `receipt` or `proof` wrote, or - for stdin
    file: PathBuf,
    /// Also check that the receipt is for this action: {"effects": [...], "args": ...}
    #[arg(long, value_name = "FILE")]
    intent: Option<PathBuf>,
    /// Also check that this key signed the signal that the receipt cites; `signal public-key` prints it
    #[arg(long, value_name = "FILE")]
    sender_key: Option<PathBuf>,
    #[command(flatten)]
    trust: Trust,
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
    #[serde(flatten)]
    attested: Attested,
}

pub fn run(args: VerifyArgs) -> Exit {
    let (key, text) = (args.trust.key()?, input::text(&args.file, RECEIPT_BYTES)?);
    let intent = args.intent.as_deref().map(|path| input::json(path, "an intent")).transpose()?;
    let is_proof = [InclusionProof::FIRST_LINE.trim(), ConsistencyProof::START]
        .iter()
        .any(|start| text.trim_start().starts_with(start));
    let verified = if is_proof {
        proof(&args, &tidy(&text), &key)
    } else {
        receipt(&args, &text, intent, &key)
    };
    verified.map_err(|why| {
        if why.is::<Usage>() || why.is::<std::io::Error>() {
            why
        } else {
            why.context(format!("{} does NOT verify", input::name(&args.file)))
        }
    })
}

fn receipt(args: &VerifyArgs, text: &str, intent: Option<Intent>, key: &VerifierKey) -> Exit {
    if !args.trust.kept(key)?.is_empty() {
        bail!(Usage(
            "a receipt has no proof from another checkpoint; `paraph proof --from` makes one"
                .to_owned()
        ));
    }
    let receipt = Receipt::parse(text).map_err(|why| anyhow!("{why}"))?;
    let verified = receipt.verify(key).map_err(|why| anyhow!("{why}"))?;
    let (story, size) = (verified.story(), verified.checkpoint().size());
    let mut attested =
        Attested { witnesses: args.trust.witnesses(verified.checkpoint())?, timestamp: None };
    if let Some(roots) = args.trust.roots()? {
        let stamp = receipt
            .timestamp
            .as_ref()
            .context("it has no timestamp; `paraph timestamp now` gets one for the next receipt")?;
        let time = roots
            .verify(&BASE64_STANDARD.decode(&stamp.reply)?, stamp.checkpoint.as_bytes())
            .map_err(|why| anyhow!("its timestamp is bad: {why}"))?;
        attested.stamped(&Checkpoint::open(&stamp.checkpoint, key)?, time);
    }
    if let Some(intent) = intent {
        intent.check(
            story.first.action().context("it is not for an action, or its action is erased")?,
        )?;
    }
    if let Some(path) = &args.sender_key {
        check_signals(verified.entries(), &PublicKey::load(path)?)?;
    }
    let chain = verified
        .entries()
        .iter()
        .filter(|entry| story.entries().all(|part| part.id() != entry.id()));
    let words = format!(
        "Verified: each entry below is signed by the key its signer then had, and is among the first {size}\nof the log {}.{}{}{}\n\nIt rests on:\n{}\n{}",
        key.name(),
        if args.intent.is_some() { " It is for the intended action." } else { "" },
        if args.sender_key.is_some() { " Its signal is signed by the sender's key." } else { "" },
        attested.words(),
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
            attested,
        },
        words,
    )
}

fn check_signals(entries: &[Entry], sender: &PublicKey) -> Result<()> {
    let checks = entries.iter().filter_map(|entry| Signals::check_record(entry, sender));
    let checked: Vec<()> = checks.collect::<Result<_, _>>().context("its signal is bad")?;
    ensure!(!checked.is_empty(), "it cites no signal");
    Ok(())
}

fn proof(args: &VerifyArgs, text: &str, key: &VerifierKey) -> Exit {
    let kept = args.trust.kept(key)?;
    if args.intent.is_some() || args.sender_key.is_some() || args.trust.roots()?.is_some() {
        bail!(Usage("a proof has no action, signal or timestamp; a receipt has".to_owned()));
    }
    let (checkpoint, shown) = match (text.parse::<ConsistencyProof>(), kept.as_slice()) {
        (Ok(proof), [older]) => {
            let newer =
                Checkpoint::open(&proof.checkpoint, key).context("its checkpoint is bad")?;
            let (start, size) = (proof.old, older.size());
            ensure!(start == size, "it starts at {start} entries, and that checkpoint has {size}");
            check_consistency(older.tree(), newer.tree(), &proof.hashes)?;
            (newer, format!("the {size} entries of that checkpoint are unchanged"))
        }
        (Err(_), []) => {
            let (leaf, checkpoint) = inclusion(text, key)?;
            (checkpoint, format!("entry {}, of {}, is", leaf.entry, leaf.time))
        }
        (Ok(_), _) => bail!(Usage("this proof takes one --checkpoint, the older".to_owned())),
        (Err(_), _) => bail!(Usage("only a `proof --from` takes a --checkpoint".to_owned())),
    };
    let attested = Attested { witnesses: args.trust.witnesses(&checkpoint)?, timestamp: None };
    let words = format!(
        "Verified: {shown} among the first {} of the log {}.{}",
        checkpoint.size(),
        key.name(),
        attested.words()
    );
    args.format.done(
        &json!({"verified": true, "size": checkpoint.size(), "witnesses": attested.witnesses}),
        words,
    )
}

/// The leaf that a tlog-proof proves, and the checkpoint that it is under.
pub fn inclusion(text: &str, key: &VerifierKey) -> Result<(Leaf, Checkpoint)> {
    let proof: InclusionProof = text.parse()?;
    let checkpoint = Checkpoint::open(&proof.checkpoint, key).context("its checkpoint is bad")?;
    let leaf = proof.extra.context("it has no `extra` line with the leaf that it proves")?;
    check_inclusion(leaf_hash(&leaf), proof.index, checkpoint.tree(), &proof.hashes)?;
    Ok((Leaf::parse(&String::from_utf8_lossy(&leaf))?, checkpoint))
}
