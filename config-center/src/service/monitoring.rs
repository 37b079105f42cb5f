//! Health and metrics. They name no app, so they need no token.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use zabra_core::ConnectionState;

use super::failure::{Failure, Reply};
use super::{LOCKED_OUT, Shared};

/// The most long polls and event streams that one service holds open.
const MAX_WATCHERS: i64 = 50_000;

pub struct Metrics {
    registry: Registry,
    responses: Family<[(&'static str, u16); 1], Counter>,
    watchers: Gauge,
    environments: Gauge,
    connected: Gauge,
}

/// Counts one watcher until it is dropped.
pub struct Seat(Gauge);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("zabra_config");
        let responses = Family::default();
        registry.register("responses", "HTTP responses, by status", responses.clone());
        let [watchers, environments, connected] = [
            ("watchers", "Long polls and event streams that are open"),
            ("environments", "Environments that are kept in memory"),
            ("connected", "Whether the ensemble is in reach"),
        ]
        .map(|(name, help)| {
            let gauge = Gauge::default();
            registry.register(name, help, gauge.clone());
            gauge
        });
        Self { registry, responses, watchers, environments, connected }
    }

    pub fn count(&self, status: StatusCode) {
        self.responses.get_or_create(&[("status", status.as_u16())]).inc();
    }

    pub fn seat(&self) -> Reply<Seat> {
        let (others, seat) = (self.watchers.inc(), Seat(self.watchers.clone()));
        if others >= MAX_WATCHERS {
            return Err(Failure::unavailable(format!(
                "{MAX_WATCHERS} clients watch here; add a service"
            )));
        }
        Ok(seat)
    }
}

pub fn routes() -> Router<Arc<Shared>> {
    Router::new().route("/health", get(health)).route("/metrics", get(metrics))
}

async fn health(State(shared): State<Arc<Shared>>) -> Reply {
    if shared.access.borrow().is_locked_out {
        return Err(Failure::unavailable(LOCKED_OUT));
    }
    match shared.client.state() {
        ConnectionState::Connected => Ok(zabra_http::healthy()),
        _ => {
            Err(Failure::unavailable("the ensemble is out of reach; the last releases are served"))
        }
    }
}

async fn metrics(State(shared): State<Arc<Shared>>) -> Response {
    let Metrics { registry, environments, connected, .. } = &shared.metrics;
    environments.set(shared.feeds().len() as i64);
    connected.set((shared.client.state() == ConnectionState::Connected).into());
    zabra_http::metrics(registry)
}
