//! The barriers, on real ensembles.

mod double;
mod single;

use std::time::Duration;

const PATH: &str = "/barriers/reindex";
/// For sessions that must outlast any stall of the machine.
const LONG: Duration = Duration::from_secs(30);
/// For sessions that a test lets expire.
const SHORT: Duration = Duration::from_secs(3);
