//! Whom `verify` and `audit` trust: the log's key, witnesses, a timestamp authority, and checkpoints
//! that were kept elsewhere.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use paraph::describe::list;
use paraph::{Checkpoint, Home, Printable, Time, VerifierKey};
use paraph_tlog::{NoteError, WitnessKey};
use paraph_witness::Roots;
use serde::Serialize;

use super::{Usage, input};

const NOTE_BYTES: usize = 64 << 10;
const PEM_BYTES: usize = 1 << 20;

#[derive(Args)]
pub struct Trust {
    /// The log's key, as `paraph status` prints it [default: this home's]
    #[arg(long)]
    key: Option<String>,
    /// A checkpoint kept elsewhere, which the log must extend
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// Require this witness's cosignature
    #[arg(long, value_name = "KEY")]
    witness: Vec<WitnessKey>,
    /// How many of the witnesses are enough [default: all]
    #[arg(long, value_name = "K", requires = "witness")]
    quorum: Option<usize>,
    /// Require a timestamp from an authority under this root certificate
    #[arg(long, value_name = "PEM")]
    timestamp_root: Option<PathBuf>,
}

/// What outsiders were found to have signed.
#[derive(Default, Serialize)]
pub struct Attested {
    pub witnesses: Vec<String>,
    /// How many entries existed, and by when.
    pub timestamp: Option<(u64, String)>,
}

impl Trust {
    /// The one given, or else the home's. No home is ever made for this.
    pub fn key(&self) -> Result<VerifierKey> {
        if let Some(text) = &self.key {
            return text.parse().context("bad --key");
        }
        let home = Home::locate()?;
        if paraph::has_log(&home) {
            return paraph::log_key(&home).context("pass the log's key with --key");
        }
        // The keys of a home that has only joined a log pin that log's key.
        let pinned = |name| home.credential(&name).ok().map(|key| key.log().clone());
        let mut keys: Vec<_> = home.key_names().into_iter().filter_map(pinned).collect();
        keys.dedup();
        keys.pop().filter(|_| keys.is_empty()).context(
            "pass the log's key with --key; `paraph status` prints it where the log is kept",
        )
    }

    pub fn kept(&self, key: &VerifierKey) -> Result<Vec<Checkpoint>> {
        self.checkpoint.iter().map(|path| read_checkpoint(path, key)).collect()
    }

    pub fn wants_witnesses(&self) -> bool {
        !self.witness.is_empty()
    }

    /// The names of those who have cosigned, if they are enough.
    pub fn witnesses(&self, checkpoint: &Checkpoint) -> Result<Vec<String>> {
        // One key is one witness, under however many names it is given.
        let mut keys = BTreeSet::new();
        let witnesses: Vec<_> =
            self.witness.iter().filter(|witness| keys.insert(witness.key())).collect();
        let quorum = self.quorum.unwrap_or(witnesses.len());
        if self.quorum.is_some() && !(1..=witnesses.len()).contains(&quorum) {
            return Err(Usage(format!(
                "--quorum is from 1 to the number of different witnesses, {}",
                witnesses.len()
            ))
            .into());
        }
        let mut names = vec![];
        for witness in &witnesses {
            match witness.cosigned(checkpoint) {
                Ok(_) => names.push(Printable(witness.name()).to_string()),
                Err(NoteError::OtherKey) => {}
                Err(why) => bail!("the cosignature of {} is bad: {why}", Printable(witness.name())),
            }
        }
        if names.len() < quorum {
            bail!(
                "it needs {quorum} of {} witnesses, and its checkpoint is cosigned by {}",
                witnesses.len(),
                names.len()
            );
        }
        Ok(names)
    }

    pub fn roots(&self) -> Result<Option<Roots>> {
        self.timestamp_root.as_deref().map(|path| Ok(read_roots(path)?.1)).transpose()
    }
}

impl Attested {
    pub fn stamped(&mut self, checkpoint: &Checkpoint, time: Time) {
        self.timestamp = Some((checkpoint.size(), time.to_string()));
    }

    /// A line for each kind, each after a newline.
    pub fn words(&self) -> String {
        let witnesses = Some(list(&self.witnesses))
            .filter(|names| !names.is_empty())
            .map(|names| format!("\nIt is cosigned by {names}."));
        let timestamp = self.timestamp.as_ref().map(|(size, time)| {
            format!(
                "\nThe first {size} entries existed by {time}, on the timestamp authority's word."
            )
        });
        witnesses.into_iter().chain(timestamp).collect()
    }
}

pub fn read_roots(path: &Path) -> Result<(String, Roots)> {
    let pem = input::text(path, PEM_BYTES)?;
    let roots =
        Roots::from_pem(&pem).with_context(|| format!("{} cannot be used", input::name(path)))?;
    Ok((pem, roots))
}

pub fn read_checkpoint(path: &Path, key: &VerifierKey) -> Result<Checkpoint> {
    Checkpoint::open(&tidy(&input::text(path, NOTE_BYTES)?), key)
        .with_context(|| format!("{} cannot be used", input::name(path)))
}

/// Undoes what mail and editors do to a checkpoint or a proof: neither has a blank line at its
/// ends, two in a row, or space at the end of a line.
pub fn tidy(text: &str) -> String {
    let mut lines: Vec<_> = text.trim().lines().map(str::trim).collect();
    lines.dedup_by(|line, before| line.is_empty() && before.is_empty());
    lines.into_iter().flat_map(|line| [line, "\n"]).collect()
}
