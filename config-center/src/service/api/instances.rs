//! What instances read, and how far they have got: once, or pushed as server-sent events.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{ConnectInfo, FromRequestParts, State};
use axum::http::header;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Content;
use crate::limits::MAX_NAME_BYTES;
use crate::scope::check_file_name;
use crate::service::failure::{Failure, In, Params, Reply, Segments};
use crate::service::feeds::{Served, audit_reveal};
use crate::service::fetchers::Who;
use crate::service::monitoring::Seat;
use crate::service::{Caller, Shared};
use crate::{Error, Instance, Result, Right, Rollout, Scope, Snapshot};

/// How often an open stream renews its receipt.
const RENEWAL: Duration = Duration::from_secs(120);

/// The instance that a request reads as.
pub struct Reader {
    shared: Arc<Shared>,
    caller: Caller,
    scope: Scope,
    instance: Instance,
    /// Only a client that names itself is listed, so that looking at a file leaves no receipt.
    is_listed: bool,
    options: Options,
}

#[derive(Deserialize)]
struct Options {
    #[serde(default)]
    reveal: bool,
    file: Option<String>,
}

impl Options {
    fn right(&self) -> Right {
        if self.reveal { Right::Read } else { Right::View }
    }
}

impl FromRequestParts<Arc<Shared>> for Reader {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Reply<Self> {
        let caller = Caller::identify(parts).await?;
        let In(scope) = In::from_request_parts(parts, shared).await?;
        let Params(options) = Params::<Options>::from_request_parts(parts, shared).await?;
        caller.require(options.right(), &scope)?;
        options.file.as_deref().map(check_file_name).transpose()?;
        let Params(who) = Params::<Who>::from_request_parts(parts, shared).await?;
        if let Some(name) = &who.instance
            && (name.len() > MAX_NAME_BYTES || name.contains(char::is_control))
        {
            let remedy = format!("use at most {MAX_NAME_BYTES} bytes, and no control character");
            return Err(Error::bad("instance name", name, remedy).into());
        }
        let peer = ConnectInfo::<SocketAddr>::from_request_parts(parts, shared).await;
        let is_listed = who.instance.is_some();
        let instance = who.into_instance(peer.map_err(Failure::bad_request)?.0);
        Ok(Self { shared: shared.clone(), caller, scope, instance, is_listed, options })
    }
}

impl Reader {
    fn view(&self, served: &Served) -> Reply<Snapshot> {
        served.snapshot_for(&self.caller, self.options.right(), &self.instance, &self.shared.keys)
    }

    fn audit(&self, snapshot: &Snapshot, name: &str) {
        if self.options.reveal && snapshot.has_secrets(name) {
            audit_reveal(&self.caller, &self.scope, name);
        }
    }

    fn record(&self, file: Option<&str>, snapshot: &Snapshot) {
        if self.is_listed {
            self.shared.fetchers.record(&self.instance, "http", file, snapshot);
        }
    }

    async fn read<T>(
        &self,
        name: &str,
        read: impl Fn(&Snapshot, &str) -> Result<T>,
    ) -> Reply<(Snapshot, T)> {
        let snapshot = self.view(&self.shared.feeds().latest(&self.scope).await?.0)?;
        let found = read(&snapshot, name)?;
        self.audit(&snapshot, name);
        self.record(Some(name), &snapshot);
        Ok((snapshot, found))
    }

    fn release_event(&self, snapshot: &Snapshot) -> Event {
        let mut names = snapshot.names();
        names.retain(|name| self.options.file.as_ref().is_none_or(|wanted| wanted == name));
        names.iter().for_each(|name| self.audit(snapshot, name));
        let files =
            names.into_iter().map(|name| Ok((name, Content::new(&snapshot.content(name)?))));
        match files.collect::<Result<BTreeMap<_, _>>>() {
            Ok(files) => event("release", json!(Numbered::new(snapshot, Payload::Files(files)))),
            Err(error) => failure_event(&error.to_string()),
        }
    }
}

/// `json!` would sort the keys of a file's values, so they are written straight from this.
#[derive(Serialize)]
struct Numbered<T> {
    release: u64,
    default_release: u64,
    is_canary: bool,
    #[serde(flatten)]
    payload: Payload<T>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Payload<T> {
    Files(T),
    Values(T),
}

impl<T> Numbered<T> {
    fn new(snapshot: &Snapshot, payload: Payload<T>) -> Self {
        let (release, default_release) = (snapshot.release(), snapshot.default_release());
        Self { release, default_release, is_canary: snapshot.is_canary(), payload }
    }
}

fn event(name: &str, data: Value) -> Event {
    Event::default().event(name).data(data.to_string())
}

fn failure_event(message: &str) -> Event {
    event("failure", json!({"message": message}))
}

fn respond(
    events: impl Stream<Item = Event> + Send + 'static,
    caller: Caller,
    seat: Seat,
) -> impl IntoResponse {
    let events = events.map(Ok::<_, Infallible>).take_until(async move {
        caller.dismissed().await;
        drop(seat);
    });
    // The header tells nginx not to hold events back.
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default()))
}

#[derive(Deserialize)]
pub struct Name {
    name: String,
}

pub async fn content(reader: Reader, Segments(it): Segments<Name>) -> Reply<impl IntoResponse> {
    let (_, content) = reader.read(&it.name, Snapshot::content).await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], content))
}

pub async fn values(reader: Reader, Segments(it): Segments<Name>) -> Reply<impl IntoResponse> {
    let (snapshot, values) = reader.read(&it.name, Snapshot::values).await?;
    Ok(Json(Numbered::new(&snapshot, Payload::Values(values))))
}

pub async fn release_events(reader: Reader) -> Reply<impl IntoResponse> {
    let (seat, caller) = (reader.shared.metrics.seat()?, reader.caller.clone());
    let states = reader.shared.feeds().subscribe(&reader.scope).await?;
    // The client may come from another service, and must not be sent an earlier release.
    if !reader.shared.feeds().latest(&reader.scope).await?.1 {
        return Err(Failure::unavailable("the ensemble is out of reach; try again"));
    }
    let events = stream::unfold((reader, states, None), |(reader, mut states, last)| async move {
        loop {
            let view = reader.view(&states.borrow_and_update());
            // A release may name shared settings that the token may not read.
            let edition = Some(view.as_ref().map(Snapshot::edition).ok());
            if let Ok(snapshot) = &view {
                reader.record(reader.options.file.as_deref(), snapshot);
            }
            if edition != last {
                let event = view
                    .map_or_else(|it| failure_event(it.message()), |it| reader.release_event(&it));
                return Some((event, (reader, states, edition)));
            }
            tokio::time::timeout(RENEWAL, states.changed()).await.unwrap_or(Ok(())).ok()?;
        }
    });
    Ok(respond(events, caller, seat))
}

async fn visible_rollout(caller: &Caller, scope: &Scope) -> Result<Rollout> {
    let mut rollout = caller.store().rollout(scope).await?;
    rollout.instances.retain(|status| caller.may(Right::View, &status.scope));
    Ok(rollout)
}

pub async fn rollout(caller: Caller, In(scope): In) -> Reply<Json<Rollout>> {
    caller.require(Right::View, &scope)?;
    Ok(Json(visible_rollout(&caller, &scope).await?))
}

pub async fn rollout_events(
    State(shared): State<Arc<Shared>>,
    caller: Caller,
    In(scope): In,
) -> Reply<impl IntoResponse> {
    caller.require(Right::View, &scope)?;
    let seat = shared.metrics.seat()?;
    let start = (caller.clone(), shared.store.rollout_changes(&scope).await?, scope, None);
    let events = stream::unfold(start, |(caller, mut changes, scope, last)| async move {
        loop {
            if last.is_some() {
                changes.next().await.ok()?;
            }
            // On a failure the stream ends, and the client connects again.
            let rollout = Some(visible_rollout(&caller, &scope).await.ok()?);
            if rollout != last {
                return Some((
                    event("instances", json!(rollout)),
                    (caller, changes, scope, rollout),
                ));
            }
        }
    });
    Ok(respond(events, caller, seat))
}
