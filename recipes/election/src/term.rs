//! One candidate's time as master.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use zabra_core::{Op, Outcome};
use zabra_lock::Guard;

use crate::Result;

/// The time for which one candidate is master. Dropping it resigns.
///
/// # Guarantee
/// If the session lapses, the term is lost before anyone else is elected. It is also lost, with
/// a delay, if someone deletes its node. A lost term stays lost.
#[derive(Debug)]
#[must_use = "dropping this resigns"]
pub struct Term(pub(crate) Guard);

impl Term {
    /// The fencing token, which exceeds that of every earlier term.
    pub fn token(&self) -> u64 {
        self.0.token()
    }

    /// Whether the term still runs, by the clock as it is now.
    pub fn is_held(&self) -> bool {
        self.0.is_held()
    }

    /// Waits until the term is lost or resigned. The future borrows nothing. Cancel safe.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        self.0.lost()
    }

    /// Replaces the value that observers see for this term.
    ///
    /// # Errors
    /// [`Error::Lost`](crate::Error::Lost) if the term is over.
    ///
    /// # Cancel safety
    /// Once polled, the write goes ahead.
    pub async fn publish(&self, value: impl AsRef<[u8]>) -> Result<()> {
        self.multi([Op::set(self.0.path(), value)]).await.map(drop)
    }

    /// A step that fails a `multi` once the term is over.
    pub fn check(&self) -> Op {
        self.0.check()
    }

    /// Applies all of `ops` as one write, only if the term is not over.
    ///
    /// # Errors
    /// [`Error::Lost`](crate::Error::Lost) if it is, and nothing was written; those of
    /// [`multi`](zabra_core::Client::multi).
    ///
    /// # Cancel safety
    /// Once polled, the write goes ahead.
    pub async fn multi(&self, ops: impl IntoIterator<Item = Op>) -> Result<Vec<Outcome>> {
        Ok(self.0.multi(ops).await?)
    }

    /// Ends the term, and waits until the next candidate can be elected.
    ///
    /// # Errors
    /// [`Error::Lost`](crate::Error::Lost) if it had been lost before this call.
    ///
    /// # Cancel safety
    /// The term ends all the same.
    pub async fn resign(self) -> Result<()> {
        Ok(self.0.release().await?)
    }

    /// Polls `work` until it ends, or the term does.
    pub(crate) async fn bound<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut lost) = (pin!(work), pin!(self.lost()));
        poll_fn(|context| {
            // After a pause, the work may be woken before the lease's timer is.
            if !self.is_held() || lost.as_mut().poll(context).is_ready() {
                return Poll::Ready(None);
            }
            work.as_mut().poll(context).map(Some)
        })
        .await
    }
}
