//! What the fuzz targets in `testing/fuzz` check of this crate's private parsers.

use axum::http::{Request, header};
use serde_json::Value;

use crate::client::cache;
use crate::format::{profile, properties, typed};
use crate::service::caller::Proof;
use crate::service::spring::sources::Source;
use crate::service::spring::text::{Placeholders, merged};
use crate::service::spring::values::flatten;
use crate::{Audience, Format, Instance, Keys, Scope, layout, secret, shared};

fn scope() -> Scope {
    Scope::new("shop", "prod").expect("these are names")
}

/// Two files that can each be read can be laid over each other, and the result can be read.
pub fn overlay(format: Format, base: &[u8], own: &[u8]) {
    let _ = shared::parse(base, &scope());
    let Ok(values) = format.values(&[base, own], "prod") else { return };
    let _ = typed::read::<Value>(format, &values);
    profile::applies(&values, &["prod"]);
    if format == Format::Properties {
        let entries: Vec<_> = properties::entries(&values).collect();
        let again = format.values(&[properties::write(entries.clone())], "prod");
        assert!(again.is_ok_and(|again| properties::entries(&again).eq(entries)), "{base:?}");
    }
    if let Ok(text) = format.overlay_all(vec![base, own]) {
        let again = format.parse(&text).err();
        assert!(again.is_none(), "{again:?} in {:?}", String::from_utf8_lossy(&text));
    }
}

/// A file can be served to Spring in every format, or is refused.
pub fn spring(format: Format, file: &[u8]) {
    let Ok(values) = format.values(&[file], "prod") else { return };
    let sources = [Source { name: String::new(), source: flatten(format, &values) }];
    let _ = Placeholders::new(&sources).resolve(&String::from_utf8_lossy(file));
    let _ = merged(Format::Properties, &sources, true);
    let _ = merged(Format::Yaml, &sources, false);
    if let Ok(json) = merged(Format::Json, &sources, false) {
        assert!(serde_json::from_str::<Value>(&json).is_ok(), "{json}");
    }
}

/// A draft that is sealed can be revealed, and its masked form stands for the same secrets.
pub fn secrets(draft: &[u8], keys: &Keys) {
    let Ok(stored) = secret::seal("file", draft, &[], keys, &scope()) else { return };
    let revealed = secret::reveal(&stored, keys, &scope()).expect("what is sealed opens");
    let masked = secret::mask(&stored);
    let again = secret::seal("file", &masked, &[&stored], keys, &scope()).expect("masks are known");
    assert_eq!(secret::reveal(&again, keys, &scope()).expect("it opens again"), revealed);
}

/// A client's cache that loads, as it is or under a good checksum, is saved with nothing lost.
pub fn cache(bytes: &[u8], keys: &Keys) {
    let checksummed = [layout::digest(bytes).as_bytes(), b"\n", bytes].concat();
    for file in [bytes, &checksummed] {
        let Ok(loaded) = cache::decode("cache", file, keys) else { continue };
        let saved = cache::encode(&loaded);
        let again = cache::decode("cache", &saved, keys).expect("what is saved loads");
        assert!(again.has_same_files(&loaded));
        assert_eq!(cache::encode(&again), saved);
    }
}

/// Reads a node's path, an `Authorization` header, and a canary's range, which holds its address.
pub fn words(text: &str) {
    let _ = layout::scope_of(text);
    let request = Request::get("/").header(header::AUTHORIZATION, text).header("timestamp", 0);
    if let Ok(request) = request.body(()) {
        let _ = Proof::of(&request.into_parts().0);
    }
    let audience = Audience::new().address(text);
    if audience.check().is_ok() {
        let address = text.split('/').next().and_then(|address| address.parse().ok());
        assert!(audience.includes("shop", &Instance { address, ..Instance::default() }));
    }
}
