//! What a server counts and times. Recording takes no allocation, lock or clock of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::protocol::{Code, Farewell, Reply};
use crate::{Quota, ServerId, Status};

/// The upper ends of a histogram's buckets. One more takes the rest.
const BOUNDS_MICROS: [u64; 16] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000,
];

const REFUSALS: [(Code, &str); 21] = [
    (Code::NoNode, "no_node"),
    (Code::NoParent, "no_parent"),
    (Code::NodeExists, "node_exists"),
    (Code::NotEmpty, "not_empty"),
    (Code::ConditionFailed, "condition_failed"),
    (Code::EphemeralParent, "ephemeral_parent"),
    (Code::Denied, "denied"),
    (Code::BadAcl, "bad_acl"),
    (Code::BadPath, "bad_path"),
    (Code::BadCounter, "bad_counter"),
    (Code::BadTtl, "bad_ttl"),
    (Code::TooLarge, "too_large"),
    (Code::Full, "full"),
    (Code::TooManyWatches, "too_many_watches"),
    (Code::Overloaded, "overloaded"),
    (Code::BadRequest, "bad_request"),
    (Code::NeedsUpgrade, "needs_upgrade"),
    (Code::ChangeUnderWay, "change_under_way"),
    (Code::NoMajority, "no_majority"),
    (Code::QuotaExceeded, "quota_exceeded"),
    (Code::ReadOnly, "read_only"),
];

/// One server's measurements, since it started.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    pub status: Status,
    pub clients: ClientMetrics,
    /// From proposal to commit, for each entry of which this server was the leader.
    pub commits: Histogram,
    /// Each write of the log, with its fsync.
    pub fsyncs: Histogram,
    /// Each turn of the task that owns the replica.
    pub turns: Histogram,
    /// On a leader, the members that are linked to it, with the age of the oldest write each lacks.
    pub lags: BTreeMap<ServerId, Duration>,
    /// The share of the reserve that a full tree has used.
    pub reserve_used: f64,
    /// The fullest, first.
    pub quotas: Vec<Quota>,
}

#[derive(Clone, Debug, Default)]
pub struct ClientMetrics {
    /// From the turn that took a request to the turn that answered it.
    pub reads: Histogram,
    pub writes: Histogram,
    /// Each spell of not serving that followed one of serving.
    pub elections: Histogram,
    pub slow_requests: u64,
    refusals: [u64; REFUSALS.len()],
    disconnects: [u64; 6],
}

impl ClientMetrics {
    pub fn refusals(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        REFUSALS.into_iter().map(|(_, cause)| cause).zip(self.refusals)
    }

    pub fn disconnects(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let causes = ["no_quorum", "ended", "moved", "busy", "too_slow", "bad_frame"];
        causes.into_iter().zip(self.disconnects)
    }

    #[inline]
    pub(super) fn count_reply(&mut self, reply: &Reply) {
        if let Reply::Refused { code, .. } | Reply::Declined { code, .. } = reply
            && let Some(index) = REFUSALS.iter().position(|(known, _)| known == code)
        {
            self.refusals[index] += 1;
        }
    }

    pub(super) fn count_farewell(&mut self, farewell: &Farewell) {
        self.disconnects[match farewell {
            Farewell::NoQuorum => 0,
            Farewell::Expired => 1,
            Farewell::Moved => 2,
            Farewell::Busy => 3,
            Farewell::TooSlow => 4,
            Farewell::BadFrame(_) => 5,
        }] += 1;
    }
}

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    counts: [u64; BOUNDS_MICROS.len() + 1],
    sum_micros: u64,
}

impl Histogram {
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn sum(&self) -> Duration {
        Duration::from_micros(self.sum_micros)
    }

    /// Each bucket's upper end, and what fell between the last one's and that.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<Duration>, u64)> + use<> {
        let bounds = BOUNDS_MICROS.into_iter().map(|micros| Some(Duration::from_micros(micros)));
        bounds.chain([None]).zip(self.counts)
    }

    #[inline]
    pub(super) fn record(&mut self, micros: u64, times: u64) {
        let bucket = BOUNDS_MICROS.iter().take_while(|bound| micros > **bound).count();
        self.counts[bucket] += times;
        self.sum_micros = self.sum_micros.wrapping_add(micros.wrapping_mul(times));
    }
}

#[inline]
pub(super) fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}
