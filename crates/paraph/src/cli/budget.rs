//! `budget`, and what the commands that set limits say of them.

use std::collections::BTreeSet;

use clap::Args;
use paraph::describe::{clause, list};
use paraph::{Amount, BudgetView, Client, Json, Limit, Name, Policy, Query, Under};

use super::session::{Session, UnderArgs};
use super::{Exit, output};

/// Show what is available, reserved and spent under your own delegation or scope
#[derive(Args)]
#[command(after_help = "Examples:\n  paraph budget\n  paraph budget --as agent --json")]
pub struct BudgetArgs {
    #[command(flatten)]
    under: UnderArgs,
    #[command(flatten)]
    session: Session,
}

pub fn show(args: BudgetArgs) -> Exit {
    let client = args.session.client(&Name::OWNER)?;
    let view: BudgetView = client.query(Query::Budget(args.under.resolve(&client)?))?;
    if args.session.format.json {
        let number = |amount: Option<Amount>| amount.map_or(Json::Null, output::number);
        let units = view.units.iter().map(|(unit, balance)| {
            let limits = balance.limits.iter().map(|limit| Json::String(limit.to_string()));
            let members = [
                ("available", number(balance.available)),
                ("reserved", output::number(balance.reserved)),
                ("spent", output::number(balance.spent)),
                ("spendable", number(balance.spendable)),
                ("limits", Json::Array(limits.collect())),
            ];
            (unit.as_str(), Json::object(members))
        });
        output::json(&Json::object(units))?;
        return Ok(0);
    }
    match view.delegation {
        Some((id, entry)) => {
            say!("Under delegation {} (entry {entry}), in scope {}:", id.short(), view.scope)
        }
        None => say!("Scope {}:", view.scope),
    }?;
    let rows = view.units.iter().map(|(unit, balance)| {
        let amount = |amount: Option<Amount>| {
            amount.map_or("no limit".to_owned(), |amount| amount.to_string())
        };
        let mut available = amount(balance.available);
        if balance.spendable != balance.available {
            available += &format!(" (the chain allows {})", amount(balance.spendable));
        }
        [
            unit.to_string(),
            available,
            balance.reserved.to_string(),
            balance.spent.to_string(),
            list(&balance.limits),
        ]
    });
    output::table(["UNIT", "AVAILABLE", "RESERVED", "SPENT", "OWN LIMITS"], rows)?;
    Ok(0)
}

/// A limit binds only what a policy charges. That policy may come later, or the unit be mistyped.
pub fn note_uncharged(client: &Client, under: Under, own: Option<&Policy>, limits: &[Limit]) {
    let mut units: BTreeSet<_> = limits.iter().map(|limit| &limit.unit).collect();
    units.remove(&Name::ENERGY);
    // Whoever may not read those rules has set the limit all the same.
    let Some(Ok(rules)) = (!units.is_empty()).then(|| client.rules(under)) else { return };
    let policies = rules.bounds.iter().map(|bound| &*bound.policy).chain(own);
    let charged: BTreeSet<_> = policies.flat_map(Policy::charged_units).collect();
    let uncharged = list(units.difference(&charged));
    if !uncharged.is_empty() {
        note!(
            "no policy here has a [[charge]] in {uncharged}, so such a limit binds nothing yet; \
             actions cost energy{}",
            clause(", ", &charged)
        );
    }
}
