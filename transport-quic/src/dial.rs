//! From `host:port` to a connection.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use quinn::crypto::rustls::QuicClientConfig;
use quinn::{ClientConfig, Endpoint};

use crate::Security;
use crate::connection::{QuicConnection, explain};
use crate::remote::Probe;
use crate::tuning::Paths;

/// How long one of a host's addresses may stay silent while others are left to try.
const ADDRESS_PATIENCE: Duration = Duration::from_millis(300);

pub(crate) struct Dialer<'a> {
    pub security: &'a Security,
    pub tls: Arc<QuicClientConfig>,
    pub paths: &'a Paths,
}

impl Dialer<'_> {
    /// Tries the host's addresses in random order, so that a dead one cannot always come first.
    pub async fn dial(
        &self,
        address: &str,
        endpoint_for: impl Fn(SocketAddr) -> io::Result<Endpoint>,
    ) -> io::Result<QuicConnection> {
        let mut targets = resolve(address).await?;
        targets.retain(|target| self.security.allows(*target));
        fastrand::shuffle(&mut targets);
        let Some(last) = targets.pop() else {
            let message = "without a CA only loopback addresses are allowed; \
                give the ensemble's CA (ZABRA_CA), or accept the risk (ZABRA_INSECURE=true)";
            return Err(io::Error::new(ErrorKind::PermissionDenied, message));
        };
        let mut most_telling = None;
        for target in targets {
            let attempt = self.shake_hands(endpoint_for(target), target);
            match tokio::time::timeout(ADDRESS_PATIENCE, attempt).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) if error.kind() == ErrorKind::PermissionDenied => {
                    most_telling = Some(error);
                }
                _ => {}
            }
        }
        let attempt = self.shake_hands(endpoint_for(last), last);
        attempt.await.map_err(|error| most_telling.unwrap_or(error))
    }

    async fn shake_hands(
        &self,
        endpoint: io::Result<Endpoint>,
        target: SocketAddr,
    ) -> io::Result<QuicConnection> {
        let endpoint = endpoint?;
        let mut config = ClientConfig::new(self.tls.clone());
        config.transport_config(self.paths.to(target));
        let probe = Probe::new(target)?;
        let handshake = async {
            let _turn = probe.turn_to_shake_hands().await;
            // The name is neither sent nor checked: a server is known by its certificate alone.
            let connecting =
                endpoint.connect_with(config, target, "zabra").map_err(io::Error::other)?;
            connecting.await.map_err(|error| explain(&error))
        };
        let connection = tokio::select! {
            biased;
            () = probe.refused() => {
                let message = "nothing listens there; start the server, or check the address";
                return Err(io::Error::new(ErrorKind::ConnectionRefused, message));
            }
            connection = handshake => connection?,
        };
        Ok(QuicConnection::new(connection, Probe::new(target).ok(), self.security.ca.is_some()))
    }
}

async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    match tokio::net::lookup_host(address).await {
        Ok(found) => Ok(found.map(canonical).collect()),
        Err(error) => {
            let message = format!("{error}; give a known host and its port, as in 127.0.0.1:2181");
            Err(io::Error::new(error.kind(), message))
        }
    }
}

/// An IPv4 address as such, though it came through an IPv6 socket.
pub(crate) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}
