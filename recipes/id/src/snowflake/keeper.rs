//! The task that keeps a generator's worker id leased and its time reserved.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use zabra_core::{Error as ClientError, Retry};

use super::cursor::Cursor;
use super::worker::{CHILDREN, WINDOW, Worker, ceiling_after};
use super::{Layout, Settings};
use crate::reservation::Attempts;
use crate::{Error, Result};

/// The ceiling is raised once fewer milliseconds than this are left below it.
const LOW_WATER: u64 = WINDOW / 3 * 2;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Keeper {
    pub settings: Settings,
    /// Set once the stored layout is known.
    pub cursor: OnceLock<Cursor>,
    pub demand: Notify,
    pub attempts: Attempts,
    /// The cursor switches workers under this lock, so its holder sees the two agree.
    worker: Mutex<Option<Worker>>,
}

impl Keeper {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            cursor: OnceLock::new(),
            demand: Notify::new(),
            attempts: Attempts::default(),
            worker: Mutex::new(None),
        }
    }

    pub async fn run(self: Arc<Self>) {
        let name = &self.settings.name;
        let (mut retry, mut failure, mut warned_at) = (name.retry(), None, None);
        loop {
            tokio::select! {
                () = self.demand.notified() => {}
                true = self.next_check(&mut retry, failure) => {}
            }
            let result = name.across_sessions(|| self.reserve()).await;
            self.warn_of_the_end(&mut warned_at);
            self.attempts.report(&result);
            failure = result.err();
        }
    }

    /// Gives back the worker id and its unused time, so the next holder need not start ahead of
    /// the clock. No ID may be taken after this.
    pub fn release(&self) {
        let mut worker = self.worker();
        if let (Some(worker), Some(cursor)) = (worker.take(), self.cursor.get()) {
            drop(worker.set_ceiling(cursor.first_unused_tick()));
        }
    }

    /// The layout in the tree, or `None` if the name does not exist.
    pub async fn stored_layout(&self) -> Result<Option<Layout>> {
        let Settings { name, layout: wanted, .. } = &self.settings;
        let path = name.path()?;
        let mut read = name.client.get(&path).await;
        if let Err(ClientError::NoNode { .. }) = read {
            read = name.client.get(&path).linearizable().await;
        }
        let stored = match read {
            Err(ClientError::NoNode { .. }) => return Ok(None),
            read => Layout::from_stored(&path, name.unless_deleted(&read?.data)?)?,
        };
        match self.cursor.get().map(|cursor| cursor.layout).or(*wanted) {
            Some(wanted) if wanted != stored => {
                Err(Error::LayoutMismatch { name: name.text.clone(), stored, wanted })
            }
            _ => Ok(Some(stored)),
        }
    }

    /// Waits until the ceiling should be looked at unasked. `false` means never.
    async fn next_check(&self, retry: &mut Retry, failure: Option<Error>) -> bool {
        // A generator that has never had a worker id tries only when it is asked to.
        if self.cursor.get().is_none_or(|cursor| cursor.ceiling() == 0) {
            return false;
        }
        if let Some(error) = failure {
            return retry.after(error).await.is_ok();
        }
        retry.reset();
        tokio::time::sleep(CHECK_INTERVAL).await;
        true
    }

    async fn reserve(&self) -> Result<()> {
        if let Some(cursor) = self.cursor.get()
            && self.renew(cursor).await?
        {
            return Ok(());
        }
        let layout = self.open().await?;
        let cursor =
            self.cursor.get_or_init(|| Cursor::new(layout).scattered(self.settings.is_scattered));
        let (worker, ticks) = Worker::lease(&self.settings.name, layout, self.tick(cursor)).await?;
        let mut current = self.worker();
        cursor.switch(worker.id, ticks);
        *current = Some(worker);
        Ok(())
    }

    /// Raises the ceiling if it is near. `false` means that no worker id is leased.
    async fn renew(&self, cursor: &Cursor) -> Result<bool> {
        let tick = self.tick(cursor);
        let ceiling = ceiling_after(&self.settings.name, cursor.layout, tick)?;
        let written = match &*self.worker() {
            None => return Ok(false),
            Some(_) if cursor.ceiling() >= ceiling.min(tick + LOW_WATER) => return Ok(true),
            Some(worker) => worker.set_ceiling(ceiling),
        };
        match written.await {
            Ok(_) => cursor.extend(ceiling),
            Err(
                ClientError::SessionExpired { .. }
                | ClientError::NoNode { .. }
                | ClientError::ConditionFailed { .. },
            ) => {
                *self.worker() = None;
                return Ok(false);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }

    /// Creates the name if need be, and gives its layout.
    async fn open(&self) -> Result<Layout> {
        let name = &self.settings.name;
        if let Some(stored) = self.stored_layout().await? {
            return Ok(stored);
        }
        let known = self.cursor.get().map(|cursor| cursor.layout).or(self.settings.layout);
        let layout = known.unwrap_or(Layout::STANDARD);
        // A layout that has ended would spoil the name for good.
        ceiling_after(name, layout, layout.tick_at((self.settings.clock)()))?;
        name.create(&layout.to_stored(), &CHILDREN).await?;
        self.stored_layout().await?.ok_or_else(|| Error::Contended { name: name.text.clone() })
    }

    fn warn_of_the_end(&self, warned_at: &mut Option<Instant>) {
        if let Some(cursor) = self.cursor.get()
            && cursor.layout.is_ending(self.tick(cursor))
            && warned_at.is_none_or(|time| time.elapsed() >= WARNING_INTERVAL)
        {
            *warned_at = Some(Instant::now());
            let end = humantime::format_rfc3339_seconds(cursor.layout.end());
            let name = &self.settings.name.text;
            tracing::warn!("the time bits of {name:?} end at {end}; move to a new name by then");
        }
    }

    /// The tick from which IDs would go on now.
    fn tick(&self, cursor: &Cursor) -> u64 {
        cursor.layout.tick_at((self.settings.clock)()).max(cursor.first_unused_tick())
    }

    fn worker(&self) -> MutexGuard<'_, Option<Worker>> {
        self.worker.lock().expect("nothing panics under this lock")
    }
}
