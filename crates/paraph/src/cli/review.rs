//! `policy test` and `policy suggest`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use paraph::describe::{clause, list};
use paraph::{Name, Policy, PolicyView, Printable, Query, Time};
use paraph_gate::review::{self, Change, Replay, Suggestion};
use serde_json::json;

use super::session::Session;
use super::{Exit, output, policy};

pub fn test(session: &Session, scope: &Name, file: &Path, since: Option<Time>) -> Exit {
    let candidate = policy::read(file)?;
    let Replay { actions, changes } =
        review::replay(&session.client(&Name::OWNER)?, scope, &candidate, since)?;
    if session.format.json {
        let view = |change: &Change| {
            let Change { entry, was, now, effect, rule } = change;
            json!({"entry": entry, "was": was, "now": now, "effect": effect, "rule": rule})
        };
        output::json(
            &json!({"actions": actions, "changes": changes.iter().map(view).collect::<Vec<_>>()}),
        )?;
        return Ok(0);
    }
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for Change { entry, was, now, effect, rule } in &changes {
        alike.entry((now, was, rule, effect)).or_default().push(entry);
    }
    let rows = alike.iter().rev().map(|((now, was, rule, effect), entries)| {
        let times = if entries.len() > 1 {
            format!(" and {} more", entries.len() - 1)
        } else {
            String::new()
        };
        [
            format!("{}{times}", list(entries.last())),
            was.to_string(),
            now.to_string(),
            rule.to_string(),
            effect.to_string(),
        ]
    });
    if !changes.is_empty() {
        output::table(["ENTRY", "WAS", "NOW", "BY", "EFFECT"], rows)?;
    }
    say!(
        "{} of {actions} past actions would be decided differently. Nothing was applied.",
        changes.len()
    )?;
    Ok(0)
}

pub fn suggest(session: &Session, scope: &Name, since: Option<Time>) -> Exit {
    let client = session.client(&Name::OWNER)?;
    let PolicyView { policy, .. } = client.query(Query::Policy { scope: scope.clone() })?;
    let policy = Arc::new(Policy::parse(policy)?);
    let suggestions = review::suggest(&client, scope, &policy, since)?;
    let view = |it: &Suggestion| json!({"pattern": it.pattern, "except_in": it.except_in, "holds": it.holds});
    let value = json!({"suggestions": suggestions.iter().map(view).collect::<Vec<_>>()});
    session.format.done(&value, toml(&suggestions, &policy)?)
}

/// Text that can be added to the end of the policy as it is.
fn toml(suggestions: &[Suggestion], policy: &Policy) -> anyhow::Result<String> {
    let mut text = String::new();
    for group in suggestions.chunk_by(|one, other| one.except_in == other.except_in) {
        let number = group.first().and_then(|it| it.except_in);
        match number {
            None => writeln!(text, "\n[[rule]]\nwhy = \"Approved before\"\nallow = [")?,
            Some(number) => {
                let why = policy.rules().get(number - 1).and_then(|rule| rule.why.as_ref());
                let why = why.map(|why| format!(" ({})", Printable(why))).unwrap_or_default();
                writeln!(
                    text,
                    "\n# No allow outranks rule {number}{why}. To stop it holding these, add them to its `except`:"
                )?;
            }
        }
        for Suggestion { pattern, holds, .. } in group {
            // A JSON string is a TOML string too, and this form of it is safe to print.
            let mut quoted = vec![];
            output::write_json(&mut quoted, &serde_json::to_string(pattern)?)?;
            let (quoted, mark) =
                (String::from_utf8_lossy(&quoted), if number.is_some() { "# " } else { "" });
            let newest = clause(", last as entry ", holds.last());
            writeln!(text, "{mark}  {},  # approved {}×{newest}", quoted.trim_end(), holds.len())?;
        }
        text += if number.is_none() { "]\n" } else { "" };
    }
    Ok(match text.is_empty() {
        true => {
            "# Nothing to suggest: no approved action would still be held by a rule or the default."
                .into()
        }
        false => text.trim_end().into(),
    })
}
