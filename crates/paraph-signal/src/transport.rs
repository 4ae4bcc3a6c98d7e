//! Carries an envelope to an endpoint.

use std::sync::Arc;
use std::time::Duration;

use crate::envelope::{Envelope, MEDIA_TYPE};
use crate::error::{Code, Result};
use crate::http::{Client, Request, Target};
use crate::receiver::DELIVERY_PATH;
use crate::resolve::Limits;
use crate::schemes::Schemes;

pub(crate) const MAX_REPLY: u64 = 256 << 10;

/// Delivers to endpoints of some scheme, and returns the reply. Implement it to add your own.
pub trait Transport: Send + Sync {
    fn deliver(&self, endpoint: &str, payload: &[u8], timeout: Duration) -> Result<Vec<u8>>;
}

impl Transport for Client {
    fn deliver(&self, endpoint: &str, payload: &[u8], timeout: Duration) -> Result<Vec<u8>> {
        let target = Target::parse(endpoint)?.endpoint(DELIVERY_PATH, &[]);
        self.fetch(
            &Request::post(target, MEDIA_TYPE, payload),
            Limits { timeout, max_bytes: MAX_REPLY },
        )
        .map_err(|error| error.rename(Code::HttpResponseTooLarge, Code::TransportResponseTooLarge))
    }
}

/// The transports that a host has enabled, by scheme. The default has none.
#[derive(Clone, Default)]
pub struct Transports(Schemes<dyn Transport>);

impl Transports {
    /// HTTPS, and plain HTTP if the client allows loopback.
    pub fn http(client: Client) -> Result<Self> {
        let mut transports = Self::default();
        transports.register("http", client.clone())?;
        transports.register("https", client)?;
        Ok(transports)
    }

    pub fn register(&mut self, scheme: &str, transport: impl Transport + 'static) -> Result<()> {
        self.0.add(scheme, Arc::new(transport), Code::TransportSchemeCollision)
    }

    pub fn send(&self, envelope: &Envelope, endpoint: &str, timeout: Duration) -> Result<Vec<u8>> {
        let transport = self.0.for_uri(endpoint).ok_or_else(|| {
            Code::TransportFailed
                .because(format!("no transport reaches {endpoint:?}; use https://"))
        })?;
        transport.deliver(endpoint, envelope.to_indented().as_bytes(), timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{LIMITS, Pair, code};

    struct Mirror;

    impl Transport for Mirror {
        fn deliver(&self, _: &str, payload: &[u8], _: Duration) -> Result<Vec<u8>> {
            Ok(payload.to_vec())
        }
    }

    #[test]
    fn a_host_adds_a_transport_but_cannot_replace_one() {
        let (mut transports, envelope) =
            (Transports::http(Client::default()).unwrap(), Pair::new().signal("x"));
        assert_eq!(
            code(transports.send(&envelope, "mirror:b", LIMITS.timeout)),
            Code::TransportFailed
        );
        assert_eq!(code(transports.register("https", Mirror)), Code::TransportSchemeCollision);
        transports.register("mirror", Mirror).unwrap();
        let reply = transports.send(&envelope, "mirror:b", LIMITS.timeout).unwrap();
        assert_eq!(Envelope::parse(&reply).unwrap(), envelope);
    }
}
