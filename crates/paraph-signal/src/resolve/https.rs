//! Resolves `https:` URIs from listed hosts.

use std::collections::BTreeSet;

use url::Host;

use super::{Limits, Resolver};
use crate::error::{Code, Result, ensure};
use crate::http::{Client, Request, Target, host_name};

/// Fetches over HTTPS, under the guards of its [`Client`].
#[derive(Clone)]
pub struct HttpsResolver {
    client: Client,
    /// `None` is any host.
    hosts: Option<BTreeSet<String>>,
}

impl HttpsResolver {
    /// Fetches from exactly these hosts, on any port.
    pub fn listed(client: Client, hosts: &[impl AsRef<str>]) -> Result<Self> {
        let name = |given: &str| {
            let host = given.parse().map(Host::Ipv6).or_else(|_| Host::parse(given));
            host.map(|host| host_name(&host)).map_err(|_| {
                let cause = format!("{given:?} is not a host name; leave out any scheme or port");
                Code::InvalidHttpAuthority.because(cause)
            })
        };
        let hosts = hosts.iter().map(|host| name(host.as_ref())).collect::<Result<_>>()?;
        Ok(Self { client, hosts: Some(hosts) })
    }

    /// Fetches from any host. This is for a sender, who chooses the URI, and never for a recipient.
    pub fn unlisted(client: Client) -> Self {
        Self { client, hosts: None }
    }
}

impl Resolver for HttpsResolver {
    fn resolve(&self, uri: &str, limits: Limits) -> Result<Vec<u8>> {
        let target = Target::parse(uri)?;
        ensure!(
            self.hosts.as_ref().is_none_or(|hosts| hosts.contains(target.host())),
            Code::HttpHostNotAllowed,
            "{} is not among the allowed hosts",
            target.host()
        );
        self.client.fetch(&Request::get(target), limits).map_err(|error| match error.code {
            Code::HttpResponseTooLarge => limits.too_large(),
            _ => error,
        })
    }
}
