//! Taking callers on one port.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use quinn::crypto::HandshakeTokenKey;
use quinn::{Endpoint, Incoming, ServerConfig};
use zabra_core::transport::{Connection, Handshake, Listener};

use super::tls::ServerTls;
use crate::connection::{QuicConnection, explain};
use crate::dial::canonical;
use crate::keyring::Reloading;
use crate::remote::Probe;
use crate::tuning::Paths;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_WAITING_CALLERS: usize = 4096;
const MAX_WAITING_BYTES: u64 = 16 << 20;
const MAX_WAITING_BYTES_EACH: u64 = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Callers {
    Clients,
    Peers,
}

pub(super) struct Port {
    pub callers: Callers,
    pub endpoint: Endpoint,
    pub tls: Arc<Reloading<ServerTls>>,
    pub paths: Paths,
    /// Signs the tokens with which callers prove their address.
    pub token_key: Arc<dyn HandshakeTokenKey>,
    pub max_connections: usize,
    pub has_ca: bool,
}

impl Port {
    pub fn config(&self, remote: SocketAddr) -> ServerConfig {
        let tls = self.tls.last();
        let crypto = match self.callers {
            Callers::Clients => tls.for_clients,
            Callers::Peers => tls.for_peers,
        };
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
    ) -> io::Result<Box<dyn Connection>> {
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
        let connection = finished.map_err(|error| explain(&error))?;
        let connection = QuicConnection::new(connection, probe.filter(is_truthful), self.has_ca);
        Ok(Box::new(match self.callers {
            Callers::Peers => connection.between_servers(),
            Callers::Clients => connection,
        }))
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

pub(super) struct PortListener(pub Arc<Port>);

#[async_trait]
impl Listener for PortListener {
    async fn accept(&self) -> Option<Handshake> {
        loop {
            let Some(incoming) = self.0.admit(self.0.endpoint.accept().await?) else { continue };
            // Accepting here, rather than in the handshake, counts it before the next is admitted.
            let config = self.0.config(incoming.remote_address());
            let connecting = incoming.accept_with(Arc::new(config));
            let port = self.0.clone();
            return Some(Box::pin(async move { port.shake_hands(connecting).await }));
        }
    }
}

impl Drop for PortListener {
    fn drop(&mut self) {
        self.0.endpoint.close(0u32.into(), b"");
    }
}

#[cfg(test)]
mod tests {
    use quinn::{ClientConfig, EndpointConfig};
    use zabra_core::ServerId;

    use super::*;
    use crate::Security;
    use crate::keyring::Keyring;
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
        let tls = ServerTls::new(Keyring { roots: None, identity: None }, &options).unwrap();
        let endpoint = || bind(loopback, EndpointConfig::default()).unwrap().0;
        let (server, client) = (endpoint(), endpoint());
        let mut accepting = ServerConfig::with_crypto(tls.for_peers);
        accepting.transport_config(idle_for(2));
        server.set_server_config(Some(accepting));
        let mut dialing = ClientConfig::new(tls.to_peers);
        dialing.transport_config(idle_for(3));

        let dial = client.connect_with(dialing, server.local_addr().unwrap(), "zabra").unwrap();
        let (dialed, accepted) = tokio::join!(dial, async { server.accept().await.unwrap().await });
        let (dialed, _accepted) = (dialed.unwrap(), accepted.unwrap());
        let ended = tokio::time::timeout(Duration::from_secs(5), dialed.closed()).await;
        assert!(ended.is_err(), "{ended:?}");
    }
}
