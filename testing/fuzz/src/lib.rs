//! The targets and samples of the core's `bad_bytes` tests.

#[path = "../../../core/tests/bad_bytes/disk.rs"]
mod disk;
#[path = "../../../core/tests/bad_bytes/samples.rs"]
pub mod samples;
#[path = "../../../core/tests/bad_bytes/targets.rs"]
pub mod targets;
