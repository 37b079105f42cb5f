//! Elections and groups, on real ensembles.

mod election;
mod group;

use std::time::Duration;

/// For sessions that must outlast any stall of the machine.
const LONG: Duration = Duration::from_secs(30);
/// For sessions that a test lets expire.
const SHORT: Duration = Duration::from_secs(3);
