//! The TCP port on which a server speaks ZooKeeper's protocol.

mod census;
mod connection;
mod relay;
mod words;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::TcpListener;
use tokio::task::JoinSet;
use zabra_core::server::{ServerConfig, ServerHandle};

use self::census::Census;
pub use self::words::Whitelist;

/// How long to wait after `accept` fails, as it does while file descriptors are used up.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A flood of refused connections gets one warning in this time.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// The settings that only the ZooKeeper port has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortConfig {
    /// The most connections from one IP address; `None` is no limit of its own.
    pub max_connections_per_address: Option<usize>,
    /// The four-letter words that are answered.
    pub whitelist: Whitelist,
    /// The `tickTime` that `conf` reports.
    pub tick: Duration,
    /// The content of `/zookeeper/config`, and the membership that `conf` reports. Clients such
    /// as Curator connect to the client addresses that they find in it.
    pub membership: String,
}

impl Default for PortConfig {
    fn default() -> Self {
        Self {
            max_connections_per_address: None,
            whitelist: Whitelist::default(),
            tick: Duration::from_secs(3),
            membership: String::new(),
        }
    }
}

/// What all connections of a port share.
struct Port {
    server: ServerHandle,
    server_config: ServerConfig,
    config: PortConfig,
    number: u16,
    census: Arc<Census>,
    started: Instant,
}

/// Serves ZooKeeper's clients from `server`, which was started with `server_config`.
///
/// # Cancel safety
/// It never returns. Dropping it closes the listener and every connection; their sessions live
/// on until they time out.
pub async fn serve(
    listener: TcpListener,
    server: ServerHandle,
    server_config: ServerConfig,
    config: PortConfig,
) -> Infallible {
    let port = Arc::new(Port {
        server,
        server_config,
        config,
        number: listener.local_addr().map_or(0, |address| address.port()),
        census: Arc::default(),
        started: Instant::now(),
    });
    let mut connections = JoinSet::new();
    let mut quiet_until = Instant::now();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
        };
        let trouble = match accepted {
            Ok((stream, mut address)) => {
                // On a dual-stack socket, `ip` ACLs must see an IPv4 client as one.
                address.set_ip(address.ip().to_canonical());
                let in_all = port.server_config.limits.max_connections;
                match port.census.admit(address, in_all, port.config.max_connections_per_address) {
                    Ok(ticket) => {
                        connections.spawn(connection::run(stream, ticket, port.clone()));
                        continue;
                    }
                    Err(crowded) => format!("refused the ZooKeeper client {address}: {crowded}"),
                }
            }
            Err(error) => {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                format!("cannot accept a ZooKeeper client: {error}")
            }
        };
        if Instant::now() >= quiet_until {
            quiet_until = Instant::now() + WARNING_INTERVAL;
            tracing::warn!("{trouble}");
        }
    }
}
