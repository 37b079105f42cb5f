//! The short texts of flags, settings and names. What is written back reads the same.

#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use zabra_core::{Acl, path};

#[path = "../../../cli/src/server/values.rs"]
#[allow(dead_code, reason = "only the parsers are used")]
mod values;

fn reads_back<T: FromStr + Display + PartialEq + Debug>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse::<T>().ok(), Some(value));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = str::from_utf8(bytes) else { return };
    reads_back::<Acl>(text);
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
