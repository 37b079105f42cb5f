//! A server's routes for operators: metrics, health and readiness.

use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use tokio::net::TcpListener;
use zabra_core::server::ServerHandle;
use zabra_core::{Role, Status};
use zabra_http::{Failure, Reply, Server, Tls};

use super::metrics::registry;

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

async fn answer<T>(asked: impl Future<Output = Option<T>>) -> Reply<T> {
    let answer = tokio::time::timeout(STATUS_TIMEOUT, asked).await;
    answer.ok().flatten().ok_or_else(|| Failure::unavailable("the server does not answer"))
}

async fn health(State(server): State<ServerHandle>) -> Reply<&'static str> {
    answer(server.status()).await.map(|_| "ok\n")
}

/// A full ensemble is ready: clients must reach it to free space, and their locks still work.
async fn readiness(State(server): State<ServerHandle>) -> Reply<&'static str> {
    match answer(server.status()).await? {
        Status { is_serving: true, .. } => Ok("ok\n"),
        Status { role: Role::Looking, .. } => {
            Err(Failure::unavailable("no leader: a majority is out of reach"))
        }
        _ => Err(Failure::unavailable("catching up")),
    }
}

async fn metrics(State(server): State<ServerHandle>) -> Reply<Response> {
    Ok(zabra_http::metrics(&registry(&answer(server.metrics()).await?)))
}
