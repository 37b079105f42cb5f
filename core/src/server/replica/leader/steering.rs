//! Moves the ensemble toward the members that were ordered, one log entry at a time.
//!
//! Rules:
//! - Each entry gives or takes one vote at most, so every majority before it meets every one after.
//! - None is proposed until the last is committed, and an entry of this epoch is too. Otherwise
//!   two leaders could each change one vote, and their majorities would not meet.

use std::time::Duration;

use super::Leader;
use super::edits::decline;
use super::learner::Stage;
use super::orders::Asker;
use crate::protocol::Code;
use crate::server::replica::Transition;
use crate::server::replica::local::Local;
use crate::server::replica::message::ToLearner;
use crate::server::state::entry::Txn;
use crate::server::state::members::{MemberRecord, Members};
use crate::{MemberChange, ServerId, Version};

/// A leader that is to lose its vote tries to hand over once in this many failure timeouts, so that
/// handovers which keep failing leave the ensemble time to work.
const HANDOVER_RETRY_TIMEOUTS: u32 = 4;

/// A leader that makes way orders nothing more, so that its successor's log can draw level.
pub struct Handover {
    to: ServerId,
    gives_up_at: Duration,
    asker: Option<Asker>,
    /// What followers have forwarded meanwhile, and in which attempt. Their windows bound it.
    pub held: Vec<(u64, Vec<Txn>)>,
}

impl Leader {
    /// Takes the next step, if one is due. Operators' orders wait while there is one.
    pub(super) fn steer(&mut self, local: &mut Local) -> Result<(), Transition> {
        if !local.clients.is_serving() || local.store.has_uncommitted_members() {
            return Ok(());
        }
        if local.store.members().get(local.config.id).is_none_or(|own| !own.is_voter) {
            // It led only to get its own removal committed.
            return Err(Transition::Look("this server is no longer a voter"));
        }
        self.dismiss_former_members(local);
        if self.handover.is_some() {
            return self.hand_over(local);
        }
        if let Some(version) = self.founding_version(local) {
            return self.finish_upgrade(local, version);
        }
        if let Some(members) = self.next_members(local) {
            return self.propose_members(local, local.store.version(), members);
        }
        if let Some(successor) = self.successor(local) {
            self.begin_handover(local, successor, None);
            return self.hand_over(local);
        }
        self.take_order(local)
    }

    pub(super) fn propose_members(
        &mut self,
        local: &mut Local,
        version: Version,
        mut members: Members,
    ) -> Result<(), Transition> {
        let (before, after) = (local.store.members().voter_ids(), members.voter_ids());
        let moved =
            before.iter().chain(&after).filter(|id| before.contains(id) != after.contains(id));
        assert!(moved.count() <= 1, "one vote moves at a time: {before:?} to {after:?}");
        members.zxid = self.next_zxid()?;
        tracing::info!(%version, voters = ?after, %members, "changing the members");
        self.steps_aside_at = local.now + local.config.timing.heartbeat;
        self.propose(local, Txn::Members { version, members: members.into() })
    }

    /// Whether `member` follows this leader, and has the list in force on its disk.
    pub(super) fn is_present(&self, local: &Local, member: &MemberRecord) -> bool {
        member.id == local.config.id
            || self.learner_of(member).is_some_and(|learner| {
                learner.is_synced()
                    && learner.is_alive(local.now, &local.config.timing)
                    && learner.acknowledged() >= local.store.members().zxid
            })
    }

    pub(super) fn is_caught_up(&self, local: &Local, member: &MemberRecord) -> bool {
        self.is_present(local, member)
            && self.learner_of(member).is_some_and(|learner| {
                learner.stage == Stage::Serving && learner.sent() >= local.store.state.zxid
            })
    }

    pub(super) fn begin_handover(&mut self, local: &mut Local, to: ServerId, asker: Option<Asker>) {
        tracing::info!(successor = %to, "handing over");
        local.handed_over_at = Some(local.now);
        let gives_up_at = local.now + local.config.timing.failure_timeout;
        self.handover = Some(Handover { to, gives_up_at, asker, held: Vec::new() });
    }

    /// Votes are given before any is taken, so the ensemble is never weaker than it must be.
    fn next_members(&self, local: &Local) -> Option<Members> {
        let members = local.store.members();
        let is_growing = is_growing(members);
        let is_due = |member: &&MemberRecord| match member.change {
            None => false,
            Some(MemberChange::GainingVote) => self.is_caught_up(local, member),
            Some(_) => !is_growing && member.id != local.config.id,
        };
        members.list.iter().filter(is_due).find_map(|due| {
            let mut next = Members::clone(members);
            next.list.retain(|it| it.id != due.id || due.change != Some(MemberChange::Leaving));
            for member in next.list.iter_mut().filter(|member| member.id == due.id) {
                (member.is_voter, member.change) = (due.will_vote(), None);
            }
            next.reached_by_majority(|voter| self.is_present(local, voter)).then_some(next)
        })
    }

    /// A leader never takes its own vote away: it hands over, and its successor does that.
    fn successor(&self, local: &mut Local) -> Option<ServerId> {
        let members = local.store.members();
        let may_stay = members.get(local.config.id)?.will_vote() || is_growing(members);
        let pause = local.config.timing.failure_timeout * HANDOVER_RETRY_TIMEOUTS;
        let has_just_tried = local.handed_over_at.is_some_and(|at| local.now < at + pause);
        if may_stay || has_just_tried || local.now < self.steps_aside_at {
            return None;
        }
        let fit = members.voters().filter(|it| it.will_vote() && self.is_caught_up(local, it));
        let fit: Vec<ServerId> = fit.map(|member| member.id).collect();
        local.rng.choice(fit)
    }

    fn hand_over(&mut self, local: &mut Local) -> Result<(), Transition> {
        let Some(Handover { to, .. }) = self.handover else { return Ok(()) };
        let last = local.store.history.last();
        if local.store.state.zxid == last && self.acknowledged_by(to) == Some(last) {
            // The replies to the last writes go first.
            self.feed_learners(local);
            // No `Leave` may follow, since it would overtake this.
            let learners = std::mem::take(&mut self.learners);
            learners.values().for_each(|it| it.send(local, ToLearner::MakeWay { to }));
            return Err(Transition::MakeWay(to));
        }
        if let Some(Handover { asker, held, .. }) =
            self.handover.take_if(|handover| local.now >= handover.gives_up_at)
        {
            let reason = format!("server {to} did not catch up in time; check its disk and link");
            tracing::warn!("cannot hand over: {reason}");
            if let Some(asker) = asker {
                self.answer(local, asker, Some(decline(Code::NoMajority, reason)));
            }
            for (attempt, txns) in held {
                // Rule: nothing from an attempt is proposed after its end. The next sends it again.
                if self.learners.values().any(|learner| learner.attempt == attempt) {
                    txns.into_iter().try_for_each(|txn| self.propose(local, txn))?;
                }
            }
        }
        Ok(())
    }

    /// Rule: a server hears of its removal only once that is committed. Until then it may be needed.
    fn dismiss_former_members(&mut self, local: &mut Local) {
        let members = local.store.members().clone();
        self.learners.retain(|id, learner| {
            let is_member = members.recognise(*id, Some(learner.joined)).is_some();
            if !is_member {
                learner.send(local, ToLearner::NotAMember { as_of: members.zxid });
            }
            is_member
        });
    }
}

fn is_growing(members: &Members) -> bool {
    members.list.iter().any(|member| member.change == Some(MemberChange::GainingVote))
}
