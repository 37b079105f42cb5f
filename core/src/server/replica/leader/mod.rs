//! The LEADING role. [`discovery`] wins an epoch and a majority; this file then orders writes.

mod census;
mod closing;
mod discovery;
mod edits;
mod eviction;
mod learner;
mod orders;
mod patience;
mod rounds;
mod steering;
mod stopwatch;
mod timers;
mod upgrade;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use census::Censuses;
use closing::Closing;
use discovery::Phase;
pub use edits::{decline, name_servers};
use learner::{Confirmation, Learner, Stage};
use orders::{Asker, Orders};
use rounds::Rounds;
use steering::Handover;
use stopwatch::Stopwatch;
use timers::Timers;

use super::Transition;
use super::local::Local;
use super::message::{Ballot, Message, Rank, Stance, ToLeader, ToLearner};
use crate::protocol::codec::Cbor;
use crate::server::state::entry::{Entry, Txn};
use crate::server::state::members::MemberRecord;
use crate::{Epoch, ServerId, SessionId, Version, Zxid};

/// How much log is held in memory for a slow learner before it is let go, to start again.
const MAX_HISTORY_BYTES: usize = 256 << 20;
const MAX_REAPS_AT_ONCE: usize = 10_000;

pub struct Leader {
    phase: Phase,
    /// When discovery or synchronisation last moved forward.
    progressed_at: Duration,
    epoch: Epoch,
    /// This server's rank when it was elected.
    rank: Rank,
    learners: BTreeMap<ServerId, Learner>,
    rounds: Rounds,
    /// This server's own clients' requests for a round.
    confirmations: VecDeque<Confirmation>,
    timers: Timers,
    closing: Closing,
    orders: Orders,
    censuses: Censuses,
    stopwatch: Stopwatch,
    handover: Option<Handover>,
    /// A leader that is to lose its vote hands over no sooner than this.
    steps_aside_at: Duration,
    next_counter: u64,
    next_reap: Duration,
    last_awake: Duration,
    /// Where an entry is encoded, before the history packs it.
    scratch: Vec<u8>,
}

impl Leader {
    pub fn new(local: &mut Local) -> Self {
        let leader = Self {
            phase: Phase::Gathering,
            progressed_at: local.now,
            epoch: Epoch(0),
            rank: local.store.rank(),
            learners: BTreeMap::new(),
            rounds: Rounds::new(local.now),
            confirmations: VecDeque::new(),
            timers: Timers::default(),
            closing: Closing::default(),
            orders: Orders::default(),
            censuses: Censuses::default(),
            stopwatch: Stopwatch::default(),
            handover: None,
            steps_aside_at: local.now,
            next_counter: local.config.first_counter.max(1).into(),
            next_reap: local.now + local.config.timing.reap_interval,
            last_awake: local.now,
            scratch: Vec::new(),
        };
        local.broadcast(&leader.ballot(local));
        leader
    }

    pub fn ballot(&self, local: &Local) -> Ballot {
        let is_established = self.phase == Phase::Established;
        let rank = if is_established { local.store.rank() } else { self.rank };
        local.ballot(rank, Stance::Leading { is_established })
    }

    /// The epoch that a majority has synchronised with, if it has.
    pub fn established_epoch(&self) -> Option<Epoch> {
        (self.phase == Phase::Established).then_some(self.epoch)
    }

    pub fn acknowledged_by(&self, id: ServerId) -> Option<Zxid> {
        self.learners.get(&id).map(Learner::acknowledged)
    }

    pub fn catch_up_percent(&self, id: ServerId) -> Option<u32> {
        self.learners.get(&id)?.catch_up_percent()
    }

    pub fn deadline(&self, local: &Local) -> Duration {
        self.rounds.next_heartbeat(local.config.timing.heartbeat)
    }

    pub fn forget(&mut self, peer: ServerId) {
        self.learners.remove(&peer);
    }

    pub fn dismiss_all(&self, local: &mut Local) {
        self.learners.values().for_each(|learner| learner.send(local, ToLearner::Leave));
    }

    pub fn receive(
        &mut self,
        local: &mut Local,
        from: ServerId,
        attempt: u64,
        message: ToLeader,
    ) -> Result<(), Transition> {
        if let ToLeader::Join(join) = message {
            return self.admit(local, from, attempt, join);
        }
        let Some(learner) =
            self.learners.get_mut(&from).filter(|learner| learner.attempt == attempt)
        else {
            if message != ToLeader::Leave {
                local.send(from, Message::Down { attempt, message: ToLearner::Leave });
            }
            return Ok(());
        };
        learner.last_heard = local.now;
        if matches!(message, ToLeader::Promise | ToLeader::ChunkSaved | ToLeader::Ack(_)) {
            self.progressed_at = local.now;
        }
        match (learner.stage, message) {
            (_, ToLeader::Heartbeat { round }) => {
                learner.answered_round = round.min(self.rounds.latest());
                learner.patience.note_answer(round, local.now, &local.config.timing);
            }
            (Stage::Invited, ToLeader::Promise) => {
                (learner.stage, learner.promised_round) =
                    (Stage::Promised, self.rounds.demand_next());
            }
            (_, ToLeader::Census { id, list }) => self.censuses.hear(from, id, list.clients),
            (_, ToLeader::ChunkSaved) => learner.chunk_saved(),
            (_, ToLeader::Ack(zxid)) => learner.acknowledge(zxid),
            (Stage::Settling, ToLeader::Synced) => {
                learner.stage = Stage::Synced {
                    serves_at: local.store.state.zxid.max(Zxid::new(self.epoch, 1)),
                };
            }
            (Stage::Serving, ToLeader::Forward(txns)) if txns.iter().all(Txn::is_from_client) => {
                match &mut self.handover {
                    Some(handover) => handover.held.push((attempt, txns)),
                    None => txns.into_iter().try_for_each(|txn| self.propose(local, txn))?,
                }
            }
            (Stage::Serving, ToLeader::Order { sender, order }) => {
                let asker = Asker { learner: Some((from, attempt)), sender };
                self.receive_order(local, asker, order)
            }
            (Stage::Serving, ToLeader::Confirm { id, sessions }) => {
                let confirmation = self.confirmation(local, id, sessions);
                self.learners
                    .entry(from)
                    .and_modify(|learner| learner.confirmations.push_back(confirmation));
            }
            (Stage::Serving, ToLeader::KeepAlive(sessions)) => {
                drop(self.keep_alive(local, sessions))
            }
            // A leave, or a message out of turn.
            _ => self.dismiss(local, from),
        }
        Ok(())
    }

    pub fn advance(&mut self, local: &mut Local) -> Result<(), Transition> {
        self.confirm_rounds(local);
        self.discover(local)?;
        if self.phase == Phase::Established {
            self.check_majority(local)?;
            self.commit(local);
        }
        if local.clients.is_serving() {
            self.serve(local)?;
        }
        self.steer(local)?;
        self.last_awake = local.now;
        if let Some(round) = self.rounds.begin(local.now, local.config.timing.heartbeat) {
            self.learners.values_mut().for_each(|learner| learner.send_heartbeat(local, round));
            self.confirm_rounds(local);
        }
        let confirmed = self.rounds.confirmed();
        while let Some(wanted) = self.confirmations.pop_front_if(|wanted| wanted.round <= confirmed)
        {
            local.clients.confirmed(&local.store.state, wanted.id, &wanted.closing);
        }
        self.feed_learners(local);
        self.end_censuses(local);
        self.send_answers(local);
        self.shed_laggards(local);
        Ok(())
    }

    fn feed_learners(&mut self, local: &mut Local) {
        let confirmed = self.rounds.confirmed();
        self.learners.values_mut().for_each(|learner| learner.send_due(local, confirmed));
    }

    fn learner_of(&self, member: &MemberRecord) -> Option<&Learner> {
        self.learners.get(&member.id).filter(|learner| learner.joined == member.joined)
    }

    /// The highest value that this server and the learners who count have reached as a majority.
    fn majority<T: Ord + Copy + Default>(
        &self,
        local: &Local,
        own: T,
        of: impl Fn(&Learner) -> T,
    ) -> T {
        local.store.members().reached_by_majority(|voter| match self.learner_of(voter) {
            _ if voter.id == local.config.id => own,
            Some(learner) => of(learner),
            None => T::default(),
        })
    }

    /// Rule: a round counts only answers from servers that hold this epoch as their current one.
    fn confirm_rounds(&mut self, local: &Local) {
        let answered =
            |learner: &Learner| if learner.is_synced() { learner.answered_round } else { 0 };
        self.rounds.confirm(self.majority(local, self.rounds.latest(), answered));
    }

    /// Rule: a leader that no majority answers steps down, and frees the followers that it has.
    fn check_majority(&mut self, local: &Local) -> Result<(), Transition> {
        let timing = &local.config.timing;
        if self.majority(local, true, |_| false) {
            // With nobody to depose it, a leader that was paused only owes its sessions that time.
            let asleep = local.now - self.last_awake;
            if asleep > timing.failure_timeout {
                self.timers.postpone_all(asleep);
            }
            return Ok(());
        }
        let (began, members) = (self.rounds.confirmed_began(), local.store.members());
        let voters = members.voters().filter_map(|voter| self.learner_of(voter));
        let mut timeouts = voters.map(|voter| voter.patience.timeout(timing));
        if local.now > began + timing.failure_timeout && timeouts.all(|it| local.now > began + it) {
            return Err(Transition::Look("a majority stopped answering"));
        }
        Ok(())
    }

    /// Rule: an entry is committed once it is durable on a majority that has taken this epoch as
    /// current. The leader's own copy counts only after its fsync, like any other.
    fn commit(&mut self, local: &mut Local) {
        let durable =
            |learner: &Learner| if learner.is_synced() { learner.acknowledged() } else { Zxid(0) };
        let committed = self.majority(local, local.store.disk.durable(), durable);
        assert!(committed <= local.store.history.last(), "{committed} was never proposed");
        let now = local.now;
        self.stopwatch.stop(now, committed, &mut local.commit_times);
        local.commit(committed, |session, timeout| self.timers.start(session, now + timeout));
        if !local.clients.is_serving() && local.store.state.zxid.epoch() == self.epoch {
            tracing::info!(epoch = %self.epoch, zxid = %local.store.state.zxid, "leading; serving");
            // Rule: a new leader gives every session its whole timeout, which outlasts any lease
            // that an earlier leader confirmed.
            for session in local.store.state.sessions.values() {
                if session.is_closing {
                    self.closing.sessions.push_back(session.id);
                } else {
                    self.timers.start(session.id, now + session.timeout());
                }
            }
            local.clients.start_serving(&local.store.state);
        }
    }

    /// Takes on what this server's own clients want, and what is due by the clock.
    fn serve(&mut self, local: &mut Local) -> Result<(), Transition> {
        if let Some((id, sessions)) = local.clients.take_confirmation() {
            let confirmation = self.confirmation(local, id, sessions);
            self.confirmations.push_back(confirmation);
        }
        if self.handover.is_some() {
            return Ok(());
        }
        local.clients.take_proposals().into_iter().try_for_each(|txn| self.propose(local, txn))?;
        for (sender, order) in local.clients.take_orders() {
            self.receive_order(local, Asker { learner: None, sender }, order);
        }
        while let Some(session) = self.timers.pop_expired(local.now) {
            let timeout = local
                .store
                .state
                .sessions
                .get(&session)
                .map(|session| session.timeout())
                .unwrap_or_default();
            if !self.timers.is_frozen(session) {
                tracing::info!(%session, ?timeout, "expiring a session that was silent for its whole timeout");
                local.expired_sessions += 1;
            }
            self.close(local, session)?;
        }
        self.go_on_closing(local)?;
        if local.now >= self.next_reap {
            self.next_reap = local.now + local.config.timing.reap_interval;
            let due = local.store.state.tree.reapable(local.wall_ms).take(MAX_REAPS_AT_ONCE);
            let reaps: Vec<Txn> =
                due.map(|node| Txn::Reap { path: node.path().to_owned() }).collect();
            reaps.into_iter().try_for_each(|txn| self.propose(local, txn))?;
        }
        Ok(())
    }

    fn next_zxid(&self) -> Result<Zxid, Transition> {
        let counter = u32::try_from(self.next_counter);
        Ok(Zxid::new(
            self.epoch,
            counter.map_err(|_| Transition::Look("the epoch ran out of zxids"))?,
        ))
    }

    fn propose(&mut self, local: &mut Local, mut txn: Txn) -> Result<(), Transition> {
        match &mut txn {
            Txn::Close { session } => return self.close(local, *session),
            // The client's lease will run from before this moment, so its timer restarts here.
            Txn::Attach(attach) => {
                if let Some(session) =
                    attach.resumes.and_then(|id| local.store.state.sessions.get(&id))
                    && session.may_be_resumed_by(attach)
                {
                    let timeout =
                        session.timeout().max(Duration::from_millis(attach.timeout_ms.into()));
                    if !self.timers.extend(session.id, local.now + timeout) {
                        // Rule: a session that is ending gets no new lease. No session has this id.
                        attach.resumes = Some(SessionId(0));
                    }
                }
            }
            _ => {}
        }
        self.append(local, txn)
    }

    fn append(&mut self, local: &mut Local, txn: Txn) -> Result<(), Transition> {
        assert!(self.phase == Phase::Established, "only an established leader proposes");
        assert_eq!(self.epoch, local.store.meta.current_epoch);
        let zxid = self.next_zxid()?;
        self.next_counter += 1;
        self.stopwatch.start(local.now, zxid);
        let (limit, is_first) =
            (local.config.limits.max_data_bytes, local.store.version() == Version::FIRST);
        let entry = Entry {
            zxid,
            previous: local.store.history.last(),
            committed: local.store.state.zxid,
            time_ms: local.wall_ms,
            is_full: is_first && local.store.state.tree.footprint() >= limit,
            txn,
            max_data_bytes: if is_first { 0 } else { limit },
        };
        self.scratch.clear();
        entry.encode(&mut self.scratch);
        let encoded = local.store.history.pack(&self.scratch);
        let follows = local.store.append(entry, encoded);
        assert!(follows, "a leader's own entry must follow its log");
        Ok(())
    }

    /// Rule: a ping or a linearizable read waits for a round begun after it came. Only that shows
    /// that no later leader has expired the session, or committed a write.
    fn confirmation(&mut self, local: &Local, id: u64, sessions: Vec<SessionId>) -> Confirmation {
        Confirmation {
            id,
            round: self.rounds.want_next(),
            zxid: local.store.state.zxid,
            closing: self.keep_alive(local, sessions),
        }
    }

    /// Restarts the sessions' timers, and returns those that are closed or closing.
    fn keep_alive(&mut self, local: &Local, mut sessions: Vec<SessionId>) -> Vec<SessionId> {
        sessions.retain(|id| {
            let session = local.store.state.sessions.get(id);
            !session.is_some_and(|session| self.timers.extend(*id, local.now + session.timeout()))
        });
        sessions
    }

    fn shed_laggards(&mut self, local: &mut Local) {
        let (config, history) = (&local.config, &mut local.store.history);
        history.trim(
            config.storage.history_bytes,
            self.learners.values().filter_map(Learner::cursor).min(),
        );
        let is_laggard = |learner: &&Learner| {
            local.now > learner.last_heard + config.timing.sync_timeout
                || (history.bytes() > MAX_HISTORY_BYTES
                    && learner.cursor() == Some(history.start()))
        };
        if let Some(id) = self.learners.values().find(is_laggard).map(|learner| learner.id) {
            tracing::warn!(server = %id, "letting go of a server that is silent or too far behind");
            self.dismiss(local, id);
        }
    }

    fn dismiss(&mut self, local: &mut Local, id: ServerId) {
        if let Some(learner) = self.learners.remove(&id) {
            learner.send(local, ToLearner::Leave);
        }
    }
}
