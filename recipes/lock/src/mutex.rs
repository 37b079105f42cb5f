//! A lock that one contender holds at a time.

use std::time::Duration;

use zabra_core::Client;

use crate::contender::MUTEX_PREFIX;
use crate::line::{Line, line_methods};
use crate::{Contender, Guard, Mode, Result};

/// A lock that one contender holds at a time, first come first served.
///
/// It excludes Curator's `InterProcessMutex` on the same path. Each waiter watches only the one
/// ahead, so a hand-off costs the same however many wait.
#[derive(Clone, Debug)]
pub struct Mutex {
    line: Line,
}

impl Mutex {
    /// The lock at `path`. Missing nodes are made as containers when it is first taken.
    pub fn new(client: &Client, path: impl Into<String>) -> Self {
        Self { line: Line::new(client, path.into()) }
    }

    line_methods!();

    /// Waits for the lock.
    ///
    /// # Guarantee
    /// The ensemble recognises at most one holder, and each holder's [`Guard::token`] exceeds
    /// every earlier one.
    ///
    /// # Errors
    /// [`Error::Client`](crate::Error::Client), with `SessionExpired` if the session ends
    /// first; [`Error::Lost`](crate::Error::Lost) if someone deleted this contender's node.
    ///
    /// # Cancel safety
    /// Dropping the future leaves the line.
    pub async fn lock(&self) -> Result<Guard> {
        self.line.take(MUTEX_PREFIX, Mode::Exclusive).await
    }

    /// As [`lock`](Self::lock), but gives `None` if anyone is ahead.
    pub async fn try_lock(&self) -> Result<Option<Guard>> {
        self.line.try_take(MUTEX_PREFIX, Mode::Exclusive).await
    }

    /// As [`lock`](Self::lock), but gives `None` after `limit`. Zero means
    /// [`try_lock`](Self::try_lock).
    pub async fn try_lock_for(&self, limit: Duration) -> Result<Option<Guard>> {
        self.line.try_take_for(MUTEX_PREFIX, Mode::Exclusive, limit).await
    }

    /// The first of the [`contenders`](Self::contenders), without reading the rest.
    pub async fn holder(&self) -> Result<Option<Contender>> {
        Ok(self.line.contenders(1).await?.pop())
    }
}
