//! Taking callers on one port.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use quinn::crypto::HandshakeTokenKey;
use quinn::{ConnectionError, Endpoint, Incoming, ServerConfig, TransportErrorCode};
use rustls::AlertDescription::{self, CertificateRequired, DecryptError, UnknownCA};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use zabra_core::transport::{Connection, Handshake, Listener};

use super::Refusals;
use super::names::check_host;
use super::tcp_acceptor::{NO_CERTIFICATE, TcpAcceptor, UNKNOWN_CA};
use super::tls::ServerTls;
use super::zookeeper::ZooKeeperSink;
use crate::budget::Budget;
use crate::connection::{QuicConnection, explain};
use crate::dial::{Link, canonical};
use crate::keyring::Reloading;
use crate::remote::Probe;
use crate::tuning::{Callers, Paths};

pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How many callers may wait between their handshake on TCP and whoever serves them.
pub(super) const MAX_ARRIVALS: usize = 64;
const MAX_WAITING_CALLERS: usize = 4096;
const MAX_WAITING_BYTES: u64 = 16 << 20;
const MAX_WAITING_BYTES_EACH: u64 = 16 << 10;

pub(super) struct Port {
    pub callers: Callers,
    pub endpoint: Endpoint,
    pub tls: Arc<Reloading<ServerTls>>,
    pub paths: Paths,
    /// Signs the tokens with which callers prove their address.
    pub token_key: Arc<dyn HandshakeTokenKey>,
    pub max_connections: usize,
    /// Peers are few, and need none.
    pub budget: Option<Arc<Budget>>,
    /// Whether the name in a caller's certificate says who it is.
    pub certifies_names: bool,
    /// Whether a caller's certificate must name its host.
    pub checks_hosts: bool,
    /// The TCP sockets that are bound and not yet served, and whether each takes only TLS.
    pub tcp_listeners: Mutex<Vec<(TcpListener, bool)>>,
    /// One for each TCP connection.
    pub slots: Arc<Semaphore>,
    pub zookeeper_sink: OnceLock<ZooKeeperSink>,
    pub refusals: Arc<Refusals>,
    /// Ends the TCP sockets and their native connections.
    pub closing: CancellationToken,
    /// The runtime that the port was bound on.
    pub runtime: tokio::runtime::Handle,
}

impl Port {
    pub fn address(&self) -> SocketAddr {
        self.endpoint.local_addr().expect("a bound socket has an address")
    }

    pub fn close(&self) {
        self.endpoint.close(0u32.into(), b"");
        self.closing.cancel();
    }

    pub fn config(&self, remote: SocketAddr) -> ServerConfig {
        let crypto = self.tls.last().accepting(self.callers).quic;
        let mut config = ServerConfig::new(crypto, self.token_key.clone());
        config
            .transport_config(self.paths.to(remote))
            // `ip` ACLs are checked against the address that a connection began with.
            .migration(false)
            .max_incoming(MAX_WAITING_CALLERS)
            .incoming_buffer_size(MAX_WAITING_BYTES_EACH)
            .incoming_buffer_size_total(MAX_WAITING_BYTES);
        config
    }

    async fn shake_hands(
        &self,
        connecting: Result<quinn::Connecting, quinn::ConnectionError>,
    ) -> io::Result<Box<dyn Link>> {
        let connecting = connecting.map_err(|error| explain(&error))?;
        // A socket for each client would be too many, and a session's end does not hang on it.
        let probe = match self.callers {
            Callers::Peers => Probe::new(canonical(connecting.remote_address())).ok(),
            Callers::Clients => None,
        };
        // Address translation can refuse probes for a peer that is alive. The handshake proves this
        // one alive, so a probe that is refused meanwhile is worthless.
        let is_truthful = |probe: &Probe| !probe.is_refused();
        let probe = probe.filter(is_truthful);
        let finished = tokio::time::timeout(HANDSHAKE_TIMEOUT, connecting).await?;
        let connection = finished.map_err(|error| refusal(&error))?;
        let probe = probe.filter(is_truthful);
        let (is_verified, budget) = (self.certifies_names, self.budget.clone());
        Ok(Box::new(QuicConnection::new(connection, probe, self.callers, is_verified, budget)))
    }

    /// The last step for a caller over either route, which also logs why one is not trusted.
    async fn vet(
        &self,
        caller: SocketAddr,
        link: impl Future<Output = io::Result<Box<dyn Link>>>,
    ) -> io::Result<Box<dyn Connection>> {
        let vetted = async {
            let link = link.await?;
            if self.checks_hosts {
                check_host(&*link, None).await?;
            }
            io::Result::Ok(link as Box<dyn Connection>)
        };
        vetted.await.inspect_err(|error| {
            if error.kind() == ErrorKind::PermissionDenied {
                self.refusals.note(caller, error);
            }
        })
    }

    /// Refuses callers once full. From half full, a caller must first prove its address, so that
    /// forged ones cannot fill the rest.
    fn admit(&self, incoming: Incoming) -> Option<Incoming> {
        let open = self.endpoint.open_connections();
        if open >= self.max_connections {
            incoming.refuse();
            None
        } else if open >= self.max_connections / 2 && !incoming.remote_address_validated() {
            incoming.retry().err().map(|error| error.into_incoming())
        } else {
            Some(incoming)
        }
    }
}

/// Why a handshake over QUIC failed, in the words that one over TCP gets.
fn refusal(error: &ConnectionError) -> io::Error {
    let ConnectionError::TransportError(ours) = error else { return explain(error) };
    let is = |alert: AlertDescription| ours.code == TransportErrorCode::crypto(alert.into());
    if is(CertificateRequired) {
        io::Error::new(ErrorKind::PermissionDenied, NO_CERTIFICATE)
    } else if is(UnknownCA) || is(DecryptError) {
        io::Error::new(ErrorKind::PermissionDenied, UNKNOWN_CA)
    } else {
        explain(error)
    }
}

pub(super) struct PortListener {
    port: Arc<Port>,
    over_tcp: tokio::sync::Mutex<mpsc::Receiver<Box<dyn Link>>>,
}

impl PortListener {
    pub fn new(port: Arc<Port>) -> Self {
        let (natives, over_tcp) = mpsc::channel(MAX_ARRIVALS);
        for (listener, is_tls_only) in port.tcp_listeners.lock().unwrap().drain(..) {
            let acceptor = TcpAcceptor::new(port.clone(), is_tls_only, natives.clone());
            port.runtime
                .spawn(port.closing.clone().run_until_cancelled_owned(acceptor.serve(listener)));
        }
        Self { port, over_tcp: over_tcp.into() }
    }
}

#[async_trait]
impl Listener for PortListener {
    async fn accept(&self) -> Option<Handshake> {
        let (port, mut over_tcp) = (self.port.clone(), self.over_tcp.lock().await);
        loop {
            let incoming = tokio::select! {
                incoming = self.port.endpoint.accept() => incoming?,
                Some(link) = over_tcp.recv() => {
                    let caller = link.remote_address();
                    return Some(Box::pin(async move { port.vet(caller, async { Ok(link) }).await }));
                }
            };
            let Some(incoming) = port.admit(incoming) else { continue };
            // Accepting here, rather than in the handshake, counts it before the next is admitted.
            let caller = canonical(incoming.remote_address());
            let connecting = incoming.accept_with(Arc::new(port.config(caller)));
            return Some(Box::pin(
                async move { port.vet(caller, port.shake_hands(connecting)).await },
            ));
        }
    }
}

impl Drop for PortListener {
    fn drop(&mut self) {
        self.port.close();
    }
}

#[cfg(test)]
mod tests {
    use quinn::{ClientConfig, EndpointConfig};
    use zabra_core::ServerId;

    use super::*;
    use crate::Security;
    use crate::server::PortOptions;
    use crate::socket::bind;
    use crate::tuning::Tuning;

    #[tokio::test]
    async fn a_quiet_link_outlasts_the_idle_timeouts_of_both_ends() {
        let loopback = ([127, 0, 0, 1], 0).into();
        let idle_for = |seconds| {
            Tuning { idle_timeout: Duration::from_secs(seconds), ..Tuning::CLIENT }
                .paths(true)
                .to(loopback)
        };
        let options = PortOptions::new(ServerId(1), Security::new());
        let tls = ServerTls::read(&options).unwrap();
        let endpoint = || bind(loopback, EndpointConfig::default()).unwrap().0;
        let (server, client) = (endpoint(), endpoint());
        let mut accepting = ServerConfig::with_crypto(tls.accepting(Callers::Peers).quic);
        accepting.transport_config(idle_for(2));
        server.set_server_config(Some(accepting));
        let mut dialing = ClientConfig::new(tls.to_peers.quic);
        dialing.transport_config(idle_for(3));

        let dial = client.connect_with(dialing, server.local_addr().unwrap(), "zabra").unwrap();
        let (dialed, accepted) = tokio::join!(dial, async { server.accept().await.unwrap().await });
        let (dialed, _accepted) = (dialed.unwrap(), accepted.unwrap());
        let ended = tokio::time::timeout(Duration::from_secs(5), dialed.closed()).await;
        assert!(ended.is_err(), "{ended:?}");
    }
}
