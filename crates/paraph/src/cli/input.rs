//! Reading the files and answers that users bring.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Args;
use paraph::{Content, Hasher, Printable};
use serde::de::DeserializeOwned;

pub const STDIN: &str = "-";

/// A text file, or stdin for `-`, without its byte order mark.
pub fn text(path: &Path, limit: usize) -> Result<String> {
    let (name, mut bytes) = (name(path), vec![]);
    let read = open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {name}"))?;
    let (most, unit) = if limit >= 1 << 20 { (limit >> 20, "MiB") } else { (limit >> 10, "KiB") };
    ensure!(bytes.len() <= limit, "{name} is larger than the limit of {most} {unit}");
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let mut text =
        text.with_context(|| format!("{name} is not UTF-8 text; save it with the encoding UTF-8"))?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    // `>` leaves such a file when its command fails, and as a policy it would replace a real one.
    ensure!(!text.trim().is_empty(), "{name} is empty; did the command that wrote it fail?");
    Ok(text)
}

/// A JSON file that holds `what`, and is about as large as a request may be.
pub fn json<T: DeserializeOwned>(path: &Path, what: &str) -> Result<T> {
    serde_json::from_str(&text(path, 4 * paraph::limits::BODY_BYTES)?)
        .map_err(|why| anyhow::anyhow!("{} is not {what}: {}", name(path), Printable(why)))
}

/// A file's digest and size.
pub fn content(path: &Path) -> Result<Content> {
    let mut hasher = Hasher::default();
    let read = open(path).and_then(|mut file| io::copy(&mut file, &mut hasher));
    read.with_context(|| format!("cannot read {}", name(path)))?;
    Ok(hasher.finish())
}

/// What a message calls it.
pub fn name(path: &Path) -> String {
    if path == STDIN { "standard input".to_owned() } else { Printable(path.display()).to_string() }
}

// For a command that cannot be undone.
#[derive(Args)]
pub struct Confirmation {
    /// Do not ask to confirm
    #[arg(long, short)]
    yes: bool,
}

impl Confirmation {
    /// Anything but a yes stops the command, with nothing `done`.
    pub fn ask(&self, question: &str, done: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        write!(io::stderr(), "{question} [y/N] ")?;
        let mut answer = String::new();
        if io::stdin().read_line(&mut answer)? == 0 {
            writeln!(io::stderr())?;
        }
        let is_yes = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
        ensure!(is_yes, "nothing was {done}; answer y, or pass --yes");
        Ok(())
    }
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if path == STDIN { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}
