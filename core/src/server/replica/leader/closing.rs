//! Paces the ends of sessions by the nodes that they delete, so that others' writes get between.

use std::collections::VecDeque;
use std::time::Duration;

use super::Leader;
use super::learner::Stage;
use crate::server::replica::Transition;
use crate::server::replica::local::Local;
use crate::server::state::entry::Txn;
use crate::{SessionId, Version, Zxid};

#[derive(Default)]
pub struct Closing {
    /// Their timers have stopped, and their last entry is yet to be proposed.
    pub sessions: VecDeque<SessionId>,
    /// How many nodes the entries up to `last` delete, since all before them were applied.
    deletes: usize,
    last: Zxid,
    proposed_at: Duration,
}

impl Leader {
    pub(super) fn close(
        &mut self,
        local: &mut Local,
        session: SessionId,
    ) -> Result<(), Transition> {
        self.timers.stop(session);
        self.closing.sessions.push_back(session);
        self.go_on_closing(local)
    }

    /// A session with more nodes than one entry should delete takes several turns.
    pub(super) fn go_on_closing(&mut self, local: &mut Local) -> Result<(), Transition> {
        let most = local.config.deletes_per_entry;
        if self.have_deletes_spread(local) {
            self.closing.deletes = 0;
        }
        while self.closing.deletes < most
            && let Some(session) = self.closing.sessions.pop_front()
        {
            let state = &local.store.state;
            let nodes = state.tree.owned_by(session).take(most + 1).count();
            let txn = if nodes > most && state.version > Version::FIRST {
                self.closing.sessions.push_back(session);
                Txn::Closing { session, nodes: most as u64 }
            } else {
                Txn::Close { session }
            };
            self.closing.deletes += nodes.max(1);
            (self.closing.last, self.closing.proposed_at) = (self.next_zxid()?, local.now);
            self.append(local, txn)?;
        }
        Ok(())
    }

    /// A server that the majority left behind would keep its own clients waiting for all the
    /// deletes, so each gets a heartbeat's time to keep up.
    fn have_deletes_spread(&self, local: &Local) -> bool {
        let Closing { last, proposed_at, .. } = self.closing;
        let mut serving = self.learners.values().filter(|it| it.stage == Stage::Serving);
        last <= local.store.state.zxid
            && (local.now >= proposed_at + local.config.timing.heartbeat
                || serving.all(|learner| learner.acknowledged() >= last))
    }
}
