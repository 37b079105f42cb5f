//! Starts and stops a server, for `zabra server` and `zabra dev`.

pub mod admin;
mod admin_server;
pub mod join;
mod metrics;
mod room_warnings;
pub mod settings;
mod tcp;
pub mod values;
mod zookeeper;

use std::env;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;
use zabra_core::server::{Network, Server, ServerConfig, ServerHandle};
use zabra_core::{Status, Zxid};
use zabra_quic::server::{PortOptions, Ports};
use zabra_zookeeper_compat::{Front, PortConfig};

pub use self::tcp::listen;

/// A server's thread and ports, before it has started.
pub struct Host {
    ports: Ports,
    /// With the port of its AdminServer.
    zookeeper: Option<(Front, Option<TcpListener>)>,
    thread: Thread,
}

impl Host {
    pub fn bind(options: PortOptions, clients: SocketAddr, peers: SocketAddr) -> Result<Self> {
        let thread = Thread::start().context("cannot start the server's thread")?;
        let _on_its_runtime = thread.runtime.enter();
        Ok(Self {
            ports: options.max_sockets(tcp::room()).bind(clients, peers)?,
            zookeeper: None,
            thread,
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
        let _on_its_runtime = self.thread.runtime.enter();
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
        let server = self.thread.runtime.spawn(Server::start(config.clone(), network)).await??;
        if let Some((front, listener)) = self.zookeeper.take() {
            let (serving, commands) = front.start(server.handle(), config);
            self.thread.runtime.spawn(serving);
            listener.map(|listener| tokio::spawn(admin_server::serve(listener, commands)));
        }
        self.thread.runtime.spawn(room_warnings::log(server.handle()));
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
