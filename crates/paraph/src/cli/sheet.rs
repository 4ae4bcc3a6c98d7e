//! The log for people's own tools: CSV for a spreadsheet, and a report in one HTML file.

use std::collections::BTreeMap;
use std::io::{self, Write};

use maud::{DOCTYPE, PreEscaped, html};
use paraph::describe::{self, list};
use paraph::{Checkpoint, Entry, Printable, Time, VerifierKey};

const COLUMNS: [&str; 13] = [
    "entry", "time", "identity", "op", "decision", "summary", "reason", "tool", "args", "cost",
    "scope", "mission", "about",
];

const STYLE: &str = "\
:root{color-scheme:light dark;--line:#8884;--dim:light-dark(#667,#99a)}\
body{font:15px/1.5 system-ui,sans-serif;max-width:72rem;margin:2rem auto;padding:0 1rem;display:flex;flex-direction:column}\
h1{order:-2;margin:0}#totals{order:-1;margin:.5rem 0 1.5rem}\
table{border-collapse:collapse;width:100%}th{text-align:left}\
td,th{border-bottom:1px solid var(--line);padding:.35rem .6rem;vertical-align:top;white-space:nowrap}\
td:last-child{white-space:normal;overflow-wrap:anywhere;width:100%}\
small,footer{display:block;color:var(--dim)}footer{margin-top:2rem}pre{white-space:pre-wrap;overflow-wrap:anywhere}\
.allow{color:light-dark(#176e36,#6fd08c)}.hold{color:light-dark(#8a5a00,#e5b455)}.deny{color:light-dark(#b3261e,#ff8a80)}";

pub fn csv_head(out: &mut impl Write) -> io::Result<()> {
    // The mark tells Excel that the file is UTF-8.
    out.write_all("\u{feff}".as_bytes())?;
    write_row(out, COLUMNS.map(str::to_owned))
}

pub fn csv_row(out: &mut impl Write, entry: &Entry) -> io::Result<()> {
    let (leaf, action) = (&entry.leaf, entry.action());
    write_row(
        out,
        [
            entry.id().to_string(),
            leaf.time.to_string(),
            list(leaf.signer()),
            list(leaf.op()),
            list(leaf.decision()),
            entry.summary(),
            list(leaf.decision().map(|_| entry.reason())),
            list(action.map(|action| &action.tool)),
            list(action.map(|action| &action.args).filter(|args| !args.is_null())),
            list(leaf.event.cost().map(describe::cost)),
            list(&leaf.scope),
            list(leaf.mission),
            list(leaf.about),
        ],
    )
}

/// A cell that a spreadsheet would take for a formula gets an apostrophe in front. So does what
/// follows a `;`, where a spreadsheet that expects those between cells would start one.
fn write_row(out: &mut impl Write, cells: [String; COLUMNS.len()]) -> io::Result<()> {
    let defuse = |part: &str| {
        let is_formula = part
            .trim_start_matches([' ', '"'])
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    let mut writer = csv::WriterBuilder::new()
        .terminator(csv::Terminator::CRLF)
        .buffer_capacity(1024)
        .from_writer(vec![]);
    writer.write_record(cells.map(|cell| {
        Printable(cell).to_string().split(';').map(defuse).collect::<Vec<_>>().join(";")
    }))?;
    out.write_all(&writer.into_inner().map_err(|error| error.into_error())?)
}

/// Written as the entries come. The totals come last in the file, and first on the page.
#[derive(Default)]
pub struct Report {
    entries: u64,
    period: Option<(Time, Time)>,
    counts: BTreeMap<String, u64>,
}

impl Report {
    pub fn head(out: &mut impl Write, title: &str) -> io::Result<()> {
        let head = html! {
            (DOCTYPE)
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
            title { (title) }
            style { (PreEscaped(STYLE)) }
            h1 { (title) }
        };
        let columns = html! { tr { @for name in ["Entry", "Time (UTC)", "Who", "Decision", "What"] { th { (name) } } } };
        writeln!(out, "{}<table>{}", head.0, columns.0)
    }

    pub fn row(&mut self, out: &mut impl Write, entry: &Entry) -> io::Result<()> {
        let (leaf, decision) = (&entry.leaf, list(entry.leaf.decision()));
        self.entries += 1;
        self.period = Some((self.period.map_or(leaf.time, |(first, _)| first), leaf.time));
        let counted = leaf
            .decision()
            .map(|decision| decision.to_string())
            .or(entry.outcome().map(|outcome| outcome.stage().to_string()));
        counted.into_iter().for_each(|what| *self.counts.entry(what).or_default() += 1);
        let row = html! {
            tr {
                td { (entry.id()) }
                td { (leaf.time.timestamp().strftime("%Y-%m-%d %H:%M:%S")) }
                td { (list(leaf.signer())) }
                td class=(decision) { (decision) }
                td {
                    (entry.summary())
                    @if let Some(args) = entry.action().map(|action| &action.args).filter(|args| !args.is_null()) { small { (Printable(args)) } }
                    @if matches!(decision.as_str(), "hold" | "deny") { small { (entry.reason()) } }
                }
            }
        };
        writeln!(out, "{}", row.0)
    }

    pub fn foot(
        &self,
        out: &mut impl Write,
        key: &VerifierKey,
        checkpoint: &Checkpoint,
    ) -> io::Result<()> {
        let counts = list(self.counts.iter().map(|(what, count)| format!("{what}: {count}")));
        let foot = html! {
            p #totals {
                (self.entries) " entries"
                @if let Some((first, last)) = self.period { ", from " (first) " to " (last) }
                small { (counts) }
            }
            footer {
                "This page is for reading, and proves nothing by itself. For proof of an entry, ask for its receipt and check that with "
                code { "paraph verify" } " and the log's key."
                pre { (key) "\n\n" (checkpoint.note()) }
            }
        };
        writeln!(out, "</table>{}", foot.0)
    }
}
