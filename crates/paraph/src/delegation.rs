//! Sub-agents: giving part of one's authority to a fresh key, handing that over, and taking it back.

use std::path::PathBuf;
use std::sync::Arc;

use paraph_client::{Client, Credential, Error as ClientError, Home, Version};
use paraph_core::{
    Body, BudgetView, Delegate, Digest, Duration, EntryId, Kind, Limit, Name, Policy, Query,
    Revoke, SecretKey, Time, Under,
};
use serde::{Deserialize, Serialize};

use crate::link::{Link, Place};
use crate::{Error, Identity, Paraph, read_policy};

/// How a delegation narrows its issuer's authority. The default narrows nothing, and cannot be
/// passed on.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub policy: Option<Arc<Policy>>,
    pub budget: Vec<Limit>,
    /// When it starts, if not now.
    pub from: Option<Time>,
    pub ttl: Option<Duration>,
    /// How many more times it may be passed on.
    pub depth: usize,
}

/// An identity as another process is given it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Token {
    version: Version,
    key: String,
    under: Under,
    home: Option<PathBuf>,
    url: Option<String>,
}

impl Terms {
    pub fn policy(self, source: &str) -> Result<Self, Error> {
        Ok(Self { policy: Some(read_policy(source)?), ..self })
    }

    /// Adds a limit: `usd=500` in all, `usd=500/day`, or `energy=1000+50/second`.
    pub fn budget(mut self, limit: &str) -> Result<Self, Error> {
        self.budget.push(limit.parse()?);
        Ok(self)
    }

    #[must_use]
    pub fn ttl(self, ttl: std::time::Duration) -> Self {
        Self { ttl: Some(ttl.into()), ..self }
    }

    #[must_use]
    pub fn depth(self, depth: usize) -> Self {
        Self { depth, ..self }
    }

    /// The delegation on these terms, below `parent`, for `issuer` to sign.
    pub fn to(self, to: Name, issuer: &Client, parent: Under) -> Delegate {
        let Self { policy, budget, from, ttl, depth } = self;
        let Under { scope, delegation: parent, mission } = parent;
        let until = ttl.map(|ttl| from.unwrap_or_else(|| issuer.now()) + ttl);
        Delegate { parent, scope, from, until, policy, budget, mission, depth, ..Delegate::to(to) }
    }
}

impl Identity {
    /// Makes a sub-agent with a fresh key, which only this process has. It takes no step by the
    /// owner. Within a mission, it ends with that.
    ///
    /// ```
    /// use paraph::{Error, Paraph, Stopped, Terms};
    ///
    /// let paraph = Paraph::in_memory()?;
    /// paraph.apply_policy("[[rule]]\nallow = ['call:*/*']")?;
    /// let owner = paraph.identity("owner")?;
    /// let terms = Terms::default().policy("[[rule]]\nallow = ['call:docs/search']")?;
    /// let reader = owner.sub_agent("reader", terms.budget("energy=1000")?)?;
    /// let search = || reader.guard("call:docs/search", (), |()| Ok::<_, String>(3));
    ///
    /// assert_eq!(search()?, Ok(3));
    /// owner.revoke(&reader)?;
    /// assert!(matches!(search(), Err(Error::Stopped(Stopped::Denied { .. }))));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn sub_agent(&self, label: &str, terms: Terms) -> Result<Self, Error> {
        self.make_sub_agent(label, terms, None)
    }

    /// As [`Self::sub_agent`], with the key saved in the home, where `label` finds it again.
    pub fn saved_sub_agent(&self, label: &str, terms: Terms) -> Result<Self, Error> {
        let path = self.home().ok_or(Error::NeedsHome)?.key(&label.parse()?);
        self.make_sub_agent(label, terms, Some(path))
    }

    /// Delegates to an identity that exists. Gives it as it acts under the new delegation.
    pub fn delegate_to(&self, holder: &Self, terms: Terms) -> Result<Self, Error> {
        let (id, _) = self.delegate(terms.to(holder.name().clone(), self, self.footing()?))?;
        Ok(holder.under(resting_on(id)))
    }

    /// Ends the delegation that `holder` acts under, and all below it.
    pub fn revoke(&self, holder: &Self) -> Result<EntryId, Error> {
        let id = match holder.under.delegation {
            Some(id) => id,
            None => {
                holder.budget()?.delegation.ok_or(Error::NoDelegation(holder.name().clone()))?.0
            }
        };
        Ok(self.carry_out(&Body::Revoke(Revoke::Id(id)))?)
    }

    /// What a delegation from it names as its parent, so that what it signs cannot come to rest on
    /// a wider one.
    pub fn footing(&self) -> Result<Under, ClientError> {
        let under = self.under.clone();
        match self.query::<BudgetView>(Query::Budget(under.clone())) {
            Ok(own) => Ok(Under {
                scope: Some(own.scope),
                delegation: own.delegation.map(|(id, _)| id),
                ..under
            }),
            // The kernel will deny it for the same cause, on the record.
            Err(error) if error.is_denial() => Ok(under),
            Err(error) => Err(error),
        }
    }

    /// Turns a delegation to a label into one that enrols a fresh key, and gives that key.
    pub fn fresh_key(&self, delegate: &mut Delegate) -> Result<Credential, Error> {
        let (issuer, key) = (self.credential(), SecretKey::random());
        delegate.to = key.public().fresh_name(delegate.to.as_str())?;
        delegate.key = Some(key.public());
        Ok(issuer.peer(delegate.to.clone(), Kind::Agent, key, None)?)
    }

    /// All that another process needs to act as this identity. **It holds the secret key.**
    pub fn export(&self) -> Result<String, Error> {
        let (home, url) = match self.link.as_ref().map(|link| &link.place) {
            Some(Place::Home(home)) => (Some(home.path().to_owned()), None),
            Some(Place::Url(url, _)) => (None, Some(url.clone())),
            _ => return Err(Error::NeedsHome),
        };
        let (key, under) = (self.credential().reveal(), self.under.clone());
        serde_json::to_string(&Token { version: Version, key, under, home, url })
            .map_err(|error| Error::Token(error.to_string()))
    }

    /// The identity that was exported, on the kernel that it came from.
    pub fn import(token: &str) -> Result<Self, Error> {
        let (token, credential) = Token::parse(token)?;
        let home = token.home.map(Home::at).transpose()?;
        let link = match (&home, token.url) {
            (Some(home), _) => Link::home(home.clone())?,
            (None, url) => Link::url(&url.unwrap_or_default(), Home::locate().ok())?,
        };
        Ok(Self::on(link, credential, home).under(token.under))
    }

    fn make_sub_agent(
        &self,
        label: &str,
        terms: Terms,
        path: Option<PathBuf>,
    ) -> Result<Self, Error> {
        let mut delegate = terms.to(label.parse()?, self, self.footing()?);
        let fresh = self.fresh_key(&mut delegate)?;
        let (id, _) = match path {
            Some(path) => fresh.save_while(&path, || self.delegate(delegate)),
            None => self.delegate(delegate),
        }?;
        Ok(self.peer(fresh, resting_on(id)))
    }
}

impl Paraph {
    /// As [`Identity::import`], on this way to its kernel.
    pub fn import(&self, token: &str) -> Result<Identity, Error> {
        let (token, credential) = Token::parse(token)?;
        if credential.log().to_string() != self.key().to_string() {
            return Err(Error::Token("it is of another log".to_owned()));
        }
        Ok(Identity::on(self.link.clone(), credential, self.home().cloned()).under(token.under))
    }
}

impl Token {
    fn parse(text: &str) -> Result<(Self, Credential), Error> {
        // A parser's own message may quote the text, and with it the key.
        let damaged = || Error::Token("it is damaged or cut short".to_owned());
        let text = text.trim_start_matches('\u{feff}');
        Version::check(text).map_err(Error::Token)?;
        let token: Self = serde_json::from_str(text).map_err(|_| damaged())?;
        let credential = Credential::parse(&token.key).map_err(|_| damaged())?;
        Ok((token, credential))
    }
}

/// Anyone with authority can give an identity a newer delegation, so it names the one it means.
fn resting_on(id: Digest) -> Under {
    Under { delegation: Some(id), ..Under::default() }
}
