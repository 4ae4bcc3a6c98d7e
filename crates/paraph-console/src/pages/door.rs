//! The pages for someone who is not signed in. None of them reads the log.

use maud::{Markup, html};
use paraph_core::Printable;
use serde_json::Value;

use super::document;
use crate::access::{LINK_LIFE, Visitor};

pub(crate) fn signed_out() -> Markup {
    door(
        "Sign in",
        html! {
            p { "This console shows what your agents did, and what waits for you." }
            (ways_in())
        },
    )
}

pub(crate) fn used_link() -> Markup {
    door(
        "This link has been used",
        html! {
            p { "A link works once. If it was not you who opened it, run " code { "paraph console --stop" }
                " to sign everyone out, and check " code { "paraph passkey list" } "." }
            (ways_in())
        },
    )
}

pub(crate) fn unknown_link() -> Markup {
    door(
        "This link is wrong or has expired",
        html! {
            p { "A link lasts for " (LINK_LIFE.0 / 60_000) " minutes, and only while its kernel runs." }
            (ways_in())
        },
    )
}

pub(crate) fn make_passkey(visitor: &Visitor, label: &str, options: &Value) -> Markup {
    door(
        "Add a passkey",
        html! {
            p { "With it, " b { (visitor.name) } " can approve and reject holds on this device, by fingerprint, face or PIN. It will be listed as “" (Printable(label)) "”." }
            form data-create=(options) {
                button.primary autofocus { "Create the passkey" }
                p.said role="alert" {}
            }
            p.muted { "Leave " code { "paraph passkey add" } " running: it signs the passkey into the log." }
        },
    )
}

fn ways_in() -> Markup {
    html! {
        form data-sign-in {
            button.primary { "Sign in with a passkey" }
            p.said role="alert" {}
        }
        p.muted { "Or get a new link: " code { "paraph console" } }
    }
}

fn door(title: &str, content: Markup) -> Markup {
    let body = html! {
        main.door { img src="/icon.svg" alt="paraph" width="48" height="48"; h1 { (title) } (content) }
    };
    document(title, body)
}
