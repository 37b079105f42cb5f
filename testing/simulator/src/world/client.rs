//! One client: the production session machine, and its connection to one server at a time.

use std::net::Ipv4Addr;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use zabra_core::client::machine::{Notice, SessionMachine};
use zabra_core::protocol::codec::Cbor;
use zabra_core::protocol::{Farewell, Hello, Request, Response};
use zabra_core::server::replica::{
    Caller, ClientInput, ConnectionId, DRAINED_BYTES, Delivery, Dialect, Input,
};
use zabra_core::server::state::entry::{Entry, Txn};
use zabra_core::{Epoch, Zxid};

use super::workload::Workload;
use super::{Event, World};
use crate::check::ledger::Index;
use crate::check::model::login_of;
use crate::check::session::{SessionCheck, Ticket};
use crate::reach::Path;
use crate::shape::Shape;
use crate::time::{Clock, MILLISECOND, Micros, NEVER, SECOND, span};

pub enum ClientEvent {
    Dial,
    Wake,
    Work,
    ToServer { server: usize, run: u32, connection: ConnectionId, input: ClientInput },
    FromServer(ConnectionId, Delivery),
    Reset(ConnectionId),
}

struct Connection {
    id: ConnectionId,
    server: usize,
    run: u32,
    /// When the last frame arrives, toward the server and back.
    busy_until: [Micros; 2],
    /// Nothing more gets through.
    is_severed: bool,
    taken: usize,
    /// The epoch of its last reply.
    epoch: Option<Epoch>,
}

pub struct Client {
    pub machine: SessionMachine<(Ticket, Micros)>,
    pub check: SessionCheck,
    pub workload: Workload,
    /// It has no lease, and begins a new session on each connection.
    speaks_zookeeper: bool,
    clock: Clock,
    connection: Option<Connection>,
    dials: usize,
    failed_dials: u32,
    isolated_until: Micros,
    paused_until: Micros,
    wake_at: Micros,
    /// When the last acknowledged write was issued, and the end of the log then.
    last_write: Option<(Micros, Index)>,
}

impl Client {
    pub fn new(shape: &Shape, client: usize, rng: &mut Rng) -> Self {
        let timeout = Duration::from_micros(shape.session_timeout);
        Self {
            machine: SessionMachine::new(timeout, vec![login_of(client)]),
            check: SessionCheck::default(),
            workload: Workload::default(),
            speaks_zookeeper: client >= shape.clients - shape.zookeeper_clients,
            clock: Clock::new(rng, 0),
            connection: None,
            dials: rng.usize(..shape.servers()),
            failed_dials: 0,
            isolated_until: 0,
            paused_until: 0,
            wake_at: NEVER,
            last_write: None,
        }
    }

    pub fn has_written_since(&self, time: Micros, index: Index) -> bool {
        self.last_write >= Some((time, index))
    }
}

impl World {
    /// Cuts a client off from every server for `time`, without telling either end.
    pub fn isolate_client(&mut self, client: usize, time: Micros) {
        let client = &mut self.clients[client];
        client.isolated_until = self.now + time;
        client.connection.iter_mut().for_each(|connection| connection.is_severed = true);
    }

    /// Makes a client leave its server for the next. What it has sent may still arrive.
    pub fn move_client(&mut self, client: usize) {
        if self.clients[client].connection.is_none() {
            return;
        }
        trace!(self, "client {client} leaves its server");
        self.send_up(client, ClientInput::Gone);
        self.clients[client].connection = None;
        self.clients[client].machine.disconnect();
        if self.clients[client].speaks_zookeeper {
            self.take_notices(client);
            let client = &mut self.clients[client];
            self.reach.note_if(client.machine.id().is_some(), Path::Disconnected);
            client.machine.renew(|_| false);
            client.check.forget_watches();
            client.workload.start_over();
        }
        self.dial_later(client);
    }

    /// The server that a client is connected to.
    pub fn server_of(&self, client: usize) -> Option<usize> {
        self.clients[client].connection.as_ref().map(|connection| connection.server)
    }

    /// Holds up what a client next sends, or what it is next sent, for `time`.
    pub fn stall_client(&mut self, client: usize, is_outbound: bool, time: Micros) {
        if let Some(connection) = &mut self.clients[client].connection {
            let busy_until = &mut connection.busy_until[usize::from(!is_outbound)];
            *busy_until = (self.now + time).max(*busy_until);
        }
    }

    /// How many watches the clients believe that they have set.
    pub fn watches_wanted(&self) -> usize {
        self.clients.iter().map(|client| client.check.watch_count()).sum()
    }

    /// Keeps a client from sending anything for `time`.
    pub(super) fn pause_client(&mut self, index: usize, time: Micros) {
        let client = &mut self.clients[index];
        (client.paused_until, client.wake_at) = (self.now + time, self.now + time);
        self.agenda.add(client.wake_at, Event::Client(index, ClientEvent::Wake));
    }

    /// Ends the pause of a client whose close is in `entries`, so that its ping races that close.
    pub(super) fn wake_expiring_clients(&mut self, entries: &[Bytes]) {
        for index in 0..self.clients.len() {
            let client = &self.clients[index];
            let is_its_close = |entry: &Bytes| {
                matches!(Entry::from_cbor(entry), Ok(Entry { txn: Txn::Close { session }, .. })
                    if Some(session) == client.machine.id())
            };
            if self.now < client.paused_until && entries.iter().any(is_its_close) {
                self.pause_client(index, 0);
            }
        }
    }

    pub(super) fn reconnect_clients(&mut self) {
        for client in 0..self.clients.len() {
            self.clients[client].isolated_until = 0;
            self.pause_client(client, 0);
        }
    }

    /// Some clients of a dead server learn that its port has closed. The others hear nothing.
    pub(super) fn drop_clients(&mut self, server: usize) {
        for (index, client) in self.clients.iter().enumerate() {
            if let Some(connection) = client.connection.as_ref().filter(|it| it.server == server)
                && self.rng.bool()
            {
                let at = self.now + span(&mut self.rng, MILLISECOND, 100 * MILLISECOND);
                self.agenda.add(at, Event::Client(index, ClientEvent::Reset(connection.id)));
            }
        }
    }

    pub(super) fn deliver(&mut self, server: usize, id: ConnectionId, delivery: Delivery) {
        let (client, arrival) =
            (id.0 as usize % self.clients.len(), self.now + self.jitter(self.shape.latency));
        let connection = self.clients[client].connection.as_mut();
        if let Some(connection) =
            connection.filter(|it| (it.id, it.server, it.is_severed) == (id, server, false))
        {
            connection.busy_until[1] = arrival.max(connection.busy_until[1]);
            self.agenda.add(
                connection.busy_until[1],
                Event::Client(client, ClientEvent::FromServer(id, delivery)),
            );
        }
    }

    pub(super) fn handle_client(&mut self, index: usize, event: ClientEvent) {
        let client = &mut self.clients[index];
        let (now, current) =
            (client.clock.read(self.now), client.connection.as_ref().map(|it| it.id));
        match event {
            ClientEvent::ToServer { server, run, connection, input } => {
                if self.servers[server].run == run {
                    self.feed(server, Input::Client(connection, input));
                }
                return;
            }
            ClientEvent::Dial => self.dial_server(index),
            ClientEvent::Work => self.work(index),
            ClientEvent::Wake if client.wake_at <= self.now => {
                client.wake_at = NEVER;
                if client.machine.tick(now).is_err() {
                    self.move_client(index);
                }
            }
            ClientEvent::FromServer(id, delivery) if current == Some(id) => {
                self.receive(index, delivery)
            }
            ClientEvent::Reset(id) if current == Some(id) => self.move_client(index),
            _ => return,
        }
        self.take_notices(index);
        if self.now >= self.clients[index].paused_until {
            self.transmit(index);
        }
    }

    fn dial_later(&mut self, client: usize) {
        let failures = &mut self.clients[client].failed_dials;
        let laps = *failures / self.servers.len() as u32;
        *failures += 1;
        let pause =
            self.shape.latency + self.jitter(((10 * MILLISECOND) << laps.min(6)).min(SECOND / 4));
        self.agenda.add(self.now + pause, Event::Client(client, ClientEvent::Dial));
    }

    fn dial_server(&mut self, index: usize) {
        self.clients[index].dials += 1;
        let (dials, clients) = (self.clients[index].dials, self.clients.len());
        let server = dials % self.servers.len();
        if !self.is_up(server) || self.now < self.clients[index].isolated_until {
            return self.dial_later(index);
        }
        trace!(self, "client {index} dials server {server}");
        let (client, id) =
            (&mut self.clients[index], ConnectionId((dials * clients + index) as u64));
        let run = self.servers[server].run;
        client.connection = Some(Connection {
            id,
            server,
            run,
            busy_until: [0; 2],
            is_severed: false,
            taken: 0,
            epoch: None,
        });
        let (resumes, password, timeout_ms) =
            match client.machine.greet(client.clock.read(self.now)) {
                Hello::Resume { session, password, timeout_ms } => {
                    (Some(session), password, timeout_ms)
                }
                Hello::Open { timeout_ms } => (None, self.rng.u128(..).to_be_bytes(), timeout_ms),
                Hello::Status => unreachable!("a session never asks for the status"),
            };
        let caller = Caller {
            address: Ipv4Addr::LOCALHOST.into(),
            certified_name: None,
            dialect: if client.speaks_zookeeper {
                Dialect::ZooKeeper { seen: Zxid(0), accepts_read_only: false }
            } else {
                Dialect::Native
            },
        };
        self.send_up(index, ClientInput::Hello { caller, resumes, password, timeout_ms });
    }

    fn send_up(&mut self, client: usize, input: ClientInput) {
        let arrival = self.now + self.jitter(self.shape.latency);
        let Some(connection) = &mut self.clients[client].connection else { return };
        // The server's end of a severed connection times out in the end.
        if !connection.is_severed || matches!(input, ClientInput::Gone) {
            connection.busy_until[0] = arrival.max(connection.busy_until[0]);
            let Connection { id, server, run, busy_until: [at, _], .. } = *connection;
            let event = ClientEvent::ToServer { server, run, connection: id, input };
            self.agenda.add(at, Event::Client(client, event));
        }
    }

    fn receive(&mut self, index: usize, Delivery { responses, weight, .. }: Delivery) {
        for response in responses {
            trace!(self, "client {index} gets {:.200}", format!("{response:?}"));
            let is_proper_end = matches!(&response, Response::Farewell(why) if !matches!(why, Farewell::BadFrame(_)));
            let client = &mut self.clients[index];
            if let (Response::Reply { zxid, .. }, Some(connection)) =
                (&response, &mut client.connection)
            {
                let before = connection.epoch.replace(zxid.epoch());
                let has_ridden = before.is_some_and(|before| before < zxid.epoch());
                self.reach.note_if(has_ridden && client.speaks_zookeeper, Path::RodeThrough);
            }
            if let Err(cause) = client.machine.receive(client.clock.read(self.now), response) {
                assert!(is_proper_end, "client {index} and its server fell out: {cause}");
                return self.move_client(index);
            }
        }
        if let Some(connection) = &mut self.clients[index].connection {
            connection.taken += weight;
            if connection.taken >= DRAINED_BYTES {
                let taken = std::mem::take(&mut connection.taken);
                self.send_up(index, ClientInput::Drained(taken));
            }
        }
    }

    fn take_notices(&mut self, index: usize) {
        let (client, ledger, reach) = (&mut self.clients[index], &mut self.ledger, &mut self.reach);
        let mut answered_orders = Vec::new();
        while let Some(notice) = client.machine.poll_notice() {
            let session = client.machine.id().expect("only an open session has news");
            match notice {
                Notice::Connected => {
                    client.failed_dials = 0;
                    client.check.connected();
                    if client.workload.session.replace(session) == Some(session) {
                        reach.note(Path::Resumed);
                    }
                }
                Notice::Answered { token: (ticket, issued), request, zxid, reply } => {
                    client.workload.unanswered -= 1;
                    client.check.answered(ledger, ticket, &request, zxid, &reply);
                    reach.note(match request {
                        Request::Write { .. } => {
                            client.last_write = Some((issued, ticket.committed));
                            Path::Written
                        }
                        Request::Order(order) => {
                            answered_orders.push((order, reply));
                            continue;
                        }
                        Request::Read { is_linearizable: true, .. } => Path::LinearizableRead,
                        _ => Path::Read,
                    });
                }
                Notice::Events(events) => client.check.heard(ledger, &events, reach),
                Notice::Members { .. } => {}
                Notice::LeaseRenewed { .. } if client.speaks_zookeeper => {}
                Notice::LeaseRenewed { until } => {
                    ledger.lease_renewed(session, client.clock.when(until), self.now)
                }
                Notice::WatchRefused { path, code, .. } => {
                    panic!("a watch on {path} was not restored: {code:?}")
                }
                Notice::Ended { was_abandoned } => {
                    if was_abandoned {
                        reach.note(Path::Abandoned);
                    } else {
                        assert!(
                            ledger.may_be_called_expired(session, self.now),
                            "session {session} is open, but was called expired"
                        );
                    }
                    client.machine.renew(|_| true);
                    client.check.ended();
                    client.workload.start_over();
                }
            }
        }
        answered_orders.iter().for_each(|(order, reply)| self.order_answered(order, reply));
    }

    fn transmit(&mut self, index: usize) {
        let (client, mut requests) = (&mut self.clients[index], Vec::new());
        client
            .machine
            .transmit(client.clock.read(self.now), |request| requests.push(request.clone()));
        let deadline =
            client.machine.deadline().map(|deadline| client.clock.when(deadline).max(self.now));
        if let Some(at) = deadline.filter(|at| *at < client.wake_at) {
            client.wake_at = at;
            self.agenda.add(at, Event::Client(index, ClientEvent::Wake));
        }
        if !requests.is_empty() {
            trace!(self, "client {index} sends {:.400}", format!("{requests:?}"));
            self.send_up(index, ClientInput::Requests(requests));
        }
    }
}
