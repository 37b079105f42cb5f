//! Ends a session that owns very many nodes in several entries, so that others' writes get between.

use super::Leader;
use crate::server::replica::Transition;
use crate::server::replica::local::Local;
use crate::server::state::entry::Txn;
use crate::{SessionId, Version, Zxid};

impl Leader {
    /// Proposes the end of a session, or the next step toward it.
    pub(super) fn close(
        &mut self,
        local: &mut Local,
        session: SessionId,
    ) -> Result<(), Transition> {
        self.timers.stop(session);
        let (state, nodes) = (&local.store.state, local.config.deletes_per_entry);
        if state.version == Version::FIRST || state.tree.owned_by(session).nth(nodes).is_none() {
            return self.append(local, Txn::Close { session });
        }
        self.closing.insert(session, self.next_zxid()?);
        self.append(local, Txn::Closing { session, nodes: nodes as u64 })
    }

    /// Takes one step at a time, however many sessions are closing.
    pub(super) fn go_on_closing(&mut self, local: &mut Local) -> Result<(), Transition> {
        let is_applied = |step: &Zxid| *step <= local.store.state.zxid;
        if self.closing.values().all(is_applied)
            && let Some((session, _)) = self.closing.pop_first()
        {
            self.close(local, session)?;
        }
        Ok(())
    }
}
