//! A person's passkeys. The owner sees everyone's.

use maud::html;
use paraph_core::Grade;

use super::parts::{Tone, chip, empty, heading, link, text};
use super::{Shown, Visit};

pub(crate) fn list(visit: &Visit) -> Shown {
    let mut passkeys = visit.look(|reader| reader.passkeys())?;
    passkeys.sort_by_key(|it| it.revoked_by.is_some());
    let add = html! { code { "paraph passkey add" (visit.as_flag()) } };
    let content = html! {
        (heading("Passkeys", "A passkey’s signature goes into the log, where anyone can check it offline."))
        @if passkeys.is_empty() {
            (empty("No passkeys yet", html! { "Being signed in only lets you read. To approve here, run " (add) "." }))
        } @else {
            ul.list { @for it in &passkeys { li { div.item.ended[it.revoked_by.is_some()] data-passkey=(it.entry) {
                div {
                    b { (text(&it.passkey.label)) } " "
                    @match (it.revoked_by, it.passkey.grade) {
                        (Some(_), _) => (chip(("revoked", Tone::Bad))),
                        (None, Grade::DeviceBound) => (chip(("device-bound", Tone::Good))),
                        (None, Grade::Passkey) => (chip(("can be synced", Tone::Plain))),
                    }
                    p.muted {
                        (it.holder) " · " (it.passkey.site.authority()) " · added in " (link(it.entry)) " · "
                        @match it.last_used { Some(time) => { "last signed " (visit.time(time)) }, None => "has signed nothing" }
                    }
                }
                @if it.revoked_by.is_none() { (visit.sign_button("Revoke", "revoke", "entry", it.entry)) }
            } } } }
            p.muted.after {
                "To add another, run " (add) ". Revoking one also ends its waivers, its unspent approvals and its sessions. "
                "That a passkey is device-bound is its authenticator’s own claim."
            }
        }
    };
    Ok(visit.frame("/passkeys", "Passkeys", content))
}
