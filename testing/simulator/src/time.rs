//! True time, the drifting clocks that read it, and the queue of what is to happen.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use fastrand::Rng;

/// A moment or span of true time.
pub type Micros = u64;
/// One millisecond.
pub const MILLISECOND: Micros = 1000;
/// One second.
pub const SECOND: Micros = 1000 * MILLISECOND;
pub const NEVER: Micros = u64::MAX / 2;

/// A span in which each order of magnitude is about as likely as any other.
pub fn span(rng: &mut Rng, shortest: Micros, longest: Micros) -> Micros {
    let ceiling = shortest << rng.u32(1..=(longest / shortest).max(2).ilog2() + 1);
    rng.u64(ceiling / 2..=ceiling).clamp(shortest, longest)
}

/// One process's monotonic clock.
#[derive(Clone, Copy)]
pub struct Clock {
    origin: Micros,
    /// Its rate, in thousandths of the true one.
    rate: u64,
}

impl Clock {
    /// Any two clocks differ by just under the eighth that leases allow for, or less.
    pub fn new(rng: &mut Rng, origin: Micros) -> Self {
        Self { origin, rate: [940, 1000, 1056][rng.usize(..3)] }
    }

    pub fn read(self, now: Micros) -> Duration {
        Duration::from_micros((now - self.origin) * self.rate / 1000)
    }

    /// The first true moment at which it shows `reading`.
    pub fn when(self, reading: Duration) -> Micros {
        self.origin + (reading.as_nanos().div_ceil(1000) as u64 * 1000).div_ceil(self.rate)
    }
}

/// Events by time, and those of one moment in the order they were added.
pub struct Agenda<E> {
    due: BinaryHeap<Reverse<(Micros, u64, usize)>>,
    slots: Vec<Option<E>>,
    free: Vec<usize>,
    added: u64,
}

impl<E> Agenda<E> {
    pub fn new() -> Self {
        Self { due: BinaryHeap::new(), slots: Vec::new(), free: Vec::new(), added: 0 }
    }

    pub fn add(&mut self, at: Micros, event: E) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(event);
        self.added += 1;
        self.due.push(Reverse((at, self.added, slot)));
    }

    /// The next event, if it is due by `limit`.
    pub fn take(&mut self, limit: Micros) -> Option<(Micros, E)> {
        self.due.peek().filter(|Reverse((at, ..))| *at <= limit)?;
        let Reverse((at, _, slot)) = self.due.pop()?;
        self.free.push(slot);
        Some((at, self.slots[slot].take()?))
    }
}
