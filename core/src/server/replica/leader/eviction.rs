//! Ends a session on an operator's order.
//!
//! Rule: a session ends no sooner than its timer, since its client may be out of reach and still
//! trust its lease. So the client is cut off at once, and the timer is left to run out.

use super::Leader;
use super::orders::Asker;
use crate::SessionId;
use crate::protocol::{Reply, Report};
use crate::server::replica::Transition;
use crate::server::replica::local::Local;
use crate::server::state::entry::{Attach, Txn};

impl Leader {
    pub(super) fn evict(
        &mut self,
        local: &mut Local,
        asker: Asker,
        id: SessionId,
    ) -> Result<(), Transition> {
        let state = &local.store.state;
        let session = state.sessions.get(&id).cloned();
        let report = Reply::Report(Box::new(Report::HasEnded(session.is_none())));
        self.orders.answer_after(asker, state.zxid, Some(report));
        let Some(session) = session else { return Ok(()) };
        if !self.timers.freeze(id) {
            return Ok(());
        }
        tracing::info!(session = %id, "closing a session on an operator's order");
        let Some(password) = session.password else { return Ok(()) };
        // Moving the session to no connection ends the one that it has, on a server of any
        // release, and voids the writes that are still on their way from there.
        let attach = Attach {
            origin: local.config.id,
            ticket: local.rng.u64(..),
            resumes: Some(id),
            password,
            timeout_ms: session.timeout_ms,
            is_native: session.is_native,
        };
        self.append(local, Txn::Attach(attach))
    }
}
