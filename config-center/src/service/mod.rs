//! The HTTP service: a JSON API, and the protocols of Apollo and Spring Cloud Config.
//!
//! It keeps nothing that the ensemble does not have, so any number can run side by side.

mod access_state;
mod api;
mod apollo;
mod auto_abort;
pub(crate) mod caller;
mod failure;
mod feeds;
mod fetchers;
mod monitoring;
pub(crate) mod spring;

use std::path::Path;
use std::sync::Arc;

use axum::{Extension, Router};
pub use caller::Caller;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use zabra_core::Client;
use zabra_http::{IsHttps, Server};

use self::access_state::{AccessState, LOCKED_OUT};
use self::feeds::Feeds;
use self::fetchers::Fetchers;
use self::monitoring::Metrics;
use crate::{Error, Keys, Result, Store, layout};

const LOOPBACK_ONLY: &str = "with no tokens the service is open to loopback only; use 127.0.0.1, \
                             or make a token with `zabra config token create NAME --admin`";

/// Whether the config centre keeps the node at `path`. A page that shows the tree must leave out
/// such a node's value, which may hold hashes of tokens or sealed secrets.
pub fn is_config_node(path: &str) -> bool {
    path.strip_prefix(layout::ROOT).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A certificate and its key.
#[derive(Clone)]
pub struct Tls(zabra_http::Tls);

impl Tls {
    /// Reads a chain of certificates and its private key, both in PEM.
    ///
    /// # Errors
    /// [`Error::Io`] if a file cannot be read, is not PEM, or the two do not belong together.
    pub fn load(certificate: &Path, key: &Path) -> Result<Self> {
        let tls = zabra_http::Tls::load(certificate, key);
        tls.map(Self).map_err(|error| Error::io(&error.path)(std::io::Error::other(error.reason)))
    }
}

impl From<zabra_http::Tls> for Tls {
    fn from(tls: zabra_http::Tls) -> Self {
        Self(tls)
    }
}

/// The service, bound to its address and ready to run.
#[must_use]
pub struct Service {
    shared: Arc<Shared>,
    access: watch::Sender<AccessState>,
    listener: TcpListener,
    routes: Router,
    tls: Option<Tls>,
}

struct Shared {
    client: Client,
    keys: Keys,
    store: Store,
    access: watch::Receiver<AccessState>,
    feeds: Feeds,
    fetchers: Fetchers,
    metrics: Metrics,
    stopping: CancellationToken,
}

impl Shared {
    fn feeds(&self) -> &Feeds {
        &self.feeds
    }
}

impl Service {
    /// A service on `listener`. Under access control, `client` must be logged in as an admin.
    ///
    /// # Errors
    /// [`Error::BadInput`] if there are no tokens and the address is not loopback, or if there
    /// are and the client is no admin; [`Error::Client`].
    ///
    /// # Cancel safety
    /// Dropping the future leaves nothing running.
    pub async fn new(client: &Client, keys: Keys, listener: TcpListener) -> Result<Self> {
        let access = AccessState::read(client).await?;
        if access.is_locked_out {
            return Err(Error::bad("login", "", LOCKED_OUT));
        }
        if let Ok(address) = listener.local_addr()
            && !access.tokens.is_on()
            && !address.ip().to_canonical().is_loopback()
        {
            return Err(Error::bad("address", &address.to_string(), LOOPBACK_ONLY));
        }
        let store = Store::new(client).keys(keys.clone());
        store.enforce_access().await?;
        let (access, stopping) = (watch::Sender::new(access), CancellationToken::new());
        let shared = Shared {
            client: client.clone(),
            keys,
            store,
            access: access.subscribe(),
            feeds: Feeds::new(client, &stopping),
            fetchers: Fetchers::default(),
            metrics: Metrics::new(),
            stopping,
        };
        Ok(Self { shared: Arc::new(shared), access, listener, routes: Router::new(), tls: None })
    }

    /// Serves `routes` too. Requests from other origins are refused for them as well, and a
    /// handler that takes a [`Caller`] is reached only with a valid token.
    pub fn merge(mut self, routes: Router) -> Self {
        self.routes = self.routes.merge(routes);
        self
    }

    /// Serves HTTPS in place of HTTP.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// Serves until `stop` ends, then ends the streams and gives other requests five seconds.
    ///
    /// # Cancel safety
    /// Dropping the future stops the service at once.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let Self { shared, access, listener, routes, tls } = self;
        let _stop_on_drop = shared.stopping.clone().drop_guard();
        let app = Router::new()
            .merge(api::routes())
            .merge(apollo::routes())
            .merge(spring::routes())
            .merge(monitoring::routes())
            .with_state(shared.clone())
            .merge(routes)
            .layer(Extension(shared.clone()));
        let (address, is_https) = (listener.local_addr(), tls.is_some());
        let (guarded, counted) = (shared.clone(), shared.clone());
        let server = Server::new(app, tls.map(|tls| tls.0))
            .loopback_only(move || {
                (!guarded.access.borrow().tokens.is_on()).then_some(LOOPBACK_ONLY)
            })
            .observe(move |status| counted.metrics.count(status));
        let chores = async {
            let client = &shared.client;
            tokio::join!(
                access_state::keep(client, access),
                auto_abort::run(&shared),
                shared.fetchers.run(client),
                shared.store.attend(),
                async {
                    if let Ok(address) = address {
                        apollo::announce(&shared, address, is_https).await;
                    }
                }
            )
        };
        let stop = async {
            stop.await;
            shared.stopping.cancel();
        };
        tokio::select! {
            () = server.run(listener, stop) => {}
            _ = chores => {}
        }
    }
}
