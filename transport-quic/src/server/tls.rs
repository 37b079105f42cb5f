//! Whom each of a server's ports lets in.

use std::sync::Arc;

use quinn::crypto::rustls::QuicServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::UnixTime;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ServerConfig, SupportedProtocolVersion};
use zabra_core::transport::peer_name;

use super::authority::new_key;
use super::options::NativeClients;
use super::trust::Trust;
use super::{ClientCertificates, PortOptions, Stores};
use crate::keyring::{Dialing, Keyring};
use crate::tuning::Callers;
use crate::verify::{PROVIDER, name_in};
use crate::{Error, Result};

/// TLS for native callers, over each route.
#[derive(Clone)]
pub(super) struct Accepting {
    pub quic: Arc<QuicServerConfig>,
    pub tcp: Arc<ServerConfig>,
}

#[derive(Clone)]
pub(super) struct ServerTls {
    for_clients: Accepting,
    for_peers: Accepting,
    pub to_peers: Dialing,
    pub for_zookeeper: Option<Arc<ServerConfig>>,
    /// Whether the certificates of ZooKeeper's clients come from the CA of the native clients.
    pub names_zookeeper_callers: bool,
}

/// What a port shows, and whom it trusts.
#[derive(Clone)]
struct Side {
    identity: Arc<CertifiedKey>,
    trust: Option<Trust>,
}

impl Side {
    fn read(stores: &Stores) -> Result<Self> {
        let trusted = stores.trusted.as_ref().map(|store| store.trusted()).transpose()?;
        Ok(Self { identity: stores.keys.identity()?, trust: trusted.map(Trust::in_store) })
    }

    fn asking(mut self, certificates: ClientCertificates) -> Result<Self> {
        self.trust = match (certificates, self.trust) {
            (ClientCertificates::Required, None) => {
                return Err(Error::setting("requiring client certificates takes a CA; set one"));
            }
            (ClientCertificates::Ignored, _) | (_, None) => None,
            (_, Some(trust)) => Some(trust.optional(certificates == ClientCertificates::Optional)),
        };
        Ok(self)
    }

    /// Sessions are never resumed: every caller meets the current CA, and none can send early data.
    fn config(
        self,
        provider: Arc<CryptoProvider>,
        versions: &[&'static SupportedProtocolVersion],
    ) -> Result<ServerConfig, rustls::Error> {
        let verifier = self.trust.map_or_else(WebPkiClientVerifier::no_client_auth, |trust| {
            Arc::new(trust) as Arc<dyn ClientCertVerifier>
        });
        let mut tls = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(self.identity)));
        tls.session_storage = Arc::new(NoServerSessionStorage {});
        tls.send_tls13_tickets = 0;
        Ok(tls)
    }

    fn for_natives(self, callers: Callers) -> Result<Accepting> {
        let mut tls = self.config(PROVIDER.clone(), &[&TLS13]).map_err(Error::setting)?;
        tls.alpn_protocols = vec![callers.protocol().to_vec()];
        let tcp = Arc::new(tls);
        Ok(Accepting { quic: Arc::new(tcp.clone().try_into().map_err(Error::setting)?), tcp })
    }

    /// Other clients than zabra's need the library's whole choice of suites and key exchanges.
    fn for_zookeeper(self, stores: Option<&Stores>) -> Result<Arc<ServerConfig>> {
        let allows = |list: Option<&Vec<String>>, name: &str| {
            list.is_none_or(|list| {
                list.is_empty() || list.iter().any(|it| it.eq_ignore_ascii_case(name))
            })
        };
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let mut provider = rustls::crypto::ring::default_provider();
        provider.cipher_suites.retain(|suite| {
            let name = format!("{:?}", suite.suite()).replace("TLS13_", "TLS_");
            allows(stores.map(|stores| &stores.suites), &name)
        });
        let versions: Vec<_> = [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)]
            .into_iter()
            .filter(|(name, _)| allows(stores.map(|stores| &stores.versions), name))
            .map(|(_, version)| version)
            .collect();
        self.config(Arc::new(provider), &versions).map(Arc::new).map_err(|_| {
            Error::setting(
                "`ssl.enabledProtocols` and `ssl.ciphersuites` leave nothing that zabra has; allow \
                 TLSv1.3, or TLSv1.2 with ECDHE and AES-GCM or ChaCha20",
            )
        })
    }
}

impl ServerTls {
    pub fn read(options: &PortOptions) -> Result<Self> {
        let keyring = Keyring::read(&options.security)?;
        let trust = keyring.roots.clone().map(Trust::in_authorities);
        if let Some(trust) = &trust {
            check_own_certificate(&keyring, trust, options)?;
        }
        let own = Side { identity: keyring.identity.clone().map_or_else(self_signed, Ok)?, trust };
        let of_clients = options.client_stores.as_ref().map(Side::read).transpose()?;
        let of_peers = options.peer_stores().map(Side::read).transpose()?;

        let (peers, to_peers) = match of_peers.clone() {
            Some(Side { identity, trust }) => {
                let trust = trust.unwrap_or_default();
                let verifier = Arc::new(trust.clone());
                let dialing = Dialing::new(verifier, Some(identity.clone()), Callers::Peers)?;
                (Side { identity, trust: Some(trust) }, dialing)
            }
            None => {
                let trust = own.trust.clone().map(Trust::for_servers);
                (Side { trust, ..own.clone() }, keyring.dialing(Callers::Peers)?)
            }
        };
        let stored = of_clients.clone().or(of_peers).filter(|_| own.trust.is_none());
        let clients = stored.unwrap_or_else(|| own.clone());
        let clients = match options.native_clients {
            NativeClients::Anyone => clients.asking(ClientCertificates::Optional)?,
            NativeClients::Certified => clients.asking(ClientCertificates::Required)?,
            NativeClients::Nobody => Side { trust: Some(Trust::default()), ..clients },
        };
        let names_zookeeper_callers = of_clients.is_none();
        let for_zookeeper = of_clients.or(keyring.identity.is_some().then_some(own)).map(|side| {
            side.asking(options.zookeeper_certificates)?
                .for_zookeeper(options.client_stores.as_ref())
        });
        Ok(Self {
            for_clients: clients.for_natives(Callers::Clients)?,
            for_peers: peers.for_natives(Callers::Peers)?,
            to_peers,
            for_zookeeper: for_zookeeper.transpose()?,
            names_zookeeper_callers,
        })
    }

    pub fn accepting(&self, callers: Callers) -> Accepting {
        match callers {
            Callers::Clients => self.for_clients.clone(),
            Callers::Peers => self.for_peers.clone(),
        }
    }
}

/// A server that its peers would reject should say so itself, rather than wait for ever.
fn check_own_certificate(keyring: &Keyring, trust: &Trust, options: &PortOptions) -> Result<()> {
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
    let peers = trust.clone().for_servers();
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
