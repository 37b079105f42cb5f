//! One server, on a thread and a runtime of its own.

use std::collections::HashMap;
use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use tokio::sync::oneshot;
use zabra_core::server::{Server, ServerConfig, ServerHandle};
use zabra_quic::server::{PortOptions, Ports};

use crate::Cable;
use crate::wired::WiredTransport;

/// Below the ports that systems hand out unasked, so none is taken while its server is stopped.
const PORTS: Range<u16> = 10_000..21_000;
/// A TCP port this far above one of those marks it as taken.
const MARKER_OFFSET: u16 = 11_000;

/// A port that other ensembles keep off, because its marker is held.
pub(crate) struct ReservedPort {
    address: SocketAddr,
    _marker: TcpListener,
}

impl ReservedPort {
    pub fn new() -> Self {
        let reserve = |_| {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(PORTS)));
            let _marker = TcpListener::bind((address.ip(), address.port() + MARKER_OFFSET)).ok()?;
            let is_free = TcpListener::bind(address).is_ok() && UdpSocket::bind(address).is_ok();
            is_free.then_some(Self { address, _marker })
        };
        PORTS.into_iter().find_map(reserve).expect("a free loopback port")
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

pub(crate) struct Member {
    pub config: ServerConfig,
    pub options: PortOptions,
    pub client_port: ReservedPort,
    pub peer_port: ReservedPort,
    /// By the peer address at the other end.
    pub cables: HashMap<String, Cable>,
    pub running: Mutex<Option<Running>>,
}

pub(crate) enum Stop {
    Abruptly,
    Gracefully,
}

pub(crate) struct Running {
    pub handle: ServerHandle,
    stop: oneshot::Sender<Stop>,
    thread: JoinHandle<()>,
}

impl Running {
    /// Blocks until the server's thread has ended, and its ports are free.
    pub fn stop(self, how: Stop) {
        drop(self.handle);
        let _ = self.stop.send(how);
        if self.thread.join().is_err() && !thread::panicking() {
            panic!("a server panicked");
        }
    }
}

impl Member {
    pub async fn start(&self) -> Result<Running, String> {
        let launch = Launch {
            config: self.config.clone(),
            options: self.options.clone(),
            addresses: (self.client_port.address(), self.peer_port.address()),
            cables: self.cables.clone(),
        };
        let (started, outcome) = oneshot::channel();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new()
            .name(format!("server-{}", self.config.id))
            .spawn(move || launch.run(started, stopped))
            .expect("a thread for the server");
        let handle = outcome.await.expect("a server panicked while starting")?;
        Ok(Running { handle, stop, thread })
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if let Ok(running) = self.running.get_mut()
            && let Some(running) = running.take()
        {
            running.stop(Stop::Abruptly);
        }
    }
}

struct Launch {
    config: ServerConfig,
    options: PortOptions,
    addresses: (SocketAddr, SocketAddr),
    cables: HashMap<String, Cable>,
}

impl Launch {
    fn run(
        self,
        started: oneshot::Sender<Result<ServerHandle, String>>,
        stopped: oneshot::Receiver<Stop>,
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.expect("a runtime for the server");
        let (server, ports) = match runtime.block_on(self.start()) {
            Ok(running) => running,
            Err(error) => {
                drop(runtime);
                return drop(started.send(Err(error.to_string())));
            }
        };
        let _ = started.send(Ok(server.handle()));
        // Otherwise no task runs again, so nobody is told: as when a process is killed.
        if let Ok(Stop::Gracefully) = runtime.block_on(stopped) {
            runtime.block_on(async {
                server.shutdown().await;
                ports.close().await;
            });
        }
    }

    async fn start(self) -> Result<(Server, Ports), Box<dyn Error>> {
        let Self { config, options, addresses: (clients, peers), cables } = self;
        let ports = options.bind(clients, peers)?;
        let mut network = ports.network();
        network.peer_transport = Arc::new(WiredTransport {
            inner: network.peer_transport,
            cable_to: Box::new(move |address| {
                Some(cables.get(address).cloned().unwrap_or_default())
            }),
            welcomes: None,
        });
        Ok((Server::start(config, network).await?, ports))
    }
}
