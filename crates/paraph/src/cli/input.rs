//! Reading the files and answers that users bring.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use paraph::{Content, Hasher, Printable};

/// A text file, or stdin for `-`, without its byte order mark.
pub fn text(path: &Path, limit: usize) -> Result<String> {
    let name = Printable(path.display());
    let mut bytes = vec![];
    open(path)?
        .take(limit as u64 + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() <= limit, "{name} is larger than the limit of {} KiB", limit >> 10);
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text =
        text.ok_or_else(|| anyhow!("{name} is not UTF-8 text; save it with the encoding UTF-8"))?;
    Ok(text.strip_prefix('\u{feff}').map_or_else(|| text.clone(), str::to_owned))
}

/// A file's digest and size.
pub fn content(path: &Path) -> Result<Content> {
    let mut hasher = Hasher::default();
    io::copy(&mut open(path)?, &mut hasher)
        .with_context(|| format!("cannot read {}", Printable(path.display())))?;
    Ok(hasher.finish())
}

/// Anything but a yes is a no.
pub fn confirm(question: &str) -> Result<bool> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 {
        writeln!(io::stderr())?;
    }
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

fn open(path: &Path) -> Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(
        File::open(path).with_context(|| format!("cannot read {}", Printable(path.display())))?,
    ))
}
