//! TCP ports, whose connections must not take the file descriptors that the log needs.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;

use anyhow::{Result, anyhow};
use axum::serve::Listener;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::io::DuplexStream;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinHandle;

/// Room for the clients of a failed server, which all come at once.
const BACKLOG: u32 = 4096;

/// Descriptors kept for the stored files, the peers and a [`Bounded`] port.
const RESERVED_FILES: u64 = 256;

const MAX_BOUNDED_CONNECTIONS: usize = 64;
const RELAY_BYTES: usize = 8 << 10;

/// Takes a TCP port, or says why not. It also lets the process open all the files that it may.
pub async fn listen(address: SocketAddr) -> Result<TcpListener> {
    let raise = |(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    if let Err(error) = getrlimit(Resource::RLIMIT_NOFILE).and_then(raise) {
        tracing::warn!(%error, "cannot raise the limit of open files");
    }
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind().map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => anyhow!(
            "TCP address {address} is in use; stop the program that has it, or choose another port"
        ),
        _ => anyhow!("cannot listen on TCP {address}: {error}"),
    })
}

/// How many clients' connections the limit of open files leaves room for.
pub fn room() -> usize {
    let (files, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((u64::MAX, u64::MAX));
    (files - RESERVED_FILES.min(files / 2)).try_into().unwrap_or(usize::MAX)
}

/// A port with few connections. A new one ends the oldest, so idle ones cannot keep a probe out.
pub struct Bounded {
    listener: TcpListener,
    relays: VecDeque<JoinHandle<()>>,
}

impl Bounded {
    pub fn new(listener: TcpListener) -> Self {
        Self { listener, relays: VecDeque::new() }
    }
}

impl Listener for Bounded {
    // axum gives no way to end a connection, so it gets a pipe and the socket stays here.
    type Io = DuplexStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (DuplexStream, SocketAddr) {
        let (mut socket, address) = Listener::accept(&mut self.listener).await;
        self.relays.retain(|relay| !relay.is_finished());
        if self.relays.len() >= MAX_BOUNDED_CONNECTIONS
            && let Some(oldest) = self.relays.pop_front()
        {
            oldest.abort();
            let _ = oldest.await;
        }
        let (mut near, far) = tokio::io::duplex(RELAY_BYTES);
        self.relays.push_back(tokio::spawn(async move {
            let _ = tokio::io::copy_bidirectional(&mut socket, &mut near).await;
        }));
        (far, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}
