//! A lock that many readers or one writer hold.

use std::time::Duration;

use zabra_core::Client;

use crate::contender::{READER_PREFIX, WRITER_PREFIX};
use crate::line::{Line, line_methods};
use crate::{Guard, Mode, Result};

/// A lock that many readers or one writer hold, first come first served.
///
/// # Guarantee
/// A reader waits for every writer ahead of it and a writer for everyone ahead, so neither
/// starves. Its nodes are named as those of Curator's `InterProcessReadWriteLock`.
///
/// Every call has the errors and the cancel safety of [`Mutex::lock`](crate::Mutex::lock).
#[derive(Clone, Debug)]
pub struct RwLock {
    line: Line,
}

impl RwLock {
    /// The lock at `path`. Missing nodes are made as containers when it is first taken.
    pub fn new(client: &Client, path: impl Into<String>) -> Self {
        Self { line: Line::new(client, path.into()) }
    }

    line_methods!();

    /// Waits until no writer is ahead.
    pub async fn read(&self) -> Result<Guard> {
        self.line.take(READER_PREFIX, Mode::Shared).await
    }

    /// As [`read`](Self::read), but gives `None` if a writer is ahead.
    pub async fn try_read(&self) -> Result<Option<Guard>> {
        self.line.try_take(READER_PREFIX, Mode::Shared).await
    }

    /// As [`read`](Self::read), but gives `None` after `limit`. Zero means
    /// [`try_read`](Self::try_read).
    pub async fn try_read_for(&self, limit: Duration) -> Result<Option<Guard>> {
        self.line.try_take_for(READER_PREFIX, Mode::Shared, limit).await
    }

    /// Waits until nobody is ahead.
    pub async fn write(&self) -> Result<Guard> {
        self.line.take(WRITER_PREFIX, Mode::Exclusive).await
    }

    /// As [`write`](Self::write), but gives `None` if anyone is ahead.
    pub async fn try_write(&self) -> Result<Option<Guard>> {
        self.line.try_take(WRITER_PREFIX, Mode::Exclusive).await
    }

    /// As [`write`](Self::write), but gives `None` after `limit`. Zero means
    /// [`try_write`](Self::try_write).
    pub async fn try_write_for(&self, limit: Duration) -> Result<Option<Guard>> {
        self.line.try_take_for(WRITER_PREFIX, Mode::Exclusive, limit).await
    }
}
