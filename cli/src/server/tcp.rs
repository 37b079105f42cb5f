//! TCP ports, whose connections must not take the file descriptors that the log needs.

use std::io;
use std::net::SocketAddr;

use anyhow::{Result, anyhow};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};

/// Room for the clients of a failed server, which all come at once.
const BACKLOG: u32 = 4096;

/// Descriptors kept for the stored files, the peers and the admin port.
const RESERVED_FILES: u64 = 256;

/// Takes a TCP port, or says why not. It also lets the process open all the files that it may.
pub async fn listen(address: SocketAddr) -> Result<TcpListener> {
    raise_file_limit();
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

/// How many clients' connections the limit of open files leaves room for, once raised.
pub fn room() -> usize {
    raise_file_limit();
    let (files, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((u64::MAX, u64::MAX));
    (files - RESERVED_FILES.min(files / 2)).try_into().unwrap_or(usize::MAX)
}

fn raise_file_limit() {
    let raise = |(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    if let Err(error) = getrlimit(Resource::RLIMIT_NOFILE).and_then(raise) {
        tracing::warn!(%error, "cannot raise the limit of open files");
    }
}
