//! How long a link may be silent before its other end is given up.
//!
//! A lost packet costs a round trip to repair, and holds up all behind it, so a distant link can be
//! silent for long with both ends well. Safety never rests on this: leases and reads wait for rounds.

use std::time::Duration;

use crate::server::config::Timing;

/// Leaves time for several losses in a row, each repaired more slowly than the last.
const ROUND_TRIPS: u32 = 16;

/// Times one heartbeat at a time.
#[derive(Default)]
pub struct Patience {
    timed: Option<(u64, Duration)>,
    round_trip: Option<Duration>,
}

impl Patience {
    pub fn note_heartbeat(&mut self, round: u64, now: Duration) {
        self.timed.get_or_insert((round, now));
    }

    pub fn note_answer(&mut self, round: u64, now: Duration, timing: &Timing) {
        let Some((_, sent)) = self.timed.take_if(|(timed, _)| *timed <= round) else { return };
        // One long pause says little about the link.
        self.round_trip = Some(match self.round_trip {
            Some(usual) => (usual * 7 + (now - sent).min(usual * 2 + timing.heartbeat)) / 8,
            None => now - sent,
        });
    }

    pub fn timeout(&self, timing: &Timing) -> Duration {
        let repairs = self.round_trip.unwrap_or_default() * ROUND_TRIPS;
        timing.bound_patience(timing.failure_timeout / 2 + repairs)
    }
}
