//! The HTTP service: a JSON API, and the protocols of Apollo and Spring Cloud Config.
//!
//! It keeps nothing that the ensemble does not have, so any number can run side by side.

mod api;
mod apollo;
mod caller;
mod connections;
#[doc(hidden)]
pub mod console;
mod failure;
mod fetchers;
mod gate;
mod guardian;
mod hub;
mod monitoring;
mod origin;
mod spring;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::serve::ListenerExt;
use axum::{Extension, Router, middleware};
pub use caller::Caller;
#[doc(hidden)]
pub use connections::Connections;
pub use tls::Tls;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use zabra_core::Client;

use self::fetchers::Fetchers;
use self::gate::Gate;
use self::hub::Hub;
use self::monitoring::Metrics;
use crate::{Error, Keys, Result, Store};

/// Room for a whole environment, with JSON's escapes.
const MAX_BODY_BYTES: usize = 4 << 20;
/// How long requests in flight may take once the service is told to stop.
const GRACE: Duration = Duration::from_secs(2);

/// The service, bound to its address and ready to run.
#[must_use]
pub struct Service {
    shared: Arc<Shared>,
    gate: watch::Sender<Gate>,
    listener: TcpListener,
    routes: Router,
    tls: Option<Tls>,
}

#[derive(Clone, Copy)]
struct IsHttps(bool);

struct Shared {
    client: Client,
    keys: Keys,
    store: Store,
    gate: watch::Receiver<Gate>,
    hub: Hub,
    fetchers: Fetchers,
    metrics: Metrics,
    stopping: CancellationToken,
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
        let gate = Gate::read(client).await?;
        if gate.is_locked_out {
            return Err(Error::bad("login", "", gate::LOCKED_OUT));
        }
        if let Ok(address) = listener.local_addr()
            && !gate.access.is_on()
            && !address.ip().to_canonical().is_loopback()
        {
            return Err(Error::bad("address", &address.to_string(), origin::LOOPBACK_ONLY));
        }
        let store = Store::new(client).keys(keys.clone());
        store.enforce_access().await?;
        let (gate, stopping) = (watch::Sender::new(gate), CancellationToken::new());
        let shared = Shared {
            client: client.clone(),
            keys,
            store,
            gate: gate.subscribe(),
            hub: Hub::new(client, &stopping),
            fetchers: Fetchers::default(),
            metrics: Metrics::new(),
            stopping,
        };
        Ok(Self { shared: Arc::new(shared), gate, listener, routes: Router::new(), tls: None })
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

    /// Serves until `stop` ends, then ends the streams and gives other requests two seconds.
    ///
    /// # Cancel safety
    /// Dropping the future stops the service at once.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let Self { shared, gate, listener, routes, tls } = self;
        let _stop_on_drop = shared.stopping.clone().drop_guard();
        let app = Router::new()
            .merge(api::routes())
            .merge(apollo::routes())
            .merge(spring::routes())
            .merge(monitoring::routes())
            .with_state(shared.clone())
            .merge(routes)
            .fallback(failure::no_route)
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(middleware::from_fn_with_state(shared.clone(), origin::guard))
            .layer(Extension(shared.clone()))
            .layer(Extension(IsHttps(tls.is_some())));
        let stopped = shared.stopping.clone().cancelled_owned();
        let listener = listener.tap_io(|stream: &mut TcpStream| drop(stream.set_nodelay(true)));
        let serve = async {
            match tls {
                Some(tls) => Connections::BOUNDED.serve(tls.wrap(listener), app, stopped).await,
                None => Connections::BOUNDED.serve(listener, app, stopped).await,
            }
        };
        let chores = async {
            let client = &shared.client;
            tokio::join!(
                gate::keep(client, gate),
                guardian::run(&shared),
                shared.fetchers.run(client)
            )
        };
        let deadline = async {
            stop.await;
            shared.stopping.cancel();
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! {
            () = serve => {}
            _ = chores => {}
            () = deadline => {}
        }
    }
}
