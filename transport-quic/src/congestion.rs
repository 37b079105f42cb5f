//! Cubic, told only of the losses that congestion explains.
//!
//! Cubic takes every loss for a full queue, so at 5% of random loss it keeps about five packets in
//! flight however wide the path is. Here a loss counts if the round trip shows a queue, or if more
//! is lost than noise would take. So do a router's marks, and an outage.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn::congestion::{Controller, ControllerFactory, CubicConfig};
use quinn_proto::RttEstimator;

/// A round trip shows a queue once it is longer than the empty path's by one part in this many.
const QUEUE_SHARE: u32 = 16;
/// Hosts cause this much delay by themselves.
const MIN_QUEUE: Duration = Duration::from_millis(1);
/// More than one lost byte in this many is congestion, behind a queue too short to show.
const NOISE_SHARE: u64 = 8;
/// Fewer lost bytes than this say too little about the rate of loss.
const MIN_HEAVY_LOSS: u64 = 20 << 10;
/// Roughly how many of the latest bytes that rate is taken over.
const LOSS_MEMORY: u64 = 512 << 10;
/// If this many cuts in a row leave the round trip as it was, the path itself has become longer.
const FUTILE_CUTS: u32 = 3;

pub(crate) struct LossTolerantConfig(pub Arc<CubicConfig>);

impl ControllerFactory for LossTolerantConfig {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        Box::new(LossTolerant::new(self.0.clone().build(now, mtu), now))
    }
}

struct LossTolerant {
    cubic: Box<dyn Controller>,
    delay: Delay,
    tally: Tally,
    /// Packets sent before it were sent into a larger window, which has been answered for.
    last_cut: Option<Instant>,
    series: Option<Series>,
}

/// The cuts made since the round trip last showed no queue.
struct Series {
    cuts: u32,
    least_round_trip: Duration,
    cubic_before: Box<dyn Controller>,
}

impl LossTolerant {
    fn new(cubic: Box<dyn Controller>, now: Instant) -> Self {
        let (delay, tally) = (Delay::new(now), Tally::default());
        Self { cubic, delay, tally, last_cut: None, series: None }
    }

    fn observe(&mut self, now: Instant, sent: Instant, bytes: u64) {
        self.delay.observe(now, sent);
        self.tally.add(bytes, 0);
        if !self.delay.shows_queue() {
            self.series = None;
        } else if let Some(series) = &mut self.series {
            series.least_round_trip = series.least_round_trip.min(self.delay.present());
        }
    }

    /// Whether a queue explains a loss. Takes back cuts that have proved there is none.
    fn blames_queue(&mut self) -> bool {
        if let Some(series) = self.series.take_if(|series| series.cuts >= FUTILE_CUTS) {
            self.delay.when_empty = series.least_round_trip;
            if !self.delay.shows_queue() {
                self.cubic = series.cubic_before;
            }
        }
        if !self.delay.shows_queue() {
            return false;
        }
        let series = self.series.get_or_insert_with(|| Series {
            cuts: 0,
            least_round_trip: self.delay.present(),
            cubic_before: self.cubic.clone_box(),
        });
        series.cuts += 1;
        true
    }
}

impl Controller for LossTolerant {
    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, idle: bool, rtt: &RttEstimator) {
        self.observe(now, sent, bytes);
        self.cubic.on_ack(now, sent, bytes, idle, rtt);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, is_outage: bool, lost: u64) {
        if self.last_cut.is_some_and(|cut| sent <= cut) {
            return;
        }
        self.tally.add(lost, lost);
        let is_marked = lost == 0;
        if is_outage || is_marked || self.tally.is_heavy() {
            (self.tally, self.series) = (Tally::default(), None);
        } else if !self.blames_queue() {
            return;
        }
        self.last_cut = Some(now);
        self.cubic.on_congestion_event(now, sent, is_outage, lost);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.cubic.on_mtu_update(mtu);
        self.series.iter_mut().for_each(|series| series.cubic_before.on_mtu_update(mtu));
    }

    fn window(&self) -> u64 {
        self.cubic.window()
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self { cubic: self.cubic.clone_box(), series: None, ..*self })
    }

    fn initial_window(&self) -> u64 {
        self.cubic.initial_window()
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}

/// The least round trips. A slow host delays some packets, and a queue delays them all.
#[derive(Clone, Copy)]
struct Delay {
    when_empty: Duration,
    last_round: Duration,
    this_round: Duration,
    round_began: Instant,
}

impl Delay {
    fn new(now: Instant) -> Self {
        let unknown = Duration::MAX;
        Self { when_empty: unknown, last_round: unknown, this_round: unknown, round_began: now }
    }

    fn observe(&mut self, now: Instant, sent: Instant) {
        if sent >= self.round_began {
            self.last_round = std::mem::replace(&mut self.this_round, Duration::MAX);
            self.round_began = now;
        }
        self.this_round = self.this_round.min(now.saturating_duration_since(sent));
        self.when_empty = self.when_empty.min(self.this_round);
    }

    fn present(&self) -> Duration {
        self.last_round.min(self.this_round)
    }

    fn shows_queue(&self) -> bool {
        let queue = self.present().saturating_sub(self.when_empty);
        queue > MIN_QUEUE.max(self.when_empty / QUEUE_SHARE)
    }
}

/// The latest bytes whose fate is known.
#[derive(Clone, Copy, Default)]
struct Tally {
    all: u64,
    lost: u64,
}

impl Tally {
    fn add(&mut self, all: u64, lost: u64) {
        if self.all > LOSS_MEMORY {
            (self.all, self.lost) = (self.all / 2, self.lost / 2);
        }
        (self.all, self.lost) = (self.all + all, self.lost + lost);
    }

    fn is_heavy(&self) -> bool {
        self.lost >= MIN_HEAVY_LOSS && self.lost * NOISE_SHARE > self.all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PACKET: u64 = 1200;
    const WINDOW: u64 = 128 << 10;

    /// A window that never grows, so that any change is a cut or its undoing.
    struct Path {
        controller: LossTolerant,
        now: Instant,
    }

    impl Path {
        fn new() -> Self {
            let (now, mut cubic) = (Instant::now(), CubicConfig::default());
            cubic.initial_window(WINDOW);
            Self { controller: LossTolerant::new(Arc::new(cubic).build(now, 1200), now), now }
        }

        /// Each round sends 100 packets, of which every `one_in`th is lost. Gives the window.
        fn rounds(&mut self, count: u32, round_trip_ms: u64, one_in: Option<u64>) -> u64 {
            for _ in 0..count {
                let sent = self.now + Duration::from_micros(1);
                self.now = sent + Duration::from_millis(round_trip_ms);
                for packet in 1..=100 {
                    if one_in.is_some_and(|one_in| packet % one_in == 0) {
                        self.controller.on_congestion_event(self.now, sent, false, PACKET);
                    } else {
                        self.controller.observe(self.now, sent, PACKET);
                    }
                }
            }
            self.controller.window()
        }
    }

    #[test]
    fn light_loss_without_a_queue_leaves_the_window() {
        assert_eq!(Path::new().rounds(100, 150, Some(20)), WINDOW);
    }

    #[test]
    fn every_loss_behind_a_queue_that_drains_cuts_the_window() {
        let mut path = Path::new();
        let mut window = path.rounds(2, 50, None);
        // The queue never empties, as with a deep buffer that others share.
        for _ in 0..8 {
            path.rounds(2, 100, None);
            let after = path.rounds(1, 100, Some(100));
            assert!(after < window, "{after} after {window}");
            window = path.rounds(2, 70, None);
        }
    }

    #[test]
    fn heavy_loss_cuts_the_window_without_a_queue() {
        assert!(Path::new().rounds(10, 50, Some(5)) < WINDOW / 8);
    }

    #[test]
    fn heavy_loss_is_never_taken_for_a_longer_path() {
        let mut path = Path::new();
        path.rounds(2, 50, None);
        assert!(path.rounds(20, 100, Some(4)) < WINDOW / 8);
    }

    #[test]
    fn a_mark_or_an_outage_cuts_the_window() {
        for (is_outage, lost) in [(false, 0), (true, PACKET)] {
            let mut path = Path::new();
            path.rounds(2, 50, None);
            path.controller.on_congestion_event(path.now, path.now, is_outage, lost);
            assert!(path.controller.window() < WINDOW);
        }
    }

    #[test]
    fn cuts_are_taken_back_once_the_path_proves_longer() {
        let mut path = Path::new();
        path.rounds(2, 2, None);
        assert!(path.rounds(3, 150, Some(20)) < WINDOW);
        assert_eq!(path.rounds(20, 150, Some(20)), WINDOW);
    }
}
