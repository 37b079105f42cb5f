//! The FOLLOWING and OBSERVING roles. They differ only in whether the leader counts them.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::context::Context;
use super::disk_queue::JobNumber;
use super::message::{Join, Message, ToLeader, ToLearner};
use super::{Halt, Transition};
use crate::protocol::codec::Cbor;
use crate::server::state::entry::{Entry, Txn};
use crate::server::state::snapshot::Decoder;
use crate::server::storage::Job;
use crate::{Epoch, ServerId, Zxid};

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
    tie: u64,
    epoch: Epoch,
    stage: Stage,
    /// Messages that vouch for something, each waiting for the disk job that makes it true.
    after_disk: VecDeque<(JobNumber, ToLeader)>,
    acknowledged: Zxid,
    last_heard: Duration,
}

impl Follower {
    pub fn new(context: &mut Context, leader: ServerId) -> Self {
        let follower = Self {
            leader,
            tie: context.rng.u64(..),
            epoch: Epoch(0),
            stage: Stage::Joining,
            after_disk: VecDeque::new(),
            acknowledged: Zxid(0),
            last_heard: context.now,
        };
        let join = Join {
            cluster: context.cluster(),
            accepted_epoch: context.meta.accepted_epoch,
            rank: context.rank(),
            epoch_ends: if context.is_damaged {
                Vec::new()
            } else {
                context.history.epoch_ends(context.state.zxid)
            },
            may_vote: context.may_vote(),
        };
        follower.send(context, ToLeader::Join(join));
        follower
    }

    pub fn is_tied(&self, leader: ServerId, tie: u64) -> bool {
        (leader, tie) == (self.leader, self.tie)
    }

    pub fn send(&self, context: &mut Context, message: ToLeader) {
        context.send(self.leader, Message::Up { tie: self.tie, message });
    }

    pub fn deadline(&self, context: &Context) -> Duration {
        self.last_heard + context.config.timing.failure_timeout
    }

    pub fn receive(&mut self, context: &mut Context, message: ToLearner) -> Result<(), Transition> {
        self.last_heard = context.now;
        match (&self.stage, message) {
            (_, ToLearner::Leave) => {
                return Err(Transition::Look("the leader let go of this server"));
            }
            (_, ToLearner::Heartbeat { round }) => {
                self.send(context, ToLeader::Heartbeat { round });
                if let Some(sessions) = context.front.take_touched() {
                    self.send(context, ToLeader::Touch(sessions));
                }
            }
            (Stage::Joining, ToLearner::NewEpoch { epoch, is_established }) => {
                self.promise(context, epoch, is_established)?
            }
            (Stage::Promised, ToLearner::KeepUpTo(last)) => self.keep_up_to(context, last),
            (Stage::Promised | Stage::ReceivingSnapshot(_), ToLearner::Chunk(chunk)) => {
                self.take_chunk(context, chunk)?
            }
            (Stage::Replicating, ToLearner::Propose(entries)) => {
                self.take_entries(context, &entries)?
            }
            (Stage::Replicating, ToLearner::NewLeader) => {
                // The disk works in order: the history is durable before the epoch that claims it.
                (context.meta.current_epoch, context.meta.is_repairing) = (self.epoch, false);
                self.after_disk.push_back((context.save_meta(), ToLeader::Synced));
            }
            (Stage::Replicating, ToLearner::Commit { zxid, digest }) => {
                self.commit(context, zxid, digest)
            }
            (Stage::Replicating, ToLearner::Serve) => {
                tracing::info!(leader = %self.leader, epoch = %self.epoch, zxid = %context.state.zxid, "caught up with the leader; serving");
                context.front.start_serving(&context.state);
            }
            (Stage::Replicating, ToLearner::Confirmed { id, closing }) => {
                context.front.confirmed(&context.state, id, &closing)
            }
            _ => return Err(Transition::Look("the leader sent a message out of turn")),
        }
        Ok(())
    }

    pub fn advance(&mut self, context: &mut Context) -> Result<(), Transition> {
        if context.now >= self.deadline(context) {
            return Err(Transition::Look("the leader fell silent"));
        }
        if matches!(self.stage, Stage::Replicating) && context.disk.durable() > self.acknowledged {
            self.acknowledged = context.disk.durable();
            self.send(context, ToLeader::Ack(self.acknowledged));
        }
        while let Some((_, message)) =
            self.after_disk.pop_front_if(|(job, _)| context.disk.is_done(*job))
        {
            self.send(context, message);
        }
        self.forward(context);
        if let Some((id, sessions)) = context.front.take_confirmation() {
            self.send(context, ToLeader::Confirm { id, sessions });
        }
        context.history.trim(context.config.storage.history_bytes, None);
        Ok(())
    }

    fn promise(
        &mut self,
        context: &mut Context,
        epoch: Epoch,
        is_established: bool,
    ) -> Result<(), Transition> {
        // Promising one epoch twice could give two candidates a majority for it.
        if epoch < context.meta.accepted_epoch
            || (epoch == context.meta.accepted_epoch && !is_established)
        {
            return Err(Transition::Look("the leader's epoch is not new"));
        }
        (self.epoch, self.stage, context.meta.accepted_epoch) = (epoch, Stage::Promised, epoch);
        self.after_disk.push_back((context.save_meta(), ToLeader::Promise));
        Ok(())
    }

    fn keep_up_to(&mut self, context: &mut Context, last: Zxid) {
        if last < context.state.zxid
            || context.history.floor(last) != Some(last)
            || context.is_damaged
        {
            context.halt =
                Some(Halt::HistoryConflict { leader: self.leader, applied: context.state.zxid });
            return;
        }
        if last < context.history.last() {
            tracing::info!(after = %last, "dropping entries that were never committed");
            context.history.truncate(last);
            context.disk.submit(Job::Truncate(last));
        }
        self.stage = Stage::Replicating;
    }

    fn take_chunk(&mut self, context: &mut Context, chunk: Bytes) -> Result<(), Transition> {
        let (mut decoder, is_first) = match std::mem::replace(&mut self.stage, Stage::Replicating) {
            Stage::ReceivingSnapshot(decoder) => (decoder, false),
            _ => (Box::default(), true),
        };
        let state = decoder
            .feed(&chunk)
            .map_err(|_| Transition::Look("the leader sent a flawed snapshot"))?;
        self.after_disk.push_back((
            context.disk.submit(Job::Receive { chunk, is_first }),
            ToLeader::ChunkSaved,
        ));
        match state {
            None => self.stage = Stage::ReceivingSnapshot(decoder),
            Some(state) if state.zxid < context.state.zxid => {
                context.halt = Some(Halt::HistoryConflict {
                    leader: self.leader,
                    applied: context.state.zxid,
                });
            }
            Some(state) => {
                tracing::info!(zxid = %state.zxid, nodes = state.tree.node_count(), "took a snapshot from the leader");
                context.install(state);
            }
        }
        Ok(())
    }

    fn take_entries(&mut self, context: &mut Context, entries: &Bytes) -> Result<(), Transition> {
        let mut rest = &entries[..];
        while !rest.is_empty() {
            let start = entries.len() - rest.len();
            let entry = Entry::decode(&mut rest)
                .map_err(|_| Transition::Look("the leader sent a malformed entry"))?;
            if entry.zxid.epoch() > self.epoch
                || !context.append(entry, entries.slice(start..entries.len() - rest.len()))
            {
                return Err(Transition::Look("the leader's entries left a gap"));
            }
        }
        Ok(())
    }

    fn commit(&mut self, context: &mut Context, zxid: Zxid, digest: Option<u64>) {
        context.commit(zxid, |_, _| {});
        if context.state.zxid == zxid
            && digest.is_some_and(|digest| digest != context.state.digest())
        {
            context.halt = Some(Halt::Diverged { leader: self.leader, zxid });
        }
    }

    fn forward(&mut self, context: &mut Context) {
        let (mut frame, mut bytes): (Vec<Txn>, usize) = (Vec::new(), 0);
        for txn in context.front.take_proposals() {
            bytes += txn.weight();
            frame.push(txn);
            if bytes >= FORWARD_BYTES {
                self.send(context, ToLeader::Forward(std::mem::take(&mut frame)));
                bytes = 0;
            }
        }
        if !frame.is_empty() {
            self.send(context, ToLeader::Forward(frame));
        }
    }
}
