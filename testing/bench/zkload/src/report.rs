//! Collects results and renders the JSON line.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use clap::ValueEnum;
use clap::builder::PossibleValue;
use hdrhistogram::Histogram;
use serde_json::{Value, json};

use crate::cli::Args;

pub struct Report {
    /// Only ops that complete in this window are measured.
    pub window: Range<Instant>,
    /// The root of the filled tree, if the workload has one.
    pub tree: Option<String>,
    latency_ns: Histogram<u64>,
    /// Successful ops, warm-up included.
    total_ops: u64,
    errors: BTreeMap<String, u64>,
    /// Expected trouble, which does not fail the run.
    disruptions: u64,
}

impl Report {
    pub fn new(window: Range<Instant>) -> Self {
        Self {
            window,
            tree: None,
            latency_ns: Histogram::new_with_max(3_600_000_000_000, 3).expect("valid bounds"),
            total_ops: 0,
            errors: BTreeMap::new(),
            disruptions: 0,
        }
    }

    /// A report whose window opens after the warm-up, counting from now.
    pub fn timed(args: &Args) -> Self {
        let start = Instant::now() + args.warmup;
        Self::new(start..start + args.seconds)
    }

    pub fn record(&mut self, began: Instant, ended: Instant) {
        self.total_ops += 1;
        if self.window.contains(&ended) {
            self.latency_ns.saturating_record((ended - began).as_nanos() as u64);
        }
    }

    pub fn error(&mut self, kind: impl ToString) {
        *self.errors.entry(kind.to_string()).or_default() += 1;
    }

    pub fn disruption(&mut self) {
        self.disruptions += 1;
    }

    pub fn failed(&self) -> bool {
        !self.errors.is_empty() || self.latency_ns.is_empty()
    }

    pub fn to_json(&self, args: &Args) -> Value {
        let seconds = (self.window.end - self.window.start).as_secs_f64();
        let micros = |quantile| (self.latency_ns.value_at_quantile(quantile) / 100) as f64 / 10.0;
        json!({
            "workload": args.workload.to_possible_value().as_ref().map(PossibleValue::get_name),
            "sessions": args.sessions,
            "depth": args.depth,
            "size": args.size,
            "tree": self.tree,
            "seconds": seconds,
            "ops": self.latency_ns.len(),
            "total_ops": self.total_ops,
            "ops_per_s": (self.latency_ns.len() as f64 / seconds * 10.0).round() / 10.0,
            "p50_us": micros(0.5),
            "p99_us": micros(0.99),
            "p999_us": micros(0.999),
            "max_us": micros(1.0),
            "errors": self.errors.values().sum::<u64>(),
            "error_kinds": self.errors,
            "disruptions": self.disruptions,
        })
    }
}
