#![no_main]

use zabra_fuzz::targets::{log_file, within_memory_bound};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    within_memory_bound(log_file, bytes);
});
