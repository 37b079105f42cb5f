//! Binding a server's ports, and dialling its peers.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use quinn::{Endpoint, EndpointConfig};
use ring::{hkdf, hmac};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use zabra_core::server::Network;
use zabra_core::transport::{Connection, Listener, Transport};

use super::ids::TaggedIds;
use super::listener::{MAX_ARRIVALS, Port, PortListener};
use super::names::check_host;
use super::tls::ServerTls;
use super::zookeeper::ZooKeeperSink;
use super::{PortOptions, ZooKeeperCallers, tcp_acceptor};
use crate::budget::{NARROW_RECEIVE_WINDOW, WIDE_RECEIVE_WINDOW, WIDE_SEND_WINDOW};
use crate::dial::{Dialer, host_of};
use crate::keyring::{RELOAD_INTERVAL, Reloading, read_key};
use crate::socket::{self, SOCKET_BUFFER_BYTES};
use crate::tuning::{Callers, Tuning};
use crate::{Error, Result, Route};

const FOR_CLIENTS: Tuning = Tuning {
    streams: 1,
    stream_window: WIDE_RECEIVE_WINDOW,
    receive_window: NARROW_RECEIVE_WINDOW,
    send_window: WIDE_SEND_WINDOW as u64,
    ..Tuning::CLIENT
};
/// Both windows are above the sum of the streams that the two ends may open, so that bulk data
/// leaves room for heartbeats.
const FOR_PEERS: Tuning = Tuning {
    streams: 4,
    stream_window: 4 << 20,
    receive_window: 36 << 20,
    send_window: 36 << 20,
    ack_delay: Duration::from_millis(2),
    idle_timeout: Duration::from_secs(10),
};

/// Room to tell a client over the limit why, and for connections that are closing.
const SPARE_CLIENT_CONNECTIONS: usize = 1024;
const MAX_PEER_CONNECTIONS: usize = 512;
/// Each takes a file descriptor, and a link takes two.
const MAX_PEER_SOCKETS: usize = 128;
/// How often port 0 is asked for a number that is free on TCP too.
const FREE_PORT_ATTEMPTS: usize = 32;
/// After a restart every old connection needs a reset, and each is smaller than what it answers.
const MIN_RESET_GAP: Duration = Duration::ZERO;
const CLOSE_PATIENCE: Duration = Duration::from_millis(500);

impl PortOptions {
    /// Binds the port for clients and the port for peers. Port 0 takes any that is free.
    /// A TCP port that another program has only draws a warning, unless peers depend on it.
    ///
    /// # Errors
    /// [`Error::PortInUse`], [`Error::Listen`], [`Error::ListenOnTcp`], [`Error::File`];
    /// [`Error::Setting`] for an address beyond loopback without a CA.
    ///
    /// # Panics
    /// Outside a tokio runtime. Call it on the one that will run the server.
    pub fn bind(self, clients: SocketAddr, peers: SocketAddr) -> Result<Ports> {
        self.bind_apart(clients, peers, &Handle::current())
    }

    /// As [`bind`](Self::bind), with the port for peers on a runtime of its own, where no crowd of
    /// clients can hold it up.
    pub fn bind_apart(
        self,
        clients: SocketAddr,
        peers: SocketAddr,
        peer_runtime: &Handle,
    ) -> Result<Ports> {
        let both = [(Callers::Clients, clients), (Callers::Peers, peers)];
        if let Some((_, address)) = both.iter().find(|(callers, at)| !self.allows(*callers, *at)) {
            return Err(Error::setting(format!(
                "without a CA a server listens on loopback only, and {address} is not; make \
                 certificates with `zabra init`, or accept the risk with the `insecure` setting \
                 (in a zoo.cfg, set `sslQuorum` or `zabra.insecure=true`)"
            )));
        }
        if self.peer_stores().is_none() {
            self.security.warn_if_insecure();
        }
        let options = self.clone();
        let tls = Reloading::new(self.files(), move || ServerTls::read(&options))?;
        let secret = self.lasting_secret()?;
        let clients = self.bind_port(Callers::Clients, clients, &tls, &secret)?;
        let peers = {
            let _on_its_runtime = peer_runtime.enter();
            self.bind_port(Callers::Peers, peers, &tls, &secret)?
        };
        let mut reloader = JoinSet::new();
        if !self.files().is_empty() {
            reloader.spawn(async move {
                loop {
                    tokio::time::sleep(RELOAD_INTERVAL / 4).await;
                    tls.fresh().await;
                }
            });
        }
        Ok(Ports { clients, peers, options: Arc::new(self), reloader: Arc::new(reloader) })
    }

    fn bind_port(
        &self,
        callers: Callers,
        address: SocketAddr,
        tls: &Arc<Reloading<ServerTls>>,
        secret: &hmac::Key,
    ) -> Result<Arc<Port>> {
        let (label, tuning, max_connections) = match callers {
            Callers::Clients => {
                ("clients", FOR_CLIENTS, self.max_clients.saturating_add(SPARE_CLIENT_CONNECTIONS))
            }
            Callers::Peers => ("peers", FOR_PEERS, MAX_PEER_CONNECTIONS),
        };
        let derive = |purpose: &str| hmac::sign(secret, format!("{label} {purpose}").as_bytes());
        let key_for = |purpose| hmac::Key::new(hmac::HMAC_SHA256, derive(purpose).as_ref());
        let ids = TaggedIds(key_for("connection ids"));
        let mut config = EndpointConfig::new(Arc::new(key_for("resets")));
        config.min_reset_interval(MIN_RESET_GAP).cid_generator(move || Box::new(ids.clone()));

        let (endpoint, granted, tcp) = bind_both(address, &config)?;
        let tcp = match tcp {
            Ok(listener) => Some((listener, false)),
            Err(cause) if callers == Callers::Peers && self.peer_route == Route::Tcp => {
                return Err(Error::ListenOnTcp { address, cause });
            }
            Err(cause) => {
                tracing::warn!(%address, %cause, "cannot listen on TCP, so this port has only QUIC");
                None
            }
        };
        let max_sockets = match callers {
            Callers::Clients => max_connections.min(self.max_client_sockets),
            Callers::Peers => MAX_PEER_SOCKETS,
        };
        let has_peer_stores = callers == Callers::Peers && self.peer_stores().is_some();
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
            budget: (callers == Callers::Clients).then(Arc::default),
            certifies_names: self.verifies(callers) && !has_peer_stores,
            checks_hosts: callers == Callers::Peers && self.checks_peer_hosts(),
            tcp_listeners: Mutex::new(tcp.into_iter().collect()),
            slots: Arc::new(Semaphore::new(max_sockets.min(Semaphore::MAX_PERMITS))),
            zookeeper_sink: OnceLock::new(),
            refusals: Arc::default(),
            closing: Default::default(),
            runtime: Handle::current(),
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
        for stores in self.client_stores.iter().chain(self.peer_stores()) {
            material.extend_from_slice(stores.keys.key()?.1.secret_der());
        }
        Ok(hmac::Key::new(hmac::HMAC_SHA256, &material))
    }
}

/// The UDP endpoint and its receive buffer's size, and the TCP port of the same number.
fn bind_both(
    address: SocketAddr,
    config: &EndpointConfig,
) -> Result<(Endpoint, usize, io::Result<TcpListener>)> {
    let mut attempts_left = if address.port() == 0 { FREE_PORT_ATTEMPTS } else { 1 };
    loop {
        let (endpoint, granted) =
            socket::bind(address, config.clone()).map_err(|cause| match cause.kind() {
                io::ErrorKind::AddrInUse => Error::PortInUse { address },
                _ => Error::Listen { address, cause },
            })?;
        let tcp = endpoint.local_addr().and_then(tcp_acceptor::listen);
        attempts_left -= 1;
        if tcp.is_ok() || attempts_left == 0 {
            return Ok((endpoint, granted, tcp));
        }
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
    options: Arc<PortOptions>,
    #[expect(dead_code, reason = "dropping it stops the task")]
    reloader: Arc<JoinSet<()>>,
}

impl Ports {
    /// Where clients reach this server.
    pub fn client_address(&self) -> SocketAddr {
        self.clients.address()
    }

    /// Where peers reach this server.
    pub fn peer_address(&self) -> SocketAddr {
        self.peers.address()
    }

    /// Also takes callers of another protocol on the client port's TCP side: on TLS, and with
    /// `allows_plain_text` without it. `secure` is a further address, which takes only them on TLS.
    /// Call it once, on the ports' runtime and before [`Ports::client_listener`].
    ///
    /// # Errors
    /// [`Error::ListenOnTcp`]; [`Error::Setting`] if `secure` would take plain text.
    pub fn zookeeper_callers(
        &self,
        allows_plain_text: bool,
        secure: Option<SocketAddr>,
    ) -> Result<ZooKeeperCallers> {
        let listen = |address| {
            tcp_acceptor::listen(address).map_err(|cause| Error::ListenOnTcp { address, cause })
        };
        if allows_plain_text && secure == Some(self.client_address()) {
            return Err(Error::setting(
                "the secure port is also the client port, which allows plain text; turn that off, \
                 or give each its own number (in a zoo.cfg, `client.portUnification` shares one)",
            ));
        }
        let mut tcp_listeners = self.clients.tcp_listeners.lock().unwrap();
        if tcp_listeners.is_empty() && (allows_plain_text || secure.is_some()) {
            tcp_listeners.push((listen(self.client_address())?, false));
        }
        if let Some(address) = secure.filter(|&address| address != self.client_address()) {
            tcp_listeners.push((listen(address)?, true));
        }
        let (sender, arrivals) = mpsc::channel(MAX_ARRIVALS);
        self.clients
            .zookeeper_sink
            .get_or_init(|| ZooKeeperSink { arrivals: sender, allows_plain_text });
        Ok(ZooKeeperCallers {
            arrivals,
            refusals: self.clients.refusals.clone(),
            port: self.client_address().port(),
            secure_port: secure.map(|address| address.port()),
        })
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
        Box::new(PortListener::new(self.clients.clone()))
    }

    /// Takes peers.
    pub fn peer_listener(&self) -> Box<dyn Listener> {
        Box::new(PortListener::new(self.peers.clone()))
    }

    /// Dials peers, from the peer port, so that they can probe it in turn.
    pub fn peer_transport(&self) -> Arc<dyn Transport> {
        Arc::new(PeerTransport(self.clone()))
    }

    /// Closes every connection, and waits up to half a second for the other sides to be told.
    pub async fn close(self) {
        let (clients, peers) = (&self.clients.endpoint, &self.peers.endpoint);
        self.clients.close();
        self.peers.close();
        let told = async { tokio::join!(clients.wait_idle(), peers.wait_idle()) };
        let _ = tokio::time::timeout(CLOSE_PATIENCE, told).await;
    }
}

struct PeerTransport(Ports);

#[async_trait]
impl Transport for PeerTransport {
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Connection>> {
        let Ports { peers, options, .. } = &self.0;
        let dialer = Dialer {
            callers: Callers::Peers,
            route: options.peer_route,
            tls: peers.tls.last().to_peers,
            paths: &peers.paths,
            is_loopback_only: options.security.is_loopback_only()
                && options.peer_stores().is_none(),
            certifies_names: peers.certifies_names,
            source: Some(peers.address().ip()).filter(|source| !source.is_unspecified()),
            endpoint_for: &|_| Ok(peers.endpoint.clone()),
        };
        let link = dialer.dial(address).await?;
        if peers.checks_hosts {
            check_host(&*link, Some(host_of(address))).await?;
        }
        Ok(link)
    }
}
