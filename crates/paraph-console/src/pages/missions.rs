//! Missions: the list, and for one, what was run, touched and offered as evidence.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use paraph_core::{
    Body, Decision, Effect, Entry, EntryId, Fault, Filter, MissionStage, MissionView, Op, describe,
};

use super::parts::{Tone, chip, count, empty, heading, link, text};
use super::{Shown, Visit, history};

const LISTED: usize = 50;
/// Entries of one mission that a page sums up.
const READ: usize = 400;

pub(crate) fn list(visit: &Visit) -> Shown {
    let before = visit.params.get("before")?.unwrap_or(EntryId(u64::MAX));
    let mut missions = visit.look(|reader| reader.missions_before(before, LISTED + 1))?;
    let older = missions.get(LISTED).map(|mission| mission.entry.next());
    missions.truncate(LISTED);
    let starts = visit.shared.entries(&visit.who.name, missions.iter().map(|it| it.entry))?;
    let content = html! {
        (heading("Missions", "Units of work: a goal, what was done for it, and the evidence."))
        @if missions.is_empty() {
            (empty("No missions yet", html! {
                "A connected agent starts one for each conversation. Or make one with " code { "paraph mission create" } "."
            }))
        } @else { ol.list { @for mission in &missions { li { a href={"/missions/" (mission.entry)} {
            div {
                h2 { (describe::clip(&mission.goal, 200)) }
                p.muted {
                    "#" (mission.entry) " · " (mission.creator)
                    @if let Some(start) = starts.iter().find(|it| it.id() == mission.entry) { " · " (visit.time(start.leaf.time)) }
                    @if let Some(workspace) = &mission.workspace { " · " (describe::clip(workspace, 100)) }
                }
            }
            (stage(mission))
        } } } } }
        @if let Some(older) = older { p.more { a.button href=(visit.params.with("before", older)) { "Older" } } }
    };
    Ok(visit.frame("/missions", "Missions", content))
}

pub(crate) fn show(visit: &Visit, id: EntryId) -> Shown {
    let mission = visit.look(|reader| reader.missions_before(id.next(), 1))?.pop();
    let mission = mission.filter(|it| it.entry == id).ok_or_else(|| {
        Fault::NotFound(format!("there is no mission {id} that {} may read", visit.who.name))
    })?;
    let of_mission = Filter { mission: Some(id), newest_first: true, ..Filter::default() };
    let before = visit.params.get("before")?;
    let (entries, older) = visit.find(&Filter { before, limit: READ, ..of_mission.clone() })?;
    let moves = visit.find(&Filter { op: Some(Op::MoveMission), limit: 20, ..of_mission })?.0;
    let ending =
        moves.iter().filter(|it| !it.leaf.is_denial()).find_map(|entry| match &entry.body {
            Some(Body::MoveMission(step)) if step.to.has_ended() => Some((entry, step)),
            _ => None,
        });
    let cited = ending.iter().flat_map(|(_, step)| step.evidence.iter().copied());
    let evidence = visit.shared.entries(&visit.who.name, cited)?;
    let is_command = |entry: &Entry| {
        let mut effects = entry.action().into_iter().flat_map(|action| &action.effects);
        entry.leaf.op() == Some(Op::Act) && effects.any(|effect| effect.as_file().is_none())
    };
    let commands: BTreeSet<_> = entries.iter().filter(|it| is_command(it)).map(Entry::id).collect();
    let commands: Vec<_> =
        entries.iter().filter(|entry| commands.contains(&entry.subject())).cloned().collect();
    let content = html! {
        header.heading { h1 { "Mission " (id) " " (stage(&mission)) } p { "By " (mission.creator) ", in scope " (mission.scope) } }
        article.card {
            header { h2.lines { (text(&mission.goal)) } }
            dl.facts {
                @if let Some(workspace) = &mission.workspace { dt { "Workspace" } dd { code { (text(workspace)) } } }
                dt { "Created" } dd { (link(id)) }
                @if let Some((entry, step)) = ending {
                    dt { "Ended" }
                    dd { (link(entry.id())) " · " (visit.time(entry.leaf.time)) @if let Some(note) = &step.note { p.lines { (text(note)) } } }
                }
                dt { "Entries" } dd { a href={"/history?mission=" (id)} { "all of them, in the history" } }
            }
        }
        section { h2 { "Evidence" }
            @if evidence.is_empty() { p.muted { "None is cited. A mission is closed by citing entries of its own." } }
            (history::days(visit, &evidence))
        }
        @if older.is_some() || before.is_some() {
            p.notice { "What follows covers " (count(entries.len(), "entry", "entries")) " of a longer mission. "
                @if let Some(older) = older { a href=(visit.params.with("before", older)) { "See the ones before" } } }
        }
        section { h2 { "Files touched" } (files(&entries)) }
        section { h2 { "Commands and calls" }
            @if commands.is_empty() { p.muted { "None." } }
            (history::days(visit, &commands))
        }
    };
    Ok(visit.frame("/missions", &format!("Mission {id}"), content))
}

/// What allowed actions named, with the changed files first.
fn files(entries: &[Entry]) -> Markup {
    let mut touched = BTreeMap::<_, (EntryId, BTreeSet<_>)>::new();
    let ran = entries.iter().filter(|it| {
        it.leaf.decision() == Some(Decision::Allow)
            || it.leaf.op() == Some(Op::Redeem) && !it.leaf.is_denial()
    });
    for entry in ran {
        for (access, file) in
            entry.action().iter().flat_map(|it| &it.effects).filter_map(Effect::as_file)
        {
            let kinds =
                &mut touched.entry(file.path.as_str()).or_insert((entry.id(), BTreeSet::new())).1;
            kinds.insert(format!("{access:?}").to_lowercase());
        }
    }
    let mut touched: Vec<_> = touched.into_iter().collect();
    touched.sort_by_key(|(_, (_, kinds))| kinds.iter().all(|kind| kind == "read"));
    let workspaces: BTreeSet<_> =
        entries.iter().filter_map(|it| it.action()?.workspace.as_ref()).collect();
    let inside = workspaces
        .first()
        .filter(|_| workspaces.len() == 1)
        .map(|workspace| format!("{workspace}/"));
    html! {
        @if let Some(folder) = inside.as_ref().filter(|_| !touched.is_empty()) { p.muted.before { "From " code { (text(folder)) } } }
        @if touched.is_empty() { p.muted { "No allowed action named a file." } } @else { ol.list.tight {
            @for (path, (entry, kinds)) in touched.iter().take(READ) { li { a href={"/entry/" (entry)} {
                code { (text(inside.as_ref().and_then(|it| path.strip_prefix(it)).unwrap_or(path))) }
                span.chips { @for kind in kinds { (chip((kind, if kind == "read" { Tone::Plain } else { Tone::Wait }))) } }
            } } }
        } }
        @if touched.len() > READ { p.muted { "And " (count(touched.len() - READ, "more file", "more files")) "." } }
    }
}

fn stage(mission: &MissionView) -> Markup {
    let tone = match mission.stage {
        MissionStage::Closed => Tone::Good,
        MissionStage::Failed => Tone::Bad,
        MissionStage::Started => Tone::Wait,
        MissionStage::Created | MissionStage::Cancelled => Tone::Plain,
    };
    chip((mission.stage, tone))
}
