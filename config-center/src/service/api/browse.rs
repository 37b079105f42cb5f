//! Looking at what is published. No secret is revealed here.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Content;
use crate::feed;
use crate::service::failure::{Failure, In, Params, Reply, Segments};
use crate::service::{Caller, Shared};
use crate::snapshot::Layer;
use crate::{Environment, Format, Right, Scope, secret};

const MAX_HITS: usize = 200;

async fn readable(caller: &Caller) -> Reply<Vec<Environment>> {
    let mut environments = caller.store().environments().await?;
    environments.retain(|environment| caller.may(Right::View, &environment.scope));
    Ok(environments)
}

fn summary(environment: &Environment, caller: &Caller) -> Value {
    let mut summary = json!(environment);
    summary["latest"] = environment.latest().into();
    summary["may_publish"] = caller.may(Right::Publish, &environment.scope).into();
    summary
}

/// Secrets are masked, or stay `is_sealed` as they are stored.
fn files(layer: &Layer, is_sealed: bool) -> Value {
    let files = layer.files.iter().map(|(name, stored)| {
        json!({
            "name": name,
            "format": Format::of(name),
            "has_secrets": !secret::sealed_in(stored).is_empty(),
            "content": if is_sealed { Content::new(stored) } else { Content::new(&secret::mask(stored)) },
        })
    });
    files.collect()
}

pub async fn apps(caller: Caller) -> Reply {
    let environments = readable(&caller).await?;
    let proposals = caller.store().all_proposals().await?;
    let with_proposals = |environment: &Environment| {
        let mut summary = summary(environment, &caller);
        summary["proposals"] =
            proposals.iter().filter(|it| it.scope == environment.scope).count().into();
        summary
    };
    let app = |environments: &[Environment]| {
        let (name, summaries) =
            (environments[0].scope.app(), environments.iter().map(with_proposals));
        json!({"name": name, "may_delete": caller.may_publish_whole_app(name), "environments": summaries.collect::<Value>()})
    };
    let apps: Value =
        environments.chunk_by(|a, b| a.scope.app() == b.scope.app()).map(app).collect();
    Ok(Json(json!({"apps": apps})))
}

#[derive(Deserialize)]
pub struct Form {
    #[serde(default)]
    sealed: bool,
}

pub async fn environment(
    State(shared): State<Arc<Shared>>,
    caller: Caller,
    In(scope): In,
    Params(form): Params<Form>,
) -> Reply {
    caller.require(if form.sealed { Right::Read } else { Right::View }, &scope)?;
    let feed::State { own, base, .. } = feed::State::read(&shared.client, &scope).await?;
    let mut body = summary(&own.head.environment, &caller);
    let files = |layer: &Layer| files(layer, form.sealed);
    body["is_protected"] = caller.store().environment(&scope).await?.is_protected.into();
    body["files"] = files(&own.stable);
    body["canary_files"] = own.canary.as_deref().map(files).into();
    body["default_files"] = base.map_or(json!([]), |base| files(&base.stable));
    Ok(Json(body))
}

pub async fn history(caller: Caller, In(scope): In) -> Reply {
    caller.require(Right::View, &scope)?;
    Ok(Json(json!({"releases": caller.store().history(&scope).await?})))
}

#[derive(Deserialize)]
pub struct Number {
    pub number: u64,
}

pub async fn release(caller: Caller, In(scope): In, Segments(it): Segments<Number>) -> Reply {
    caller.require(Right::View, &scope)?;
    let (release, snapshot) = caller.store().release(&scope, it.number).await?;
    Ok(Json(json!({"release": release, "files": files(&snapshot.own, false)})))
}

#[derive(Deserialize)]
pub struct Span<T> {
    from: T,
    to: T,
}

pub async fn diff(caller: Caller, In(scope): In, Params(span): Params<Span<Option<u64>>>) -> Reply {
    caller.require(Right::View, &scope)?;
    let store = caller.store();
    let to = match span.to {
        Some(to) => to,
        None => store.environment(&scope).await?.latest(),
    };
    let from = span.from.unwrap_or(to.saturating_sub(1));
    Ok(Json(json!({"from": from, "to": to, "changes": store.diff(&scope, from, to).await?})))
}

pub async fn compare(
    caller: Caller,
    Segments(app): Segments<String>,
    Params(span): Params<Span<String>>,
) -> Reply {
    let (from, to) = (Scope::new(&app, &span.from)?, Scope::new(&app, &span.to)?);
    caller.require(Right::View, &from)?;
    caller.require(Right::View, &to)?;
    Ok(Json(json!({"changes": caller.store().compare(&from, &to).await?})))
}

#[derive(Deserialize)]
pub struct Search {
    q: String,
}

pub async fn search(caller: Caller, Params(search): Params<Search>) -> Reply {
    let wanted = search.q.trim().to_lowercase();
    if wanted.is_empty() {
        return Err(Failure::bad_request("`q` is empty; give some text to look for"));
    }
    let matches = |text: &str| text.to_lowercase().contains(&wanted);
    let mut hits = Vec::new();
    for Environment { scope, stable, .. } in readable(&caller).await? {
        if hits.len() > MAX_HITS {
            break;
        }
        let hit = |file: Option<&str>, line: Option<usize>, text: Option<String>| json!({"app": scope.app(), "env": scope.env(), "file": file, "line": line, "text": text});
        hits.extend(matches(&scope.to_string()).then(|| hit(None, None, None)));
        let names = stable.iter().flat_map(|release| release.files.keys());
        hits.extend(names.filter(|name| matches(name)).map(|name| hit(Some(name), None, None)));
        let lines = caller.store().search(&scope, &wanted).await?.into_iter();
        hits.extend(lines.map(|it| hit(Some(&it.file), Some(it.line), Some(it.text))));
    }
    let has_more = hits.len() > MAX_HITS;
    hits.truncate(MAX_HITS);
    Ok(Json(json!({"hits": hits, "has_more": has_more})))
}
