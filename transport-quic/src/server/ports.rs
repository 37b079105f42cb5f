//! Binding a server's ports, and dialling its peers.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use quinn::EndpointConfig;
use ring::{hkdf, hmac};
use tokio::task::JoinSet;
use zabra_core::ServerId;
use zabra_core::server::Network;
use zabra_core::transport::{Connection, Listener, Transport};

use super::ids::TaggedIds;
use super::listener::{Callers, Port, PortListener};
use super::tls::ServerTls;
use crate::dial::Dialer;
use crate::keyring::{RELOAD_INTERVAL, Reloading, read_key};
use crate::socket::{self, SOCKET_BUFFER_BYTES};
use crate::tuning::Tuning;
use crate::{Error, Result, Security};

const FOR_CLIENTS: Tuning =
    Tuning { streams: 1, stream_window: 256 << 10, send_window: 1 << 20, ..Tuning::CLIENT };
/// The send window is above what bulk streams can have in flight, which leaves room for heartbeats.
const FOR_PEERS: Tuning = Tuning {
    streams: 4,
    stream_window: 4 << 20,
    send_window: 36 << 20,
    idle_timeout: Duration::from_secs(10),
};

const DEFAULT_MAX_CLIENTS: usize = 1 << 16;
/// Room to tell a client over the limit why, and for connections that are closing.
const SPARE_CLIENT_CONNECTIONS: usize = 1024;
const MAX_PEER_CONNECTIONS: usize = 512;
/// After a restart every old connection needs a reset, and each is smaller than what it answers.
const MIN_RESET_GAP: Duration = Duration::ZERO;
const CLOSE_PATIENCE: Duration = Duration::from_millis(500);

/// Settings for a server's [`Ports`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PortOptions {
    pub(super) id: ServerId,
    pub(super) security: Security,
    pub(super) requires_client_certificates: bool,
    max_clients: usize,
    has_offload: bool,
}

impl PortOptions {
    /// Settings for server `id`. With a CA, `security` needs that server's certificate.
    pub fn new(id: ServerId, security: Security) -> Self {
        Self {
            id,
            security,
            requires_client_certificates: false,
            max_clients: DEFAULT_MAX_CLIENTS,
            has_offload: true,
        }
    }

    /// Whether a client must show a certificate from the CA. Default: it may.
    pub fn require_client_certificates(mut self, is_required: bool) -> Self {
        self.requires_client_certificates = is_required;
        self
    }

    /// The server's `max_connections`. A little past it, callers are refused before any handshake.
    pub fn max_connections(mut self, limit: usize) -> Self {
        self.max_clients = limit;
        self
    }

    /// As [`Quic::segmentation_offload`](crate::Quic::segmentation_offload).
    pub fn segmentation_offload(mut self, is_on: bool) -> Self {
        self.has_offload = is_on;
        self
    }

    /// Binds the port for clients and the port for peers. Port 0 takes any that is free.
    ///
    /// # Errors
    /// [`Error::PortInUse`], [`Error::Listen`], [`Error::File`]; [`Error::Setting`] for an address
    /// beyond loopback without a CA.
    ///
    /// # Panics
    /// Outside a tokio runtime. Call it on the one that will run the server.
    pub fn bind(self, clients: SocketAddr, peers: SocketAddr) -> Result<Ports> {
        if let Some(address) = [clients, peers].iter().find(|&&at| !self.security.allows(at)) {
            return Err(Error::setting(format!(
                "without a CA a server listens on loopback only, and {address} is not; make \
                 certificates with `zabra init`, or accept the risk with the `insecure` setting \
                 (in a zoo.cfg, `zabra.insecure=true`)"
            )));
        }
        self.security.warn_if_insecure();
        let options = self.clone();
        let tls = Reloading::new(&self.security, move |keys| ServerTls::new(keys, &options))?;
        let clients = self.bind_port(Callers::Clients, clients, &tls)?;
        let peers = self.bind_port(Callers::Peers, peers, &tls)?;
        let mut reloader = JoinSet::new();
        if self.security.certificate_and_key.is_some() {
            reloader.spawn(async move {
                loop {
                    tokio::time::sleep(RELOAD_INTERVAL / 4).await;
                    tls.fresh().await;
                }
            });
        }
        Ok(Ports { clients, peers, security: self.security, reloader: Arc::new(reloader) })
    }

    fn bind_port(
        &self,
        callers: Callers,
        address: SocketAddr,
        tls: &Arc<Reloading<ServerTls>>,
    ) -> Result<Arc<Port>> {
        let (label, tuning, max_connections) = match callers {
            Callers::Clients => {
                ("clients", FOR_CLIENTS, self.max_clients.saturating_add(SPARE_CLIENT_CONNECTIONS))
            }
            Callers::Peers => ("peers", FOR_PEERS, MAX_PEER_CONNECTIONS),
        };
        let secret = self.lasting_secret()?;
        let derive = |purpose: &str| hmac::sign(&secret, format!("{label} {purpose}").as_bytes());
        let key_for = |purpose| hmac::Key::new(hmac::HMAC_SHA256, derive(purpose).as_ref());
        let ids = TaggedIds(key_for("connection ids"));
        let mut config = EndpointConfig::new(Arc::new(key_for("resets")));
        config.min_reset_interval(MIN_RESET_GAP).cid_generator(move || Box::new(ids.clone()));

        let (endpoint, granted) =
            socket::bind(address, config).map_err(|cause| match cause.kind() {
                io::ErrorKind::AddrInUse => Error::PortInUse { address },
                _ => Error::Listen { address, cause },
            })?;
        if granted < SOCKET_BUFFER_BYTES && !address.ip().is_loopback() {
            tracing::warn!(
                %address,
                granted,
                wanted = SOCKET_BUFFER_BYTES,
                "the UDP receive buffer is small, so bursts will be lost and sent again; \
                 raise net.core.rmem_max and net.core.wmem_max"
            );
        }
        let port = Port {
            callers,
            endpoint,
            tls: tls.clone(),
            paths: tuning.paths(self.has_offload),
            token_key: Arc::new(hkdf::Prk::new_less_safe(
                hkdf::HKDF_SHA256,
                derive("tokens").as_ref(),
            )),
            max_connections,
            has_ca: self.security.ca.is_some(),
        };
        port.endpoint.set_server_config(Some(port.config(address)));
        Ok(Arc::new(port))
    }

    /// The same after a restart, so that the new process can reset the old one's connections. It
    /// comes from the server's key; a server without one has no attacker to keep it from.
    fn lasting_secret(&self) -> Result<hmac::Key> {
        let mut material = format!("zabra server {}", self.id).into_bytes();
        if let Some((_, key)) = &self.security.certificate_and_key {
            material.extend_from_slice(read_key(key)?.secret_der());
        }
        Ok(hmac::Key::new(hmac::HMAC_SHA256, &material))
    }
}

/// A server's port for clients and its port for peers. Each has a socket of its own, so that a
/// crowd of clients cannot push out heartbeats.
///
/// Dropping a listener closes its port's connections. The port is free once they have gone, and
/// this value and the peer transport are dropped.
#[derive(Clone)]
pub struct Ports {
    clients: Arc<Port>,
    peers: Arc<Port>,
    security: Security,
    #[expect(dead_code, reason = "dropping it stops the task")]
    reloader: Arc<JoinSet<()>>,
}

impl Ports {
    /// Where clients reach this server.
    pub fn client_address(&self) -> SocketAddr {
        self.clients.endpoint.local_addr().expect("a bound socket has an address")
    }

    /// Where peers reach this server.
    pub fn peer_address(&self) -> SocketAddr {
        self.peers.endpoint.local_addr().expect("a bound socket has an address")
    }

    /// Both listeners and the peer transport, to start a server on.
    pub fn network(&self) -> Network {
        Network {
            peer_transport: self.peer_transport(),
            peer_listener: self.peer_listener(),
            client_listener: self.client_listener(),
        }
    }

    /// Takes clients.
    pub fn client_listener(&self) -> Box<dyn Listener> {
        Box::new(PortListener(self.clients.clone()))
    }

    /// Takes peers.
    pub fn peer_listener(&self) -> Box<dyn Listener> {
        Box::new(PortListener(self.peers.clone()))
    }

    /// Dials peers, from the peer port, so that they can probe it in turn.
    pub fn peer_transport(&self) -> Arc<dyn Transport> {
        Arc::new(PeerTransport(self.clone()))
    }

    /// Closes every connection, and waits up to half a second for the other sides to be told.
    pub async fn close(self) {
        let (clients, peers) = (&self.clients.endpoint, &self.peers.endpoint);
        clients.close(0u32.into(), b"");
        peers.close(0u32.into(), b"");
        let told = async { tokio::join!(clients.wait_idle(), peers.wait_idle()) };
        let _ = tokio::time::timeout(CLOSE_PATIENCE, told).await;
    }
}

struct PeerTransport(Ports);

#[async_trait]
impl Transport for PeerTransport {
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Connection>> {
        let Ports { peers, security, .. } = &self.0;
        let dialer = Dialer { security, tls: peers.tls.last().to_peers, paths: &peers.paths };
        let connection = dialer.dial(address, |_| Ok(peers.endpoint.clone())).await?;
        Ok(Box::new(connection.between_servers()))
    }
}
