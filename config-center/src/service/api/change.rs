//! Making releases.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::Content;
use crate::service::Caller;
use crate::service::failure::{Body, Failure, In, Reply};
use crate::{Audience, Draft, Error, Published, Result, Right, Scope, Terms};

type Made = Reply<(StatusCode, Json<Published>)>;

// Each body refuses fields that it does not know: a misspelt `canary` or `base` must not turn a
// careful release into a plain one.

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Publication {
    files: BTreeMap<String, Option<Content>>,
    #[serde(default)]
    remove_others: bool,
    canary: Option<Rules>,
    comment: Option<String>,
    base: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Rules {
    labels: Vec<String>,
    addresses: Vec<String>,
    percent: u8,
    auto_abort: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rollback {
    to: Option<u64>,
    comment: Option<String>,
    base: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Widening {
    canary: Rules,
    comment: Option<String>,
    base: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ending {
    comment: Option<String>,
    base: Option<u64>,
}

impl Publication {
    fn split(self) -> Reply<(Draft, Terms)> {
        let mut draft =
            if self.remove_others { Draft::new().remove_others() } else { Draft::new() };
        for (name, content) in self.files {
            draft = match content.map(Content::into_bytes) {
                Some(Some(bytes)) => draft.put(name, bytes),
                Some(None) => {
                    return Err(Failure::bad_request(format!("{name:?} is not valid base64")));
                }
                None => draft.remove(name),
            };
        }
        let draft = self.canary.into_iter().fold(draft, |draft, rules| draft.canary(rules.into()));
        Ok((draft, terms(self.comment, self.base)))
    }
}

impl From<Rules> for Audience {
    fn from(rules: Rules) -> Self {
        let audience = Self::new().percent(rules.percent).auto_abort(rules.auto_abort);
        let audience = rules.labels.into_iter().fold(audience, Self::label);
        rules.addresses.into_iter().fold(audience, Self::address)
    }
}

fn terms(comment: Option<String>, base: Option<u64>) -> Terms {
    base.into_iter().fold(Terms::new().comment(comment.unwrap_or_default()), Terms::based_on)
}

async fn answer(caller: &Caller, scope: &Scope, outcome: Result<Published>) -> Made {
    match outcome {
        Ok(published) if published.is_new => Ok((StatusCode::CREATED, Json(published))),
        Ok(published) => Ok((StatusCode::OK, Json(published))),
        Err(conflict @ Error::Conflict { base, current, .. }) => {
            // The base may have left the history, or never have been.
            let changes = caller.store().diff(scope, base, current).await.unwrap_or_default();
            Err(Failure::from(conflict).with("changes", json!(changes)))
        }
        Err(error) => Err(error.into()),
    }
}

pub async fn preview(caller: Caller, In(scope): In, Body(body): Body<Publication>) -> Reply {
    caller.require(Right::Publish, &scope)?;
    Ok(Json(json!(caller.store().preview(&scope, &body.split()?.0).await?)))
}

pub async fn publish(caller: Caller, In(scope): In, Body(body): Body<Publication>) -> Made {
    caller.require(Right::Publish, &scope)?;
    let (draft, terms) = body.split()?;
    answer(&caller, &scope, caller.store().publish(&scope, &draft, &terms).await).await
}

pub async fn rollback(caller: Caller, In(scope): In, Body(body): Body<Rollback>) -> Made {
    caller.require(Right::Publish, &scope)?;
    let terms = terms(body.comment, body.base);
    answer(&caller, &scope, caller.store().rollback(&scope, body.to, &terms).await).await
}

pub async fn widen(caller: Caller, In(scope): In, Body(body): Body<Widening>) -> Made {
    caller.require(Right::Publish, &scope)?;
    let terms = terms(body.comment, body.base);
    answer(&caller, &scope, caller.store().widen(&scope, &body.canary.into(), &terms).await).await
}

pub async fn promote(caller: Caller, In(scope): In, Body(body): Body<Ending>) -> Made {
    caller.require(Right::Publish, &scope)?;
    answer(&caller, &scope, caller.store().promote(&scope, &terms(body.comment, body.base)).await)
        .await
}

pub async fn abort(caller: Caller, In(scope): In, Body(body): Body<Ending>) -> Made {
    caller.require(Right::Publish, &scope)?;
    answer(&caller, &scope, caller.store().abort(&scope, &terms(body.comment, body.base)).await)
        .await
}
