//! Certificates and keys from files, and the TLS settings that follow those files as they change.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use quinn::crypto::rustls::QuicClientConfig;
use rustls::RootCertStore;
use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::verify::{PROVIDER, ServerVerifier};
use crate::{Error, Result, Security};

pub(crate) const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
/// A handshake goes ahead with what it has rather than wait on a slow disk.
const RELOAD_PATIENCE: Duration = Duration::from_millis(100);

/// What the files of a [`Security`] held at one moment.
pub(crate) struct Keyring {
    pub roots: Option<Arc<RootCertStore>>,
    pub identity: Option<Arc<CertifiedKey>>,
}

impl Keyring {
    pub fn read(security: &Security) -> Result<Self> {
        let identity = security.certificate_and_key.as_ref();
        Ok(Self {
            roots: security.ca.as_deref().map(read_roots).transpose()?,
            identity: identity.map(|(chain, key)| read_identity(chain, key)).transpose()?,
        })
    }

    /// TLS for dialling a server. Sessions are never resumed, so there is no early data to replay.
    pub fn dialing(&self, protocol: &[u8]) -> Result<Arc<QuicClientConfig>> {
        let builder = rustls::ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(Error::setting)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(ServerVerifier(self.roots.clone())));
        let mut tls = match self.identity.clone() {
            Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
            None => builder.with_no_client_auth(),
        };
        tls.alpn_protocols = vec![protocol.to_vec()];
        tls.resumption = Resumption::disabled();
        tls.enable_sni = false;
        Ok(Arc::new(tls.try_into().map_err(Error::setting)?))
    }
}

/// A file's text, without the byte order mark and indentation that editors and pasting leave.
fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let text = fs::read_to_string(path)
        .map_err(|error| Error::file(path, format!("{error}; give a readable PEM file")))?;
    let lines: Vec<&str> = text.lines().map(|line| line.trim_matches('\u{feff}').trim()).collect();
    Ok(lines.join("\n").into_bytes())
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(&read_pem(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(Error::file(path, "expected whole certificates in PEM (BEGIN CERTIFICATE)")),
    }
}

pub(crate) fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(&read_pem(path)?).map_err(|_| {
        Error::file(path, "expected an unencrypted private key in PEM (BEGIN PRIVATE KEY)")
    })
}

fn read_roots(path: &Path) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    for certificate in read_certificates(path)? {
        roots.add(certificate).map_err(|error| Error::file(path, error))?;
    }
    Ok(Arc::new(roots))
}

fn read_identity(chain: &Path, key: &Path) -> Result<Arc<CertifiedKey>> {
    match CertifiedKey::from_der(read_certificates(chain)?, read_key(key)?, &PROVIDER) {
        Ok(identity) => Ok(Arc::new(identity)),
        Err(error) => {
            let chain = chain.display();
            Err(Error::file(key, format!("it is not the key of {chain} ({error}); give that one")))
        }
    }
}

/// A value made from files, and made again when it is used and over a second old.
pub(crate) struct Reloading<T> {
    make: Box<dyn Fn() -> Result<T> + Send + Sync>,
    has_files: bool,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: T,
    /// `None` while the files are being read.
    read_at: Option<Instant>,
    complaint: Option<String>,
}

impl<T: Clone + Send + 'static> Reloading<T> {
    pub fn new(
        security: &Security,
        make: impl Fn(Keyring) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let has_files = security.ca.is_some() || security.certificate_and_key.is_some();
        let security = security.clone();
        let make = Box::new(move || make(Keyring::read(&security)?));
        let state = State { value: make()?, read_at: Some(Instant::now()), complaint: None };
        Ok(Arc::new(Self { make, has_files, state: Mutex::new(state) }))
    }

    pub async fn fresh(self: &Arc<Self>) -> T {
        let is_stale = |read_at: &mut Instant| read_at.elapsed() >= RELOAD_INTERVAL;
        if self.has_files && self.state.lock().unwrap().read_at.take_if(is_stale).is_some() {
            let this = self.clone();
            let reload = tokio::task::spawn_blocking(move || this.reload());
            let _ = tokio::time::timeout(RELOAD_PATIENCE, reload).await;
        }
        self.last()
    }

    pub fn last(&self) -> T {
        self.state.lock().unwrap().value.clone()
    }

    /// Files caught half replaced, or replaced by bad ones, leave the last good value in use.
    fn reload(&self) {
        let made = (self.make)();
        let mut state = self.state.lock().unwrap();
        state.read_at = Some(Instant::now());
        let complaint = made.map(|value| state.value = value).err().map(|error| error.to_string());
        if let Some(cause) = complaint.as_ref().filter(|_| complaint != state.complaint) {
            tracing::warn!(cause, "keeping the certificates that were last good");
        }
        state.complaint = complaint;
    }
}
