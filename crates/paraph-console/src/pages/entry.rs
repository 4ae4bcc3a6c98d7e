//! One entry. All but the open hold's card is read from its receipt, once that has verified.

use maud::{Markup, html};
use paraph_audit::Verified;
use paraph_core::{
    Body, Entry, EntryId, Event, Fault, Name, Policy, Printable, Stage, Story, describe,
};

use super::parts::{self, Tone, chip, count, json, link, number, prose, sentence, text, verdict};
use super::{Shown, Visit, card};

pub(crate) fn show(visit: &Visit, asked: EntryId) -> Shown {
    let kernel = &visit.shared.kernel;
    let verified = kernel.receipt_of(&visit.who.name, asked)?.verify(kernel.key());
    let verified = verified.map_err(|cause| {
        Fault::Unavailable(format!(
            "the receipt of entry {asked} does not verify, so none of it is shown: {cause}; run `paraph audit`"
        ))
    })?;
    let story = verified.story();
    let (first, id) = (&story.first, story.first.id());
    let is_open = visit.holds.iter().any(|hold| hold.entry == id);
    let content = html! {
        header.heading {
            h1 { "Entry " (id) " " (chip(story.stage().map_or(verdict(first), parts::stage))) }
            p { (visit.time(first.leaf.time)) @if asked != id { " · entry " (asked) " is part of this" } }
        }
        @if is_open { (visit.passkey_hint()) (card::hold(visit, first)?) } @else { (request(first)) }
        div.columns {
            section { h2 { "Steps" } (steps(visit, &verified)) }
            (proof(visit, &verified))
        }
    };
    Ok(visit.frame("/history", &format!("Entry {id}"), content))
}

fn request(entry: &Entry) -> Markup {
    let leaf = &entry.leaf;
    let who = leaf.signer().map_or("The kernel", Name::as_str);
    let policy = |policy: &Policy| html! { dt { "Policy" } dd { pre { (text(policy.text().source.replace("\r\n", "\n"))) } } };
    html! { article.card {
        @match entry.action() {
            Some(action) => {
                header { h2 { (who) " asked " span.tool { (Printable(&action.tool)) } } }
                (card::effects(entry, action))
            },
            None => header { h2 { (who) ": " (entry.summary()) } },
        }
        dl.facts {
            @if leaf.decision().or(leaf.observed()).is_some() { dt { "Decision" } dd { (prose(&sentence(entry.reason()))) } }
            @if let Some(action) = entry.action() { (card::details(entry, action)) }
            @match &entry.body {
                Some(Body::ApplyPolicy(apply)) => (policy(&apply.policy)),
                Some(Body::Delegate(delegate)) => @if let Some(own) = &delegate.policy { (policy(own)) },
                Some(Body::Record(record)) => {
                    @if let Some(content) = record.content { dt { "Content" } dd { code { (content) } } }
                    @if !record.data.is_null() { dt { "Data" } dd { (json(&record.data)) } }
                },
                _ => {},
            }
            @if let Some(scope) = &leaf.scope { dt { "Scope" } dd { (scope) } }
            @if let Some(mission) = leaf.mission { dt { "Mission" } dd { a href={"/missions/" (mission)} { "mission " (mission) } } }
            @if let Some(about) = leaf.about { dt { "About" } dd { (link(about)) } }
            @if let Some(cost) = leaf.event.cost() { dt { "Cost" } dd { (describe::cost(cost)) } }
            @if let Some(header) = &leaf.request { dt { "Digest" } dd { code.digest { (header.body) } } }
        }
    } }
}

/// The delegations, mission and waivers that it rests on, then its own story.
fn steps(visit: &Visit, verified: &Verified) -> Markup {
    let story = verified.story();
    let find = |id: EntryId| verified.entries().iter().find(|entry| entry.id() == id);
    let leaf = &story.first.leaf;
    let chain =
        std::iter::successors(leaf.delegation.and_then(find), |link| find(link.leaf.delegation?));
    let others = leaf.mission.iter().chain(leaf.waivers()).filter(|id| **id < leaf.entry);
    let mut grounds: Vec<_> = chain.chain(others.filter_map(|id| find(*id))).collect();
    grounds.sort_by_key(|entry| entry.id());
    let open_end = match story.stage() {
        Some(Stage::Held) => Some("Waiting for approval"),
        Some(Stage::Granted) => Some("Granted, and not yet redeemed"),
        Some(Stage::Unknown) => Some("No outcome is known. It may have run, or be running"),
        _ => None,
    };
    html! { ol.steps {
        @for entry in grounds.into_iter().chain(story.entries()) { (step(visit, story, entry)) }
        @if let Some(words) = open_end { li.open { p.muted { (words) } } }
    } }
}

fn step(visit: &Visit, story: &Story, entry: &Entry) -> Markup {
    let (leaf, who) = (&entry.leaf, entry.leaf.signer().map_or("the kernel", Name::as_str));
    let (word, tone) = verdict(entry);
    let (title, words) = match (&leaf.event, &entry.body, entry.outcome()) {
        (Event::Redeem { .. }, ..) => {
            (format!("{who} redeemed the grant"), "It cannot be used again.".to_owned())
        }
        (Event::Allow(_) | Event::Hold(_) | Event::Deny(_) | Event::Observe { .. }, ..) => {
            (format!("{who} asked, and was {word}"), sentence(entry.reason()))
        }
        (Event::Expire { .. }, ..) => {
            ("The hold or grant ended".to_owned(), sentence(entry.reason()))
        }
        (.., Some(outcome)) => {
            let by = if story.first.leaf.executor().is_some() {
                "Signed by the hub"
            } else {
                "Self-reported by"
            };
            (
                sentence(describe::outcome(outcome)).trim_end_matches('.').to_owned(),
                format!("{by} {who}."),
            )
        }
        (Event::Approve { .. } | Event::Reject { .. }, ..) => {
            (format!("{who} {word}"), sentence(entry.summary()))
        }
        (_, Some(Body::Delegate(delegate)), _) => {
            (format!("{who} delegated to {}", delegate.to), sentence(entry.summary()))
        }
        (_, Some(Body::CreateMission(create)), _) => {
            (format!("{who} made a mission"), describe::clip(&create.goal, 300))
        }
        _ => (format!("{who} signed"), sentence(entry.summary())),
    };
    let tone = if matches!(leaf.event, Event::Redeem { .. }) { Tone::Good } else { tone };
    html! { li class=(tone.class()) {
        h3 { (title) }
        p { @if leaf.decision().is_some() { (prose(&words)) } @else { (words) } }
        @if let Some(outcome) = entry.outcome() {
            @let contents = [("Input", outcome.input), ("Output", outcome.output), ("Stderr", outcome.stderr)];
            @if contents.iter().any(|(_, content)| content.is_some()) || !outcome.enforced.is_null() { details {
                summary { "What was recorded" }
                dl.facts {
                    @for (label, content) in contents { @if let Some(content) = content { dt { (label) } dd { code { (content) } } } }
                    @if !outcome.enforced.is_null() { dt { "Enforced" } dd { (json(&outcome.enforced)) } }
                }
            } }
        }
        p.muted { (link(entry.id())) " · " (visit.time(leaf.time)) }
    } }
}

fn proof(visit: &Visit, verified: &Verified) -> Markup {
    let (id, checkpoint) = (verified.story().first.id(), verified.checkpoint());
    let headers = || verified.entries().iter().filter_map(|entry| entry.leaf.request.as_ref());
    let by_passkey = headers().filter(|header| header.passkey.is_some()).count();
    html! { section {
        h2 { "Proof" }
        div.panel.proof {
            p { (chip(("receipt verified", Tone::Good))) }
            ul.checks {
                li { (count(verified.entries().len(), "entry is", "entries are")) " in the signed log of " (number(checkpoint.size())) }
                li {
                    (count(headers().count(), "signature is", "signatures are")) " valid"
                    @if by_passkey > 0 { ", " (by_passkey) " by passkey" }
                }
                li { "They link back to the owner’s first key" }
            }
            a.button href={"/entry/" (id) "/receipt"} download { "Download the receipt" }
            p.muted { "The kernel checked that just now. To check it without trusting the kernel, use a key that you kept:" }
            pre { "paraph verify receipt-" (id) ".json --key " (visit.shared.kernel.key()) }
        }
    } }
}
