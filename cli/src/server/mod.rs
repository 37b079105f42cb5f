//! Starts and stops a server, for `zabra server` and `zabra dev`.

pub mod admin;
mod admin_server;
mod courtesy;
pub mod join;
mod metrics;
mod room_warnings;
pub mod settings;
mod tcp;
mod threads;
pub mod values;
mod zookeeper;

use std::env;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use zabra_core::server::{Network, Server, ServerConfig, ServerHandle};
use zabra_core::{Status, Zxid};
use zabra_quic::server::{PortOptions, Ports};
use zabra_zookeeper_compat::{Front, PortConfig};

pub use self::tcp::listen;
use self::threads::Threads;

/// A server's threads and ports, before it has started.
pub struct Host {
    ports: Ports,
    /// With the port of its AdminServer.
    zookeeper: Option<(Front, Option<TcpListener>)>,
    threads: Threads,
}

impl Host {
    pub fn bind(
        options: PortOptions,
        clients: SocketAddr,
        peers: SocketAddr,
        pool_threads: usize,
    ) -> Result<Self> {
        let threads = Threads::start(pool_threads).context("cannot start the server's threads")?;
        let _on_its_runtime = threads.clients.enter();
        Ok(Self {
            ports: options.max_sockets(tcp::room()).bind_apart(clients, peers, &threads.peers)?,
            zookeeper: None,
            threads,
        })
    }

    /// Also serves ZooKeeper's clients, on the TCP side of the client port.
    pub async fn bind_zookeeper(&mut self, config: PortConfig) -> Result<()> {
        run_with(config.sasl.environment()?)?;
        let mut commands = None;
        if let Some(address) = config.commands_listen {
            let warn = |error: &_| tracing::warn!("there is no AdminServer: {error}");
            commands = listen(address).await.inspect_err(warn).ok();
        }
        let _on_its_runtime = self.threads.clients.enter();
        self.zookeeper = Some((Front::open(&self.ports, config)?, commands));
        Ok(())
    }

    pub fn client_address(&self) -> SocketAddr {
        self.ports.client_address()
    }

    pub fn peer_address(&self) -> SocketAddr {
        self.ports.peer_address()
    }

    /// Loads the server's data and joins the ensemble. Every front end is attached here.
    pub async fn start(mut self, config: ServerConfig) -> Result<Running> {
        let network = Network {
            peer_transport: self.ports.peer_transport(),
            peer_listener: self.ports.peer_listener(),
            client_listener: self.ports.client_listener(),
        };
        let Threads { replica, peers, .. } = &self.threads;
        let starting = Server::start_on(replica.clone(), peers.clone(), config.clone(), network);
        let server = self.threads.clients.spawn(starting).await??;
        if let Some((front, listener)) = self.zookeeper.take() {
            let (serving, commands) = front.start(server.handle(), config);
            self.threads.clients.spawn(serving);
            listener.map(|listener| tokio::spawn(admin_server::serve(listener, commands)));
        }
        self.threads.clients.spawn(room_warnings::log(server.handle()));
        Ok(Running { server, host: self })
    }
}

/// Starts this program afresh, in the same process, unless it has these variables. Setting them
/// in place is not safe once there are threads.
fn run_with(variables: Vec<(&str, OsString)>) -> Result<()> {
    if variables.iter().all(|(name, value)| env::var_os(name).as_ref() == Some(value)) {
        return Ok(());
    }
    let mut again = Command::new(env::current_exe()?);
    Err(again.args(env::args_os().skip(1)).envs(variables).exec())
        .context("cannot start again with the settings for Kerberos")
}

/// A server that has started.
pub struct Running {
    server: Server,
    host: Host,
}

impl Running {
    pub fn handle(&self) -> ServerHandle {
        self.server.handle()
    }

    /// Waits until the server cannot go on. Cancel safe.
    pub async fn halted(&self) -> anyhow::Error {
        self.server.halted().await.into()
    }

    /// Hands over, if it leads, and frees its directory and ports.
    pub async fn shutdown(self) {
        self.server.shutdown().await;
        self.host.ports.close().await;
    }
}

/// How many of `leader`'s writes follow `held`. Across epochs, zxids do not tell.
pub fn lag(leader: &Status, held: Zxid) -> Option<u32> {
    (held.epoch() == leader.zxid.epoch())
        .then(|| leader.zxid.counter().saturating_sub(held.counter()))
}
