//! The native protocol on TLS over TCP.
//!
//! Each stream is a TCP connection of its own, so a heartbeat never waits behind a snapshot, and
//! the kernel does the flow control. Only the side that dialled opens streams.
//!
//! A client has one stream, which begins right after the handshake. Between servers, the caller
//! first sends eight bytes: the number of the link that the stream joins, or zero for a new link.
//! The other side answers with the link's number.

mod lane;

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use zabra_core::transport::{Connection, Reader, Writer};

use self::lane::explain;
pub(crate) use self::lane::{Lane, Life, PIPE_BYTES};
use crate::dial::{Link, nothing_listens};
use crate::tuning::Callers;
use crate::verify::name_in;

/// What the first stream of a link between servers gives as the link's number.
pub(crate) const NEW_LINK: u64 = 0;

/// The way to one server.
pub(crate) struct Line {
    pub target: SocketAddr,
    pub source: Option<IpAddr>,
    pub tls: Arc<rustls::ClientConfig>,
    pub name: ServerName<'static>,
}

impl Line {
    /// `patience` bounds the wait for the other machine, and not that for its server.
    pub async fn dial(
        self,
        callers: Callers,
        certifies_names: bool,
        patience: Option<Duration>,
    ) -> io::Result<Box<dyn Link>> {
        let mut stream = self.shake_hands(patience).await?;
        let (address, certificate) = (self.target, certificate_in(stream.get_ref().1));
        let more = match callers {
            Callers::Clients => None,
            Callers::Peers => Some((self, join(&mut stream, NEW_LINK).await?)),
        };
        let life = Arc::new(Life::default());
        let streams =
            Streams::Opened { first: Mutex::new(Some(life.carry(stream, PIPE_BYTES, None))), more };
        Ok(Box::new(TcpConnection { life, streams, address, certificate, certifies_names }))
    }

    async fn shake_hands(&self, patience: Option<Duration>) -> io::Result<TlsStream<TcpStream>> {
        let is_ipv4 = self.target.is_ipv4();
        let socket = if is_ipv4 { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        if let Some(source) = self.source.filter(|source| source.is_ipv4() == is_ipv4) {
            socket.bind((source, 0).into())?;
        }
        socket.set_nodelay(true)?;
        let connected = timeout(patience.unwrap_or(Duration::MAX), socket.connect(self.target));
        let socket = connected.await?.map_err(|error| match error.kind() {
            ErrorKind::ConnectionRefused => nothing_listens(),
            // Among dials, "permission denied" is kept for matters of trust.
            _ => io::Error::other(error),
        })?;
        let handshake = TlsConnector::from(self.tls.clone()).connect(self.name.clone(), socket);
        let stream = handshake.await.map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => io::Error::new(
                ErrorKind::ConnectionAborted,
                "it hung up on TLS over TCP; it is full, or of a release that has only QUIC",
            ),
            _ => explain(&error),
        })?;
        match stream.get_ref().1.alpn_protocol() {
            Some(_) => Ok(stream),
            None => Err(io::Error::other("it is not a zabra server; check the address")),
        }
    }
}

async fn join(stream: &mut TlsStream<TcpStream>, link: u64) -> io::Result<u64> {
    let exchange = async {
        stream.write_u64(link).await?;
        stream.flush().await?;
        stream.read_u64().await
    };
    exchange.await.map_err(|error| explain(&error))
}

pub(crate) fn certificate_in(tls: &rustls::CommonState) -> Option<CertificateDer<'static>> {
    tls.peer_certificates()?.first().cloned()
}

/// Where a connection's streams come from.
pub(crate) enum Streams {
    /// `more` is the line and the number of a link between servers.
    Opened { first: Mutex<Option<Lane>>, more: Option<(Line, u64)> },
    #[cfg_attr(not(feature = "server"), expect(dead_code, reason = "only servers accept"))]
    Accepted(tokio::sync::Mutex<mpsc::Receiver<Lane>>),
}

pub(crate) struct TcpConnection {
    pub life: Arc<Life>,
    pub streams: Streams,
    pub address: SocketAddr,
    pub certificate: Option<CertificateDer<'static>>,
    pub certifies_names: bool,
}

#[async_trait]
impl Connection for TcpConnection {
    async fn open(&self) -> io::Result<(Reader, Writer)> {
        let no_more = || io::Error::new(ErrorKind::Unsupported, "it takes no further stream");
        let Streams::Opened { first, more } = &self.streams else { return Err(no_more()) };
        let open = async {
            if let Some(lane) = first.lock().unwrap().take() {
                return Ok(lane);
            }
            let (line, link) = more.as_ref().ok_or_else(no_more)?;
            let mut stream = line.shake_hands(None).await?;
            if certificate_in(stream.get_ref().1) != self.certificate {
                return Err(io::Error::other("its certificate changed meanwhile"));
            }
            join(&mut stream, *link).await?;
            Ok(self.life.carry(stream, PIPE_BYTES, None))
        };
        tokio::select! {
            biased;
            cause = self.life.ended() => Err(cause),
            lane = open => lane,
        }
    }

    async fn accept(&self) -> io::Result<(Reader, Writer)> {
        let next = async {
            let Streams::Accepted(lanes) = &self.streams else { return None };
            lanes.lock().await.recv().await
        };
        tokio::select! {
            biased;
            Some(lane) = next => Ok(lane),
            cause = self.life.ended() => Err(cause),
        }
    }

    fn remote_address(&self) -> SocketAddr {
        self.address
    }

    fn certified_name(&self) -> Option<String> {
        name_in(self.certificate.as_ref().filter(|_| self.certifies_names)?)
    }

    /// A dead process's machine ends its TCP connections, which their readers hear at once.
    fn is_refused(&self) -> bool {
        false
    }

    fn close(&self) {
        self.life.close();
    }
}

impl Link for TcpConnection {
    fn certificate(&self) -> Option<CertificateDer<'static>> {
        self.certificate.clone()
    }
}

impl Drop for TcpConnection {
    fn drop(&mut self) {
        self.life.close();
    }
}
