//! The FOLLOWING and OBSERVING roles. They differ only in whether the leader counts them.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::disk_queue::JobNumber;
use super::local::Local;
use super::message::{Join, Message, Proposal, ToLeader, ToLearner};
use super::{Halt, Transition};
use crate::protocol::{ClientList, Code, Order, Reply};
use crate::server::state::entry::Txn;
use crate::server::state::snapshot::Decoder;
use crate::server::storage::Job;
use crate::server::storage::format::Flaw;
use crate::{Epoch, ServerId, Version, Zxid};

/// Forwarded requests are cut into frames of about this size.
const FORWARD_BYTES: usize = 1 << 20;

enum Stage {
    /// Waiting for the leader's epoch.
    Joining,
    /// Waiting to hear how the log will be caught up.
    Promised,
    ReceivingSnapshot(Box<Decoder>),
    /// The log is a prefix of the leader's, and takes its entries.
    Replicating,
}

pub struct Follower {
    pub leader: ServerId,
    attempt: u64,
    epoch: Epoch,
    stage: Stage,
    /// Messages that vouch for something, each waiting for the disk job that makes it true.
    after_disk: VecDeque<(JobNumber, ToLeader)>,
    acknowledged: Zxid,
    last_heard: Duration,
    patience: Duration,
    /// The end of what the leader held when this server joined it.
    inherited: Zxid,
    may_serve: bool,
}

impl Follower {
    pub fn new(local: &mut Local, leader: ServerId) -> Self {
        let follower = Self {
            leader,
            attempt: local.rng.u64(..),
            epoch: Epoch(0),
            stage: Stage::Joining,
            after_disk: VecDeque::new(),
            acknowledged: Zxid(0),
            last_heard: local.now,
            patience: local.config.timing.failure_timeout,
            inherited: Zxid(0),
            may_serve: false,
        };
        let join = Join {
            cluster: local.store.cluster(),
            accepted_epoch: local.store.meta.accepted_epoch,
            rank: local.store.rank(),
            epoch_ends: if local.store.is_damaged {
                Vec::new()
            } else {
                local.store.history.epoch_ends(local.store.state.zxid)
            },
            may_vote: local.may_vote(),
            standing: local.store.standing(),
        };
        follower.send(local, ToLeader::Join(join));
        follower
    }

    pub fn is_attempt(&self, leader: ServerId, attempt: u64) -> bool {
        (leader, attempt) == (self.leader, self.attempt)
    }

    pub fn send(&self, local: &mut Local, message: ToLeader) {
        local.send(self.leader, Message::Up { attempt: self.attempt, message });
    }

    pub fn deadline(&self) -> Duration {
        self.last_heard + self.patience
    }

    pub fn receive(&mut self, local: &mut Local, message: ToLearner) -> Result<(), Transition> {
        self.last_heard = local.now;
        match (&self.stage, message) {
            (_, ToLearner::Leave) => {
                return Err(Transition::Look("the leader let go of this server"));
            }
            (_, ToLearner::Heartbeat { round, patience_ms }) => {
                let wanted = Duration::from_millis(patience_ms.into());
                self.patience = local.config.timing.bound_patience(wanted);
                self.send(local, ToLeader::Heartbeat { round });
            }
            (_, ToLearner::MakeWay { to }) => return Err(Transition::MakeWay(to)),
            (_, ToLearner::NotAMember { as_of }) => return Err(Transition::Rejected { as_of }),
            (Stage::Joining, ToLearner::NewEpoch { epoch, is_established, joined }) => {
                self.promise(local, epoch, is_established, joined)?
            }
            (Stage::Replicating, ToLearner::Answer { connection, reply }) => {
                local.clients.answer_order(&local.store.state, connection, *reply)
            }
            (_, ToLearner::Census { id, sessions }) => {
                let list = ClientList { clients: local.clients.client_infos(&sessions) };
                self.send(local, ToLeader::Census { id, list })
            }
            (Stage::Promised, ToLearner::KeepUpTo(last)) => self.keep_up_to(local, last),
            (Stage::Promised | Stage::ReceivingSnapshot(_), ToLearner::Chunk(chunk)) => {
                self.take_chunk(local, chunk)?
            }
            (Stage::Replicating, ToLearner::Propose(proposal)) => {
                self.take_entries(local, proposal)?
            }
            (Stage::Replicating, ToLearner::NewLeader) => {
                // Rule: the history is durable before the epoch that claims it, or a short log
                // could win the next election. The disk works in order.
                (local.store.meta.current_epoch, local.store.meta.is_repairing) =
                    (self.epoch, false);
                self.inherited = local.store.history.last();
                self.after_disk.push_back((local.store.save_meta(), ToLeader::Synced));
            }
            (Stage::Replicating, ToLearner::Commit { zxid, digest }) => {
                self.commit(local, zxid, digest)
            }
            (Stage::Replicating, ToLearner::Serve { super_digest }) => {
                local.inherit_superuser(super_digest);
                (local.is_misplaced, self.may_serve) = (false, true);
            }
            (Stage::Replicating, ToLearner::Confirmed { id, closing }) => {
                local.clients.confirmed(&local.store.state, id, &closing)
            }
            _ => return Err(Transition::Look("the leader sent a message out of turn")),
        }
        Ok(())
    }

    pub fn advance(&mut self, local: &mut Local) -> Result<(), Transition> {
        if local.now >= self.deadline() {
            return Err(Transition::Look("the leader fell silent"));
        }
        // Rule: an acknowledgement promises durability, so it follows the disk, never the log.
        if matches!(self.stage, Stage::Replicating)
            && local.store.disk.durable() > self.acknowledged
        {
            self.acknowledged = local.store.disk.durable();
            assert!(self.acknowledged <= local.store.history.last(), "only the log is durable");
            self.send(local, ToLeader::Ack(self.acknowledged));
        }
        while let Some((_, message)) =
            self.after_disk.pop_front_if(|(job, _)| local.store.disk.is_done(*job))
        {
            self.send(local, message);
        }
        if self.may_serve && local.store.state.zxid >= self.inherited {
            self.serve(local);
        }
        local.store.history.trim(local.config.storage.history_bytes, None);
        Ok(())
    }

    fn serve(&mut self, local: &mut Local) {
        if !local.clients.is_serving() {
            tracing::info!(leader = %self.leader, epoch = %self.epoch, zxid = %local.store.state.zxid, "caught up with the leader; serving");
            local.clients.start_serving(&local.store.state);
        }
        self.forward_orders(local);
        self.forward(local);
        if let Some((id, sessions)) = local.clients.take_confirmation() {
            self.send(local, ToLeader::Confirm { id, sessions });
        }
    }

    fn promise(
        &mut self,
        local: &mut Local,
        epoch: Epoch,
        is_established: bool,
        joined: Zxid,
    ) -> Result<(), Transition> {
        // Rule: each epoch is promised once, and durably before the leader hears of it. Otherwise
        // two candidates could each find a majority for it.
        if epoch < local.store.meta.accepted_epoch
            || (epoch == local.store.meta.accepted_epoch && !is_established)
        {
            return Err(Transition::Look("the leader's epoch is not new"));
        }
        (self.epoch, self.stage, local.store.meta.accepted_epoch) = (epoch, Stage::Promised, epoch);
        local.store.meta.joined = Some(joined);
        self.after_disk.push_back((local.store.save_meta(), ToLeader::Promise));
        Ok(())
    }

    /// Rule: no leader can take back what was committed. One that tries has lost data.
    fn keep_up_to(&mut self, local: &mut Local, last: Zxid) {
        if last < local.store.state.zxid
            || local.store.history.floor(last) != Some(last)
            || local.store.is_damaged
        {
            local.halt = Some(Halt::HistoryConflict {
                leader: self.leader,
                applied: local.store.state.zxid,
            });
            return;
        }
        if last < local.store.history.last() {
            tracing::info!(after = %last, "dropping entries that were never committed");
            local.store.truncate(last);
        }
        self.stage = Stage::Replicating;
    }

    fn take_chunk(&mut self, local: &mut Local, chunk: Bytes) -> Result<(), Transition> {
        let (mut decoder, is_first) = match std::mem::replace(&mut self.stage, Stage::Replicating) {
            Stage::ReceivingSnapshot(decoder) => (decoder, false),
            _ => (Box::default(), true),
        };
        let state = match decoder.feed(&chunk) {
            Err(Flaw::TooNew(version)) => return Err(Transition::Stop(Halt::Outdated(version))),
            Ok(Some(state)) if state.version > local.config.supports => {
                return Err(Transition::Stop(Halt::Outdated(state.version)));
            }
            fed => fed.map_err(|_| Transition::Look("the leader sent a flawed snapshot"))?,
        };
        self.after_disk.push_back((
            local.store.disk.submit(Job::Receive { chunk, is_first }),
            ToLeader::ChunkSaved,
        ));
        match state {
            None => self.stage = Stage::ReceivingSnapshot(decoder),
            Some(state) if state.zxid < local.store.state.zxid => {
                local.halt = Some(Halt::HistoryConflict {
                    leader: self.leader,
                    applied: local.store.state.zxid,
                });
            }
            Some(state) => {
                tracing::info!(zxid = %state.zxid, nodes = state.tree.node_count(), "took a snapshot from the leader");
                local.clients.dismiss_all();
                local.store.install(state);
            }
        }
        Ok(())
    }

    fn take_entries(&mut self, local: &mut Local, proposal: Proposal) -> Result<(), Transition> {
        let malformed = |_| Transition::Look("the leader sent a malformed entry");
        for (entry, encoded) in proposal.into_entries().map_err(malformed)? {
            if entry.zxid.epoch() > self.epoch || !local.store.append(entry, encoded) {
                return Err(Transition::Look("the leader's entries left a gap"));
            }
        }
        Ok(())
    }

    /// Rule: a server whose state differs from its leader's stops before it serves that state.
    fn commit(&mut self, local: &mut Local, zxid: Zxid, digest: Option<u64>) {
        local.commit(zxid, |_, _| {});
        if local.store.state.zxid == zxid
            && digest.is_some_and(|digest| digest != local.store.state.digest())
        {
            local.halt = Some(Halt::Diverged { leader: self.leader, zxid });
        }
    }

    /// Sends orders on, behind the writes that came before them. A leader of the first release
    /// knows no orders, so this server refuses them in its place.
    fn forward_orders(&mut self, local: &mut Local) {
        while let orders @ [_, ..] = &local.clients.take_orders()[..] {
            self.forward(local);
            for (sender, order) in orders.iter().cloned() {
                if local.supported_by(self.leader) > Some(Version::FIRST) {
                    self.send(local, ToLeader::Order { sender, order });
                    continue;
                }
                let named = local.outdated_members().filter(|_| order == Order::FinishUpgrade);
                let refusal = named.unwrap_or(Reply::Refused { code: Code::NeedsUpgrade, step: 0 });
                local.clients.answer_order(&local.store.state, sender.connection, refusal);
            }
        }
    }

    fn forward(&mut self, local: &mut Local) {
        let (mut frame, mut bytes): (Vec<Txn>, usize) = (Vec::new(), 0);
        for txn in local.clients.take_proposals() {
            bytes += txn.weight();
            frame.push(txn);
            if bytes >= FORWARD_BYTES {
                self.send(local, ToLeader::Forward(std::mem::take(&mut frame)));
                bytes = 0;
            }
        }
        if !frame.is_empty() {
            self.send(local, ToLeader::Forward(frame));
        }
    }
}
