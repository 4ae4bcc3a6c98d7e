//! Whom a client believes to be a node, and the handshake.

use std::io;
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::{Error, Home};

pub(crate) struct Tls(Arc<ClientConfig>);

impl Tls {
    /// Trusts the file that `$PARAPH_CA_FILE` names, or else the home's, or else the system's roots.
    pub(crate) fn new(home: Option<&Home>) -> Result<Self, Error> {
        let named = std::env::var_os("PARAPH_CA_FILE").filter(|path| !path.is_empty());
        let kept = || home.map(Home::ca_file).filter(|path| path.exists());
        let config = paraph_outbound::trusting(named.map(PathBuf::from).or_else(kept).as_deref());
        Ok(Self(Arc::new(config?)))
    }

    pub(crate) fn shake_hands(
        &self,
        host: &str,
        mut stream: TcpStream,
    ) -> io::Result<StreamOwned<ClientConnection, TcpStream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let mut session = ClientConnection::new(self.0.clone(), name).map_err(io::Error::other)?;
        while session.is_handshaking() {
            session.complete_io(&mut stream).map_err(explain)?;
        }
        Ok(StreamOwned::new(session, stream))
    }
}

fn explain(error: io::Error) -> io::Error {
    let words = match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
        Some(cause) if paraph_outbound::is_of_unknown_issuer(cause) => {
            "its certificate is not trusted here; set PARAPH_CA_FILE to the certificate of its issuer, or to its own if it is self-signed"
        }
        Some(rustls::Error::InvalidMessage(_)) => "it does not seem to speak TLS",
        _ => return error,
    };
    io::Error::new(error.kind(), words)
}
