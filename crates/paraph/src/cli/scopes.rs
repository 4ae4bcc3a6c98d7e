//! `scope`: authority boundaries and their budgets.

use clap::{ArgGroup, Args, Subcommand};
use paraph::describe::{clause, list};
use paraph::{AddScope, Body, Limit, Name, Query, ScopeView, SetScope, Under};
use serde_json::json;

use super::session::Session;
use super::{Exit, budget};

/// Add and list scopes, and set their budgets
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph scope add billing --budget usd=500/day
  paraph scope set default --budget energy=2000000+200/second")]
pub struct ScopeArgs {
    #[command(subcommand)]
    command: ScopeCommand,
    #[command(flatten)]
    session: Session,
}

#[derive(Subcommand)]
enum ScopeCommand {
    /// Add a scope; its parents' policies and budgets bound it
    Add {
        /// The new scope's name
        name: Name,
        /// The scope that it is nested in
        #[arg(long, value_name = "NAME", default_value = "default")]
        parent: Name,
        /// A human or service that applies its policy and delegates in it [default: you]
        #[arg(long, value_name = "NAME")]
        owner: Option<Name>,
        /// A limit: UNIT=N in all, UNIT=N/day, or UNIT=N+REFILL/second
        #[arg(long, value_name = "LIMIT")]
        budget: Vec<Limit>,
    },
    /// List the scopes that you own or act in
    List,
    /// Change a scope's limits; units that you do not name keep theirs
    #[command(group = ArgGroup::new("change").required(true).multiple(true))]
    Set {
        /// The scope
        name: Name,
        /// A limit: UNIT=N in all, UNIT=N/day, or UNIT=N+REFILL/second
        #[arg(long, value_name = "LIMIT", group = "change")]
        budget: Vec<Limit>,
        /// Remove this unit's limits
        #[arg(long, value_name = "UNIT", group = "change")]
        unlimited: Vec<Name>,
        /// How many denials a minute of one identity get an entry each
        #[arg(long, value_name = "N", group = "change", value_parser = clap::value_parser!(u32).range(1..))]
        denials_a_minute: Option<u32>,
    },
}

pub fn run(ScopeArgs { command, session }: ScopeArgs) -> Exit {
    let client = session.client(&Name::OWNER)?;
    let (name, body, what) = match command {
        ScopeCommand::List => {
            let scopes: Vec<ScopeView> = client.query(Query::Scopes {})?;
            let row = |scope: &ScopeView| {
                [
                    scope.name.to_string(),
                    list(&scope.parent),
                    scope.owner.to_string(),
                    clause("entry ", scope.policy),
                    list(&scope.budget),
                ]
            };
            return session.format.list(
                &scopes,
                ["NAME", "PARENT", "OWNER", "POLICY", "BUDGET"],
                row,
            );
        }
        ScopeCommand::Add { name, parent, owner, budget } => {
            let owner = owner.unwrap_or_else(|| client.credential().identity.clone());
            (name.clone(), Body::AddScope(AddScope { name, parent, owner, budget }), "added")
        }
        ScopeCommand::Set { name, budget, unlimited, denials_a_minute } => (
            name.clone(),
            Body::SetScope(SetScope { name, budget, unlimited, denials_a_minute }),
            "changed",
        ),
    };
    let entry = client.carry_out(&body)?;
    if let Body::AddScope(AddScope { budget, .. }) | Body::SetScope(SetScope { budget, .. }) = &body
    {
        let under = Under { scope: Some(name.clone()), ..Under::default() };
        budget::note_uncharged(&client, under, None, budget);
    }
    session.format.done(
        &json!({"name": name, "entry": entry}),
        format!("Scope {name} is {what} (entry {entry})."),
    )
}
