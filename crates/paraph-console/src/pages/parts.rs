//! Small pieces that pages share.

use std::fmt::Display;

use maud::{Markup, html};
use paraph_core::{
    Amount, Balance, Decision, Effect, Entry, EntryId, Event, Json, Name, Printable, Renewal, Stage,
};

/// The colour of a word. The word always says it too.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tone {
    Good,
    Wait,
    Bad,
    Plain,
}

impl Tone {
    pub(super) fn class(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Wait => "wait",
            Self::Bad => "bad",
            Self::Plain => "plain",
        }
    }
}

pub(super) fn chip((word, tone): (impl Display, Tone)) -> Markup {
    html! { span class={"chip " (tone.class())} { (word.to_string()) } }
}

/// What an entry is, in a word.
pub(super) fn verdict(entry: &Entry) -> (&'static str, Tone) {
    match (entry.leaf.decision(), &entry.leaf.event, entry.outcome()) {
        (Some(Decision::Deny), ..) | (_, Event::Denials { .. }, _) => ("denied", Tone::Bad),
        (Some(Decision::Hold), ..) => ("held", Tone::Wait),
        (Some(Decision::Allow), ..) => ("allowed", Tone::Good),
        (_, Event::Approve { .. }, _) => ("approved", Tone::Good),
        (_, Event::Reject { .. }, _) => ("rejected", Tone::Bad),
        (_, Event::Expire { .. }, _) => ("expired", Tone::Plain),
        (_, Event::Redeem { .. }, _) => ("redeemed", Tone::Plain),
        (_, Event::Observe { .. }, _) => ("observed", Tone::Plain),
        (_, Event::Record { .. }, _) => ("record", Tone::Plain),
        (.., Some(outcome)) => stage(outcome.stage()),
        _ if entry.leaf.mission.is_some() && entry.leaf.op() != Some(paraph_core::Op::Delegate)
            || entry.leaf.op() == Some(paraph_core::Op::CreateMission) =>
        {
            ("mission", Tone::Plain)
        }
        _ => ("authority", Tone::Plain),
    }
}

pub(super) fn stage(stage: Stage) -> (&'static str, Tone) {
    match stage {
        Stage::Unknown => ("outcome unknown", Tone::Plain),
        Stage::Expired => ("expired", Tone::Plain),
        Stage::Held => ("held", Tone::Wait),
        Stage::Granted | Stage::Succeeded => (stage.as_str(), Tone::Good),
        Stage::Denied | Stage::Rejected | Stage::Failed => (stage.as_str(), Tone::Bad),
    }
}

pub(super) fn heading(title: &str, lead: impl maud::Render) -> Markup {
    html! { header.heading { h1 { (title) } p { (lead) } } }
}

pub(super) fn empty(title: &str, what_now: Markup) -> Markup {
    html! { div.empty { h2 { (title) } p { (what_now) } } }
}

pub(super) fn link(entry: EntryId) -> Markup {
    html! { a href={"/entry/" (entry)} { "entry " (entry) } }
}

/// Someone else's text, whole. What would be invisible or would reorder it is shown as an escape.
pub(super) fn text(text: impl Display) -> Markup {
    let text = text.to_string();
    let is_marked = |c| c != '\n' && Printable::is_hidden(c);
    html! { @for piece in text.split_inclusive(is_marked) {
        @let plain = piece.trim_end_matches(is_marked);
        (plain)
        @if let Some(hidden) = piece.strip_prefix(plain).filter(|it| !it.is_empty()) {
            span.escape { (Printable(hidden)) }
        }
    } }
}

/// paraph's own words, whose backticks are code.
pub(super) fn prose(words: &str) -> Markup {
    html! { @for (place, piece) in words.split('`').enumerate() {
        @if place % 2 == 1 { code { (piece) } } @else { (piece) }
    } }
}

/// With a capital and a full stop.
pub(super) fn sentence(words: impl Display) -> String {
    let words = words.to_string();
    let mut letters = words.trim_end_matches('.').chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

pub(super) fn effect(effect: &Effect, is_held: bool) -> Markup {
    let whole = effect.to_string();
    let (kind, target) = whole.split_once(':').unwrap_or(("", &whole));
    html! { li.held[is_held] { span.kind { (kind) } code { (text(target)) } } }
}

/// An object's members one below another, with a string's lines as lines. The rest is JSON.
pub(super) fn json(value: &Json) -> Markup {
    html! { @match value {
        Json::Object(members) if !members.is_empty() => dl.json {
            @for (name, value) in members { dt { code { (Printable(name)) } } dd { (json(value)) } }
        },
        Json::String(string) if !string.trim().is_empty() => code { (text(string)) },
        other => code.literal { (text(other)) },
    } }
}

/// What is left of a unit, and as a bar where the link has a limit of its own.
pub(super) fn budget(unit: &Name, balance: &Balance) -> Markup {
    let limit = balance.limits.iter().min_by_key(|limit| limit.amount);
    html! { div.budget {
        @if let (Some(limit), Some(left)) = (limit, balance.available) {
            @let share = |part| format!("{:.2}", 100.0 * size(part) / size(limit.amount).max(f64::MIN_POSITIVE));
            @let used = limit.amount - left;
            p {
                b { (number(left)) } " of " (number(limit.amount)) " " (unit) " left"
                @match limit.renewal {
                    Renewal::Never => {},
                    Renewal::Window(paraph_core::Period::Day) => " today (UTC)",
                    Renewal::Window(period) => { " this " (period) },
                    Renewal::Refill(step, period) => { ", +" (number(step)) "/" (period) },
                }
                @if balance.reserved > Amount::ZERO { " · " (number(balance.reserved)) " reserved" }
            }
            svg.bar.low[size(left) < size(limit.amount) / 5.0] aria-hidden="true" {
                rect.reserved width={(share(used)) "%"} height="100%" {}
                rect.spent width={(share(used - balance.reserved)) "%"} height="100%" {}
            }
        } @else {
            p { b { (number(balance.spent)) } " " (unit) " spent"
                @if balance.reserved > Amount::ZERO { " · " (number(balance.reserved)) " reserved" } }
        }
    } }
}

/// With commas between the thousands.
pub(super) fn number(number: impl Display) -> String {
    let text = number.to_string();
    let (whole, fraction) = text.split_at(text.find('.').unwrap_or(text.len()));
    let groups = whole.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",") + fraction
}

pub(super) fn count(count: impl Display, one: &str, many: &str) -> String {
    let count = number(count);
    format!("{count} {}", if count == "1" { one } else { many })
}

/// Near enough to draw.
fn size(amount: Amount) -> f64 {
    amount.to_string().parse().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_neither_markup_nor_hidden() {
        assert_eq!(
            text("<b>a\u{202e}\u{200b}\nb\"").into_string(),
            "&lt;b&gt;a<span class=\"escape\">\\u{202e}</span><span class=\"escape\">\\u{200b}</span>\nb&quot;"
        );
    }

    #[test]
    fn numbers_keep_every_digit() {
        assert_eq!(["0", "999", "1234567.0001"].map(number), ["0", "999", "1,234,567.0001"]);
    }
}
