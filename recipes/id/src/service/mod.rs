//! The generators as a stateless HTTP service, of which any number can run.
//!
//! ```no_run
//! # async fn example(client: zabra_core::Client) -> Result<(), Box<dyn std::error::Error>> {
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:8849").await?;
//! let routes = zabra_id::service::Service::new(&client).routes(listener.local_addr()?)?;
//! routes.serve(listener, None, std::future::pending()).await;
//! # Ok(()) }
//! ```

mod generators;
mod handlers;
mod metrics;

use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use axum::Router;
use tokio::net::TcpListener;
use zabra_core::Client;
use zabra_http::{Server, Tls};

use self::generators::{Generators, Kind};
use self::metrics::Metrics;
use crate::{Error, Result};

/// Settings for the service.
#[derive(Clone)]
#[must_use]
pub struct Service {
    client: Client,
    token: Option<String>,
    is_insecure: bool,
    is_leaf: bool,
    max_names: u64,
    max_batch: u64,
}

/// The service's routes, in two parts so that it can share a port with another service.
#[derive(Debug)]
#[non_exhaustive]
pub struct Routes {
    /// Everything under `/v1/ids`, and Leaf's two routes under `/api`.
    pub ids: Router,
    /// `/health` and `/metrics`.
    pub monitoring: Router,
    /// The worker ids that the routes lease.
    pub leases: Leases,
    is_private: bool,
}

impl Routes {
    /// Serves all of them until `stop` ends, and then releases the leases. Pages of other origins
    /// are refused, and so is any host name but loopback's while there is no token.
    ///
    /// # Cancel safety
    /// Dropping the future closes every connection.
    pub async fn serve(
        self,
        listener: TcpListener,
        tls: Option<Tls>,
        stop: impl Future<Output = ()>,
    ) {
        let reason = "with no token the service is open to loopback only; use 127.0.0.1, or give \
                      it --token or --insecure";
        let server = Server::new(self.ids.merge(self.monitoring), tls);
        server.loopback_only(move || self.is_private.then_some(reason)).run(listener, stop).await;
        self.leases.release();
    }
}

/// The worker ids of a service's snowflakes.
#[derive(Debug)]
pub struct Leases(Weak<Shared>);

impl Leases {
    /// Gives them back with their unused time. Call it between the last request and
    /// [`Client::close`]: a server's tasks can keep the routes alive a little longer than that.
    pub fn release(self) {
        if let Some(shared) = self.0.upgrade() {
            shared.generators.close(Kind::Snowflake);
        }
    }
}

struct Shared {
    settings: Service,
    generators: Generators,
    metrics: Metrics,
}

impl Service {
    /// The default of [`max_names`](Self::max_names).
    pub const DEFAULT_MAX_NAMES: u64 = 1000;
    /// The default of [`max_batch`](Self::max_batch).
    pub const DEFAULT_MAX_BATCH: u64 = 10_000;

    /// A service that draws its IDs through `client`.
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            token: None,
            is_insecure: false,
            is_leaf: false,
            max_names: Self::DEFAULT_MAX_NAMES,
            max_batch: Self::DEFAULT_MAX_BATCH,
        }
    }

    /// Demands `Authorization: Bearer TOKEN` on every route but `/health`.
    pub fn token(mut self, token: &str) -> Self {
        self.token = Some(token.trim().to_owned());
        self
    }

    /// Allows serving other machines without a token.
    pub fn danger_insecure(mut self) -> Self {
        self.is_insecure = true;
        self
    }

    /// Behaves as Leaf does, for its callers. A segment name that does not exist is refused, on
    /// every route, and Leaf's snowflake route draws from [`Snowflake::leaf`](crate::Snowflake::leaf)
    /// whatever the key.
    pub fn leaf(mut self) -> Self {
        self.is_leaf = true;
        self
    }

    /// Creates no name once its kind has this many in the ensemble, and serves no more than that.
    pub fn max_names(mut self, limit: u64) -> Self {
        self.max_names = limit;
        self
    }

    /// Gives at most this many IDs in one answer. It is kept between 1 and 2^20.
    pub fn max_batch(mut self, limit: u64) -> Self {
        self.max_batch = limit.clamp(1, crate::reservation::MAX_BATCH as u64);
        self
    }

    /// The routes, to be served on `address`.
    ///
    /// # Errors
    /// [`Error::BadToken`]; [`Error::Unprotected`] for an address other than loopback, unless
    /// there is a token or [`danger_insecure`](Self::danger_insecure) was called.
    pub fn routes(self, address: SocketAddr) -> Result<Routes> {
        match &self.token {
            Some(token) if token.is_empty() || !token.bytes().all(|b| b.is_ascii_graphic()) => {
                return Err(Error::BadToken);
            }
            None if !address.ip().to_canonical().is_loopback() => {
                if !self.is_insecure {
                    return Err(Error::Unprotected { address });
                }
                tracing::warn!("anyone who can reach {address} can draw IDs and create names");
            }
            _ => {}
        }
        let (generators, metrics) = (Generators::default(), Metrics::new());
        let is_private = self.token.is_none() && !self.is_insecure;
        let shared = Arc::new(Shared { settings: self, generators, metrics });
        Ok(Routes {
            is_private,
            leases: Leases(Arc::downgrade(&shared)),
            ids: handlers::ids().with_state(shared.clone()),
            monitoring: handlers::monitoring().with_state(shared),
        })
    }
}
