//! Callers on the client port who speak ZooKeeper's protocol.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::Refusals;

/// A connection in plain text or in TLS. What is written must be flushed.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Whether a ZooKeeper client on TLS shows a certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientCertificates {
    /// None is asked for.
    Ignored,
    /// It may, and one that it shows must be good.
    #[default]
    Optional,
    /// It must.
    Required,
}

/// One caller, after its TLS handshake if it made one.
#[non_exhaustive]
pub struct ZooKeeperCaller {
    /// Its connection, of which no byte of its own protocol has been read.
    pub stream: Box<dyn Stream>,
    /// Where it calls from.
    pub address: SocketAddr,
    /// Whether it is on TLS.
    pub is_secure: bool,
    /// The subject of its verified certificate, as Java's `X500Principal` writes it.
    pub subject: Option<String>,
    /// The name that a native client with that certificate has, if the ensemble's own CA issued it.
    pub certified_name: Option<String>,
    /// Counts the connection against the port's limit. Keep it as long as `stream`.
    pub slot: OwnedSemaphorePermit,
}

/// Those of one server.
#[non_exhaustive]
pub struct ZooKeeperCallers {
    /// Each as it arrives.
    pub arrivals: mpsc::Receiver<ZooKeeperCaller>,
    /// The client port's log, for those that their own protocol turns away.
    pub refusals: Arc<Refusals>,
    /// The client port.
    pub port: u16,
    /// The port that takes only TLS, if there is one.
    pub secure_port: Option<u16>,
}

/// How a port hands them over.
pub(super) struct ZooKeeperSink {
    pub arrivals: mpsc::Sender<ZooKeeperCaller>,
    pub allows_plain_text: bool,
}
