//! Spring Cloud Config's protocol, under `/spring`. Its profile is the environment.

pub(crate) mod sources;
pub(crate) mod text;
pub(crate) mod values;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use serde::{Deserialize, Serialize};

use self::sources::{Files, Source};
use super::failure::{Failure, Params, Reply, Segments};
use super::fetchers::Who;
use super::{Caller, Shared};
use crate::Format;

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const BYTES: &str = "application/octet-stream";

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/spring/{*path}", get(serve))
        .route_layer(middleware::map_response(ask_for_login))
}

async fn ask_for_login(mut response: Response) -> Response {
    if response.status() == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static("Basic realm=\"zabra\"");
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    use_default_label: Option<String>,
    resolve_placeholders: Option<bool>,
}

enum Wanted<'a> {
    Sources {
        label: Option<&'a str>,
    },
    /// All the sources as one file.
    Merged(Format),
    File(String),
}

/// The apps, the profiles, and what is wanted of them. Empty parts of the path count for nothing.
fn route<'a>(path: &'a str, options: &Options) -> Option<(&'a str, &'a str, Wanted<'a>)> {
    let is_merged =
        |name| matches!(Format::of(name), Format::Yaml | Format::Properties | Format::Json);
    let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
    Some(match parts[..] {
        [name] | [_, name] if is_merged(name) => {
            let (apps, profiles) = name.rsplit_once('.')?.0.rsplit_once('-')?;
            (apps, profiles, Wanted::Merged(Format::of(name)))
        }
        [apps, profiles] => (apps, profiles, Wanted::Sources { label: None }),
        [apps, profiles, _, ..] if options.use_default_label.is_some() => {
            (apps, profiles, Wanted::File(parts[2..].join("/")))
        }
        [apps, profiles, label] => (apps, profiles, Wanted::Sources { label: Some(label) }),
        [apps, profiles, _, _, ..] => (apps, profiles, Wanted::File(parts[3..].join("/"))),
        _ => return None,
    })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Environment<'a> {
    name: &'a str,
    profiles: Vec<&'a str>,
    label: Option<String>,
    version: Option<String>,
    state: (),
    property_sources: Vec<Source>,
}

async fn serve(
    State(shared): State<Arc<Shared>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    caller: Caller,
    Segments(path): Segments<String>,
    Params(options): Params<Options>,
    Params(who): Params<Who>,
    headers: HeaderMap,
) -> Reply<Response> {
    let (name, profiles, wanted) = route(&path, &options).ok_or_else(|| {
        Failure::not_found("no such route; ask for /spring/APP/PROFILE or /spring/APP-PROFILE.yml")
    })?;
    let [apps, profiles] = [name, profiles]
        .map(|list| list.split(',').map(str::trim).filter(|it| !it.is_empty()).collect::<Vec<_>>());
    let files = Files::read(&shared, &caller, &who.into_instance(peer), &apps, &profiles).await?;
    let resolves = options.resolve_placeholders.unwrap_or(true);
    let (kind, body) = match wanted {
        Wanted::Sources { label } => {
            let environment = Environment {
                name,
                profiles,
                label: label.map(|label| label.replace("(_)", "/")),
                version: files.version(),
                state: (),
                property_sources: files.reveal_sources()?,
            };
            return Ok(Json(environment).into_response());
        }
        Wanted::Merged(format) => {
            let kind = if format == Format::Json { "application/json" } else { PLAIN_TEXT };
            (kind, text::merged(format, &files.reveal_sources()?, resolves)?.into())
        }
        Wanted::File(name) => {
            let content = files.reveal_file(&name.replace("(_)", "/"))?;
            match str::from_utf8(&content) {
                _ if headers.get(header::ACCEPT).is_some_and(|it| it == BYTES) => (BYTES, content),
                Ok(text) if resolves && text.contains("${") => (
                    PLAIN_TEXT,
                    text::Placeholders::new(&files.reveal_sources()?).resolve(text)?.into(),
                ),
                _ => (PLAIN_TEXT, content),
            }
        }
    };
    Ok(([(header::CONTENT_TYPE, kind)], body).into_response())
}
