//! Shares the server's time and memory among heavy reads. Light ones never wait for them.
//!
//! A heavy read runs only while this turn has effort left, and the answers that clients have yet
//! to take fit in memory. Otherwise its connection waits in line.

use std::collections::VecDeque;
use std::time::Duration;

use super::Clients;
use super::connection::{Connection, ConnectionId, ITEM_BYTES, Work};
use crate::protocol::{Farewell, Query};
use crate::server::state::State;
use crate::server::state::tree::LONG_VALUE_BYTES;

/// A read whose answer weighs more than this is heavy.
pub const LIGHT_BYTES: usize = 8 << 10;
/// A front end says what its client has taken once that comes to this much.
pub const DRAINED_BYTES: usize = LIGHT_BYTES;
/// What each connection may have unsent whatever the others have.
pub const OWN_BYTES: usize = DRAINED_BYTES + LIGHT_BYTES;
/// What all connections together may have unsent beyond that.
const SHARED_BYTES: usize = 96 << 20;
/// The weight of the heavy reads of one turn: a few milliseconds' work.
const EFFORT_PER_TURN: usize = 4 << 20;
/// While memory is short, a client that holds some and finishes no answer for this long is cut off.
const LONGEST_STALL: Duration = Duration::from_secs(2);
/// How long a client has to take its last frames, after which its front end drops them.
pub const PARTING_TIME: Duration = Duration::from_secs(1);
/// While memory is short, a client that has waited this long in line is told to try elsewhere.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Load {
    effort: usize,
    shared_bytes: usize,
    /// What closed connections still hold of that, and until when.
    parting: VecDeque<(usize, Duration)>,
    line: VecDeque<(ConnectionId, Duration)>,
    /// The connection that has just left the line.
    front: Option<ConnectionId>,
    /// Memory has run short since the line was last empty.
    has_jammed: bool,
    takes_last: bool,
}

impl Load {
    pub fn is_short_of_memory(&self) -> bool {
        self.shared_bytes > SHARED_BYTES
    }

    /// Whether the line could move in another turn.
    pub fn is_behind(&self) -> bool {
        !self.line.is_empty() && !self.is_short_of_memory()
    }

    pub fn admits(&self, id: ConnectionId) -> bool {
        self.has_room() && (self.line.is_empty() || self.front == Some(id))
    }

    pub fn spend(&mut self, weight: usize) {
        if weight > LIGHT_BYTES {
            self.effort = self.effort.saturating_add(weight);
        }
    }

    pub fn line_up(&mut self, id: ConnectionId, now: Duration) {
        self.line.push_back((id, now));
    }

    /// A connection that held `before` of the shared memory now holds `after`.
    pub fn recount(&mut self, before: usize, after: usize) {
        self.shared_bytes = self.shared_bytes - before + after;
    }

    /// A connection that holds `bytes` of the shared memory has ended.
    pub fn part(&mut self, bytes: usize, now: Duration) {
        self.parting.extend((bytes > 0).then_some((bytes, now + PARTING_TIME)));
    }

    /// A line that has jammed may be a crowd that will never read, so it moves at both ends.
    fn next_in_line(&mut self) -> Option<(ConnectionId, Duration)> {
        self.has_jammed &= !self.line.is_empty();
        self.takes_last = self.has_jammed && !self.takes_last;
        if self.takes_last { self.line.pop_back() } else { self.line.pop_front() }
    }

    fn has_room(&self) -> bool {
        self.effort < EFFORT_PER_TURN && !self.is_short_of_memory()
    }
}

impl Clients {
    /// Moves the line as far as this turn allows, and begins the next turn.
    pub(super) fn move_line(&mut self, state: &State) {
        while self.load.has_room()
            && let Some((id, _)) = self.load.next_in_line()
        {
            self.load.front = Some(id);
            self.connections.entry(id).and_modify(|it| it.is_in_line = false);
            self.answer_reads(state, id, false);
        }
        (self.load.front, self.load.effort) = (None, 0);
    }

    pub(super) fn free_memory(&mut self) {
        let now = self.now;
        while let Some((bytes, _)) = self.load.parting.pop_front_if(|(_, until)| *until <= now) {
            self.load.recount(bytes, 0);
        }
        if !self.load.is_short_of_memory() {
            return;
        }
        self.load.has_jammed = true;
        while let Some((id, _)) = self.load.line.pop_front_if(|(_, at)| now >= *at + LONGEST_WAIT) {
            self.close(id, Farewell::Busy);
        }
        self.close_where(Farewell::TooSlow, |it| {
            it.shared_bytes > 0 && now >= it.drained_at + LONGEST_STALL
        });
    }
}

/// Whether a write must wait for the reads at the end of a connection's queue. Once it is in the
/// log they could wait no longer, whatever the load.
pub fn holds_up_writes(state: &State, load: &Load, connection: &Connection) -> bool {
    let works = connection.queue.iter().rev().map(|queued| &queued.work);
    let mut reads = works.take_while(|work| !matches!(work, Work::Write { .. }));
    reads.any(|work| connection.is_backed_up(load) || is_heavy(state, work))
}

/// Whether `work` may be heavy. It is quick to tell.
pub fn is_heavy(state: &State, work: &Work) -> bool {
    const { assert!(ITEM_BYTES + LONG_VALUE_BYTES <= LIGHT_BYTES) };
    match work {
        // This spares most reads that a write follows a second look at their node.
        Work::Read { query: Query::Get { .. }, .. } if !state.tree.has_long_values() => false,
        Work::Read { query, .. } => weigh(state, query) > LIGHT_BYTES,
        Work::ReadMany(queries) => {
            let add =
                |sum: usize, query| Some(sum + weigh(state, query)).filter(|it| *it <= LIGHT_BYTES);
            queries.iter().try_fold(0, add).is_none()
        }
        _ => false,
    }
}

fn weigh(state: &State, query: &Query) -> usize {
    const LIGHT_ITEMS: usize = LIGHT_BYTES / ITEM_BYTES;
    match query {
        Query::Get { path, .. } => {
            ITEM_BYTES + state.tree.get(path).map_or(0, |it| it.value().len())
        }
        Query::List { path, listing, .. } => {
            let count = listing.limit.map_or(LIGHT_ITEMS, |limit| LIGHT_ITEMS.min(limit as usize));
            let mut children = state.tree.children(path, listing.places());
            let next = || if listing.is_reversed { children.next_back() } else { children.next() };
            let weights = std::iter::from_fn(next).take(count).map(|child| {
                ITEM_BYTES
                    + child.path_bytes().len()
                    + if listing.with_data { child.value().len() } else { 0 }
            });
            ITEM_BYTES + weights.sum::<usize>()
        }
        Query::CountDescendants { .. } | Query::Ephemerals { .. } | Query::Backup { .. } => {
            EFFORT_PER_TURN
        }
        _ => ITEM_BYTES,
    }
}
