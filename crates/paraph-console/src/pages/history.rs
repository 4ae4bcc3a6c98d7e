//! The timeline, newest first.

use std::time::{Duration, Instant};

use jiff::civil::Date;
use maud::{Markup, html};
use paraph_core::{Decision, Entry, EntryId, Event, Fault, Filter, Time, describe};

use super::parts::{chip, empty, heading, number, prose, sentence, verdict};
use super::{Shown, Visit};

const ROWS: usize = 60;
/// A search reads entries one by one. It hands back what it has by then, and the page asks again.
const SEARCH_TIME: Duration = Duration::from_millis(25);
const SEARCH_STEP: u64 = 1000;
const LINE: usize = 300;

const DECISIONS: [(&str, &str); 3] = [("allow", "Allowed"), ("hold", "Held"), ("deny", "Denied")];
const KINDS: [(&str, &str); 9] = [
    ("act", "Actions"),
    ("report", "Outcomes"),
    ("approve", "Approvals"),
    ("reject", "Rejections"),
    ("record", "Records"),
    ("delegate", "Delegations"),
    ("revoke", "Revocations"),
    ("apply_policy", "Policies"),
    ("add_passkey", "Passkeys"),
];

pub(crate) fn timeline(visit: &Visit) -> Shown {
    let params = &visit.params;
    let day = |name, days_on: i64| -> Result<Option<Time>, Fault> {
        let start = |date: Date| {
            let date = date.saturating_add(jiff::Span::new().days(days_on));
            visit.zone.to_timestamp(date.into()).ok().map(Time::from)
        };
        Ok(params.get(name)?.and_then(start))
    };
    let filter = Filter {
        before: params.get("before")?,
        identity: params.get("who")?,
        scope: params.get("scope")?,
        mission: params.get("mission")?,
        decision: params.get("decision")?,
        op: params.get("op")?,
        since: day("from", 0)?,
        until: day("to", 1)?,
        text: params.get("q")?,
        newest_first: true,
        limit: ROWS,
        ..Filter::default()
    };
    let (entries, next) =
        if filter.text.is_some() { search(visit, filter.clone())? } else { visit.find(&filter)? };
    let is_searching = filter.text.is_some() && entries.len() < ROWS;
    let size = visit.shared.kernel.size();
    let content = html! {
        (heading("History", format!("Every decision, newest first. The log has {} entries.", number(size))))
        (filters(visit))
        div #rows { (days(visit, &entries)) }
        div #next {
            @if let Some(next) = next {
                p.more { a.button href=(params.with("before", next)) data-searching[is_searching] {
                    @if is_searching { "Searched back to entry " (number(next)) ". Go on" } @else { "Older" }
                } }
            } @else if entries.is_empty() {
                (empty("No entry matches", html! { a href="/history" { "Clear the filters" } }))
            }
        }
    };
    Ok(visit.frame("/history", "History", content))
}

fn search(visit: &Visit, mut filter: Filter) -> Result<(Vec<Entry>, Option<EntryId>), Fault> {
    let (started, kernel) = (Instant::now(), &visit.shared.kernel);
    let span = kernel.span(filter.since.take(), filter.until.take())?;
    let (mut found, mut before) = (vec![], filter.before.map_or(span.end, |it| it.0.min(span.end)));
    while before > span.start && found.len() < ROWS && started.elapsed() < SEARCH_TIME {
        let from = before.saturating_sub(SEARCH_STEP).max(span.start);
        (filter.from, filter.before) = (Some(EntryId(from)), Some(EntryId(before)));
        filter.limit = ROWS - found.len();
        let (more, next) = visit.find(&filter)?;
        found.extend(more);
        before = next.map_or(from, |next| next.0);
    }
    Ok((found, (before > span.start).then_some(EntryId(before))))
}

fn filters(visit: &Visit) -> Markup {
    let given = |name| visit.params.text(name);
    let choice = |name, label, options: &[(&str, &str)]| {
        html! { label { (label) select name=(name) {
            option value="" { "Any" }
            @for (value, words) in options { option value=(value) selected[given(name) == Some(value)] { (words) } }
        } } }
    };
    let field = |name, label, kind| {
        html! { label { (label) input type=(kind) name=(name) value=[given(name)] autocapitalize="off"; } }
    };
    let narrowed = ["decision", "op", "who", "scope", "mission", "from", "to"].map(given);
    html! { form.filters role="search" action="/history" {
        div.search {
            input #search type="search" name="q" value=[given("q")] aria-label="Search" placeholder="Command, path or argument" maxlength="500";
            button { "Search" }
        }
        details open[narrowed.iter().any(Option::is_some)] {
            summary { "Filters" }
            div.fields {
                (choice("decision", "Decision", &DECISIONS))
                (choice("op", "Kind", &KINDS))
                (field("who", "Who", "text"))
                (field("scope", "Scope", "text"))
                (field("mission", "Mission", "number"))
                (field("from", "From", "date"))
                (field("to", "To", "date"))
                button { "Apply" }
            }
        }
    } }
}

/// A list for each day. An outcome joins its action's row, where that is among the entries.
pub(super) fn days(visit: &Visit, entries: &[Entry]) -> Markup {
    let is_folded = |entry: &&Entry| {
        (entry.outcome().is_some() || matches!(entry.leaf.event, Event::Redeem { .. }))
            && entries.iter().any(|action| Some(action.id()) == entry.leaf.about)
    };
    let rows: Vec<_> = entries.iter().filter(|entry| !is_folded(entry)).collect();
    let day = |entry: &Entry| visit.clock(entry.leaf.time, "%A, %-d %B %Y");
    html! { @for rows in rows.chunk_by(|a, b| day(a) == day(b)) {
        @let name = rows.first().map(|first| day(first));
        section.day data-day=[&name] {
            h2 { (name.unwrap_or_default()) }
            ol.rows { @for entry in rows { (row(visit, entry, entries)) } }
        }
    } }
}

fn row(visit: &Visit, entry: &Entry, others: &[Entry]) -> Markup {
    let leaf = &entry.leaf;
    let reported =
        others.iter().find(|it| it.outcome().is_some() && it.leaf.about == Some(entry.id()));
    let why = leaf.event.rule().and_then(|rule| rule.why.as_ref());
    html! { li { a href={"/entry/" (entry.id())} {
        (visit.time_as(leaf.time, "%H:%M:%S"))
        span.verdict { (chip(verdict(entry))) }
        span.who { (leaf.signer().map_or("kernel", |name| name.as_str())) }
        span.what {
            span.line.mono[entry.action().is_some()] { (describe::clip(entry.summary(), LINE)) }
            @match (why, leaf.decision()) {
                (Some(why), _) => span.why { (describe::clip(why, LINE)) },
                (None, Some(Decision::Deny)) => span.why { (prose(&sentence(entry.reason()))) },
                _ => {},
            }
        }
        span.tail { @if let Some(report) = reported { (chip(verdict(report))) } span.number { "#" (entry.id()) } }
    } } }
}
