//! The short texts of flags, settings and names. What is written back reads the same.

#![no_main]

use std::fmt::{Debug, Display};
use std::net::SocketAddr;
use std::str::FromStr;

use axum::body::Body;
use axum::http::Request;
use zabra_core::{Acl, SessionId, path};
// The included files name these as `crate::…`.
use zabra_http::{Failure, Reply};
use zabra_naming::Instance;
use zabra_queue::{Error, ROOT, Result};

#[path = "../../../naming/src/dns/hex.rs"]
mod hex;
#[path = "../../../recipes/queue/src/layout.rs"]
#[allow(dead_code, reason = "only the parsers are used")]
mod layout;
#[path = "../../../web/http/src/origin.rs"]
mod origin;
#[path = "../../../cli/src/commands/config/target.rs"]
#[allow(dead_code, reason = "only the parsers are used")]
mod target;
#[path = "../../../recipes/queue/src/ticket.rs"]
#[allow(dead_code, reason = "only the parsers are used")]
mod ticket;
#[path = "../../../cli/src/server/values.rs"]
#[allow(dead_code, reason = "only the parsers are used")]
mod values;

const HEADERS: [&str; 4] = ["host", "origin", "sec-fetch-site", "sec-fetch-dest"];

fn reads_back<T: FromStr + Display + PartialEq + Debug>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse::<T>().ok(), Some(value));
    }
}

fn queue(bytes: &[u8]) {
    if let Some(ticket) = ticket::Ticket::decode(bytes) {
        assert_eq!(ticket::Ticket::decode(&ticket.encode()), Some(ticket));
    }
    let Ok(text) = str::from_utf8(bytes) else { return };
    let _ = zabra_queue::queue_at(text);
    if let Some((priority, lane)) = layout::Lane::rank(text) {
        assert_eq!(layout::Lane::rank(&lane.name(priority.0)), Some((priority, lane)));
    }
}

/// Each line is the value of one of `HEADERS`, and an empty line leaves its header out.
fn request(bytes: &[u8]) {
    let headers = HEADERS.into_iter().zip(bytes.split(|byte| *byte == b'\n'));
    let headers = headers.filter(|(_, value)| !value.is_empty());
    let request = headers.fold(Request::get("/"), |it, (name, value)| it.header(name, value));
    let Ok(request) = request.body(Body::empty()) else { return };
    let passes = |peer: [u8; 4], loopback_only| {
        origin::check(&request, SocketAddr::from((peer, 1)), loopback_only).is_ok()
    };
    let (local, remote) = ([127, 0, 0, 1], [192, 0, 2, 1]);
    assert!(!passes(remote, Some("")));
    assert!(!passes(local, Some("")) || passes(remote, None));
    if let [host, Some(origin), None, _] = HEADERS.map(|name| request.headers().get(name)) {
        let own = host.map(|host| [b"://", host.as_bytes()].concat().to_ascii_lowercase());
        let is_own = own.is_some_and(|own| origin.as_bytes().to_ascii_lowercase().ends_with(&own));
        // The check reads a host that is not ASCII as `?`.
        assert!(is_own || !passes(local, None) || host.is_some_and(|it| it.to_str().is_err()));
    }
}

fn naming(text: &str) {
    let address = Instance::new(text).address;
    assert_eq!(Instance::new(&address).address, address);
    if let Some(ip) = hex::parse_ip(text) {
        assert_eq!(hex::of_ip(ip), text.to_ascii_lowercase());
    }
}

fn command_line(text: &str) {
    if let Ok(target::Target { scope, name }) = text.parse() {
        let written = format!("{scope}/{}", name.as_deref().unwrap_or_default());
        let again: target::Target = written.parse().expect("it reads back");
        assert_eq!((again.scope, again.name), (scope, name));
    }
    if let Ok(values::Superuser(identity)) = text.parse() {
        let again = format!("{}:{}", identity.scheme, identity.id).parse::<values::Superuser>();
        assert_eq!(again.ok().map(|it| it.0), Some(identity));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    queue(bytes);
    request(bytes);
    let Ok(text) = str::from_utf8(bytes) else { return };
    naming(text);
    command_line(text);
    zabra_config::fuzzing::words(text);
    reads_back::<Acl>(text);
    reads_back::<SessionId>(text);
    reads_back::<zabra_config::Scope>(text);
    reads_back::<zabra_config::Grant>(text);
    reads_back::<zabra_id::Layout>(text);
    let _ = (text.parse::<values::Size>(), text.parse::<values::Span>());
    let _ = (text.parse::<values::Member>(), text.parse::<zabra_quic::Route>());
    let _ = zabra_lock::Mode::of_node(text);
    if let Some(parent) = path::validate(text).ok().and_then(|()| path::parent(text)) {
        assert_eq!(path::join(parent, path::name(text)), text);
    }
});
