//! A byte that picks the format, a file, a zero byte, and a file to lay over it.

#![no_main]

use zabra_config::{Format, fuzzing};

const FORMATS: [Format; 4] = [Format::Properties, Format::Yaml, Format::Toml, Format::Json];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&pick, files)) = bytes.split_first() else { return };
    let format = FORMATS[usize::from(pick) % FORMATS.len()];
    let mut files = files.splitn(2, |byte| *byte == 0);
    let base = files.next().unwrap_or_default();
    fuzzing::overlay(format, base, files.next().unwrap_or(base));
    fuzzing::spring(format, base);
});
