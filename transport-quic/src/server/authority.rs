//! An ensemble's certificate authority.

use std::path::Path;
use std::time::{Duration, SystemTime};

use rcgen::ExtendedKeyUsagePurpose::{self, ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use rustls::pki_types::DnsName;
use zabra_core::ServerId;
use zabra_core::transport::peer_name;

use crate::keyring::read_key;
use crate::{Error, Result};

const DAY: Duration = Duration::from_secs(24 * 3600);
const CA_DAYS: u32 = 30 * 365;
const CERTIFICATE_DAYS: u32 = 10 * 365;

/// A certificate and its private key, both in PEM.
#[non_exhaustive]
pub struct Issued {
    /// The certificate, which is public.
    pub certificate: String,
    /// The key. Store it where only its owner can read it.
    pub key: String,
}

/// Signs the certificates of one ensemble. They last ten years, and the CA's own thirty.
pub struct Authority(Issuer<'static, KeyPair>);

impl Authority {
    /// A new CA, and its own certificate and key.
    ///
    /// # Errors
    /// [`Error::Setting`] if the system gives no randomness.
    pub fn generate() -> Result<(Self, Issued)> {
        let key = new_key()?;
        let params = ca_params();
        let certificate = params.self_signed(&key).map_err(Error::setting)?.pem();
        let issued = Issued { certificate, key: key.serialize_pem() };
        Ok((Self(Issuer::new(params, key)), issued))
    }

    /// The CA whose key, from [`Authority::generate`], is in this file.
    ///
    /// # Errors
    /// [`Error::File`].
    pub fn load(key_file: &Path) -> Result<Self> {
        let key = KeyPair::try_from(&read_key(key_file)?);
        Ok(Self(Issuer::new(ca_params(), key.map_err(|error| Error::file(key_file, error))?)))
    }

    /// A certificate for server `id`. zabra ignores `hosts`, the server's names and addresses;
    /// they are there for other TLS clients.
    ///
    /// # Errors
    /// [`Error::Setting`] if a host is not ASCII.
    pub fn issue_server(&self, id: ServerId, hosts: &[String]) -> Result<Issued> {
        self.issue([&[peer_name(id)], hosts].concat(), vec![ServerAuth, ClientAuth])
    }

    /// A certificate for a client, which the ACL entry `x509:NAME` matches.
    ///
    /// # Errors
    /// [`Error::Setting`] if `name` is not formed like a host name, or is under `zabra`.
    pub fn issue_client(&self, name: &str) -> Result<Issued> {
        if DnsName::try_from(name).is_err() || name.to_ascii_lowercase().ends_with(".zabra") {
            return Err(Error::setting(format!(
                "{name:?} cannot name a client; use letters, digits, `-` and `.` as in a host \
                 name, and do not end in `.zabra`"
            )));
        }
        self.issue(vec![name.to_owned()], vec![ClientAuth])
    }

    fn issue(&self, names: Vec<String>, uses: Vec<ExtendedKeyUsagePurpose>) -> Result<Issued> {
        let mut params = named(&names[0], CERTIFICATE_DAYS);
        params.subject_alt_names = CertificateParams::new(names)
            .map_err(|error| Error::setting(format!("{error}; write host names in ASCII")))?
            .subject_alt_names;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = uses;
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.0).map_err(Error::setting)?.pem();
        Ok(Issued { certificate, key: key.serialize_pem() })
    }
}

/// P-256, because with rcgen's default of P-384 a handshake costs several times as much.
pub(super) fn new_key() -> Result<KeyPair> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(Error::setting)
}

fn ca_params() -> CertificateParams {
    let mut params = named("zabra CA", CA_DAYS);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn named(name: &str, days: u32) -> CertificateParams {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let now = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(since_1970.as_secs());
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    // Another machine's clock may be behind this one's.
    params.not_before = now - DAY;
    params.not_after = now + DAY * days;
    params
}
