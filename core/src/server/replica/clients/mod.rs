//! This server's clients: their connections, their place in the order of writes, their watches.

mod connection;
mod held;
mod load;
mod meter;
mod notify;
mod orders;
mod outage;
mod reads;
mod records;
mod requests;
mod survey;
mod watches;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

pub use connection::{Caller, ClientInput, ConnectionId, Delivery, Dialect, Sender, charge};
use connection::{Connection, Phase, Queued, Work};
use hashbrown::HashMap;
use held::Releases;
pub use held::{LARGE_REQUEST_BYTES, weight_of_writes};
use load::Load;
pub use load::{DRAINED_BYTES, PARTING_TIME};
use meter::Meter;
pub use survey::Survey;
use watches::Watches;

use super::Effect;
use crate::protocol::{Farewell, Order, Password, Response, Welcome};
use crate::server::ServerConfig;
use crate::server::metrics::micros;
use crate::server::state::entry::{Attach, Txn};
use crate::server::state::{Applied, NodeEvent, State};
use crate::{ClientInfo, SessionId};

/// The most bytes of this server's clients' writes that are on their way through the log.
const MAX_WEIGHT_IN_FLIGHT: usize = 16 << 20;

struct Ping {
    connection: ConnectionId,
    session: SessionId,
    id: u64,
    charge: usize,
}

/// What one quorum round will serve.
#[derive(Default)]
struct Confirmation {
    id: u64,
    pings: Vec<Ping>,
    readers: Vec<ConnectionId>,
    /// The ZooKeeper sessions that have shown life.
    active: Vec<SessionId>,
    asked_at: Duration,
}

pub struct Clients {
    config: Arc<ServerConfig>,
    rng: fastrand::Rng,
    is_serving: bool,
    now: Duration,
    stopped_at: Duration,
    /// The leader knows of all life that ZooKeeper sessions showed here before this.
    in_touch_at: Duration,
    next_report: Duration,
    zookeeper_sessions: usize,
    /// When to look again for clients that have waited too long.
    next_review: Duration,
    load: Load,
    releases: Releases,
    /// Never iterated in hash order, which would make runs differ.
    connections: HashMap<ConnectionId, Connection>,
    by_session: HashMap<SessionId, ConnectionId>,
    /// The sessions that lost their connection here, and have neither moved nor ended since.
    departed: HashMap<SessionId, ClientInfo>,
    by_ticket: BTreeMap<u64, ConnectionId>,
    waiting: VecDeque<ConnectionId>,
    watches: Watches,
    proposals: Vec<Txn>,
    weight_in_flight: usize,
    weight_taken: u64,
    orders: Vec<(Sender, Order)>,
    /// Where the members are, for the clients that follow them.
    announcement: Response,
    /// Not yet asked of the leader.
    wanted: Confirmation,
    asked: VecDeque<Confirmation>,
    confirmed_id: u64,
    /// ZooKeeper connections that have sent something since the leader was last told.
    active: Vec<ConnectionId>,
    /// Connections that may have something in their outbox.
    marked: Vec<ConnectionId>,
    farewells: Vec<(ConnectionId, Delivery)>,
    pub meter: Meter,
    pub reads: u64,
    pub writes: u64,
}

impl Clients {
    pub fn new(config: Arc<ServerConfig>, rng: fastrand::Rng) -> Self {
        Self {
            config,
            rng,
            is_serving: false,
            now: Duration::ZERO,
            stopped_at: Duration::ZERO,
            in_touch_at: Duration::ZERO,
            next_report: Duration::ZERO,
            zookeeper_sessions: 0,
            next_review: Duration::ZERO,
            load: Load::default(),
            releases: Releases::default(),
            connections: HashMap::new(),
            by_session: HashMap::new(),
            departed: HashMap::new(),
            by_ticket: BTreeMap::new(),
            waiting: VecDeque::new(),
            watches: Watches::default(),
            proposals: Vec::new(),
            weight_in_flight: 0,
            weight_taken: 0,
            orders: Vec::new(),
            announcement: Response::Members { cluster: None, addresses: Vec::new() },
            wanted: Confirmation { id: 1, ..Confirmation::default() },
            asked: VecDeque::new(),
            confirmed_id: 0,
            active: Vec::new(),
            marked: Vec::new(),
            farewells: Vec::new(),
            meter: Meter::default(),
            reads: 0,
            writes: 0,
        }
    }

    pub fn is_serving(&self) -> bool {
        self.is_serving
    }

    pub fn is_saturated(&self) -> bool {
        self.weight_in_flight > MAX_WEIGHT_IN_FLIGHT
    }

    pub fn connection_count(&self) -> usize {
        self.connections.len()
    }

    pub fn watch_count(&self) -> usize {
        self.watches.count()
    }

    /// Whether heavy reads, or what was held behind them, wait only for another turn.
    pub fn is_behind(&self) -> bool {
        self.is_serving && (self.load.is_behind() || self.releases.are_late)
    }

    /// The weight of all the writes taken so far, and of those among them that have ended.
    pub fn write_totals(&self) -> (u64, u64) {
        (self.weight_taken, self.weight_taken - self.weight_in_flight as u64)
    }

    pub fn set_time(&mut self, now: Duration) {
        (self.now, self.meter.now) = (now, micros(now));
    }

    pub fn step(&mut self, state: &State, id: ConnectionId, input: ClientInput) {
        match input {
            ClientInput::Hello { caller, resumes, password, timeout_ms } => {
                let attach = self.attach(caller.dialect, resumes, password, timeout_ms);
                self.connections
                    .insert(id, Connection::new(caller, Phase::Waiting { attach }, self.meter.now));
                if self.connections.len() > self.config.limits.max_connections {
                    self.close(id, Farewell::Busy);
                } else if self.is_serving {
                    self.propose_attach(state, id);
                } else if self.expects_leader() {
                    self.waiting.push_back(id);
                } else {
                    self.turn_away(state, id);
                }
            }
            ClientInput::Requests(requests) => self.take_requests(state, id, requests),
            ClientInput::Proved { identity, is_super } => {
                if let Some(Connection { credentials, .. }) = self.connections.get_mut(&id) {
                    credentials.prove(identity);
                    credentials.is_super |= is_super;
                }
            }
            ClientInput::Port(port) => {
                self.connections.entry(id).and_modify(|it| it.record.port = Some(port));
            }
            ClientInput::Drained(weight) => {
                self.connections
                    .entry(id)
                    .and_modify(|connection| connection.drained(weight, self.now));
                self.answer_reads(state, id, false);
            }
            ClientInput::Gone => drop(self.remove(id)),
        }
    }

    /// What this server's clients want in the log, in order.
    pub fn take_proposals(&mut self) -> Vec<Txn> {
        std::mem::take(&mut self.proposals)
    }

    /// The id of a request for a quorum round, if one is wanted, and the sessions that showed life.
    pub fn take_confirmation(&mut self) -> Option<(u64, Vec<SessionId>)> {
        let is_report_due = self.zookeeper_sessions > 0 && self.now >= self.next_report;
        if self.wanted.pings.is_empty() && self.wanted.readers.is_empty() && !is_report_due {
            return None;
        }
        self.next_report = self.now + self.config.timing.heartbeat;
        let next = Confirmation { id: self.wanted.id + 1, ..Confirmation::default() };
        let mut asked = std::mem::replace(&mut self.wanted, next);
        asked.asked_at = self.now;
        asked.active.extend(self.active.drain(..).filter_map(|id| {
            let connection = self.connections.get_mut(&id)?;
            connection.is_active = false;
            connection.session()
        }));
        let pinged = asked.pings.iter().map(|ping| ping.session);
        let request = (asked.id, pinged.chain(asked.active.iter().copied()).collect());
        self.asked.push_back(asked);
        Some(request)
    }

    pub fn confirmed(&mut self, state: &State, id: u64, closing: &[SessionId]) {
        let Some(Confirmation { pings, mut readers, asked_at, .. }) =
            self.asked.pop_front_if(|asked| asked.id == id)
        else {
            return;
        };
        (self.confirmed_id, self.in_touch_at) = (id, self.in_touch_at.max(asked_at));
        // Rule: no lease is renewed for a session whose close has been proposed.
        for ping in pings.into_iter().filter(|ping| !closing.contains(&ping.session)) {
            if let Some(connection) = self.connections.get_mut(&ping.connection) {
                connection.respond(Response::Pong { id: ping.id }, ping.charge);
                self.mark(ping.connection);
            }
        }
        readers.dedup();
        readers.into_iter().for_each(|reader| self.answer_reads(state, reader, false));
    }

    /// Answers the reads that were issued before `txn`, while the state is still theirs to see.
    pub fn before_apply(&mut self, state: &State, txn: &Txn) {
        let (session, generation) = match txn {
            Txn::Write(write) => (write.session, Some(write.generation)),
            Txn::Close { session } | Txn::Closing { session, .. } => (*session, None),
            _ => return,
        };
        let Some(&id) = self.by_session.get(&session) else { return };
        let connection = &self.connections[&id];
        let is_its_own = match (&connection.phase, generation) {
            (Phase::Attached { generation: own, .. }, Some(generation)) => *own == generation,
            // A close may be an expiry, or from an earlier connection, and then proves nothing.
            _ => false,
        };
        if !matches!(connection.queue.front(), Some(Queued { work: Work::Write { .. }, .. })) {
            self.answer_reads(state, id, is_its_own);
        }
    }

    pub fn after_apply(&mut self, state: &State, applied: Applied, node_events: &[NodeEvent]) {
        self.notify(state, node_events);
        let (session, farewell) = match applied {
            Applied::Nothing => return,
            Applied::Written { session, reply, .. } => {
                if let Some(&id) = self.by_session.get(&session) {
                    self.answer_write(state, id, reply, node_events);
                }
                return;
            }
            Applied::Attached { origin, ticket, session } => {
                if let Some(&old) = session.and_then(|session| self.by_session.get(&session)) {
                    self.close(old, Farewell::Moved);
                }
                if let Some(session) = session {
                    self.departed.remove(&session);
                }
                if origin == self.config.id
                    && let Some(id) = self.by_ticket.remove(&ticket)
                {
                    self.welcome(state, id, session);
                }
                return;
            }
            Applied::Closed(session) => {
                self.departed.remove(&session);
                (session, Farewell::Expired)
            }
            // One that asked for the close hears of it when its nodes are gone.
            Applied::Closing(session) if self.is_closing(session) => return,
            Applied::Closing(session) => (session, Farewell::Expired),
            Applied::Misnumbered(session) => (
                session,
                Farewell::BadFrame(
                    "a write is out of sequence, or too many are unconfirmed".to_owned(),
                ),
            ),
        };
        if let Some(&id) = self.by_session.get(&session) {
            self.close(id, farewell);
        }
    }

    pub fn flush(&mut self, state: &State, effects: &mut Vec<Effect>) {
        if !self.expects_leader() {
            std::mem::take(&mut self.waiting).into_iter().for_each(|id| self.turn_away(state, id));
        }
        if self.now >= self.next_review {
            self.next_review = self.now + self.config.timing.heartbeat / 2;
            self.end_long_waits();
            self.free_memory();
        }
        self.releases.are_late = false;
        self.move_line(state);
        self.release_next(state);
        for id in self.marked.drain(..) {
            if let Some(connection) = self
                .connections
                .get_mut(&id)
                .filter(|it| !it.outbox.responses.is_empty() && it.is_served(self.is_serving))
            {
                effects.push(Effect::Deliver(id, std::mem::take(&mut connection.outbox)));
            }
        }
        effects
            .extend(self.farewells.drain(..).map(|(id, delivery)| Effect::Deliver(id, delivery)));
    }

    fn is_closing(&self, session: SessionId) -> bool {
        let connection = self.by_session.get(&session).map(|id| &self.connections[id]);
        connection
            .is_some_and(|it| it.queue.iter().any(|queued| matches!(queued.work, Work::Close)))
    }

    fn attach(
        &mut self,
        dialect: Dialect,
        resumes: Option<SessionId>,
        password: Password,
        timeout_ms: u32,
    ) -> Attach {
        let timing = &self.config.timing;
        let timeout = Duration::from_millis(timeout_ms.into())
            .clamp(timing.min_session_timeout, timing.max_session_timeout);
        let (timeout_ms, is_native) = (timeout.as_millis() as u32, dialect == Dialect::Native);
        Attach {
            origin: self.config.id,
            ticket: self.rng.u64(..),
            resumes,
            password,
            timeout_ms,
            is_native,
        }
    }

    /// Rule: a session never goes back in time. Going through the log brings this server past all
    /// that the client has seen elsewhere.
    fn propose_attach(&mut self, state: &State, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let Phase::Waiting { attach } = std::mem::replace(&mut connection.phase, Phase::Attaching)
        else {
            return;
        };
        if matches!(connection.dialect, Dialect::ZooKeeper { seen, .. } if seen > state.zxid) {
            self.close(id, Farewell::NoQuorum);
        } else if attach.resumes.is_none()
            && state.sessions.len() >= self.config.limits.max_sessions
        {
            self.close(id, Farewell::Busy);
        } else {
            self.by_ticket.insert(attach.ticket, id);
            self.proposals.push(Txn::Attach(attach));
        }
    }

    fn welcome(&mut self, state: &State, id: ConnectionId, session: Option<SessionId>) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let Some(session) = session.and_then(|session| state.sessions.get(&session)) else {
            return self.close(id, Farewell::Expired);
        };
        connection.phase = Phase::Attached {
            session: session.id,
            generation: session.generation,
            timeout: session.timeout(),
        };
        let password = session.password.unwrap_or_default();
        connection.respond(
            Response::Welcome(Welcome {
                session: session.id,
                password,
                timeout_ms: session.timeout_ms,
                supports: self.config.supports,
                is_read_only: false,
            }),
            0,
        );
        if !session.is_native {
            if self.zookeeper_sessions == 0 {
                self.in_touch_at = self.now;
            }
            self.zookeeper_sessions += 1;
        }
        self.by_session.insert(session.id, id);
        self.mark(id);
    }

    /// Notes that a connection has something to send, or cuts it off if it has too much.
    fn mark(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.recount(&mut self.load, self.now);
        if connection.is_overrun() {
            self.close(id, Farewell::TooSlow);
        } else if self.marked.last() != Some(&id) {
            self.marked.push(id);
        }
    }

    fn ids_where(&self, is_chosen: impl Fn(&Connection) -> bool) -> Vec<ConnectionId> {
        let chosen = self.connections.iter().filter(|(_, connection)| is_chosen(connection));
        let mut ids: Vec<ConnectionId> = chosen.map(|(id, _)| *id).collect();
        ids.sort();
        ids
    }

    fn close_where(&mut self, farewell: Farewell, is_chosen: impl Fn(&Connection) -> bool) {
        self.ids_where(is_chosen).into_iter().for_each(|id| self.close(id, farewell.clone()));
    }

    fn close(&mut self, id: ConnectionId, farewell: Farewell) {
        if let Some(mut connection) = self.remove(id) {
            self.meter.metrics.count_farewell(&farewell);
            if let (Some(session), Farewell::Expired) = (connection.session(), &farewell) {
                self.departed.remove(&session);
            }
            connection.respond(Response::Farewell(farewell), 0);
            self.farewells.push((id, connection.outbox));
        }
    }

    fn remove(&mut self, id: ConnectionId) -> Option<Connection> {
        let connection = self.connections.remove(&id)?;
        if let Some(session) = connection.session() {
            self.by_session.remove(&session);
            self.zookeeper_sessions -= usize::from(!connection.is_native());
            self.departed.insert(session, self.describe(&connection));
        }
        self.watches.remove_all(id);
        self.load.part(connection.shared_bytes, self.now);
        for Queued { work, .. } in &connection.queue {
            if let Work::Write { weight, .. } = work {
                self.weight_in_flight -= weight;
            }
        }
        Some(connection)
    }
}
