//! The routes.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, get, on};
use serde::Deserialize;
use serde_json::json;
use subtle::ConstantTimeEq;
use zabra_core::{ConnectionState, Error as ClientError};
use zabra_http::{Failure, Params, Reply, Segments};

use super::Shared;
use super::generators::Kind;
use crate::{Error, Snowflake};

/// How long a request can wait for the ensemble.
const DEADLINE: Duration = Duration::from_secs(10);

const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";

/// What a route that needs the token does.
#[derive(Clone, Copy)]
enum Action {
    Draw(Kind, Form),
    UnknownKind,
    Decode,
    Metrics,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Single,
    Batch,
    Leaf,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    count: Option<String>,
    layout: Option<String>,
}

pub(super) fn ids() -> Router<Arc<Shared>> {
    let mut router = Router::new()
        .route("/api/segment/get/{name}", route(Action::Draw(Kind::Segment, Form::Leaf)))
        .route("/api/snowflake/get/{name}", route(Action::Draw(Kind::Snowflake, Form::Leaf)))
        .route("/v1/ids/snowflake/{name}/decode/{id}", route(Action::Decode))
        .route("/v1/ids/{*unknown}", route(Action::UnknownKind));
    for kind in Kind::ALL {
        let path = format!("/v1/ids/{}/{{name}}", kind.name());
        router = router
            .route(&path, route(Action::Draw(kind, Form::Single)))
            .route(&format!("{path}/batch"), route(Action::Draw(kind, Form::Batch)));
    }
    router
}

pub(super) fn monitoring() -> Router<Arc<Shared>> {
    Router::new().route("/health", get(health)).route("/metrics", route(Action::Metrics))
}

fn route(action: Action) -> MethodRouter<Arc<Shared>> {
    let handler = move |State(shared): State<Arc<Shared>>, request: Request| async move {
        let (mut request, _) = request.into_parts();
        let answer = tokio::time::timeout(DEADLINE, act(&shared, action, &mut request)).await;
        let late = "the ensemble did not answer in time; try again";
        let answer = answer.unwrap_or_else(|_| Err(Failure::unavailable(late)));
        answer.unwrap_or_else(|failure| {
            shared.metrics.count_refusal(failure.status);
            refuse(failure)
        })
    };
    on(MethodFilter::GET.or(MethodFilter::POST), handler)
}

async fn act(shared: &Shared, action: Action, request: &mut Parts) -> Reply<Response> {
    authorize(shared, request)?;
    match action {
        Action::Draw(kind, form) => draw(shared, kind, form, request).await,
        Action::Decode => Box::pin(decode(shared, request)).await,
        Action::Metrics => Ok(zabra_http::metrics(&shared.metrics.registry)),
        Action::UnknownKind => Err(Failure::not_found(
            "no such route; use /v1/ids/KIND/NAME or /v1/ids/KIND/NAME/batch?count=N, \
             where KIND is segment, snowflake or sequence",
        )),
    }
}

fn authorize(shared: &Shared, request: &Parts) -> Reply<()> {
    let Some(token) = &shared.settings.token else { return Ok(()) };
    let header = request.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let is_right = header.and_then(|value| value.split_once(' ')).is_some_and(|(scheme, given)| {
        let is_equal = given.trim().as_bytes().ct_eq(token.as_bytes());
        scheme.eq_ignore_ascii_case("bearer") && is_equal.into()
    });
    let message = "the token is missing or wrong; send `Authorization: Bearer TOKEN`";
    if is_right {
        Ok(())
    } else {
        Err(Failure::new(StatusCode::UNAUTHORIZED, "unauthorized", message))
    }
}

async fn draw(shared: &Shared, kind: Kind, form: Form, request: &mut Parts) -> Reply<Response> {
    let Segments(name) = Segments::<String>::from_request_parts(request, &()).await?;
    // Leaf ignores a query, and its callers may add one to get past caches.
    let has_options = form != Form::Leaf && request.uri.query().is_some();
    let options = if has_options {
        Params::from_request_parts(request, &()).await?.0
    } else {
        Options::default()
    };
    let count = match (form, options.count) {
        (Form::Batch, Some(count)) => number("count", &count)?,
        (Form::Batch, None) => return Err(Failure::bad_request("add ?count=N to say how many")),
        (_, Some(_)) => return Err(Failure::bad_request("count needs /batch after the name")),
        (_, None) => 1,
    };
    let layout = options.layout.map(|text| text.parse()).transpose()?;
    if layout.is_some() && kind != Kind::Snowflake {
        return Err(Failure::bad_request("only a snowflake has a layout; leave it out"));
    }
    let is_shared = shared.settings.is_leaf && (kind, form) == (Kind::Snowflake, Form::Leaf);
    let name = if is_shared { Snowflake::LEAF_NAME } else { &name };
    let ids = shared.draw(kind, name, layout, count).await?;
    Ok(match form {
        Form::Leaf => answer(TEXT, ids[0].to_string()),
        Form::Single => answer(JSON, format!(r#"{{"id":"{}"}}"#, ids[0])),
        Form::Batch => {
            let ids: Vec<String> = ids.iter().map(u64::to_string).collect();
            answer(JSON, format!(r#"{{"ids":["{}"]}}"#, ids.join(r#"",""#)))
        }
    })
}

async fn decode(shared: &Shared, request: &mut Parts) -> Reply<Response> {
    let Segments((name, id)) =
        Segments::<(String, String)>::from_request_parts(request, &()).await?;
    let id = number("the ID", &id)?;
    let parts = shared.layout_of(&name).await?.decode(id)?;
    let body = json!({
        "id": id.to_string(),
        "time": humantime::format_rfc3339_millis(parts.time).to_string(),
        "unix_ms": parts.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64,
        "worker": parts.worker,
        "sequence": parts.sequence,
    });
    Ok(answer(JSON, body.to_string()))
}

/// A service that is moving to another server still has its reservations, so it stays healthy.
async fn health(State(shared): State<Arc<Shared>>) -> Response {
    match shared.settings.client.state() {
        ConnectionState::Connected | ConnectionState::Reconnecting => {
            zabra_http::healthy().into_response()
        }
        _ => {
            refuse(Failure::unavailable("there is no session with the ensemble; check its servers"))
        }
    }
}

fn number(what: &str, text: &str) -> Reply<u64> {
    let bad = |_| Failure::bad_request(format!("{what} must be a whole number, not {text:?}"));
    text.trim().parse().map_err(bad)
}

/// This service's clients read the message from `error`.
fn refuse(failure: Failure) -> Response {
    let challenge = (failure.status == StatusCode::UNAUTHORIZED)
        .then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
    let message = failure.message().into();
    (challenge, failure.with("error", message)).into_response()
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match &error {
            Error::BadName { .. }
            | Error::BadCount { .. }
            | Error::BadLayout { .. }
            | Error::BadId { .. } => Self::bad_request(error),
            Error::Client(ClientError::Denied { .. }) => Self::forbidden(error),
            Error::UnknownName { .. } | Error::NotPrepared { .. } => Self::not_found(error),
            Error::Deleted { .. } => Self::new(StatusCode::GONE, "deleted", error),
            Error::LayoutMismatch { .. }
            | Error::TooManyNames { .. }
            | Error::OutOfNumbers { .. }
            | Error::OutOfTime { .. } => Self::new(StatusCode::CONFLICT, "conflict", error),
            _ if error.is_transient() => Self::unavailable(error),
            _ => Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", error),
        }
    }
}

/// A cache that kept an answer would repeat its IDs.
fn answer(content_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
