//! The handle that applications hold, and how its calls reach the driver.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};

use super::driver::{Caller, Command, Driver};
use super::link::Link;
use super::machine::SessionMachine;
use super::session::{ConnectionState, View};
use super::watch::Subscription;
use crate::limits::{MAX_QUEUED_REQUESTS, MAX_REQUEST_BYTES};
use crate::protocol::{Reply, Request, WatchId};
use crate::{Error, Result, SessionId, path};

/// A request counts as at least this many bytes, so one bound covers both count and size.
const MIN_CHARGE: usize = 2 << 10;
const MAX_QUEUED_BYTES: usize = MAX_QUEUED_REQUESTS * MIN_CHARGE;

/// A connection to an ensemble. Clones are cheap, and share one session.
///
/// The client moves between servers by itself, and opens a new session when one expires. Calls
/// only wait through all that; see [`Session`](crate::Session) for work that must not outlive one.
///
/// A call is issued when it is awaited or its `send` is called, and takes effect in that order.
///
/// # Errors
/// Besides those that a call lists, any call can fail with [`Error::BadPath`],
/// [`Error::Denied`], [`Error::TooLarge`], [`Error::Overloaded`], [`Error::SessionExpired`],
/// [`Error::Unavailable`] or [`Error::Closed`].
///
/// # Cancel safety
/// Every future can be dropped. A write that was issued still takes effect, exactly once; a
/// watch or an [`OwnedNode`](crate::OwnedNode) that it would have returned is removed.
#[derive(Clone)]
pub struct Client {
    pub(super) shared: Arc<Shared>,
    /// The prefix of every path; empty without a chroot.
    root: Arc<str>,
    pub(super) pin: Option<SessionId>,
}

pub(super) struct Shared {
    commands: mpsc::UnboundedSender<Command>,
    queued: Arc<AtomicUsize>,
    last_watch_id: AtomicU64,
    pub view: watch::Receiver<View>,
    pub connect_timeout: Duration,
    pub runtime: tokio::runtime::Handle,
}

impl Client {
    pub(super) fn start(
        machine: SessionMachine<Caller>,
        link: Link,
        connect_timeout: Duration,
    ) -> Self {
        let (commands, inbox) = mpsc::unbounded_channel();
        let mut first_view = View::without_session(ConnectionState::Connecting);
        first_view.failures = link.failures();
        let (publisher, view) = watch::channel(first_view);
        let queued = Arc::new(AtomicUsize::new(0));
        let runtime = tokio::runtime::Handle::current();
        runtime.spawn(
            Driver::new(machine, link, connect_timeout, publisher, queued.clone()).run(inbox),
        );
        let shared = Shared {
            commands,
            queued,
            last_watch_id: AtomicU64::new(0),
            view,
            connect_timeout,
            runtime,
        };
        Self { shared: Arc::new(shared), root: "".into(), pin: None }
    }

    /// A handle on the same session that sees the node at `path` as its root.
    ///
    /// # Errors
    /// [`Error::BadPath`].
    pub fn chroot(&self, path: &str) -> Result<Self> {
        let root = self.rooted(path.to_owned())?;
        Ok(Self { root: root.trim_end_matches('/').into(), ..self.clone() })
    }

    /// Ends the session, for every clone, once the calls already issued have taken effect. Its
    /// leases lapse and its ephemeral nodes go at once, rather than after the timeout.
    ///
    /// It waits at most five seconds for the ensemble. Dropping every handle closes the
    /// session too, provided that the runtime lives long enough.
    ///
    /// # Cancel safety
    /// Once polled, the close goes ahead.
    pub async fn close(&self) {
        self.command(Command::Close);
        self.shared.commands.closed().await;
    }

    /// A handle on the same session that sees the whole tree.
    pub(super) fn unrooted(&self) -> Self {
        Self { root: "".into(), ..self.clone() }
    }

    pub(super) fn root_len(&self) -> usize {
        self.root.len()
    }

    /// Checks a caller's path and puts it under the root.
    pub(super) fn rooted(&self, path: String) -> Result<String> {
        path::validate(&path)?;
        Ok(self.under_root(path))
    }

    pub(super) fn under_root(&self, path: String) -> String {
        match (&*self.root, path.as_str()) {
            ("", _) => path,
            (root, "/") => root.to_owned(),
            (root, path) => [root, path].concat(),
        }
    }

    pub(super) fn next_watch_id(&self) -> WatchId {
        WatchId(self.shared.last_watch_id.fetch_add(1, Ordering::Relaxed) + 1)
    }

    /// Issues a request, if it is within the limits.
    pub(super) fn submit(
        &self,
        request: Request,
        subscription: Option<&Subscription>,
    ) -> Result<oneshot::Receiver<Result<Reply>>> {
        let size = request.weight();
        if size > MAX_REQUEST_BYTES {
            let path = match &request {
                Request::Write { changes, .. } => changes[0].path(),
                Request::ReadMany { queries } => queries[0].path(),
                _ => "",
            };
            let path = unroot(path.to_owned(), self.root_len());
            return Err(Error::TooLarge { path, size, limit: MAX_REQUEST_BYTES });
        }
        let charge = size.max(MIN_CHARGE);
        if self.shared.queued.fetch_add(charge, Ordering::Relaxed) + charge > MAX_QUEUED_BYTES {
            self.shared.queued.fetch_sub(charge, Ordering::Relaxed);
            return Err(Error::Overloaded);
        }
        Ok(self.submit_charged(request, charge, subscription))
    }

    /// Issues a request whatever the queue holds. Cleaning up must never be refused.
    pub(super) fn submit_charged(
        &self,
        request: Request,
        charge: usize,
        subscription: Option<&Subscription>,
    ) -> oneshot::Receiver<Result<Reply>> {
        let (reply, receiver) = oneshot::channel();
        let (watch, mailbox) = subscription.map(Subscription::address).unzip();
        let caller =
            Caller { reply: Some(reply), pin: self.pin, root_len: self.root_len(), charge, watch };
        self.command(Command::Submit { request, caller, mailbox });
        receiver
    }

    /// A driver that has stopped drops the command, which its caller sees as [`Error::Closed`].
    pub(super) fn command(&self, command: Command) {
        let _ = self.shared.commands.send(command);
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("state", &self.state())
            .field("root", &self.root)
            .finish_non_exhaustive()
    }
}

/// A server's path as a caller under a root of `root_len` bytes knows it.
pub(super) fn unroot(path: String, root_len: usize) -> String {
    match path.get(root_len..) {
        _ if root_len == 0 => path,
        Some("") | None => "/".to_owned(),
        Some(rest) => rest.to_owned(),
    }
}
