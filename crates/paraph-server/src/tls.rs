//! The API's certificate, which can be replaced while the kernel serves.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use paraph_core::Printable;
use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

pub struct Tls {
    certificate: PathBuf,
    key: PathBuf,
    config: RwLock<Arc<ServerConfig>>,
}

/// None of these quotes a file, which may be a key.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("{}: {cause}", Printable(.path.display()))]
    File { path: PathBuf, cause: io::Error },
    #[error("{} has no certificate in PEM form", Printable(.0.display()))]
    NoCertificate(PathBuf),
    #[error("{} has no private key in PEM form, or only one with a passphrase", Printable(.0.display()))]
    NoKey(PathBuf),
    #[error("the certificate and the key cannot be used together: {0}")]
    Unfit(rustls::Error),
}

impl Tls {
    /// From two PEM files: the chain, with its own certificate first, and the key.
    pub fn open(certificate: PathBuf, key: PathBuf) -> Result<Self, TlsError> {
        Ok(Self { config: config(&certificate, &key)?.into(), certificate, key })
    }

    /// If the files are bad now, the old certificate stays.
    pub(crate) fn reload(&self) -> Result<(), TlsError> {
        config(&self.certificate, &self.key).map(|new| *self.config.write() = new)
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptor {
        self.config.read().clone().into()
    }
}

fn config(certificate: &Path, key: &Path) -> Result<Arc<ServerConfig>, TlsError> {
    let chain = CertificateDer::pem_slice_iter(&read(certificate)?).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain = chain.ok_or_else(|| TlsError::NoCertificate(certificate.to_owned()))?;
    let key =
        PrivateKeyDer::from_pem_slice(&read(key)?).map_err(|_| TlsError::NoKey(key.to_owned()))?;
    let provider = paraph_outbound::provider();
    ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key))
        .map(Arc::new)
        .map_err(TlsError::Unfit)
}

fn read(path: &Path) -> Result<Vec<u8>, TlsError> {
    let bytes = std::fs::read(path).map_err(|cause| TlsError::File { path: path.into(), cause })?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}
