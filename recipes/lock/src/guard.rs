//! The proof of holding a lock.

use zabra_core::{Hold, Op, Outcome, Session, path};

use crate::{Error, Result};

/// A lock or permit that is held. Dropping it releases it.
///
/// # Guarantee
/// If the session lapses, the guard is lost before anyone else is granted. It is also lost,
/// with a delay, if someone deletes its node. A lost guard stays lost.
#[derive(Debug)]
#[must_use = "dropping this releases the lock"]
pub struct Guard(pub(crate) Hold);

impl Guard {
    /// The fencing token: the zxid that created the guard's node. It is higher than that of
    /// everyone who was ahead in line, on this path, ever.
    pub fn token(&self) -> u64 {
        self.0.node().created().stat.czxid.0
    }

    /// Whether the lock is still held, by the clock as it is now.
    pub fn is_held(&self) -> bool {
        self.0.is_held()
    }

    /// Waits until the lock is lost or released. The future borrows nothing. Cancel safe.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        self.0.lost()
    }

    /// The path of the guard's own node, a child of the lock's path.
    pub fn path(&self) -> &str {
        self.0.node().path()
    }

    /// The session that holds the lock.
    pub fn session(&self) -> &Session {
        self.0.node().session()
    }

    /// A step that fails a `multi` once the lock has moved on, for a write that needs several
    /// locks or is sent by something else.
    pub fn check(&self) -> Op {
        self.0.node().check()
    }

    /// Applies all of `ops` as one write, only if the lock has not moved on.
    ///
    /// # Errors
    /// [`Error::Lost`] if it has, and nothing was written; those of
    /// [`multi`](zabra_core::Client::multi).
    ///
    /// # Cancel safety
    /// Once polled, the write goes ahead.
    pub async fn multi(&self, ops: impl IntoIterator<Item = Op>) -> Result<Vec<Outcome>> {
        use zabra_core::Error::{ConditionFailed, NoNode};
        if !self.is_held() {
            return Err(self.loss());
        }
        let written = self.session().multi(std::iter::once(self.check()).chain(ops));
        match written.await {
            Ok(mut outcomes) => Ok(outcomes.split_off(1)),
            Err(NoNode { path } | ConditionFailed { path }) if path == self.path() => {
                Err(self.loss())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Releases the lock, and waits until the next in line can have it.
    ///
    /// # Errors
    /// [`Error::Lost`] if it had been lost before this call, so that the work it guarded may
    /// have overlapped another's.
    ///
    /// # Cancel safety
    /// The lock is released all the same.
    pub async fn release(self) -> Result<()> {
        use zabra_core::Error::{Closed, SessionExpired};
        if !self.is_held() {
            return Err(self.loss());
        }
        match self.0.into_node().delete().await {
            // It was held to the end, and the node goes with the session.
            Ok(()) | Err(SessionExpired { .. } | Closed) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn loss(&self) -> Error {
        Error::Lost { path: path::parent(self.path()).unwrap_or("/").to_owned() }
    }
}
