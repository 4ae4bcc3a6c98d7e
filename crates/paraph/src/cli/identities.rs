//! `id`: identities and their keys.

use std::fs;
use std::path::Path;

use anyhow::Result;
use clap::{Args, Subcommand};
use paraph::{
    Body, ClientError, Credential, EntryId, Home, IdentityView, Kind, Name, Named, Passphrase,
    Printable, Query, SecretKey,
};
use serde_json::json;

use super::input::Confirmation;
use super::session::Session;
use super::{Exit, invites};

/// Add, list, rotate, freeze and retire identities
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph id add builder --kind agent
  paraph id invite ci --kind agent --ttl 1h
  paraph id invite worker --uses 20 --policy worker.toml --budget usd=50/day
  paraph id join INVITE --url https://a.example:7341,https://b.example:7341")]
pub struct IdArgs {
    #[command(subcommand)]
    command: IdCommand,
    #[command(flatten)]
    session: Session,
}

#[derive(Subcommand)]
enum IdCommand {
    /// Add an identity with a new key in this home; it has no authority until it is delegated some
    Add {
        /// Up to 64 of a-z, 0-9, `.`, `_` and `-`
        name: Name,
        /// human, agent, hub or service
        #[arg(long)]
        kind: Kind,
    },
    /// List identities
    List,
    /// Replace an identity's key, which ends its offline delegations that no one has presented
    Rotate {
        /// An identity whose key is in this home
        name: Name,
        /// Ask for a new passphrase, though the old key has one
        #[arg(long)]
        new_passphrase: bool,
        /// Also void every delegation, waiver and unspent approval that it has given
        #[arg(long)]
        compromised: bool,
    },
    /// Stop an identity, and all that rests on it, until it is unfrozen
    Freeze(Which),
    /// Lift a freeze
    Unfreeze(Which),
    /// Stop an identity, and all that rests on it, for good
    Retire {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Print an invite, with which someone elsewhere enrols a key of their own
    ///
    /// It is good once, and gives no authority. With --uses, it enrols replicas of an agent, which
    /// share one delegation and its budget.
    Invite(invites::InviteArgs),
    /// Use an invite: make a key in this home, and enrol it
    Join {
        /// What `id invite` printed, or - to read it from stdin
        invite: String,
    },
}

#[derive(Args)]
struct Which {
    /// The identity, as `paraph id list` shows it
    name: Name,
}

pub fn run(IdArgs { command, session }: IdArgs) -> Exit {
    let (home, owner) = (Home::locate()?, || session.client(&Name::OWNER));
    let (name, entry, what) = match command {
        IdCommand::List => {
            let identities: Vec<IdentityView> = owner()?.query(Query::Identities {})?;
            let row = |id: &IdentityView| {
                [
                    id.name.to_string(),
                    id.kind.to_string(),
                    id.status.to_string(),
                    id.key.to_string(),
                ]
            };
            return session.format.list(&identities, ["NAME", "KIND", "STATUS", "KEY"], row);
        }
        IdCommand::Invite(args) => return invites::invite(&session, args),
        IdCommand::Add { name, kind } => {
            let owner = owner()?;
            let new = owner.credential().peer(
                name.clone(),
                kind,
                SecretKey::random(),
                passphrase(&name, kind)?.as_ref(),
            )?;
            let entry = with_key_saved(&new, &home.key(&name), || {
                owner.carry_out(&Body::Enrol(new.enrolment()?))
            })?;
            (name, entry, "is added, with no authority yet")
        }
        IdCommand::Join { invite } => {
            let (file, name, entry) = invites::join(&session, &home, &invite)?;
            let what =
                if file == name { "has joined, with no authority yet" } else { "has joined" };
            (name, entry, what)
        }
        IdCommand::Rotate { name, new_passphrase, compromised } => {
            let entry = rotate(&session, &home, &name, new_passphrase, compromised)?;
            (name, entry, "has a new key")
        }
        IdCommand::Freeze(Which { name }) => {
            (name.clone(), owner()?.carry_out(&Body::Freeze(Named { name }))?, "is frozen")
        }
        IdCommand::Unfreeze(Which { name }) => {
            (name.clone(), owner()?.carry_out(&Body::Unfreeze(Named { name }))?, "is active again")
        }
        IdCommand::Retire { which: Which { name }, confirmation } => {
            let owner = owner()?;
            let question = format!("Stop {name}, and all that rests on it, for good?");
            confirmation.ask(&question, "changed")?;
            (name.clone(), owner.carry_out(&Body::Retire(Named { name }))?, "is retired")
        }
    };
    session
        .format
        .done(&json!({"name": name, "entry": entry}), format!("{name} {what} (entry {entry})."))
}

/// Saves a new key before it is enrolled, so that it cannot be lost, and removes it again only
/// if the kernel has certainly not taken it.
pub fn with_key_saved<T>(
    credential: &Credential,
    path: &Path,
    enrol: impl FnOnce() -> Result<T, ClientError>,
) -> Result<T> {
    credential.save_while(path, enrol).map_err(|error| {
        if error.may_have_been_logged() {
            note!(
                "the new key stays at {}, in case the kernel has taken it",
                Printable(path.display())
            );
        }
        error.into()
    })
}

pub fn passphrase(name: &Name, kind: Kind) -> Result<Option<Passphrase>> {
    Ok(if kind == Kind::Human { Passphrase::choose(name)? } else { None })
}

/// The new key waits beside the old until the kernel has taken it. If an earlier try was cut
/// short, the kernel says which of the two is current.
fn rotate(
    session: &Session,
    home: &Home,
    name: &Name,
    new_passphrase: bool,
    compromised: bool,
) -> Result<EntryId> {
    let session = Session { signer: Some(name.clone()), ..session.clone() };
    let (path, next) = (home.key(name), home.key(name).with_extension("next"));
    if next.exists() {
        match session.connect(home, Credential::read(&next)?)?.status() {
            Ok(_) => fs::rename(&next, &path)?,
            Err(ClientError::UnknownKey(_)) => fs::remove_file(&next)?,
            Err(error) => return Err(error.into()),
        }
    }
    let client = session.client(name)?;
    let old = client.credential();
    let (_, kept) = old.unlock()?;
    let passphrase = if kept.is_some() && !new_passphrase && !compromised {
        kept.cloned()
    } else {
        passphrase(&old.identity, old.kind)?.or(kept.cloned())
    };
    let new = old.successor(passphrase.as_ref())?;
    let entry = with_key_saved(&new, &next, || {
        client.hand_over(&Body::Rotate(new.rotation(compromised)?), &new)
    })?;
    fs::rename(&next, &path)?;
    Ok(entry)
}
