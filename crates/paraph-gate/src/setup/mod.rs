//! Connects a host to paraph, disconnects it, and checks that its hook really works.

mod command;
mod diagnose;
mod settings;

use std::fs;
use std::path::PathBuf;

use paraph_client::{Client, Home};
use paraph_core::{
    Body, Delegate, DelegationView, EntryId, IdentityView, Kind, Query, Revoke, SecretKey,
};

pub use self::command::HookCommand;
pub use self::diagnose::{Diagnosis, diagnose};
use self::settings::Settings;
use crate::{Error, Host};

pub struct Connected {
    pub settings: PathBuf,
    /// The delegation that the host's calls rest on.
    pub delegation: EntryId,
}

pub struct Disconnected {
    /// The file that the hook was taken out of, if it was in one.
    pub settings: Option<PathBuf>,
    pub revoked: Vec<EntryId>,
}

/// Gives the host an identity and a delegation if it has none, and registers its hook.
pub fn connect(owner: &Client, home: &Home, command: &HookCommand) -> Result<Connected, Error> {
    let (host, name) = (command.hook.host, command.hook.host.identity());
    let path = host.settings()?;
    // First, so that a file which cannot be edited leaves no authority behind.
    let settings = Settings::read(host, path.clone())?;
    settings.add(command)?;
    settings.check()?;
    let identities: Vec<IdentityView> = owner.query(Query::Identities {})?;
    if !identities.iter().any(|identity| identity.name == name) {
        let credential =
            owner.credential().peer(name.clone(), Kind::Agent, SecretKey::random(), None)?;
        credential.save(&home.key(&name))?;
        owner.carry_out(&Body::Enrol(credential.enrolment()?))?;
    }
    home.credential(&name)?;
    let delegation = match delegations(owner, host)?.iter().rfind(|it| it.fault.is_none()) {
        Some(delegation) => delegation.entry,
        None => owner.delegate(Delegate::to(name))?.1,
    };
    settings.save()?;
    Ok(Connected { settings: path, delegation })
}

/// Takes the hook out and revokes the host's delegations. Its identity and history stay.
pub fn disconnect(owner: &Client, host: Host) -> Result<Disconnected, Error> {
    let path = host.settings()?;
    let settings = Settings::read(host, path.clone())?;
    let was_there = !settings.ours().is_empty();
    // First, since it takes the owner's key: without that, the hook stays.
    let mut revoked = vec![];
    for delegation in delegations(owner, host)?.iter().filter(|it| it.fault.is_none()) {
        owner.carry_out(&Body::Revoke(Revoke::Entry(delegation.entry)))?;
        revoked.push(delegation.entry);
    }
    settings.remove();
    match was_there {
        true if host == Host::Copilot && settings.value().get("hooks").is_none() => {
            fs::remove_file(&path).map_err(Error::file(&path))?;
        }
        true => settings.save()?,
        false => {}
    }
    Ok(Disconnected { settings: was_there.then_some(path), revoked })
}

/// The hook that the host's settings register for this home, if any.
pub fn registered(host: Host, home: &Home) -> Result<Option<HookCommand>, Error> {
    let commands = Settings::read(host, host.settings()?)?.ours().into_iter().map(|(it, _)| it);
    Ok(commands.into_iter().find(|it| it.home.as_deref().is_none_or(|named| named == home.path())))
}

fn delegations(owner: &Client, host: Host) -> Result<Vec<DelegationView>, Error> {
    Ok(owner.query(Query::Delegations { holder: Some(host.identity()), prefix: None })?)
}
