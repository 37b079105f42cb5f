//! No JAAS file, rule for principals or DIGEST-MD5 response panics, and no guess logs in.

#![no_main]

use std::sync::Arc;

use zabra_zookeeper_compat::sasl::principal::Shortening;
use zabra_zookeeper_compat::sasl::{Step, digest, jaas};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let _ = jaas::section(&text, "Server");
    let mut shortening = Shortening::default();
    shortening.rules = text.parse().unwrap_or_default();
    for principal in ["ann@X", "db/host@X", &text] {
        assert_eq!(shortening.apply(principal, "X").is_empty(), principal.is_empty());
    }
    let users = Arc::new([("ann".to_owned(), "secret".to_owned())].into());
    let mut exchange = digest::Exchange::new(users).unwrap();
    let Ok(Step::Challenge(challenge)) = exchange.step(b"") else { panic!("no challenge") };
    // With the server's nonce in place of "n", a response gets as far as its hash.
    let nonce = String::from_utf8(challenge).unwrap().split('"').nth(3).unwrap().to_owned();
    assert!(exchange.step(text.replace("\"n\"", &format!("\"{nonce}\"")).as_bytes()).is_err());
});
