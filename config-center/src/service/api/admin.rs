//! The caller, tokens and the audit trail.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use crate::Token;
use crate::service::failure::{Body, Failure, Params, Reply, Segments};
use crate::service::{Caller, Shared};

const PING_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn whoami(State(shared): State<Arc<Shared>>, caller: Caller) -> Reply {
    let token = caller.token();
    Ok(Json(json!({
        "access_control": token.is_some(),
        "name": token.map(|token| &token.name),
        "admin": caller.is_admin(),
        "grants": token.map_or(&[][..], |token| &token.grants),
        "has_key": shared.keys.newest_id().is_some(),
    })))
}

/// Unlike `/health`, this hears from a majority each time, so it notices a frozen ensemble at once.
pub async fn ping(State(shared): State<Arc<Shared>>, _: Caller) -> Reply {
    let (admin, synced) = (shared.client.admin(), shared.client.sync());
    match tokio::join!(timeout(PING_TIMEOUT, synced), timeout(PING_TIMEOUT, admin.status())) {
        (Ok(Ok(())), status) => {
            // A server of the first release cannot be asked this.
            let warning = status.ok().and_then(|status| status.ok()?.room_warning());
            let mut body = zabra_http::healthy();
            body["warning"] = warning.into();
            Ok(body)
        }
        _ => {
            Err(Failure::unavailable("The service reaches no majority of the ensemble's servers."))
        }
    }
}

pub async fn tokens(caller: Caller) -> Reply {
    caller.require_admin("tokens")?;
    Ok(Json(json!({"tokens": caller.store().tokens().await?})))
}

pub async fn create_token(caller: Caller, Body(token): Body<Token>) -> Reply<impl IntoResponse> {
    caller.require_admin("tokens")?;
    let text = caller.store().create_token(token).await?;
    Ok((StatusCode::CREATED, Json(json!({"token": text}))))
}

pub async fn revoke_token(caller: Caller, Segments(name): Segments<String>) -> Reply<StatusCode> {
    caller.require_admin("tokens")?;
    caller.store().revoke_token(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub struct Page {
    before: Option<u64>,
    limit: Option<u32>,
}

pub async fn audit(caller: Caller, Params(page): Params<Page>) -> Reply {
    caller.require_admin("audit")?;
    let entries = caller.store().audit(page.before, page.limit.unwrap_or(100)).await?;
    Ok(Json(json!({"entries": entries})))
}
