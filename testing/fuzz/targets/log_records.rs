#![no_main]

use zabra_fuzz::targets::{log_records, within_memory_bound};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    within_memory_bound(log_records, bytes);
});
