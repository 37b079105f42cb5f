//! Time-ordered IDs, made unique by leased worker ids and reserved time.

mod cursor;
mod keeper;
mod layout;
mod worker;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use zabra_core::{Acl, Client};

use self::cursor::Refusal;
use self::keeper::Keeper;
pub use self::layout::{Layout, Parts};
use crate::name::Name;
use crate::reservation::gather;
use crate::{Error, Result};

/// Gives IDs that are ordered by time. Clones are cheap and share one worker id, which is given
/// back when the last is dropped. Each option makes a new generator, so set them before cloning.
///
/// # Guarantee
/// No two generators of one name give the same ID, whatever their clocks do and however long
/// they are paused: a worker id's time is reserved on a majority before it is used, and its next
/// holder starts above that. One generator's IDs rise, and it outlasts an outage of about ten
/// seconds without waiting.
///
/// An ID's time is never earlier than the clock's. It is later by up to 50 ms while demand
/// exceeds the layout's rate, and by more after a clock was set back, until that catches up.
///
/// # Errors
/// A call that has to wait for a reservation can fail with [`Error::BadName`],
/// [`Error::LayoutMismatch`], [`Error::NoFreeWorker`], [`Error::OutOfTime`] or [`Error::Client`].
///
/// # Cancel safety
/// Dropping a future can lose its IDs, and nothing else.
#[derive(Clone)]
#[must_use]
pub struct Snowflake(Arc<Shared>);

impl Snowflake {
    /// The name of the series that [`leaf`](Self::leaf) draws from.
    pub const LEAF_NAME: &str = "leaf";

    /// A generator that goes on from Meituan's Leaf, whose keys all share one series: it has the
    /// name [`LEAF_NAME`](Self::LEAF_NAME) and [`Layout::LEAF`], and is
    /// [`scattered`](Self::scattered).
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn leaf(client: &Client) -> Self {
        Self::new(client, Self::LEAF_NAME).layout(Layout::LEAF).scattered()
    }

    /// The snowflake generator called `name`, which is created on first use.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn new(client: &Client, name: impl Into<String>) -> Self {
        Self::with(Settings {
            name: Name::new(client, "snowflake", name.into()),
            layout: None,
            is_scattered: false,
            clock: Arc::new(SystemTime::now),
            runtime: Handle::current(),
        })
    }

    /// Creates the name with this layout, and refuses to work if it has another. By default a
    /// generator takes the name's layout, and a new name gets [`Layout::STANDARD`].
    pub fn layout(self, layout: Layout) -> Self {
        self.changed(|settings| settings.layout = Some(layout))
    }

    /// Starts each millisecond at a random number in the first quarter of the sequence, and not
    /// at zero. At a low rate, `id % shards` is then even for up to 1,024 shards of a 12-bit
    /// sequence, where it would always be zero.
    pub fn scattered(self) -> Self {
        self.changed(|settings| settings.is_scattered = true)
    }

    /// Reads the time from `clock` and not from the system. No clock can cause a repeat.
    pub fn clock(self, clock: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.changed(|settings| settings.clock = Arc::new(clock))
    }

    /// Gives the nodes that this generator creates this ACL.
    pub fn acl(self, acl: impl Into<Vec<Acl>>) -> Self {
        self.changed(|settings| settings.name.acl = Some(acl.into()))
    }

    #[cfg(feature = "service")]
    pub(crate) fn max_names(self, limit: u64) -> Self {
        self.changed(|settings| settings.name.max_names = Some(limit))
    }

    /// The next ID. It waits only at first use, after a long outage or a leap of the clock, and
    /// when demand exceeds the layout's rate.
    pub async fn next(&self) -> Result<u64> {
        match self.try_next() {
            Some(id) => Ok(id),
            None => Ok(Box::pin(self.take_or_wait(1)).await?.start),
        }
    }

    /// The next ID unless [`next`](Self::next) would have to wait for it, from any thread.
    pub fn try_next(&self) -> Option<u64> {
        self.take(1).ok().map(|ids| ids.start)
    }

    /// The next `count` IDs, in rising order.
    ///
    /// # Errors
    /// [`Error::BadCount`] unless `count` is 1 to 2^20.
    pub async fn next_batch(&self, count: usize) -> Result<Vec<u64>> {
        gather(count, |most| self.take_or_wait(most)).await
    }

    /// The layout that is stored with the name, which decodes its IDs. This creates nothing and
    /// leases nothing.
    ///
    /// # Errors
    /// [`Error::UnknownName`].
    pub async fn stored_layout(&self) -> Result<Layout> {
        let keeper = &self.0.keeper;
        if let Some(cursor) = keeper.cursor.get() {
            return Ok(cursor.layout);
        }
        let unknown = || Error::UnknownName { name: keeper.settings.name.text.clone() };
        keeper.stored_layout().await?.ok_or_else(unknown)
    }

    /// Deletes the name for good, and gives `false` if there is none.
    ///
    /// # Guarantee
    /// No ID repeats: the name is not created again, and fails with [`Error::Deleted`].
    ///
    /// # Errors
    /// [`Error::InUse`] while any generator, this one included, leases a worker id.
    pub async fn delete(&self) -> Result<bool> {
        worker::delete(&self.0.keeper.settings.name).await
    }

    fn take(&self, most: u64) -> Result<Range<u64>, Refusal> {
        let Shared { keeper, task } = &*self.0;
        let taken = keeper.cursor.get().map_or(Err(Refusal::Unreserved), |cursor| {
            cursor.take(cursor.layout.tick_at((keeper.settings.clock)()), most)
        });
        if taken == Err(Refusal::Unreserved) {
            task.get_or_init(|| keeper.settings.runtime.spawn(keeper.clone().run()).abort_handle());
            keeper.demand.notify_one();
        }
        taken
    }

    async fn take_or_wait(&self, most: u64) -> Result<Range<u64>> {
        let reserved = || Some(self.take(most)).filter(|taken| *taken != Err(Refusal::Unreserved));
        loop {
            match self.0.keeper.attempts.wait_for(reserved).await? {
                Ok(ids) => return Ok(ids),
                Err(_) => tokio::time::sleep(Duration::from_millis(1)).await,
            }
        }
    }

    fn changed(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.0.keeper.settings.clone();
        change(&mut settings);
        Self::with(settings)
    }

    fn with(settings: Settings) -> Self {
        Self(Arc::new(Shared { keeper: Arc::new(Keeper::new(settings)), task: OnceLock::new() }))
    }
}

impl fmt::Debug for Snowflake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.0.keeper.settings.name.text;
        f.debug_struct("Snowflake").field("name", name).finish_non_exhaustive()
    }
}

#[derive(Clone)]
struct Settings {
    name: Name,
    layout: Option<Layout>,
    is_scattered: bool,
    clock: Arc<dyn Fn() -> SystemTime + Send + Sync>,
    runtime: Handle,
}

struct Shared {
    keeper: Arc<Keeper>,
    task: OnceLock<AbortHandle>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(task) = self.task.get() {
            task.abort();
        }
        self.keeper.release();
    }
}
