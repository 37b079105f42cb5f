//! Items that have used their attempts.

use futures_util::future::join_all;
use zabra_core::{Bytes, Op, Session, path};

use crate::error::unless_beaten;
use crate::layout::{DEAD, ITEMS, Lane, REASONS};
use crate::queue::child_count;
use crate::ticket::{Found, Ticket};
use crate::{MAX_BATCH, Queue, Result};

/// The step that becomes of a dead letter as its ticket is removed.
type Disposal = fn(&Queue, &Found) -> Op;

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
    /// Why its last attempt failed: what its consumer [said](crate::Delivery::because), or else
    /// what that did. `None` if a client that records no reasons made it a dead letter.
    pub reason: Option<String>,
    /// The path of the node that holds its data.
    pub path: String,
}

impl Queue {
    /// The oldest dead letters, up to `limit` or [`MAX_BATCH`].
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn dead_letters(&self, limit: usize) -> Result<Vec<DeadLetter>> {
        let session = self.session().await?;
        let found = self.oldest_dead(&session, limit).await?;
        let reads = found.iter().map(|found| {
            session.get_many([ITEMS, REASONS].map(|folder| self.layout.node(folder, &found.id)))
        });
        let reads = join_all(reads).await;
        let mut letters = Vec::new();
        for (Found { id, ticket, czxid, .. }, nodes) in found.into_iter().zip(reads) {
            let [Some(item), reason] = &nodes?[..] else { continue };
            let reason = reason.as_ref().filter(|reason| reason.stat.czxid == czxid);
            letters.push(DeadLetter {
                path: self.layout.node(ITEMS, &id),
                id,
                data: item.data.clone(),
                priority: ticket.priority,
                attempts: ticket.attempts,
                reason: reason.map(|reason| String::from_utf8_lossy(&reason.data).into_owned()),
            });
        }
        Ok(letters)
    }

    /// Puts every dead letter at the back of its priority, with all its attempts anew, and gives
    /// their number.
    ///
    /// # Cancel safety
    /// Dropping the future leaves the rest as dead letters.
    pub async fn revive_dead_letters(&self) -> Result<u64> {
        self.clear_dead(Self::revival).await
    }

    /// As [`revive_dead_letters`](Self::revive_dead_letters), for one. Gives `false` if no dead
    /// letter has this id.
    pub async fn revive_dead_letter(&self, id: &str) -> Result<bool> {
        self.clear_one(id, Self::revival).await
    }

    /// Deletes every dead letter, and gives their number.
    ///
    /// # Cancel safety
    /// Dropping the future leaves the rest as dead letters.
    pub async fn purge_dead_letters(&self) -> Result<u64> {
        self.clear_dead(Self::removal).await
    }

    /// Deletes one dead letter. Gives `false` if none has this id.
    ///
    /// # Cancel safety
    /// It is deleted wholly or not at all.
    pub async fn purge_dead_letter(&self, id: &str) -> Result<bool> {
        self.clear_one(id, Self::removal).await
    }

    fn revival(&self, found: &Found) -> Op {
        self.layout.enqueue(&found.id, Ticket::new(found.ticket.priority), Lane::Fresh)
    }

    fn removal(&self, found: &Found) -> Op {
        Op::delete(self.layout.node(ITEMS, &found.id))
    }

    async fn clear_one(&self, id: &str, dispose: Disposal) -> Result<bool> {
        path::validate_name(id)?;
        let (session, path) = (self.session().await?, self.layout.node(DEAD, id));
        let Some(node) = unless_beaten(session.get(&path).linearizable().await)? else {
            return Ok(false);
        };
        let is_cleared = self.clear(&session, &Found::new(path, &node, 0)?, dispose).await?;
        unless_beaten(self.layout.forget_reason(&session, id).await)?;
        Ok(is_cleared)
    }

    /// `false` if another client was first, or the item's data is gone.
    async fn clear(&self, session: &Session, found: &Found, dispose: Disposal) -> Result<bool> {
        let written = unless_beaten(session.multi([found.remove(), dispose(self, found)]).await)?;
        if written.is_none() {
            // A ticket without data must not stay for ever.
            unless_beaten(session.multi([found.remove()]).await)?;
        }
        Ok(written.is_some())
    }

    async fn clear_dead(&self, dispose: Disposal) -> Result<u64> {
        let session = self.session().await?;
        session.sync().await?;
        // Counting first ends the loop even if revived items keep dying.
        let [dead] = self.read_folders(&session, [DEAD]).await?;
        let (mut left, mut cleared) = (child_count(&dead) as usize, 0);
        while left > 0 {
            let found = self.oldest_dead(&session, left).await?;
            left = if found.is_empty() { 0 } else { left - found.len() };
            let writes = found.iter().map(|found| self.clear(&session, found, dispose));
            for is_cleared in join_all(writes).await {
                cleared += u64::from(is_cleared?);
            }
        }
        let reasons = unless_beaten(session.children(&self.layout.folder(REASONS)).await)?;
        for ids in reasons.unwrap_or_default().chunks(MAX_BATCH) {
            let writes = ids.iter().map(|id| self.layout.forget_reason(&session, id));
            join_all(writes)
                .await
                .into_iter()
                .try_for_each(|done| unless_beaten(done).map(drop))?;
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
