//! When each session expires. Only a leader keeps these, and each new leader starts them afresh.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::SessionId;

/// A session whose close has been proposed has no timer.
#[derive(Default)]
pub struct Timers {
    deadlines: BTreeMap<SessionId, Duration>,
    /// When to look at each session again. `extend` leaves this alone, which keeps it cheap.
    reviews: BTreeSet<(Duration, SessionId)>,
    /// Nothing extends these any more.
    frozen: BTreeSet<SessionId>,
}

impl Timers {
    pub fn start(&mut self, session: SessionId, deadline: Duration) {
        self.deadlines.insert(session, deadline);
        self.reviews.insert((deadline, session));
    }

    /// Moves a running timer to no earlier than `deadline`, and says whether it could.
    pub fn extend(&mut self, session: SessionId, deadline: Duration) -> bool {
        let timer = self.deadlines.get_mut(&session).filter(|_| !self.frozen.contains(&session));
        timer.map(|current| *current = deadline.max(*current)).is_some()
    }

    pub fn is_renewable(&self, session: SessionId) -> bool {
        self.deadlines.contains_key(&session) && !self.is_frozen(session)
    }

    /// Leaves a timer to run out, and says whether it was renewable until now.
    pub fn freeze(&mut self, session: SessionId) -> bool {
        self.deadlines.contains_key(&session) && self.frozen.insert(session)
    }

    pub fn is_frozen(&self, session: SessionId) -> bool {
        self.frozen.contains(&session)
    }

    /// Gives every session back the time in which this server could not listen.
    pub fn postpone_all(&mut self, by: Duration) {
        self.deadlines.values_mut().for_each(|deadline| *deadline += by);
    }

    pub fn stop(&mut self, session: SessionId) {
        self.deadlines.remove(&session);
        self.frozen.remove(&session);
    }

    pub fn pop_expired(&mut self, now: Duration) -> Option<SessionId> {
        while self.reviews.first()?.0 <= now {
            let (_, session) = self.reviews.pop_first()?;
            match self.deadlines.get(&session) {
                Some(deadline) if *deadline <= now => return Some(session),
                Some(deadline) => _ = self.reviews.insert((*deadline, session)),
                None => {}
            }
        }
        None
    }
}
