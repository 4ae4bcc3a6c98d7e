//! Whom a TLS client believes: the system's root certificates, or those in one file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore,
    SignatureScheme, WantsVerifier,
};

#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error("{path:?} is not a CA file: {cause}")]
    File { path: PathBuf, cause: String },
    #[error("this system has no root certificates; install them, or name a CA file")]
    NoRoots,
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}

/// The usual checks, but a server may show the very certificate that a CA file names. What
/// `openssl req -x509` makes is marked as an authority's, and would be refused for that.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    named: Vec<CertificateDer<'static>>,
}

/// With no file, the system's roots.
pub fn trusting(ca_file: Option<&Path>) -> Result<ClientConfig, TrustError> {
    let mut roots = RootCertStore::empty();
    let named = match ca_file {
        Some(path) => add_file(&mut roots, path)
            .map_err(|cause| TrustError::File { path: path.to_owned(), cause })?,
        None => {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            vec![]
        }
    };
    let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build();
    let verifier = Verifier { usual: usual.map_err(|_| TrustError::NoRoots)?, named };
    Ok(builder()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

/// For a client that must have a configuration, but speaks only plain HTTP. It reads no roots.
pub fn trusting_nobody() -> Result<ClientConfig, TrustError> {
    Ok(builder()?.with_root_certificates(RootCertStore::empty()).with_no_client_auth())
}

fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, rustls::Error> {
    ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()
}

/// Whether naming a CA file could mend it.
pub fn is_of_unknown_issuer(error: &rustls::Error) -> bool {
    *error == CertificateError::UnknownIssuer.into() || is_an_authoritys(error)
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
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

fn add_file(
    roots: &mut RootCertStore,
    path: &Path,
) -> Result<Vec<CertificateDer<'static>>, String> {
    let bytes = std::fs::read(path).map_err(|cause| cause.to_string())?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    // The parser's own message may quote the file, and that may be a key.
    let all = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>().ok();
    let all = all.filter(|all| !all.is_empty()).ok_or("it has no certificate in PEM form")?;
    all.iter().try_for_each(|one| roots.add(one.clone())).map_err(|cause| cause.to_string())?;
    Ok(all)
}

fn is_an_authoritys(error: &rustls::Error) -> bool {
    matches!(error, rustls::Error::InvalidCertificate(CertificateError::Other(other))
        if other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity))
}
