//! The config centre's errors as HTTP answers, and the environment that a path names.

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::Deserialize;
use serde_json::json;
pub use zabra_http::{Body, Failure, Params, Reply, Segments};

use crate::{Error, Scope};

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let new = |status, code| Self::new(status, code, &error);
        match &error {
            Error::BadInput { .. } | Error::Token { .. } => Self::bad_request(&error),
            Error::Invalid { problems } => {
                new(StatusCode::UNPROCESSABLE_ENTITY, "invalid").with("problems", json!(problems))
            }
            Error::NoFile { .. } | Error::NoRelease { .. } | Error::NoProposal { .. } => {
                Self::not_found(&error)
            }
            Error::Conflict { base, current, since, .. } => new(StatusCode::CONFLICT, "conflict")
                .with("base", json!(base))
                .with("current", json!(current))
                .with("releases", json!(since)),
            Error::CanaryRunning { .. } => new(StatusCode::CONFLICT, "canary_running"),
            Error::Review { .. } => new(StatusCode::CONFLICT, "review"),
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
