//! `delegate`, `delegations` and `revoke`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use paraph::describe::{self, clause};
use paraph::{
    Body, Client, DelegationView, Digest, Duration, Home, Identity, Kind, Limit, Name, Printable,
    Query, Revoke, Terms, Time, Under, WaiverText,
};
use serde_json::json;

use super::identities::with_key_saved;
use super::session::{Session, UnderArgs, delegation_id, read_offer};
use super::{Exit, Usage, budget, output, policy, times};

/// Give an identity part of your authority
///
/// It can only narrow: whatever the new holder asks is checked against this delegation and every
/// link above it. It becomes the holder's newest, which its requests rest on by default.
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph delegate --to builder --policy build.toml --budget usd=50/day --ttl 8h --depth 1
  paraph delegate --as builder --to tester --fresh --budget energy=500
  paraph delegate --to ci --offline > ci.delegation")]
pub struct DelegateArgs {
    /// Who gets it
    #[arg(long, value_name = "NAME")]
    to: Name,
    /// Make NAME a new agent with a fresh key in this home; this takes no step by the owner
    #[arg(long)]
    fresh: bool,
    /// A narrower policy [default: all that you may do]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// A limit: UNIT=N in all, UNIT=N/day, or UNIT=N+REFILL/second
    #[arg(long, value_name = "LIMIT")]
    budget: Vec<Limit>,
    /// How long it lasts [default: as long as your own]
    #[arg(long, value_name = "DURATION", value_parser = times::lifetime)]
    ttl: Option<Duration>,
    /// When it starts, such as 2027-01-31T09:00Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = times::instant)]
    from: Option<Time>,
    /// How many more times it may be passed on
    #[arg(long, value_name = "N", default_value_t = 0)]
    depth: usize,
    /// Only sign it, and print it; it is logged when its holder first presents it
    #[arg(long)]
    offline: bool,
    #[command(flatten)]
    under: UnderArgs,
    #[command(flatten)]
    session: Session,
}

/// List delegations and waivers
#[derive(Args)]
#[command(after_help = "Example:\n  paraph delegations --to agent --all")]
pub struct ListArgs {
    /// Only those given to this identity
    #[arg(long, value_name = "NAME")]
    to: Option<Name>,
    /// Also those that have ended
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    session: Session,
}

/// End a delegation and all below it, or a waiver
#[derive(Args)]
#[command(after_help = "Examples:\n  paraph revoke 3f9a1c0b77de\n  paraph revoke ci.delegation")]
pub struct RevokeArgs {
    /// A delegation's id, its entry or the file that it was signed into; or a waiver's entry
    id: String,
    /// For an invite: let no more replicas join, and leave those that have
    #[arg(long)]
    keep_replicas: bool,
    #[command(flatten)]
    session: Session,
}

pub fn delegate(args: DelegateArgs) -> Exit {
    let policy = args.policy.as_deref().map(policy::read).transpose()?;
    let client = Identity::from(args.session.client(&Name::OWNER)?);
    let parent = if args.offline {
        offline_parent(&client, &args.under)?
    } else {
        client.under(args.under.resolve(&client)?).footing()?
    };
    if !args.offline {
        budget::note_uncharged(&client, parent.clone(), policy.as_deref(), &args.budget);
    }
    let terms =
        Terms { policy, budget: args.budget, from: args.from, ttl: args.ttl, depth: args.depth };
    let mut delegate = terms.to(args.to.clone(), &client, parent);

    let (origin, path) = (client.credential().origin(), Home::locate()?.key(&args.to));
    let fresh = args.fresh.then(|| client.fresh_key(&mut delegate)).transpose();
    let fresh = fresh.map_err(|invalid| Usage(invalid.to_string()))?;
    let to = delegate.to.clone();
    let (id, entry) = match (args.offline, fresh) {
        (false, None) => client.delegate(delegate).map(|(id, entry)| (id, Some(entry)))?,
        (false, Some(fresh)) => with_key_saved(&fresh, &path, || client.delegate(delegate))
            .map(|(id, entry)| (id, Some(entry)))?,
        (true, None) => {
            let offer = client.offer(delegate)?;
            note!(
                "signed delegation {}; {to} presents it with --delegation FILE",
                offer.id(origin)
            );
            output::json(&offer)?;
            return Ok(0);
        }
        (true, Some(mut fresh)) => {
            let offer = client.offer(delegate)?;
            let id = offer.id(origin);
            fresh.offers = [client.credential().offers.as_slice(), &[offer]].concat();
            with_key_saved(&fresh, &path, || Ok((id, None)))?
        }
    };
    let key = args.fresh.then(|| path.display().to_string());
    let words = format!(
        "Delegated to {to}{}.\nid: {id}{}",
        clause(" in entry ", entry),
        clause("\nkey: ", key.as_ref().map(Printable))
    );
    args.session.format.done(&json!({"id": id, "entry": entry, "to": to, "key_file": key}), words)
}

fn offline_parent(client: &Client, args: &UnderArgs) -> Result<Under> {
    let credential = client.credential();
    let delegation =
        match args.delegation.as_deref() {
            Some(text) => Some(whole_id(client, text)?.ok_or_else(|| {
                Usage("offline, --delegation takes a whole id or a file".to_owned())
            })?),
            None => credential.offers.last().map(|offer| offer.id(credential.origin())),
        };
    if delegation.is_none() && matches!(credential.kind, Kind::Agent | Kind::Hub) {
        return Err(Usage(
            "offline, name your own delegation with --delegation ID; `paraph delegations` lists it"
                .to_owned(),
        )
        .into());
    }
    Ok(Under { scope: args.scope.clone(), delegation, mission: args.mission })
}

/// An id that takes no kernel to work out.
fn whole_id(client: &Client, text: &str) -> Result<Option<Digest>> {
    if Path::new(text).is_file() {
        return Ok(Some(read_offer(Path::new(text))?.id(client.credential().origin())));
    }
    Ok(text.parse().ok())
}

pub fn list(args: ListArgs) -> Exit {
    let (client, format) = (args.session.client(&Name::OWNER)?, args.session.format);
    let mut delegations: Vec<DelegationView> =
        client.query(Query::Delegations { holder: args.to.clone(), prefix: None })?;
    delegations.retain(|link| args.all || link.fault.is_none());
    format.list(&delegations, ["ID", "ENTRY", "FROM", "TO", "SCOPE", "TERMS"], |link| {
        let terms = [
            clause("ended: ", &link.fault),
            clause("", link.replicas.map(describe::invite)),
            clause("under entry ", link.parent),
            clause("own ", link.has_policy.then_some("policy")),
            describe::list(&link.budget),
            clause("mission ", link.mission),
            clause("until ", link.until),
            clause("depth ", Some(link.depth).filter(|depth| *depth > 0)),
        ];
        let terms = describe::list(terms.iter().filter(|term| !term.is_empty()));
        [
            link.id.short(),
            link.entry.to_string(),
            link.issuer.to_string(),
            link.holder.to_string(),
            link.scope.to_string(),
            terms,
        ]
    })?;
    let waivers: Vec<WaiverText> = client.query(Query::Waivers {})?;
    if waivers.is_empty() || args.to.is_some() {
        return Ok(0);
    }
    if !format.json {
        say!("")?;
    }
    let row = |waiver: &WaiverText| {
        [
            waiver.entry.to_string(),
            waiver.by.to_string(),
            waiver.until.to_string(),
            Printable(&waiver.pattern).to_string(),
        ]
    };
    format.list(&waivers, ["WAIVER", "BY", "UNTIL", "PATTERN"], row)
}

pub fn revoke(args: RevokeArgs) -> Exit {
    let client = args.session.client(&Name::OWNER)?;
    // An id is shown as 12 digits, and no log has that many entries.
    let target =
        match (args.id.parse().ok().filter(|_| args.id.len() < 12), whole_id(&client, &args.id)?) {
            (Some(entry), _) => Revoke::Entry(entry),
            (None, Some(id)) => Revoke::Id(id),
            (None, None) => Revoke::Id(delegation_id(&client, &args.id)?),
        };
    let target = match target {
        Revoke::Entry(entry) if args.keep_replicas => Revoke::Uses(entry),
        Revoke::Id(id) if args.keep_replicas => {
            let named = Query::Delegations { holder: None, prefix: Some(id.to_string()) };
            let found: Vec<DelegationView> = client.query(named)?;
            Revoke::Uses(found.first().context("the log has no such invite")?.entry)
        }
        whole => whole,
    };
    let entry = client.carry_out(&Body::Revoke(target))?;
    let is_logged = client.entry(entry)?.leaf.scope.is_some();
    let words = if args.keep_replicas {
        "No more replicas can join"
    } else if is_logged {
        "Revoked, with all that rests on it"
    } else {
        "That delegation has not been presented. If it is yours to revoke, it now never can be"
    };
    args.session
        .format
        .done(&json!({"entry": entry, "logged": is_logged}), format!("{words} (entry {entry})."))
}
