//! Tokens and the audit trail.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::json;

use crate::Token;
use crate::service::failure::{Body, Params, Reply, Segments};
use crate::service::{Caller, Shared};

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

pub async fn tokens(caller: Caller) -> Reply {
    caller.require_admin()?;
    Ok(Json(json!({"tokens": caller.store().tokens().await?})))
}

pub async fn create_token(caller: Caller, Body(token): Body<Token>) -> Reply<impl IntoResponse> {
    caller.require_admin()?;
    let text = caller.store().create_token(token).await?;
    Ok((StatusCode::CREATED, Json(json!({"token": text}))))
}

pub async fn revoke_token(caller: Caller, Segments(name): Segments<String>) -> Reply<StatusCode> {
    caller.require_admin()?;
    caller.store().revoke_token(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub struct Page {
    before: Option<u64>,
    limit: Option<u32>,
}

pub async fn audit(caller: Caller, Params(page): Params<Page>) -> Reply {
    caller.require_admin()?;
    let entries = caller.store().audit(page.before, page.limit.unwrap_or(100)).await?;
    Ok(Json(json!({"entries": entries})))
}
