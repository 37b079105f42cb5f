//! Apollo's protocol for reading and long polling. Its cluster is the environment.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::failure::{Failure, In, Params, Reply, Segments};
use super::fetchers::Who;
use super::hub::{Rendered, Served};
use super::{Caller, IsHttps, Shared};
use crate::format::properties;
use crate::{Error, Format, Right, Scope, Snapshot, feed, layout};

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
        .route("/services/config", get(services))
}

/// One namespace, as the caller should have it.
struct Namespace {
    spelling: String,
    file: String,
    state: Arc<Served>,
    snapshot: Snapshot,
    is_fresh: bool,
}

impl FromRequestParts<Arc<Shared>> for Namespace {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Reply<Self> {
        let In(scope) = In::from_request_parts(parts, shared).await?;
        Caller::identify(parts).await?.require(Right::Read, &scope)?;
        let Segments((_, _, spelling)) =
            Segments::<(String, String, String)>::from_request_parts(parts, shared).await?;
        let Params(who) = Params::<Who>::from_request_parts(parts, shared).await?;
        let peer = ConnectInfo::<SocketAddr>::from_request_parts(parts, shared).await;
        let instance = who.into_instance(peer.map_err(Failure::bad_request)?.0);

        let (state, is_fresh) = shared.hub.latest(&scope).await?;
        let snapshot = state.snapshot(Some(&instance), &shared.keys);
        let wanted = [format!("{spelling}{PROPERTIES}"), spelling.clone()];
        let names = snapshot.names();
        let exact = wanted.iter().find_map(|wanted| names.iter().find(|name| *name == wanted));
        let loose =
            || names.iter().find(|name| wanted.iter().any(|it| it.eq_ignore_ascii_case(name)));
        let Some(file) = exact.or_else(loose).map(|name| (*name).to_owned()) else {
            let name = wanted[usize::from(spelling.contains('.'))].clone();
            return Err(Error::NoFile { scope, name }.into());
        };
        shared.fetchers.record(&instance, "apollo", Some(&file), &snapshot);
        Ok(Self { spelling, file, state, snapshot, is_fresh })
    }
}

impl Namespace {
    fn values(&self) -> Reply<Map<String, Value>> {
        if Format::of(&self.file) == Format::Properties {
            return Ok(crate::format::flatten(self.snapshot.value(&self.file)?));
        }
        let content = self.snapshot.content(&self.file)?;
        let text = String::from_utf8_lossy(&content);
        Ok(Map::from_iter([("content".to_owned(), text.trim_start_matches('\u{feff}').into())]))
    }

    fn rendered(&self) -> Reply<Arc<Rendered>> {
        self.state.render_once(&self.snapshot, &self.file, || {
            // Made from the sealed files, so it tells nothing of a secret.
            let sources = self.snapshot.sources(&self.file).into_iter();
            let key =
                sources.map(|(_, stored)| layout::digest(stored)).collect::<Vec<_>>().join("-");
            Ok(Rendered { key, json: Value::from(self.values()?).to_string() })
        })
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
    let Rendered { key, json } = &*namespace.rendered()?;
    if known.as_ref() == Some(key) {
        return Ok(StatusCode::NOT_MODIFIED.into_response());
    }
    let scope = &namespace.snapshot.own.scope;
    let [app, env, name] = [scope.app(), scope.env(), &namespace.spelling].map(Value::from);
    let names = format!(r#""appId":{app},"cluster":{env},"namespaceName":{name}"#);
    Ok((JSON, format!(r#"{{{names},"configurations":{json},"releaseKey":"{key}"}}"#))
        .into_response())
}

async fn as_json(namespace: Namespace) -> Reply<impl IntoResponse> {
    Ok((JSON, namespace.rendered()?.json.clone()))
}

async fn as_properties(namespace: Namespace) -> Reply<impl IntoResponse> {
    Ok((PLAIN_TEXT, properties::write(&namespace.values()?)))
}

async fn as_stored(namespace: Namespace) -> Reply<impl IntoResponse> {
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

/// Every step in either environment takes a new release number, so the sum only rises.
fn notification_id(state: &feed::State) -> i64 {
    let heads = state.base.iter().chain([&state.own]);
    heads.map(|loaded| loaded.head.environment.latest().cast_signed()).sum()
}

async fn notifications(
    State(shared): State<Arc<Shared>>,
    caller: Caller,
    Params(poll): Params<Poll>,
) -> Reply<Response> {
    let scope = Scope::new(&poll.app_id, &poll.cluster)?;
    caller.require(Right::Read, &scope)?;
    let seen: Vec<Seen> = serde_json::from_str(&poll.notifications).unwrap_or_default();
    let Some(newest) = seen.iter().map(|seen| seen.notification_id).max() else {
        let example = r#"[{"namespaceName":"application","notificationId":-1}]"#;
        return Err(Failure::bad_request(format!(
            "`notifications` must be a list such as {example}"
        )));
    };
    let _seat = shared.metrics.seat()?;
    let mut states = shared.hub.subscribe(&scope).await?;
    // A client that stays ahead of a fresh state has outlived a restore from backup.
    let is_ahead = newest > notification_id(&states.borrow());
    let was_restored = is_ahead && {
        let (state, is_fresh) = shared.hub.latest(&scope).await?;
        is_fresh && newest > notification_id(&state)
    };
    let has_news = |seen: &Seen, id| id > 0 && (id > seen.notification_id || was_restored);
    let news = async {
        let state =
            states.wait_for(|state| seen.iter().any(|it| has_news(it, notification_id(state))));
        state.await.ok().map(|state| notification_id(&state))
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

/// Names this service, by the address that the client used. Java clients send no signature here.
async fn services(Extension(IsHttps(is_https)): Extension<IsHttps>, headers: HeaderMap) -> Reply {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let host = text("host").ok_or_else(|| Failure::bad_request("send a `Host` header"))?;
    let is_https = is_https || text("x-forwarded-proto") == Some("https");
    let url = format!("{}://{host}/", if is_https { "https" } else { "http" });
    Ok(Json(json!([{"appName": "zabra", "instanceId": host, "homepageUrl": url}])))
}
