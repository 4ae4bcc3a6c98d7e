//! The first page: what waits.

use maud::html;

use super::parts::{count, empty, heading};
use super::{Shown, Visit, card};

/// Each is shown in full, so the rest wait their turn.
const CARDS: usize = 25;

pub(crate) fn list(visit: &Visit) -> Shown {
    let first = visit.holds.iter().take(CARDS).map(|hold| hold.entry);
    let entries = visit.shared.entries(&visit.who.name, first)?;
    let cards =
        entries.iter().map(|entry| card::hold(visit, entry)).collect::<Result<Vec<_>, _>>()?;
    let more = visit.holds.len().saturating_sub(cards.len());
    let content = html! {
        (heading("Holds", "Actions that wait for a person. Nothing runs until it is signed for."))
        (visit.passkey_hint())
        div #cards { @for card in &cards { (card) } }
        div #rest aria-live="polite" {
            @if cards.is_empty() {
                (empty("Nothing is waiting", html! {
                    "New holds appear here as they come. Meanwhile, see " a href="/history" { "what your agents did" } "."
                }))
            } @else if more > 0 {
                p.more { a href="/history?decision=hold" { (count(more, "more hold waits", "more holds wait")) } }
            }
        }
    };
    Ok(visit.frame("/", "Holds", content))
}
