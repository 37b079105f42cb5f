//! Times this server's requests by the replica's clock, and logs the slow ones.

use super::connection::Connection;
use crate::server::metrics::ClientMetrics;

const SECOND: u64 = 1_000_000;
const SLOW: u64 = SECOND / 4;
const RATE_WINDOW: u64 = 5 * SECOND;

/// All its times are in microseconds.
#[derive(Default)]
pub struct Meter {
    pub now: u64,
    pub metrics: ClientMetrics,
    stopped_serving_at: Option<u64>,
    may_log_at: u64,
    /// The count of slow requests as of the last one logged.
    logged: u64,
}

impl Meter {
    #[inline]
    pub fn time_read<'a>(
        &mut self,
        since: u64,
        connection: &Connection,
        path: impl FnOnce() -> &'a str,
    ) {
        let took = self.now.saturating_sub(since);
        self.metrics.reads.record(took, 1);
        if took >= SLOW {
            self.note_slow("read", took, connection, path());
        }
    }

    #[inline]
    pub fn time_write<'a>(
        &mut self,
        since: u64,
        connection: &Connection,
        path: impl FnOnce() -> &'a str,
    ) {
        let took = self.now.saturating_sub(since);
        self.metrics.writes.record(took, 1);
        if took >= SLOW {
            self.note_slow("write", took, connection, path());
        }
    }

    pub fn note_stop(&mut self) {
        self.stopped_serving_at.get_or_insert(self.now);
    }

    pub fn note_start(&mut self) {
        if let Some(since) = self.stopped_serving_at.take() {
            self.metrics.elections.record(self.now.saturating_sub(since), 1);
        }
    }

    #[cold]
    fn note_slow(&mut self, kind: &str, took: u64, connection: &Connection, path: &str) {
        self.metrics.slow_requests += 1;
        if self.now < self.may_log_at {
            return;
        }
        let (record, count) = (&connection.record, self.metrics.slow_requests);
        tracing::warn!(
            kind,
            millis = took / 1000,
            session = %connection.session().unwrap_or_default(),
            client = record.process.as_ref().map(tracing::field::display),
            address = %record.address(&connection.credentials),
            path = (!path.is_empty()).then(|| &path[..path.floor_char_boundary(256)]),
            not_logged = count - self.logged - 1,
            "a request was slow"
        );
        (self.may_log_at, self.logged) = (self.now + SECOND, count);
    }
}

/// Counts one connection's requests, and those of the last two windows apart.
pub struct Rate {
    pub total: u64,
    /// When each window began, and the total then.
    marks: [(u64, u64); 2],
}

impl Rate {
    pub fn new(now: u64) -> Self {
        Self { total: 0, marks: [(now, 0); 2] }
    }

    /// Call this before adding to the total.
    #[inline]
    pub fn advance(&mut self, now: u64) {
        self.marks = self.marks_at(now);
    }

    pub fn per_second(&self, now: u64) -> u64 {
        let [(since, total), _] = self.marks_at(now);
        let (count, time) = (self.total - total, now.saturating_sub(since).max(SECOND));
        (count.saturating_mul(SECOND) + time / 2) / time
    }

    #[inline]
    fn marks_at(&self, now: u64) -> [(u64, u64); 2] {
        let [_, last @ (began, _)] = self.marks;
        match now.saturating_sub(began) {
            ..RATE_WINDOW => self.marks,
            age if age < 2 * RATE_WINDOW => [last, (began + RATE_WINDOW, self.total)],
            _ => [(now - RATE_WINDOW, self.total), (now, self.total)],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_follows_the_last_seconds_and_falls_to_zero() {
        let mut rate = Rate::new(0);
        for (seconds, each) in [(0..30, 1000), (30..42, 10)] {
            let end = seconds.end * SECOND;
            for second in seconds {
                rate.advance(second * SECOND);
                rate.total += each;
            }
            assert_eq!(rate.per_second(end), each);
        }
        assert_eq!(rate.per_second(52 * SECOND), 0);
    }
}
