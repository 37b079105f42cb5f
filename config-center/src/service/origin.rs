//! The checks on every request: where it comes from, and which page made it.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::Shared;
use super::failure::Failure;

pub const LOOPBACK_ONLY: &str = "with no tokens the service is open to loopback only; use 127.0.0.1, \
                                 or make a token with `zabra config token create NAME --admin`";

pub async fn guard(
    State(shared): State<Arc<Shared>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let is_open = !shared.gate.borrow().access.is_on();
    let mut response = if is_from_another_origin(&request) {
        let message = "requests from other origins are refused; use the service's own address";
        Failure::new(StatusCode::FORBIDDEN, "cross_origin", message).into_response()
    } else if is_open && !(peer.ip().to_canonical().is_loopback() && names_loopback(&request)) {
        Failure::new(StatusCode::FORBIDDEN, "loopback_only", LOOPBACK_ONLY).into_response()
    } else {
        next.run(request).await
    };
    shared.metrics.count(response.status());
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::X_FRAME_OPTIONS, HeaderValue::from_static("DENY"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

fn text<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or("?"))
}

/// Browsers say where a request comes from. Other clients send neither header, and pass.
fn is_from_another_origin(request: &Request) -> bool {
    match (text(request, "sec-fetch-site"), text(request, "origin")) {
        // This holds behind a proxy that rewrites `Host`, too.
        (Some("same-origin" | "none"), _) | (None, None) => false,
        // A link from another site may open the front page, which holds no data.
        (Some(_), _) => {
            let is_link = text(request, "sec-fetch-dest") == Some("document");
            !(is_link && request.method() == Method::GET && request.uri().path() == "/")
        }
        (None, Some(origin)) => {
            let pair = origin.split_once("://").zip(text(request, "host"));
            !pair.is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host))
        }
    }
}

/// A site can point its own name at 127.0.0.1, and its pages then count as the same origin.
fn names_loopback(request: &Request) -> bool {
    let Some(host) = text(request, "host") else { return true };
    host.parse::<Authority>().is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
    })
}
