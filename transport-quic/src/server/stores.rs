//! Java's key stores and trust stores, in JKS, PKCS#12 or PEM.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs};

use p12_keystore::{KeyStoreEntry, Pkcs12ImportPolicy};
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::pem::Pem;

use crate::keyring::tidy_pem;
use crate::verify::PROVIDER;
use crate::{Error, Result};

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const JKS_DIGEST_BYTES: usize = 20;
/// A DER sequence with a length of several bytes, or of none. No text begins so.
const PKCS12_START: [std::ops::RangeInclusive<u8>; 2] = [0x30..=0x30, 0x80..=0x84];
const WRONG_PASSWORD: &str = "the password is wrong, or the file is damaged";

/// What `ssl.*` or `ssl.quorum.*` in a `zoo.cfg` say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stores {
    /// Holds the server's key and certificates.
    pub keys: Store,
    /// Holds the certificates that others' must lead to.
    pub trusted: Option<Store>,
    /// The versions of TLS for ZooKeeper's clients, such as `TLSv1.3`; empty for all.
    pub versions: Vec<String>,
    /// The cipher suites for ZooKeeper's clients, by their IANA names; empty for all.
    pub suites: Vec<String>,
}

impl Stores {
    pub(super) fn files(&self) -> impl Iterator<Item = PathBuf> {
        [&self.keys].into_iter().chain(&self.trusted).flat_map(|store| match &store.password {
            Password::Text(_) => vec![store.path.clone()],
            Password::File(file) => vec![store.path.clone(), file.clone()],
        })
    }
}

/// One file. Its content tells its format.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Store {
    /// Where it is.
    pub path: PathBuf,
    /// Opens both the file and its key.
    pub password: Password,
}

/// A store's password. Its `Debug` shows none.
#[derive(Clone, PartialEq, Eq)]
pub enum Password {
    /// Empty for none.
    Text(String),
    /// A file whose one line it is.
    File(PathBuf),
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password")
    }
}

impl Store {
    pub(super) fn key(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        let reason = "it gives no key with its certificate; check the file and its password";
        self.read()?.identity.ok_or_else(|| Error::file(&self.path, reason))
    }

    pub(super) fn identity(&self) -> Result<Arc<CertifiedKey>> {
        let (chain, key) = self.key()?;
        CertifiedKey::from_der(chain, key, &PROVIDER).map(Arc::new).map_err(|error| {
            let remedy = "use RSA of 2048 bits or more, P-256, P-384 or Ed25519, with its \
                certificate first";
            Error::file(&self.path, format!("{error}; {remedy}"))
        })
    }

    pub(super) fn trusted(&self) -> Result<Vec<CertificateDer<'static>>> {
        let trusted = Some(self.read()?.trusted).filter(|trusted| !trusted.is_empty());
        trusted.ok_or_else(|| Error::file(&self.path, "it holds no trusted certificate"))
    }

    fn read(&self) -> Result<Contents> {
        let unreadable = |path: &Path, error| Error::file(path, format!("{error}; check the path"));
        let password = match &self.password {
            Password::Text(text) => text.clone(),
            Password::File(file) => {
                let text = fs::read_to_string(file).map_err(|error| unreadable(file, error))?;
                text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()
            }
        };
        let bytes = fs::read(&self.path).map_err(|error| unreadable(&self.path, error))?;
        Contents::parse(&bytes, &password).map_err(|reason| Error::file(&self.path, reason))
    }
}

/// What a store holds.
#[derive(Default)]
pub struct Contents {
    /// The first key, and its chain.
    pub identity: Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>,
    /// What Java trusts, given this as a trust store.
    pub trusted: Vec<CertificateDer<'static>>,
}

impl Contents {
    /// Reads a store in any of the three formats.
    ///
    /// # Errors
    /// The reason, which never holds the password.
    pub fn parse(bytes: &[u8], password: &str) -> Result<Self, String> {
        if bytes.starts_with(&JKS_MAGIC) {
            Self::from_jks(bytes, password).map_err(|error| match error {
                jks::KeyStoreError::InvalidDigest => WRONG_PASSWORD.to_owned(),
                other => format!("it is a damaged JKS file ({other})"),
            })
        } else if PKCS12_START.iter().zip(bytes).all(|(range, byte)| range.contains(byte)) {
            Self::from_pkcs12(bytes, password)
        } else {
            Self::from_pem(bytes, password)
        }
    }

    fn from_jks(bytes: &[u8], password: &str) -> jks::Result<Self> {
        let secret: Vec<u8> = password.encode_utf16().flat_map(u16::to_be_bytes).collect();
        // As in Java, a store without a password is taken unchecked. Otherwise the check comes
        // first, because the parser believes the counts that it reads.
        if !password.is_empty() {
            let (body, mut digest) = bytes.split_at(bytes.len().saturating_sub(JKS_DIGEST_BYTES));
            let mut decoder = jks::decoder::Decoder::new(&mut digest);
            for part in [&secret, jks::common::WHITENER_MESSAGE, body] {
                decoder.update_digest(part);
            }
            decoder.verify_digest()?;
        }
        let mut store = jks::KeyStore::with_options(jks::KeyStoreOptions {
            ordered_aliases: true,
            case_exact_aliases: true,
            password_bytes: <[u8]>::to_vec,
            ..Default::default()
        });
        match store.load(bytes, &secret) {
            Ok(()) | Err(jks::KeyStoreError::InvalidDigest) => {}
            Err(error) => return Err(error),
        }
        let mut contents = Self::default();
        for alias in store.aliases() {
            if let Ok(entry) = store.get_trusted_certificate_entry(&alias) {
                contents.trusted.push(entry.certificate.content.into());
            } else if !password.is_empty() {
                let entry = store.get_private_key_entry(&alias, &secret)?;
                let chain = entry.certificate_chain.into_iter().map(|link| link.content.into());
                contents.add_key(chain.collect(), entry.private_key);
            }
        }
        Ok(contents)
    }

    fn from_pkcs12(bytes: &[u8], password: &str) -> Result<Self, String> {
        let store =
            p12_keystore::KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict)
                .map_err(|error| format!("{WRONG_PASSWORD} (PKCS#12: {error})"))?;
        let der = |certificate: &p12_keystore::Certificate| certificate.as_der().to_vec().into();
        let mut contents = Self::default();
        for (_, entry) in store.entries() {
            match entry {
                KeyStoreEntry::Certificate(certificate) => contents.trusted.push(der(certificate)),
                KeyStoreEntry::PrivateKeyChain(entry) => {
                    let chain = entry.certs().iter().map(der).collect();
                    contents.add_key(chain, entry.key().as_der().to_vec());
                }
                KeyStoreEntry::Secret(_) => {}
            }
        }
        Ok(contents)
    }

    fn from_pem(bytes: &[u8], password: &str) -> Result<Self, String> {
        let text = tidy_pem(&String::from_utf8_lossy(bytes));
        let chain = CertificateDer::pem_slice_iter(&text).collect::<Result<Vec<_>, _>>().ok();
        let chain = chain.filter(|chain| !chain.is_empty());
        let chain = chain.ok_or("it is neither JKS, nor PKCS#12, nor PEM with certificates")?;
        let mut sections = Pem::iter_from_buffer(&text).map_while(Result::ok);
        let key = match sections.find(|section| section.label == "ENCRYPTED PRIVATE KEY") {
            None => PrivateKeyDer::from_pem_slice(&text).ok(),
            Some(section) => {
                let sealed = EncryptedPrivateKeyInfoRef::try_from(&section.contents[..]);
                let key = sealed.and_then(|sealed| sealed.decrypt(password)).map_err(
                    |_| "the password is wrong, or the key is not encrypted with PBES2 and AES",
                )?;
                Some(PrivatePkcs8KeyDer::from(key.as_bytes().to_vec()).into())
            }
        };
        Ok(Self { identity: key.map(|key| (chain.clone(), key)), trusted: chain })
    }

    fn add_key(&mut self, chain: Vec<CertificateDer<'static>>, key: Vec<u8>) {
        if let Some(own) = chain.first() {
            self.trusted.push(own.clone());
            self.identity.get_or_insert((chain, PrivatePkcs8KeyDer::from(key).into()));
        }
    }
}
