//! What a server says of itself under ZooKeeper's names, for the words and for the AdminServer.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};
use zabra_core::{Role, Status};

use super::Port;
use super::table::{ConnectionStats, Traffic};

/// Clients choose features by the number in front. Some parsers also insist on a date.
pub(super) const VERSION: &str =
    concat!("3.8.0-zabra-", env!("CARGO_PKG_VERSION"), ", built on 01/01/1970 00:00 GMT");

pub(super) const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests";

/// The most watches, sessions or nodes that an answer lists.
pub(super) const MAX_LISTED: usize = 100_000;

/// Names and values, in ZooKeeper's order.
pub(super) type Facts = Vec<(&'static str, Value)>;

macro_rules! facts {
    ($($name:literal: $value:expr),* $(,)?) => { vec![$(($name, serde_json::json!($value))),*] };
}
pub(super) use facts;

pub(super) fn environment() -> Facts {
    facts! {
        "zookeeper.version": VERSION,
        "zabra.version": env!("CARGO_PKG_VERSION"),
        "os.name": std::env::consts::OS,
        "os.arch": std::env::consts::ARCH,
    }
}

pub(super) fn grouped<K: Ord, V: Ord>(
    pairs: impl Iterator<Item = (K, V)>,
) -> BTreeMap<K, BTreeSet<V>> {
    let mut groups: BTreeMap<K, BTreeSet<V>> = BTreeMap::new();
    for (heading, item) in pairs {
        groups.entry(heading).or_default().insert(item);
    }
    groups
}

/// A serving server and its port at one moment.
pub(super) struct Report<'a> {
    pub port: &'a Port,
    pub status: Status,
    pub connections: Vec<ConnectionStats>,
    pub traffic: Traffic,
}

impl<'a> Report<'a> {
    /// `None` while the server serves nobody.
    pub async fn new(port: &'a Port) -> Option<Self> {
        let status = port.server.status().await.filter(|status| {
            status.is_serving || port.config.allows_read_only && status.zxid.0 > 0
        })?;
        let (connections, traffic) = port.table.survey();
        Some(Self { port, status, connections, traffic })
    }

    pub fn is_read_only(&self) -> bool {
        !self.status.is_serving
    }

    /// As `mntr` and the AdminServer name the stage of the protocol.
    pub fn stage(&self) -> &'static str {
        if self.is_read_only() { "election" } else { "broadcast" }
    }

    pub fn mode(&self) -> &'static str {
        match self.status.role {
            _ if self.is_read_only() => "read-only",
            Role::Leading if self.status.members.len() == 1 => "standalone",
            Role::Leading => "leader",
            Role::Observing => "observer",
            _ => "follower",
        }
    }

    pub fn outstanding(&self) -> u64 {
        self.connections.iter().map(|stats| stats.outstanding).sum()
    }

    /// The bytes of the snapshots, and of the log.
    pub async fn sizes(&self) -> (u64, u64) {
        let server = &self.port.server_config;
        let (data, log) = (server.data_dir.clone(), server.log_dir.clone());
        let sizes = move || (size_of_files(&data, "snapshot-"), size_of_files(&log, "log-"));
        tokio::task::spawn_blocking(sizes).await.unwrap_or_default()
    }

    /// Without the `zk_` that `mntr` puts in front.
    pub fn metrics(&self) -> Facts {
        let (status, latency) = (&self.status, &self.traffic.latency);
        let mut metrics = facts! {
            "version": VERSION,
            "server_state": self.mode(),
            "avg_latency": (latency.average_millis() * 1e4).round() / 1e4,
            "max_latency": latency.max.as_millis(),
            "min_latency": latency.min.as_millis(),
            "packets_received": self.traffic.received,
            "packets_sent": self.traffic.sent,
            "num_alive_connections": self.connections.len(),
            "outstanding_requests": self.outstanding(),
            "znode_count": status.nodes,
            "watch_count": status.watches,
            "ephemerals_count": status.ephemerals,
            "approximate_data_size": status.data_bytes,
            "global_sessions": status.sessions,
            "local_sessions": 0,
            "stale_sessions_expired": status.expired_sessions,
            "looking_count": status.elections,
            "quorum_size": status.members.iter().filter(|member| member.is_voter).count(),
            "uptime": self.port.started.elapsed().as_millis(),
        };
        metrics.extend(descriptors().unwrap_or_default());
        if self.mode() != "standalone" {
            metrics.push(("peer_state", json!(format!("{} - {}", status.role, self.stage()))));
        }
        if self.mode() == "leader" {
            let others = status.members.iter().filter(|member| member.id != status.id);
            let (followers, observers): (Vec<_>, Vec<_>) =
                others.filter(|member| member.acknowledged.is_some()).partition(|m| m.is_voter);
            metrics.extend(facts! {
                "learners": followers.len() + observers.len(),
                "followers": followers.len() + observers.len(),
                "synced_followers": followers.len(),
                "synced_observers": observers.len(),
                "synced_non_voting_followers": 0,
                // A sync waits on the server that it was sent to, and never on the leader.
                "pending_syncs": 0,
            });
        }
        metrics
    }

    /// Each under its names in `cons` and in the AdminServer. Empty before it has a session.
    pub fn session_details(
        &self,
        stats: &ConnectionStats,
    ) -> Vec<(&'static str, &'static str, Value)> {
        let Some((session, timeout_ms)) = stats.session else { return Vec::new() };
        let latency = &stats.traffic.latency;
        let established = stats.established.duration_since(UNIX_EPOCH).unwrap_or_default();
        let responded = stats.last_response - self.port.started;
        vec![
            ("sid", "session_id", json!(session.0)),
            ("lop", "last_operation", json!(stats.last_opcode.abbreviation())),
            ("est", "established", json!(established.as_millis())),
            ("to", "session_timeout", json!(timeout_ms)),
            ("lcxid", "last_cxid", json!(stats.last_xid.cast_unsigned())),
            ("lzxid", "last_zxid", json!(stats.last_zxid.0)),
            ("lresp", "last_response_time", json!(responded.as_millis())),
            ("llat", "last_latency", json!(latency.last.as_millis())),
            ("minlat", "min_latency", json!(latency.min.as_millis())),
            ("avglat", "avg_latency", json!(latency.average_millis().round() as u64)),
            ("maxlat", "max_latency", json!(latency.max.as_millis())),
        ]
    }
}

fn size_of_files(directory: &Path, prefix: &str) -> u64 {
    let files = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let files = files.filter(|file| file.file_name().to_string_lossy().starts_with(prefix));
    files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

/// Only Linux tells.
fn descriptors() -> Option<Facts> {
    let open = std::fs::read_dir("/proc/self/fd").ok()?.count();
    let limits = std::fs::read_to_string("/proc/self/limits").ok()?;
    let most: u64 =
        limits.split_once("Max open files")?.1.split_whitespace().next()?.parse().ok()?;
    Some(facts! { "open_file_descriptor_count": open, "max_file_descriptor_count": most })
}
