//! Finds a recipient's relay from the domain in its name.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Host;

use super::{FEDERATION_PATH, PROFILE};
use crate::error::{Code, Result, ensure};
use crate::http::{Client, Request, Target, encode_query_value};
use crate::json;
use crate::resolve::Limits;

const MAX_DOCUMENT: u64 = 32_768;

/// A domain's word on where its recipients' signals go. That may be another origin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Discovery {
    pub profile: String,
    pub push_endpoint: String,
    pub ticket_required: bool,
    pub max_body_bytes: usize,
}

/// Asks the recipient's domain for its relay.
pub fn discover(client: &Client, recipient: &str, timeout: Duration) -> Result<Discovery> {
    let (domain, recipient) = (recipient_domain(recipient)?, encode_query_value(recipient));
    let target =
        Target::parse(&format!("https://{domain}{FEDERATION_PATH}?recipient={recipient}"))?;
    let document = client.fetch(&Request::get(target), Limits { timeout, max_bytes: MAX_DOCUMENT });
    Discovery::from_json(json::parse(
        &document.map_err(|error| Code::RelayDiscoveryFailed.because(error))?,
    )?)
}

/// The DNS name after the last `@`, as it is looked up.
pub fn recipient_domain(recipient: &str) -> Result<String> {
    let written = recipient.rsplit_once('@').unwrap_or_default().1.trim().trim_end_matches('.');
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.trim_matches('-') == label
            && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
    };
    match Host::parse(written) {
        Ok(Host::Domain(name))
            if !written.contains('%')
                && name.len() <= 253
                && name.contains('.')
                && name.split('.').all(is_label) =>
        {
            Ok(name)
        }
        _ => Err(Code::Local.because(format!("{recipient:?} does not end in @ and a domain name"))),
    }
}

impl Discovery {
    fn from_json(mut document: Value) -> Result<Self> {
        let invalid = Code::InvalidRelayDiscovery;
        // Anything but `true` is unsafe, and not merely malformed.
        if let Some(required) = document.get_mut("ticket_required") {
            *required = (*required == true).into();
        }
        let found: Self = json::shape(document, invalid)?;
        ensure!(found.profile == PROFILE, invalid, "profile must be {PROFILE}");
        ensure!(
            Target::parse(&found.push_endpoint)
                .is_ok_and(|url| url.is_tls() && url.literal().is_none()),
            invalid,
            "push_endpoint must be a plain https URL with a host name"
        );
        ensure!(found.ticket_required, Code::UnsafeRelayDiscovery, "the relay requires no ticket");
        ensure!(
            (1..=1 << 20).contains(&found.max_body_bytes),
            invalid,
            "max_body_bytes is out of range"
        );
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixture::{LIMITS, RECIPIENT, Site, code};

    #[test]
    fn only_a_dns_name_is_a_domain() {
        assert_eq!(recipient_domain("a@b@ Bücher.Test. ").unwrap(), "xn--bcher-kva.test");
        let long = format!("a@{}.test", "x".repeat(64));
        for name in
            ["a", "a.test", "a@", "a@host", "a@192.0.2.1", "a@0x7f.1", "a@[::1]", "a@x.test:8"]
                .into_iter()
                .chain(["a@x.test/y", "a@x..test", "a@-x.test", "a@x_y.test", "a@%78.test", &long])
        {
            assert!(recipient_domain(name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_document_must_be_exact_and_safe() {
        let invalid = Code::InvalidRelayDiscovery;
        for (name, value, expected) in [
            ("extra", json!(1), invalid),
            ("profile", json!("ithuriel-relay/2"), invalid),
            ("push_endpoint", json!("http://relay.test/"), invalid),
            ("push_endpoint", json!("https://192.0.2.1/"), invalid),
            ("push_endpoint", json!("https://u@relay.test/"), invalid),
            ("ticket_required", json!(false), Code::UnsafeRelayDiscovery),
            ("ticket_required", json!("true"), Code::UnsafeRelayDiscovery),
            ("max_body_bytes", json!(0), invalid),
        ] {
            let mut document = json!({
                "profile": PROFILE, "push_endpoint": "https://relay.test/", "ticket_required": true,
                "max_body_bytes": 65_536,
            });
            assert!(Discovery::from_json(document.clone()).is_ok());
            document[name] = value;
            assert_eq!(code(Discovery::from_json(document)), expected, "{name}");
        }
    }

    #[test]
    fn discovery_follows_no_redirect() {
        let site =
            Site::answering("two.test", "301 Moved\r\nLocation: /x\r\nContent-Length: 0\r\n\r\n");
        assert_eq!(
            code(discover(&site.client(), RECIPIENT, LIMITS.timeout)),
            Code::RelayDiscoveryFailed
        );
    }
}
