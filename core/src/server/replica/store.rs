//! All that a server stores, as the replica sees it: each change is made in memory at once, and
//! queued for the disk in the same order.

use std::sync::Arc;

use bytes::Bytes;

use super::disk_queue::{DiskQueue, JobNumber};
use super::history::History;
use super::message::{Rank, Standing};
use crate::server::ServerConfig;
use crate::server::state::State;
use crate::server::state::entry::{ClusterId, Entry, Txn};
use crate::server::state::members::Members;
use crate::server::state::snapshot::{CHUNK_BYTES, Encoder};
use crate::server::storage::meta::Meta;
use crate::server::storage::{Job, Recovered};
use crate::{Epoch, Version, Zxid};

pub struct Store {
    pub state: State,
    pub history: History,
    /// As it will be once the disk has caught up.
    pub meta: Meta,
    pub disk: DiskQueue,
    /// Only a snapshot can give this server a log again.
    pub is_damaged: bool,
    /// The members or the cluster have changed since someone last cleared this.
    pub has_news: bool,
    /// The version and the members at the end of the log.
    version: Version,
    members: Arc<Members>,
    listed_members: Arc<Members>,
    config: Arc<ServerConfig>,
    rng: fastrand::Rng,
    bytes_since_snapshot: u64,
    /// Between 50 and 100, so that the servers do not all take snapshots at once.
    snapshot_percent: u64,
    is_snapshotting: bool,
}

impl Store {
    pub fn new(config: Arc<ServerConfig>, recovered: Recovered, mut rng: fastrand::Rng) -> Self {
        let Recovered { mut meta, state, history, replayed_bytes, is_damaged, .. } = recovered;
        if meta.accepted_epoch > Epoch(0) {
            // It made its promise to an earlier release, whose members were all founders.
            meta.joined.get_or_insert_default();
        }
        let listed_members = Arc::new(config.listed_members());
        let mut store = Self {
            has_news: true,
            version: Version::FIRST,
            members: listed_members.clone(),
            listed_members,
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
        };
        store.derive_from_log();
        store.match_format();
        store
    }

    /// The version that the log ends in, committed or not.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The members in force. Rule: a list counts from when it is in the log, committed or not.
    pub fn members(&self) -> &Arc<Members> {
        &self.members
    }

    /// Rule: stored members outrank the settings, which only seed a new ensemble.
    pub fn committed_members(&self) -> &Arc<Members> {
        // After a restart, the meta file can know of a commit that the log does not show.
        let known = self.state.members.iter().chain(&self.meta.members);
        known.max_by_key(|members| members.zxid).unwrap_or(&self.listed_members)
    }

    pub fn listed_members(&self) -> &Members {
        &self.listed_members
    }

    pub fn has_uncommitted_members(&self) -> bool {
        self.members.zxid > self.state.zxid
    }

    pub fn standing(&self) -> Standing {
        Standing { joined: self.meta.joined, is_founder: self.meta.is_founder }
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
        let sets_members = matches!(entry.txn, Txn::Members { .. });
        if !self.history.push(entry, encoded.clone()) {
            return false;
        }
        if sets_members {
            self.derive_from_log();
            self.match_format();
        }
        self.disk.append(zxid, encoded);
        self.bytes_since_snapshot += size;
        true
    }

    /// Drops the entries after `last`.
    pub fn truncate(&mut self, last: Zxid) {
        assert!(last >= self.state.zxid, "committed entries, up to {}, stay", self.state.zxid);
        self.history.truncate(last);
        self.disk.submit(Job::Truncate(last));
        self.derive_from_log();
        self.match_format();
    }

    /// Replaces everything by a snapshot whose chunks have gone to the disk.
    pub fn install(&mut self, state: State) {
        assert!(state.zxid >= self.state.zxid, "a snapshot never takes the state back");
        self.meta.lineage += 1;
        (self.meta.cluster, self.meta.version) = (state.cluster, state.version);
        self.meta.members.clone_from(&state.members);
        self.disk.submit(Job::Install { zxid: state.zxid, meta: self.meta.clone() });
        (self.history, self.state) = (History::after(state.zxid), state);
        (self.is_damaged, self.bytes_since_snapshot) = (false, 0);
        self.derive_from_log();
    }

    /// Notes in the meta file what must outlast the log, and starts a snapshot if one is due.
    pub fn after_commit(&mut self) {
        let zxid_of = |members: &Option<Arc<Members>>| members.as_ref().map(|members| members.zxid);
        if self.meta.cluster.is_none() && self.state.cluster.is_some() {
            (self.meta.cluster, self.has_news) = (self.state.cluster, true);
            self.save_meta();
        }
        if zxid_of(&self.meta.members) < zxid_of(&self.state.members) {
            self.meta.members.clone_from(&self.state.members);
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

    /// Rule: the members are always those of the log as it is held, so a list that is truncated,
    /// or overtaken by a snapshot, counts no longer.
    fn derive_from_log(&mut self) {
        let uncommitted = self.history.unapplied().rev().find_map(|entry| match &entry.txn {
            Txn::Members { version, members } => Some((*version, members.clone())),
            _ => None,
        });
        (self.version, self.members) =
            uncommitted.unwrap_or_else(|| (self.state.version, self.committed_members().clone()));
        self.has_news = true;
    }

    /// Rule: the meta file shuts older releases out from just before the log has an entry that
    /// they cannot read, until just after it has none.
    fn match_format(&mut self) {
        if self.meta.version != self.version && !self.is_damaged {
            self.meta.version = self.version;
            self.save_meta();
        }
    }
}
