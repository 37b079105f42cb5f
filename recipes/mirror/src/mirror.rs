//! The handle that applications hold.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::AbortHandle;
use zabra_core::{Client, Error, Result};

use crate::load::load;
use crate::nodes::Scope;
use crate::updater::{Flush, Updater};
use crate::{Updates, View};

/// Calls of [`Mirror::sync`] queued for the updater. Further ones wait their turn.
const MAX_QUEUED_FLUSHES: usize = 64;

/// A local copy of a subtree, kept current by a background task.
///
/// Clones share the copy. The task and its watch end when the last clone and the last of its
/// [`Updates`] are dropped.
#[derive(Clone, Debug)]
pub struct Mirror(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    client: Client,
    view: watch::Receiver<View>,
    flushes: mpsc::Sender<Flush>,
    updater: AbortHandle,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.updater.abort();
    }
}

impl Mirror {
    /// Mirrors `path` and everything below it. The path need not exist, now or later. The first
    /// view holds every write that any client completed before this call.
    ///
    /// Through a [`Session`](zabra_core::Session), it stays stale once that session has ended.
    ///
    /// # Errors
    /// [`Error::Denied`] if `path` itself may not be read, [`Error::TooManyWatches`], and those
    /// of any [`Client`] call. Once this has returned, the mirror retries by itself.
    ///
    /// # Cancel safety
    /// Dropping the future leaves no watch behind.
    pub async fn new(client: &Client, path: impl Into<String>) -> Result<Self> {
        Self::with_depth(client, path, usize::MAX).await
    }

    /// As [`new`](Self::new), down to `depth` levels below `path`: 0 is the node alone, and 1
    /// adds its children. With a depth above 0, deeper writes are received and discarded.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub async fn with_depth(
        client: &Client,
        path: impl Into<String>,
        depth: usize,
    ) -> Result<Self> {
        let scope = Scope { root: path.into(), depth };
        zabra_core::path::validate(&scope.root)?;
        let loaded = load(client, &scope).await?;
        let (publisher, view) =
            watch::channel(View { nodes: loaded.nodes.clone(), is_stale: false });
        let (flushes, inbox) = mpsc::channel(MAX_QUEUED_FLUSHES);
        let updater = Updater {
            client: client.clone(),
            scope,
            view: publisher,
            flushes: inbox,
            waiting: Vec::new(),
        };
        let updater = tokio::spawn(updater.run(loaded)).abort_handle();
        Ok(Self(Arc::new(Shared { client: client.clone(), view, flushes, updater })))
    }

    /// The latest view. This copies no nodes and makes no request.
    pub fn view(&self) -> View {
        self.0.view.borrow().clone()
    }

    /// The changes from an empty tree onwards: the first update lists every node as new.
    pub fn updates(&self) -> Updates {
        Updates::new(self.clone(), self.0.view.clone())
    }

    /// A view that holds every write that any client completed before this call. Later calls of
    /// [`view`](Self::view) hold them too. It costs a round between the servers.
    ///
    /// # Errors
    /// Those of any [`Client`] call, or whatever keeps a stale mirror from catching up.
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn sync(&self) -> Result<View> {
        self.0.client.sync().await?;
        let (flush, flushed) = oneshot::channel();
        self.0.flushes.send(flush).await.map_err(|_| Error::Closed)?;
        flushed.await.unwrap_or(Err(Error::Closed))
    }

    /// Waits for a view, this one or a later, that `is_wanted` accepts. Stale views are offered
    /// too, and states that pass quickly may be skipped.
    ///
    /// # Errors
    /// [`Error::Closed`] if the client is closed first.
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn wait_for(&self, mut is_wanted: impl FnMut(&View) -> bool) -> Result<View> {
        let mut views = self.0.view.clone();
        loop {
            let view = views.borrow_and_update().clone();
            if is_wanted(&view) {
                return Ok(view);
            }
            views.changed().await.map_err(|_| Error::Closed)?;
        }
    }
}
