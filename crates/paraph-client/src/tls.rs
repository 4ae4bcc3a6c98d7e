//! Whom a client believes to be a node, and the handshake.

use std::io;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::{Error, Home};

pub(crate) struct Tls(Arc<ClientConfig>);

impl Tls {
    /// Trusts the file that `$PARAPH_CA_FILE` names, or else the home's, or else the system's roots.
    pub(crate) fn new(home: Option<&Home>) -> Result<Self, Error> {
        let named = std::env::var_os("PARAPH_CA_FILE").filter(|path| !path.is_empty());
        let kept = || home.map(Home::ca_file).filter(|path| path.exists());
        let mut roots = RootCertStore::empty();
        match named.map(PathBuf::from).or_else(kept) {
            Some(path) => add_file(&mut roots, &path)?,
            None => {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            }
        }
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds in seconds"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::NotStarted(error.to_string()))?;
        Ok(Self(Arc::new(config.with_root_certificates(roots).with_no_client_auth())))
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

fn add_file(roots: &mut RootCertStore, path: &Path) -> Result<(), Error> {
    let bad = |cause: String| Error::BadFile { path: path.to_owned(), what: "a CA file", cause };
    let bytes = std::fs::read(path).map_err(Error::file(path))?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    for certificate in CertificateDer::pem_slice_iter(text) {
        let certificate = certificate.map_err(|error| bad(error.to_string()))?;
        roots.add(certificate).map_err(|error| bad(error.to_string()))?;
    }
    if roots.is_empty() { Err(bad("it has no certificate in PEM form".to_owned())) } else { Ok(()) }
}

fn explain(error: io::Error) -> io::Error {
    use rustls::CertificateError::UnknownIssuer;
    let way_out = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(UnknownIssuer)) => {
            "set PARAPH_CA_FILE to the certificate of its issuer"
        }
        Some(rustls::Error::InvalidMessage(_)) => "it does not seem to speak TLS",
        _ => return error,
    };
    io::Error::new(error.kind(), format!("{error}; {way_out}"))
}
