//! No key store or certificate panics.

#![no_main]

use zabra_quic::server::{Contents, subject_of};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(contents) = Contents::parse(bytes, "password") {
        contents.trusted.iter().for_each(|certificate| drop(subject_of(certificate)));
    }
    subject_of(&bytes.into());
});
