//! A stream of what a node's children amount to.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::{Stream, StreamExt};
use zabra_core::Client;
use zabra_mirror::{Mirror, Updates, View};

use crate::Result;

/// The current state of an election or a group, then each new one.
///
/// # Guarantee
/// Every state is one that the ensemble was in, and a later one is never older. A slow reader
/// skips to the latest. It carries on by itself through outages and expired sessions.
pub struct Observer<T> {
    updates: Updates,
    path: String,
    read: fn(&View, &str) -> T,
    last: Option<T>,
}

impl<T: Clone + PartialEq + Unpin> Observer<T> {
    pub(crate) async fn new(
        client: &Client,
        path: &str,
        read: fn(&View, &str) -> T,
    ) -> Result<Self> {
        let updates = Mirror::with_depth(client, path, 1).await?.updates();
        Ok(Self { updates, path: path.to_owned(), read, last: None })
    }

    /// Waits for a state other than the last one given; the first is ready at once. `None` once
    /// the client is closed.
    ///
    /// # Cancel safety
    /// Dropping the future loses no change.
    pub async fn next(&mut self) -> Option<T> {
        StreamExt::next(self).await
    }
}

impl<T: Clone + PartialEq + Unpin> Stream for Observer<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        while let Some(update) = ready!(self.updates.poll_next_unpin(context)) {
            let state = Some((self.read)(&update.view, &self.path));
            if state != self.last {
                self.last.clone_from(&state);
                return Poll::Ready(state);
            }
        }
        Poll::Ready(None)
    }
}

impl<T> fmt::Debug for Observer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observer").field("path", &self.path).finish_non_exhaustive()
    }
}
