//! Who is connected, and ending a session.

use std::time::Duration;

use super::admin::Admin;
use super::handle::Client;
use crate::protocol::{MAX_PAGE_SESSIONS, Order, Report};
use crate::{Error, Process, Result, SessionId, SessionInfo};

/// A close is asked for again this often. One long order would hold up the client's other calls.
const CLOSE_INTERVAL: Duration = Duration::from_millis(100);

impl Client {
    /// The process behind each of `sessions`, on whichever server. Anyone may ask.
    ///
    /// It is `None` where [`SessionInfo::client`] or its `process` would be.
    ///
    /// # Errors
    /// [`Error::NeedsUpgrade`] if this client's server or the leader is of the first release.
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn processes(&self, sessions: &[SessionId]) -> Result<Vec<Option<Process>>> {
        let mut all = Vec::new();
        for page in sessions.chunks(MAX_PAGE_SESSIONS) {
            let processes = |report| match report {
                Report::Processes(processes) => Some(processes),
                _ => None,
            };
            let order = Order::NameSessions { sessions: page.to_vec() };
            all.extend(self.admin().ask(order, processes).await?);
        }
        Ok(all)
    }
}

impl Admin {
    /// Every session of the ensemble, by id, with its client. A long list is read in pages, so
    /// it is not of one moment.
    pub async fn sessions(&self) -> Result<Vec<SessionInfo>> {
        let (mut all, mut after) = (Vec::new(), Some(SessionId(0)));
        while let Some(last) = after {
            let page;
            (page, after) = self.sessions_after(last).await?;
            all.extend(page);
        }
        Ok(all)
    }

    /// Ends a session, and returns once its ephemeral nodes are gone.
    ///
    /// Its client is cut off at once, and told that the session has expired. The nodes stay until
    /// every [`Lease`](crate::Lease) of the session has lapsed, so that no lock has two holders:
    /// the call takes up to the session's timeout. Nothing stops the client from opening another.
    ///
    /// # Errors
    /// Also [`Error::Declined`] if there is no such session.
    pub async fn close_session(&self, id: SessionId) -> Result<()> {
        let (page, _) = self.sessions_after(SessionId(id.0.saturating_sub(1))).await?;
        if page.first().is_none_or(|session| session.id != id) {
            let reason = format!("there is no session {id}; see `zabra session list`");
            return Err(Error::Declined { reason });
        }
        let has_ended = |report| match report {
            Report::HasEnded(has_ended) => Some(has_ended),
            _ => None,
        };
        while !self.ask(Order::CloseSession { id }, has_ended).await? {
            tokio::time::sleep(CLOSE_INTERVAL).await;
        }
        Ok(())
    }

    async fn sessions_after(
        &self,
        after: SessionId,
    ) -> Result<(Vec<SessionInfo>, Option<SessionId>)> {
        let page = |report| match report {
            Report::Sessions { sessions, more_after } => Some((sessions, more_after)),
            _ => None,
        };
        self.ask(Order::ListSessions { after }, page).await
    }
}
