//! Apollo's protocol for reading and long polling. Its cluster is the environment.

mod clusters;
mod discovery;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
pub use discovery::announce;
use serde::Deserialize;
use serde_json::{Value, json};

use self::clusters::{Clusters, Found, Region};
use super::failure::{Failure, In, Params, Reply, Segments};
use super::feeds::{Rendered, Served, audit_reveal};
use super::fetchers::Who;
use super::{Caller, Shared};
use crate::format::properties;
use crate::{Error, Format, Scope, Snapshot, feed, layout};

/// Clients give up after 70 seconds or more.
const HOLD: Duration = Duration::from_secs(60);
const PROPERTIES: &str = ".properties";
const JSON: [(header::HeaderName, &str); 1] =
    [(header::CONTENT_TYPE, "application/json; charset=utf-8")];
const PLAIN_TEXT: [(header::HeaderName, &str); 1] =
    [(header::CONTENT_TYPE, "text/plain; charset=utf-8")];

pub fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/configs/{app}/{env}/{namespace}", get(configs))
        .route("/configfiles/{app}/{env}/{namespace}", get(as_properties))
        .route("/configfiles/json/{app}/{env}/{namespace}", get(as_json))
        .route("/configfiles/raw/{app}/{env}/{namespace}", get(as_stored))
        .route("/notifications/v2", get(notifications))
        .route("/services/config", get(discovery::services))
}

/// One namespace, as the caller should have it.
struct Namespace {
    spelling: String,
    file: String,
    state: Option<Arc<Served>>,
    snapshot: Snapshot,
    is_fresh: bool,
    caller: Caller,
}

impl FromRequestParts<Arc<Shared>> for Namespace {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Reply<Self> {
        let In(scope) = In::from_request_parts(parts, shared).await?;
        let caller = Caller::identify(parts).await?;
        let Params(region) = Params::from_request_parts(parts, shared).await?;
        let Segments((_, _, spelling)) =
            Segments::<(String, String, String)>::from_request_parts(parts, shared).await?;
        let Params(who) = Params::<Who>::from_request_parts(parts, shared).await?;
        let peer = ConnectInfo::<SocketAddr>::from_request_parts(parts, shared).await;
        let instance = who.into_instance(peer.map_err(Failure::bad_request)?.0);

        let wanted = [format!("{spelling}{PROPERTIES}"), spelling.clone()];
        let clusters = Clusters::read(shared, &caller, &scope, region).await?;
        let found = clusters.find(&wanted, &caller, &instance, &shared.keys)?;
        let Some(Found { file, state, snapshot }) = found else {
            let name = wanted[usize::from(spelling.contains('.'))].clone();
            return Err(Error::NoFile { scope, name }.into());
        };
        shared.fetchers.record(&instance, "apollo", Some(&file), &snapshot);
        Ok(Self { spelling, file, state, snapshot, is_fresh: clusters.is_fresh, caller })
    }
}

impl Namespace {
    fn values(&self) -> Reply<Vec<(String, String)>> {
        if Format::of(&self.file) == Format::Properties {
            return Ok(properties::entries(&self.snapshot.values(&self.file)?).collect());
        }
        let content = self.snapshot.content(&self.file)?;
        let text = String::from_utf8_lossy(&content);
        Ok(vec![("content".to_owned(), text.trim_start_matches('\u{feff}').to_owned())])
    }

    /// For an answer that has the values.
    fn audit(&self, has_secrets: bool) {
        if has_secrets {
            audit_reveal(&self.caller, &self.snapshot.own.scope, &self.file);
        }
    }

    fn rendered(&self) -> Reply<Arc<Rendered>> {
        let render = || {
            // Made from the sealed files, so it tells nothing of a secret.
            let sources = self.snapshot.sources(&self.file).into_iter();
            let key =
                sources.map(|(_, stored)| layout::digest(stored)).collect::<Vec<_>>().join("-");
            let member = |(key, value)| format!("{}:{}", Value::String(key), Value::String(value));
            let members: Vec<String> = self.values()?.into_iter().map(member).collect();
            let has_secrets = self.snapshot.has_secrets(&self.file);
            Ok(Rendered { key, json: format!("{{{}}}", members.join(",")), has_secrets })
        };
        match &self.state {
            Some(state) => state.render_once(&self.snapshot, &self.file, render),
            None => render().map(Arc::new),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Known {
    release_key: Option<String>,
}

async fn configs(Params(known): Params<Known>, namespace: Namespace) -> Reply<Response> {
    let known = known.release_key.filter(|key| !key.is_empty());
    if known.is_some() && !namespace.is_fresh {
        // Told "no change", a client that was notified elsewhere would not ask again.
        return Err(Failure::unavailable("the ensemble is out of reach; try again"));
    }
    let Rendered { key, json, has_secrets } = &*namespace.rendered()?;
    if known.as_ref() == Some(key) {
        return Ok(StatusCode::NOT_MODIFIED.into_response());
    }
    namespace.audit(*has_secrets);
    let scope = &namespace.snapshot.own.scope;
    let [app, env, name] = [scope.app(), scope.env(), &namespace.spelling].map(Value::from);
    let names = format!(r#""appId":{app},"cluster":{env},"namespaceName":{name}"#);
    Ok((JSON, format!(r#"{{{names},"configurations":{json},"releaseKey":"{key}"}}"#))
        .into_response())
}

async fn as_json(namespace: Namespace) -> Reply<impl IntoResponse> {
    let rendered = namespace.rendered()?;
    namespace.audit(rendered.has_secrets);
    Ok((JSON, rendered.json.clone()))
}

async fn as_properties(namespace: Namespace) -> Reply<impl IntoResponse> {
    namespace.audit(namespace.snapshot.has_secrets(&namespace.file));
    Ok((PLAIN_TEXT, properties::write(namespace.values()?)))
}

async fn as_stored(namespace: Namespace) -> Reply<impl IntoResponse> {
    namespace.audit(namespace.snapshot.has_secrets(&namespace.file));
    Ok((PLAIN_TEXT, namespace.snapshot.content(&namespace.file)?))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Poll {
    app_id: String,
    cluster: String,
    notifications: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Seen {
    namespace_name: String,
    #[serde(default)]
    notification_id: i64,
}

/// Every step in an environment takes a new release number, so their sum only rises. An app
/// stops being shared by such a step, which therefore outweighs all those of the shared apps.
fn notification_id(state: &feed::State) -> i64 {
    let latest = |it: &Arc<feed::LoadedHead>| it.head.environment.latest().cast_signed();
    let own: i64 = state.base.iter().chain([&state.own]).map(latest).sum();
    if state.shared.is_empty() {
        own
    } else {
        (own << 24) + state.shared.values().map(latest).sum::<i64>()
    }
}

async fn notifications(
    State(shared): State<Arc<Shared>>,
    caller: Caller,
    Params(poll): Params<Poll>,
    Params(region): Params<Region>,
) -> Reply<Response> {
    let scope = Scope::new(&poll.app_id, &poll.cluster)?;
    let seen: Vec<Seen> = serde_json::from_str(&poll.notifications).unwrap_or_default();
    let Some(newest) = seen.iter().map(|seen| seen.notification_id).max() else {
        let example = r#"[{"namespaceName":"application","notificationId":-1}]"#;
        return Err(Failure::bad_request(format!(
            "`notifications` must be a list such as {example}"
        )));
    };
    let _seat = shared.metrics.seat()?;
    let clusters = Box::pin(Clusters::read(&shared, &caller, &scope, region)).await?;
    let mut feeds = Vec::new();
    for state in clusters.states() {
        feeds.push(shared.feeds().subscribe(state.scope()).await?);
    }
    // A client that is ahead of a fresh state has outlived a restore from backup, or a deletion.
    let first: i64 = clusters.states().map(|state| notification_id(state)).sum();
    let was_restored = clusters.is_fresh && newest > first;
    drop(clusters);
    let has_news =
        |seen: &Seen, id: i64| id > 0 && (id > seen.notification_id || was_restored || id < first);
    let news = async {
        loop {
            let id = feeds.iter_mut().map(|feed| notification_id(&feed.borrow_and_update())).sum();
            if seen.iter().any(|seen| has_news(seen, id)) {
                return Some(id);
            }
            let changes = feeds.iter_mut().map(|feed| Box::pin(feed.changed()));
            futures_util::future::select_all(changes).await.0.ok()?;
        }
    };
    let id = tokio::select! {
        Some(id) = news => id,
        () = tokio::time::sleep(HOLD) => return Ok(StatusCode::NOT_MODIFIED.into_response()),
        () = caller.dismissed() => return Ok(StatusCode::NOT_MODIFIED.into_response()),
    };
    let notice = |seen: &Seen| {
        let name = seen.namespace_name.strip_suffix(PROPERTIES).unwrap_or(&seen.namespace_name);
        let key = format!("{}+{}+{name}", scope.app(), scope.env());
        json!({"namespaceName": name, "notificationId": id, "messages": {"details": {key: id}}})
    };
    let notices: Vec<Value> = seen.iter().filter(|seen| has_news(seen, id)).map(notice).collect();
    Ok(Json(notices).into_response())
}
