//! Deleting a queue.

use zabra_core::Error::{NoNode, NotEmpty};
use zabra_core::{Condition, Op, path};

use crate::error::unless_beaten;
use crate::layout::{IDLE, ITEMS};
use crate::queue::child_count;
use crate::{Error, Queue, Result};

impl Queue {
    /// Deletes the queue if it is empty and no consumer waits on it. Gives `false` if there is no
    /// such queue. A later put or take makes it anew.
    ///
    /// # Guarantee
    /// No item is lost, even one that is put meanwhile.
    ///
    /// # Errors
    /// [`Error::InUse`].
    ///
    /// # Cancel safety
    /// Dropping the future leaves an empty queue.
    pub async fn delete(&self) -> Result<bool> {
        let (session, layout) = (self.session().await?, &self.layout);
        let in_use = || Error::InUse { queue: layout.name.clone() };
        if session.exists(&layout.root).linearizable().await?.is_none() {
            return Ok(false);
        }
        let [idle] = self.read_folders(&session, [IDLE]).await?;
        if child_count(&idle) > 0 {
            return Err(in_use());
        }
        match session.delete(layout.folder(ITEMS)).await {
            Ok(()) | Err(NoNode { .. }) => {}
            Err(NotEmpty { .. }) => return Err(in_use()),
            Err(error) => return Err(error.into()),
        }
        let (mut nodes, mut listed) = (vec![layout.root.clone()], 0);
        while let Some(parent) = nodes.get(listed).cloned() {
            let names = unless_beaten(session.children(&parent).await)?.unwrap_or_default();
            nodes.extend(names.iter().map(|name| path::join(&parent, name)));
            listed += 1;
        }
        for node in nodes.into_iter().rev() {
            // Any put makes the folder of items again.
            let is_empty = Op::check(layout.folder(ITEMS), Condition::Absent);
            match session.multi([is_empty, Op::delete(node)]).await {
                Ok(_) | Err(NoNode { .. }) => {}
                Err(error) if error.is_conflict() => return Err(in_use()),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(true)
    }

    /// Deletes the queue with all its items, in whatever state. Gives `false` if there is no such
    /// queue. Consumers that hold an item get [`Error::Lost`], and those that wait make it anew.
    ///
    /// # Errors
    /// [`Error::InUse`] if others keep adding to it; stop them, and call again.
    ///
    /// # Cancel safety
    /// Dropping the future leaves a part of the queue. Call again before using it.
    pub async fn delete_with_items(&self) -> Result<bool> {
        let session = self.session().await?;
        session.sync().await?;
        match session.delete_all(&self.layout.root).await {
            Err(NoNode { .. }) => Ok(false),
            Err(NotEmpty { .. }) => Err(Error::InUse { queue: self.layout.name.clone() }),
            deleted => Ok(deleted.map(|()| true)?),
        }
    }
}
