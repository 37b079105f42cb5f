//! Making releases.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Content;
use crate::service::Caller;
use crate::service::failure::{Body, Failure, In, Reply};
use crate::{Audience, Draft, Error, Published, Result, Right, Scope, Terms};

pub type Made = Reply<(StatusCode, Json<Value>)>;

// Each body refuses fields that it does not know: a misspelt `canary` or `base` must not turn a
// careful release into a plain one.

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Publication {
    files: Option<BTreeMap<String, Option<Content>>>,
    from: Option<Source>,
    #[serde(default)]
    remove_others: bool,
    canary: Option<Rules>,
    comment: Option<String>,
    base: Option<u64>,
    request_id: Option<String>,
}

/// The environment of the same app whose files a promotion takes.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Source {
    env: String,
    release: Option<u64>,
    file: Option<String>,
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
    request_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Widening {
    canary: Rules,
    comment: Option<String>,
    base: Option<u64>,
    request_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ending {
    comment: Option<String>,
    base: Option<u64>,
    request_id: Option<String>,
}

impl Publication {
    async fn split(self, caller: &Caller, to: &Scope) -> Reply<(Draft, Terms)> {
        let mut draft = match (&self.files, self.from) {
            (Some(_), None) if self.remove_others => Draft::new().remove_others(),
            (Some(_), None) => Draft::new(),
            (None, Some(Source { env, release, file })) if !self.remove_others => {
                // Its secrets become readable in `to`, so seeing them masked is not enough.
                let from = Scope::new(to.app(), &env)?;
                caller.require(Right::Read, &from)?;
                caller.store().promotion(&from, release, file.as_deref(), to).await?
            }
            _ => {
                return Err(Failure::bad_request(
                    "give `files`, or else `from` without `remove_others`",
                ));
            }
        };
        for (name, content) in self.files.into_iter().flatten() {
            draft = match content.map(Content::into_bytes) {
                Some(Some(bytes)) => draft.put(name, bytes),
                Some(None) => {
                    return Err(Failure::bad_request(format!("{name:?} is not valid base64")));
                }
                None => draft.remove(name),
            };
        }
        let draft = self.canary.into_iter().fold(draft, |draft, rules| draft.canary(rules.into()));
        Ok((draft, terms(self.comment, self.base, self.request_id)))
    }
}

impl From<Rules> for Audience {
    fn from(rules: Rules) -> Self {
        let audience = Self::new().percent(rules.percent).auto_abort(rules.auto_abort);
        let audience = rules.labels.into_iter().fold(audience, Self::label);
        rules.addresses.into_iter().fold(audience, Self::address)
    }
}

fn terms(comment: Option<String>, base: Option<u64>, request_id: Option<String>) -> Terms {
    let terms =
        base.into_iter().fold(Terms::new().comment(comment.unwrap_or_default()), Terms::based_on);
    request_id.into_iter().fold(terms, Terms::request_id)
}

pub async fn answer(caller: &Caller, scope: &Scope, outcome: Result<Published>) -> Made {
    match outcome {
        Ok(published) if published.is_new => Ok((StatusCode::CREATED, Json(json!(published)))),
        Ok(published) => Ok((StatusCode::OK, Json(json!(published)))),
        Err(Error::Proposed { proposal }) => {
            Ok((StatusCode::ACCEPTED, Json(json!({"proposal": proposal}))))
        }
        Err(conflict @ Error::Conflict { base, current, .. }) => {
            // The base may have left the history, or never have been.
            let changes = caller.store().diff(scope, base, current).await.unwrap_or_default();
            Err(Failure::from(conflict).with("changes", json!(changes)))
        }
        Err(error) => Err(error.into()),
    }
}

pub async fn preview(caller: Caller, In(scope): In, Body(body): Body<Publication>) -> Reply {
    // Not `View`: a schema in the draft could be made to tell of a secret.
    caller.require(Right::Read, &scope)?;
    Ok(Json(json!(caller.store().preview(&scope, &body.split(&caller, &scope).await?.0).await?)))
}

pub async fn publish(caller: Caller, In(scope): In, Body(body): Body<Publication>) -> Made {
    caller.require(Right::Publish, &scope)?;
    let (draft, terms) = body.split(&caller, &scope).await?;
    answer(&caller, &scope, caller.store().publish(&scope, &draft, &terms).await).await
}

pub async fn rollback(caller: Caller, In(scope): In, Body(body): Body<Rollback>) -> Made {
    caller.require(Right::Publish, &scope)?;
    let terms = terms(body.comment, body.base, body.request_id);
    answer(&caller, &scope, caller.store().rollback(&scope, body.to, &terms).await).await
}

pub async fn widen(caller: Caller, In(scope): In, Body(body): Body<Widening>) -> Made {
    caller.require(Right::Publish, &scope)?;
    let terms = terms(body.comment, body.base, body.request_id);
    answer(&caller, &scope, caller.store().widen(&scope, &body.canary.into(), &terms).await).await
}

pub async fn promote(caller: Caller, In(scope): In, Body(body): Body<Ending>) -> Made {
    caller.require(Right::Publish, &scope)?;
    answer(
        &caller,
        &scope,
        caller.store().promote(&scope, &terms(body.comment, body.base, body.request_id)).await,
    )
    .await
}

pub async fn abort(caller: Caller, In(scope): In, Body(body): Body<Ending>) -> Made {
    caller.require(Right::Publish, &scope)?;
    answer(
        &caller,
        &scope,
        caller.store().abort(&scope, &terms(body.comment, body.base, body.request_id)).await,
    )
    .await
}
