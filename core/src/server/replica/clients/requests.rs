//! Takes a connection's requests, and answers them in the order they came.
//!
//! A write goes to the leader the moment it arrives, unless it follows heavy reads. A read waits at
//! its place in the queue, and is answered after the write before it has been applied and before the
//! write behind it is.

use std::collections::VecDeque;

use super::connection::{
    Connection, ConnectionId, ITEM_BYTES, Phase, Queued, Sender, Work, charge,
};
use super::load::{holds_up_writes, is_heavy};
use super::orders::{authorise, guard_quotas};
use super::reads::Reader;
use super::{Clients, Ping};
use crate::Identity;
use crate::limits::{MAX_LOGIN_BYTES, MAX_LOGINS, MAX_REQUEST_BYTES, MAX_VALUE_BYTES};
use crate::protocol::codec::Cbor;
use crate::protocol::{Code, Farewell, Query, Reply, Request, Response};
use crate::server::state::access::Credentials;
use crate::server::state::entry::{Txn, Write};
use crate::server::state::{NodeEvent, State};

impl Clients {
    pub(super) fn take_requests(
        &mut self,
        state: &State,
        id: ConnectionId,
        requests: Vec<Request>,
    ) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if connection.session().is_some()
            && !connection.is_native()
            && !std::mem::replace(&mut connection.is_active, true)
        {
            self.active.push(id);
        }
        let mut requests = VecDeque::from(requests);
        if !connection.held.is_empty() || connection.awaits_order() {
            requests = connection.hold(requests);
        }
        match self.accept(state, id, requests) {
            Ok(()) => self.answer_reads(state, id, false),
            Err(farewell) => self.close(id, farewell),
        }
    }

    /// Queues requests until one must be held.
    pub(super) fn accept(
        &mut self,
        state: &State,
        id: ConnectionId,
        mut requests: VecDeque<Request>,
    ) -> Result<(), Farewell> {
        let Some(connection) = self.connections.get_mut(&id) else { return Ok(()) };
        let (session, generation) = match connection.phase {
            Phase::Attached { session, generation, .. } => (session, generation),
            Phase::ReadOnly => Default::default(),
            _ => return Err(Farewell::BadFrame("a request came before the welcome".to_owned())),
        };
        let is_read_only = matches!(connection.phase, Phase::ReadOnly);
        let since = self.meter.now;
        connection.record.requests.advance(since);
        while let Some(next) = requests.front() {
            let must_wait = match next {
                Request::Ping { .. } => false,
                _ if connection.awaits_order() => true,
                Request::Write { .. } | Request::Close => {
                    holds_up_writes(state, &self.load, connection)
                }
                _ => false,
            };
            if must_wait {
                requests = connection.hold(requests);
            }
            let Some(mut request) = requests.pop_front() else { break };
            let (charge, is_oversized) =
                (charge(&request), request.is_oversized(connection.is_native()));
            let is_too_new = !request.fit_to(state.version);
            let work = match request {
                _ if is_oversized => {
                    if connection.is_native() {
                        let limits = format!(
                            "a value may have {MAX_VALUE_BYTES} bytes, and a request {MAX_REQUEST_BYTES}"
                        );
                        return Err(Farewell::BadFrame(limits));
                    }
                    Work::Ready(Reply::Refused { code: Code::TooLarge, step: 0 })
                }
                Request::Close if is_read_only => return Err(Farewell::Expired),
                Request::Write { .. }
                | Request::Order(_)
                | Request::Read { is_linearizable: true, .. }
                    if is_read_only =>
                {
                    Work::Ready(Reply::Refused { code: Code::ReadOnly, step: 0 })
                }
                _ if is_too_new => {
                    Work::Ready(Reply::Refused { code: Code::NeedsUpgrade, step: 0 })
                }
                Request::FollowMembers => {
                    connection.follows_members = true;
                    connection.respond(self.announcement.clone(), charge);
                    continue;
                }
                Request::Introduce(process) => {
                    connection.record.process = Some(process.shortened());
                    connection.outbox.settled += charge;
                    continue;
                }
                Request::Order(order) => {
                    let (credentials, is_native) =
                        (&connection.credentials, connection.is_native());
                    match authorise(&self.config, state, credentials, is_native, &order) {
                        Err(code) => Work::Ready(Reply::Refused { code, step: 0 }),
                        Ok(()) => {
                            self.orders
                                .push((Sender { connection: id, session, generation }, order));
                            Work::Order
                        }
                    }
                }
                Request::Ping { id: ping } => {
                    if connection.is_native() {
                        self.wanted.pings.push(Ping { connection: id, session, id: ping, charge });
                    } else {
                        connection.respond(Response::Pong { id: ping }, charge);
                    }
                    continue;
                }
                Request::Read { query: Query::LogIn { login }, .. } => Work::Ready(log_in(
                    &mut connection.credentials,
                    &login,
                    self.config.super_digest.as_deref(),
                )),
                Request::Read { query, is_linearizable: false } => Work::Read { query, after: 0 },
                Request::Read { query, is_linearizable: true } => {
                    self.wanted.readers.push(id);
                    Work::Read { query, after: self.wanted.id }
                }
                Request::ReadMany { queries } => Work::ReadMany(queries),
                Request::Write { number, confirmed, mut changes } => {
                    guard_quotas(&self.config, state, &connection.credentials, &mut changes);
                    let caller = connection.credentials.clone();
                    let write = Write { session, generation, number, confirmed, caller, changes };
                    let weight = write.weight();
                    self.weight_in_flight += weight;
                    self.weight_taken += weight as u64;
                    let mut encoded = Vec::with_capacity(weight);
                    write.encode(&mut encoded);
                    self.proposals.push(Txn::Write(write));
                    Work::Write { encoded, weight }
                }
                Request::Close => {
                    self.proposals.push(Txn::Close { session });
                    Work::Close
                }
            };
            connection.record.requests.total += 1;
            connection.queue.push_back(Queued { work, charge, since });
        }
        Ok(())
    }

    /// Answers from the head of a connection's queue until something must wait.
    ///
    /// With `is_overtaken`, the write behind these reads is about to be applied, so they cannot
    /// wait. Nor need they: a majority accepted that write after they arrived, which proves as
    /// much as a round.
    pub(super) fn answer_reads(&mut self, state: &State, id: ConnectionId, is_overtaken: bool) {
        while self.answer_queued(state, id, is_overtaken) && self.try_release(state, id) {}
        self.mark(id);
    }

    /// Returns whether there are held requests whose turn has come.
    fn answer_queued(&mut self, state: &State, id: ConnectionId, is_overtaken: bool) -> bool {
        let Some(connection) = self.connections.get_mut(&id) else { return false };
        let may_answer = is_overtaken || connection.is_served(self.is_serving);
        let (config, watches) = (&self.config, &mut self.watches);
        let mut reader = Reader { config, state, watches, id, connection, visited: 0 };
        while let Some(Queued { work, .. }) = reader.connection.queue.front().filter(|_| may_answer)
        {
            let is_ready = match work {
                Work::Write { .. } | Work::Close | Work::Order => false,
                Work::Read { after, .. } => is_overtaken || *after <= self.confirmed_id,
                Work::ReadMany(_) | Work::Ready(_) => true,
            };
            if !is_ready
                || reader.connection.is_overrun()
                || !is_overtaken && reader.connection.is_backed_up(&self.load)
            {
                break;
            }
            if !is_overtaken && !self.load.admits(id) && is_heavy(state, work) {
                if !std::mem::replace(&mut reader.connection.is_in_line, true) {
                    self.load.line_up(id, self.now);
                }
                break;
            }
            let Some(Queued { work, charge, since }) = reader.connection.queue.pop_front() else {
                break;
            };
            let weight_before = reader.connection.outbox.weight;
            let reply = match work {
                Work::Read { query, .. } => {
                    self.meter.time_read(since, reader.connection, || query.path());
                    reader.answer(query)
                }
                Work::ReadMany(queries) => {
                    self.meter.time_read(since, reader.connection, || {
                        queries.first().map_or("", Query::path)
                    });
                    reader.answer_many(queries)
                }
                Work::Ready(reply) => reply,
                _ => unreachable!("it is not ready"),
            };
            self.meter.metrics.count_reply(&reply);
            reader.connection.respond(Response::Reply { zxid: state.zxid, reply }, charge);
            let visited = std::mem::take(&mut reader.visited) * ITEM_BYTES;
            self.load.spend(visited.max(reader.connection.outbox.weight - weight_before));
            self.reads += 1;
        }
        let Connection { queue, held, .. } = reader.connection;
        queue.is_empty() && !held.is_empty()
    }

    /// Answers the write at the head of a connection's queue, and the reads behind it.
    pub(super) fn answer_write(
        &mut self,
        state: &State,
        id: ConnectionId,
        reply: Reply,
        node_events: &[NodeEvent],
    ) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let Some(Queued { work: Work::Write { weight, .. }, charge, since }) =
            connection.queue.pop_front()
        else {
            return self
                .close(id, Farewell::BadFrame("its writes were applied out of turn".to_owned()));
        };
        self.meter.time_write(since, connection, || node_events.first().map_or("", |it| &it.path));
        self.meter.metrics.count_reply(&reply);
        connection.respond(Response::Reply { zxid: state.zxid, reply }, charge);
        self.weight_in_flight -= weight;
        self.writes += 1;
        self.answer_reads(state, id, false);
    }
}

fn log_in(credentials: &mut Credentials, login: &[u8], super_digest: Option<&str>) -> Reply {
    let earlier = credentials.proven().iter().filter(|identity| identity.scheme == "digest");
    if login.len() > MAX_LOGIN_BYTES || earlier.count() >= MAX_LOGINS {
        return Reply::Refused { code: Code::BadRequest, step: 0 };
    }
    let identity = Identity::digest(login);
    credentials.is_super |= super_digest == Some(&identity.id);
    credentials.prove(identity);
    Reply::Done
}
