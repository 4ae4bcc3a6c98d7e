//! `id invite` and `id join`: enrolling a key that is made elsewhere.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use clap::Args;
use paraph::{
    Body, Client, ClientError, Credential, Delegate, DelegationView, Digest, Duration, EntryId,
    Home, Identity, Invite, Kind, Limit, Name, Query, Replicas, SecretKey, Terms,
};
use serde_json::json;

use super::identities::{passphrase, with_key_saved};
use super::session::{Session, UnderArgs};
use super::{Exit, Usage, budget, input, policy, times};

const PREFIX: &str = "paraph-invite-";

#[derive(Args)]
pub struct InviteArgs {
    /// The name of whoever joins
    name: Name,
    /// human, agent, hub or service
    #[arg(long, required_unless_present = "uses")]
    kind: Option<Kind>,
    /// How long it can be used
    #[arg(long, value_name = "DURATION", default_value = "1d")]
    ttl: Duration,
    /// Enrol up to N replicas of an agent, each with its own key, under one delegation
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    uses: Option<u32>,
    /// The replicas' policy [default: all that you may do]
    #[arg(long, value_name = "FILE", requires = "uses")]
    policy: Option<PathBuf>,
    /// A limit that the replicas share: UNIT=N in all, UNIT=N/day, or UNIT=N+REFILL/second
    #[arg(long, value_name = "LIMIT", requires = "uses")]
    budget: Vec<Limit>,
    /// How long the replicas' authority lasts [default: as long as your own]
    #[arg(long, value_name = "DURATION", requires = "uses", value_parser = times::lifetime)]
    lasts: Option<Duration>,
    /// How many more times a replica may pass its authority on [default: 0]
    #[arg(long, value_name = "N", requires = "uses")]
    depth: Option<u8>,
    #[command(flatten)]
    under: UnderArgs,
}

/// An invite as it is handed over: a key that can do nothing but enrol.
struct Token {
    key: Credential,
    /// For replicas: the delegation that they join under, and the depth that each gets.
    replicas: Option<(Digest, usize)>,
}

pub fn invite(session: &Session, args: InviteArgs) -> Exit {
    let InviteArgs { name, kind, ttl, uses, policy, budget, lasts, depth, under } = args;
    let kind = kind.unwrap_or(Kind::Agent);
    let has_footing =
        under.scope.is_some() || under.delegation.is_some() || under.mission.is_some();
    match uses {
        Some(_) if kind != Kind::Agent => bail!(Usage("only an agent has replicas".to_owned())),
        None if has_footing => {
            bail!(Usage("only an invite with --uses gives authority".to_owned()))
        }
        _ => {}
    }
    let policy = policy.as_deref().map(policy::read).transpose()?;
    let issuer = Identity::from(session.client(&Name::OWNER)?);
    let (mut token, entry) = match uses {
        None => {
            let secret = SecretKey::random();
            let invite = Invite { name: name.clone(), kind, key: secret.public(), ttl };
            let key = issuer.credential().peer(name.clone(), kind, secret, None)?;
            let entry = issuer.carry_out(&Body::Invite(invite))?;
            note!(
                "whoever has this can join once as {name} within {ttl}, with: paraph id join INVITE --url URL"
            );
            (Token { key, replicas: None }, entry)
        }
        Some(uses) => {
            let depth = usize::from(depth.unwrap_or_default());
            let parent = issuer.under(under.resolve(&issuer)?).footing()?;
            budget::note_uncharged(&issuer, parent.clone(), policy.as_deref(), &budget);
            let terms = Terms { policy, budget, from: None, ttl: lasts, depth: depth + 1 };
            let mut delegate = terms.to(name.clone(), &issuer, parent);
            delegate.replicas = Some(Replicas { uses, until: issuer.now() + ttl });
            let key = issuer.fresh_key(&mut delegate).map_err(|it| Usage(it.to_string()))?;
            let (id, entry) = issuer.delegate(delegate)?;
            note!(
                "up to {uses} replicas of {name} can join within {ttl}, with: paraph id join INVITE --url URL\n\
                 `paraph revoke {}` ends it and them",
                id.short()
            );
            (Token { key, replicas: Some((id, depth)) }, entry)
        }
    };
    token.key.url = session.url().map(str::to_owned).or(token.key.url);
    let (invite, id) = (token.text(), token.replicas.map(|(id, _)| id));
    session.format.done(&json!({"name": name, "entry": entry, "id": id, "invite": invite}), &invite)
}

/// Gives the name of the key's file, the identity, and the entry that enrolled it.
pub fn join(session: &Session, home: &Home, invite: &str) -> Result<(Name, Name, EntryId)> {
    let text = if invite == input::STDIN {
        input::text(Path::new(invite), 64 << 10)?
    } else {
        invite.to_owned()
    };
    let Token { mut key, replicas } = Token::parse(&text)
        .context("that is not a whole invite; copy all that `paraph id invite` printed")?;
    key.url = session.url().map(str::to_owned).or(key.url);
    if key.url.is_none() && paraph::log_key(home).ok().as_ref() != Some(key.log()) {
        bail!("this invite is for a kernel elsewhere; give its address with --url");
    }
    home.create()?;
    home.hide_from_git()?;
    let client = session.connect(home, key)?;
    let joined = match replicas {
        None => join_once(&client, home),
        Some((parent, depth)) => join_as_replica(&client, home, parent, depth),
    };
    joined.map_err(|error| match error.downcast_ref() {
        Some(ClientError::UnknownKey(_)) => {
            anyhow!("this invite has been used or replaced; ask for another")
        }
        _ => error,
    })
}

fn join_once(client: &Client, home: &Home) -> Result<(Name, Name, EntryId)> {
    let Credential { identity: name, kind, .. } = client.credential();
    let passphrase = passphrase(name, *kind)?;
    let new =
        client.credential().peer(name.clone(), *kind, SecretKey::random(), passphrase.as_ref())?;
    let entry = with_key_saved(&new, &home.key(name), || {
        client.hand_over(&Body::Join(new.rotation(false)?), &new)
    })?;
    Ok((name.clone(), name.clone(), entry))
}

/// A replica that starts again with its home intact is the same replica, and takes no second place.
fn join_as_replica(
    client: &Client,
    home: &Home,
    parent: Digest,
    depth: usize,
) -> Result<(Name, Name, EntryId)> {
    let invite = client.credential();
    let label: Name = invite.identity.label().parse()?;
    let enrol = |new: &Credential| {
        let key = Some(new.unlock()?.0.public());
        let to = Delegate::to(new.identity.clone());
        client.hand_over(&Body::Delegate(Delegate { key, parent: Some(parent), depth, ..to }), new)
    };
    let is_alike = |saved: &Credential| {
        saved.origin() == invite.origin() && saved.identity.label() == label.as_str()
    };
    let Some(saved) = home.credential(&label).ok().filter(is_alike) else {
        let secret = SecretKey::random();
        let new =
            invite.peer(secret.public().fresh_name(label.as_str())?, Kind::Agent, secret, None)?;
        let entry = with_key_saved(&new, &home.key(&label), || enrol(&new))?;
        return Ok((label, new.identity, entry));
    };
    let own = Query::Delegations { holder: Some(saved.identity.clone()), prefix: None };
    let entry = match client.with(saved.clone()).query::<Vec<DelegationView>>(own) {
        Ok(links) => match links.into_iter().rfind(|link| link.issuer.label() == label.as_str()) {
            // What an earlier invite gave it has ended, so it joins afresh.
            Some(link) if link.fault.is_some() && link.issuer != invite.identity => {
                let path = home.key(&label);
                std::fs::rename(&path, path.with_extension("ended"))
                    .map_err(ClientError::file(&path))?;
                return join_as_replica(client, home, parent, depth);
            }
            Some(DelegationView { fault: Some(fault), .. }) => {
                bail!(ClientError::Fault(fault.into()))
            }
            Some(link) => link.entry,
            None => bail!(ClientError::KeyExists(home.key(&label))),
        },
        // An earlier try was cut short.
        Err(ClientError::UnknownKey(_)) => enrol(&saved)?,
        Err(error) => bail!(error),
    };
    Ok((label, saved.identity, entry))
}

impl Token {
    fn text(&self) -> String {
        let replicas = self.replicas.map(|(id, depth)| format!("{id}.{depth}."));
        let key = BASE64_URL_SAFE_NO_PAD.encode(self.key.reveal());
        format!("{PREFIX}{}{key}", replicas.unwrap_or_default())
    }

    fn parse(text: &str) -> Option<Self> {
        // Mail wraps long lines.
        let text: String = text.split_whitespace().collect();
        let (replicas, key) = match *text.strip_prefix(PREFIX)?.split('.').collect::<Vec<_>>() {
            [key] => (None, key),
            [id, depth, key] => (Some((id.parse().ok()?, depth.parse().ok()?)), key),
            _ => return None,
        };
        let file = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(key).ok()?).ok()?;
        Some(Self { key: Credential::parse(&file).ok()?, replicas })
    }
}
