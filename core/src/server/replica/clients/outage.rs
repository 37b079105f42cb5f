//! What becomes of the connections while this server has no leader.
//!
//! They are kept for a short while, and hear nothing. This server goes on applying the log in
//! order, so it answers the writes that survived, and fires every watch, as it always does.

use std::time::Duration;

use super::connection::{Connection, ConnectionId, Dialect, Phase, Work};
use super::{Clients, Confirmation};
use crate::SessionId;
use crate::protocol::codec::Cbor;
use crate::protocol::{Farewell, Response, Welcome};
use crate::server::state::State;
use crate::server::state::entry::{Txn, Write};

/// The longest that a ZooKeeper connection is kept without a leader.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

impl Clients {
    /// Rule: the caller has applied all that the leader held when this server joined it. So a
    /// write that is still unanswered is in no log that can commit, and is sent again.
    pub fn start_serving(&mut self, state: &State) {
        self.is_serving = true;
        self.next_report = self.now;
        self.meter.note_start();
        // A snapshot may have stood in for their ends.
        self.departed.retain(|session, _| state.sessions.contains_key(session));
        self.close_where(Farewell::NoQuorum, |it| matches!(it.phase, Phase::ReadOnly));
        self.proposals.clear();
        for id in self.ids_where(|it| it.session().is_some()) {
            let connection = &self.connections[&id];
            for queued in &connection.queue {
                match (&queued.work, connection.session()) {
                    (Work::Write { encoded, .. }, _) => {
                        let write = Write::from_cbor(encoded).expect("this server encoded it");
                        self.proposals.push(Txn::Write(write))
                    }
                    (Work::Close, Some(session)) => self.proposals.push(Txn::Close { session }),
                    _ => {}
                }
            }
            self.answer_reads(state, id, false);
        }
        std::mem::take(&mut self.waiting).into_iter().for_each(|id| self.propose_attach(state, id));
    }

    /// Sends away the clients whose requests this server could not repeat, and holds the others.
    pub fn stop_serving(&mut self) {
        if std::mem::take(&mut self.is_serving) {
            self.meter.note_stop();
        }
        self.stopped_at = self.now;
        self.close_where(Farewell::NoQuorum, |it| it.session().is_none() || it.awaits_order());
        self.by_ticket.clear();
        self.orders.clear();
        for Confirmation { pings, readers, active, .. } in self.asked.drain(..) {
            self.wanted.pings.extend(pings);
            self.wanted.readers.extend(readers);
            self.wanted.active.extend(active);
        }
    }

    /// For when this server stops, or skips entries: what they meant to its clients is unknown.
    pub fn dismiss_all(&mut self) {
        self.close_where(Farewell::NoQuorum, |it| !matches!(it.phase, Phase::Waiting { .. }));
        assert!(self.by_session.is_empty() && self.weight_in_flight == 0, "every client has left");
    }

    /// Whether a new client should wait for an election to end, rather than be turned away.
    pub(super) fn expects_leader(&self) -> bool {
        self.now < self.stopped_at + self.config.timing.failure_timeout
    }

    /// Rule: a ZooKeeper client trusts its session for as long as it is connected, so it is let go
    /// once the leader has confirmed no report for a third of its timeout. A native client has its
    /// lease, and loses nothing by trying another server sooner.
    pub(super) fn end_long_waits(&mut self) {
        let (silence, timing) = (self.now - self.in_touch_at, &self.config.timing);
        let outage = if self.is_serving { Duration::ZERO } else { self.now - self.stopped_at };
        if self.is_serving
            && (self.zookeeper_sessions == 0 || silence < timing.min_session_timeout / 3)
        {
            return;
        }
        let native_wait = timing.failure_timeout / 2;
        self.close_where(Farewell::NoQuorum, |connection| match connection.phase {
            Phase::Attached { .. } if connection.is_native() => outage >= native_wait,
            Phase::Attached { timeout, .. } => outage >= LONGEST_WAIT || silence >= timeout / 3,
            _ => false,
        });
    }

    /// Ends a new client's wait for a leader. One that asked for it may read what this server has.
    pub(super) fn turn_away(&mut self, state: &State, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let Some(welcome) = read_only_welcome(state, connection) else {
            return self.close(id, Farewell::NoQuorum);
        };
        connection.phase = Phase::ReadOnly;
        connection.respond(Response::Welcome(welcome), 0);
        self.mark(id);
    }
}

/// A new session gets an id that the ensemble never gives, and so cannot be resumed there.
fn read_only_welcome(state: &State, connection: &Connection) -> Option<Welcome> {
    let (Phase::Waiting { attach }, Dialect::ZooKeeper { seen, accepts_read_only: true }) =
        (&connection.phase, connection.dialect)
    else {
        return None;
    };
    let is_own = |id| state.sessions.get(&id).is_some_and(|it| it.may_be_resumed_by(attach));
    let is_fit = state.cluster.is_some() && seen <= state.zxid && attach.resumes.is_none_or(is_own);
    is_fit.then(|| Welcome {
        session: attach.resumes.unwrap_or(SessionId(attach.ticket | 0xff << 48)),
        password: attach.password,
        timeout_ms: attach.timeout_ms,
        supports: state.version,
        is_read_only: true,
    })
}
