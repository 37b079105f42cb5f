//! Ephemeral nodes that a value owns: the stuff that locks, terms and claims are made of.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{oneshot, watch};
use tokio::task::AbortHandle;

use super::lease::Lease;
use super::pending::Pending;
use super::session::Session;
use crate::{Condition, Created, Error, Op, Outcome, Result};

impl Session {
    /// As [`multi`](crate::Client::multi), where the last create among `ops` is made ephemeral
    /// and returned as an [`OwnedNode`].
    ///
    /// # Errors
    /// Those of `multi`; [`Error::Invalid`] if no step is a create.
    ///
    /// # Cancel safety
    /// Dropping the future leaves no such node behind. The other steps may take effect.
    pub async fn multi_owned(
        &self,
        ops: impl IntoIterator<Item = Op>,
    ) -> Result<(Vec<Outcome>, OwnedNode)> {
        let no_create = || Error::Invalid {
            mistake: "`multi_owned` has no node to own; add an `Op::create`, or use `multi`",
        };
        let mut ops: Vec<Op> = ops.into_iter().collect();
        let index = ops.iter().rposition(Op::is_create).ok_or_else(no_create)?;
        ops[index] = ops[index].clone().ephemeral();
        let (written, session) = (self.multi(ops), self.clone());
        // A task of its own takes the reply, so the node has an owner even if the caller has gone.
        let (sender, receiver) = oneshot::channel();
        self.shared.runtime.spawn(async move {
            let result = written.await.and_then(|outcomes| {
                let Some(Outcome::Created(created)) = outcomes.get(index).cloned() else {
                    return Err(no_create());
                };
                Ok((
                    outcomes,
                    OwnedNode(Arc::new(Owned {
                        session,
                        created,
                        is_gone: AtomicBool::new(false),
                    })),
                ))
            });
            let _ = sender.send(result);
        });
        receiver.await.unwrap_or(Err(Error::Closed))
    }
}

#[derive(Debug)]
struct Owned {
    session: Session,
    created: Created,
    is_gone: AtomicBool,
}

impl Owned {
    fn is_same_node(&self) -> Condition {
        Condition::CreatedAt(self.created.stat.czxid)
    }

    /// Issues the delete, unless the node is known to be gone.
    fn delete(&self) -> Option<Pending<()>> {
        if self.is_gone.swap(true, Ordering::Relaxed) {
            return None;
        }
        let delete = Op::delete(&self.created.path).only_if(self.is_same_node());
        let request = self.session.write_request([delete], &mut Vec::new());
        let reply = request.map(|request| self.session.submit_charged(request, 0, None));
        Some(Pending::plain(reply, |_| Some(())))
    }

    /// Waits until the node has been deleted, or cannot be read any more.
    async fn deleted(&self) {
        loop {
            match self.session.exists(&self.created.path).watch().await {
                Ok((Some(stat), changed)) if stat.czxid == self.created.stat.czxid => {
                    drop(changed.await)
                }
                // Without a watch the lease alone guards the hold, as it does against all but operators.
                Err(Error::TooManyWatches { .. } | Error::Overloaded) => {
                    std::future::pending().await
                }
                _ => return,
            }
        }
    }
}

/// An ephemeral node that is deleted when this value is dropped, or its session ends.
///
/// The delete survives reconnects, and never touches a later node at the same path.
#[derive(Debug)]
#[must_use = "dropping this deletes the node"]
pub struct OwnedNode(Arc<Owned>);

impl OwnedNode {
    /// The node's path, place and metadata as created.
    pub fn created(&self) -> &Created {
        &self.0.created
    }

    /// The node's path.
    pub fn path(&self) -> &str {
        &self.0.created.path
    }

    /// The session that owns the node.
    pub fn session(&self) -> &Session {
        &self.0.session
    }

    /// A step that fails a `multi` unless this very node still exists.
    pub fn check(&self) -> Op {
        Op::check(self.path(), self.0.is_same_node())
    }

    /// Ties the node to the session's lease, waiting for a live one if need be.
    ///
    /// # Errors
    /// [`Error::SessionExpired`] or [`Error::Closed`]; the node is then gone or going.
    ///
    /// # Cancel safety
    /// Dropping the future deletes the node.
    pub async fn hold(self) -> Result<Hold> {
        let lease = self.session().lease().await?;
        let (lose, is_lost) = watch::channel(false);
        let (owned, watched) = (self.0.clone(), lease.clone());
        let monitor = self.session().shared.runtime.spawn(async move {
            tokio::select! {
                () = watched.lost() => {}
                () = owned.deleted() => {}
            }
            lose.send_replace(true);
            drop(owned.delete());
        });
        Ok(Hold { node: self, lease, is_lost, monitor: StopOnDrop(monitor.abort_handle()) })
    }

    /// Deletes the node and waits until that is done. A node that is gone already is no error.
    ///
    /// # Errors
    /// [`Error::Denied`]; [`Error::SessionExpired`] or [`Error::Closed`], in which case the
    /// node goes with its session.
    ///
    /// # Cancel safety
    /// The node is deleted all the same.
    pub async fn delete(self) -> Result<()> {
        let Some(delete) = self.0.delete() else { return Ok(()) };
        match delete.await {
            Err(Error::NoNode { .. } | Error::ConditionFailed { .. }) => Ok(()),
            result => result,
        }
    }

    /// Gives up ownership without a delete: for a node that a `multi` has already deleted, or
    /// that should last as long as the session.
    pub fn forget(self) {
        self.0.is_gone.store(true, Ordering::Relaxed);
    }
}

impl Drop for OwnedNode {
    fn drop(&mut self) {
        drop(self.0.delete());
    }
}

#[derive(Debug)]
struct StopOnDrop(AbortHandle);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// An [`OwnedNode`] that its owner can rely on, for as long as a [`Lease`] runs.
///
/// # Guarantee
/// If the session expires or is closed, the hold is lost before any other client can see the
/// node go. It is also lost, with a delay, if someone else deletes the node. A lost hold stays
/// lost, and its node is deleted even if the session resumes.
#[derive(Debug)]
#[must_use = "dropping this deletes the node"]
pub struct Hold {
    monitor: StopOnDrop,
    node: OwnedNode,
    lease: Lease,
    is_lost: watch::Receiver<bool>,
}

impl Hold {
    /// The node that is held.
    pub fn node(&self) -> &OwnedNode {
        &self.node
    }

    /// Whether it is still held, by the clock as it is now.
    pub fn is_held(&self) -> bool {
        self.lease.is_live() && !*self.is_lost.borrow()
    }

    /// Waits until the hold is lost or dropped. The future borrows nothing. Cancel safe.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        let (lease, mut is_lost) = (self.lease.clone(), self.is_lost.clone());
        async move {
            tokio::select! {
                () = lease.lost() => {}
                _ = is_lost.wait_for(|is_lost| *is_lost) => {}
            }
        }
    }

    /// Ends the hold, and gives back the node to delete or forget.
    pub fn into_node(self) -> OwnedNode {
        drop(self.monitor);
        self.node
    }
}
