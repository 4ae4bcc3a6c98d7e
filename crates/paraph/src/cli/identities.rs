//! `id`: identities and their keys.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use clap::{Args, Subcommand};
use paraph::{
    Body, Client, ClientError, Credential, Duration, EntryId, Home, IdentityView, Invite, Kind,
    Name, Named, Passphrase, Printable, Query, SecretKey,
};
use serde_json::json;

use super::session::Session;
use super::{Outcome, input};

const INVITE_PREFIX: &str = "paraph-invite-";

/// Add, list, rotate, freeze and retire identities
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph id add builder --kind agent
  paraph id invite ci --kind agent --ttl 1h
  paraph id join INVITE --url http://127.0.0.1:7341")]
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
        name: Name,
        /// human, agent, hub or service
        #[arg(long)]
        kind: Kind,
    },
    /// List identities
    List,
    /// Replace an identity's key; delegations that it signed and no one has presented die
    Rotate {
        name: Name,
        /// Also void every delegation, waiver and unspent approval that it has given
        #[arg(long)]
        compromised: bool,
    },
    /// Stop an identity, and all that rests on it, until it is unfrozen
    Freeze { name: Name },
    /// Lift a freeze
    Unfreeze { name: Name },
    /// Stop an identity, and all that rests on it, for good
    Retire { name: Name },
    /// Print a one-time invite, with which someone elsewhere enrols a key of their own
    Invite {
        name: Name,
        /// human, agent, hub or service
        #[arg(long)]
        kind: Kind,
        /// How long it can be used
        #[arg(long, value_name = "DURATION", default_value = "1d")]
        ttl: Duration,
    },
    /// Use an invite: make a key in this home, and enrol it
    Join {
        /// What `id invite` printed, or - to read it from stdin
        invite: String,
    },
}

pub fn run(IdArgs { command, session }: IdArgs) -> Outcome {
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
        IdCommand::Invite { name, kind, ttl } => {
            return invite(&session, &owner()?, name, kind, ttl);
        }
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
            let (name, entry) = join(&session, &home, &invite)?;
            (name, entry, "has joined, with no authority yet")
        }
        IdCommand::Rotate { name, compromised } => {
            (name.clone(), rotate(&session, &home, &name, compromised)?, "has a new key")
        }
        IdCommand::Freeze { name } => {
            (name.clone(), owner()?.carry_out(&Body::Freeze(Named { name }))?, "is frozen")
        }
        IdCommand::Unfreeze { name } => {
            (name.clone(), owner()?.carry_out(&Body::Unfreeze(Named { name }))?, "is active again")
        }
        IdCommand::Retire { name } => {
            (name.clone(), owner()?.carry_out(&Body::Retire(Named { name }))?, "is retired")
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

fn passphrase(name: &Name, kind: Kind) -> Result<Option<Passphrase>> {
    Ok(if kind == Kind::Human { Passphrase::choose(name)? } else { None })
}

/// The invite is a key file for a key that can only join.
fn invite(session: &Session, owner: &Client, name: Name, kind: Kind, ttl: Duration) -> Outcome {
    let key = SecretKey::random();
    let entry = owner.carry_out(&Body::Invite(Invite {
        name: name.clone(),
        kind,
        key: key.public(),
        ttl,
    }))?;
    let mut credential = owner.credential().peer(name.clone(), kind, key, None)?;
    credential.url = session.url().map(str::to_owned).or(credential.url);
    let invite = format!("{INVITE_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(credential.reveal()));
    note!(
        "whoever has this can join once as {name} within {ttl}, with: paraph id join INVITE --url URL"
    );
    session.format.done(&json!({"name": name, "entry": entry, "invite": invite}), &invite)
}

pub fn join(session: &Session, home: &Home, invite: &str) -> Result<(Name, EntryId)> {
    let text =
        if invite == "-" { input::text(Path::new("-"), 64 << 10)? } else { invite.to_owned() };
    // Mail wraps long lines.
    let text: String = text.split_whitespace().collect();
    let decoded = text
        .strip_prefix(INVITE_PREFIX)
        .and_then(|encoded| String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok());
    let mut invited = decoded
        .and_then(|file| Credential::parse(&file).ok())
        .context("that is not a whole invite; copy all that `paraph id invite` printed")?;
    invited.url = session.url().map(str::to_owned).or(invited.url);
    if invited.url.is_none() && paraph::log_key(home).ok().as_ref() != Some(invited.log()) {
        bail!("this invite is for a kernel elsewhere; give its address with --url");
    }
    let name = invited.identity.clone();
    let new = invited.peer(
        name.clone(),
        invited.kind,
        SecretKey::random(),
        passphrase(&name, invited.kind)?.as_ref(),
    )?;
    home.create()?;
    let client = session.connect(home, invited)?;
    let joined = with_key_saved(&new, &home.key(&name), || {
        client.hand_over(&Body::Join(new.rotation(false)?), &new)
    });
    let is_spent =
        |error: &anyhow::Error| matches!(error.downcast_ref(), Some(ClientError::UnknownKey(_)));
    let entry = joined.map_err(|error| {
        if is_spent(&error) {
            anyhow!("this invite has been used or replaced; ask for another")
        } else {
            error
        }
    })?;
    Ok((name, entry))
}

/// The new key waits beside the old until the kernel has taken it. If an earlier try was cut
/// short, the kernel says which of the two is current.
fn rotate(session: &Session, home: &Home, name: &Name, compromised: bool) -> Result<EntryId> {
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
    let passphrase = if kept.is_some() && !compromised {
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
