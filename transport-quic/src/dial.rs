//! From `host:port` to a connection.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use quinn::{ClientConfig, ConnectionError, Endpoint};
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use zabra_core::transport::Connection;

use crate::Route;
use crate::connection::{QuicConnection, explain};
use crate::keyring::Dialing;
use crate::remote::Probe;
use crate::tcp;
use crate::tuning::{Callers, Paths};

/// How long one of a host's addresses may stay silent while others are left to try.
const ADDRESS_PATIENCE: Duration = Duration::from_millis(300);
/// How long QUIC is tried alone. The client allows a whole dial one second.
const HEAD_START: Duration = Duration::from_millis(250);
/// A closed UDP port mostly means a dead server, and a firewall may hide that its TCP port is
/// closed too. TCP then gets this long to connect, beyond the time that the refusal took.
const PATIENCE_AFTER_REFUSAL: Duration = Duration::from_millis(100);

/// A connection over either route.
pub(crate) trait Link: Connection {
    /// The certificate that the other side showed.
    fn certificate(&self) -> Option<CertificateDer<'static>>;
}

pub(crate) struct Dialer<'a> {
    pub callers: Callers,
    pub route: Route,
    pub tls: Dialing,
    pub paths: &'a Paths,
    pub is_loopback_only: bool,
    /// Whether the name in a server's certificate is one that a CA vouches for.
    pub certifies_names: bool,
    /// The address that TCP connections come from, if it matters.
    pub source: Option<IpAddr>,
    pub endpoint_for: &'a (dyn Fn(SocketAddr) -> io::Result<Endpoint> + Sync),
}

type Dialed = io::Result<Box<dyn Link>>;

/// One dial: its host, and how far QUIC has come.
struct Call {
    name: ServerName<'static>,
    targets: Vec<SocketAddr>,
    has_begun: Notify,
    was_answered: AtomicBool,
}

impl Dialer<'_> {
    pub async fn dial(&self, address: &str) -> Dialed {
        let mut targets = resolve(address).await?;
        targets.retain(|target| !self.is_loopback_only || target.ip().is_loopback());
        if targets.is_empty() {
            let message = "without a CA only loopback addresses are allowed; \
                give the ensemble's CA (ZABRA_CA), or accept the risk (ZABRA_INSECURE=true)";
            return Err(io::Error::new(ErrorKind::PermissionDenied, message));
        }
        // So that a dead address cannot always come first.
        fastrand::shuffle(&mut targets);
        let name = ServerName::try_from(host_of(address).to_owned());
        let name = name.unwrap_or_else(|_| targets[0].ip().into());
        let call = Call { name, targets, has_begun: Notify::new(), was_answered: false.into() };
        match self.route {
            Route::Auto => self.over_either(&call).await,
            Route::Quic => self.over_quic(&call).await,
            Route::Tcp => self.over_tcp(&call, None).await,
        }
    }

    /// Whatever a server answers over QUIC, it would answer over TCP too, so that is final.
    async fn over_either(&self, call: &Call) -> Dialed {
        let is_final =
            |dialed: &Dialed| dialed.is_ok() || call.was_answered.load(Ordering::Relaxed);
        let is_telling = |dialed: &Dialed| {
            dialed.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::PermissionDenied)
        };
        let (began, mut quic) = (Instant::now(), pin!(self.over_quic(call)));
        let head_start = async {
            call.has_begun.notified().await;
            sleep(HEAD_START).await;
        };
        tokio::select! {
            biased;
            by_quic = &mut quic => {
                if is_final(&by_quic) {
                    return by_quic;
                }
                let patience = PATIENCE_AFTER_REFUSAL + began.elapsed();
                let by_tcp = self.over_tcp(call, Some(patience)).await;
                return if is_telling(&by_tcp) { by_tcp } else { by_quic };
            }
            () = head_start => {}
        }
        let mut tcp = pin!(self.over_tcp(call, None));
        tokio::select! {
            biased;
            by_quic = &mut quic => if is_final(&by_quic) { by_quic } else { tcp.await },
            by_tcp = &mut tcp => if is_telling(&by_tcp) { by_tcp } else { quic.await },
        }
    }

    async fn over_quic(&self, call: &Call) -> Dialed {
        first_of(&call.targets, |target| self.shake_hands(call, target)).await
    }

    async fn over_tcp(&self, call: &Call, patience: Option<Duration>) -> Dialed {
        let dial = |target| {
            let (tls, name) = (self.tls.tcp.clone(), call.name.clone());
            let line = tcp::Line { target, source: self.source, tls, name };
            line.dial(self.callers, self.certifies_names, patience)
        };
        first_of(&call.targets, dial).await
    }

    async fn shake_hands(&self, call: &Call, target: SocketAddr) -> Dialed {
        let endpoint = (self.endpoint_for)(target)?;
        let mut config = ClientConfig::new(self.tls.quic.clone());
        config.transport_config(self.paths.to(target));
        let probe = Probe::new(target)?;
        let handshake = async {
            let _turn = probe.turn_to_shake_hands().await;
            call.has_begun.notify_one();
            let connecting = endpoint.connect_with(config, target, &call.name.to_str());
            connecting.map_err(io::Error::other)?.await.map_err(|error| {
                call.was_answered.fetch_or(error != ConnectionError::TimedOut, Ordering::Relaxed);
                explain(&error)
            })
        };
        let connection = tokio::select! {
            biased;
            () = probe.refused() => return Err(nothing_listens()),
            connection = handshake => connection?,
        };
        let probe = Probe::new(target).ok();
        Ok(Box::new(QuicConnection::new(
            connection,
            probe,
            self.callers,
            self.certifies_names,
            None,
        )))
    }
}

/// Tries a host's addresses in turn.
async fn first_of<F>(targets: &[SocketAddr], dial: impl Fn(SocketAddr) -> F) -> Dialed
where
    F: Future<Output = Dialed>,
{
    let (&last, others) = targets.split_last().expect("a call has a target");
    let mut most_telling = None;
    for &target in others {
        match timeout(ADDRESS_PATIENCE, dial(target)).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(error)) if error.kind() == ErrorKind::PermissionDenied => {
                most_telling = Some(error);
            }
            _ => {}
        }
    }
    dial(last).await.map_err(|error| most_telling.unwrap_or(error))
}

pub(crate) fn nothing_listens() -> io::Error {
    let message = "nothing listens there; start the server, or check the address";
    io::Error::new(ErrorKind::ConnectionRefused, message)
}

pub(crate) fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    match tokio::net::lookup_host(address).await {
        Ok(found) => Ok(found.map(canonical).collect()),
        Err(error) => {
            let message = format!("{error}; give a known host and its port, as in 127.0.0.1:2181");
            Err(io::Error::new(error.kind(), message))
        }
    }
}

/// An IPv4 address as such, though it came through an IPv6 socket.
pub(crate) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}
