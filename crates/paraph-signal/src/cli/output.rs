//! What commands print, laid out as the reference lays it out.

use std::io::{self, IsTerminal, Write};

use serde::Serialize;
use serde_json::Value;

use crate::error::{Code, Result};
use crate::json;

/// Indented, with sorted names.
pub fn sorted(value: impl Serialize) -> Result<()> {
    raw(json::indented(value))
}

/// Indented, with the names in the order given.
pub fn ordered(members: &[(&str, Value)]) -> Result<()> {
    raw(format!("{{\n  {}\n}}\n", join(members, ",\n  ")))
}

/// On one line, with the names in the order given.
pub fn line(members: &[(&str, Value)]) -> Result<()> {
    raw(format!("{{{}}}\n", join(members, ", ")))
}

/// An envelope is raw UTF-8 in a file or a pipe. Escaped, it is the same envelope.
pub fn envelope(text: &str) -> Result<()> {
    if io::stdout().is_terminal() { raw(json::ascii(text)) } else { raw(text) }
}

/// A peer's reply. One that is not JSON is escaped, so that it cannot act on a terminal.
pub fn reply(body: &[u8]) -> Result<()> {
    json::parse(body)
        .map_or_else(|_| raw(format!("{}\n", body.trim_ascii().escape_ascii())), sorted)
}

pub fn raw(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes.as_ref()).and_then(|()| out.flush()) {
        // The reader, such as `head`, has what it wanted.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Code::Local.because(format!("standard output: {error}")))
        }
        _ => Ok(()),
    }
}

fn join(members: &[(&str, Value)], separator: &str) -> String {
    let member = |(name, value): &(&str, Value)| format!("\"{name}\": {}", json::compact(value));
    members.iter().map(member).collect::<Vec<_>>().join(separator)
}
