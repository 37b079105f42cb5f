//! The servers, the clients and the network between them, moved by one queue of events.

/// Prints a line of the replay.
macro_rules! trace {
    ($world:expr, $($line:tt)*) => {
        if $world.is_traced {
            println!("{:>10.3} ms  {}", $world.now as f64 / 1000.0, format_args!($($line)*));
        }
    };
}

mod client;
mod faults;
mod network;
mod operator;
mod server;
mod storage;
mod workload;

use client::{Client, ClientEvent};
use fastrand::Rng;
pub use faults::Fault;
use faults::Storm;
use network::{Network, NetworkEvent};
use operator::Operator;
use server::{Server, ServerEvent};
use zabra_core::server::replica::Replica;
use zabra_core::{ServerId, Zxid};

use crate::Report;
use crate::check::ledger::Ledger;
use crate::reach::{Path, Reach};
use crate::shape::Shape;
use crate::time::{Agenda, Micros, SECOND};

/// How soon progress must resume once a majority is connected.
const RECOVERY_BOUND: Micros = 10 * SECOND;

enum Event {
    Start(usize),
    /// For one run of a server, and void once that has ended.
    Server {
        server: usize,
        run: u32,
        event: ServerEvent,
    },
    Network(NetworkEvent),
    Client(usize, ClientEvent),
    MoveClient(usize),
    Fault,
    Errand,
}

/// One simulated ensemble under load. Every step of it is checked.
pub struct World {
    shape: Shape,
    is_traced: bool,
    rng: Rng,
    now: Micros,
    agenda: Agenda<Event>,
    events: u64,
    servers: Vec<Server>,
    clients: Vec<Client>,
    network: Network,
    storm: Option<Storm>,
    /// The faults are over, so the operator sees to each change at once.
    is_calm: bool,
    attended_to: (Zxid, bool),
    operator: Operator,
    ledger: Ledger,
    reach: Reach,
}

impl World {
    /// Blank servers and new clients, all about to start.
    pub fn new(shape: Shape, is_traced: bool) -> Self {
        let mut rng = Rng::with_seed(shape.seed);
        let mut world = Self {
            servers: (0..shape.servers() + shape.spares)
                .map(|server| Server::new(&shape, server, rng.fork()))
                .collect(),
            clients: (0..shape.clients)
                .map(|client| Client::new(&shape, client, &mut rng))
                .collect(),
            network: Network::new(shape.servers() + shape.spares),
            ledger: Ledger::new(shape.config(0).listed_members()),
            operator: Operator::default(),
            shape,
            is_traced,
            rng,
            now: 0,
            agenda: Agenda::new(),
            events: 0,
            storm: None,
            is_calm: false,
            attended_to: (Zxid(0), false),
            reach: Reach::default(),
        };
        trace!(world, "{:?}", world.shape);
        (0..world.servers.len()).for_each(|server| world.agenda.add(0, Event::Start(server)));
        for client in 0..world.clients.len() {
            world.agenda.add(0, Event::Client(client, ClientEvent::Dial));
            world.agenda.add(0, Event::Client(client, ClientEvent::Work));
        }
        world
    }

    /// Lets `time` pass.
    pub fn run_for(&mut self, time: Micros) {
        self.run_within(time, |_| false);
    }

    /// Runs until `is_done`, which is asked after every event.
    ///
    /// # Panics
    /// That takes longer than the bound on recovery.
    #[track_caller]
    pub fn run_until(&mut self, goal: &str, is_done: impl Fn(&Self) -> bool) {
        let is_reached = self.run_within(RECOVERY_BOUND, is_done);
        assert!(is_reached, "no progress: waited {} s until {goal}", RECOVERY_BOUND / SECOND);
    }

    /// Runs until `path` is next taken.
    #[track_caller]
    pub fn run_until_next(&mut self, path: Path) {
        let before = self.count(path);
        self.run_until(&format!("{path:?}"), |world| world.count(path) > before);
    }

    /// Runs until every client has had a write acknowledged that it issues from now on.
    #[track_caller]
    pub fn await_writes(&mut self) {
        let (start, issued) = (self.now, self.ledger.end());
        self.run_until("every client has written", |world| {
            world.clients.iter().all(|client| client.has_written_since(start, issued))
        });
    }

    /// Runs until the clients have written, every change of members is done, and every member
    /// is whole and serves their writes. No former member may serve.
    #[track_caller]
    pub fn await_health(&mut self) {
        self.await_writes();
        let committed = self.ledger.last().zxid;
        self.run_until("every member has caught up", |world| {
            let is_right = |(id, server): (u64, &Server)| match world.members().get(ServerId(id)) {
                Some(member) => {
                    member.change.is_none() && world.is_whole(member) && server.serves(committed)
                }
                None => !server.is_serving(),
            };
            (0..).zip(&world.servers).all(is_right)
        });
        self.run_until("no session is left half closed", |world| {
            !world.ledger.has_closing_session()
        });
    }

    /// How often `path` has been taken.
    pub fn count(&self, path: Path) -> u64 {
        self.reach.count(path)
    }

    /// A server's replica, if it is running.
    pub fn replica(&self, server: usize) -> Option<&Replica> {
        self.servers[server].process.as_ref().map(|process| &process.replica)
    }

    /// The established leader with the highest epoch.
    pub fn leader(&self) -> Option<usize> {
        let epoch_of = |server| Some((self.replica(server)?.established_epoch()?, server));
        (0..self.servers.len()).filter_map(epoch_of).max().map(|(_, server)| server)
    }

    /// What the run has done so far.
    pub fn report(&self) -> Report {
        Report { reach: self.reach.clone(), events: self.events, digest: self.ledger.last().digest }
    }

    fn run_within(&mut self, time: Micros, is_done: impl Fn(&Self) -> bool) -> bool {
        let limit = self.now + time;
        while !is_done(self) {
            let Some((at, event)) = self.agenda.take(limit) else {
                self.now = limit;
                return false;
            };
            (self.now, self.events) = (self.now.max(at), self.events + 1);
            match event {
                Event::Start(server) => self.start_unless_held(server),
                Event::Server { server, run, event } if self.servers[server].run == run => {
                    self.handle_server(server, event)
                }
                Event::Server { .. } => {}
                Event::Network(event) => self.handle_network(event),
                Event::Client(client, event) => self.handle_client(client, event),
                Event::MoveClient(client) => self.move_client(client),
                Event::Errand => self.run_errand(),
                Event::Fault => self.strike_at_random(),
            }
            if self.attended_to != self.attention_due() {
                self.provide_for_new_members();
                self.attended_to = self.attention_due();
                if self.is_calm {
                    self.put_machines_right();
                }
            }
            self.spring_traps();
        }
        true
    }

    /// What the operator has to keep up with.
    fn attention_due(&self) -> (Zxid, bool) {
        (self.members().zxid, self.ledger.has_proposed_upgrade())
    }

    /// Counts a path that `server` took. A storm may strike it there.
    fn note(&mut self, server: usize, path: Path) {
        trace!(self, "server {server}: {path:?}");
        self.reach.note(path);
        if let Some(storm) = &mut self.storm {
            storm.notice(server, path);
        }
    }

    /// A time of up to `longest`, for something that is working well.
    fn jitter(&mut self, longest: Micros) -> Micros {
        self.rng.u64(longest / 8..=longest)
    }
}
