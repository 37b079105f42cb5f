//! Heartbeat rounds. A majority's answer to a round proves that, when it began, no later
//! leader had been established.

use std::collections::VecDeque;
use std::time::Duration;

pub struct Rounds {
    latest: u64,
    latest_began: Duration,
    /// When each unconfirmed round began, oldest first.
    unconfirmed: VecDeque<Duration>,
    /// When the last confirmed round began.
    confirmed_began: Duration,
    is_next_wanted: bool,
    is_next_urgent: bool,
}

impl Rounds {
    pub fn new(now: Duration) -> Self {
        Self {
            latest: 0,
            latest_began: now,
            unconfirmed: VecDeque::new(),
            confirmed_began: now,
            is_next_wanted: true,
            is_next_urgent: false,
        }
    }

    /// The number of a round that has not yet begun, and soon will.
    pub fn want_next(&mut self) -> u64 {
        self.is_next_wanted = true;
        self.latest + 1
    }

    /// As [`want_next`](Self::want_next), but the round does not wait for those that are out.
    pub fn demand_next(&mut self) -> u64 {
        self.is_next_urgent = true;
        self.want_next()
    }

    pub fn latest(&self) -> u64 {
        self.latest
    }

    pub fn confirmed(&self) -> u64 {
        self.latest - self.unconfirmed.len() as u64
    }

    /// The last moment at which this server is known to have been the only leader.
    pub fn confirmed_began(&self) -> Duration {
        self.confirmed_began
    }

    /// Starts the count towards losing the majority afresh.
    pub fn restart(&mut self, now: Duration) {
        self.confirmed_began = now;
    }

    pub fn next_heartbeat(&self, interval: Duration) -> Duration {
        self.latest_began + interval
    }

    /// Begins a round if one is due. All who want one while another is out share the next.
    pub fn begin(&mut self, now: Duration, interval: Duration) -> Option<u64> {
        let is_due = now >= self.next_heartbeat(interval)
            || self.is_next_urgent
            || (self.is_next_wanted && self.unconfirmed.is_empty());
        is_due.then(|| {
            (self.latest_began, self.is_next_wanted, self.is_next_urgent) = (now, false, false);
            self.unconfirmed.push_back(now);
            self.latest += 1;
            self.latest
        })
    }

    pub fn confirm(&mut self, round: u64) {
        assert!(round <= self.latest, "round {round} has not begun");
        while self.confirmed() < round
            && let Some(began) = self.unconfirmed.pop_front()
        {
            self.confirmed_began = self.confirmed_began.max(began);
        }
    }
}
