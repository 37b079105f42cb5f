//! Taking callers on a TCP port. Their first bytes decide who serves them.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::server::Acceptor;
use rustls::{CertificateError, ServerConfig};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;
use tokio_rustls::{LazyConfigAcceptor, StartHandshake};
use tokio_util::task::AbortOnDropHandle;

use super::listener::{HANDSHAKE_TIMEOUT, Port};
use super::names::subject_of;
use super::zookeeper::ZooKeeperCaller;
use crate::dial::{Link, canonical};
use crate::tcp::{Lane, Life, NEW_LINK, PIPE_BYTES, Streams, TcpConnection, certificate_in};
use crate::tuning::Callers;
use crate::verify::name_in;

/// Room for the clients of a failed server, which all come at once.
const BACKLOG: u32 = 4096;
/// TLS bounds each of their messages to 64 KiB.
const MAX_HANDSHAKES: usize = 1024;
/// The size of each buffer between a client's socket and whoever serves it. Thousands that stall
/// fill them all.
const CLIENT_BUFFER_BYTES: usize = 8 << 10;
/// How many streams of one link may wait to be accepted.
const MAX_WAITING_LANES: usize = 4;
/// How long to wait after `accept` fails, as it does while file descriptors are used up.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// How long a refused caller has to read why.
const LINGER: Duration = Duration::from_secs(1);
/// Every TLS connection begins with it, and neither a packet nor a word of ZooKeeper's does.
const TLS_HANDSHAKE_RECORD: u8 = 0x16;

pub(super) const NO_CERTIFICATE: &str = "it showed no certificate, and one is required";
pub(super) const UNKNOWN_CA: &str = "its certificate is from an unknown CA";

pub(super) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Why a caller did not get in.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    /// As port scans and health checks do.
    #[error("it hung up")]
    Left,
    #[error("{0}")]
    Because(&'static str),
    #[error("{}", describe(.0))]
    Tls(rustls::Error),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        error.downcast().map_or(Self::Left, Self::Tls)
    }
}

fn describe(error: &rustls::Error) -> String {
    use CertificateError::{BadSignature, UnknownIssuer};
    match error {
        rustls::Error::NoCertificatesPresented => NO_CERTIFICATE.to_owned(),
        rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => UNKNOWN_CA.to_owned(),
        rustls::Error::InvalidCertificate(cause) => format!("its certificate is bad: {cause}"),
        rustls::Error::AlertReceived(alert) => {
            format!("it broke off TLS ({alert:?}); it may not trust this server's certificate")
        }
        other => format!("TLS failed: {other}"),
    }
}

/// A link between servers, which further streams may join.
struct Joinable {
    lanes: mpsc::Sender<Lane>,
    life: Arc<Life>,
    owner: (IpAddr, Option<CertificateDer<'static>>),
}

pub(super) struct TcpAcceptor {
    port: Arc<Port>,
    is_tls_only: bool,
    natives: mpsc::Sender<Box<dyn Link>>,
    links: Mutex<HashMap<u64, Joinable>>,
}

impl TcpAcceptor {
    pub fn new(port: Arc<Port>, is_tls_only: bool, natives: mpsc::Sender<Box<dyn Link>>) -> Self {
        Self { port, is_tls_only, natives, links: Mutex::default() }
    }

    /// When the port is full, a new caller ends the oldest handshake, so that idle connections
    /// keep nobody out.
    pub async fn serve(self, listener: TcpListener) {
        let (port, acceptor) = (self.port.clone(), Arc::new(self));
        let mut handshakes: VecDeque<(SocketAddr, AbortOnDropHandle<()>)> = VecDeque::new();
        loop {
            let (socket, address) = match listener.accept().await {
                Ok((socket, address)) => (socket, canonical(address)),
                Err(error) => {
                    port.refusals.note(port.address(), format!("cannot accept one: {error}"));
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            handshakes.retain(|(_, task)| !task.is_finished());
            let is_full = port.slots.available_permits() == 0;
            if (is_full || handshakes.len() >= MAX_HANDSHAKES)
                && let Some((oldest, task)) = handshakes.pop_front()
            {
                let cause =
                    if is_full { acceptor.crowded() } else { "too many handshakes at once" };
                port.refusals.note(oldest, cause);
                task.abort();
                let _ = task.await;
            }
            let Ok(slot) = port.slots.clone().try_acquire_owned() else {
                port.refusals.note(address, acceptor.crowded());
                continue;
            };
            let task = tokio::spawn(acceptor.clone().greet(socket, address, slot));
            handshakes.push_back((address, AbortOnDropHandle::new(task)));
            // Otherwise a burst would push out callers before their first turn.
            tokio::task::yield_now().await;
        }
    }

    fn crowded(&self) -> &'static str {
        match self.port.callers {
            Callers::Clients => {
                "too many TCP connections are open; close some, or raise `max_connections` and \
                 `ulimit -n`"
            }
            Callers::Peers => "too many TCP connections are open on the peer port",
        }
    }

    async fn greet(
        self: Arc<Self>,
        socket: TcpStream,
        from: SocketAddr,
        slot: OwnedSemaphorePermit,
    ) {
        match timeout(HANDSHAKE_TIMEOUT, self.admit(socket, from, slot)).await {
            Ok(Ok(()) | Err(Refusal::Left)) => {}
            Ok(Err(cause)) => self.port.refusals.note(from, cause),
            Err(_) => self.port.refusals.note(from, "it did not finish its handshake in 10 s"),
        }
    }

    async fn admit(
        &self,
        socket: TcpStream,
        address: SocketAddr,
        slot: OwnedSemaphorePermit,
    ) -> Result<(), Refusal> {
        socket.set_nodelay(true)?;
        #[cfg(target_os = "linux")]
        if self.port.callers == Callers::Clients {
            // Otherwise the kernel holds megabytes for each client that does not read.
            socket2::SockRef::from(&socket).set_tcp_notsent_lowat(32 << 10)?;
        }
        let mut first = [0];
        if socket.peek(&mut first).await? == 0 {
            return Err(Refusal::Left);
        }
        let zookeeper_sink = self.port.zookeeper_sink.get();
        if first != [TLS_HANDSHAKE_RECORD] {
            let zookeeper_sink =
                zookeeper_sink.filter(|it| it.allows_plain_text && !self.is_tls_only);
            let zookeeper_sink = zookeeper_sink
                .ok_or(Refusal::Because("it speaks plain text where TLS is required"))?;
            let stream = Box::new(socket);
            let caller = ZooKeeperCaller {
                stream,
                address,
                is_secure: false,
                subject: None,
                certified_name: None,
                slot,
            };
            return zookeeper_sink.arrivals.send(caller).await.map_err(|_| Refusal::Left);
        }

        let start = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
        let offered = start.client_hello().alpn();
        let is_native = offered.into_iter().flatten().any(|name| name.starts_with(b"zabra"));
        let tls = self.port.tls.last();
        if is_native && self.is_tls_only {
            // This port may be open to callers that the client port is not, on other terms.
            return Err(Refusal::Because(
                "native clients must use the client port, not the secure one",
            ));
        } else if is_native {
            let stream = self.finish(start, tls.accepting(self.port.callers).tcp, address).await?;
            return self.admit_native(stream, address, slot).await;
        }
        let zookeeper_sink = zookeeper_sink
            .ok_or(Refusal::Because("this port does not serve ZooKeeper's clients"))?;
        let config = tls.for_zookeeper.ok_or(Refusal::Because(
            "it asks for TLS, and this server has no certificate for ZooKeeper's clients",
        ))?;
        let stream = self.finish(start, config, address).await?;
        let certificate = certificate_in(stream.get_ref().1);
        let caller = ZooKeeperCaller {
            stream: Box::new(stream),
            address,
            is_secure: true,
            subject: certificate.as_ref().and_then(subject_of),
            certified_name: certificate
                .filter(|_| tls.names_zookeeper_callers)
                .as_ref()
                .and_then(name_in),
            slot,
        };
        zookeeper_sink.arrivals.send(caller).await.map_err(|_| Refusal::Left)
    }

    async fn finish(
        &self,
        start: StartHandshake<TcpStream>,
        config: Arc<ServerConfig>,
        address: SocketAddr,
    ) -> Result<TlsStream<TcpStream>, Refusal> {
        let (refusal, mut socket) = match start.into_stream(config).into_fallible().await {
            Ok(mut stream) => {
                if self.port.callers == Callers::Clients {
                    stream.get_mut().1.set_buffer_limit(Some(CLIENT_BUFFER_BYTES));
                }
                return Ok(stream);
            }
            Err((error, socket)) => (Refusal::from(error), socket),
        };
        if !matches!(refusal, Refusal::Left) {
            self.port.refusals.note(address, refusal);
            // Closing a socket with unread input resets it, which can cost the caller the alert.
            let _ = socket.shutdown().await;
            let _ = timeout(LINGER, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
        }
        Err(Refusal::Left)
    }

    async fn admit_native(
        &self,
        mut stream: TlsStream<TcpStream>,
        address: SocketAddr,
        slot: OwnedSemaphorePermit,
    ) -> Result<(), Refusal> {
        let certificate = certificate_in(stream.get_ref().1);
        let life = Arc::new(Life::within(&self.port.closing));
        let (lanes, accepted) = mpsc::channel(MAX_WAITING_LANES);
        if self.port.callers == Callers::Peers {
            let owner = (address.ip(), certificate.clone());
            let link = stream.read_u64().await?;
            if link != NEW_LINK {
                return self.join(link, owner, stream, slot).await;
            }
            let link = self.register(Joinable { lanes: lanes.clone(), life: life.clone(), owner });
            let place = lanes.try_reserve().map_err(|_| Refusal::Left)?;
            answer(&mut stream, link).await?;
            place.send(life.carry(stream, PIPE_BYTES, Some(slot)));
        } else {
            let _ = lanes.try_send(life.carry(stream, CLIENT_BUFFER_BYTES, Some(slot)));
        }
        let (streams, certifies_names) =
            (Streams::Accepted(accepted.into()), self.port.certifies_names);
        let connection = TcpConnection { life, streams, address, certificate, certifies_names };
        self.natives.send(Box::new(connection)).await.map_err(|_| Refusal::Left)
    }

    fn register(&self, joinable: Joinable) -> u64 {
        let (number, mut links) = (fastrand::u64(NEW_LINK + 1..), self.links.lock().unwrap());
        links.retain(|_, link| !link.lanes.is_closed());
        links.insert(number, joinable);
        number
    }

    async fn join(
        &self,
        number: u64,
        caller: (IpAddr, Option<CertificateDer<'static>>),
        mut stream: TlsStream<TcpStream>,
        slot: OwnedSemaphorePermit,
    ) -> Result<(), Refusal> {
        let (lanes, life) = match self.links.lock().unwrap().get(&number) {
            Some(link) if link.owner == caller => (link.lanes.clone(), link.life.clone()),
            Some(_) => return Err(Refusal::Because("it tried to join another server's link")),
            None => return Err(Refusal::Left),
        };
        let place = lanes.try_reserve().map_err(|_| Refusal::Left)?;
        answer(&mut stream, number).await?;
        place.send(life.carry(stream, PIPE_BYTES, Some(slot)));
        Ok(())
    }
}

async fn answer(stream: &mut TlsStream<TcpStream>, link: u64) -> io::Result<()> {
    stream.write_u64(link).await?;
    stream.flush().await
}
