//! The fast path: steps through the IDs that a worker has reserved, without a lock.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use super::Layout;

/// How many ticks can be started ahead of the clock at once. A caller that has used up a tick
/// goes on without waiting, and a coarse timer still reaches the layout's full rate.
const BURST_TICKS: u64 = 50;
/// A position that is past every ceiling.
const PARKED: u64 = u64::MAX;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// The next ID is not below the ceiling.
    Unreserved,
    /// IDs are wanted faster than the layout has them.
    TooFast,
}

#[derive(Debug)]
pub(super) struct Cursor {
    pub layout: Layout,
    /// The next position (tick, then sequence) and, in the low bits, the worker. They share a
    /// word so that no ID can mix one worker's id with another's reservation.
    state: AtomicU64,
    /// The first tick that is not reserved for the worker in `state`.
    ceiling: AtomicU64,
    /// When, in milliseconds after `origin`, the ticks started ahead of the clock are paid for.
    /// This clock is monotonic, so setting the other one back does not stall anybody.
    paid_at: AtomicU64,
    origin: Instant,
    /// A tick that the clock has reached starts at a random sequence number below this.
    scatter: u64,
}

impl Cursor {
    pub fn new(layout: Layout) -> Self {
        let [state, ceiling, paid_at] = [0; 3].map(AtomicU64::new);
        Self { layout, state, ceiling, paid_at, origin: Instant::now(), scatter: 0 }
    }

    pub fn scattered(self, is_scattered: bool) -> Self {
        Self { scatter: if is_scattered { self.layout.per_tick() / 4 } else { 0 }, ..self }
    }

    /// Takes up to `most` consecutive IDs, of tick `now` or later.
    pub fn take(&self, now: u64, most: u64) -> Result<Range<u64>, Refusal> {
        let Layout { worker_bits, sequence_bits, .. } = self.layout;
        let mut state = self.state.load(Acquire);
        loop {
            let worker = state & (self.layout.workers() - 1);
            let mut position = (state >> worker_bits).max(now << sequence_bits);
            if self.scatter > 0 && position == now << sequence_bits {
                position += fastrand::u64(..self.scatter);
            }
            let tick = position >> sequence_bits;
            if tick >= self.ceiling.load(Acquire) {
                return Err(Refusal::Unreserved);
            }
            let sequence = position & (self.layout.per_tick() - 1);
            let is_borrowing = sequence == 0 && tick > now;
            if is_borrowing && self.paid_at.load(Relaxed) >= self.elapsed_ms() + BURST_TICKS {
                return Err(Refusal::TooFast);
            }
            let count = most.min(self.layout.per_tick() - sequence);
            let next = (position + count) << worker_bits | worker;
            if let Err(moved) = self.state.compare_exchange_weak(state, next, Acquire, Acquire) {
                state = moved;
                continue;
            }
            if is_borrowing {
                self.paid_at.fetch_max(self.elapsed_ms(), Relaxed);
                self.paid_at.fetch_add(1, Relaxed);
            }
            let first = self.layout.encode(tick, worker, sequence);
            return Ok(first..first + count);
        }
    }

    /// Goes on as `worker` within `ticks`, above every ID so far. One caller at a time.
    pub fn switch(&self, worker: u64, ticks: Range<u64>) {
        // Parked while the ceiling changes, so a taker who saw the old state cannot succeed.
        let old = self.state.swap(PARKED, Acquire);
        let tick = self.first_unused_tick_of(old).max(ticks.start);
        self.ceiling.store(ticks.end, Release);
        let position = tick << self.layout.sequence_bits;
        self.state.store(position << self.layout.worker_bits | worker, Release);
    }

    /// Notes that the present worker's ceiling is durable at `ceiling`.
    pub fn extend(&self, ceiling: u64) {
        self.ceiling.store(ceiling, Release);
    }

    pub fn ceiling(&self) -> u64 {
        self.ceiling.load(Relaxed)
    }

    /// The tick from which on this worker id has given nothing. Not to be called during a switch.
    pub fn first_unused_tick(&self) -> u64 {
        self.first_unused_tick_of(self.state.load(Acquire))
    }

    fn first_unused_tick_of(&self, state: u64) -> u64 {
        (state >> self.layout.worker_bits).div_ceil(self.layout.per_tick())
    }

    fn elapsed_ms(&self) -> u64 {
        self.origin.elapsed().as_millis() as u64
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn gives_nothing_before_a_reservation_or_past_it() {
        let cursor = Cursor::new(Layout::STANDARD);
        assert_eq!(cursor.take(0, 1), Err(Refusal::Unreserved));
        cursor.switch(3, 10..12);
        assert_eq!(cursor.take(12, 1), Err(Refusal::Unreserved));
        for tick in [10, 11] {
            let first = Layout::STANDARD.encode(tick, 3, 0);
            assert_eq!(cursor.take(5, 5000), Ok(first..first + 4096));
        }
        assert_eq!(cursor.take(5, 1), Err(Refusal::Unreserved));
    }

    #[test]
    fn scattered_ids_fill_every_shard_at_one_a_tick() {
        fastrand::seed(1);
        let cursor = Cursor::new(Layout::LEAF).scattered(true);
        cursor.switch(0, 1..2000);
        let mut shards = [0; 16];
        for now in 1..=1600 {
            shards[(cursor.take(now, 1).unwrap().start % 16) as usize] += 1;
        }
        assert!(shards.iter().all(|count| (60..140).contains(count)), "{shards:?}");
    }

    #[test]
    fn the_last_tick_does_not_wrap() {
        let (layout, cursor) = (Layout::STANDARD, Cursor::new(Layout::STANDARD));
        cursor.switch(1023, layout.ticks() - 1..layout.ticks());
        assert_eq!(cursor.take(0, 4096).unwrap().end, 1 << 63);
        assert_eq!(cursor.take(0, 1), Err(Refusal::Unreserved));
        assert_eq!(cursor.first_unused_tick(), layout.ticks());
    }

    #[test]
    fn runs_ahead_of_the_clock_no_faster_than_time_passes() {
        let cursor = Cursor::new(Layout::STANDARD);
        cursor.switch(0, 1..1 << 40);
        let ticks = (0..).take_while(|_| cursor.take(0, 4096).is_ok()).count() as u64;
        assert!((BURST_TICKS..=BURST_TICKS + cursor.elapsed_ms()).contains(&ticks), "{ticks}");
    }

    #[test]
    fn threads_stay_within_reservations_while_the_worker_changes() {
        let layout = Layout::new(0, 40, 2, 2).unwrap();
        let (cursor, now) = (Cursor::new(layout), AtomicU64::new(0));
        let draw = || {
            let take = |_| cursor.take(now.fetch_add(1, Relaxed) / 4, 1).ok();
            // Counting tries would give no ID at all if the switcher were held up mid-switch.
            (0u64..).filter_map(take).take(5000).map(|ids| ids.start).collect::<Vec<_>>()
        };
        // Each run of 100 ticks belongs to the next worker.
        let switch = |run: u64| cursor.switch(run % 4, run * 100..(run + 1) * 100);
        switch(0);
        let mut ids = std::thread::scope(|scope| {
            let threads = [scope.spawn(draw), scope.spawn(draw)];
            while !threads.iter().all(|thread| thread.is_finished()) {
                switch(now.load(Relaxed) / 400);
            }
            threads.map(|thread| thread.join().unwrap()).concat()
        });
        ids.sort_unstable();
        assert!(ids.windows(2).all(|pair| pair[0] < pair[1]));
        assert!(ids.iter().all(|id| (id >> 4) / 100 % 4 == (id >> 2) % 4));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn ids_rise_and_stay_reserved_under_any_clock(
            steps in prop::collection::vec((0..60u64, 1..20u64, prop::option::of(0..4u64)), 0..60),
            is_scattered: bool,
        ) {
            let cursor = Cursor::new(Layout::new(0, 20, 2, 3).unwrap()).scattered(is_scattered);
            let (mut reserved, mut last) = ((0, 0..0), None);
            for (now, most, worker) in steps {
                if let Some(worker) = worker {
                    reserved = (worker, now..now + most);
                    cursor.switch(worker, now..now + most);
                }
                for id in cursor.take(now, most).unwrap_or_default() {
                    prop_assert!(last.replace(id) < Some(id));
                    prop_assert_eq!((id >> 3) % 4, reserved.0);
                    prop_assert!(reserved.1.contains(&(id >> 5)) && id >> 5 >= now);
                }
            }
        }
    }
}
