//! A round that has started, and how its members finish together.
//!
//! A member that leaves trades its node under `present` for one under the round's own node,
//! whose version thereby counts those who left. These nodes keep the round, a container, in
//! being until each has read the count.

use zabra_core::Error::{ConditionFailed, NoNode};
use zabra_core::{Acl, Op, OwnedNode, Session, path};

use crate::{Error, Result, create};

pub(crate) const ROUNDS: &str = "rounds";

/// Where one round's nodes are.
#[derive(Debug)]
pub(crate) struct Places {
    barrier: String,
    pub number: u64,
    round: String,
    pub present: String,
}

impl Places {
    pub fn new(barrier: &str, number: u64) -> Self {
        let round = path::join(barrier, &format!("{ROUNDS}/{number}"));
        Self { barrier: barrier.to_owned(), number, present: path::join(&round, "present"), round }
    }
}

/// A member's part in a round that has started. Dropping it counts as dying.
#[derive(Debug)]
#[must_use = "dropping this breaks the round for every member"]
pub struct Round {
    places: Places,
    node: OwnedNode,
    members: u32,
    acl: Option<Vec<Acl>>,
}

impl Round {
    pub(crate) fn new(
        places: Places,
        node: OwnedNode,
        members: u32,
        acl: Option<Vec<Acl>>,
    ) -> Self {
        Self { places, node, members, acl }
    }

    /// How many rounds started at this barrier before this one.
    pub fn number(&self) -> u64 {
        self.places.number
    }

    /// Says that this member has finished, and waits until each of the others has too, or has died.
    ///
    /// # Errors
    /// [`Error::Broken`] if any died, or dropped its `Round`, without having called this.
    /// [`Error::Lost`], or [`Error::Client`] with `SessionExpired`, if this member's own node or
    /// session is gone.
    ///
    /// # Cancel safety
    /// Once polled, this member counts as finished. Dropping the future only ends the wait.
    pub async fn leave(self) -> Result<()> {
        let Self { places, node, members, acl } = self;
        let session = node.session().clone();
        let ops = [
            node.check(),
            Op::delete(node.path()),
            Op::set(&places.round, []),
            create(path::join(&places.round, "left-"), &acl).sequential(),
        ];
        let lost = || Error::Lost { path: places.barrier.clone() };
        let (_, left) = match session.multi_owned(ops).await {
            Err(NoNode { .. } | ConditionFailed { .. }) => return Err(lost()),
            written => written?,
        };
        node.forget();
        wait_until_empty(&session, &places.present).await?;
        let finished = session.exists(&places.round).await?.ok_or_else(lost)?.version;
        drop(left);
        match members.saturating_sub(finished.try_into().unwrap_or(u32::MAX)) {
            0 => Ok(()),
            missing => Err(Error::Broken { path: places.barrier, missing, members }),
        }
    }
}

/// Watches one child at a time, so that most departures wake nobody.
async fn wait_until_empty(session: &Session, parent: &str) -> Result<()> {
    loop {
        let newest = match session.list(parent).newest_first().limit(1).await {
            Err(NoNode { .. }) => None,
            page => page?.children.pop(),
        };
        let Some(newest) = newest else { return Ok(()) };
        if let (Some(_), gone) = session.exists(path::join(parent, &newest.name)).watch().await? {
            gone.await?;
        }
    }
}
