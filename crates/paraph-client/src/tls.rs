//! Whom a client believes to be a node, and the handshake.

use std::io;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore,
    SignatureScheme, StreamOwned,
};

use crate::{Error, Home};

pub(crate) struct Tls(Arc<ClientConfig>);

/// The usual checks, but a node may show the very certificate that a CA file names. What
/// `openssl req -x509` makes is marked as an authority's, and would be refused for that.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    named: Vec<CertificateDer<'static>>,
}

impl Tls {
    /// Trusts the file that `$PARAPH_CA_FILE` names, or else the home's, or else the system's roots.
    pub(crate) fn new(home: Option<&Home>) -> Result<Self, Error> {
        let named = std::env::var_os("PARAPH_CA_FILE").filter(|path| !path.is_empty());
        let kept = || home.map(Home::ca_file).filter(|path| path.exists());
        let mut roots = RootCertStore::empty();
        let named = match named.map(PathBuf::from).or_else(kept) {
            Some(path) => add_file(&mut roots, &path)?,
            None => {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                vec![]
            }
        };
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds in seconds"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
        let verifier = Verifier { usual: usual.build().map_err(|_| Error::NoRoots)?, named };
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::NotStarted(error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(Self(Arc::new(config.with_no_client_auth())))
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

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.usual.verify_server_cert(own, chain, name, ocsp, now) {
            // Its dates have been checked by the time that this is found.
            Err(error) if is_an_authoritys(&error) && self.named.contains(own) => {
                verify_server_name(&own.try_into()?, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls12_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls13_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

fn add_file(roots: &mut RootCertStore, path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let bad = |cause: String| Error::BadFile { path: path.to_owned(), what: "a CA file", cause };
    let bytes = std::fs::read(path).map_err(Error::file(path))?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    // The parser's own message may quote the file, and that may be a key.
    let all = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>().ok();
    let all = all.filter(|all| !all.is_empty());
    let all = all.ok_or_else(|| bad("it has no certificate in PEM form".to_owned()))?;
    all.iter().try_for_each(|one| roots.add(one.clone())).map_err(|it| bad(it.to_string()))?;
    Ok(all)
}

fn is_an_authoritys(error: &rustls::Error) -> bool {
    matches!(error, rustls::Error::InvalidCertificate(CertificateError::Other(other))
        if other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity))
}

fn explain(error: io::Error) -> io::Error {
    let way_out = match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
        Some(cause)
            if *cause == CertificateError::UnknownIssuer.into() || is_an_authoritys(cause) =>
        {
            "set PARAPH_CA_FILE to the certificate of its issuer"
        }
        Some(rustls::Error::InvalidMessage(_)) => "it does not seem to speak TLS",
        _ => return error,
    };
    io::Error::new(error.kind(), format!("{error}; {way_out}"))
}
