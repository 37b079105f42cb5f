//! The checks on every request: which page made it, and where it comes from.

use std::net::{IpAddr, SocketAddr};

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode};

use crate::{Failure, Reply};

/// `loopback_only` is the reason, if only this machine is served.
pub fn check(request: &Request, peer: SocketAddr, loopback_only: Option<&str>) -> Reply<()> {
    if is_from_another_origin(request) {
        let message = "requests from other origins are refused; use the service's own address";
        return Err(Failure::new(StatusCode::FORBIDDEN, "cross_origin", message));
    }
    match loopback_only {
        Some(reason) if !(peer.ip().to_canonical().is_loopback() && names_loopback(request)) => {
            Err(Failure::new(StatusCode::FORBIDDEN, "loopback_only", reason))
        }
        _ => Ok(()),
    }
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
