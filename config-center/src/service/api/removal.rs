//! Deleting an environment or an app, and who would miss it.

use axum::Json;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use crate::scope::DEFAULT_ENV;
use crate::service::Caller;
use crate::service::failure::{Failure, Params, Reply, Segments};
use crate::{Right, Scope};

/// An environment, or without one a whole app.
#[derive(Deserialize)]
pub struct Target {
    app: String,
    env: Option<String>,
}

impl Target {
    fn scope(&self) -> Reply<Scope> {
        Ok(Scope::new(&self.app, self.env.as_deref().unwrap_or(DEFAULT_ENV))?)
    }
}

#[derive(Deserialize)]
pub struct Consent {
    #[serde(default)]
    force: bool,
}

pub async fn readers(caller: Caller, Segments(target): Segments<Target>) -> Reply {
    caller.require(Right::View, &target.scope()?)?;
    let mut instances = caller.store().readers(&target.app, target.env.as_deref()).await?;
    instances.retain(|status| caller.may(Right::View, &status.scope));
    Ok(Json(json!({"instances": instances})))
}

pub async fn delete(
    caller: Caller,
    Segments(target): Segments<Target>,
    Params(consent): Params<Consent>,
) -> Reply {
    let scope = target.scope()?;
    match target.env {
        Some(_) => caller.require(Right::Publish, &scope)?,
        None => caller.require_whole_app(scope.app())?,
    }
    let (store, app, env) = (caller.store(), &target.app, target.env.as_deref());
    let mut instances = store.readers(app, env).await?;
    if !instances.is_empty() && !consent.force {
        let message =
            format!("{} instances still read it; stop them, or add ?force=true", instances.len());
        instances.retain(|status| caller.may(Right::View, &status.scope));
        return Err(Failure::new(StatusCode::CONFLICT, "in_use", message)
            .with("instances", json!(instances)));
    }
    let deleted: Vec<_> = store.delete(app, env).await?.iter().map(Scope::to_string).collect();
    Ok(Json(json!({"deleted": deleted})))
}
