//! The time during which a client knows that its session cannot have ended.

use tokio::sync::watch;
use tokio::time::Instant;

/// An unbroken stretch of time in which the ensemble cannot have ended the session.
///
/// # Guarantee
/// It lapses before the ensemble deletes the session's ephemeral nodes, as long as no clock
/// runs an eighth faster than another. Once lapsed it stays so, even if the session resumes.
/// A process can still be paused between asking and acting, and a suspended machine's clock
/// stands still; fencing tokens cover both.
#[derive(Clone, Debug)]
pub struct Lease(watch::Receiver<Option<Instant>>);

impl Lease {
    /// Whether the lease still runs, by the clock as it is now.
    pub fn is_live(&self) -> bool {
        // The clock is read under the borrow, so that a renewal cannot undo a `false`.
        let until = self.0.borrow();
        until.is_some_and(|until| Instant::now() < until)
    }

    /// Waits until the lease lapses. Cancel safe.
    pub async fn lost(&self) {
        let mut changes = self.0.clone();
        while self.is_live() {
            let Some(until) = *changes.borrow_and_update() else { return };
            // Renewals wake nobody: only the deadline, or a revocation, does.
            let _ = tokio::time::timeout_at(until, changes.changed()).await;
        }
    }
}

/// The driver's side of the current lease.
#[derive(Default)]
pub(super) struct Grantor(Option<watch::Sender<Option<Instant>>>);

impl Grantor {
    /// Extends the lease, or returns a new one if it had lapsed.
    pub fn extend(&mut self, until: Instant) -> Option<Lease> {
        let mut is_extended = false;
        if let Some(current) = &self.0 {
            current.send_if_modified(|old| {
                is_extended = old.is_some_and(|old| Instant::now() < old);
                if is_extended {
                    *old = Some(until).max(*old);
                }
                false
            });
        }
        (!is_extended).then(|| Lease(self.0.insert(watch::Sender::new(Some(until))).subscribe()))
    }

    pub fn revoke(&mut self) {
        if let Some(current) = self.0.take() {
            current.send_replace(None);
        }
    }
}

impl Drop for Grantor {
    fn drop(&mut self) {
        self.revoke();
    }
}
