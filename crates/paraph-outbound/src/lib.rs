//! How paraph calls out: to the very address that it was given, with the system's root
//! certificates, no proxy and no redirect. Who may be called is the caller's business.

mod trust;

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ureq::Agent;
use ureq::config::Config;
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

pub use self::trust::{TrustError, is_of_unknown_issuer, provider, trusting, trusting_nobody};

/// Why an `http` URL is refused, where `http+proxy` is the way to declare it safe.
pub const UNENCRYPTED: &str = "plain HTTP is only for loopback; use https://, or http+proxy:// if \
                               a proxy or a private network encrypts the traffic";
/// No reply that paraph reads whole is longer.
const REPLY_BYTES: u64 = 1 << 20;

static TLS: LazyLock<TlsConfig> = LazyLock::new(|| {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider())
        .root_certs(RootCerts::Specific(Arc::new(roots.collect())))
        .build()
});

/// For a call to this URL. The root certificates are read only if it needs them.
pub fn config(url: &str, timeout: Duration) -> Config {
    let config = Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_global(Some(timeout));
    let config = config.user_agent(concat!("paraph/", env!("CARGO_PKG_VERSION")));
    if url.starts_with("http://") { config } else { config.tls_config(TLS.clone()) }.build()
}

/// Gives the reply's status and body, or why there is none.
pub fn post(
    url: &str,
    content_type: &str,
    body: &[u8],
    timeout: Duration,
) -> Result<(u16, Vec<u8>), String> {
    let send = || {
        let mut reply =
            config(url, timeout).new_agent().post(url).content_type(content_type).send(body)?;
        Ok::<_, ureq::Error>((
            reply.status().as_u16(),
            reply.body_mut().with_config().limit(REPLY_BYTES).read_to_vec()?,
        ))
    };
    send().map_err(|error| error.to_string())
}

/// Gives the text back if it is an `http` or `https` URL.
pub fn url(text: &str) -> Result<String, &'static str> {
    let is_web =
        |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some();
    text.parse()
        .ok()
        .filter(is_web)
        .map(|_| text.to_owned())
        .ok_or("write a URL that starts with https:// or http://")
}

/// Whether a URL's host is this machine, and so may be spoken to in the clear.
pub fn is_local(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(is_loopback)
}

pub fn is_loopback(ip: IpAddr) -> bool {
    ip.to_canonical().is_loopback()
}
