//! The transport that applications use.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};
use std::{fmt, io};

use async_trait::async_trait;
use quinn::{Endpoint, EndpointConfig};
use tokio::runtime;
use zabra_core::transport::{Connection, Transport};
use zabra_core::{Client, ClientBuilder};

use crate::dial::Dialer;
use crate::keyring::{Dialing, Keyring, Reloading};
use crate::remote::any_port_for;
use crate::socket;
use crate::tuning::{Callers, Paths, Tuning};
use crate::{Result, Route, Security};

static SOCKETS: Mutex<Vec<Weak<SharedSocket>>> = Mutex::new(Vec::new());

/// Connects to the ensemble at `servers`, a comma-separated list of `host:port`, with the
/// settings of [`Quic::from_env`].
///
/// # Errors
/// Those of [`Quic::from_env`] and [`ClientBuilder::connect`].
///
/// # Cancel safety
/// Dropping the future stops the client.
pub async fn connect(servers: &str) -> Result<Client> {
    Ok(Quic::from_env()?.client(servers).connect().await?)
}

/// Dials servers over QUIC, or over TLS and TCP as its [`Route`] says. Clones are cheap.
#[derive(Clone)]
pub struct Quic {
    security: Arc<Security>,
    tls: Arc<Reloading<Dialing>>,
    route: Route,
    paths: Paths,
    /// Keeps the sockets last used, for IPv4 and IPv6, open between dials.
    sockets: Arc<Mutex<[Option<Arc<SharedSocket>>; 2]>>,
}

/// An endpoint costs a file descriptor and large buffers, and lives on one runtime.
struct SharedSocket {
    runtime: runtime::Id,
    is_ipv6: bool,
    endpoint: Endpoint,
}

impl Quic {
    /// A transport without a CA, which reaches loopback addresses only.
    ///
    /// # Errors
    /// [`Error::Setting`](crate::Error::Setting) if the TLS library lacks what QUIC needs.
    pub fn new() -> Result<Self> {
        Self::with_security(Security::new())
    }

    /// A transport with the settings of [`Security::from_env`], and the [`Route`] that
    /// `ZABRA_TRANSPORT` names.
    ///
    /// # Errors
    /// Those of [`Security::from_env`] and [`Quic::with_security`];
    /// [`Error::Setting`](crate::Error::Setting) for an unknown route.
    pub fn from_env() -> Result<Self> {
        Ok(Self::with_security(Security::from_env()?)?.route(Route::from_env()?))
    }

    /// A transport with these settings.
    ///
    /// # Errors
    /// [`Error::File`](crate::Error::File) if a file is missing or holds the wrong thing.
    pub fn with_security(security: Security) -> Result<Self> {
        security.warn_if_insecure();
        let security = Arc::new(security);
        let source = security.clone();
        let read = move || Keyring::read(&source)?.dialing(Callers::Clients);
        Ok(Self {
            tls: Reloading::new(security.files(), read)?,
            route: Route::default(),
            security,
            paths: Tuning::CLIENT.paths(true),
            sockets: Arc::default(),
        })
    }

    /// How to reach servers. Default: [`Route::Auto`].
    #[must_use]
    pub fn route(mut self, route: Route) -> Self {
        self.route = route;
        self
    }

    /// Whether to hand the kernel several datagrams at once. It is faster, but a few network
    /// drivers lose them. Default: on.
    #[must_use]
    pub fn segmentation_offload(mut self, is_on: bool) -> Self {
        self.paths = Tuning::CLIENT.paths(is_on);
        self
    }

    /// Settings for a client of the ensemble at `servers`, a comma-separated list of `host:port`.
    pub fn client(&self, servers: &str) -> ClientBuilder {
        ClientBuilder::new(Arc::new(self.clone()), servers)
    }

    fn endpoint_for(&self, target: SocketAddr) -> io::Result<Endpoint> {
        let socket = SharedSocket::reaching(target)?;
        let endpoint = socket.endpoint.clone();
        self.sockets.lock().unwrap()[usize::from(target.is_ipv6())] = Some(socket);
        Ok(endpoint)
    }
}

impl SharedSocket {
    fn reaching(target: SocketAddr) -> io::Result<Arc<Self>> {
        let (runtime, is_ipv6) = (runtime::Handle::current().id(), target.is_ipv6());
        let mut sockets = SOCKETS.lock().unwrap();
        sockets.retain(|socket| socket.strong_count() > 0);
        let fits = |socket: &Arc<Self>| socket.runtime == runtime && socket.is_ipv6 == is_ipv6;
        if let Some(socket) = sockets.iter().filter_map(Weak::upgrade).find(fits) {
            return Ok(socket);
        }
        let (endpoint, _) = socket::bind(any_port_for(target), EndpointConfig::default())?;
        let socket = Arc::new(Self { runtime, is_ipv6, endpoint });
        sockets.push(Arc::downgrade(&socket));
        Ok(socket)
    }
}

#[async_trait]
impl Transport for Quic {
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Connection>> {
        let dialer = Dialer {
            callers: Callers::Clients,
            route: self.route,
            tls: self.tls.fresh().await,
            paths: &self.paths,
            is_loopback_only: self.security.is_loopback_only(),
            certifies_names: self.security.ca.is_some(),
            source: None,
            endpoint_for: &|target| self.endpoint_for(target),
        };
        Ok(dialer.dial(address).await?)
    }
}

impl fmt::Debug for Quic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Quic")
            .field("security", &self.security)
            .field("route", &self.route)
            .finish_non_exhaustive()
    }
}
