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
mod server;
mod storage;
mod workload;

use client::{Client, ClientEvent};
use fastrand::Rng;
pub use faults::Fault;
use faults::Storm;
use network::{Network, NetworkEvent};
use server::{Server, ServerEvent};
use zabra_core::server::replica::Replica;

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
    ledger: Ledger,
    reach: Reach,
}

impl World {
    /// Blank servers and new clients, all about to start.
    pub fn new(shape: Shape, is_traced: bool) -> Self {
        let mut rng = Rng::with_seed(shape.seed);
        let mut world = Self {
            servers: (0..shape.servers())
                .map(|server| Server::new(&shape, server, rng.fork()))
                .collect(),
            clients: (0..shape.clients).map(|_| Client::new(&shape, &mut rng)).collect(),
            network: Network::new(shape.servers()),
            ledger: Ledger::new(shape.voters),
            shape,
            is_traced,
            rng,
            now: 0,
            agenda: Agenda::new(),
            events: 0,
            storm: None,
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

    /// Runs until the clients have written, and every server is whole and serves their writes.
    #[track_caller]
    pub fn await_health(&mut self) {
        self.await_writes();
        let committed = self.ledger.last().zxid;
        self.run_until("every server has caught up", |world| {
            world.servers.iter().all(|server| server.serves(committed))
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
                Event::Fault => self.strike_at_random(),
            }
            self.spring_traps();
        }
        true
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
