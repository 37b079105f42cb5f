//! Spring Cloud Config's protocol, under `/spring`. Its profile is the environment.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use serde::Deserialize;
use serde_json::{Value, json};

use super::failure::{Failure, Params, Reply, Segments};
use super::fetchers::Who;
use super::{Caller, Shared};
use crate::format::flatten;
use crate::scope::DEFAULT_ENV;
use crate::{Error, Format, Right, Scope, Snapshot};

/// The app whose files every Spring application gets beneath its own.
const SHARED_APP: &str = "application";
const MAX_PROFILES: usize = 16;

pub fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/spring/{app}/{profiles}", get(environment))
        .route("/spring/{app}/{profiles}/{label}", get(environment))
        .route("/spring/{app}/{profiles}/{label}/{file}", get(file))
        .route_layer(middleware::map_response(ask_for_login))
}

async fn ask_for_login(mut response: Response) -> Response {
    if response.status() == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static("Basic realm=\"zabra\"");
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}

#[derive(Deserialize)]
struct Wanted {
    app: String,
    profiles: String,
    label: Option<String>,
    file: Option<String>,
}

impl Wanted {
    fn profiles(&self) -> Vec<&str> {
        self.profiles.split(',').map(str::trim).filter(|profile| !profile.is_empty()).collect()
    }

    /// One for each profile of `app`, the one that wins first. Spring applications name profiles
    /// for many purposes, so one that the token may not read is passed over if it is empty.
    async fn snapshots(
        &self,
        app: &str,
        shared: &Shared,
        caller: &Caller,
        instance: &crate::Instance,
    ) -> Reply<Vec<Snapshot>> {
        let mut profiles = self.profiles();
        if profiles.len() > MAX_PROFILES {
            return Err(Failure::bad_request(format!("give at most {MAX_PROFILES} profiles")));
        }
        profiles.retain(|profile| *profile != DEFAULT_ENV);
        if profiles.is_empty() {
            profiles.push(DEFAULT_ENV);
        }
        let is_asked_for = app == self.app;
        let mut snapshots = Vec::new();
        for profile in profiles.into_iter().rev() {
            let scope = Scope::new(app, profile)?;
            match caller.require(Right::Read, &Scope::new(app, DEFAULT_ENV)?) {
                Err(_) if !is_asked_for => break,
                allowed => allowed?,
            }
            let snapshot =
                shared.hub.latest(&scope).await?.0.snapshot(Some(instance), &shared.keys);
            if snapshot.release() > 0 {
                caller.require(Right::Read, &scope)?;
            }
            if caller.may(Right::Read, &scope) {
                shared.fetchers.record(instance, "spring", None, &snapshot);
            }
            snapshots.push(snapshot);
        }
        Ok(snapshots)
    }
}

async fn environment(
    State(shared): State<Arc<Shared>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    caller: Caller,
    Segments(wanted): Segments<Wanted>,
    Params(who): Params<Who>,
) -> Reply {
    let instance = who.into_instance(peer);
    let mut apps = vec![wanted.snapshots(&wanted.app, &shared, &caller, &instance).await?];
    if wanted.app != SHARED_APP {
        apps.push(wanted.snapshots(SHARED_APP, &shared, &caller, &instance).await?);
    }
    // As in Spring: any profile's files come before those that have no profile.
    let own = apps.iter().flatten().map(|snapshot| &snapshot.own);
    let bases = apps.iter().filter_map(|snapshots| snapshots.first()?.base.as_ref());
    let (mut sources, mut releases) = (Vec::new(), Vec::new());
    for layer in own.chain(bases).filter(|layer| layer.release > 0) {
        let alone = Snapshot { own: layer.clone(), base: None, keys: Some(shared.keys.clone()) };
        let (app, env) = (layer.scope.app(), layer.scope.env());
        // Java takes a source for a profile's only if its name has `-PROFILE`.
        let prefix = if env == DEFAULT_ENV { app.to_owned() } else { format!("{app}-{env}") };
        let mut names = alone.names();
        names.retain(|name| Format::of(name) != Format::Text);
        names.sort_by_key(|name| !name.starts_with("application."));
        for name in names {
            let source = Value::from(flatten(alone.value(name)?));
            sources.push(json!({"name": format!("{prefix}/{name}"), "source": source}));
        }
        releases.push(layer.release.to_string());
    }
    Ok(Json(json!({
        "name": wanted.app,
        "profiles": wanted.profiles(),
        "label": wanted.label,
        "version": (!releases.is_empty()).then(|| releases.join(".")),
        "state": null,
        "propertySources": sources,
    })))
}

async fn file(
    State(shared): State<Arc<Shared>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    caller: Caller,
    Segments(wanted): Segments<Wanted>,
    Params(who): Params<Who>,
) -> Reply<impl IntoResponse> {
    let snapshots =
        wanted.snapshots(&wanted.app, &shared, &caller, &who.into_instance(peer)).await?;
    let name = wanted.file.unwrap_or_default();
    let with_own = snapshots.iter().find(|snapshot| snapshot.own.files.contains_key(&name));
    let Some(snapshot) = with_own.or(snapshots.first()) else {
        return Err(Error::NoFile { scope: Scope::new(&wanted.app, DEFAULT_ENV)?, name }.into());
    };
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], snapshot.content(&name)?))
}
