//! Makes a busy thread offer its core to others now and then.
//!
//! A server whose clients answer at once never sleeps, so the kernel leaves it the core for
//! milliseconds, and all the clients of another server on that core wait as long. On a core of its
//! own, an offer costs one system call.

use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use tokio::runtime::Builder;

/// After this long without sleep, the thread makes an offer once it has run out of ready tasks.
const STINT: Duration = Duration::from_micros(200);
/// A wait for events that takes longer than this was a sleep, in which others had the core.
const SHORTEST_SLEEP: Duration = Duration::from_micros(100);
/// An offer that costs more than this has met a crowd of neighbours that make none.
const LONG_PAUSE: Duration = Duration::from_millis(10);

/// Adds the offers to a runtime of one thread.
pub fn add_to(runtime: &mut Builder) {
    let on_park = Arc::new(Mutex::new(Stint::new(Instant::now())));
    let on_unpark = on_park.clone();
    runtime.on_thread_park(move || lock(&on_park).parked = Instant::now());
    runtime.on_thread_unpark(move || {
        let (mut stint, now) = (lock(&on_unpark), Instant::now());
        if stint.is_over(now) {
            thread::yield_now();
            stint.note_offer(now, Instant::now());
        }
    });
}

fn lock(stint: &Mutex<Stint>) -> MutexGuard<'_, Stint> {
    stint.lock().expect("nothing panics with a stint locked")
}

struct Stint {
    parked: Instant,
    ends: Instant,
}

impl Stint {
    fn new(now: Instant) -> Self {
        Self { parked: now, ends: now + STINT }
    }

    /// Call this as a wait for events returns.
    fn is_over(&mut self, now: Instant) -> bool {
        if now - self.parked > SHORTEST_SLEEP {
            self.ends = self.ends.max(now + STINT);
        }
        now >= self.ends
    }

    /// A long pause earns as long a stint, so that the thread is not starved. If every pause did,
    /// two servers would keep each other's pauses long.
    fn note_offer(&mut self, made: Instant, now: Instant) {
        let pause = now - made;
        self.ends = now + if pause > LONG_PAUSE { pause } else { STINT };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_over_after(stint: &mut Stint, parked: Instant, wait: Duration) -> bool {
        stint.parked = parked;
        stint.is_over(parked + wait)
    }

    #[test]
    fn only_a_thread_that_has_not_slept_for_a_stint_offers_its_core() {
        let start = Instant::now();
        let stint = &mut Stint::new(start);
        assert!(!is_over_after(stint, start + STINT / 2, Duration::ZERO));
        assert!(!is_over_after(stint, start + STINT, 2 * SHORTEST_SLEEP));
        assert!(!is_over_after(stint, start + STINT * 5 / 2, Duration::ZERO));
        assert!(is_over_after(stint, start + 3 * STINT, Duration::ZERO));
    }

    #[test]
    fn only_a_long_pause_earns_as_long_a_stint() {
        let (start, pause) = (Instant::now(), 2 * LONG_PAUSE);
        let stint = &mut Stint::new(start);
        stint.note_offer(start, start + LONG_PAUSE);
        assert!(is_over_after(stint, start + LONG_PAUSE + STINT, Duration::ZERO));
        stint.note_offer(start, start + pause);
        assert!(!is_over_after(stint, start + pause, 2 * SHORTEST_SLEEP));
        assert!(!is_over_after(stint, start + 2 * pause - STINT, Duration::ZERO));
        assert!(is_over_after(stint, start + 2 * pause, Duration::ZERO));
    }
}
