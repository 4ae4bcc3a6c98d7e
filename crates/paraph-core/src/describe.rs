//! Entries in plain words. All that leaves here is safe to print; none of it is ever hashed.

use std::fmt::Display;

use crate::{
    Action, Body, Cost, Delegate, Entry, EntryId, Event, Need, Outcome, Printable, Replicas, Revoke,
};

/// Characters of an effect that a reason quotes. Whoever approves is shown all of it.
const QUOTED: usize = 200;

/// Why the kernel decided as it did.
pub fn reason(event: &Event, action: Option<&Action>) -> String {
    let effect = |place: usize| {
        action
            .and_then(|action| action.effects.get(place))
            .map_or("it".to_owned(), |effect| format!("`{}`", clip(effect, QUOTED)))
    };
    match event {
        Event::Done | Event::Record { .. } => "done".to_owned(),
        Event::Deny(denial) => match denial.effect() {
            Some(place) => format!("{} is {denial}", effect(place)),
            None => denial.to_string(),
        },
        Event::Allow(allowed) => match (&allowed.rule, allowed.waivers.as_slice()) {
            (Some(rule), []) => format!("allowed by {rule}"),
            (_, waivers) => format!("allowed under the waiver in entry {}", list(waivers)),
        },
        Event::Hold(held) => {
            let mut last = None;
            let cause = |need: &Need| {
                let lead = if last.replace(need.effect) == Some(need.effect) {
                    "also".to_owned()
                } else {
                    format!("{} is held", effect(need.effect))
                };
                match (&need.rule, need.waivable) {
                    (Some(rule), Some(_)) => format!("{lead} by {rule}"),
                    (Some(rule), None) => format!("{lead} since it might match {rule}"),
                    (None, _) => format!("{lead} since what it does cannot be worked out"),
                }
            };
            held.needs.iter().map(cause).collect::<Vec<_>>().join("; ")
        }
        Event::Observe { would, .. } => {
            format!("only observed, and not enforced: {}", reason(would, action))
        }
        Event::Approve { released: true } => "approved".to_owned(),
        Event::Approve { released: false } => {
            "approved, and waiting for other approvers".to_owned()
        }
        Event::Reject { .. } => "rejected".to_owned(),
        Event::Expire { withdrawn: Some(cause), .. } => format!("withdrawn: {cause}"),
        Event::Expire { withdrawn: None, .. } => {
            "expired before it was approved and redeemed".to_owned()
        }
        Event::Redeem { .. } => "it was granted, and the grant is now spent".to_owned(),
        Event::Denials { .. } => "past the scope's limit of denials a minute".to_owned(),
    }
}

impl Entry {
    pub fn reason(&self) -> String {
        reason(&self.leaf.event, self.action())
    }

    /// What was asked for, or what the kernel did, on one line and in full.
    pub fn summary(&self) -> String {
        let about = list(self.leaf.about);
        let grade = self.leaf.request.as_ref().and_then(crate::Header::grade);
        let signed = grade.map(|grade| format!(" (signed with {})", grade.in_words()));
        let text = match (&self.body, &self.leaf.event) {
            (Some(body), _) => request(body) + signed.as_deref().unwrap_or_default(),
            (None, Event::Denials { identity, count }) => {
                format!("{count} more denials of {identity}")
            }
            (None, Event::Expire { .. }) => format!("entry {about} {}", self.reason()),
            (None, _) => "an action whose body is erased".to_owned(),
        };
        Printable(text).to_string()
    }
}

fn request(body: &Body) -> String {
    let noted =
        |note: &Option<String>| note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
    match body {
        Body::Genesis(genesis) => match &genesis.previous {
            Some(old) => format!(
                "start the log, taking over from {} after its first {} entries",
                old.origin, old.size
            ),
            None => "start the log".to_owned(),
        },
        Body::Erase(erase) => {
            let run = |(first, last): &(EntryId, EntryId)| {
                if first == last { first.to_string() } else { format!("{first}-{last}") }
            };
            format!("erase the actions in entries {}", list(erase.entries.iter().map(run)))
        }
        Body::Enrol(enrol) => format!("add the {} {}", enrol.kind, enrol.name),
        Body::Invite(invite) => {
            format!("invite the {} {}, for {}", invite.kind, invite.name, invite.ttl)
        }
        Body::Join(_) => "join with a key of its own".to_owned(),
        Body::Rotate(rotate) if rotate.compromised => "replace a compromised key".to_owned(),
        Body::Rotate(_) => "replace its key".to_owned(),
        Body::AddPasskey(add) => format!("add the passkey \"{}\", for {}", add.label, add.site),
        Body::Freeze(named) | Body::Unfreeze(named) | Body::Retire(named) => {
            format!("{} {}", body.op(), named.name)
        }
        Body::AddScope(add) => format!(
            "add scope {} under {}, owned by {}{}",
            add.name,
            add.parent,
            add.owner,
            clause(", budget ", &add.budget)
        ),
        Body::SetScope(set) => format!(
            "set scope {}{}{}{}",
            set.name,
            clause(", budget ", &set.budget),
            clause(", no limit on ", &set.unlimited),
            clause(", denials a minute ", set.denials_a_minute),
        ),
        Body::ApplyPolicy(apply) => format!(
            "apply a policy of {} rules to scope {}",
            apply.policy.rules().len(),
            apply.scope
        ),
        Body::Delegate(delegate) => delegation(delegate),
        Body::Revoke(Revoke::Id(id)) => format!("revoke delegation {}", id.short()),
        Body::Revoke(Revoke::Entry(entry)) => format!("revoke entry {entry}"),
        Body::Revoke(Revoke::Uses(entry)) => format!("close the invite in entry {entry}"),
        Body::CreateMission(create) => {
            format!("{} a mission: {}", if create.start { "start" } else { "create" }, create.goal)
        }
        Body::MoveMission(step) => format!(
            "mark mission {} {}{}{}",
            step.mission,
            step.to,
            clause(", on the evidence of ", &step.evidence),
            noted(&step.note)
        ),
        Body::Record(record) => format!(
            "{}{}{}: {}",
            record.kind,
            clause(" from ", &record.source),
            clause(" from entry ", record.from),
            record.text
        ),
        Body::Act(act) if act.observe => format!("observed only: {}", list(&act.action.effects)),
        Body::Act(act) => list(&act.action.effects),
        Body::Approve(approve) => {
            let waived = approve
                .waive
                .as_ref()
                .map(|waive| format!("`{}` for {}", waive.pattern, waive.ttl));
            format!(
                "approve hold {}{}{}",
                approve.hold,
                clause(" and waive ", waived),
                noted(&approve.note)
            )
        }
        Body::Reject(reject) => format!("reject hold {}{}", reject.hold, noted(&reject.note)),
        Body::Redeem(crate::Redeem { grant, refusal: Some(why), .. }) => {
            format!("refuse the grant of entry {grant}: {}", Printable(why))
        }
        Body::Redeem(redeem) => format!("redeem the grant of entry {}", redeem.grant),
        Body::Report(report) => {
            format!("outcome of entry {}: {}", report.entry, outcome(&report.outcome))
        }
        Body::Query(_) => "query".to_owned(),
    }
}

/// Its terms.
pub fn delegation(delegate: &Delegate) -> String {
    [
        format!("delegate to {}", delegate.to),
        clause(", as ", delegate.replicas.map(invite)),
        clause(", in scope ", &delegate.scope),
        clause(
            ", with its own policy of ",
            delegate.policy.as_ref().map(|policy| format!("{} rules", policy.rules().len())),
        ),
        clause(", budget ", &delegate.budget),
        clause(", for mission ", delegate.mission),
        clause(", from ", delegate.from),
        clause(", until ", delegate.until),
        clause(", depth ", Some(delegate.depth).filter(|depth| *depth > 0)),
    ]
    .concat()
}

pub fn invite(Replicas { uses, until }: Replicas) -> String {
    format!("an invite for {uses} more replicas until {until}")
}

/// As in "failed, exit status 2".
pub fn outcome(outcome: &Outcome) -> String {
    format!(
        "{}{}{}",
        outcome.stage(),
        clause(", exit status ", outcome.exit),
        clause(": ", outcome.error.as_ref().map(Printable))
    )
}

/// As in "25 energy, 9.99 usd".
pub fn cost(cost: &Cost) -> String {
    list(cost.iter().map(|(unit, amount)| format!("{amount} {unit}")))
}

/// As in "owner" or "2 of owner, finance, legal".
pub fn approvers(need: &Need) -> String {
    let with = clause(", with ", need.passkey.map(crate::Grade::in_words));
    match need.approvers.as_slice() {
        [only] => format!("{only}{with}"),
        all => format!("{} of {}{with}", need.quorum, list(all)),
    }
}

pub fn list(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// `lead` and the items, or nothing if there are none.
pub fn clause(lead: &str, items: impl IntoIterator<Item: Display>) -> String {
    Some(list(items))
        .filter(|items| !items.is_empty())
        .map(|items| format!("{lead}{items}"))
        .unwrap_or_default()
}

/// Printable, and cut to about `most` characters.
pub fn clip(text: impl Display, most: usize) -> String {
    let text = text.to_string();
    let mut chars = text.chars();
    let head: String = chars.by_ref().take(most).collect();
    format!("{}{}", Printable(head), if chars.next().is_some() { "…" } else { "" })
}
