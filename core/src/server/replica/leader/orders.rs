//! Takes operators' orders one at a time, and answers each once its outcome is committed.

use std::collections::VecDeque;
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use super::Leader;
use super::edits::{decline, edited};
use crate::protocol::{Code, MAX_PAGE_SESSIONS, MemberEdit, Order, Reply, Report};
use crate::server::replica::clients::Sender;
use crate::server::replica::local::Local;
use crate::server::replica::message::ToLearner;
use crate::server::replica::{Transition, status};
use crate::server::state::members::MemberRecord;
use crate::server::state::tree::CONFIG_NODE;
use crate::{Epoch, Quota, ServerId, Zxid};

const MAX_WAITING_ORDERS: usize = 64;
/// A page of quotas, each taken at its path and this much more, holds about a mebibyte.
const QUOTA_BYTES: usize = 128;
const PAGE_BYTES: usize = 1 << 20;
/// How many orders' tokens the members keep.
const REMEMBERED_ORDERS: usize = 16;

/// The connection that waits for an answer.
#[derive(Clone, Copy)]
pub struct Asker {
    /// The learner that has it, and its attempt. `None` is the leader itself.
    pub learner: Option<(ServerId, u64)>,
    pub sender: Sender,
}

struct Waiting {
    asker: Asker,
    order: Order,
    /// Only those who answer this round count as present, so a server that has just died does not.
    round: u64,
    round_ends: Duration,
}

#[derive(Default)]
pub struct Orders {
    waiting: VecDeque<Waiting>,
    /// Each goes out once its asker's server has applied the zxid. `None` is success.
    answers: Vec<(Asker, Zxid, Option<Reply>)>,
}

impl Orders {
    /// Answers once the asker's server has applied `zxid`.
    pub fn answer_after(&mut self, asker: Asker, zxid: Zxid, reply: Option<Reply>) {
        self.answers.push((asker, zxid, reply));
    }
}

impl Leader {
    pub(super) fn receive_order(&mut self, local: &mut Local, asker: Asker, order: Order) {
        let state = &local.store.state;
        match order {
            Order::Describe => self.orders.answer_after(asker, state.zxid, None),
            Order::ListSessions { after } => {
                let page = state.sessions.range((Excluded(after), Unbounded));
                let sessions = page.map(|(id, _)| *id).take(MAX_PAGE_SESSIONS).collect();
                self.begin_census(local, asker, sessions, false)
            }
            Order::NameSessions { sessions } => self.begin_census(local, asker, sessions, true),
            Order::ListQuotas { from } => {
                let rest = state.tree.quotas().iter().filter(|quota| quota.path >= from);
                let mut quotas: Vec<&Quota> = rest.collect();
                quotas.sort_by_key(|quota| &quota.path);
                let mut bytes = 0;
                let fits = |quota: &&Quota| {
                    bytes += QUOTA_BYTES + quota.path.len();
                    bytes <= PAGE_BYTES
                };
                let page = quotas.into_iter().take_while(fits).cloned().collect();
                self.answer(local, asker, Some(Reply::Report(Box::new(Report::Quotas(page)))))
            }
            _ if self.orders.waiting.len() >= MAX_WAITING_ORDERS => {
                self.answer(local, asker, Some(Reply::Refused { code: Code::Overloaded, step: 0 }))
            }
            order => {
                let round_ends = local.now + local.config.timing.failure_timeout;
                let round = self.rounds.want_next();
                self.orders.waiting.push_back(Waiting { asker, order, round, round_ends });
            }
        }
    }

    pub(super) fn take_order(&mut self, local: &mut Local) -> Result<(), Transition> {
        let (learners, confirmed) = (&self.learners, self.rounds.confirmed());
        let list_zxid = local.store.members().zxid;
        let is_ripe = |Waiting { round, round_ends, .. }: &mut Waiting| {
            let mut synced = learners.values().filter(|learner| learner.is_synced());
            let all_answered =
                synced.all(|it| it.answered_round >= *round && it.acknowledged() >= list_zxid);
            confirmed >= *round && (all_answered || local.now >= *round_ends)
        };
        let Some(Waiting { asker, order, round, .. }) = self.orders.waiting.pop_front_if(is_ripe)
        else {
            return Ok(());
        };
        // Rule: an order from a connection that its session has left does nothing. The client has
        // asked again, and may have been told no.
        let session = local.store.state.sessions.get(&asker.sender.session);
        if session.is_none_or(|session| session.generation != asker.sender.generation) {
            return Ok(());
        }
        let refusal = match order {
            Order::Describe
            | Order::ListSessions { .. }
            | Order::NameSessions { .. }
            | Order::ListQuotas { .. } => unreachable!("an order that only asks does not wait"),
            Order::CloseSession { id } => return self.evict(local, asker, id),
            Order::FinishUpgrade => self.order_upgrade(local, round)?,
            Order::EditMembers { token, edits, based_on } => {
                self.order_edits(local, round, token, edits, based_on)?
            }
            Order::Lead { id, .. } if id == local.config.id => None,
            Order::Lead { id, epoch } => match self.obstacle_to_lead(local, round, id, epoch) {
                Some(reason) => Some(decline(Code::BadRequest, reason)),
                None => {
                    // The client asks again after the election, and the successor answers.
                    self.begin_handover(local, id, Some(asker));
                    return self.steer(local);
                }
            },
        };
        self.answer(local, asker, refusal);
        Ok(())
    }

    pub(super) fn answer(&mut self, local: &Local, asker: Asker, refusal: Option<Reply>) {
        self.orders.answers.push((asker, local.store.members().zxid, refusal));
    }

    pub(super) fn send_answers(&mut self, local: &mut Local) {
        for (asker, zxid, refusal) in std::mem::take(&mut self.orders.answers) {
            let learner = asker.learner.map(|(id, attempt)| {
                self.learners.get(&id).filter(|learner| learner.attempt == attempt)
            });
            let applied = match learner {
                None => local.store.state.zxid,
                Some(Some(learner)) => learner.told_committed(),
                // Its client has been sent away, and asks again.
                Some(None) => continue,
            };
            if applied < zxid {
                self.orders.answers.push((asker, zxid, refusal));
                continue;
            }
            let connection = asker.sender.connection;
            let reply = refusal
                .unwrap_or_else(|| Reply::Status(Box::new(status::of_leader(local, self))))
                .into();
            match learner.flatten() {
                Some(learner) => learner.send(local, ToLearner::Answer { connection, reply }),
                None => local.clients.answer_order(&local.store.state, connection, *reply),
            }
        }
    }

    fn has_answered(&self, local: &Local, member: &MemberRecord, round: u64) -> bool {
        self.is_present(local, member)
            && self.learner_of(member).is_none_or(|learner| learner.answered_round >= round)
    }

    fn order_upgrade(
        &mut self,
        local: &mut Local,
        round: u64,
    ) -> Result<Option<Reply>, Transition> {
        let version = local.config.supports;
        if local.store.version() == version && local.store.members().is_stored() {
            return Ok(None);
        }
        match Self::obstacle_to_upgrade(local, |member| self.has_answered(local, member, round)) {
            None => self.finish_upgrade(local, version).map(|()| None),
            refusal => Ok(refusal),
        }
    }

    fn order_edits(
        &mut self,
        local: &mut Local,
        round: u64,
        token: u64,
        edits: Vec<MemberEdit>,
        based_on: Option<Zxid>,
    ) -> Result<Option<Reply>, Transition> {
        let before = local.store.members();
        let published = local.store.state.tree.get(CONFIG_NODE).map(|node| node.stamps().mzxid);
        if !before.is_stored() {
            return Ok(Some(Reply::Refused { code: Code::NeedsUpgrade, step: 0 }));
        } else if before.orders.contains(&token) {
            return Ok(None);
        } else if based_on.is_some() && based_on != published {
            let reason = "the members have changed meanwhile; read them again";
            return Ok(Some(decline(Code::ConditionFailed, reason.to_owned())));
        }
        let is_present = |member: &MemberRecord| self.has_answered(local, member, round);
        let mut after = match edited(before, edits, self.next_zxid()?, is_present) {
            Ok(after) => after,
            Err(refusal) => return Ok(Some(*refusal)),
        };
        after.orders.insert(0, token);
        after.orders.truncate(REMEMBERED_ORDERS);
        self.propose_members(local, local.store.version(), after).map(|()| None)
    }

    fn obstacle_to_lead(
        &self,
        local: &Local,
        round: u64,
        id: ServerId,
        epoch: Epoch,
    ) -> Option<String> {
        let me = local.config.id;
        Some(match local.store.members().get(id) {
            None => format!("server {id} is not a member; see `zabra member list`"),
            Some(member) if !member.is_voter || !member.will_vote() => {
                format!(
                    "server {id} is not a voter; make it one with `zabra member set {id} --voter`"
                )
            }
            Some(_) if epoch != self.epoch => {
                format!("server {me} was elected, not server {id}; check its links, and try again")
            }
            Some(it) if !self.has_answered(local, it, round) || !self.is_caught_up(local, it) => {
                format!("server {id} is away or still catching up; see `zabra member list`")
            }
            Some(_) => return None,
        })
    }
}
