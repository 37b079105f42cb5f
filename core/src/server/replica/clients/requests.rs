//! Takes a connection's requests, and answers them in the order they came.
//!
//! A write goes to the leader the moment it arrives. A read waits at its place in the queue, and
//! is answered after the write before it has been applied and before the write behind it is.

use super::connection::{ConnectionId, Phase, Queued, Work, charge};
use super::orders::{authorise, guard_quotas};
use super::reads::Reader;
use super::{Clients, Ping};
use crate::Identity;
use crate::limits::{MAX_REQUEST_BYTES, MAX_VALUE_BYTES};
use crate::protocol::{Code, Farewell, Query, Reply, Request, Response};
use crate::server::state::access::Credentials;
use crate::server::state::entry::{Txn, Write};
use crate::server::state::{NodeEvent, State};

const MAX_LOGINS: usize = 32;
const MAX_LOGIN_BYTES: usize = 1024;

impl Clients {
    pub(super) fn take_requests(
        &mut self,
        state: &State,
        id: ConnectionId,
        requests: Vec<Request>,
    ) {
        match self.accept(state, id, requests) {
            Ok(()) => self.answer_reads(state, id, false),
            Err(farewell) => self.close(id, farewell),
        }
    }

    fn accept(
        &mut self,
        state: &State,
        id: ConnectionId,
        requests: Vec<Request>,
    ) -> Result<(), Farewell> {
        let Some(connection) = self.connections.get_mut(&id) else { return Ok(()) };
        let Phase::Attached { session, generation } = connection.phase else {
            return Err(Farewell::BadFrame("a request came before the welcome".to_owned()));
        };
        if !connection.is_native() && !std::mem::replace(&mut connection.is_active, true) {
            self.active.push(id);
        }
        let since = self.meter.now;
        connection.record.requests.advance(since);
        for mut request in requests {
            if let Some(held) = &mut connection.held
                && !matches!(request, Request::Ping { .. })
            {
                held.push(request);
                continue;
            }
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
                            connection.held = Some(Vec::new());
                            self.orders.push((id, order));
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
                    let txn = Txn::Write(Write {
                        session,
                        generation,
                        number,
                        confirmed,
                        caller,
                        changes,
                    });
                    let weight = txn.weight();
                    self.proposals.push(txn);
                    self.weight_in_flight += weight;
                    Work::Write { weight }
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
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let mut reader =
            Reader { config: &self.config, state, watches: &mut self.watches, id, connection };
        loop {
            let may_go_on = !reader.connection.is_overrun()
                && (is_overtaken || !reader.connection.is_backed_up());
            let is_ready = |Queued { work, .. }: &mut Queued| match work {
                Work::Write { .. } | Work::Close | Work::Order => false,
                Work::Read { after, .. } => {
                    may_go_on && (is_overtaken || *after <= self.confirmed_id)
                }
                Work::ReadMany(_) | Work::Ready(_) => may_go_on,
            };
            let Some(Queued { work, charge, since }) =
                reader.connection.queue.pop_front_if(is_ready)
            else {
                break;
            };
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
            self.reads += 1;
        }
        self.mark(id);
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
        let Some(Queued { work: Work::Write { weight }, charge, since }) =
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
    if login.len() > MAX_LOGIN_BYTES || credentials.proven().len() >= MAX_LOGINS {
        return Reply::Refused { code: Code::BadRequest, step: 0 };
    }
    let identity = Identity::digest(login);
    credentials.is_super |= super_digest == Some(&identity.id);
    credentials.prove(identity);
    Reply::Done
}
