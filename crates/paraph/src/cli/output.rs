//! Printing. Results go to stdout; what paraph has to say about them goes to stderr.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

pub use paraph::view::{cost, number};
use paraph::{Printable, Time};
use serde::Serialize;

/// A line on stdout. Unlike `println!`, it fails rather than panics when the reader has gone.
macro_rules! say {
    ($($argument:tt)*) => {
        std::io::Write::write_all(&mut std::io::stdout(), (format!($($argument)*) + "\n").as_bytes())
    };
}

/// A message on stderr. If that is closed, there is nowhere left to complain.
macro_rules! note {
    ($($argument:tt)*) => {{
        let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("paraph: {}\n", format_args!($($argument)*)).as_bytes());
    }};
}

static WANTS_JSON: AtomicBool = AtomicBool::new(false);

/// From now on, a failure is also printed as JSON.
pub fn want_json() {
    WANTS_JSON.store(true, Ordering::Relaxed);
}

/// An error and its causes. Most errors quote their cause, which is then not said again.
pub fn explain(error: &anyhow::Error) -> String {
    error.chain().skip(1).fold(error.to_string(), |said, cause| {
        let is_said = [cause.to_string(), Printable(cause).to_string()];
        if is_said.iter().any(|it| said.contains(it)) { said } else { format!("{said}: {cause}") }
    })
}

pub fn json_error(error: &serde_json::Value) {
    if WANTS_JSON.load(Ordering::Relaxed) {
        let _ = json(error);
    }
}

/// One value on one line.
pub fn json(value: &impl Serialize) -> io::Result<()> {
    write_json(&mut io::stdout(), &serde_json::to_string(value)?)
}

/// JSON leaves bidirectional and C1 controls as they are, and it is read on terminals too.
pub fn write_json(out: &mut impl Write, text: &str) -> io::Result<()> {
    write_escaped(out, text, Printable::is_hidden)
}

/// No mail program or editor changes a byte of JSON that is all ASCII.
pub fn write_ascii_json(out: &mut impl Write, text: &str) -> io::Result<()> {
    write_escaped(out, text, |_| true)
}

fn write_escaped(out: &mut impl Write, text: &str, is_escaped: fn(char) -> bool) -> io::Result<()> {
    let mut safe = String::with_capacity(text.len() + 1);
    for c in text.chars() {
        if c >= '\x7f' && is_escaped(c) {
            safe.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            safe.push(c);
        }
    }
    out.write_all((safe + "\n").as_bytes())
}

/// On this machine's clock, for a table.
pub fn local_time(time: Time) -> String {
    jiff::tz::TimeZone::system()
        .to_datetime(time.timestamp())
        .strftime("%Y-%m-%d %H:%M:%S")
        .to_string()
}

/// `1 rule`, `2 rules`.
pub fn count(number: impl std::fmt::Display, one: &str, many: &str) -> String {
    let number = number.to_string();
    format!("{number} {}", if number == "1" { one } else { many })
}

/// Lines up the columns. Only the last may hold an agent's text, whose width nobody knows.
pub fn table<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = [head.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: Vec<_> = (0..N)
        .map(|column| {
            rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max()
        })
        .collect();
    let mut out = io::BufWriter::new(io::stdout().lock());
    for row in &rows {
        let pad = |(column, (cell, width)): (usize, (&String, &Option<usize>))| match width {
            Some(width) if column + 1 < N => format!("{cell:width$}  "),
            _ => cell.clone(),
        };
        writeln!(
            out,
            "{}",
            row.iter().zip(&widths).enumerate().map(pad).collect::<String>().trim_end()
        )?;
    }
    out.flush()
}

/// Keeps lines and tabs, and escapes whatever else could mislead.
pub fn printable_lines(text: &str) -> String {
    let line = |line: &str| {
        line.split('\t').map(|part| Printable(part).to_string()).collect::<Vec<_>>().join("\t")
    };
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}
