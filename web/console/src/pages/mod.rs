//! The read-only pages about the ensemble.

mod locks;
mod queues;
mod servers;
mod services;
mod sessions;
mod tree;

use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use zabra_config::service::Caller;
use zabra_core::transport::Transport;
use zabra_core::{Bytes, ClientBuilder, Error};
use zabra_http::{Failure, Params, Reply, Segments};

use crate::reader::Readers;
use crate::screen::{Cell, Place, Screen, Tone};

/// A listing looks at this many names, so that those in trouble can come first.
const MAX_EXAMINED: usize = 5000;

type Cause = Box<dyn std::error::Error + Send + Sync>;
pub type Result<T> = std::result::Result<T, Cause>;

struct Ensemble {
    transport: Arc<dyn Transport>,
    servers: String,
    readers: Arc<Readers>,
}

pub fn routes(transport: Arc<dyn Transport>, servers: &str) -> Router {
    let readers = Arc::new(Readers::new(ClientBuilder::new(transport.clone(), servers)));
    let ensemble = Ensemble { transport, servers: servers.to_owned(), readers };
    Router::new()
        .route("/console/pages/{page}", get(show))
        .route("/console/value", get(download))
        .with_state(Arc::new(ensemble))
}

async fn show(
    State(ensemble): State<Arc<Ensemble>>,
    caller: Caller,
    Segments(page): Segments<String>,
    Params(place): Params<Place>,
) -> Reply<Json<Screen>> {
    if page == "servers" {
        return Ok(Json(servers::show(&*ensemble.transport, &ensemble.servers).await));
    }
    if page == "sessions" {
        return sessions::show(&caller, &place).await.map(Json).map_err(failure);
    }
    let reader = ensemble.readers.of(&caller).await.map_err(failure)?;
    let screen = match page.as_str() {
        "tree" => tree::show(&reader, &place).await,
        "services" => services::show(&reader, &place).await,
        "locks" => locks::show(&reader, &place).await,
        "queues" => queues::show(&reader, &place).await,
        _ => return Err(Failure::not_found("There is no such page.")),
    };
    screen.map(Json).map_err(failure)
}

async fn download(
    State(ensemble): State<Arc<Ensemble>>,
    caller: Caller,
    Params(place): Params<Place>,
) -> Reply<Bytes> {
    let reader = ensemble.readers.of(&caller).await.map_err(failure)?;
    tree::value(&reader, &place.subject).await.map_err(failure)
}

fn failure(error: Cause) -> Failure {
    let is_transient = error.downcast_ref().is_some_and(zabra_lock::Error::is_transient)
        || error.downcast_ref().is_some_and(zabra_naming::Error::is_transient)
        || error.downcast_ref().is_some_and(zabra_queue::Error::is_transient)
        || error.downcast_ref().is_some_and(Error::is_transient);
    match error.downcast_ref() {
        _ if is_transient => Failure::unavailable(error),
        Some(Error::Denied { .. }) => Failure::forbidden(error),
        Some(Error::NoNode { .. }) => Failure::not_found(error),
        _ => Failure::bad_request(error),
    }
}

/// `None` for a node that has gone, or that may not be read.
pub fn unless_hidden<T>(result: zabra_core::Result<T>) -> zabra_core::Result<Option<T>> {
    match result {
        Err(Error::NoNode { .. } | Error::Denied { .. }) => Ok(None),
        result => result.map(Some),
    }
}

/// Keeps the `names` that a listing looks at, and says so on `screen` if some that match are left.
fn examine(screen: Screen, names: &mut Vec<String>, place: &Place) -> Screen {
    names.retain(|name| place.matches(name));
    match names.drain(names.len().min(MAX_EXAMINED)..).count() {
        0 => screen,
        rest => {
            screen.note([Cell::text(format!("{rest} more were not looked at; filter by name."))])
        }
    }
}

/// The row of one thing that cannot be read, which must not fail the others.
fn failed_row(name: &str, error: impl ToString, columns: usize) -> Vec<Cell> {
    let cells = [Cell::text(name), Cell::badge("unreadable", Tone::Bad), Cell::text(error)];
    cells.into_iter().chain(std::iter::repeat_with(Cell::default)).take(columns).collect()
}
