//! A server's routes for operators: metrics, health and readiness.

use std::io;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use zabra_core::server::ServerHandle;
use zabra_core::{Role, Status};

use super::tcp::Bounded;

/// A server that takes longer than this to describe itself is not healthy.
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Reply<T = &'static str> = Result<T, (StatusCode, &'static str)>;

/// Serves the routes on a port of their own, for ever.
pub async fn serve(listener: TcpListener, server: ServerHandle) -> io::Result<()> {
    axum::serve(Bounded::new(listener), router(server)).await
}

pub fn router(server: ServerHandle) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .with_state(server)
}

async fn status(server: &ServerHandle) -> Reply<Status> {
    let status = tokio::time::timeout(STATUS_TIMEOUT, server.status()).await;
    status.ok().flatten().ok_or((StatusCode::SERVICE_UNAVAILABLE, "the server does not answer\n"))
}

async fn health(State(server): State<ServerHandle>) -> Reply {
    status(&server).await.map(|_| "ok\n")
}

async fn readiness(State(server): State<ServerHandle>) -> Reply {
    match status(&server).await? {
        Status { is_serving: true, .. } => Ok("ok\n"),
        Status { role: Role::Looking, .. } => {
            Err((StatusCode::SERVICE_UNAVAILABLE, "no leader: a majority is out of reach\n"))
        }
        _ => Err((StatusCode::SERVICE_UNAVAILABLE, "catching up\n")),
    }
}

async fn metrics(State(server): State<ServerHandle>) -> Reply<impl IntoResponse> {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry(&status(&server).await?))
        .map_err(|_| (StatusCode::INTERNAL_SERVER_ERROR, "cannot encode the metrics\n"))?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text))
}

fn registry(status: &Status) -> Registry {
    let mut registry = Registry::with_prefix("zabra");
    for (name, help, value) in [
        ("serving", "Whether this server takes clients", status.is_serving.into()),
        ("leading", "Whether this server leads", (status.role == Role::Leading).into()),
        ("leader_id", "The leader's id, or 0", status.leader.unwrap_or_default().0),
        ("epoch", "The term of the last leader", status.epoch.0.into()),
        ("zxid_counter", "Writes applied in the last epoch", status.zxid.counter().into()),
        ("nodes", "Nodes in the tree", status.nodes),
        ("ephemeral_nodes", "Ephemeral nodes in the tree", status.ephemerals),
        ("data_bytes", "Bytes of paths and values in the tree", status.data_bytes),
        ("sessions", "Sessions in the ensemble", status.sessions),
        ("connections", "Clients connected to this server", status.connections),
        ("watches", "Watches set on this server", status.watches),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    for (name, help, value) in [
        ("reads", "Reads answered", status.reads),
        ("writes", "Writes answered", status.writes),
        ("elections", "Elections entered", status.elections),
        ("expired_sessions", "Sessions expired as leader", status.expired_sessions),
    ] {
        registry.register(name, help, ConstCounter::new(value));
    }
    let lags = Family::<[(&str, u64); 1], Gauge>::default();
    for member in status.members.iter().filter(|_| status.role == Role::Leading) {
        if let Some(lag) = member.acknowledged.and_then(|held| super::lag(status, held)) {
            lags.get_or_create(&[("member", member.id.0)]).set(lag.into());
        }
    }
    registry.register("member_lag", "On the leader, the writes that each member lacks", lags);
    registry
}
