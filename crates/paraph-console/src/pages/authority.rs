//! Who may do what: scopes and their delegations as a tree, the waivers, and the identities.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use paraph_core::{
    Balance, DelegationView, EntryId, IdentityView, Link, Name, ScopeView, Status, WaiverText,
};

use super::parts::{Tone, budget, chip, count, heading, link, prose, sentence, text};
use super::{Shown, Visit};

/// Delegations, and apart from them identities, on one page: the newest.
const SHOWN: usize = 150;

type Balances = BTreeMap<Name, Balance>;

struct Tree {
    scopes: Vec<(ScopeView, Balances)>,
    delegations: Vec<(DelegationView, Balances)>,
}

pub(crate) fn show(visit: &Visit) -> Shown {
    let (with_ended, named) = (visit.params.text("ended").is_some(), visit.params.text("who"));
    let is_named = |name: &Name| named.is_none_or(|part| name.as_str().contains(part));
    let mut all = visit.look(|reader| reader.delegations(None, None))?;
    let is_wanted =
        |it: &&DelegationView| (with_ended || it.fault.is_none()) && is_named(&it.holder);
    let (wanted, ended) =
        (all.iter().filter(is_wanted).count(), all.iter().filter(|it| it.fault.is_some()).count());
    let mut kept: BTreeSet<_> =
        all.iter().rev().filter(is_wanted).take(SHOWN).map(|it| it.entry).collect();
    // A parent comes before its children in the log.
    for delegation in all.iter().rev() {
        if kept.contains(&delegation.entry) {
            kept.extend(delegation.parent);
        }
    }
    all.retain(|it| kept.contains(&it.entry));
    let (tree, waivers, mut identities) = visit.look(|reader| {
        let scopes = reader
            .scopes()
            .into_iter()
            .map(|it| (reader.balances(&Link::Scope(it.name.clone())), it));
        let links = all.into_iter().map(|it| (reader.balances(&Link::Delegation(it.entry)), it));
        let tree = Tree {
            scopes: scopes.map(|(balances, it)| (it, balances)).collect(),
            delegations: links.map(|(balances, it)| (it, balances)).collect(),
        };
        (tree, reader.waivers(), reader.identities())
    })?;
    identities.retain(|it| is_named(&it.name));
    // Fresh keys come and go by the thousand, and those with names of their own come first.
    identities.sort_by_key(|it| {
        it.name.as_str().contains('+').then(|| std::cmp::Reverse(it.history.first().copied()))
    });
    let is_root = |scope: &ScopeView| {
        !tree.scopes.iter().any(|(it, _)| Some(&it.name) == scope.parent.as_ref())
    };
    let content = html! {
        (heading("Authority", "A delegate never has more than every link above it."))
        (visit.passkey_hint())
        @if wanted.max(identities.len()) > SHOWN || named.is_some() {
            form.filters role="search" { div.search {
                input type="search" name="who" value=[named] aria-label="Name" placeholder={"Up to " (SHOWN) " are shown. Find a name"};
                button { "Find" }
            } }
        }
        section {
            div.split {
                h2 { "Delegations" }
                @if with_ended { a href="/authority" { "Hide the ended ones" } }
                @else if ended > 0 { a href=(visit.params.with("ended", 1)) { "Show " (count(ended, "that is", "that are")) " not in force" } }
            }
            @if tree.scopes.is_empty() { p.muted { "You neither own a scope nor hold a delegation." } }
            ul.tree { @for (scope, balances) in tree.scopes.iter().filter(|(it, _)| is_root(it)) { (tree.scope(visit, scope, balances)) } }
        }
        section { h2 { "Waivers" }
            @if waivers.is_empty() { p.muted { "None is in force." } }
            @else { ul.list { @for it in &waivers { (waiver(visit, it)) } } }
        }
        section { h2 { "Identities" }
            ul.list { @for it in identities.iter().take(SHOWN) { (identity(visit, it)) } }
        }
    };
    Ok(visit.frame("/authority", "Authority", content))
}

impl Tree {
    fn scope(&self, visit: &Visit, scope: &ScopeView, balances: &Balances) -> Markup {
        let children = self.scopes.iter().filter(|(it, _)| it.parent.as_ref() == Some(&scope.name));
        html! { li {
            div.node {
                div {
                    h3 { "scope " (scope.name) }
                    p.muted { "owned by " (scope.owner)
                        @if let Some(policy) = scope.policy { " · " a href={"/entry/" (policy)} { "its policy" } } }
                }
                (budgets(balances))
            }
            ul {
                (self.below(visit, &scope.name, None))
                @for (child, balances) in children { (self.scope(visit, child, balances)) }
            }
        } }
    }

    fn below(&self, visit: &Visit, scope: &Name, parent: Option<EntryId>) -> Markup {
        let links =
            self.delegations.iter().filter(|(it, _)| it.parent == parent && it.scope == *scope);
        html! { @for (it, balances) in links { li {
            div.node.ended[it.fault.is_some()] data-delegation=(it.entry) {
                div {
                    h3 { a href={"/history?who=" (it.holder.as_str().replace('+', "%2B"))} { (it.holder) } }
                    p.muted {
                        "from " (it.issuer) " in " (link(it.entry))
                        @if it.has_policy { " · own policy" }
                        @if let Some(mission) = it.mission { " · " a href={"/missions/" (mission)} { "mission " (mission) } }
                        @if let Some(until) = it.until { " · until " (visit.time_as(until, "%-d %b, %H:%M")) }
                    }
                    @if let Some(fault) = &it.fault { p.fault { (prose(&sentence(fault))) } }
                }
                (budgets(balances))
                @if !matches!(it.fault, Some(paraph_core::Denial::Revoked { .. } | paraph_core::Denial::Expired { .. })) {
                    (visit.sign_button("Revoke", "revoke", "entry", it.entry))
                }
            }
            ul { (self.below(visit, scope, Some(it.entry))) }
        } } }
    }
}

fn budgets(balances: &Balances) -> Markup {
    html! { div.budgets { @for (unit, balance) in balances { (budget(unit, balance)) } } }
}

fn waiver(visit: &Visit, waiver: &WaiverText) -> Markup {
    html! { li { div.item {
        div {
            code { (text(&waiver.pattern)) }
            p.muted { "by " (waiver.by) " in " (link(waiver.entry)) " · " (waiver.until.since(visit.now)) " left" }
        }
        (visit.sign_button("Revoke", "revoke", "entry", waiver.entry))
    } } }
}

fn identity(visit: &Visit, it: &IdentityView) -> Markup {
    let is_owner = it.history.first() == Some(&EntryId(0));
    html! { li { div.item data-identity=(it.name) {
        div {
            b { (it.name) } " " (chip((it.kind, Tone::Plain))) " "
            @if it.status != Status::Active { (chip((it.status, if it.status == Status::Frozen { Tone::Bad } else { Tone::Plain }))) }
        }
        @match it.status {
            Status::Active if !is_owner => (visit.sign_button("Freeze", "freeze", "name", &it.name)),
            Status::Frozen => (visit.sign_button("Unfreeze", "unfreeze", "name", &it.name)),
            _ => {},
        }
    } } }
}
