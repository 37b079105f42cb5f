//! The certificate for HTTPS.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

/// A certificate and its key.
#[derive(Clone)]
pub struct Tls(pub(crate) TlsAcceptor);

/// Why a certificate or key cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {path:?}: {reason}")]
#[non_exhaustive]
pub struct TlsError {
    /// The file.
    pub path: PathBuf,
    /// The cause and remedy.
    pub reason: String,
}

impl Tls {
    /// Reads a chain of certificates and its private key, both in PEM.
    ///
    /// # Errors
    /// If a file cannot be read, is not PEM, or the two do not belong together.
    pub fn load(certificate: &Path, key: &Path) -> Result<Self, TlsError> {
        let refusal = |path: &Path, wanted: &str, cause: &dyn std::error::Error| TlsError {
            path: path.to_owned(),
            reason: format!("{cause}; give {wanted}, in PEM"),
        };
        let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
        let chain = chain.map_err(|error| refusal(certificate, "a certificate", &error))?;
        let secret = PrivateKeyDer::from_pem_file(key);
        let secret = secret.map_err(|error| refusal(key, "a private key", &error))?;
        #[allow(deprecated, reason = "ring is the one provider that zabra links")]
        let provider = Arc::new(crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
            .map_err(|error| refusal(certificate, "the certificate of the key", &error))?;
        Ok(Self(Arc::new(config).into()))
    }
}
