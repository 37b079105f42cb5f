//! All that a server stores, as the replica sees it: each change is made in memory at once, and
//! queued for the disk in the same order.

use std::sync::Arc;

use bytes::Bytes;

use super::disk_queue::{DiskQueue, JobNumber};
use super::history::History;
use super::message::Rank;
use crate::Zxid;
use crate::server::ServerConfig;
use crate::server::state::State;
use crate::server::state::entry::{ClusterId, Entry};
use crate::server::state::snapshot::{CHUNK_BYTES, Encoder};
use crate::server::storage::meta::Meta;
use crate::server::storage::{Job, Recovered};

pub struct Store {
    pub state: State,
    pub history: History,
    /// As it will be once the disk has caught up.
    pub meta: Meta,
    pub disk: DiskQueue,
    /// Only a snapshot can give this server a log again.
    pub is_damaged: bool,
    config: Arc<ServerConfig>,
    rng: fastrand::Rng,
    bytes_since_snapshot: u64,
    /// Between 50 and 100, so that the servers do not all take snapshots at once.
    snapshot_percent: u64,
    is_snapshotting: bool,
}

impl Store {
    pub fn new(config: Arc<ServerConfig>, recovered: Recovered, mut rng: fastrand::Rng) -> Self {
        let Recovered { meta, state, history, replayed_bytes, is_damaged, .. } = recovered;
        Self {
            disk: DiskQueue::new(history.last()),
            snapshot_percent: rng.u64(50..=100),
            bytes_since_snapshot: replayed_bytes,
            is_snapshotting: false,
            state,
            history,
            meta,
            is_damaged,
            config,
            rng,
        }
    }

    /// Rule: the epoch outranks the length of the log. A longer log of an earlier epoch ends in
    /// entries that were never committed.
    pub fn rank(&self) -> Rank {
        Rank { current_epoch: self.meta.current_epoch, last: self.history.last() }
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.meta.cluster.or(self.state.cluster)
    }

    pub fn is_foreign(&self, cluster: Option<ClusterId>) -> bool {
        cluster.zip(self.cluster()).is_some_and(|(theirs, ours)| theirs != ours)
    }

    /// Whether these files show that the ensemble has committed something.
    pub fn knows_commit(&self) -> bool {
        self.cluster().is_some() || self.meta.is_repairing
    }

    pub fn save_meta(&mut self) -> JobNumber {
        self.disk.submit(Job::SaveMeta(self.meta.clone()))
    }

    /// Adds an entry to the log, unless it fails to follow the last.
    #[must_use]
    pub fn append(&mut self, entry: Entry, encoded: Bytes) -> bool {
        assert!(!self.is_damaged, "a damaged server takes a snapshot before any entry");
        let (zxid, size) = (entry.zxid, encoded.len() as u64);
        let follows = self.history.push(entry, encoded.clone());
        if follows {
            self.disk.append(zxid, encoded);
            self.bytes_since_snapshot += size;
        }
        follows
    }

    /// Drops the entries after `last`.
    pub fn truncate(&mut self, last: Zxid) {
        assert!(last >= self.state.zxid, "committed entries, up to {}, stay", self.state.zxid);
        self.history.truncate(last);
        self.disk.submit(Job::Truncate(last));
    }

    /// Replaces everything by a snapshot whose chunks have gone to the disk.
    pub fn install(&mut self, state: State) {
        assert!(state.zxid >= self.state.zxid, "a snapshot never takes the state back");
        self.meta.lineage += 1;
        self.meta.cluster = state.cluster;
        self.disk.submit(Job::Install { zxid: state.zxid, meta: self.meta.clone() });
        (self.history, self.state) = (History::after(state.zxid), state);
        (self.is_damaged, self.bytes_since_snapshot) = (false, 0);
    }

    /// Notes in the meta file what must outlast the log, and starts a snapshot if one is due.
    pub fn after_commit(&mut self) {
        if self.meta.cluster.is_none() && self.state.cluster.is_some() {
            self.meta.cluster = self.state.cluster;
            self.save_meta();
        }
        let spacing = self.config.storage.snapshot_bytes.max(self.state.tree.footprint() / 2);
        if !self.is_snapshotting
            && self.bytes_since_snapshot >= spacing / 100 * self.snapshot_percent
        {
            (self.is_snapshotting, self.bytes_since_snapshot) = (true, 0);
            self.snapshot_percent = self.rng.u64(50..=100);
            self.disk.submit(Job::Snapshot(Box::new(self.freeze())));
        }
    }

    pub fn freeze(&self) -> Encoder {
        self.state.freeze(CHUNK_BYTES.min(self.config.storage.segment_bytes as usize / 4))
    }

    pub fn snapshot_ended(&mut self) {
        self.is_snapshotting = false;
        if !self.is_damaged {
            self.disk.submit(Job::Purge);
        }
    }
}
