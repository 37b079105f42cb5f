//! A server's routes for operators: metrics, health and readiness.

use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use zabra_core::server::ServerHandle;
use zabra_core::{Member, Role, Status};
use zabra_http::{Failure, Reply, Server, Tls};

/// A server that takes longer than this to describe itself is not healthy.
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
/// Few, so that they cannot take the file descriptors that the log needs.
const MAX_CONNECTIONS: usize = 64;

/// Serves the routes on a port of their own, for ever.
pub async fn serve(listener: TcpListener, tls: Option<Tls>, server: ServerHandle) {
    let server = Server::new(router(server), tls).max_connections(MAX_CONNECTIONS);
    server.run(listener, std::future::pending()).await;
}

pub fn router(server: ServerHandle) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/health", get(async |server| health(server).await.map(|_| zabra_http::healthy())))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .with_state(server)
}

async fn status(server: &ServerHandle) -> Reply<Status> {
    let status = tokio::time::timeout(STATUS_TIMEOUT, server.status()).await;
    status.ok().flatten().ok_or_else(|| Failure::unavailable("the server does not answer"))
}

async fn health(State(server): State<ServerHandle>) -> Reply<&'static str> {
    status(&server).await.map(|_| "ok\n")
}

async fn readiness(State(server): State<ServerHandle>) -> Reply<&'static str> {
    match status(&server).await? {
        Status { is_serving: true, .. } => Ok("ok\n"),
        Status { role: Role::Looking, .. } => {
            Err(Failure::unavailable("no leader: a majority is out of reach"))
        }
        _ => Err(Failure::unavailable("catching up")),
    }
}

async fn metrics(State(server): State<ServerHandle>) -> Reply<Response> {
    Ok(zabra_http::metrics(&registry(&status(&server).await?)))
}

fn registry(status: &Status) -> Registry {
    let mut registry = Registry::with_prefix("zabra");
    let count =
        |is_counted: fn(&&Member) -> bool| status.members.iter().filter(is_counted).count() as u64;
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
        ("version", "The ensemble's version", status.version.0.into()),
        (
            "upgrade_unfinished",
            "Whether `upgrade finish` has work to do",
            status.is_upgrade_unfinished().into(),
        ),
        ("members", "Servers of the ensemble", count(|_| true)),
        ("voters", "Members that count toward a majority", count(|it| it.is_voter)),
        ("members_changing", "Members with a change under way", count(|it| it.change.is_some())),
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
