//! One consumer's hold on one item, which is handed back if it is dropped.

use std::sync::Arc;

use zabra_core::Error::{ConditionFailed, NoNode};
use zabra_core::{Condition, Op, Outcome, OwnedNode, Session};

use crate::error::unless_beaten;
use crate::layout::{CLAIMS, HELD, ITEMS, Lane, Layout};
use crate::ticket::{Found, Ticket};
use crate::{Error, Result};

/// How many steps [`Claim::release`] gives.
const RELEASE_STEPS: usize = 2;

#[derive(Debug)]
pub(crate) struct Claim {
    pub layout: Arc<Layout>,
    pub id: String,
    pub ticket: Ticket,
    /// Until the application has seen the item, dropping it costs no attempt.
    pub is_delivered: bool,
    /// `None` once settled.
    node: Option<OwnedNode>,
}

impl Claim {
    /// `None` if another consumer was first.
    pub async fn try_new(
        session: &Session,
        layout: &Arc<Layout>,
        found: Found,
        max_attempts: u32,
    ) -> Result<Option<Self>> {
        let attempts = found.ticket.attempts.saturating_add(1);
        let ticket = Ticket { attempts, is_last_attempt: attempts >= max_attempts, ..found.ticket };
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

    fn release(&self, node: &OwnedNode) -> [Op; RELEASE_STEPS] {
        let own = Op::delete(node.path()).only_if(Condition::CreatedAt(node.created().stat.czxid));
        [own, Op::delete(self.layout.node(HELD, &self.id))]
    }
}

/// Should this write be refused, the claim's node is still deleted, and the next consumer to
/// look finds the item abandoned.
impl Drop for Claim {
    fn drop(&mut self) {
        let Some(node) = self.node.take() else { return };
        let put_back = if self.is_delivered {
            self.layout.after_failure(&self.id, self.ticket)
        } else {
            let attempts = self.ticket.attempts - 1;
            let unused = Ticket { attempts, is_last_attempt: false, ..self.ticket };
            self.layout.enqueue(&self.id, unused, Lane::Returned)
        };
        drop(node.session().multi(self.release(&node).into_iter().chain([put_back])));
    }
}
