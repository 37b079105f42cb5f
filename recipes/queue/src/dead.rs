//! Items that have used their attempts.

use futures_util::future::join_all;
use zabra_core::{Bytes, Op, Session};

use crate::error::unless_beaten;
use crate::layout::{DEAD, ITEMS, Lane};
use crate::queue::child_count;
use crate::ticket::{Found, Ticket};
use crate::{MAX_BATCH, Queue, Result};

/// An item that used its attempts, or was rejected.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The id that `put` gave.
    pub id: String,
    /// What was put.
    pub data: Bytes,
    /// The priority that it was put with.
    pub priority: i8,
    /// How often it was delivered.
    pub attempts: u32,
}

impl Queue {
    /// The oldest dead letters, up to `limit` or [`MAX_BATCH`].
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn dead_letters(&self, limit: usize) -> Result<Vec<DeadLetter>> {
        let session = self.session().await?;
        let found = self.oldest_dead(&session, limit).await?;
        let items =
            found.iter().map(|found| session.get(self.layout.node(ITEMS, &found.id)).send());
        let items = join_all(items).await;
        let mut letters = Vec::new();
        for (Found { id, ticket, .. }, item) in found.into_iter().zip(items) {
            let Ticket { priority, attempts, .. } = ticket;
            let letter =
                |item: zabra_core::Node| DeadLetter { id, data: item.data, priority, attempts };
            letters.extend(unless_beaten(item)?.map(letter));
        }
        Ok(letters)
    }

    /// Puts every dead letter at the back of its priority, with all its attempts anew, and gives
    /// their number.
    ///
    /// # Cancel safety
    /// Dropping the future leaves the rest as dead letters.
    pub async fn revive_dead_letters(&self) -> Result<u64> {
        let fresh = |found: &Found| Ticket::new(found.ticket.priority);
        self.clear_dead(|found| self.layout.enqueue(&found.id, fresh(found), Lane::Fresh)).await
    }

    /// Deletes every dead letter, and gives their number.
    ///
    /// # Cancel safety
    /// Dropping the future leaves the rest as dead letters.
    pub async fn purge_dead_letters(&self) -> Result<u64> {
        self.clear_dead(|found| Op::delete(self.layout.node(ITEMS, &found.id))).await
    }

    async fn clear_dead(&self, dispose: impl Fn(&Found) -> Op) -> Result<u64> {
        let session = self.session().await?;
        session.sync().await?;
        // Counting first ends the loop even if revived items keep dying.
        let [dead] = self.read_folders(&session, [DEAD]).await?;
        let (mut left, mut cleared) = (child_count(&dead) as usize, 0);
        while left > 0 {
            let found = self.oldest_dead(&session, left).await?;
            left = if found.is_empty() { 0 } else { left - found.len() };
            let writes = found.iter().map(|found| session.multi([found.remove(), dispose(found)]));
            for (found, written) in found.iter().zip(join_all(writes).await) {
                match unless_beaten(written)? {
                    Some(_) => cleared += 1,
                    // If it is the item's data that is gone, the ticket must not stay for ever.
                    None => drop(unless_beaten(session.multi([found.remove()]).await)?),
                }
            }
        }
        Ok(cleared)
    }

    async fn oldest_dead(&self, session: &Session, limit: usize) -> Result<Vec<Found>> {
        let dead = self.layout.folder(DEAD);
        let list = session.list(&dead).linearizable().limit(limit.min(MAX_BATCH) as u32);
        let (mut found, _) = Found::list(&dead, list).await?;
        found.truncate(limit);
        Ok(found)
    }
}
