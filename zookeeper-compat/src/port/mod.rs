//! The front end that speaks ZooKeeper's protocol, to its callers on the client port.

mod audit;
mod commands;
mod connection;
mod logins;
mod relay;
mod report;
mod table;
mod words;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use zabra_core::Identity;
use zabra_core::server::{ServerConfig, ServerHandle};
use zabra_quic::server::{Ports, Refusals, ZooKeeperCaller, ZooKeeperCallers};

pub use self::commands::Commands;
pub use self::logins::Scheme;
use self::table::ConnectionTable;
pub use self::words::Whitelist;
use crate::sasl::{Mechanism, SaslConfig, SaslError};

/// The settings that only the ZooKeeper port has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortConfig {
    /// The most connections from one IP address; `None` is no limit of its own.
    pub max_connections_per_address: Option<usize>,
    /// The largest packet that a client may send.
    pub max_packet_bytes: usize,
    /// The four-letter words that are answered.
    pub whitelist: Whitelist,
    /// The `tickTime` that `conf` reports.
    pub tick: Duration,
    /// The content of `/zookeeper/config` until the ensemble stores its members.
    pub membership: String,
    /// Whether clients may change the members.
    pub allows_reconfig: bool,
    /// Whether clients that ask for it may read while there is no majority.
    pub allows_read_only: bool,
    /// Whether clients may do without TLS.
    pub allows_plain_text: bool,
    /// A further address, which takes only TLS.
    pub secure_listen: Option<SocketAddr>,
    /// The users or the Kerberos key.
    pub sasl: SaslConfig,
    /// A client must log in by one of these, if there are any.
    pub required_logins: Vec<Scheme>,
    /// Whether a client whose SASL login fails stays, without that identity.
    pub keeps_failed_logins: bool,
    /// The `sasl` and `x509` identities that pass every ACL.
    pub superusers: Vec<Identity>,
    /// Whether these clients' writes are logged.
    pub is_audited: bool,
    /// Where the AdminServer's commands are to be served.
    pub commands_listen: Option<SocketAddr>,
}

impl Default for PortConfig {
    fn default() -> Self {
        Self {
            max_connections_per_address: None,
            max_packet_bytes: crate::wire::DEFAULT_PACKET_BYTES,
            whitelist: Whitelist::default(),
            tick: Duration::from_secs(3),
            membership: String::new(),
            allows_reconfig: false,
            allows_read_only: false,
            allows_plain_text: true,
            secure_listen: None,
            sasl: SaslConfig::default(),
            required_logins: Vec::new(),
            keeps_failed_logins: false,
            superusers: Vec::new(),
            is_audited: false,
            commands_listen: None,
        }
    }
}

/// What all connections of a port share.
struct Port {
    server: ServerHandle,
    server_config: ServerConfig,
    config: PortConfig,
    number: u16,
    secure_number: Option<u16>,
    peer_number: u16,
    sasl: Option<Mechanism>,
    refusals: Arc<Refusals>,
    table: Arc<ConnectionTable>,
    started: Instant,
}

/// Why ZooKeeper's clients cannot be served.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FrontError {
    /// A TCP port cannot be had.
    #[error(transparent)]
    Listen(#[from] zabra_quic::Error),
    /// The JAAS file or the keytab cannot be used.
    #[error(transparent)]
    Sasl(#[from] SaslError),
    /// No client could log in.
    #[error(
        "the settings ask for SASL, but name no JAAS file; give it with --jaas, or in a zoo.cfg as \
         `java.security.auth.login.config`. JVM flags are not read, so move any others there too"
    )]
    NoJaas,
    /// The audit log would go nowhere.
    #[error("the audit log is on, but --log leaves it out; add `,zabra::audit=info` to that")]
    AuditFiltered,
}

/// The front end, with its ports and its users, before its server has started.
pub struct Front {
    callers: ZooKeeperCallers,
    peer_number: u16,
    sasl: Option<Mechanism>,
    config: PortConfig,
}

impl Front {
    /// Takes ZooKeeper's clients from `ports`. Call it on their runtime.
    ///
    /// # Errors
    /// See [`FrontError`].
    pub fn open(ports: &Ports, config: PortConfig) -> Result<Self, FrontError> {
        let sasl = config.sasl.load()?;
        if sasl.is_none() && (config.sasl.is_expected || config.required_logins == [Scheme::Sasl]) {
            return Err(FrontError::NoJaas);
        }
        let names_sasl_user = config.sasl.super_password.is_some()
            || config.superusers.iter().any(|user| user.scheme == "sasl");
        if sasl.is_none() && names_sasl_user {
            tracing::warn!("{}", FrontError::NoJaas);
        }
        if config.is_audited {
            if !tracing::enabled!(target: audit::TARGET, tracing::Level::INFO) {
                return Err(FrontError::AuditFiltered);
            }
            tracing::warn!(
                "the audit log has the writes of ZooKeeper's clients, and no native one's"
            );
        }
        let callers = ports.zookeeper_callers(config.allows_plain_text, config.secure_listen)?;
        Ok(Self { callers, peer_number: ports.peer_address().port(), sasl, config })
    }

    /// Gives the future that serves ZooKeeper's clients from `server`, which was started with
    /// `server_config`. Dropping it closes every connection; their sessions live on until they
    /// time out.
    pub fn start(
        self,
        server: ServerHandle,
        server_config: ServerConfig,
    ) -> (impl Future<Output = ()>, Commands) {
        let Self { callers, peer_number, sasl, config } = self;
        let port = Arc::new(Port {
            server,
            server_config,
            config,
            number: callers.port,
            secure_number: callers.secure_port,
            peer_number,
            sasl,
            refusals: callers.refusals,
            table: Arc::default(),
            started: Instant::now(),
        });
        (serve(port.clone(), callers.arrivals), Commands(port))
    }
}

async fn serve(port: Arc<Port>, mut arrivals: mpsc::Receiver<ZooKeeperCaller>) {
    let (in_all, per_address) =
        (port.server_config.limits.max_connections, port.config.max_connections_per_address);
    let (mut connections, mut newcomers) = (JoinSet::new(), VecDeque::<Newcomer>::new());
    loop {
        let caller = tokio::select! {
            caller = arrivals.recv() => caller,
            Some(_) = connections.join_next() => continue,
        };
        let Some(caller) = caller else { return };
        while newcomers.pop_front_if(|oldest| oldest.is_gone()).is_some() {}
        // As in the TLS handshake, a full port ends the oldest caller that has not got in yet.
        if port.table.count() >= in_all || caller.slot.semaphore().available_permits() == 0 {
            let oldest = std::iter::from_fn(|| newcomers.pop_front()).find(|it| !it.is_gone());
            if let Some(Newcomer { address, task, .. }) = oldest {
                let cause = "the port is full; close connections, or raise `max_connections` and `ulimit -n`";
                port.refusals.note(address, cause);
                task.abort();
                while !task.is_finished() {
                    tokio::task::yield_now().await;
                }
            }
        }
        match port.table.admit(caller.address, in_all, per_address) {
            Ok(entry) => {
                let (address, is_in) = (caller.address, entry.is_in.clone());
                let connection = connection::run(caller, entry, port.clone());
                let task = connections.spawn(port.server.share_time(connection));
                newcomers.push_back(Newcomer { address, is_in, task });
            }
            Err(crowded) => port.refusals.note(caller.address, crowded),
        }
    }
}

/// A connection that may still owe its first packet or a required login.
struct Newcomer {
    address: SocketAddr,
    is_in: Arc<AtomicBool>,
    task: AbortHandle,
}

impl Newcomer {
    fn is_gone(&self) -> bool {
        self.is_in.load(Ordering::Relaxed) || self.task.is_finished()
    }
}
