//! What a server keeps across roles, and the steps that all roles share.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::disk_queue::{DiskQueue, JobNumber};
use super::front::Front;
use super::history::History;
use super::message::{Ballot, Message, Rank, Stance};
use super::{Effect, Halt, Now};
use crate::server::ServerConfig;
use crate::server::state::entry::{ClusterId, Entry, Txn};
use crate::server::state::snapshot::{CHUNK_BYTES, Encoder};
use crate::server::state::{Applied, RULES, State, Touch};
use crate::server::storage::meta::Meta;
use crate::server::storage::{Job, Recovered};
use crate::{Epoch, ServerId, SessionId, Zxid};

pub struct Context {
    pub config: Arc<ServerConfig>,
    pub now: Duration,
    pub wall_ms: u64,
    pub rng: fastrand::Rng,
    pub state: State,
    pub history: History,
    /// As it will be once the disk has caught up.
    pub meta: Meta,
    pub disk: DiskQueue,
    pub front: Front,
    pub effects: Vec<Effect>,
    pub halt: Option<Halt>,
    /// Only a snapshot can give this server a log again.
    pub is_damaged: bool,
    /// A peer has said that the ensemble committed something.
    pub has_heard_of_commit: bool,
    /// The highest epoch that a server wishing to join had accepted.
    pub highest_epoch_seen: Epoch,
    pub election_round: u64,
    pub elections: u64,
    pub expired_sessions: u64,
    bytes_since_snapshot: u64,
    /// Between 50 and 100, so that the servers do not all take snapshots at once.
    snapshot_percent: u64,
    is_snapshotting: bool,
    touches: Vec<Touch>,
}

impl Context {
    pub fn new(config: Arc<ServerConfig>, recovered: Recovered, seed: u64, now: Now) -> Self {
        let Recovered { meta, state, history, replayed_bytes, is_damaged, .. } = recovered;
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut context = Self {
            front: Front::new(config.clone(), rng.fork()),
            snapshot_percent: rng.u64(50..=100),
            disk: DiskQueue::new(history.last()),
            config,
            now: now.elapsed,
            wall_ms: now.wall_ms,
            rng,
            state,
            history,
            meta,
            effects: Vec::new(),
            halt: None,
            is_damaged,
            has_heard_of_commit: false,
            highest_epoch_seen: Epoch(0),
            election_round: 0,
            elections: 0,
            expired_sessions: 0,
            bytes_since_snapshot: replayed_bytes,
            is_snapshotting: false,
            touches: Vec::new(),
        };
        context.check_rules();
        context
    }

    pub fn send(&mut self, to: ServerId, message: Message) {
        self.effects.push(Effect::Send { to, message });
    }

    pub fn broadcast(&mut self, ballot: &Ballot) {
        for peer in self.config.clone().peers() {
            self.send(peer.id, Message::Ballot(Box::new(ballot.clone())));
        }
    }

    pub fn ballot(&self, rank: Rank, stance: Stance) -> Ballot {
        Ballot { cluster: self.cluster(), knows_commit: self.knows_commit(), rank, stance }
    }

    pub fn rank(&self) -> Rank {
        Rank { current_epoch: self.meta.current_epoch, last: self.history.last() }
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.meta.cluster.or(self.state.cluster)
    }

    pub fn is_foreign(&self, cluster: Option<ClusterId>) -> bool {
        cluster.zip(self.cluster()).is_some_and(|(theirs, ours)| theirs != ours)
    }

    /// A server that may have lost what it acknowledged could help elect a leader that lacks it.
    /// A blank one therefore votes only while the ensemble itself seems new.
    pub fn may_vote(&self) -> bool {
        let was_wiped = self.meta.current_epoch == Epoch(0)
            && (self.knows_commit() || self.has_heard_of_commit);
        self.config.is_voter(self.config.id) && !self.meta.is_repairing && !was_wiped
    }

    pub fn save_meta(&mut self) -> JobNumber {
        self.disk.submit(Job::SaveMeta(self.meta.clone()))
    }

    /// Adds an entry to the log, unless it fails to follow the last.
    #[must_use]
    pub fn append(&mut self, entry: Entry, encoded: Bytes) -> bool {
        let (zxid, size) = (entry.zxid, encoded.len() as u64);
        let follows = self.history.push(entry, encoded.clone());
        if follows {
            self.disk.append(zxid, encoded);
            self.bytes_since_snapshot += size;
        }
        follows
    }

    /// Applies the log up to `committed`, telling `on_open` of each new session and its timeout.
    pub fn commit(&mut self, committed: Zxid, mut on_open: impl FnMut(SessionId, Duration)) {
        while self.halt.is_none()
            && let Some(entry) = self.history.take_unapplied(committed)
        {
            let is_new_session =
                matches!(&entry.txn, Txn::Attach(attach) if attach.resumes.is_none());
            self.front.before_apply(&self.state, &entry.txn);
            let applied = self.state.apply(entry, &mut self.touches);
            if let Applied::Attached { session: Some(id), .. } = applied
                && is_new_session
            {
                on_open(id, self.state.sessions[&id].timeout());
            }
            self.front.after_apply(&self.state, applied, &self.touches);
            self.check_rules();
        }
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

    /// Replaces everything by a snapshot whose chunks have gone to the disk.
    pub fn install(&mut self, state: State) {
        self.meta.lineage += 1;
        self.meta.cluster = state.cluster;
        self.disk.submit(Job::Install { zxid: state.zxid, meta: self.meta.clone() });
        (self.history, self.state) = (History::after(state.zxid), state);
        (self.is_damaged, self.bytes_since_snapshot) = (false, 0);
        self.check_rules();
    }

    fn knows_commit(&self) -> bool {
        self.cluster().is_some() || self.meta.is_repairing
    }

    fn check_rules(&mut self) {
        if self.state.rules > RULES {
            self.halt = Some(Halt::NewerRules(self.state.rules));
        }
    }
}
