//! Activity over time, what is denied most, and the health of the log.

use std::collections::BTreeMap;

use jiff::Span;
use maud::{Markup, html};
use paraph_client::Home;
use paraph_core::{Decision, Denial, Entry, Event, Fault, Filter, Time, describe};
use paraph_tlog::Checkpoint;
use paraph_witness::Outsiders;

use super::parts::{Tone, chip, count, heading, number, prose, sentence};
use super::{Shown, Visit};

/// The newest denials, of which the most common are shown.
const DENIALS_READ: usize = 300;
const DENIALS_SHOWN: usize = 6;
const SERIES: [(Decision, &str, Tone); 3] = [
    (Decision::Allow, "allowed", Tone::Good),
    (Decision::Hold, "held", Tone::Wait),
    (Decision::Deny, "denied", Tone::Bad),
];

pub(crate) fn show(visit: &Visit) -> Shown {
    let by_day = visit.params.text("span") == Some("30d");
    let starts = starts(visit, by_day).map_err(|error| Fault::Unavailable(error.to_string()))?;
    let counts = visit.shared.kernel.decisions(&visit.who.name, &starts, SERIES.map(|it| it.0))?;
    let filter = Filter {
        decision: Some(Decision::Deny),
        since: starts.first().copied(),
        newest_first: true,
        limit: DENIALS_READ,
        ..Filter::default()
    };
    let (denials, older) = visit.find(&filter)?;
    let content = html! {
        div.split {
            (heading("Overview", "What was decided, and whether the log is sound."))
            nav.switch aria-label="Period" {
                a href="/overview" aria-current=[(!by_day).then_some("true")] { "24 hours" }
                a href="/overview?span=30d" aria-current=[by_day.then_some("true")] { "30 days" }
            }
        }
        div.panel {
            div.totals { @for (place, (decision, word, tone)) in SERIES.iter().enumerate() {
                a class=(tone.class()) href={"/history?decision=" (decision)} {
                    b { (number(counts.iter().filter_map(|it| it.get(place)).sum::<u64>())) } span { (word) }
                }
            } }
            (chart(visit, &starts, &counts, if by_day { "%-d %b" } else { "%H:%M" }))
        }
        div.columns.even {
            section {
                h2 { "Top denials" }
                (top(&denials))
                @if older.is_some() { p.muted.after { "Among the newest " (denials.len()) "." } }
            }
            section { h2 { "Health" } (health(visit)?) }
        }
    };
    Ok(visit.frame("/overview", "Overview", content))
}

/// When each bar's hour or day began, oldest first.
fn starts(visit: &Visit, by_day: bool) -> Result<Vec<Time>, jiff::Error> {
    let now = visit.now.timestamp().to_zoned_datetime(visit.zone.clone());
    let (last, step, bars) = match by_day {
        true => (now.start_of_day()?, Span::new().days(1), 30),
        false => {
            (now.with().minute(0).second(0).subsec_nanosecond(0).build()?, Span::new().hours(1), 24)
        }
    };
    (0..bars).rev().map(|back| Ok(last.checked_sub(step * back)?.timestamp().into())).collect()
}

fn chart(visit: &Visit, starts: &[Time], counts: &[[u64; 3]], format: &str) -> Markup {
    let highest = counts.iter().map(|bar| bar.iter().sum::<u64>()).max().unwrap_or(0);
    // One denial among thousands of allows must still show.
    let height =
        |count: u64| if count == 0 { 0.0 } else { (count as f64 * 96.0 / highest as f64).max(1.5) };
    let label = |start: Option<&Time>| start.map(|it| visit.clock(*it, format)).unwrap_or_default();
    html! { figure.chart {
        svg viewBox={"0 0 " (counts.len() * 10) " 100"} preserveAspectRatio="none" role="img"
            aria-label={"Decisions over time, at most " (highest) " in one bar"} {
            @for (place, (start, bar)) in starts.iter().zip(counts).enumerate() { g {
                title { (label(Some(start))) ": " (describe::list(bar.iter().zip(SERIES).map(|(n, (_, word, _))| format!("{} {word}", number(n))))) }
                rect.track x=(place * 10 + 1) width="8" height="100" {}
                @for (level, (n, (.., tone))) in bar.iter().zip(SERIES).enumerate().filter(|(_, (n, _))| **n > 0) {
                    @let top = 100.0 - bar.iter().take(level + 1).map(|n| height(*n)).sum::<f64>();
                    rect class=(tone.class()) x=(place * 10 + 1) width="8" y=(format!("{top:.2}")) height=(format!("{:.2}", height(*n))) {}
                }
            } }
        }
        figcaption { span { (label(starts.first())) } span { (label(starts.get(starts.len() / 2))) } span { (label(starts.last())) } }
    } }
}

fn top(denials: &[Entry]) -> Markup {
    let mut causes = BTreeMap::<String, Vec<&Entry>>::new();
    for entry in denials {
        let cause = match &entry.leaf.event {
            Event::Deny(Denial::Rule { rule, .. }) => match &rule.why {
                Some(why) => describe::clip(why, 200),
                None => format!("denied by {rule}"),
            },
            Event::Deny(Denial::Budget { link, unit, .. }) => {
                format!("over the budget of {link}, in {unit}")
            }
            Event::Deny(denial) => denial.to_string(),
            _ => continue,
        };
        causes.entry(cause).or_default().push(entry);
    }
    let mut causes: Vec<_> = causes.into_iter().collect();
    causes.sort_by_key(|(_, entries)| std::cmp::Reverse(entries.len()));
    html! {
        @if causes.is_empty() { div.panel { p.muted { "Nothing was denied in this time." } } } @else { ol.list {
            @for (cause, entries) in causes.iter().take(DENIALS_SHOWN) { @if let Some(newest) = entries.first() {
                li { a href={"/entry/" (newest.id())} {
                    div { (prose(&sentence(cause))) p.muted.mono { (describe::clip(newest.summary(), 80)) } }
                    b.tally { (entries.len()) }
                } }
            } }
        } }
    }
}

fn health(visit: &Visit) -> Shown {
    let kernel = &visit.shared.kernel;
    let checkpoint = kernel.checkpoint()?;
    let newest = visit.find(&Filter { newest_first: true, limit: 1, ..Filter::default() })?.0.pop();
    let receipt =
        newest.as_ref().map(|it| kernel.receipt_of(&visit.who.name, it.id())).transpose()?;
    let flaw = receipt.and_then(|receipt| receipt.verify(kernel.key()).err());
    let is_owner = visit.look(|reader| reader.is_owner)?;
    let webhooks = visit.shared.settings.read().webhooks.clone();
    Ok(html! { div.panel { dl.facts {
        dt { "Log" }
        dd { @match flaw {
            None => { (chip(("sound", Tone::Good))) " " (count(checkpoint.size(), "entry", "entries"))
                p.muted { "The log was hashed again at start-up, and its newest receipt verifies." } },
            Some(flaw) => { (chip(("damaged", Tone::Bad))) p { (flaw) } },
        } }
        @if let Some(newest) = &newest { dt { "Newest" } dd { (visit.time(newest.leaf.time)) } }
        dt { "Key" } dd { code.digest { (kernel.key()) } }
        dt { "Witnesses" } dd { (witnesses(visit, checkpoint.size()).unwrap_or_else(|cause| html! { (cause) })) }
        @if is_owner {
            dt { "Webhooks" }
            dd {
                @if webhooks.is_empty() { span.muted { "None. " code { "paraph webhook add" } " announces holds." } }
                @for webhook in &webhooks { p {
                    (webhook.host()) " "
                    @match visit.shared.webhooks.of(webhook) {
                        None => (chip(("nothing sent yet", Tone::Plain))),
                        Some((time, None)) => { (chip(("delivered", Tone::Good))) " " span.muted { (visit.time(time)) } },
                        Some((_, Some(why))) => { (chip(("failing", Tone::Bad))) " " span.muted { (why) } },
                    }
                } }
            }
        }
    } } })
}

fn witnesses(visit: &Visit, size: u64) -> Result<Markup, paraph_client::Error> {
    let outsiders = Outsiders::of(&Home::at(&visit.shared.home)?);
    let (listed, key) = (outsiders.listed()?, visit.shared.kernel.key());
    let newest = outsiders.cosigned().and_then(|note| Checkpoint::open(&note, key).ok());
    Ok(html! {
        @if listed.witnesses.is_empty() {
            span.muted { "None, so a rollback of the whole home would go unseen. " code { "paraph witness add" } " lists one." }
        }
        @if let Some(alarm) = outsiders.alarm(&listed) { p { (chip(("alarm", Tone::Bad))) " " (describe::clip(alarm, 500)) } }
        @for witness in &listed.witnesses { p {
            (describe::clip(witness.key.name(), 100)) " "
            @match newest.as_ref().filter(|newest| witness.key.cosigned(newest).is_ok()).map(Checkpoint::size) {
                Some(cosigned) if cosigned >= size => (chip(("up to date", Tone::Good))),
                Some(cosigned) => (chip((count(size - cosigned, "entry behind", "entries behind"), Tone::Wait))),
                None => (chip(("has not cosigned the newest", Tone::Bad))),
            }
        } }
    })
}
