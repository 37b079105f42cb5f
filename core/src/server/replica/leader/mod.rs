//! The LEADING role. [`discovery`] wins an epoch and a majority; this file then orders writes.

mod discovery;
mod learner;
mod rounds;
mod timers;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::BytesMut;
use discovery::Phase;
use learner::{Confirmation, Learner, Stage};
use rounds::Rounds;
use timers::Timers;

use super::Transition;
use super::context::Context;
use super::message::{Ballot, Message, Rank, Stance, ToLeader, ToLearner};
use crate::protocol::codec::Cbor;
use crate::server::state::entry::{Entry, Txn};
use crate::{Epoch, ServerId, SessionId, Zxid};

/// How much log is held in memory for a slow learner before it is let go, to start again.
const MAX_HISTORY_BYTES: usize = 256 << 20;
const MAX_REAPS_AT_ONCE: usize = 10_000;
const ARENA_BYTES: usize = 64 << 10;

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
    next_counter: u64,
    next_reap: Duration,
    last_awake: Duration,
    /// Entries are encoded here once, for the log and for every learner.
    arena: BytesMut,
    scratch: Vec<u8>,
}

impl Leader {
    pub fn new(context: &mut Context) -> Self {
        let leader = Self {
            phase: Phase::Gathering,
            progressed_at: context.now,
            epoch: Epoch(0),
            rank: context.rank(),
            learners: BTreeMap::new(),
            rounds: Rounds::new(context.now),
            confirmations: VecDeque::new(),
            timers: Timers::default(),
            next_counter: context.config.first_counter.max(1).into(),
            next_reap: context.now + context.config.timing.reap_interval,
            last_awake: context.now,
            arena: BytesMut::new(),
            scratch: Vec::new(),
        };
        context.broadcast(&leader.ballot(context));
        leader
    }

    pub fn ballot(&self, context: &Context) -> Ballot {
        let is_established = self.phase == Phase::Established;
        let rank = if is_established { context.rank() } else { self.rank };
        context.ballot(rank, Stance::Leading { is_established })
    }

    /// The epoch that a majority has synchronised with, if it has.
    pub fn established_epoch(&self) -> Option<Epoch> {
        (self.phase == Phase::Established).then_some(self.epoch)
    }

    pub fn acknowledged_by(&self, id: ServerId) -> Option<Zxid> {
        self.learners.get(&id).map(Learner::acknowledged)
    }

    pub fn deadline(&self, context: &Context) -> Duration {
        self.rounds.next_heartbeat(context.config.timing.heartbeat)
    }

    pub fn forget(&mut self, peer: ServerId) {
        self.learners.remove(&peer);
    }

    pub fn dismiss_all(&self, context: &mut Context) {
        self.learners.values().for_each(|learner| learner.send(context, ToLearner::Leave));
    }

    pub fn receive(
        &mut self,
        context: &mut Context,
        from: ServerId,
        tie: u64,
        message: ToLeader,
    ) -> Result<(), Transition> {
        if let ToLeader::Join(join) = message {
            return self.admit(context, from, tie, join);
        }
        let Some(learner) = self.learners.get_mut(&from).filter(|learner| learner.tie == tie)
        else {
            if message != ToLeader::Leave {
                context.send(from, Message::Down { tie, message: ToLearner::Leave });
            }
            return Ok(());
        };
        learner.last_heard = context.now;
        if matches!(message, ToLeader::Promise | ToLeader::ChunkSaved | ToLeader::Ack(_)) {
            self.progressed_at = context.now;
        }
        match (learner.stage, message) {
            (_, ToLeader::Heartbeat { round }) => {
                learner.answered_round = round.min(self.rounds.latest())
            }
            (Stage::Invited, ToLeader::Promise) => {
                (learner.stage, learner.promised_round) =
                    (Stage::Promised, self.rounds.demand_next());
            }
            (_, ToLeader::ChunkSaved) => learner.chunk_saved(),
            (_, ToLeader::Ack(zxid)) => learner.acknowledge(zxid),
            (Stage::Settling, ToLeader::Synced) => {
                learner.stage =
                    Stage::Synced { serves_at: context.state.zxid.max(Zxid::new(self.epoch, 1)) };
            }
            (Stage::Serving, ToLeader::Forward(txns)) => {
                txns.into_iter().try_for_each(|txn| self.propose(context, txn))?
            }
            (Stage::Serving, ToLeader::Confirm { id, sessions }) => {
                let confirmation = self.confirmation(context, id, sessions);
                self.learners
                    .entry(from)
                    .and_modify(|learner| learner.confirmations.push_back(confirmation));
            }
            (Stage::Serving, ToLeader::Touch(sessions)) => drop(self.touch(context, sessions)),
            // A leave, or a message out of turn.
            _ => self.dismiss(context, from),
        }
        Ok(())
    }

    pub fn advance(&mut self, context: &mut Context) -> Result<(), Transition> {
        self.confirm_rounds(context);
        self.discover(context)?;
        if self.phase == Phase::Established {
            self.check_majority(context)?;
            self.commit(context);
        }
        if context.front.is_serving() {
            self.serve(context)?;
        }
        self.last_awake = context.now;
        if let Some(round) = self.rounds.begin(context.now, context.config.timing.heartbeat) {
            self.learners
                .values()
                .for_each(|learner| learner.send(context, ToLearner::Heartbeat { round }));
            self.confirm_rounds(context);
        }
        let confirmed = self.rounds.confirmed();
        while let Some(wanted) = self.confirmations.pop_front_if(|wanted| wanted.round <= confirmed)
        {
            context.front.confirmed(&context.state, wanted.id, &wanted.closing);
        }
        self.learners.values_mut().for_each(|learner| learner.pump(context, confirmed));
        self.shed_laggards(context);
        Ok(())
    }

    /// The highest value that this server and the learners who count have reached as a majority.
    fn majority<T: Ord + Copy + Default>(
        &self,
        context: &Context,
        own: T,
        of: impl Fn(&Learner) -> T,
    ) -> T {
        context.config.reached_by_majority(|id| match self.learners.get(&id) {
            _ if id == context.config.id => own,
            Some(learner) => of(learner),
            None => T::default(),
        })
    }

    fn confirm_rounds(&mut self, context: &Context) {
        let answered =
            |learner: &Learner| if learner.is_synced() { learner.answered_round } else { 0 };
        self.rounds.confirm(self.majority(context, self.rounds.latest(), answered));
    }

    fn check_majority(&mut self, context: &Context) -> Result<(), Transition> {
        let timing = &context.config.timing;
        if context.config.voters() == 1 {
            // With nobody to depose it, a leader that was paused only owes its sessions that time.
            let asleep = context.now - self.last_awake;
            if asleep > timing.failure_timeout {
                self.timers.postpone_all(asleep);
            }
        } else if context.now > self.rounds.confirmed_began() + timing.failure_timeout {
            return Err(Transition::Look("a majority stopped answering"));
        }
        Ok(())
    }

    fn commit(&mut self, context: &mut Context) {
        let durable =
            |learner: &Learner| if learner.is_synced() { learner.acknowledged() } else { Zxid(0) };
        let committed = self.majority(context, context.disk.durable(), durable);
        let now = context.now;
        context.commit(committed, |session, timeout| self.timers.start(session, now + timeout));
        if !context.front.is_serving() && context.state.zxid.epoch() == self.epoch {
            tracing::info!(epoch = %self.epoch, zxid = %context.state.zxid, "leading; serving");
            context
                .state
                .sessions
                .values()
                .for_each(|session| self.timers.start(session.id, now + session.timeout()));
            context.front.start_serving(&context.state);
        }
    }

    /// Takes on what this server's own clients want, and what is due by the clock.
    fn serve(&mut self, context: &mut Context) -> Result<(), Transition> {
        context
            .front
            .take_proposals()
            .into_iter()
            .try_for_each(|txn| self.propose(context, txn))?;
        if let Some((id, sessions)) = context.front.take_confirmation() {
            let confirmation = self.confirmation(context, id, sessions);
            self.confirmations.push_back(confirmation);
        }
        if let Some(sessions) = context.front.take_touched() {
            self.touch(context, sessions);
        }
        while let Some(session) = self.timers.pop_expired(context.now) {
            let timeout = context
                .state
                .sessions
                .get(&session)
                .map(|session| session.timeout())
                .unwrap_or_default();
            tracing::info!(%session, ?timeout, "expiring a session that was silent for its whole timeout");
            context.expired_sessions += 1;
            self.propose(context, Txn::Close { session })?;
        }
        if context.now >= self.next_reap {
            self.next_reap = context.now + context.config.timing.reap_interval;
            let due = context.state.tree.reapable(context.wall_ms).take(MAX_REAPS_AT_ONCE);
            let reaps: Vec<Txn> =
                due.map(|node| Txn::Reap { path: node.path.to_string() }).collect();
            reaps.into_iter().try_for_each(|txn| self.propose(context, txn))?;
        }
        Ok(())
    }

    fn propose(&mut self, context: &mut Context, txn: Txn) -> Result<(), Transition> {
        let counter = u32::try_from(self.next_counter)
            .map_err(|_| Transition::Look("the epoch ran out of zxids"))?;
        self.next_counter += 1;
        match &txn {
            Txn::Close { session } => self.timers.stop(*session),
            // The client's lease will run from before this moment, so its timer restarts here.
            Txn::Attach(attach) => {
                if let Some(session) = attach.resumes.and_then(|id| context.state.sessions.get(&id))
                    && session.may_be_resumed_by(attach)
                {
                    let timeout =
                        session.timeout().max(Duration::from_millis(attach.timeout_ms.into()));
                    self.timers.extend(session.id, context.now + timeout);
                }
            }
            _ => {}
        }
        let entry = Entry {
            zxid: Zxid::new(self.epoch, counter),
            previous: context.history.last(),
            committed: context.state.zxid,
            time_ms: context.wall_ms,
            is_full: context.state.tree.footprint() >= context.config.limits.max_data_bytes,
            txn,
        };
        self.scratch.clear();
        entry.encode(&mut self.scratch);
        if self.arena.capacity() < self.scratch.len() {
            self.arena = BytesMut::with_capacity(ARENA_BYTES.max(self.scratch.len()));
        }
        self.arena.extend_from_slice(&self.scratch);
        let follows = context.append(entry, self.arena.split().freeze());
        assert!(follows, "a leader's own entry must follow its log");
        Ok(())
    }

    fn confirmation(
        &mut self,
        context: &Context,
        id: u64,
        sessions: Vec<SessionId>,
    ) -> Confirmation {
        Confirmation {
            id,
            round: self.rounds.want_next(),
            zxid: context.state.zxid,
            closing: self.touch(context, sessions),
        }
    }

    /// Restarts the sessions' timers, and returns those that are closed or closing.
    fn touch(&mut self, context: &Context, mut sessions: Vec<SessionId>) -> Vec<SessionId> {
        sessions.retain(|id| {
            let session = context.state.sessions.get(id);
            !session.is_some_and(|session| self.timers.extend(*id, context.now + session.timeout()))
        });
        sessions
    }

    fn shed_laggards(&mut self, context: &mut Context) {
        let (config, history) = (&context.config, &mut context.history);
        history.trim(
            config.storage.history_bytes,
            self.learners.values().filter_map(Learner::cursor).min(),
        );
        let is_laggard = |learner: &&Learner| {
            context.now > learner.last_heard + config.timing.sync_timeout
                || (history.bytes() > MAX_HISTORY_BYTES
                    && learner.cursor() == Some(history.start()))
        };
        if let Some(id) = self.learners.values().find(is_laggard).map(|learner| learner.id) {
            tracing::warn!(server = %id, "letting go of a server that is silent or too far behind");
            self.dismiss(context, id);
        }
    }

    fn dismiss(&mut self, context: &mut Context, id: ServerId) {
        if let Some(learner) = self.learners.remove(&id) {
            learner.send(context, ToLearner::Leave);
        }
    }
}
