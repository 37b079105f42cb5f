//! A file with markers of secrets, a key file, or a configuration client's cache.

#![no_main]

use std::io::Write;
use std::sync::LazyLock;

use tempfile::NamedTempFile;
use zabra_config::{Keys, Scope, fuzzing};

static KEYS: LazyLock<Keys> = LazyLock::new(Keys::generate);

/// A file that loads can seal, unless it has no key.
fn key_file(bytes: &[u8]) {
    let mut file = NamedTempFile::new().expect("a temporary file can be made");
    file.write_all(bytes).expect("it can be written");
    let Ok(keys) = Keys::load(file.path()) else { return };
    let scope = Scope::new("shop", "prod").expect("these are names");
    assert_eq!(keys.marker(b"", &scope).is_ok(), keys.newest_id().is_some());
    fuzzing::secrets(b"SECRET<<a>>", &keys);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fuzzing::secrets(bytes, &KEYS);
    fuzzing::cache(bytes, &KEYS);
    key_file(bytes);
});
