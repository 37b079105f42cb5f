//! Following the audit trail from where one left off.

use zabra_core::{Op, OwnedNode};

use super::{AuditEntry, Store};
use crate::access::{Access, lost_race};
use crate::{Result, layout};

/// A named place in the audit trail, kept in the ensemble, from [`Store::audit_cursor`].
///
/// # Guarantee
/// One holder has it at a time. Entries come in order, and each comes again until it is marked
/// [`done`](Self::done). After an error, get the cursor anew.
#[derive(Debug)]
pub struct AuditCursor {
    path: String,
    holder: OwnedNode,
    /// The least id that is not done.
    next: u64,
}

impl Store {
    /// Waits until nobody else holds the cursor `name`, and takes it. A new one starts after the
    /// newest entry. Under access control this takes an admin token.
    ///
    /// # Cancel safety
    /// Dropping the future, or the cursor, gives it up.
    pub async fn audit_cursor(&self, name: &str) -> Result<AuditCursor> {
        let path = format!("{}/{}", layout::CURSORS, layout::digest(name.as_bytes()));
        let holder = format!("{path}/holder");
        loop {
            let access = Access::read(&self.client).await?;
            let end = self.audit(None, 1).await?.first().map_or(0, |newest| newest.id + 1);
            if let (Some(_), changed) = self.client.exists(&holder).watch().await? {
                drop(changed.await);
                continue;
            }
            let take = async {
                access.make_directory(&self.client, layout::AUDIT).await?;
                access.make_directory(&self.client, layout::CURSORS).await?;
                let is_new = self.client.exists(&path).await?.is_none();
                let first = is_new.then(|| access.create(&path, layout::encode(&end)));
                let ops = [access.unchanged()]
                    .into_iter()
                    .chain(first)
                    .chain([access.create(&holder, "")]);
                let holder = self.client.session().await?.multi_owned(ops).await?.1;
                let next = layout::decode(&path, &holder.session().get(&path).await?.data)?;
                Ok(AuditCursor { path: path.clone(), holder, next })
            };
            match take.await {
                Err(error) if lost_race(&error) => {}
                cursor => return cursor,
            }
        }
    }
}

impl AuditCursor {
    /// Waits for the first entry that is not done. Cancel safe.
    ///
    /// # Errors
    /// [`Error::Client`](crate::Error::Client), as when the session that holds the cursor ends.
    pub async fn next(&mut self) -> Result<AuditEntry> {
        loop {
            let list = self.holder.session().list(layout::AUDIT).with_data().limit(1);
            let list = if self.next > 0 { list.after(self.next - 1) } else { list };
            let (mut page, changed) = list.watch().await?;
            let Some(child) = page.children.pop() else {
                drop(changed.await);
                continue;
            };
            let id = child.place;
            match AuditEntry::of(child) {
                Some(Ok(entry)) => return Ok(entry),
                _ => self.next = id + 1,
            }
        }
    }

    /// Moves past `entry`.
    ///
    /// # Errors
    /// [`Error::Client`](crate::Error::Client) if the cursor has been lost.
    pub async fn done(&mut self, entry: &AuditEntry) -> Result<()> {
        self.next = entry.id + 1;
        let ops = [self.holder.check(), Op::set(&self.path, layout::encode(&self.next))];
        self.holder.session().multi(ops).await?;
        Ok(())
    }
}
