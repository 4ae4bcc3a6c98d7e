//! `policy`: showing and applying a scope's rules.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use paraph::{
    ApplyPolicy, Body, Client, IdentityView, Kind, Name, Policy, PolicyView, Printable, Query,
    Time, limits,
};
use serde_json::json;

use super::session::Session;
use super::{Exit, input, output, review, times};

/// Show, test and apply policies
#[derive(Args)]
#[command(
    after_help = "Example:\n  paraph policy show > policy.toml && $EDITOR policy.toml && paraph policy apply policy.toml"
)]
pub struct PolicyArgs {
    #[command(subcommand)]
    command: PolicyCommand,
    /// The scope whose policy it is
    #[arg(long, global = true, value_name = "NAME", default_value = "default")]
    scope: Name,
    #[command(flatten)]
    session: Session,
}

#[derive(Subcommand)]
enum PolicyCommand {
    /// Print the policy in force, as it was written
    Show,
    /// Sign a policy file into force; if it has a mistake, the old policy stays
    Apply {
        /// A TOML file, or - for stdin
        file: PathBuf,
    },
    /// Judge past actions by a policy file, and list what would change; nothing is applied
    Test {
        /// A TOML file, or - for stdin
        file: PathBuf,
        /// Only actions from this time: 7d (ago) or 2027-01-31
        #[arg(long, value_name = "TIME", value_parser = times::moment)]
        since: Option<Time>,
    },
    /// Propose narrow rules for what has been approved, to add to the policy
    Suggest {
        /// Only holds from this time: 7d (ago) or 2027-01-31
        #[arg(long, value_name = "TIME", value_parser = times::moment)]
        since: Option<Time>,
    },
}

pub fn run(PolicyArgs { command, scope, session }: PolicyArgs) -> Exit {
    match command {
        PolicyCommand::Test { file, since } => review::test(&session, &scope, &file, since),
        PolicyCommand::Suggest { since } => review::suggest(&session, &scope, since),
        PolicyCommand::Show => {
            let PolicyView { entry, policy } =
                session.client(&Name::OWNER)?.query(Query::Policy { scope: scope.clone() })?;
            let words = output::printable_lines(&policy.source);
            session.format.done(&json!({"scope": scope, "entry": entry, "source": policy.source, "places": policy.places}), words)
        }
        PolicyCommand::Apply { file } => {
            let (policy, client) = (read(&file)?, session.client(&Name::OWNER)?);
            let entry = client.carry_out(&Body::ApplyPolicy(ApplyPolicy {
                scope: scope.clone(),
                policy: policy.clone(),
            }))?;
            note_absent_approvers(&client, &policy)?;
            let rules = policy.rules().len();
            let counted = output::count(rules, "rule", "rules");
            if rules == 0 {
                note!("this policy has no rules, so it allows nothing");
            }
            session.format.done(
                &json!({"scope": scope, "entry": entry, "rules": rules}),
                format!("Scope {scope} now has this policy of {counted} (entry {entry})."),
            )
        }
    }
}

/// Reads a policy file, or points at what is wrong with it.
pub fn read(path: &Path) -> Result<Arc<Policy>> {
    let source = input::text(path, limits::POLICY_BYTES)?;
    paraph::read_policy(&source).map_err(|error| {
        let snippet =
            Snippet::source(&source).annotation(AnnotationKind::Primary.span(error.span.clone()));
        let excerpt = Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)]);
        anyhow!(
            "{}:{}:{}: {}\n{}\nNothing was changed.",
            input::name(path),
            error.line,
            error.column,
            Printable(&error.message),
            output::printable_lines(&excerpt)
        )
    })
}

/// They may be added later, so this is no error: until then, what they must approve stays held.
fn note_absent_approvers(client: &Client, policy: &Policy) -> Result<()> {
    let mut absent: std::collections::BTreeSet<_> = policy.approvers().collect();
    if !absent.is_empty() {
        let identities: Vec<IdentityView> = client.query(Query::Identities {})?;
        for able in identities.iter().filter(|id| matches!(id.kind, Kind::Human | Kind::Service)) {
            absent.remove(&able.name);
        }
    }
    for name in absent {
        note!(
            "the approver {name} is not a human or service of this log, so it cannot approve yet"
        );
    }
    Ok(())
}
