//! A URL that every parser would read the same way.

use std::fmt;
use std::net::IpAddr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::{Host, Url};

use crate::error::{Code, Result, ensure};
use crate::text;

/// An `http:` or `https:` URL with a host, and no user, fragment, backslash or port 0.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    url: Url,
    host: String,
}

impl Target {
    pub(crate) fn parse(uri: &str) -> Result<Self> {
        let invalid = Code::InvalidHttpAuthority;
        let url = Url::parse(uri).map_err(|error| invalid.because(format!("bad URL: {error}")))?;
        let written = text::authority(uri).unwrap_or_default();
        let host = url.host().filter(|_| matches!(url.scheme(), "http" | "https"));
        let Some(host) = host.filter(|_| !written.is_empty()).map(|host| host_name(&host)) else {
            return Err(invalid.because("expected https://HOST/PATH"));
        };
        ensure!(
            !written.contains('@') && !uri.contains(['\\', '#']) && url.port() != Some(0),
            invalid,
            "a URL may not have a user, a fragment, a backslash or port 0"
        );
        Ok(Self { url, host })
    }

    /// The URL of `path` on this server, if this URL has no path or one of the `siblings`.
    /// Any other URL is taken as the endpoint itself, for a server behind a proxy.
    pub(crate) fn endpoint(mut self, path: &str, siblings: &[&str]) -> Self {
        let given = self.url.path().to_owned();
        let prefix = siblings.iter().find_map(|sibling| given.strip_suffix(sibling));
        if let Some(prefix) = prefix.or((given == "/").then_some("")) {
            self.url.set_path(&format!("{prefix}{path}"));
        }
        self
    }

    pub(crate) fn with_query(mut self, query: &str) -> Self {
        self.url.set_query(Some(query));
        self
    }

    pub(crate) fn host(&self) -> &str {
        &self.host
    }

    /// The address, if the host is written as one.
    pub(crate) fn literal(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    pub(crate) fn port(&self) -> u16 {
        self.url.port_or_known_default().unwrap_or(443)
    }

    pub(crate) fn is_tls(&self) -> bool {
        self.url.scheme() == "https"
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.url.fmt(f)
    }
}

/// A host as it is compared: lowercase, IDNA-encoded, with no brackets or final dot.
pub(crate) fn host_name(host: &Host<impl AsRef<str>>) -> String {
    match host {
        Host::Domain(name) => name.as_ref().trim_end_matches('.').to_owned(),
        Host::Ipv4(address) => address.to_string(),
        Host::Ipv6(address) => address.to_string(),
    }
}

/// Percent-encodes all but RFC 3986's unreserved characters.
pub(crate) fn encode_query_value(value: &str) -> impl fmt::Display {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(value, RESERVED)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::code;

    #[test]
    fn ambiguous_urls_are_refused() {
        for uri in [
            "http://[x",
            "https://",
            "https:a.test",
            "https:///a.test",
            "https://user@a.test/",
            "https://@a.test/",
            "https://a.test\\@b.test/",
            "https://a.test/#",
            "https://a.test:0/",
            "https://a.test:65536/",
            "ftp://a.test/",
        ] {
            assert_eq!(code(Target::parse(uri)), Code::InvalidHttpAuthority, "{uri}");
        }
        assert_eq!(Target::parse("HTTPS://Bücher.Test.:8/").unwrap().host(), "xn--bcher-kva.test");
    }

    #[test]
    fn an_endpoint_is_found_from_the_origin_or_a_sibling() {
        for (given, found) in [("", "/pull"), ("/under/push", "/under/pull"), ("/own", "/own")] {
            let target = Target::parse(&format!("https://a.test{given}")).unwrap();
            let endpoint = target.endpoint("/pull", &["/push"]);
            assert_eq!(endpoint.to_string(), format!("https://a.test{found}"));
        }
    }
}
