//! The JSON API, which `openapi.yaml` describes.

mod admin;
mod browse;
mod change;
mod instances;
mod removal;
mod review;

use std::sync::{Arc, LazyLock};

use axum::routing::{delete, get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Shared;

static DESCRIPTION: LazyLock<Value> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("openapi.yaml")).expect("the description is valid YAML")
});

pub fn routes() -> Router<Arc<Shared>> {
    let environment = Router::new()
        .route("/", get(browse::environment).delete(removal::delete))
        .route("/readers", get(removal::readers))
        .route("/protection", post(review::protect))
        .route("/proposals", get(review::list))
        .route("/proposals/{number}", get(review::show))
        .route("/proposals/{number}/approve", post(review::approve))
        .route("/proposals/{number}/reject", post(review::reject))
        .route("/releases", get(browse::history).post(change::publish))
        .route("/releases/{number}", get(browse::release))
        .route("/diff", get(browse::diff))
        .route("/preview", post(change::preview))
        .route("/rollback", post(change::rollback))
        .route("/canary/widen", post(change::widen))
        .route("/canary/promote", post(change::promote))
        .route("/canary/abort", post(change::abort))
        .route("/instances", get(instances::rollout))
        .route("/instances/events", get(instances::rollout_events))
        .route("/files/{*name}", get(instances::content))
        .route("/values/{*name}", get(instances::values))
        .route("/events", get(instances::release_events));
    let api = Router::new()
        .route("/openapi.json", get(async || Json(&*DESCRIPTION)))
        .route("/whoami", get(admin::whoami))
        .route("/ping", get(admin::ping))
        .route("/tokens", get(admin::tokens).post(admin::create_token))
        .route("/tokens/{name}", delete(admin::revoke_token))
        .route("/audit", get(admin::audit))
        .route("/search", get(browse::search))
        .route("/apps", get(browse::apps))
        .route("/apps/{app}", delete(removal::delete))
        .route("/apps/{app}/readers", get(removal::readers))
        .route("/apps/{app}/compare", get(browse::compare))
        .nest("/apps/{app}/envs/{env}", environment);
    Router::new().nest("/api/v1", api)
}

/// A file's content in JSON.
#[derive(Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "a file must be its text, or {\"base64\": ...}, or null to remove it"
)]
enum Content {
    Text(String),
    Binary { base64: String },
}

impl Content {
    fn new(bytes: &[u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => Self::Text(text.to_owned()),
            Err(_) => Self::Binary { base64: BASE64_STANDARD.encode(bytes) },
        }
    }

    fn into_bytes(self) -> Option<Vec<u8>> {
        match self {
            Self::Text(text) => Some(text.into_bytes()),
            Self::Binary { base64 } => BASE64_STANDARD.decode(base64).ok(),
        }
    }
}
