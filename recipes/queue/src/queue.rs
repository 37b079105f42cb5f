//! The handle on a queue: its options, putting, and counting.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::Serialize;
use zabra_core::Error::{ConditionFailed, NoNode};
use zabra_core::{Acl, Client, Condition, Node, Op, Session, path};

use crate::claim::Attempts;
use crate::error::unless_beaten;
use crate::layout::{CLAIMS, DEAD, DELAYED, ITEMS, Lane, Layout};
use crate::schedule::{self, Due, Schedule};
use crate::ticket::Ticket;
use crate::{Error, Item, MAX_DELAY, ROOT, Result};

const DEFAULT_MAX_ATTEMPTS: u32 = 5;

/// A session belongs to one process, so its id and this make an item's id unique.
static ITEMS_PUT: AtomicU64 = AtomicU64::new(0);

/// The names of all queues, sorted.
///
/// # Errors
/// [`Error::Client`].
///
/// # Cancel safety
/// It changes nothing.
pub async fn queues(client: &Client) -> Result<Vec<String>> {
    client.sync().await?;
    let mut names = unless_beaten(client.children(ROOT).await)?.unwrap_or_default();
    names.sort_unstable();
    Ok(names)
}

/// The name of the queue that the node at `path` is, or is a part of. It need not exist.
///
/// ```
/// assert_eq!(zabra_queue::queue_at("/zabra/queue/mail/dead"), Some("mail"));
/// assert_eq!(zabra_queue::queue_at("/zabra/queues/mail"), None);
/// ```
pub fn queue_at(path: &str) -> Option<&str> {
    path.strip_prefix(ROOT)?.strip_prefix('/')?.split('/').next()
}

/// A handle on one queue, for producers and consumers alike. Clones are cheap.
///
/// The queue comes into being when it is first used. Options belong to the handle and are not
/// stored, so give every handle the same.
///
/// # Errors
/// Any call can fail with [`Error::Client`], with `BadPath` if the name cannot be that of a node.
#[derive(Clone, Debug)]
pub struct Queue {
    pub(crate) client: Client,
    pub(crate) layout: Arc<Layout>,
    pub(crate) schedule: Arc<Schedule>,
    pub(crate) attempts: Attempts,
    capacity: Option<u64>,
}

/// How many items a queue holds, in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Depth {
    /// Those that wait for a consumer, and those of a dead consumer that no other has seen to yet.
    pub ready: u64,
    /// Those that wait for their time.
    pub delayed: u64,
    /// Those that consumers are working on.
    pub claimed: u64,
    /// Dead letters.
    pub dead: u64,
}

impl Queue {
    /// The queue called `name`, which is kept under `/zabra/queue/NAME`.
    pub fn new(client: &Client, name: impl Into<String>) -> Self {
        Self {
            client: client.clone(),
            layout: Arc::new(Layout::new(name.into())),
            schedule: Arc::default(),
            attempts: Attempts { limit: DEFAULT_MAX_ATTEMPTS, backoff: Duration::ZERO },
            capacity: None,
        }
    }

    /// Gives this ACL to every node of the queue that this handle makes, as producer or
    /// consumer. Both need to read, write, create and delete.
    #[must_use]
    pub fn acl(mut self, entries: impl Into<Vec<Acl>>) -> Self {
        Arc::make_mut(&mut self.layout).acl = Some(entries.into());
        self
    }

    /// Refuses a put that would leave more than `items` in the queue, in whatever state, dead
    /// letters included. By default only the ensemble's own limit applies.
    #[must_use]
    pub fn capacity(mut self, items: u64) -> Self {
        self.capacity = Some(items);
        self
    }

    /// How often an item is delivered before it becomes a dead letter: at least once, and by
    /// default five times. The limit of the consumer that claims an item is the one that counts.
    #[must_use]
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.attempts.limit = attempts;
        self
    }

    /// Delays an item that this handle's consumer gives back or drops: by `first` after its first
    /// attempt, and twice as long after each further one, up to an hour. By default it does not.
    #[must_use]
    pub fn backoff(mut self, first: Duration) -> Self {
        self.attempts.backoff = first.min(MAX_DELAY);
        self
    }

    /// The path of the queue's node.
    pub fn path(&self) -> &str {
        &self.layout.root
    }

    /// Adds an item, exactly once, and gives its id.
    ///
    /// # Errors
    /// [`Error::Full`], [`Error::BadDelay`]. After `SessionExpired` it may or may not be there.
    ///
    /// # Cancel safety
    /// The item is put whole or not at all.
    pub async fn put(&self, item: impl Into<Item>) -> Result<String> {
        Ok(self.put_all([item.into()]).await?.swap_remove(0))
    }

    /// Adds all of `items` in order as one write, or none, and gives their ids.
    ///
    /// # Errors
    /// As for [`put`](Self::put), and `TooLarge` past
    /// [`MAX_REQUEST_BYTES`](zabra_core::limits::MAX_REQUEST_BYTES). An item takes about 200
    /// bytes beyond its data.
    ///
    /// # Cancel safety
    /// They are all put or none is.
    pub async fn put_all(
        &self,
        items: impl IntoIterator<Item = impl Into<Item>>,
    ) -> Result<Vec<String>> {
        let items: Vec<Item> = items.into_iter().map(Into::into).collect();
        let (session, layout) = (self.session().await?, &self.layout);
        let mut ids = Vec::with_capacity(items.len());
        let mut ops = vec![Op::check(&layout.root, Condition::Exists)];
        for item in items {
            let number = ITEMS_PUT.fetch_add(1, Ordering::Relaxed);
            let id = format!("{:x}-{number:x}", session.id().0);
            let ticket = Ticket::new(item.priority);
            ops.push(layout.create(layout.node(ITEMS, &id), item.data));
            match Due::after(item.delay)? {
                Some(due) => ops.extend(due.file(layout, &id, ticket)),
                None => ops.push(layout.enqueue(&id, ticket, Lane::Fresh)),
            }
            ids.push(id);
        }
        if ids.is_empty() {
            return Ok(ids);
        }
        let limit = self.capacity.map(Condition::MaxChildren);
        ops.extend(limit.map(|limit| Op::check(layout.folder(ITEMS), limit)));
        let mut written = session.multi(ops.clone()).await;
        if let Err(NoNode { .. }) = written {
            layout.make_root(&session).await?;
            written = session.multi(ops).await;
        }
        match (written, self.capacity) {
            (Ok(_), _) => Ok(ids),
            (Err(ConditionFailed { .. }), Some(capacity)) => {
                Err(Error::Full { queue: layout.name.clone(), capacity })
            }
            (Err(error), _) => Err(error.into()),
        }
    }

    /// Counts the items as of now. Delayed items that are due count as ready, though of those
    /// that fell due over hours with no consumer, only the earliest may.
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn depth(&self) -> Result<Depth> {
        let session = self.session().await?;
        session.sync().await?;
        let [items, delayed, claims, dead] =
            self.read_folders(&session, [ITEMS, DELAYED, CLAIMS, DEAD]).await?;
        let mut delayed = delayed.as_ref().map_or(0, schedule::count);
        if delayed > 0 {
            delayed -= schedule::count_due(&session, &self.layout).await?.min(delayed);
        }
        let (claimed, dead) = (child_count(&claims), child_count(&dead));
        let ready = child_count(&items).saturating_sub(delayed + claimed + dead);
        Ok(Depth { ready, delayed, claimed, dead })
    }

    /// The current session, once the queue's name is known to be good.
    pub(crate) async fn session(&self) -> Result<Session> {
        let name = &self.layout.name;
        path::validate_name(name)?;
        // "orders " would be a second queue, whose items the consumers of "orders" never see.
        if name.trim() != name {
            let reason = "remove the spaces around it";
            return Err(zabra_core::Error::BadPath { path: name.clone(), reason }.into());
        }
        Ok(self.client.session().await?)
    }

    /// Reads several of the queue's folders at one moment.
    pub(crate) async fn read_folders<const N: usize>(
        &self,
        session: &Session,
        folders: [&str; N],
    ) -> Result<[Option<Node>; N]> {
        let paths = folders.map(|folder| self.layout.folder(folder));
        let mut nodes = session.get_many(paths).await?.into_iter();
        Ok(std::array::from_fn(|_| nodes.next().flatten()))
    }
}

pub(crate) fn child_count(folder: &Option<Node>) -> u64 {
    folder.as_ref().map_or(0, |folder| folder.stat.num_children)
}
