//! What zabra needs from a network. `zabra-quic` provides it.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::ServerId;

/// The receiving half of a stream.
pub type Reader = Box<dyn AsyncRead + Send + Unpin>;

/// The sending half of a stream.
pub type Writer = Box<dyn AsyncWrite + Send + Unpin>;

/// The rest of an incoming connection's handshake.
pub type Handshake = Pin<Box<dyn Future<Output = io::Result<Box<dyn Connection>>> + Send>>;

/// The name that a server's certificate must carry for its peers to accept it as server `id`.
pub fn peer_name(id: ServerId) -> String {
    format!("server-{id}.peer.zabra")
}

/// Dials servers.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// Connects to `address` (`host:port`), looking the host up afresh.
    ///
    /// # Errors
    /// Any failure to reach or trust the server. The message reaches users, so it names the cause.
    ///
    /// # Cancel safety
    /// Dropping the future abandons the attempt.
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Connection>>;
}

/// Accepts connections. Dropping it frees its port.
#[async_trait]
pub trait Listener: Send + Sync + 'static {
    /// Waits for a caller, or gives `None` once closed. Cancel safe.
    async fn accept(&self) -> Option<Handshake>;
}

/// An authenticated connection that carries ordered, reliable streams.
#[async_trait]
pub trait Connection: Send + Sync + 'static {
    /// Opens a two-way stream. The other side learns of it with its first bytes. In both
    /// directions, a connection's first stream is sent ahead of its later ones.
    ///
    /// # Errors
    /// The connection has ended.
    async fn open(&self) -> io::Result<(Reader, Writer)>;

    /// Waits for the other side's next stream, in the order opened. Cancel safe.
    ///
    /// # Errors
    /// The connection has ended.
    async fn accept(&self) -> io::Result<(Reader, Writer)>;

    /// The other side's address.
    fn remote_address(&self) -> SocketAddr;

    /// The name in the other side's verified certificate, if it showed one.
    fn certified_name(&self) -> Option<String>;

    /// Sends a probe, without waiting, and says whether a probe has found the other side's
    /// port closed. That tells a dead process from a slow one. `false` proves nothing.
    fn is_refused(&self) -> bool;

    /// Ends the connection now and tells the other side. Bytes not yet delivered may be lost.
    fn close(&self);
}
