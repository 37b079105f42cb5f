//! Where a queue's nodes are, under `/zabra/queue/NAME`.
//!
//! An item's data is written once, to `items/ID`. Its small [`Ticket`] is in exactly one of these
//! places, and moves between them by atomic writes:
//!
//! | Place | The item |
//! |---|---|
//! | `ready/LANE/ID` | waits for a consumer |
//! | `delayed/../ID` | waits for its time |
//! | `held/ID` | is with the consumer that owns the ephemeral `claims/ID`, or whose claim is gone |
//! | `dead/ID` | has used its attempts |
//!
//! `reasons/ID` says why an item is dead, if the same write made both nodes. A client that knows
//! no reasons leaves one behind when it revives or purges.

use std::cmp::Reverse;

use zabra_core::client::Pending;
use zabra_core::{Acl, Client, Condition, Op, Outcome, path};

use crate::ticket::Ticket;
use crate::{ROOT, Result};

pub(crate) const ITEMS: &str = "items";
pub(crate) const READY: &str = "ready";
pub(crate) const DELAYED: &str = "delayed";
pub(crate) const HELD: &str = "held";
pub(crate) const CLAIMS: &str = "claims";
pub(crate) const DEAD: &str = "dead";
pub(crate) const REASONS: &str = "reasons";
/// The semaphore at which idle consumers line up.
pub(crate) const IDLE: &str = "idle";

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub name: String,
    pub root: String,
    pub acl: Option<Vec<Acl>>,
}

impl Layout {
    pub fn new(name: String) -> Self {
        Self { root: path::join(ROOT, &name), name, acl: None }
    }

    pub fn folder(&self, folder: &str) -> String {
        path::join(&self.root, folder)
    }

    pub fn node(&self, folder: &str, name: &str) -> String {
        [&self.root, "/", folder, "/", name].concat()
    }

    /// Folders are containers, so those that have emptied go by themselves.
    pub fn create(&self, path: String, data: impl AsRef<[u8]>) -> Op {
        Op::create(path, data).with_container_parents().maybe_acl(self.acl.as_deref())
    }

    /// Puts a ticket at the back of one of its priority's lanes.
    pub fn enqueue(&self, id: &str, ticket: Ticket, lane: Lane) -> Op {
        let lane = self.node(READY, &lane.name(ticket.priority));
        self.create(path::join(&lane, id), ticket.encode())
    }

    /// The steps that put the ticket of an item whose attempt failed where it now belongs. Issue
    /// them through `client`, which first clears the way for the reason.
    pub fn after_failure(
        &self,
        client: &Client,
        id: &str,
        ticket: Ticket,
        why: Option<&str>,
    ) -> Vec<Op> {
        if !ticket.is_last_attempt {
            return vec![self.enqueue(id, ticket, Lane::Returned)];
        }
        drop(self.forget_reason(client, id));
        let dead = self.create(self.node(DEAD, id), ticket.encode());
        let reason = why.map(|why| self.create(self.node(REASONS, id), why));
        [dead].into_iter().chain(reason).collect()
    }

    /// Deletes the item's reason, unless the item is dead.
    pub fn forget_reason(&self, client: &Client, id: &str) -> Pending<Vec<Outcome>> {
        let is_alive = Op::check(self.node(DEAD, id), Condition::Absent);
        client.multi([is_alive, Op::delete(self.node(REASONS, id))])
    }

    /// Makes the queue's own node. The nodes above it are everyone's, so they never get its ACL.
    pub async fn make_root(&self, client: &Client) -> Result<()> {
        client.ensure(Op::create(ROOT, []).with_parents()).await?;
        Ok(client.ensure(Op::create(&self.root, []).maybe_acl(self.acl.as_deref())).await?)
    }
}

/// Whether a write was refused for adding data. Moving a ticket adds none, so a dead letter can
/// still be filed without its reason.
pub(crate) fn lacks_room(error: &zabra_core::Error) -> bool {
    matches!(error, zabra_core::Error::Full { .. } | zabra_core::Error::QuotaExceeded { .. })
}

/// Each priority has two lanes, served in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    Returned,
    Fresh,
}

impl Lane {
    pub fn name(self, priority: i8) -> String {
        match self {
            Self::Returned => format!("{priority}-returned"),
            Self::Fresh => priority.to_string(),
        }
    }

    /// Sorts the names of lanes into the order in which they are served.
    pub fn rank(name: &str) -> Option<(Reverse<i8>, Self)> {
        let (priority, lane) = match name.strip_suffix("-returned") {
            Some(priority) => (priority, Self::Returned),
            None => (name, Self::Fresh),
        };
        Some((Reverse(priority.parse().ok()?), lane))
    }
}
