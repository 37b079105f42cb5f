//! Serving HTTPS.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};
use tokio_rustls::server::TlsStream;

use crate::{Error, Result};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 1024;

/// A certificate and its key.
#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// Reads a chain of certificates and its private key, both in PEM.
    ///
    /// # Errors
    /// [`Error::Io`] if a file cannot be read, is not PEM, or the two do not belong together.
    pub fn load(certificate: &Path, key: &Path) -> Result<Self> {
        let refusal = |path: &Path, wanted: &str, cause: &dyn std::error::Error| {
            Error::io(path)(io::Error::other(format!("{cause}; give {wanted}, in PEM")))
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

    pub(super) fn wrap<L: Listener>(self, inner: L) -> TlsListener<L> {
        TlsListener { inner, acceptor: self.0, handshakes: JoinSet::new() }
    }
}

type Connection<L> = (TlsStream<<L as Listener>::Io>, <L as Listener>::Addr);

/// Shakes hands in the background, so that a slow client holds up no other.
pub(super) struct TlsListener<L: Listener> {
    inner: L,
    acceptor: TlsAcceptor,
    handshakes: JoinSet<Option<Connection<L>>>,
}

impl<L: Listener<Addr: 'static>> Listener for TlsListener<L> {
    type Io = TlsStream<L::Io>;
    type Addr = L::Addr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            tokio::select! {
                (stream, peer) = self.inner.accept(), if self.handshakes.len() < MAX_HANDSHAKES => {
                    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream));
                    self.handshakes.spawn(async { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(done) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = done {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.inner.local_addr()
    }
}
