//! A gate that is shut while a node exists.

use zabra_core::Error::{NoNode, NodeExists, SessionExpired};
use zabra_core::{Acl, Client};

use crate::{Result, create};

/// A gate that holds back any number of processes while it is raised.
///
/// It is raised while its node exists, as Curator's `DistributedBarrier` is.
///
/// # Guarantee
/// It stays raised until someone lowers it, even if whoever raised it dies: a migration that
/// crashed halfway does not let anyone through.
#[derive(Clone, Debug)]
pub struct Barrier {
    client: Client,
    path: String,
    acl: Option<Vec<Acl>>,
}

impl Barrier {
    /// The barrier at `path`.
    pub fn new(client: &Client, path: impl Into<String>) -> Self {
        Self { client: client.clone(), path: path.into(), acl: None }
    }

    /// Gives this ACL to the barrier's node, and to its parents if they have to be made. It is
    /// the parent's ACL that says who may raise and lower.
    #[must_use]
    pub fn acl(mut self, entries: impl Into<Vec<Acl>>) -> Self {
        self.acl = Some(entries.into());
        self
    }

    /// Raises the barrier. Gives `false` if it was raised already.
    ///
    /// # Errors
    /// [`Error::Client`](crate::Error::Client).
    ///
    /// # Cancel safety
    /// Once polled, the write goes ahead.
    pub async fn raise(&self) -> Result<bool> {
        match self.client.multi([create(&self.path, &self.acl).with_container_parents()]).await {
            Err(NodeExists { .. }) => Ok(false),
            written => Ok(written.map(|_| true)?),
        }
    }

    /// Lets everyone through. Gives `false` if it was not raised.
    ///
    /// # Errors
    /// [`Error::Client`](crate::Error::Client).
    ///
    /// # Cancel safety
    /// Once polled, the write goes ahead.
    pub async fn lower(&self) -> Result<bool> {
        match self.client.delete(&self.path).await {
            Err(NoNode { .. }) => Ok(false),
            deleted => Ok(deleted.map(|()| true)?),
        }
    }

    /// Whether the barrier is raised as of now.
    ///
    /// # Errors
    /// [`Error::Client`](crate::Error::Client).
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn is_raised(&self) -> Result<bool> {
        Ok(self.client.exists(&self.path).linearizable().await?.is_some())
    }

    /// Waits until the barrier is down, or has been down at some moment since this call began.
    /// It carries on in a new session if this one expires.
    ///
    /// # Errors
    /// [`Error::Client`](crate::Error::Client), with `Unavailable` if no new session can be had.
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn wait(&self) -> Result<()> {
        let mut raised_by = None;
        loop {
            // A lagging server might not have heard that the barrier was raised.
            let (stat, changed) = self.client.exists(&self.path).linearizable().watch().await?;
            if stat.is_none_or(|stat| *raised_by.get_or_insert(stat.czxid) != stat.czxid) {
                return Ok(());
            }
            match changed.await {
                Ok(_) | Err(SessionExpired { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}
