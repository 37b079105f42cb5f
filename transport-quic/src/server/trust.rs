//! Whose certificates a server accepts.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use x509_parser::parse_x509_certificate;

use crate::verify::{PROVIDER, verify_server};

/// Which certificates are good, and whether a caller needs one. The default accepts none.
#[derive(Clone, Debug, Default)]
pub(super) struct Trust {
    authorities: Option<(Arc<RootCertStore>, Arc<dyn ClientCertVerifier>)>,
    /// Java trusts a certificate that is itself in the trust store, whoever signed it.
    listed: Vec<CertificateDer<'static>>,
    is_optional: bool,
    is_for_servers: bool,
}

impl Trust {
    pub fn in_authorities(roots: Arc<RootCertStore>) -> Self {
        let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), PROVIDER.clone());
        Self {
            authorities: clients.build().ok().map(|clients| (roots, clients)),
            ..Self::default()
        }
    }

    pub fn in_store(listed: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(listed.iter().cloned());
        Self { listed, ..Self::in_authorities(Arc::new(roots)) }
    }

    /// Whether a caller may show no certificate.
    pub fn optional(self, is_optional: bool) -> Self {
        Self { is_optional, ..self }
    }

    /// Lets in only callers whose certificate is also good for a server.
    pub fn for_servers(self) -> Self {
        Self { is_for_servers: true, ..self }
    }

    fn authorities(&self) -> Result<&(Arc<RootCertStore>, Arc<dyn ClientCertVerifier>), Error> {
        self.authorities.as_ref().ok_or(CertificateError::UnknownIssuer.into())
    }

    /// Whether `certificate` is trusted as it stands. An error if it would be, but for its dates.
    fn lists(&self, certificate: &CertificateDer<'_>, now: UnixTime) -> Result<bool, Error> {
        if !self.listed.contains(certificate) {
            return Ok(false);
        }
        let (_, parsed) =
            parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
        let validity = parsed.validity();
        match now.as_secs().cast_signed() {
            now if now < validity.not_before.timestamp() => {
                Err(CertificateError::NotValidYet.into())
            }
            now if now > validity.not_after.timestamp() => Err(CertificateError::Expired.into()),
            _ => Ok(true),
        }
    }
}

/// The checks of a handshake's signature, which both kinds of verifier have.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &PROVIDER.signature_verification_algorithms;
            verify_tls12_signature(message, certificate, signature, algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &PROVIDER.signature_verification_algorithms;
            verify_tls13_signature(message, certificate, signature, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            PROVIDER.signature_verification_algorithms.supported_schemes()
        }
    };
}

impl ClientCertVerifier for Trust {
    fn client_auth_mandatory(&self) -> bool {
        !self.is_optional
    }

    /// Given hints, Java hides a certificate from another CA, and the log could not name the cause.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if self.lists(certificate, now)? {
            return Ok(ClientCertVerified::assertion());
        }
        let (roots, clients) = self.authorities()?;
        if self.is_for_servers {
            verify_server(roots, certificate, intermediates, now, None)?;
        }
        clients.verify_client_cert(certificate, intermediates, now)
    }

    signature_checks!();
}

/// For peers with key stores. Their host is checked after the handshake, since that can take DNS.
impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.lists(certificate, now)? {
            verify_server_cert_signed_by_trust_anchor(
                &ParsedCertificate::try_from(certificate)?,
                &self.authorities()?.0,
                intermediates,
                now,
                PROVIDER.signature_verification_algorithms.all,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    signature_checks!();
}
