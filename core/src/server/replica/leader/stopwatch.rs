//! Times entries from their proposal to their commit.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Zxid;
use crate::server::metrics::{Histogram, micros};

/// The entries that one turn proposed.
struct Batch {
    at: Duration,
    last: Zxid,
    count: u64,
}

#[derive(Default)]
pub struct Stopwatch(VecDeque<Batch>);

impl Stopwatch {
    pub fn start(&mut self, now: Duration, zxid: Zxid) {
        match self.0.back_mut().filter(|batch| batch.at == now) {
            Some(batch) => (batch.last, batch.count) = (zxid, batch.count + 1),
            None => self.0.push_back(Batch { at: now, last: zxid, count: 1 }),
        }
    }

    pub fn stop(&mut self, now: Duration, committed: Zxid, times: &mut Histogram) {
        while let Some(batch) = self.0.pop_front_if(|batch| batch.last <= committed) {
            times.record(micros(now.saturating_sub(batch.at)), batch.count);
        }
    }
}
