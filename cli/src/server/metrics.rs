//! A server's measurements, under the names that Prometheus sees.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::{Registry, Unit};
use zabra_core::server::metrics::{Histogram, Metrics};
use zabra_core::{Member, Role, Status};

type Gauges<Labels> = Family<Labels, Gauge<f64, AtomicU64>>;

pub fn registry(metrics: &Metrics) -> Registry {
    let mut registry = Registry::with_prefix("zabra");
    register_status(&mut registry, &metrics.status);
    register_times(&mut registry, metrics);
    register_refusals(&mut registry, metrics);
    register_members(&mut registry, metrics);
    register_room(&mut registry, metrics);
    registry
}

fn register_status(registry: &mut Registry, status: &Status) {
    let count =
        |is_counted: fn(&&Member) -> bool| status.members.iter().filter(is_counted).count() as u64;
    for (name, help, value) in [
        ("serving", "Whether this server takes clients", status.is_serving.into()),
        ("leading", "Whether this server leads", (status.role == Role::Leading).into()),
        ("leader_id", "The leader's id, or 0", status.leader.unwrap_or_default().0),
        ("epoch", "The term of the last leader", status.epoch.0.into()),
        ("zxid_counter", "Writes applied in the last epoch", status.zxid.counter().into()),
        ("nodes", "Nodes in the tree", status.nodes),
        ("ephemeral_nodes", "Ephemeral nodes in the tree", status.ephemerals),
        ("data_bytes", "Bytes of paths and values in the tree", status.data_bytes),
        ("used_bytes", "What counts toward `max_data_bytes`", status.used_bytes),
        ("max_data_bytes", "This server's setting", status.max_data_bytes),
        ("sessions", "Sessions in the ensemble", status.sessions),
        ("connections", "Clients connected to this server", status.connections),
        ("watches", "Watches set on this server", status.watches),
        ("version", "The ensemble's version", status.version.0.into()),
        (
            "upgrade_unfinished",
            "Whether `upgrade finish` has work to do",
            status.is_upgrade_unfinished().into(),
        ),
        ("members", "Servers of the ensemble", count(|_| true)),
        ("voters", "Members that count toward a majority", count(|it| it.is_voter)),
        ("members_changing", "Members with a change under way", count(|it| it.change.is_some())),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    for (name, help, value) in [
        ("reads", "Reads answered", status.reads),
        ("writes", "Writes answered", status.writes),
        ("elections", "Elections entered", status.elections),
        ("expired_sessions", "Sessions expired as leader", status.expired_sessions),
    ] {
        registry.register(name, help, ConstCounter::new(value));
    }
}

fn register_times(registry: &mut Registry, metrics: &Metrics) {
    let Metrics { clients, commits, fsyncs, turns, .. } = metrics;
    let by_kind = [("read", &clients.reads), ("write", &clients.writes)]
        .map(|(kind, times)| (vec![("kind", kind)], times.clone()));
    let help = "From taking a request to answering it";
    registry.register_with_unit("request_duration", help, Unit::Seconds, Times(by_kind.into()));
    for (name, help, times) in [
        ("commit_duration", "On the leader, from proposing an entry to its commit", commits),
        ("fsync_duration", "One write of the log, with its fsync", fsyncs),
        ("turn_duration", "One turn of the server's loop, which nothing interrupts", turns),
        ("election_duration", "From ceasing to serve to serving again", &clients.elections),
    ] {
        let times = Times(vec![(Vec::new(), times.clone())]);
        registry.register_with_unit(name, help, Unit::Seconds, times);
    }
    let slow = ConstCounter::new(clients.slow_requests);
    registry.register("slow_requests", "Requests that took 250 ms or more", slow);
}

fn register_refusals(registry: &mut Registry, Metrics { clients, .. }: &Metrics) {
    let by_cause = |counts: &mut dyn Iterator<Item = (&'static str, u64)>| {
        let family = Family::<[(&str, &str); 1], Counter>::default();
        counts
            .for_each(|(cause, count)| _ = family.get_or_create(&[("cause", cause)]).inc_by(count));
        family
    };
    registry.register("refusals", "Requests refused", by_cause(&mut clients.refusals()));
    let help = "Connections that this server ended or turned away";
    registry.register("disconnects", help, by_cause(&mut clients.disconnects()));
}

fn register_members(registry: &mut Registry, Metrics { status, lags, .. }: &Metrics) {
    let [ups, writes] = [(); 2].map(|()| Family::<[(&str, u64); 1], Gauge>::default());
    let ages = Gauges::default();
    for member in status.members.iter().filter(|_| status.role == Role::Leading) {
        let label = [("member", member.id.0)];
        let is_up = member.acknowledged.is_some();
        ups.get_or_create(&label).set(is_up.into());
        if let Some(lag) = member.acknowledged.and_then(|held| super::lag(status, held)) {
            writes.get_or_create(&label).set(lag.into());
        }
        if let Some(age) = lags.get(&member.id) {
            ages.get_or_create(&label).set(age.as_secs_f64());
        }
    }
    registry.register("member_up", "On the leader, whether each member is with it", ups);
    registry.register("member_lag", "On the leader, the writes that each member lacks", writes);
    let help = "On the leader, the age of the oldest write that each member lacks";
    registry.register("member_lag_seconds", help, ages);
}

fn register_room(registry: &mut Registry, metrics: &Metrics) {
    let fullness = metrics.status.fullness().unwrap_or_default();
    for (name, help, share) in [
        ("fullness_ratio", "The share of `max_data_bytes` that is used", fullness),
        (
            "reserve_used_ratio",
            "The share of a full tree's reserve that is used",
            metrics.reserve_used,
        ),
    ] {
        registry.register(name, help, ConstGauge::new(share));
    }
    let [used, limits] = [(); 2].map(|()| Gauges::default());
    for quota in &metrics.quotas {
        for (resource, allowance) in [("nodes", quota.nodes), ("bytes", quota.bytes)] {
            let labels = [("path", quota.path.clone()), ("resource", resource.to_owned())];
            used.get_or_create(&labels).set(allowance.used as f64);
            if let Some(limit) = allowance.limit() {
                limits.get_or_create(&labels).set(limit as f64);
            }
        }
    }
    registry.register("quota_used", "What each of the fullest quotas' subtrees holds", used);
    registry.register("quota_limit", "Its hard limit, or else its soft one", limits);
}

/// Histograms that are counted already, each with its labels.
#[derive(Debug)]
struct Times(Vec<(Vec<(&'static str, &'static str)>, Histogram)>);

impl EncodeMetric for Times {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        self.0.iter().try_for_each(|(labels, times)| {
            let in_seconds = |(bound, count): (Option<Duration>, u64)| {
                (bound.map_or(f64::INFINITY, |bound| bound.as_secs_f64()), count)
            };
            let buckets: Vec<_> = times.buckets().map(in_seconds).collect();
            let (sum, count) = (times.sum().as_secs_f64(), times.count());
            if labels.is_empty() {
                return encoder.encode_histogram::<NoLabelSet>(sum, count, &buckets, None);
            }
            encoder
                .encode_family(labels)?
                .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
        })
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}
