//! Refusals, which are all JSON with a code and a message, and the extractors that give them.

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Error, Scope};

pub type Reply<T = Json<Value>> = Result<T, Failure>;

pub struct Failure {
    status: StatusCode,
    body: Value,
}

impl Failure {
    pub fn new(status: StatusCode, code: &str, message: impl ToString) -> Self {
        Self { status, body: json!({"error": code, "message": message.to_string()}) }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", message)
    }

    pub fn unavailable(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message)
    }

    pub fn with(mut self, key: &str, value: Value) -> Self {
        self.body[key] = value;
        self
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let new = |status, code| Self::new(status, code, &error);
        match &error {
            Error::BadInput { .. } | Error::Token { .. } => Self::bad_request(&error),
            Error::Invalid { problems } => {
                new(StatusCode::UNPROCESSABLE_ENTITY, "invalid").with("problems", json!(problems))
            }
            Error::NoFile { .. } | Error::NoRelease { .. } => {
                new(StatusCode::NOT_FOUND, "not_found")
            }
            Error::Conflict { base, current, since, .. } => new(StatusCode::CONFLICT, "conflict")
                .with("base", json!(base))
                .with("current", json!(current))
                .with("releases", json!(since)),
            Error::CanaryRunning { .. } => new(StatusCode::CONFLICT, "canary_running"),
            Error::NoCanary { .. } => new(StatusCode::CONFLICT, "no_canary"),
            Error::NothingToRollBack { .. } => new(StatusCode::CONFLICT, "nothing_to_roll_back"),
            Error::Key { .. } => new(StatusCode::INTERNAL_SERVER_ERROR, "no_key"),
            Error::Client(zabra_core::Error::TooLarge { .. }) => {
                new(StatusCode::PAYLOAD_TOO_LARGE, "too_large")
            }
            Error::Client(_) | Error::Contended { .. } => Self::unavailable(&error),
            _ => new(StatusCode::INTERNAL_SERVER_ERROR, "internal"),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(self.body)).into_response()
    }
}

pub async fn no_route() -> Failure {
    Failure::new(StatusCode::NOT_FOUND, "not_found", "no such route; see /api/v1/openapi.json")
}

/// A JSON body.
pub struct Body<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Reply<Self> {
        match Json::from_request(request, state).await {
            Ok(Json(body)) => Ok(Self(body)),
            Err(refusal) if refusal.status() == StatusCode::PAYLOAD_TOO_LARGE => Err(Failure::new(
                refusal.status(),
                "too_large",
                "the body is over 4 MiB; send less",
            )),
            Err(refusal) => Err(Failure::bad_request(refusal.body_text())),
        }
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

/// The environment that `{app}` and `{env}` in the path name.
pub struct In(pub Scope);

impl<S: Send + Sync> FromRequestParts<S> for In {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        #[derive(Deserialize)]
        struct Names {
            app: String,
            env: String,
        }
        let Segments(Names { app, env }) = Segments::from_request_parts(parts, state).await?;
        Ok(Self(Scope::new(&app, &env)?))
    }
}
