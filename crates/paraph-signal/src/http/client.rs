//! The one way out to the network: TLS, public addresses, no proxy, no redirect, one deadline.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use ureq::config::Config;
use ureq::http::{Response, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use ureq::{Agent, Body, Timeout};

use super::{Target, is_public};
use crate::error::{Code, Error, Result, ensure};
use crate::resolve::Limits;
use crate::{files, json};

/// Looks up host names. A host replaces it to serve a private network, or to test.
pub trait Names: Send + Sync {
    fn lookup(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>>;

    /// Whether a name may lead to this address.
    fn may_reach(&self, address: IpAddr) -> bool {
        is_public(address)
    }
}

/// An HTTP client. The default uses the system's names and certificates, and not loopback.
#[derive(Clone)]
pub struct Client {
    names: Arc<dyn Names>,
    roots: Arc<OnceLock<RootCerts>>,
    loopback: bool,
}

pub(crate) struct Request<'a> {
    pub target: Target,
    pub authorization: Option<String>,
    /// A media type and bytes make it a POST.
    pub body: Option<(&'a str, &'a [u8])>,
}

impl<'a> Request<'a> {
    pub(crate) fn get(target: Target) -> Self {
        Self { target, authorization: None, body: None }
    }

    pub(crate) fn post(target: Target, media_type: &'a str, body: &'a [u8]) -> Self {
        Self { target, authorization: None, body: Some((media_type, body)) }
    }
}

impl Default for Client {
    fn default() -> Self {
        Self { names: Arc::new(SystemNames), roots: Arc::default(), loopback: false }
    }
}

impl Client {
    /// Also reaches a loopback address written as such in the URL, with or without TLS.
    pub fn allow_loopback(self) -> Self {
        Self { loopback: true, ..self }
    }

    pub fn with_names(self, names: impl Names + 'static) -> Self {
        Self { names: Arc::new(names), ..self }
    }

    /// Trusts these DER certificates in place of the system's.
    pub fn with_roots(self, certificates: &[impl AsRef<[u8]>]) -> Self {
        Self { roots: Arc::new(roots(certificates).into()), ..self }
    }

    /// The body of a 2xx reply.
    pub(crate) fn fetch(&self, request: &Request, limits: Limits) -> Result<Vec<u8>> {
        let (start, host) = (Instant::now(), request.target.host());
        let addresses = self.addresses(&request.target, limits.timeout)?;
        let mut outcome = Err(ureq::Error::ConnectionFailed);
        for (tried, &address) in addresses.iter().enumerate() {
            let left = limits.timeout.saturating_sub(start.elapsed());
            outcome = self.attempt(request, address, left, addresses.len() - tried);
            if !outcome.as_ref().is_err_and(never_connected) {
                break;
            }
        }
        let mut response = outcome.map_err(|error| failure(host, error))?;
        let status = response.status();
        ensure!(!status.is_redirection(), Code::HttpRedirectBlocked, "{host} answered {status}");
        let body = files::read_at_most(response.body_mut().as_reader(), limits.max_bytes);
        if !status.is_success() {
            let reply = body.ok().flatten().and_then(|body| json::parse(&body).ok());
            let code = reply.as_ref().and_then(|reply| reply.get("error")?.as_str());
            let code = code.map(|code| format!(": {code:.80}")).unwrap_or_default();
            return Err(
                Code::HttpStatusNonsuccess.because(format!("{host} answered {status}{code}"))
            );
        }
        body.map_err(|error| failure(host, error.into()))?.ok_or_else(|| {
            Code::HttpResponseTooLarge
                .because(format!("{host} sent over {} bytes", limits.max_bytes))
        })
    }

    /// Looks the host up once. Only these addresses are dialled, so a second answer cannot differ.
    fn addresses(&self, target: &Target, timeout: Duration) -> Result<Vec<SocketAddr>> {
        let (host, port, literal) = (target.host(), target.port(), target.literal());
        if let Some(local) = literal.filter(|address| self.loopback && address.is_loopback()) {
            return Ok(vec![(local, port).into()]);
        }
        ensure!(
            target.is_tls(),
            Code::HttpsRequired,
            "use https; plain http is only for a loopback address such as 127.0.0.1, where allowed"
        );
        let addresses = match literal {
            Some(address) => vec![(address, port).into()],
            None => self.lookup(host, port, timeout)?,
        };
        ensure!(!addresses.is_empty(), Code::HttpResolutionFailed, "{host} has no address");
        ensure!(
            addresses.iter().all(|address| self.names.may_reach(address.ip())),
            Code::HttpPrivateAddressBlocked,
            "{host} leads to an address that is not public"
        );
        Ok(addresses)
    }

    /// On a thread, because the system's lookup takes no deadline.
    fn lookup(&self, host: &str, port: u16, timeout: Duration) -> Result<Vec<SocketAddr>> {
        let failed = |error| Code::HttpResolutionFailed.because(format!("{host}: {error}"));
        let ((answer, answered), names, name) =
            (mpsc::channel(), self.names.clone(), host.to_owned());
        thread::Builder::new()
            .spawn(move || answer.send(names.lookup(&name, port)))
            .map_err(failed)?;
        answered.recv_timeout(timeout).map_err(|_| late(host))?.map_err(failed)
    }

    fn attempt(
        &self,
        request: &Request,
        address: SocketAddr,
        left: Duration,
        untried: usize,
    ) -> Result<Response<Body>, ureq::Error> {
        let mut config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent(concat!("paraph/", env!("CARGO_PKG_VERSION")))
            .timeout_global(Some(left))
            // One silent address must not use up the time of the others.
            .timeout_connect(Some(left.div_f64(untried as f64)));
        if request.target.is_tls() {
            let system = || roots(&rustls_native_certs::load_native_certs().certs);
            let tls = TlsConfig::builder()
                .root_certs(self.roots.get_or_init(system).clone())
                .unversioned_rustls_crypto_provider(provider());
            config = config.tls_config(tls.build());
        }
        let agent = Agent::with_parts(config.build(), DefaultConnector::new(), Pinned(address));
        let mut head = ureq::http::Request::builder().uri(request.target.to_string());
        if let Some(authorization) = &request.authorization {
            head = head.header("authorization", authorization);
        }
        match request.body {
            Some((media_type, bytes)) => {
                agent.run(head.method("POST").header("content-type", media_type).body(bytes)?)
            }
            None => agent.run(head.body(())?),
        }
    }
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but needs no second C library"
)]
pub(crate) fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn roots(certificates: &[impl AsRef<[u8]>]) -> RootCerts {
    certificates.iter().map(|der| Certificate::from_der(der.as_ref()).to_owned()).into()
}

fn never_connected(error: &ureq::Error) -> bool {
    use ErrorKind::*;
    match error {
        // rustls reports a failed handshake as invalid data.
        ureq::Error::Io(error) => matches!(
            error.kind(),
            ConnectionRefused
                | HostUnreachable
                | NetworkUnreachable
                | AddrNotAvailable
                | InvalidData
        ),
        ureq::Error::Timeout(stage) => *stage == Timeout::Connect,
        other => matches!(other, ureq::Error::ConnectionFailed | ureq::Error::Rustls(_)),
    }
}

fn failure(host: &str, error: ureq::Error) -> Error {
    match error {
        ureq::Error::Timeout(_) => late(host),
        ureq::Error::Io(error) => Code::HttpDeliveryFailed.because(format!("{host}: {error}")),
        other => Code::HttpDeliveryFailed.because(format!("{host}: {other}")),
    }
}

fn late(host: &str) -> Error {
    Code::HttpDeadlineExceeded.because(format!("{host} did not answer in time"))
}

struct SystemNames;

impl Names for SystemNames {
    fn lookup(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        Ok((host, port).to_socket_addrs()?.collect())
    }
}

#[derive(Debug)]
struct Pinned(SocketAddr);

impl Resolver for Pinned {
    fn resolve(
        &self,
        _: &Uri,
        _: &Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let mut addresses = self.empty();
        addresses.push(self.0);
        Ok(addresses)
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;
    use crate::fixture::{LIMITS, Site, TestNames, code};
    use crate::resolve::{HttpsResolver, Resolver as _};

    fn get(client: &Client, uri: &str) -> Result<Vec<u8>> {
        client.fetch(&Request::get(Target::parse(uri)?), LIMITS)
    }

    #[test]
    fn fetches_over_tls_from_listed_hosts_only() {
        let site = Site::answering("files.test", "200 OK\r\nContent-Length: 4\r\n\r\nplan");
        let resolver = HttpsResolver::listed(site.client(), &["Files.Test."]).unwrap();
        assert_eq!(resolver.resolve("https://files.test/plan", LIMITS).unwrap(), b"plan");
        let other = resolver.resolve("https://a.files.test/plan", LIMITS);
        assert_eq!(code(other), Code::HttpHostNotAllowed);
        let small = resolver.resolve("https://files.test/plan", Limits { max_bytes: 3, ..LIMITS });
        assert_eq!(code(small), Code::CanonicalTooLarge);
        assert_eq!(code(get(&site.client(), "http://files.test/")), Code::HttpsRequired);
    }

    #[test]
    fn the_certificate_must_be_for_the_name_and_from_a_trusted_root() {
        let [site, other] = [(); 2].map(|()| Site::answering("files.test", "200 OK\r\n\r\n"));
        assert_eq!(code(get(&site.client(), "https://other.test/")), Code::HttpDeliveryFailed);
        let distrustful = site.client().with_roots(&[&other.root]);
        assert_eq!(code(get(&distrustful, "https://files.test/")), Code::HttpDeliveryFailed);
    }

    #[test]
    fn moves_on_from_an_address_whose_handshake_fails() {
        let [wrong, right] = ["wrong.test", "files.test"]
            .map(|name| Site::answering(name, "200 OK\r\nContent-Length: 2\r\n\r\nok"));
        let client = right.client().with_names(TestNames(vec![wrong.address, right.address]));
        assert_eq!(get(&client, "https://files.test/").unwrap(), b"ok");
    }

    #[test]
    fn only_a_whole_success_is_a_result() {
        for (reply, expected) in [
            (
                "302 Found\r\nLocation: /next\r\nContent-Length: 0\r\n\r\n",
                Code::HttpRedirectBlocked,
            ),
            ("404 Not Found\r\nContent-Length: 0\r\n\r\n", Code::HttpStatusNonsuccess),
            ("200 OK\r\nContent-Length: 9\r\n\r\nhalf", Code::HttpDeliveryFailed),
        ] {
            let site = Site::answering("files.test", reply);
            assert_eq!(code(get(&site.client(), "https://files.test/")), expected, "{reply}");
        }
    }

    #[test]
    fn a_private_address_is_never_dialled() {
        struct Rebound(SocketAddr);
        impl Names for Rebound {
            fn lookup(&self, _: &str, _: u16) -> io::Result<Vec<SocketAddr>> {
                Ok(vec![self.0])
            }
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let client = Client::default().with_names(Rebound(address));
        let blocked = Code::HttpPrivateAddressBlocked;
        assert_eq!(code(get(&client, &format!("https://{address}/"))), blocked);
        assert_eq!(code(get(&client, &format!("http://{address}/"))), Code::HttpsRequired);
        assert_eq!(code(get(&client.allow_loopback(), "https://files.test/")), blocked);
        listener.set_nonblocking(true).unwrap();
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }

    #[test]
    fn a_silent_server_meets_the_deadline() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let target = Target::parse(&format!("http://{}/", listener.local_addr().unwrap())).unwrap();
        let brief = Limits { timeout: Duration::from_millis(50), ..LIMITS };
        let outcome = Client::default().allow_loopback().fetch(&Request::get(target), brief);
        assert_eq!(code(outcome), Code::HttpDeadlineExceeded);
    }
}
