//! What the generators that reserve ahead have in common: waiting for a reservation, and batches.

use std::ops::Range;

use tokio::sync::watch;

use crate::{Error, Result};

pub(crate) const MAX_BATCH: usize = 1 << 20;

/// Tells callers who have run dry how each attempt to reserve more ended.
#[derive(Debug, Default)]
pub(crate) struct Attempts(watch::Sender<Option<Error>>);

impl Attempts {
    pub fn report(&self, result: &Result<()>) {
        self.0.send_replace(result.clone().err());
    }

    /// Calls `take` until it gives something or an attempt fails. Whenever `take` gives nothing,
    /// it must see to it that an attempt will be reported.
    pub async fn wait_for<T>(&self, mut take: impl FnMut() -> Option<T>) -> Result<T> {
        let mut reports = self.0.subscribe();
        loop {
            if let Some(taken) = take() {
                return Ok(taken);
            }
            reports.changed().await.expect("the sender is borrowed");
            if let Some(error) = reports.borrow_and_update().clone() {
                return Err(error);
            }
        }
    }
}

/// Gathers `count` IDs from `take`, which gives at least one and at most as many as it is told.
pub(crate) async fn gather<F>(count: usize, mut take: impl FnMut(u64) -> F) -> Result<Vec<u64>>
where
    F: Future<Output = Result<Range<u64>>>,
{
    if !(1..=MAX_BATCH).contains(&count) {
        return Err(Error::BadCount { count: count as u64, limit: MAX_BATCH as u64 });
    }
    let mut ids = Vec::with_capacity(count);
    while ids.len() < count {
        ids.extend(take((count - ids.len()) as u64).await?);
    }
    Ok(ids)
}
