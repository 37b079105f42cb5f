//! Collects latencies, and makes a row of the table from them.

use std::fmt;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use hdrhistogram::Histogram;
use serde::Serialize;

use super::{Case, Workload};

const MAX_LATENCY_NANOS: u64 = 3_600_000_000_000;

pub struct Recorder {
    start: Instant,
    /// `None` measures until the work is done.
    end: Option<Instant>,
    latest: Instant,
    nanos: Histogram<u64>,
    total_ops: u64,
}

impl Recorder {
    pub fn new(start: Instant, end: Option<Instant>) -> Self {
        let nanos = Histogram::new_with_max(MAX_LATENCY_NANOS, 3).expect("the bounds are valid");
        Self { start, end, latest: start, nanos, total_ops: 0 }
    }

    pub fn is_running(&self, now: Instant) -> bool {
        self.end.is_none_or(|end| now < end)
    }

    pub fn record(&mut self, began: Instant, ended: Instant) {
        self.total_ops += 1;
        self.latest = ended;
        if ended >= self.start && self.is_running(ended) {
            self.nanos.saturating_record((ended - began).as_nanos() as u64);
        }
    }

    pub fn into_row(self, case: Case, tree: Option<String>) -> Result<Row> {
        ensure!(!self.nanos.is_empty(), "nothing finished while measuring; raise --seconds");
        let seconds = (self.end.unwrap_or(self.latest) - self.start).as_secs_f64();
        let micros = |quantile| (self.nanos.value_at_quantile(quantile) / 100) as f64 / 10.0;
        Ok(Row {
            case,
            total_ops: self.total_ops,
            ops_per_s: (self.nanos.len() as f64 / seconds * 10.0).round() / 10.0,
            p50_us: micros(0.5),
            p99_us: micros(0.99),
            p999_us: micros(0.999),
            max_us: micros(1.0),
            tree,
        })
    }
}

#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    case: Case,
    /// The warm-up included.
    total_ops: u64,
    ops_per_s: f64,
    p50_us: f64,
    p99_us: f64,
    p999_us: f64,
    max_us: f64,
    /// The root of a filled tree that stays, for `--tree`.
    #[serde(skip_serializing_if = "Option::is_none")]
    tree: Option<String>,
}

impl Row {
    pub const HEADING: &str =
        "workload  sessions  depth       ops/s     p50 ms     p99 ms   p99.9 ms     max ms";
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Case { workload, sessions, depth } = self.case;
        write!(f, "{workload:<8} {sessions:>9} {depth:>6} {:>11.0}", self.ops_per_s)?;
        let latencies = [self.p50_us, self.p99_us, self.p999_us, self.max_us];
        latencies.iter().try_for_each(|micros| write!(f, " {:>10.3}", micros / 1000.0))?;
        self.tree.iter().try_for_each(|tree| write!(f, "\nThe tree is at {tree}"))
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
