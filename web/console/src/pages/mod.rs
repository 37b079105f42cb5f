//! The read-only pages about the ensemble.

mod locks;
mod queues;
mod servers;
mod services;
mod tree;

use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use zabra_config::service::Caller;
use zabra_core::transport::Transport;
use zabra_core::{ClientBuilder, Error};
use zabra_http::{Failure, Params, Reply, Segments};

use crate::reader::Readers;
use crate::screen::{Cell, Screen};

pub const MAX_ROWS: usize = 200;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Which screen of a page is wanted.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Place {
    /// What a link named; empty for the page's first screen.
    subject: String,
    /// Where a listing continues.
    after: Option<u64>,
}

struct Ensemble {
    transport: Arc<dyn Transport>,
    servers: String,
    readers: Arc<Readers>,
}

pub fn routes(transport: Arc<dyn Transport>, servers: &str) -> Router {
    let readers = Arc::new(Readers::new(ClientBuilder::new(transport.clone(), servers)));
    let ensemble = Ensemble { transport, servers: servers.to_owned(), readers };
    Router::new().route("/console/pages/{page}", get(show)).with_state(Arc::new(ensemble))
}

async fn show(
    State(ensemble): State<Arc<Ensemble>>,
    caller: Caller,
    Segments(page): Segments<String>,
    Params(place): Params<Place>,
) -> Reply<Json<Screen>> {
    let reader = ensemble.readers.of(&caller).map_err(Failure::unavailable)?;
    let screen = match page.as_str() {
        "servers" => Ok(servers::show(&*ensemble.transport, &ensemble.servers).await),
        "tree" => tree::show(reader, place).await,
        "services" => services::show(reader, place).await,
        "locks" => locks::show(reader, place).await,
        "queues" => queues::show(reader, place).await,
        _ => return Err(Failure::not_found("There is no such page.")),
    };
    screen.map(Json).map_err(|error| match error.downcast_ref() {
        Some(Error::Denied { .. }) => Failure::forbidden(error),
        Some(Error::NoNode { .. } | Error::BadPath { .. }) => Failure::not_found(error),
        _ => Failure::unavailable(error),
    })
}

/// `None` for a node that has gone, or that may not be read.
pub fn unless_hidden<T>(result: zabra_core::Result<T>) -> zabra_core::Result<Option<T>> {
    match result {
        Err(Error::NoNode { .. } | Error::Denied { .. }) => Ok(None),
        result => result.map(Some),
    }
}

/// Says so if a table has only some of `count` rows.
fn note_the_rest(screen: Screen, count: usize) -> Screen {
    match count.saturating_sub(MAX_ROWS) {
        0 => screen,
        rest => screen.note(Cell::text(format!("{rest} more are not shown."))),
    }
}
