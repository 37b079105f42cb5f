//! How an elected server becomes an established leader, and how later servers join it.

use super::Leader;
use super::learner::{Learner, Stage};
use crate::server::replica::Transition;
use crate::server::replica::disk_queue::JobNumber;
use crate::server::replica::local::Local;
use crate::server::replica::message::{Join, Message, ToLearner};
use crate::server::state::State;
use crate::server::state::entry::{ClusterId, Txn};
use crate::{Epoch, ServerId, Zxid};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Waiting for a majority to say which epochs it has accepted.
    Gathering,
    /// Making its own acceptance of the new epoch durable.
    Accepting(JobNumber),
    /// Waiting for a majority to promise to follow no earlier epoch.
    Inviting,
    /// Waiting for a majority, itself included, to hold its history under the new epoch.
    Syncing(JobNumber),
    Established,
}

impl Leader {
    pub(super) fn admit(
        &mut self,
        local: &mut Local,
        from: ServerId,
        attempt: u64,
        join: Join,
    ) -> Result<(), Transition> {
        self.learners.remove(&from);
        let is_foreign = local.store.is_foreign(join.cluster);
        let is_outdated = local.supported_by(from) < Some(local.store.version());
        let Some(joined) = recognise(local, from, &join).filter(|_| !is_foreign && !is_outdated)
        else {
            for message in self.rejection(local, is_foreign, is_outdated) {
                local.send(from, Message::Down { attempt, message });
            }
            return Ok(());
        };
        local.meet(join.standing);
        let is_voter = local.store.members().get(from).is_some_and(|member| member.is_voter);
        let is_welcome = match self.phase {
            Phase::Established if join.accepted_epoch > self.epoch => {
                local.heard.highest_epoch = join.accepted_epoch;
                return Err(Transition::Look("a server has promised a later epoch"));
            }
            Phase::Established => true,
            // Rule: a fresher server does not count, as it may hold committed entries that this one
            // lacks. If the others are a majority without it, those entries were never committed.
            _ if !is_voter || !join.may_vote || join.rank > self.rank => false,
            Phase::Gathering => true,
            _ => join.accepted_epoch < self.epoch,
        };
        if is_welcome {
            let may_have_forgotten = !join.may_vote;
            let needs_round = if may_have_forgotten { self.rounds.want_next() } else { 0 };
            self.learners
                .insert(from, Learner::new(from, attempt, join, joined, needs_round, local.now));
        } else {
            local.send(from, Message::Down { attempt, message: ToLearner::Leave });
        }
        Ok(())
    }

    /// Rule: a server that is no member, or too old, disturbs nobody, and is told why if that is
    /// certain.
    fn rejection(&self, local: &Local, is_foreign: bool, is_outdated: bool) -> Vec<ToLearner> {
        let (store, members) = (&local.store, local.store.committed_members());
        if is_foreign || !local.clients.is_serving() || store.has_uncommitted_members() {
            vec![ToLearner::Leave]
        } else if is_outdated {
            let (epoch, is_established, joined) = (self.epoch, true, Zxid(0));
            let notice = State::notice_of_version(store.version(), store.history.last());
            let opening = ToLearner::NewEpoch { epoch, is_established, joined };
            [opening].into_iter().chain(notice.map(ToLearner::Chunk)).collect()
        } else if members.is_stored() {
            vec![ToLearner::NotAMember { as_of: members.zxid }]
        } else {
            vec![ToLearner::Leave]
        }
    }

    /// Moves this server through its phases, and each learner as far as the phase allows.
    pub(super) fn discover(&mut self, local: &mut Local) -> Result<(), Transition> {
        while let Some(phase) = self.next_phase(local)? {
            (self.phase, self.progressed_at) = (phase, local.now);
            if phase == Phase::Established {
                self.establish(local)?;
            }
        }
        let is_established = self.phase == Phase::Established;
        for learner in self.learners.values_mut() {
            match learner.stage {
                Stage::Joined { needs_round }
                    if self.phase >= Phase::Inviting && needs_round <= self.rounds.confirmed() =>
                {
                    let (epoch, joined) = (self.epoch, learner.joined);
                    learner.send(local, ToLearner::NewEpoch { epoch, is_established, joined });
                    learner.stage = Stage::Invited;
                }
                Stage::Promised if self.phase > Phase::Inviting => learner.begin_sync(local),
                _ => {}
            }
        }
        // Without a majority at hand there is little to wait for; with one, disks may be slow.
        let timing = &local.config.timing;
        let is_alive = |learner: &Learner| learner.is_alive(local.now, timing);
        let patience = if self.majority(local, true, is_alive) {
            timing.sync_timeout
        } else {
            timing.failure_timeout
        };
        if !is_established && local.now > self.progressed_at + patience {
            return Err(Transition::Look("no majority synchronised with this server"));
        }
        Ok(())
    }

    fn next_phase(&mut self, local: &mut Local) -> Result<Option<Phase>, Transition> {
        Ok(match self.phase {
            Phase::Gathering if self.majority(local, true, |_| true) => {
                // Rule: the epoch is above all that a majority has accepted, and so above every
                // epoch that was ever established.
                let accepted = self.learners.values().map(|learner| learner.join.accepted_epoch);
                let highest = accepted.fold(
                    local.store.meta.accepted_epoch.max(local.heard.highest_epoch),
                    Epoch::max,
                );
                self.epoch = Epoch(
                    highest.0.checked_add(1).ok_or(Transition::Look("the epochs have run out"))?,
                );
                local.store.meta.accepted_epoch = self.epoch;
                Some(Phase::Accepting(local.store.save_meta()))
            }
            Phase::Accepting(job) if local.store.disk.is_done(job) => Some(Phase::Inviting),
            Phase::Inviting if self.is_promised_by_majority(local) => {
                local.store.meta.current_epoch = self.epoch;
                Some(Phase::Syncing(local.store.save_meta()))
            }
            Phase::Syncing(job)
                if local.store.disk.is_done(job)
                    && self.majority(local, true, Learner::is_synced) =>
            {
                Some(Phase::Established)
            }
            _ => None,
        })
    }

    /// Rule: the promises all hold at one moment, when some round began. A server that loses its
    /// data forgets its promise, and an earlier leader may then take it back.
    fn is_promised_by_majority(&self, local: &Local) -> bool {
        let held_at = |round| {
            self.majority(local, true, |learner| {
                learner.stage == Stage::Promised
                    && (learner.promised_round..=learner.answered_round).contains(&round)
            })
        };
        self.learners.values().map(|learner| learner.promised_round).chain([0]).any(held_at)
    }

    /// Rule: nothing is served before the epoch's first entry has committed, and the inherited
    /// history with it.
    fn establish(&mut self, local: &mut Local) -> Result<(), Transition> {
        self.rounds.restart(local.now);
        local.broadcast(&self.ballot(local));
        let cluster = local.store.cluster().unwrap_or_else(|| ClusterId(local.rng.u64(..)));
        self.propose(local, Txn::Begin { cluster, version: local.store.version() })
    }
}

/// When the member that wishes to join was added, if it is one.
///
/// Rule: an id that was removed and added again is a new member, and the old one's files and
/// promises count for nothing. A blank server becomes the member that has its id, but only once
/// that member's addition is committed and cannot be undone.
fn recognise(local: &Local, id: ServerId, join: &Join) -> Option<Zxid> {
    let committed = local.store.committed_members().get(id).map(|member| member.joined);
    let joined = local.store.members().get(id).map(|member| member.joined).or(committed)?;
    let claimed = join.standing.joined.or(join.may_vote.then_some(Zxid(0)));
    (claimed.or(committed) == Some(joined)).then_some(joined)
}
