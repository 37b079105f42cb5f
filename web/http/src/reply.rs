//! The answers that all services share, and extractors whose refusals are a [`Failure`].

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use prometheus_client::registry::Registry;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// What a handler gives.
pub type Reply<T = Json<Value>> = Result<T, Failure>;

/// A refusal: JSON with a code in `error`, and the cause and remedy in `message`.
#[derive(Debug)]
pub struct Failure {
    /// The status that it is sent with.
    pub status: StatusCode,
    body: Value,
}

impl Failure {
    /// A refusal with any status.
    pub fn new(status: StatusCode, code: &str, message: impl ToString) -> Self {
        Self { status, body: json!({"error": code, "message": message.to_string()}) }
    }

    /// Status 400.
    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", message)
    }

    /// Status 403.
    pub fn forbidden(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", message)
    }

    /// Status 404.
    pub fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    /// Status 503: the same request may succeed later.
    pub fn unavailable(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message)
    }

    /// The cause and remedy.
    pub fn message(&self) -> &str {
        self.body["message"].as_str().unwrap_or_default()
    }

    /// Sets a field of the JSON.
    pub fn with(mut self, key: &str, value: Value) -> Self {
        self.body[key] = value;
        self
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(self.body)).into_response()
    }
}

/// The answer of `/health` when all is well. Otherwise it is [`Failure::unavailable`].
pub fn healthy() -> Json<Value> {
    Json(json!({"status": "ok"}))
}

/// The answer of `/metrics`.
pub fn metrics(registry: &Registry) -> Response {
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, registry).expect("a string takes it all");
    ([(header::CONTENT_TYPE, kind)], text).into_response()
}

/// A JSON body.
pub struct Body<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Reply<Self> {
        let body = Json::from_request(request, state).await;
        body.map(|Json(it)| Self(it)).map_err(|refusal| match refusal.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                Failure::new(status, "too_large", "the body is over 4 MiB; send less")
            }
            _ => Failure::bad_request(refusal.body_text()),
        })
    }
}

/// The parameters in the query.
pub struct Params<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        let query = Query::try_from_uri(&parts.uri);
        query.map(|Query(it)| Self(it)).map_err(|refusal| Failure::bad_request(refusal.body_text()))
    }
}

/// The parameters in the path.
pub struct Segments<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Segments<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(it)| Self(it)).map_err(|refusal| Failure::bad_request(refusal.body_text()))
    }
}
