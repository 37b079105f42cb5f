//! The web console: static files that use the config centre's JSON API, and read-only pages about
//! the ensemble.

mod pages;
mod reader;
mod screen;

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::routing::get;
use zabra_core::transport::Transport;

/// Nothing runs or loads but the console's own files, and no string can be parsed as HTML.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! assets {
    ($($kind:literal: $($name:literal),+;)*) => {
        [$($((concat!("/console/", $name), $kind, include_str!(concat!("../assets/", $name))),)+)*]
    };
}

/// The console of the ensemble at `servers`, to [merge](zabra_config::service::Service::merge)
/// into a config service, whose tokens it takes.
pub fn routes(transport: impl Transport, servers: &str) -> Router {
    let assets = assets! {
        "text/css": "base.css", "views.css";
        "image/svg+xml": "logo.svg";
        "text/javascript": "api.js", "apps.js", "compare.js", "conflict.js", "dialog.js",
            "diff.js", "dom.js", "draft.js", "editor.js", "environment.js", "files.js",
            "history.js", "live.js", "main.js", "manage.js", "proposals.js", "release.js",
            "rollout.js", "screen.js", "upload.js";
    };
    let front = ("/", "text/html", include_str!("../assets/index.html"));
    let pages = pages::routes(Arc::new(transport), servers);
    assets.into_iter().chain([front]).fold(pages, |routes, (path, kind, content)| {
        let kind = (header::CONTENT_TYPE, format!("{kind}; charset=utf-8"));
        let headers = [kind, (header::CONTENT_SECURITY_POLICY, POLICY.to_owned())];
        routes.route(path, get((headers, content)))
    })
}
