//! One consumer's hold on one item, which is handed back if it is dropped.

use std::sync::Arc;
use std::time::Duration;

use zabra_core::Error::{ConditionFailed, NoNode};
use zabra_core::{Condition, Op, Outcome, OwnedNode, Session};

use crate::error::unless_beaten;
use crate::layout::{CLAIMS, HELD, ITEMS, Lane, Layout, lacks_room};
use crate::schedule::Due;
use crate::ticket::{Found, Ticket};
use crate::{Error, Result};

/// How many steps [`Claim::release`] gives.
const RELEASE_STEPS: usize = 2;
/// Doubling never takes a pause past this.
const MAX_DOUBLED_PAUSE: Duration = Duration::from_secs(3600);

/// How often an item is tried, and how long it waits after its first failure.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Attempts {
    pub limit: u32,
    pub backoff: Duration,
}

fn pause_after(attempts: u32, backoff: Duration) -> Duration {
    let doubled = backoff.saturating_mul(2u32.saturating_pow(attempts - 1));
    doubled.min(MAX_DOUBLED_PAUSE.max(backoff))
}

#[derive(Debug)]
pub(crate) struct Claim {
    pub layout: Arc<Layout>,
    pub id: String,
    pub ticket: Ticket,
    /// Until the application has seen the item, dropping it costs no attempt.
    pub is_delivered: bool,
    /// How long the item waits if this attempt fails.
    pub pause: Duration,
    /// Why this attempt failed, if the application has said.
    pub reason: Option<String>,
    /// `None` once settled.
    node: Option<OwnedNode>,
}

impl Claim {
    /// `None` if another consumer was first.
    pub async fn try_new(
        session: &Session,
        layout: &Arc<Layout>,
        found: Found,
        Attempts { limit, backoff }: Attempts,
    ) -> Result<Option<Self>> {
        let attempts = found.ticket.attempts.saturating_add(1);
        let ticket = Ticket { attempts, is_last_attempt: attempts >= limit, ..found.ticket };
        let ops = [
            found.remove(),
            layout.create(layout.node(HELD, &found.id), ticket.encode()),
            layout.create(layout.node(CLAIMS, &found.id), []),
        ];
        Ok(unless_beaten(session.multi_owned(ops).await)?.map(|(_, node)| Self {
            layout: layout.clone(),
            id: found.id,
            ticket,
            is_delivered: false,
            pause: pause_after(attempts, backoff),
            reason: None,
            node: Some(node),
        }))
    }

    pub fn remove_item(&self) -> Op {
        Op::delete(self.layout.node(ITEMS, &self.id))
    }

    /// Ends the claim and applies `ops` in one write, and gives the outcomes of `ops`.
    pub async fn settle(&mut self, ops: impl IntoIterator<Item = Op>) -> Result<Vec<Outcome>> {
        let lost = || Error::Lost { queue: self.layout.name.clone(), id: self.id.clone() };
        let node = self.node.as_ref().ok_or_else(lost)?;
        let written = node.session().multi(self.release(node).into_iter().chain(ops));
        match written.await {
            Ok(mut outcomes) => {
                self.node.take().into_iter().for_each(OwnedNode::forget);
                Ok(outcomes.split_off(RELEASE_STEPS))
            }
            Err(NoNode { path } | ConditionFailed { path }) if path == node.path() => Err(lost()),
            Err(error) => Err(error.into()),
        }
    }

    /// Ends the claim after a failed attempt. `how` stands in for a reason that was not given.
    pub async fn settle_failure(&mut self, due: Option<Due>, how: &str) -> Result<()> {
        match self.settle(self.fail(due, Some(how))).await {
            Err(Error::Client(error)) if lacks_room(&error) => {
                self.settle(self.fail(due, None)).await.map(drop)
            }
            settled => settled.map(drop),
        }
    }

    /// The steps that follow a failed attempt. Without `how` they store no reason.
    fn fail(&self, due: Option<Due>, how: Option<&str>) -> Vec<Op> {
        let (layout, reason) = (&self.layout, how.map(|how| self.reason.as_deref().unwrap_or(how)));
        match (&self.node, due) {
            (None, _) => Vec::new(),
            (_, Some(due)) if !self.ticket.is_last_attempt => {
                due.file(layout, &self.id, self.ticket).to_vec()
            }
            (Some(node), _) => layout.after_failure(node.session(), &self.id, self.ticket, reason),
        }
    }

    fn release(&self, node: &OwnedNode) -> [Op; RELEASE_STEPS] {
        let own = Op::delete(node.path()).only_if(Condition::CreatedAt(node.created().stat.czxid));
        [own, Op::delete(self.layout.node(HELD, &self.id))]
    }
}

/// Should this write be refused, the claim's node is still deleted, and the next consumer to
/// look finds the item abandoned.
impl Drop for Claim {
    fn drop(&mut self) {
        let Some(node) = &self.node else { return };
        let put_back = if self.is_delivered {
            self.fail(
                Due::after(self.pause).ok().flatten(),
                Some("its consumer dropped it unsettled"),
            )
        } else {
            let attempts = self.ticket.attempts - 1;
            let unused = Ticket { attempts, is_last_attempt: false, ..self.ticket };
            vec![self.layout.enqueue(&self.id, unused, Lane::Returned)]
        };
        drop(node.session().multi(self.release(node).into_iter().chain(put_back)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_an_hour_or_the_first() {
        let pauses =
            |first| [1, 2, 3, 99].map(|n| pause_after(n, Duration::from_secs(first)).as_secs());
        assert_eq!(pauses(0), [0; 4]);
        assert_eq!(pauses(10), [10, 20, 40, 3600]);
        assert_eq!(pauses(7200), [7200; 4]);
    }
}
