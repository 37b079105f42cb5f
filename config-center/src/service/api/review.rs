//! Protected environments, and the proposals that wait for a second person.

use axum::Json;
use serde::Deserialize;
use serde_json::json;

use super::browse::Number;
use super::change::{Made, answer};
use crate::Right;
use crate::service::Caller;
use crate::service::failure::{Body, In, Reply, Segments};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Protection {
    is_protected: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    digest: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rejection {
    #[serde(default)]
    comment: String,
}

pub async fn protect(caller: Caller, In(scope): In, Body(body): Body<Protection>) -> Reply {
    caller.require_admin(&scope.to_string())?;
    let store = caller.store();
    match body.is_protected {
        true => drop(store.protect(&scope).await?),
        false => store.unprotect(&scope).await?,
    }
    Ok(Json(json!({"is_protected": store.environment(&scope).await?.is_protected})))
}

pub async fn list(caller: Caller, In(scope): In) -> Reply {
    caller.require(Right::View, &scope)?;
    Ok(Json(json!({"proposals": caller.store().proposals(&scope).await?})))
}

pub async fn show(caller: Caller, In(scope): In, Segments(it): Segments<Number>) -> Reply {
    caller.require(Right::View, &scope)?;
    let (proposal, changes) = caller.store().proposal(&scope, it.number).await?;
    Ok(Json(json!({"proposal": proposal, "changes": changes})))
}

pub async fn approve(
    caller: Caller,
    In(scope): In,
    Segments(it): Segments<Number>,
    Body(body): Body<Approval>,
) -> Made {
    caller.require(Right::Publish, &scope)?;
    answer(&caller, &scope, caller.store().approve(&scope, it.number, body.digest.as_deref()).await)
        .await
}

pub async fn reject(
    caller: Caller,
    In(scope): In,
    Segments(it): Segments<Number>,
    Body(body): Body<Rejection>,
) -> Reply {
    caller.require(Right::Publish, &scope)?;
    caller.store().reject(&scope, it.number, &body.comment).await?;
    Ok(Json(json!({"rejected": it.number})))
}
