//! An item in a consumer's hands.

use std::time::Duration;

use futures_util::future::join_all;
use serde::Deserialize;
use zabra_core::{Bytes, Lease, Op, Outcome};

use crate::claim::Claim;
use crate::schedule::Due;
use crate::{Error, Result};

const MAX_REASON_BYTES: usize = 1024;

/// An item that this consumer has claimed. Dropping it is as [`give_back`](Self::give_back).
///
/// The claim lasts as long as the session, however long the work takes.
///
/// # Errors
/// Each call that settles the item fails with [`Error::Lost`] if it is settled already or someone
/// deleted the claim, and with [`Error::Client`] and `SessionExpired` if the session has ended.
/// Unless the call was in flight at that moment, the item is then delivered again.
///
/// # Cancel safety
/// Once polled, a call that settles the item goes ahead.
#[derive(Debug)]
#[must_use = "dropping this gives the item back, and uses one of its attempts"]
pub struct Delivery {
    pub(crate) claim: Claim,
    pub(crate) data: Bytes,
    pub(crate) lease: Lease,
}

impl Delivery {
    /// What was put.
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// Reads the item as JSON.
    ///
    /// # Errors
    /// [`Error::Json`]. No later attempt will do better, so [`reject`](Self::reject) the item.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(&self.data).map_err(Error::json)
    }

    /// The id that `put` gave. It is the same in every attempt, so it can tell duplicates.
    pub fn id(&self) -> &str {
        &self.claim.id
    }

    /// The priority that it was put with.
    pub fn priority(&self) -> i8 {
        self.claim.ticket.priority
    }

    /// Which delivery of the item this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.claim.ticket.attempts
    }

    /// Waits until the session's lease lapses, which is before the item can go to another
    /// consumer for that reason. The future borrows nothing. Cancel safe.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        let lease = self.lease.clone();
        async move { lease.lost().await }
    }

    /// Removes the item from the queue for good.
    pub async fn ack(mut self) -> Result<()> {
        self.ack_with([]).await.map(drop)
    }

    /// Removes the item and applies all of `ops` as one write, and gives their outcomes. If one
    /// of them fails, the item is still this consumer's, to try again or give back.
    pub async fn ack_with(&mut self, ops: impl IntoIterator<Item = Op>) -> Result<Vec<Outcome>> {
        let ops = std::iter::once(self.claim.remove_item()).chain(ops);
        Ok(self.claim.settle(ops).await?.split_off(1))
    }

    /// Acknowledges many items in one round trip. Each succeeds or fails alone, and the first
    /// error is given.
    pub async fn ack_all(deliveries: impl IntoIterator<Item = Self>) -> Result<()> {
        join_all(deliveries.into_iter().map(Self::ack)).await.into_iter().collect()
    }

    /// Says why this attempt failed, in up to 1 KiB. If the item now becomes a dead letter, that
    /// is its [`reason`](crate::DeadLetter::reason).
    pub fn because(mut self, reason: impl ToString) -> Self {
        let mut reason = reason.to_string();
        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
        self.claim.reason = Some(reason);
        self
    }

    /// Puts the item ahead of the others of its priority, or among the dead letters if this was
    /// its last attempt. With a [`backoff`](crate::Queue::backoff), it waits first.
    pub async fn give_back(self) -> Result<()> {
        let pause = self.claim.pause;
        self.give_back_after(pause).await
    }

    /// Gives the item back as if it had never been taken, at no cost in attempts: for a consumer
    /// that is stopping. The write is issued at once, and not awaited.
    pub fn give_back_untried(mut self) {
        self.claim.is_delivered = false;
    }

    /// As [`give_back`](Self::give_back), but the item waits as after [`Item::delay`](crate::Item::delay).
    ///
    /// # Errors
    /// Also [`Error::BadDelay`], and the item is given back as by dropping it.
    pub async fn give_back_after(mut self, delay: Duration) -> Result<()> {
        self.claim.settle_failure(Due::after(delay)?, "its consumer gave it back").await
    }

    /// Makes the item a dead letter now, whatever attempts it has left.
    pub async fn reject(mut self) -> Result<()> {
        self.claim.ticket.is_last_attempt = true;
        self.claim.settle_failure(None, "its consumer rejected it").await
    }
}
