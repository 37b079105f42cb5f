//! ZooKeeper's AdminServer, for the probes and operators that ask it.

use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Json, Router};
use tokio::net::TcpListener;
use zabra_http::Server;
use zabra_zookeeper_compat::Commands;

/// Few, so that they cannot take the file descriptors that the log needs.
const MAX_CONNECTIONS: usize = 16;

/// Serves `/commands`, for ever.
pub async fn serve(listener: TcpListener, commands: Commands) {
    let run = async |State(commands): State<Commands>, Path(name): Path<String>| {
        Json(commands.run(&name).await)
    };
    let list = get(async || Json(Commands::names().collect::<Vec<_>>()));
    let routes = Router::new()
        .route("/commands", list.clone())
        .route("/commands/", list)
        .route("/commands/{name}", get(run))
        .with_state(commands);
    let server = Server::new(routes, None).max_connections(MAX_CONNECTIONS);
    server.run(listener, std::future::pending()).await;
}
