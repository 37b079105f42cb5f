//! Certificates and keys from files, and the TLS settings that follow those files as they change.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use quinn::crypto::rustls::QuicClientConfig;
use rustls::RootCertStore;
use rustls::client::Resumption;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::tuning::Callers;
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

    pub fn dialing(&self, callers: Callers) -> Result<Dialing> {
        let verifier = Arc::new(ServerVerifier { roots: self.roots.clone(), callers });
        Dialing::new(verifier, self.identity.clone(), callers)
    }
}

/// TLS for dialling a server, over each route.
#[derive(Clone)]
pub(crate) struct Dialing {
    pub quic: Arc<QuicClientConfig>,
    pub tcp: Arc<rustls::ClientConfig>,
}

impl Dialing {
    /// Sessions are never resumed, so there is no early data to replay.
    pub fn new(
        verifier: Arc<dyn ServerCertVerifier>,
        identity: Option<Arc<CertifiedKey>>,
        callers: Callers,
    ) -> Result<Self> {
        let builder = rustls::ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(Error::setting)?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let mut tls = match identity {
            Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
            None => builder.with_no_client_auth(),
        };
        tls.alpn_protocols = vec![callers.protocol().to_vec()];
        tls.resumption = Resumption::disabled();
        tls.enable_sni = false;
        let tcp = Arc::new(tls);
        Ok(Self { quic: Arc::new(tcp.clone().try_into().map_err(Error::setting)?), tcp })
    }
}

/// `text` without the byte order mark and indentation that editors and pasting leave.
pub(crate) fn tidy_pem(text: &str) -> Vec<u8> {
    let lines: Vec<&str> = text.lines().map(|line| line.trim_matches('\u{feff}').trim()).collect();
    lines.join("\n").into_bytes()
}

fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let text = fs::read_to_string(path)
        .map_err(|error| Error::file(path, format!("{error}; give a readable PEM file")))?;
    Ok(tidy_pem(&text))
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

/// A value made from files, and made again if they have changed when it is used and over a
/// second old.
pub(crate) struct Reloading<T> {
    make: Box<dyn Fn() -> Result<T> + Send + Sync>,
    files: Vec<PathBuf>,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: T,
    /// What the files held. Opening a key store is slow by design, so it is not done in vain.
    made_from: Vec<Vec<u8>>,
    /// `None` while the files are being read.
    read_at: Option<Instant>,
    complaint: Option<String>,
}

impl<T: Clone + Send + 'static> Reloading<T> {
    pub fn new(
        files: Vec<PathBuf>,
        make: impl Fn() -> Result<T> + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let (made_from, value) = (contents(&files), make()?);
        let state = State { value, made_from, read_at: Some(Instant::now()), complaint: None };
        Ok(Arc::new(Self { make: Box::new(make), files, state: Mutex::new(state) }))
    }

    pub async fn fresh(self: &Arc<Self>) -> T {
        let is_stale = |read_at: &mut Instant| read_at.elapsed() >= RELOAD_INTERVAL;
        if !self.files.is_empty() && self.state.lock().unwrap().read_at.take_if(is_stale).is_some()
        {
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
        let found = contents(&self.files);
        let has_changed = self.state.lock().unwrap().made_from != found;
        let made = has_changed.then(&self.make).transpose();
        let mut state = self.state.lock().unwrap();
        state.read_at = Some(Instant::now());
        let complaint = made.as_ref().err().map(ToString::to_string);
        if let Ok(Some(value)) = made {
            (state.value, state.made_from) = (value, found);
            tracing::info!("took up changed certificates");
        }
        if let Some(cause) = complaint.as_ref().filter(|_| complaint != state.complaint) {
            tracing::warn!(cause, "keeping the certificates that were last good");
        }
        state.complaint = complaint;
    }
}

fn contents(files: &[PathBuf]) -> Vec<Vec<u8>> {
    files.iter().map(|file| fs::read(file).unwrap_or_default()).collect()
}
