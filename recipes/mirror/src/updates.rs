//! The stream of changes, worked out as the difference between views.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::{Stream, StreamExt};
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;

use crate::{Entry, Mirror, View};

/// How one path differs between two views.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The node's whole path.
    pub path: String,
    /// What was there; `None` if the node was created.
    pub old: Option<Entry>,
    /// What is there now; `None` if the node was deleted. If it was deleted and created again,
    /// the two entries differ in [`Entry::czxid`].
    pub new: Option<Entry>,
}

/// A view, and how it differs from that of the previous update.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Update {
    /// The nodes after the changes.
    pub view: View,
    /// One for each path that differs, in byte order. Empty if only [`View::is_stale`] changed.
    pub changes: Vec<Change>,
}

/// The changes of a [`Mirror`], which it keeps running.
///
/// # Guarantee
/// Applying each update's changes to the previous view gives its view. An update covers whole
/// writes: one, or several if the reader was slow or the connection down. Nothing queues, so a
/// slow reader costs no more memory than the view it last saw.
#[derive(Debug)]
pub struct Updates {
    _mirror: Mirror,
    views: WatchStream<View>,
    last: Option<View>,
}

impl Updates {
    pub(crate) fn new(mirror: Mirror, views: watch::Receiver<View>) -> Self {
        Self { _mirror: mirror, views: WatchStream::new(views), last: None }
    }

    /// Waits for the next update; the first is ready at once. `None` once the client is closed.
    ///
    /// # Cancel safety
    /// Dropping the future loses no change.
    pub async fn next(&mut self) -> Option<Update> {
        StreamExt::next(self).await
    }
}

impl Stream for Updates {
    type Item = Update;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Update>> {
        while let Some(view) = ready!(self.views.poll_next_unpin(context)) {
            let last = self.last.replace(view.clone());
            let has_same_flag = last.as_ref().is_some_and(|last| last.is_stale == view.is_stale);
            let changes = last.unwrap_or_default().nodes.diff(&view.nodes);
            if !(has_same_flag && changes.is_empty()) {
                return Poll::Ready(Some(Update { view, changes }));
            }
        }
        Poll::Ready(None)
    }
}
