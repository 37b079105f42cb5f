//! Starts and stops a server, for `zabra server` and `zabra dev`.

pub mod admin;
pub mod settings;
mod tcp;
mod values;
mod zookeeper;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;
use zabra_core::server::{Network, Server, ServerConfig, ServerHandle};
use zabra_core::{Status, Zxid};
use zabra_quic::server::{PortOptions, Ports};
use zabra_zookeeper_compat::PortConfig;

pub use self::tcp::listen;

/// A server's thread and ports, before it has started.
pub struct Host {
    ports: Ports,
    zookeeper: Option<(TcpListener, PortConfig)>,
    thread: Thread,
}

impl Host {
    pub fn bind(options: PortOptions, clients: SocketAddr, peers: SocketAddr) -> Result<Self> {
        let thread = Thread::start().context("cannot start the server's thread")?;
        let _on_its_runtime = thread.runtime.enter();
        Ok(Self { ports: options.bind(clients, peers)?, zookeeper: None, thread })
    }

    /// Also takes the TCP port of the client address, for ZooKeeper's clients.
    pub async fn bind_zookeeper(&mut self, config: PortConfig) -> Result<()> {
        let listener = self.thread.runtime.spawn(listen(self.client_address())).await??;
        self.zookeeper = Some((listener, config));
        Ok(())
    }

    pub fn client_address(&self) -> SocketAddr {
        self.ports.client_address()
    }

    pub fn peer_address(&self) -> SocketAddr {
        self.ports.peer_address()
    }

    /// Loads the server's data and joins the ensemble. Every front end is attached here.
    pub async fn start(mut self, mut config: ServerConfig) -> Result<Running> {
        let network = Network {
            peer_transport: self.ports.peer_transport(),
            peer_listener: self.ports.peer_listener(),
            client_listener: self.ports.client_listener(),
        };
        let server = self.thread.runtime.spawn(Server::start(config.clone(), network)).await??;
        if let Some((listener, port)) = self.zookeeper.take() {
            // Unlike a native client, each of these takes a file descriptor.
            config.limits.max_connections = config.limits.max_connections.min(tcp::room());
            let front = zabra_zookeeper_compat::serve(listener, server.handle(), config, port);
            self.thread.runtime.spawn(front);
        }
        Ok(Running { server, host: self })
    }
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

/// A runtime of one thread, so that a server's tasks wake each other without a system call.
/// It stops when this is dropped.
struct Thread {
    runtime: Handle,
    _keep_running: oneshot::Sender<()>,
}

impl Thread {
    fn start() -> std::io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let (keep_running, dropped) = oneshot::channel();
        let thread = Self { runtime: runtime.handle().clone(), _keep_running: keep_running };
        std::thread::Builder::new()
            .name("server".into())
            .spawn(move || runtime.block_on(dropped))?;
        Ok(thread)
    }
}

/// How many of `leader`'s writes follow `held`. Across epochs, zxids do not tell.
pub fn lag(leader: &Status, held: Zxid) -> Option<u32> {
    (held.epoch() == leader.zxid.epoch())
        .then(|| leader.zxid.counter().saturating_sub(held.counter()))
}
