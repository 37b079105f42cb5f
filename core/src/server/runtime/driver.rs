//! The one task that owns the replica: it feeds it what has arrived and performs its effects.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use hashbrown::HashMap;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::allowance::Permit;
use super::disk_thread::{DiskEvent, Jobs};
use super::greeting::Greeted;
use super::peers::{LinkId, Peers};
use crate::Status;
use crate::protocol::Response;
use crate::server::Survey;
use crate::server::metrics::{Histogram, Metrics, micros};
use crate::server::replica::message::Message;
use crate::server::replica::{
    ClientInput, ConnectionId, Delivery, Effect, Halt, Input, Now, Replica,
};

/// The most inputs of one kind taken in a turn, so that heartbeats get their turn under load.
const BATCH: usize = 256;
/// A turn that begins this late shows that the process did not run.
const STALL: Duration = Duration::from_millis(150);
/// How long the links then get to read, on whichever thread they are.
const CATCHING_UP: Duration = Duration::from_millis(5);

pub enum Event {
    Linked(Box<Greeted>),
    Messages(LinkId, Vec<Message>),
    Unlinked(LinkId),
    Status(oneshot::Sender<Status>),
    Metrics(oneshot::Sender<Metrics>),
    Survey(usize, oneshot::Sender<Survey>),
    Retire,
}

pub type ClientEvent = (ConnectionId, ClientInput, Option<Enclosure>);

pub enum Enclosure {
    /// Comes with a hello.
    WayBack(WayBack),
    /// Comes with large writes.
    Permit(Permit),
}

pub struct WayBack {
    pub deliveries: mpsc::UnboundedSender<Delivery>,
    /// Dropped with the last delivery, or as the server stops.
    pub _open: oneshot::Sender<Infallible>,
}

pub struct Driver {
    replica: Replica,
    origin: Instant,
    disk: Jobs,
    peers: Peers,
    connections: HashMap<ConnectionId, WayBack>,
    /// Each is held until the writes that have ended come to this total.
    permits: VecDeque<(u64, Permit)>,
    fsyncs: Histogram,
    turns: Histogram,
}

impl Driver {
    /// `origin` is the start of the replica's clock.
    pub fn new(replica: Replica, origin: Instant, disk: Jobs, peers: Peers) -> Self {
        Self {
            replica,
            origin,
            disk,
            peers,
            connections: HashMap::new(),
            permits: VecDeque::new(),
            fsyncs: Histogram::default(),
            turns: Histogram::default(),
        }
    }

    pub async fn run(
        mut self,
        mut events: mpsc::Receiver<Event>,
        mut disk: mpsc::UnboundedReceiver<DiskEvent>,
        mut clients: mpsc::UnboundedReceiver<ClientEvent>,
    ) -> Halt {
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        let mut effects = Vec::new();
        loop {
            let (mut event, mut disk_event, mut client_event) = (None, None, None);
            tokio::select! {
                biased;
                Some(first) = disk.recv() => disk_event = Some(first),
                Some(first) = events.recv() => event = Some(first),
                Some(first) = clients.recv(), if !self.replica.is_saturated() => client_event = Some(first),
                () = &mut timer => tokio::task::yield_now().await,
            }
            // After a stall, what arrived meanwhile must be read before anyone is called silent.
            let mut now = now(self.origin);
            if self.origin + now.elapsed > timer.deadline() + STALL {
                tokio::time::sleep(CATCHING_UP).await;
                now = self::now(self.origin);
            }
            for event in disk_event.into_iter().chain(std::iter::from_fn(|| disk.try_recv().ok())) {
                match event {
                    DiskEvent::Done(count, took) => {
                        took.into_iter().for_each(|took| self.fsyncs.record(micros(took), 1));
                        self.replica.step(now, Input::DiskDone(count))
                    }
                    DiskEvent::SnapshotEnded => self.replica.step(now, Input::SnapshotEnded),
                    DiskEvent::Failed(error) => return Halt::Disk(error.to_string()),
                }
            }
            for event in
                event.into_iter().chain(std::iter::from_fn(|| events.try_recv().ok())).take(BATCH)
            {
                self.take_event(now, event);
            }
            for _ in 0..BATCH {
                let next =
                    || (!self.replica.is_saturated()).then(|| clients.try_recv().ok()).flatten();
                let Some(event) = client_event.take().or_else(next) else { break };
                self.take_client_event(now, event);
            }
            if let Err(halt) = self.replica.flush(now, &mut effects) {
                return halt;
            }
            effects.drain(..).for_each(|effect| self.perform(effect));
            self.peers.flush();
            self.turns.record(micros(self.origin.elapsed().saturating_sub(now.elapsed)), 1);
            let deadline = self.origin + self.replica.deadline();
            if timer.deadline() <= self.origin + now.elapsed || deadline < timer.deadline() {
                timer.as_mut().reset(deadline);
            }
            let (_, ended) = self.replica.write_totals();
            while self.permits.pop_front_if(|(total, _)| *total <= ended).is_some() {}
            if self.replica.is_behind() {
                tokio::task::yield_now().await;
            }
        }
    }

    fn take_event(&mut self, now: Now, event: Event) {
        match event {
            Event::Linked(greeted) => {
                let (peer, introduction) = (greeted.peer, greeted.introduction.clone());
                if self.peers.adopt(*greeted) {
                    self.replica.step(now, Input::LinkUp(peer, introduction.into()));
                }
            }
            Event::Messages(link, messages) if self.peers.is_current(link) => {
                messages.into_iter().for_each(|message| {
                    self.replica.step(now, Input::Peer { from: link.peer, message })
                });
            }
            Event::Unlinked(link) if self.peers.is_current(link) => {
                self.peers.remove(link.peer);
                self.replica.step(now, Input::LinkDown(link.peer));
            }
            Event::Messages(..) | Event::Unlinked(_) => {}
            Event::Status(reply) => drop(reply.send(self.replica.status())),
            Event::Metrics(reply) => {
                let (fsyncs, turns) = (self.fsyncs.clone(), self.turns.clone());
                drop(reply.send(Metrics { fsyncs, turns, ..self.replica.metrics() }))
            }
            Event::Survey(limit, reply) => drop(reply.send(self.replica.survey(limit))),
            Event::Retire => self.replica.step(now, Input::Retire),
        }
    }

    fn take_client_event(&mut self, now: Now, (id, input, enclosure): ClientEvent) {
        if matches!(input, ClientInput::Gone) {
            self.connections.remove(&id);
        }
        self.replica.step(now, Input::Client(id, input));
        match enclosure {
            Some(Enclosure::WayBack(way_back)) => drop(self.connections.insert(id, way_back)),
            Some(Enclosure::Permit(permit)) => {
                self.permits.push_back((self.replica.write_totals().0, permit))
            }
            None => {}
        }
    }

    /// A receiver that has gone reports that by an event of its own, so failed sends are ignored.
    fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Send { to, message } => self.peers.send(to, message),
            Effect::Contacts(contacts) => self.peers.set_contacts(*contacts),
            Effect::Disk(jobs) => drop(self.disk.send(jobs)),
            Effect::Deliver(id, delivery) => {
                let Some(way_back) = self.connections.get(&id) else { return };
                let is_last = matches!(delivery.responses.last(), Some(Response::Farewell(_)));
                let _ = way_back.deliveries.send(delivery);
                if is_last {
                    self.connections.remove(&id);
                }
            }
        }
    }
}

pub fn now(origin: Instant) -> Now {
    let wall = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    Now { elapsed: origin.elapsed(), wall_ms: wall.as_millis() as u64 }
}
