//! What stays the same throughout one run.

use std::time::Duration;

use fastrand::Rng;
use zabra_core::server::{MemberConfig, ServerConfig};
use zabra_core::{ServerId, Version};

use crate::time::{MILLISECOND, Micros, SECOND, span};

/// An ensemble, its clients, and how fast things are.
#[derive(Clone, Debug)]
pub struct Shape {
    /// Fixes every random choice.
    pub seed: u64,
    /// Servers are numbered from zero, voters first.
    pub voters: usize,
    /// Servers that never count.
    pub observers: usize,
    /// Further ids, for members that may be added.
    pub spares: usize,
    /// How many of the servers begin on the first release.
    pub old_servers: usize,
    /// Each has one session at a time.
    pub clients: usize,
    /// How many of them, the last ones, have ZooKeeper's guarantees and send nothing twice.
    pub zookeeper_clients: usize,
    /// The longest that a message takes when nothing is wrong.
    pub latency: Micros,
    /// The longest that a batch of disk work takes when nothing is wrong.
    pub disk_latency: Micros,
    /// The longest rest between a client's bursts of requests.
    pub rest: Micros,
    /// The timeout that clients ask for.
    pub session_timeout: Micros,
    /// The servers' setting.
    pub failure_timeout: Micros,
    /// The servers' setting.
    pub segment_bytes: u64,
    /// The servers' setting.
    pub snapshot_bytes: u64,
    /// The servers' setting.
    pub history_bytes: usize,
    /// The servers' setting.
    pub first_counter: u32,
    /// Whether the log has a directory of its own.
    pub has_log_dir: bool,
    /// Whether every write with a value is as large as a request can be.
    pub has_huge_writes: bool,
}

impl Shape {
    /// How long a disk or a learner may stall.
    pub const STALL_TIMEOUT: Micros = 1200 * MILLISECOND;

    /// A quick network and quick disks, for scripts.
    pub fn plain(seed: u64, voters: usize, observers: usize) -> Self {
        Self {
            seed,
            voters,
            observers,
            spares: 0,
            old_servers: 0,
            clients: 2,
            zookeeper_clients: 0,
            latency: 2 * MILLISECOND,
            disk_latency: 4 * MILLISECOND,
            rest: 100 * MILLISECOND,
            session_timeout: 3 * SECOND,
            failure_timeout: 400 * MILLISECOND,
            segment_bytes: 1 << 10,
            snapshot_bytes: 2 << 10,
            history_bytes: 1 << 20,
            first_counter: 1,
            has_log_dir: seed.is_multiple_of(2),
            has_huge_writes: false,
        }
    }

    /// Sizes are small, so that paths which are rare in production are common.
    pub fn random(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(!seed);
        let voters = [1, 3, 3, 3, 3, 3, 5, 5][rng.usize(..8)];
        let observers = [0, 0, 0, 1, 1, 2][rng.usize(..6)];
        Self {
            spares: rng.usize(..=2),
            old_servers: if rng.u8(..4) == 0 { rng.usize(1..=voters + observers) } else { 0 },
            clients: rng.usize(2..=3),
            zookeeper_clients: rng.usize(..=1),
            latency: span(rng, 200, 30 * MILLISECOND),
            disk_latency: span(rng, 500, 60 * MILLISECOND),
            rest: span(rng, 100 * MILLISECOND, 500 * MILLISECOND),
            session_timeout: rng.u64(700 * MILLISECOND..2500 * MILLISECOND),
            failure_timeout: rng.u64(300..=500) * MILLISECOND,
            segment_bytes: 256 << rng.u32(..5),
            snapshot_bytes: 512 << rng.u32(..5),
            history_bytes: [0, 1 << 10, 4 << 10, 1 << 20][rng.usize(..4)],
            first_counter: if rng.u8(..8) == 0 { u32::MAX - rng.u32(30..80) } else { 1 },
            ..Self::plain(seed, voters, observers)
        }
    }

    /// The founders: voters and observers.
    pub fn servers(&self) -> usize {
        self.voters + self.observers
    }

    pub(crate) fn config(&self, server: usize) -> ServerConfig {
        let member = |index| MemberConfig {
            id: ServerId(index as u64),
            peer_address: peer_address(ServerId(index as u64)),
            client_address: None,
            is_voter: index < self.voters,
        };
        let members = (0..self.servers()).map(member).collect();
        let mut config = ServerConfig::new(ServerId(server as u64), members, "data".into());
        if server < self.old_servers {
            config.supports = Version::FIRST;
        }
        config.timing.reap_interval = Duration::from_millis(400);
        config.deletes_per_entry = 1 + self.seed as usize % 3;
        config.first_counter = self.first_counter;
        config.timing.heartbeat = Duration::from_millis(100);
        config.timing.failure_timeout = Duration::from_micros(self.failure_timeout);
        config.timing.sync_timeout = Duration::from_micros(Self::STALL_TIMEOUT);
        config.timing.disk_timeout = Duration::from_micros(Self::STALL_TIMEOUT);
        config.timing.min_session_timeout = Duration::from_millis(100);
        config.storage.segment_bytes = self.segment_bytes;
        config.storage.snapshot_bytes = self.snapshot_bytes;
        config.storage.history_bytes = self.history_bytes;
        assert!(
            server >= self.servers() || config.validate().is_ok(),
            "a shape's settings are valid"
        );
        config
    }
}

/// The address of a server.
pub fn peer_address(id: ServerId) -> String {
    format!("server-{id}:2888")
}
