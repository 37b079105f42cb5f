//! Numbers that rise strictly across all clients.

use std::ops::Range;
use std::sync::Arc;

use zabra_core::{Acl, Client};

use crate::Result;
use crate::counter::Counter;
use crate::name::Name;

/// Gives numbers from 1 up, each by a replicated write. Clones are cheap.
///
/// # Guarantee
/// A number exceeds every one that any client was given before the call began. Contenders never
/// retry: the ensemble adds for them in turn. Only a dropped call or an expired session leaves
/// a gap.
///
/// # Errors
/// Any call can fail with [`BadName`](crate::Error::BadName),
/// [`OutOfNumbers`](crate::Error::OutOfNumbers) or [`Client`](crate::Error::Client).
///
/// # Cancel safety
/// Dropping a future can lose its numbers, and nothing else.
#[derive(Clone, Debug)]
#[must_use]
pub struct Sequence(Arc<Counter>);

impl Sequence {
    /// The sequence called `name`, which is created on first use.
    pub fn new(client: &Client, name: impl Into<String>) -> Self {
        Self(Arc::new(Counter(Name::new(client, "sequence", name.into()))))
    }

    /// Gives the name this ACL, if this generator is the one to create it.
    pub fn acl(mut self, acl: impl Into<Vec<Acl>>) -> Self {
        Arc::make_mut(&mut self.0).0.acl = Some(acl.into());
        self
    }

    #[cfg(feature = "service")]
    pub(crate) fn max_names(mut self, limit: u64) -> Self {
        Arc::make_mut(&mut self.0).0.max_names = Some(limit);
        self
    }

    /// The next number.
    pub async fn next(&self) -> Result<u64> {
        Ok(self.0.reserve(1).await?.start)
    }

    /// The next `count` numbers, by one write.
    ///
    /// # Errors
    /// [`BadCount`](crate::Error::BadCount) unless `count` is 1 to 2^40.
    pub async fn next_batch(&self, count: u64) -> Result<Range<u64>> {
        self.0.reserve(count).await
    }

    /// Makes every later number at least `first`. It never moves the sequence back.
    ///
    /// # Errors
    /// [`BadId`](crate::Error::BadId) if `first` does not fit a signed 64-bit integer.
    pub async fn advance_to(&self, first: u64) -> Result<()> {
        self.0.advance_to(first).await
    }

    /// Deletes the name, and gives `false` if there is none.
    ///
    /// # Guarantee
    /// No number repeats: the name is not created again, and fails with `Deleted`.
    /// [`advance_to`](Self::advance_to) brings it back, above all that it had reserved.
    pub async fn delete(&self) -> Result<bool> {
        self.0.delete().await
    }
}
