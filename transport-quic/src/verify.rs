//! What makes a certificate a server's, and the name that a certificate vouches for.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::ring::{self, cipher_suite, kx_group};
use rustls::crypto::{CryptoProvider, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, DigitallySignedStruct, PeerIncompatible, RootCertStore, SignatureScheme,
};
use zabra_core::ServerId;
use zabra_core::transport::peer_name;

use crate::tuning::Callers;

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
pub(crate) static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    // Every TLS 1.3 peer has P-256. Given the choice, a server takes the far slower P-384.
    let kx_groups = vec![kx_group::SECP256R1];
    let cipher_suites = vec![
        cipher_suite::TLS13_AES_128_GCM_SHA256,
        cipher_suite::TLS13_AES_256_GCM_SHA384,
        cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
    ];
    Arc::new(CryptoProvider { kx_groups, cipher_suites, ..ring::default_provider() })
});

pub(crate) fn is_peer_name(name: &str) -> bool {
    let digits = name.trim_matches(|letter: char| !letter.is_ascii_digit());
    digits.parse().is_ok_and(|id| peer_name(ServerId(id)) == name)
}

/// A certificate's peer name if it has one, or else its first DNS name, or else its first URI.
pub(crate) fn name_in(certificate: &CertificateDer<'_>) -> Option<String> {
    let parsed = webpki::EndEntityCert::try_from(certificate).ok()?;
    let name = parsed.valid_dns_names().find(|name| is_peer_name(name));
    name.or_else(|| parsed.valid_dns_names().chain(parsed.valid_uri_names()).next())
        .map(str::to_owned)
}

/// A server's certificate comes from the CA, may be used to serve, and carries a peer name or
/// else, where that is given, the name of its `host`.
pub(crate) fn verify_server(
    roots: &RootCertStore,
    certificate: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    now: UnixTime,
    host: Option<&ServerName<'_>>,
) -> Result<(), rustls::Error> {
    let parsed = ParsedCertificate::try_from(certificate)?;
    let algorithms = PROVIDER.signature_verification_algorithms.all;
    verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, algorithms)?;
    match (name_in(certificate), host) {
        (Some(name), _) if is_peer_name(&name) => Ok(()),
        (_, Some(host)) => verify_server_name(&parsed, host),
        (_, None) => Err(CertificateError::NotValidForName.into()),
    }
}

/// Accepts any server that the CA has certified or, without a CA, any server.
#[derive(Debug)]
pub(crate) struct ServerVerifier {
    pub roots: Option<Arc<RootCertStore>>,
    pub callers: Callers,
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            // A server that runs on ZooKeeper's key stores has no peer name to show a client.
            let host = Some(host).filter(|_| self.callers == Callers::Clients);
            verify_server(roots, certificate, intermediates, now, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(PeerIncompatible::Tls13RequiredForQuic.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        verify_tls13_signature(message, certificate, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
