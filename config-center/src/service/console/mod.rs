//! The web console: static files that use the JSON API, and read-only pages that the program
//! around the service adds.

mod sheet;

use std::sync::Arc;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
pub use sheet::{Cell, Sheet, Tone};

use super::Caller;
use super::failure::{Failure, Params};

/// Nothing runs or loads but the console's own files, and no string can be parsed as HTML.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! assets {
    ($($kind:literal: $($name:literal),+;)*) => {
        [$($((concat!("/console/", $name), $kind, include_str!(concat!("assets/", $name))),)+)*]
    };
}

/// Which screen of a page is wanted.
#[derive(Debug, Deserialize)]
#[non_exhaustive]
pub struct Place {
    /// What a [link](Cell::link) named; empty for the page's first screen.
    #[serde(default)]
    pub subject: String,
    /// Where a listing [continues](Cell::after).
    pub after: Option<u64>,
}

/// Why a page has no sheet to show.
#[derive(Debug)]
pub enum Refusal {
    Forbidden(String),
    NotFound(String),
    Unavailable(String),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Forbidden(why) => Self::new(StatusCode::FORBIDDEN, "forbidden", why),
            Refusal::NotFound(why) => Self::new(StatusCode::NOT_FOUND, "not_found", why),
            Refusal::Unavailable(why) => Self::unavailable(why),
        }
    }
}

/// The console's routes, to [merge](super::Service::merge) into a service.
#[derive(Default)]
#[must_use]
pub struct Console {
    menu: Vec<Value>,
    routes: Router,
}

impl Console {
    /// Adds a page to the menu. `show` is called only for a caller with a valid token, and must
    /// leave out what that token may not read.
    pub fn page<S, F>(mut self, name: &'static str, title: &'static str, show: S) -> Self
    where
        S: Fn(Caller, Place) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Sheet, Refusal>> + Send,
    {
        let show = Arc::new(show);
        let handler = move |caller: Caller, Params(place): Params<Place>| async move {
            show(caller, place).await.map(Json).map_err(Failure::from)
        };
        self.menu.push(json!({"name": name, "title": title}));
        self.routes = self.routes.route(&format!("/console/pages/{name}"), get(handler));
        self
    }

    pub fn into_router(self) -> Router {
        let assets = assets! {
            "text/css": "base.css", "views.css";
            "image/svg+xml": "logo.svg";
            "text/javascript": "api.js", "apps.js", "compare.js", "diff.js", "dom.js", "draft.js",
                "editor.js", "environment.js", "files.js", "history.js", "main.js", "release.js",
                "rollout.js", "sheet.js";
        };
        let front = ("/", "text/html", include_str!("assets/index.html"));
        let menu = Json(json!({"pages": self.menu}));
        let routes = self.routes.route("/console/pages", get(|_: Caller| async { menu }));
        assets.into_iter().chain([front]).fold(routes, |routes, (path, kind, content)| {
            routes.route(path, get(move || async move { asset(kind, content) }))
        })
    }
}

fn asset(kind: &str, content: &'static str) -> impl IntoResponse + use<> {
    let kind = (header::CONTENT_TYPE, format!("{kind}; charset=utf-8"));
    ([kind, (header::CONTENT_SECURITY_POLICY, POLICY.to_owned())], content)
}
