//! An action in full, and for a hold, the form that answers it. Nothing here is ever cut short.

use maud::{Markup, html};
use paraph_core::{
    Action, Body, Entry, Footing, Header, Link, Need, PendingView, Printable, describe,
};
use paraph_gate::review::narrow_pattern;

use super::parts::{Tone, chip, effect, json, link, number, text};
use super::{Shown, Visit};

const WAIVER_LIVES: [(&str, &str); 4] =
    [("1h", "1 hour"), ("1d", "1 day"), ("7d", "7 days"), ("30d", "30 days")];

/// Nothing, unless the entry is an open hold.
pub(super) fn hold(visit: &Visit, entry: &Entry) -> Shown {
    let (id, leaf) = (entry.id(), &entry.leaf);
    let pending = visit.holds.iter().find(|hold| hold.entry == id);
    let (Some(pending), Some(footing), Some(action), Some(header)) =
        (pending, visit.look(|reader| reader.footing(id))?, entry.action(), &leaf.request)
    else {
        return Ok(html! {});
    };
    let left = pending.until.since(visit.now);
    Ok(html! { article.card id={"hold-" (id)} data-hold=(id) aria-label={"Hold " (id)} {
        header {
            h2 { (pending.requester) " asks for approval " span.tool { (Printable(&action.tool)) } }
            p.muted {
                a href={"/entry/" (id)} { "Hold " (id) } " · "
                span.left data-left=(left.0) { (left) " left" }
            }
        }
        (effects(entry, action))
        dl.facts {
            dt { "Held by" }
            dd { @for need in leaf.needs() { p { (cause(need)) } } }
            (details(entry, action))
            dt { "Chain" }
            dd { (chain(&footing)) }
            @if let Some((mission, goal)) = &footing.mission {
                dt { "Mission" } dd.lines { a href={"/missions/" (mission)} { (text(goal)) } }
            }
            dt { "Cost" }
            dd { @for (unit, amount) in leaf.event.cost().into_iter().flatten() { p {
                (number(amount)) " " (unit)
                @if let Some(left) = footing.left.get(unit) { span.muted { " · leaves " (number(left)) } }
            } } }
            dt { "Needs" }
            dd.standing { (standing(leaf.needs(), pending)) }
            dt { "Digest" }
            dd { code.digest { (header.body) } }
        }
        (answer(visit, entry, action, header, pending))
    } })
}

pub(super) fn effects(entry: &Entry, action: &Action) -> Markup {
    let is_held = |place| entry.leaf.needs().iter().any(|need| need.effect == place);
    html! { ul.effects {
        @for (place, it) in action.effects.iter().enumerate() { (effect(it, is_held(place))) }
    } }
}

/// Rows for the rest of what was signed of an action.
pub(super) fn details(entry: &Entry, action: &Action) -> Markup {
    html! {
        @if !action.args.is_null() { dt { "Arguments" } dd { (json(&action.args)) } }
        @if action.workspace.is_some() || action.common_dir.is_some() {
            dt { "Workspace" }
            dd { @for path in action.workspace.iter().chain(&action.common_dir) { p { code { (text(path)) } } } }
        }
        dt { "Runs" }
        dd { @match &action.executor {
            Some(executor) => {
                "on the hub " b { (executor.hub) }
                span.muted { " · toolchain " code title=(executor.toolchain) { (executor.toolchain.short()) } }
            },
            None => "on the agent’s side, with no hub",
        } }
        @if let Some(Body::Act(act)) = &entry.body {
            @if let Some(cause) = act.cause { dt { "Cause" } dd { (link(cause)) ", by the agent’s own word" } }
            @if let Some(key) = &act.key { dt { "Idempotency key" } dd { code { (text(key)) } } }
        }
    }
}

fn cause(need: &Need) -> Markup {
    let Some(rule) = &need.rule else { return html! { "What it does cannot be worked out" } };
    let place = match &rule.link {
        Link::Scope(name) => format!("scope {name}"),
        Link::Delegation(entry) => format!("the delegation in entry {entry}"),
    };
    html! {
        @match (&rule.why, rule.number) {
            (Some(why), _) => b { (text(why)) },
            (None, Some(_)) => b { "A rule holds it" },
            (None, None) => b { "No rule allows it" },
        }
        span.muted {
            " · "
            @if need.waivable.is_none() { "it might match " }
            a href={"/entry/" (rule.policy)} {
                @match rule.number { Some(number) => { "rule " (number) }, None => "the default" }
                " of " (place)
            }
            @if let Some(pattern) = &rule.pattern { " " code { (text(pattern)) } }
        }
    }
}

fn chain(footing: &Footing) -> Markup {
    html! { ol.chain {
        li { "scope " (footing.scope) }
        @if let Some((_, issuer, _)) = footing.chain.first() { li { (issuer) } }
        @for (entry, _, holder) in &footing.chain { li { a href={"/entry/" (entry)} { (holder) } } }
    } }
}

fn standing(needs: &[Need], pending: &PendingView) -> Markup {
    let mut wanted: Vec<_> = needs.iter().map(describe::approvers).collect();
    wanted.dedup();
    html! { p {
        (wanted.join("; and "))
        @for name in &pending.approved_by { " " (chip((format!("{name} approved"), Tone::Good))) }
    } }
}

fn answer(
    visit: &Visit,
    entry: &Entry,
    action: &Action,
    header: &Header,
    pending: &PendingView,
) -> Markup {
    let (me, needs) = (&visit.who.name, entry.leaf.needs());
    if pending.requester == *me || !needs.iter().any(|need| need.approvers.contains(me)) {
        return html! { footer { p.muted { "This one is not yours to answer." } p.said role="alert" {} } };
    }
    let (cannot_sign, has_approved) = (!visit.has_passkey, pending.approved_by.contains(me));
    let waivable =
        needs.iter().find(|need| need.waivable_by(me).is_some()).filter(|_| !has_approved);
    let suggested =
        waivable.and_then(|need| narrow_pattern(action.effects.get(need.effect)?, action, None));
    html! { footer { form data-sign {
        input type="hidden" name="hold" value=(entry.id());
        input type="hidden" name="action" value=(header.body);
        // A form's first button is the one that Enter in a field presses, and Enter must not approve.
        button disabled hidden {}
        div.answers {
            input name="note" aria-label="Note" placeholder="Note; a rejection’s goes to the agent" autocomplete="off" maxlength="1000";
            button.danger name="op" value="reject" disabled[cannot_sign] { "Reject" }
            button.primary name="op" value="approve" disabled[cannot_sign || has_approved] { "Approve" }
        }
        @if waivable.is_some() { details {
            summary { "Approve, and stop asking for a while" }
            div.answers {
                input.pattern name="pattern" aria-label="Pattern to waive" value=[suggested] autocomplete="off" autocapitalize="off" spellcheck="false";
                select name="lasts" aria-label="For how long" {
                    @for (value, words) in WAIVER_LIVES { option value=(value) selected[value == "1d"] { "for " (words) } }
                }
                button name="op" value="waive" disabled[cannot_sign] { "Approve and waive" }
            }
        } }
        p.said role="alert" {}
    } } }
}
