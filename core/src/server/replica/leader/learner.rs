//! One follower or observer as its leader sees it: a cursor into the history, and a window.
//!
//! Catching up and broadcast are the same stream, so nothing can fall between them, and a slow
//! learner holds back only its own cursor.

use std::collections::VecDeque;
use std::time::Duration;

use super::patience::Patience;
use crate::server::config::Timing;
use crate::server::replica::history::Position;
use crate::server::replica::local::Local;
use crate::server::replica::message::{Join, Message, Proposal, ToLearner};
use crate::server::state::snapshot::Encoder;
use crate::{ServerId, SessionId, Zxid};

/// The most bytes of entries sent and not yet acknowledged.
const WINDOW_BYTES: usize = 8 << 20;
const FRAME_BYTES: usize = 256 << 10;
const CHUNKS_IN_FLIGHT: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// It waits for the epoch. If it may have lost its data, it also waits for the others to
    /// confirm this round: a deposed leader must not regain a majority through it.
    Joined {
        needs_round: u64,
    },
    Invited,
    Promised,
    /// It is being sent the history from `start` to `end`.
    Syncing {
        start: Position,
        end: Position,
    },
    /// It is making that history and the epoch durable.
    Settling,
    /// It counts, if it is a voter. It serves once it has been told of `serves_at`.
    Synced {
        serves_at: Zxid,
    },
    Serving,
}

/// A request for a quorum round.
pub struct Confirmation {
    pub id: u64,
    pub round: u64,
    /// The commit point when the request arrived.
    pub zxid: Zxid,
    pub closing: Vec<SessionId>,
}

pub struct Learner {
    pub id: ServerId,
    pub attempt: u64,
    pub join: Join,
    /// The entry that made it a member.
    pub joined: Zxid,
    pub stage: Stage,
    pub last_heard: Duration,
    pub patience: Patience,
    pub answered_round: u64,
    /// The first round begun after its promise came.
    pub promised_round: u64,
    pub confirmations: VecDeque<Confirmation>,
    acknowledged: Zxid,
    snapshot: Option<Encoder>,
    chunks_in_flight: usize,
    /// The next entry to send, and the zxid before it.
    cursor: Position,
    sent: Zxid,
    told_committed: Zxid,
    /// The last zxid and size of each unacknowledged frame.
    window: VecDeque<(Zxid, usize)>,
    window_bytes: usize,
}

impl Learner {
    pub fn new(
        id: ServerId,
        attempt: u64,
        join: Join,
        joined: Zxid,
        needs_round: u64,
        now: Duration,
    ) -> Self {
        Self {
            id,
            attempt,
            join,
            joined,
            stage: Stage::Joined { needs_round },
            last_heard: now,
            patience: Patience::default(),
            answered_round: 0,
            promised_round: 0,
            confirmations: VecDeque::new(),
            acknowledged: Zxid(0),
            snapshot: None,
            chunks_in_flight: 0,
            cursor: 0,
            sent: Zxid(0),
            told_committed: Zxid(0),
            window: VecDeque::new(),
            window_bytes: 0,
        }
    }

    pub fn send(&self, local: &mut Local, message: ToLearner) {
        local.send(self.id, Message::Down { attempt: self.attempt, message });
    }

    pub fn send_heartbeat(&mut self, local: &mut Local, round: u64) {
        let timing = &local.config.timing;
        let patience =
            Some(self.patience.timeout(timing)).filter(|it| *it > timing.failure_timeout);
        self.patience.note_heartbeat(round, local.now);
        let patience_ms = patience.unwrap_or_default().as_millis() as u32;
        self.send(local, ToLearner::Heartbeat { round, patience_ms });
    }

    pub fn is_alive(&self, now: Duration, timing: &Timing) -> bool {
        now < self.last_heard + self.patience.timeout(timing)
    }

    pub fn is_synced(&self) -> bool {
        self.stage > Stage::Settling
    }

    pub fn acknowledged(&self) -> Zxid {
        self.acknowledged
    }

    pub fn sent(&self) -> Zxid {
        self.sent
    }

    pub fn told_committed(&self) -> Zxid {
        self.told_committed
    }

    /// `None` once it serves.
    pub fn catch_up_percent(&self) -> Option<u32> {
        Some(match (self.stage, &self.snapshot) {
            (Stage::Serving, _) => return None,
            (_, Some(snapshot)) => snapshot.percent_done(),
            (Stage::Syncing { start, end }, _) => {
                ((self.cursor - start) * 100 / (end - start).max(1)) as u32
            }
            (stage, _) if stage <= Stage::Promised => 0,
            _ => 100,
        })
    }

    /// The first entry that it still needs.
    pub fn cursor(&self) -> Option<Position> {
        (self.stage > Stage::Promised).then_some(self.cursor)
    }

    /// Nobody can vouch for more than it was sent.
    pub fn acknowledge(&mut self, zxid: Zxid) {
        self.acknowledged = zxid.min(self.sent);
        while let Some((_, bytes)) = self.window.pop_front_if(|(last, _)| *last <= zxid) {
            self.window_bytes -= bytes;
        }
    }

    pub fn chunk_saved(&mut self) {
        self.chunks_in_flight = self.chunks_in_flight.saturating_sub(1);
    }

    /// Chooses DIFF, TRUNC or SNAP, and subscribes the learner in the same step.
    pub fn begin_sync(&mut self, local: &mut Local) {
        assert!(self.stage == Stage::Promised, "no history is sent before the promise");
        if let Some(shared) = local.store.history.last_shared(&self.join.epoch_ends) {
            self.send(local, ToLearner::KeepUpTo(shared));
            self.sent = shared;
        } else {
            tracing::info!(server = %self.id, zxid = %local.store.state.zxid, "sending a snapshot");
            self.snapshot = Some(local.store.freeze());
            self.sent = local.store.state.zxid;
        }
        self.cursor = local.store.history.position_after(self.sent);
        self.stage = Stage::Syncing { start: self.cursor, end: local.store.history.end() };
    }

    /// Sends whatever is due and fits the window.
    pub fn send_due(&mut self, local: &mut Local, confirmed_round: u64) {
        if self.stage <= Stage::Promised || !self.send_snapshot(local) {
            return;
        }
        self.send_entries(local);
        if matches!(self.stage, Stage::Syncing { end, .. } if self.cursor >= end) {
            self.send(local, ToLearner::NewLeader);
            self.stage = Stage::Settling;
        }
        let zxid = local.store.state.zxid.min(self.sent);
        if zxid > self.told_committed {
            self.told_committed = zxid;
            let digest = (zxid == local.store.state.zxid).then(|| local.store.state.digest());
            self.send(local, ToLearner::Commit { zxid, digest });
        }
        if matches!(self.stage, Stage::Synced { serves_at } if serves_at <= self.told_committed) {
            let super_digest = local.clients.guarding_superuser();
            self.send(local, ToLearner::Serve { super_digest });
            self.stage = Stage::Serving;
        }
        let is_ready =
            |wanted: &mut Confirmation| wanted.round <= confirmed_round && wanted.zxid <= zxid;
        while let Some(Confirmation { id, closing, .. }) = self.confirmations.pop_front_if(is_ready)
        {
            self.send(local, ToLearner::Confirmed { id, closing });
        }
    }

    /// Returns whether entries may follow.
    fn send_snapshot(&mut self, local: &mut Local) -> bool {
        while self.chunks_in_flight < CHUNKS_IN_FLIGHT
            && let Some(snapshot) = &mut self.snapshot
        {
            match snapshot.next() {
                Some(chunk) => {
                    self.chunks_in_flight += 1;
                    self.send(local, ToLearner::Chunk(chunk));
                }
                None => self.snapshot = None,
            }
        }
        self.snapshot.is_none()
    }

    fn send_entries(&mut self, local: &mut Local) {
        while self.cursor < local.store.history.end() && self.window_bytes < WINDOW_BYTES {
            let (mut pieces, mut bytes) = (Vec::<&[u8]>::new(), 0);
            for (zxid, encoded) in local.store.history.from(self.cursor) {
                pieces.push(encoded);
                (self.cursor, self.sent, bytes) = (self.cursor + 1, *zxid, bytes + encoded.len());
                if bytes >= FRAME_BYTES {
                    break;
                }
            }
            let frame = pieces.concat();
            self.window.push_back((self.sent, frame.len()));
            self.window_bytes += frame.len();
            self.send(local, ToLearner::Propose(Proposal::new(frame)));
        }
    }
}
