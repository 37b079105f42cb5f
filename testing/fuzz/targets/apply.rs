#![no_main]

use zabra_fuzz::targets::{apply, within_memory_bound};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    within_memory_bound(apply, bytes);
});
