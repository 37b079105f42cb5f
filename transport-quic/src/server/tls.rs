//! Whom each of a server's ports lets in.

use std::sync::Arc;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{DigitallySignedStruct, DistinguishedName, RootCertStore, SignatureScheme};
use zabra_core::transport::peer_name;

use super::PortOptions;
use super::authority::new_key;
use crate::keyring::Keyring;
use crate::tuning::CLIENT_PROTOCOL;
use crate::verify::{PROVIDER, name_in, verify_server};
use crate::{Error, Result};

/// The ALPN name of the protocol between servers, which carries its version.
pub(super) const PEER_PROTOCOL: &[u8] = b"zabra-peer/1";

#[derive(Clone)]
pub(super) struct ServerTls {
    pub for_clients: Arc<QuicServerConfig>,
    pub for_peers: Arc<QuicServerConfig>,
    pub to_peers: Arc<QuicClientConfig>,
}

impl ServerTls {
    pub fn new(keyring: Keyring, options: &PortOptions) -> Result<Self> {
        let (clients, peers) = match &keyring.roots {
            Some(roots) => {
                check_own_certificate(&keyring, roots, options)?;
                verifiers(roots, options.requires_client_certificates)?
            }
            None if options.requires_client_certificates => {
                return Err(Error::setting("requiring client certificates takes a CA; set one"));
            }
            None => {
                (WebPkiClientVerifier::no_client_auth(), WebPkiClientVerifier::no_client_auth())
            }
        };
        let identity = keyring.identity.clone().map_or_else(self_signed, Ok)?;
        Ok(Self {
            for_clients: accepting(identity.clone(), clients, CLIENT_PROTOCOL)?,
            for_peers: accepting(identity, peers, PEER_PROTOCOL)?,
            to_peers: keyring.dialing(PEER_PROTOCOL)?,
        })
    }
}

type Verifier = Arc<dyn ClientCertVerifier>;

/// The verifiers of the client port and of the peer port.
fn verifiers(roots: &Arc<RootCertStore>, is_required: bool) -> Result<(Verifier, Verifier)> {
    let strict = WebPkiClientVerifier::builder_with_provider(roots.clone(), PROVIDER.clone());
    let clients = if is_required { strict.clone() } else { strict.clone().allow_unauthenticated() };
    let peers =
        PeerVerifier { roots: roots.clone(), inner: strict.build().map_err(Error::setting)? };
    Ok((clients.build().map_err(Error::setting)?, Arc::new(peers)))
}

/// A server that its peers would reject should say so itself, rather than wait for ever.
fn check_own_certificate(
    keyring: &Keyring,
    roots: &Arc<RootCertStore>,
    options: &PortOptions,
) -> Result<()> {
    let (Some(identity), Some((path, _))) =
        (&keyring.identity, &options.security.certificate_and_key)
    else {
        return Err(Error::setting("a server with a CA needs its certificate and key; set both"));
    };
    let (own, intermediates) = (&identity.cert[0], &identity.cert[1..]);
    let (found, wanted) = (name_in(own).unwrap_or_default(), peer_name(options.id));
    if found != wanted {
        let id = options.id;
        let reason = format!("it names {found:?}; server {id} needs one that names {wanted:?}");
        return Err(Error::file(path, reason));
    }
    let (_, peers) = verifiers(roots, true)?;
    peers.verify_client_cert(own, intermediates, UnixTime::now()).map(drop).map_err(|error| {
        let remedy = "use a current one from the CA, for both server and client authentication";
        Error::file(path, format!("{error}; {remedy}"))
    })
}

/// TLS needs a certificate even where nobody checks it.
fn self_signed() -> Result<Arc<CertifiedKey>> {
    let key = new_key()?;
    let certificate =
        rcgen::CertificateParams::default().self_signed(&key).map_err(Error::setting)?;
    let identity = CertifiedKey::from_der(vec![certificate.into()], key.into(), &PROVIDER);
    Ok(Arc::new(identity.map_err(Error::setting)?))
}

/// Sessions are never resumed: every caller meets the current CA, and none can send early data.
fn accepting(
    identity: Arc<CertifiedKey>,
    verifier: Verifier,
    protocol: &[u8],
) -> Result<Arc<QuicServerConfig>> {
    let mut tls = rustls::ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(Error::setting)?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    tls.alpn_protocols = vec![protocol.to_vec()];
    tls.session_storage = Arc::new(NoServerSessionStorage {});
    tls.send_tls13_tickets = 0;
    Ok(Arc::new(tls.try_into().map_err(Error::setting)?))
}

/// Lets in only callers whose certificate is also good for a server.
#[derive(Debug)]
struct PeerVerifier {
    roots: Arc<RootCertStore>,
    inner: Verifier,
}

impl ClientCertVerifier for PeerVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        verify_server(&self.roots, certificate, intermediates, now)?;
        self.inner.verify_client_cert(certificate, intermediates, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.inner.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.inner.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.inner.supported_verify_schemes()
    }
}
