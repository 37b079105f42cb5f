//! Watches as values: dropping one removes it from the server.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use super::driver::Command;
use super::handle::Client;
use super::pending::Pending;
use crate::protocol::{Query, Request, WatchId, WatchKind};
use crate::{Error, Event, EventKind, Result};

/// How much a watcher may leave unread before it all gives way to one resync.
const MAX_UNREAD_BYTES: usize = 32 << 20;

impl Client {
    /// Watches a path, whether or not it exists, until the [`Watcher`] is dropped.
    ///
    /// # Errors
    /// [`Error::TooManyWatches`].
    pub fn watch(&self, path: impl Into<String>) -> Watch<'_> {
        Watch { client: self, path: path.into(), kind: WatchKind::Persistent, with_data: false }
    }
}

/// A persistent watch that is yet to be set. By default it hears of the node and of its list
/// of children.
#[must_use = "nothing is watched until this is awaited or sent"]
pub struct Watch<'a> {
    client: &'a Client,
    path: String,
    kind: WatchKind,
    with_data: bool,
}

impl Watch<'_> {
    /// Hears every create, set and delete at or below the path, and no
    /// [`EventKind::ChildrenChanged`].
    pub fn recursive(mut self) -> Self {
        self.kind = WatchKind::Recursive;
        self
    }

    /// Puts the node's new content in each event, so that no read need follow.
    pub fn with_data(mut self) -> Self {
        self.with_data = true;
        self
    }

    /// Issues the request now.
    pub fn send(self) -> Pending<Watcher> {
        let Self { client, path, kind, with_data } = self;
        let subscription = Subscription::new(client, path.clone(), kind);
        let reply = client.rooted(path).and_then(|path| {
            let query = Query::Watch { path, id: subscription.id, kind, with_data, seen: None };
            client.submit(Request::read(query), Some(&subscription))
        });
        Pending::new(reply, |_| Some(Ok(Watcher(subscription))))
    }
}

impl IntoFuture for Watch<'_> {
    type Output = Result<Watcher>;
    type IntoFuture = Pending<Watcher>;

    fn into_future(self) -> Pending<Watcher> {
        self.send()
    }
}

/// Every change to what is watched, in order, one write at a time.
///
/// # Guarantee
/// A write's events are here before any reply to this session reflects that write. After a
/// reconnect, a new session, or 32 MiB left unread, an [`EventKind::Resync`] stands for
/// whatever was missed. Changes to nodes that the client may not read are left out.
#[derive(Debug)]
pub struct Watcher(Subscription);

impl Watcher {
    /// Waits for the events of the next write; a `multi` comes whole. Never empty.
    ///
    /// # Errors
    /// [`Error::Closed`]; [`Error::SessionExpired`] only if it was set through a
    /// [`Session`](crate::Session). The watch is then over.
    ///
    /// # Cancel safety
    /// Dropping the future loses no event.
    pub async fn next(&mut self) -> Result<Vec<Event>> {
        std::future::poll_fn(|context| self.0.mailbox.poll(Some(context.waker()))).await
    }

    /// The events of the next write, if they have arrived.
    ///
    /// # Errors
    /// As for [`next`](Self::next).
    pub fn try_next(&mut self) -> Result<Option<Vec<Event>>> {
        match self.0.mailbox.poll(None) {
            Poll::Ready(events) => events.map(Some),
            Poll::Pending => Ok(None),
        }
    }
}

/// The stream ends where [`Watcher::next`] fails.
impl futures_core::Stream for Watcher {
    type Item = Vec<Event>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Vec<Event>>> {
        self.0.mailbox.poll(Some(context.waker())).map(Result::ok)
    }
}

/// The next change to what a read saw. It survives reconnects.
///
/// It gives [`EventKind::Resync`] when a change cannot be ruled out, and fails with
/// [`Error::SessionExpired`] or [`Error::Closed`] when the session ends first.
#[derive(Debug)]
#[must_use = "dropping this removes the watch"]
pub struct OneShot(pub(super) Subscription);

impl Future for OneShot {
    type Output = Result<Event>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Event>> {
        self.0.mailbox.poll(Some(context.waker())).map_ok(|mut events| events.swap_remove(0))
    }
}

/// One watch, from before its request is issued until it is dropped.
pub(super) struct Subscription {
    client: Client,
    id: WatchId,
    kind: WatchKind,
    mailbox: Arc<Mailbox>,
}

impl Subscription {
    pub fn new(client: &Client, path: String, kind: WatchKind) -> Self {
        let mailbox = Arc::new(Mailbox { path, inner: Mutex::default() });
        Self { client: client.clone(), id: client.next_watch_id(), kind, mailbox }
    }

    pub fn id(&self) -> WatchId {
        self.id
    }

    pub fn address(&self) -> (WatchId, Arc<Mailbox>) {
        (self.id, self.mailbox.clone())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let path = self.client.under_root(self.mailbox.path.clone());
        self.client.command(Command::Unwatch { id: self.id, path, kind: self.kind });
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.mailbox.path.fmt(f)
    }
}

/// Events on their way from the driver to a watch's owner.
pub(super) struct Mailbox {
    /// As the watch's owner gave it.
    pub path: String,
    inner: Mutex<Unread>,
}

#[derive(Default)]
struct Unread {
    batches: VecDeque<Vec<Event>>,
    bytes: usize,
    end: Option<Error>,
    waker: Option<Waker>,
}

impl Mailbox {
    /// `batch` must not be empty.
    pub fn push(&self, mut batch: Vec<Event>) {
        let mut unread = self.lock();
        if unread.bytes + size_of_batch(&batch) > MAX_UNREAD_BYTES {
            batch = vec![Event::new(EventKind::Resync, &self.path, batch[0].zxid)];
            unread.batches.clear();
            unread.bytes = 0;
        }
        unread.bytes += size_of_batch(&batch);
        unread.batches.push_back(batch);
        unread.waker.take().into_iter().for_each(Waker::wake);
    }

    pub fn end(&self, error: Error) {
        let mut unread = self.lock();
        unread.end = Some(error);
        unread.waker.take().into_iter().for_each(Waker::wake);
    }

    fn poll(&self, waker: Option<&Waker>) -> Poll<Result<Vec<Event>>> {
        let mut unread = self.lock();
        if let Some(batch) = unread.batches.pop_front() {
            unread.bytes -= size_of_batch(&batch);
            return Poll::Ready(Ok(batch));
        }
        if let Some(error) = &unread.end {
            return Poll::Ready(Err(error.clone()));
        }
        if let Some(waker) = waker {
            unread.waker = Some(waker.clone());
        }
        Poll::Pending
    }

    fn lock(&self) -> MutexGuard<'_, Unread> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn size_of_batch(batch: &[Event]) -> usize {
    let data_len = |event: &Event| event.node.as_ref().map_or(0, |node| node.data.len());
    batch.iter().map(|event| size_of::<Event>() + event.path.len() + data_len(event)).sum()
}
