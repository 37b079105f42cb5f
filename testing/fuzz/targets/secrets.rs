//! A file with markers of secrets.

#![no_main]

use std::sync::LazyLock;

use zabra_config::{Keys, fuzzing};

static KEYS: LazyLock<Keys> = LazyLock::new(Keys::generate);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzzing::secrets(bytes, &KEYS));
