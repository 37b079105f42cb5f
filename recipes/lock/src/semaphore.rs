//! A lock that a set number of contenders hold at a time.

use std::time::Duration;

use zabra_core::Client;

use crate::contender::permit_prefix;
use crate::line::{Line, line_methods};
use crate::{Error, Guard, Mode, Result};

/// Every holder then fits in one page of a listing.
const MAX_PERMITS: u32 = 4000;

/// A set number of permits, handed out first come first served.
///
/// # Guarantee
/// The ensemble recognises at most that many holders. A release wakes the contender that it
/// admits, who tells the next that it is now first; nobody else stirs. So a waiter that has died
/// holds up those behind it until its session times out, even if several permits are free.
#[derive(Clone, Debug)]
pub struct Semaphore {
    line: Line,
    permits: u32,
}

impl Semaphore {
    /// The semaphore at `path`, with 1 to 4,000 permits. Every user must give the same number.
    pub fn new(client: &Client, path: impl Into<String>, permits: u32) -> Self {
        Self { line: Line::new(client, path.into()), permits }
    }

    line_methods!();

    /// Waits for one permit.
    ///
    /// # Errors
    /// Those of [`Mutex::lock`](crate::Mutex::lock); [`Error::BadPermits`]; [`Error::Mismatch`]
    /// if someone ahead gave another number of permits.
    ///
    /// # Cancel safety
    /// Dropping the future leaves the line.
    pub async fn acquire(&self) -> Result<Guard> {
        self.line.take(&permit_prefix(self.permits), self.mode()?).await
    }

    /// As [`acquire`](Self::acquire), but gives `None` if no permit is free.
    pub async fn try_acquire(&self) -> Result<Option<Guard>> {
        self.try_acquire_for(Duration::ZERO).await
    }

    /// As [`acquire`](Self::acquire), but gives `None` after `limit`. Zero means
    /// [`try_acquire`](Self::try_acquire).
    pub async fn try_acquire_for(&self, limit: Duration) -> Result<Option<Guard>> {
        self.line.try_take_for(&permit_prefix(self.permits), self.mode()?, limit).await
    }

    fn mode(&self) -> Result<Mode> {
        let permits = self.permits;
        if !(1..=MAX_PERMITS).contains(&permits) {
            let path = self.line.path.clone();
            return Err(Error::BadPermits { path, permits, limit: MAX_PERMITS });
        }
        Ok(Mode::Permit(permits))
    }
}
