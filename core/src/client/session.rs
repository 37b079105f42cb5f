//! The state of a client's connection, and handles that are tied to one session.

use std::ops::Deref;

use tokio::sync::watch;

use super::handle::Client;
use super::lease::Lease;
use crate::{Error, Result, SessionId};

/// Where a client stands with its ensemble.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConnectionState {
    /// It has not had a session yet.
    Connecting,
    /// A server with a majority is serving its session.
    Connected,
    /// It lost its server and is taking the session to another. Calls wait.
    Reconnecting,
    /// Its session ended, and it is opening another.
    Expired,
    /// It was closed.
    Closed,
}

/// What the driver publishes.
pub(super) struct View {
    pub state: ConnectionState,
    pub session: Option<SessionId>,
    pub lease: Option<Lease>,
    /// What each server last did wrong.
    pub failures: String,
    /// Counts the times that every server has said it is full.
    pub refusals: u64,
}

impl View {
    pub fn without_session(state: ConnectionState) -> Self {
        Self {
            state,
            session: None,
            lease: None,
            failures: "no server has answered yet".to_owned(),
            refusals: 0,
        }
    }
}

impl Client {
    /// The state of the connection now.
    pub fn state(&self) -> ConnectionState {
        self.shared.view.borrow().state
    }

    /// The changes of state from now on.
    pub fn states(&self) -> ConnectionStates {
        ConnectionStates { view: self.shared.view.clone(), last: self.state() }
    }

    /// A handle that is tied to the current session, waiting for one if there is none. On a
    /// handle that is already tied, it gives that same session, even if it has ended.
    ///
    /// # Errors
    /// [`Error::Unavailable`] after the connect timeout, or once every server has said that it is
    /// full; [`Error::Closed`].
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn session(&self) -> Result<Session> {
        let id = match self.pin {
            Some(id) => id,
            None => self.current_session_id().await?,
        };
        let mut client = self.clone();
        client.pin = Some(id);
        Ok(Session { client, id })
    }

    async fn current_session_id(&self) -> Result<SessionId> {
        let mut view = self.shared.view.clone();
        let earlier = view.borrow().refusals;
        let ends = view.wait_for(|view| view.session.is_some() || view.refusals > earlier);
        match tokio::time::timeout(self.shared.connect_timeout, ends).await {
            Ok(Ok(view)) => {
                view.session.ok_or_else(|| Error::Unavailable { cause: view.failures.clone() })
            }
            Ok(Err(_)) => Err(Error::Closed),
            Err(_) => Err(Error::Unavailable { cause: self.shared.view.borrow().failures.clone() }),
        }
    }
}

/// The changes of a client's [`ConnectionState`]. A slow reader skips to the latest.
pub struct ConnectionStates {
    view: watch::Receiver<View>,
    last: ConnectionState,
}

impl ConnectionStates {
    /// Waits for a state other than the last one given. `None` follows
    /// [`ConnectionState::Closed`]. Cancel safe.
    pub async fn next(&mut self) -> Option<ConnectionState> {
        let last = self.last;
        self.last = self.view.wait_for(|view| view.state != last).await.ok()?.state;
        Some(self.last)
    }
}

/// A [`Client`] that is tied to one session.
///
/// Once that session has ended, every call and watch made through this handle fails with
/// [`Error::SessionExpired`], where a plain client would go on in the next session. Use it for
/// work that relies on ephemeral nodes.
#[derive(Clone, Debug)]
pub struct Session {
    client: Client,
    id: SessionId,
}

impl Session {
    /// The session's id, as in [`Stat::ephemeral_owner`](crate::Stat::ephemeral_owner).
    pub fn id(&self) -> SessionId {
        self.id
    }

    /// The session's live lease, waiting for the next if the last has lapsed.
    ///
    /// # Errors
    /// [`Error::SessionExpired`] or [`Error::Closed`] if the session ends first.
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn lease(&self) -> Result<Lease> {
        let mut view = self.shared.view.clone();
        let is_settled = |view: &View| {
            view.session != Some(self.id) || view.lease.as_ref().is_some_and(Lease::is_live)
        };
        let view = view.wait_for(is_settled).await.map_err(|_| Error::Closed)?;
        match &view.lease {
            Some(lease) if view.session == Some(self.id) => Ok(lease.clone()),
            _ if view.state == ConnectionState::Closed => Err(Error::Closed),
            _ => Err(Error::SessionExpired {
                cause: "it ended while waiting for its lease".to_owned(),
            }),
        }
    }

    /// Waits until the client knows that the session is over, or has given up on it. Cancel safe.
    pub async fn ended(&self) {
        let mut view = self.shared.view.clone();
        let _ = view.wait_for(|view| view.session != Some(self.id)).await;
    }
}

impl Deref for Session {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
