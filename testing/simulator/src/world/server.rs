//! One server's process: the production replica, driven as the production driver drives it.

use std::sync::Arc;

use fastrand::Rng;
use zabra_core::server::ServerConfig;
use zabra_core::server::replica::message::{Message, Stance, ToLeader, ToLearner};
use zabra_core::server::replica::{Contacts, Effect, Halt, Input, Now, Replica};
use zabra_core::server::storage::snapshot_file::SnapshotTask;
use zabra_core::server::storage::{Job, Storage};
use zabra_core::{Epoch, ServerId, Version, Zxid};

use super::storage::Vouched;
use super::{Event, World};
use crate::disk::{Disk, Trip};
use crate::reach::Path;
use crate::shape::Shape;
use crate::time::{Clock, MILLISECOND, Micros, NEVER, SECOND, span};

pub enum ServerEvent {
    Wake,
    BatchDone,
    SnapshotDone,
    Exit,
}

pub struct Server {
    pub config: Arc<ServerConfig>,
    pub disk: Disk,
    pub vouched: Vouched,
    pub process: Option<Process>,
    /// Rises at each start and each stop.
    pub run: u32,
    /// It is not restarted until told to.
    pub is_held_down: bool,
    /// The entries that it receives are changed on the way.
    pub is_altered: bool,
    pub paused_until: Micros,
    pub disk_hung_until: Micros,
    /// What its release will support when it next starts.
    pub next_release: Version,
    pub ran_newest_until: Option<Micros>,
    /// The furthest that a log under its id has ever been durable.
    pub furthest_durable: Zxid,
}

pub struct Process {
    pub replica: Replica,
    pub contacts: Contacts,
    pub storage: Storage,
    /// The jobs that the disk is working on, and those behind them.
    pub batch: Vec<Job>,
    pub queued: Vec<Job>,
    pub snapshot: Option<SnapshotTask>,
    clock: Clock,
    wall_skew: Micros,
    inbox: Vec<Input>,
    wake_at: Micros,
    checked: Zxid,
    leads: Option<Epoch>,
}

impl Server {
    pub fn new(shape: &Shape, server: usize, rng: Rng) -> Self {
        Self {
            next_release: shape.config(server).supports,
            ran_newest_until: None,
            furthest_durable: Zxid(0),
            config: Arc::new(shape.config(server)),
            disk: Disk::new(rng),
            vouched: Vouched::default(),
            process: None,
            run: 0,
            is_held_down: false,
            is_altered: false,
            paused_until: 0,
            disk_hung_until: 0,
        }
    }

    pub fn serves(&self, zxid: Zxid) -> bool {
        self.process.as_ref().is_some_and(|process| process.checked >= zxid) && self.is_serving()
    }

    pub fn is_serving(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.replica.is_serving())
    }

    pub fn is_first_release(&self) -> bool {
        self.config.supports == Version::FIRST
    }
}

impl World {
    /// Starts a server, unless it is running.
    pub fn start(&mut self, server: usize) {
        self.servers[server].is_held_down = false;
        let is_spare = server >= self.shape.servers() && !self.servers[server].config.is_joining;
        if self.servers[server].process.is_some() || is_spare {
            return;
        }
        let Some((storage, recovered)) = self.recover(server) else { return };
        let (clock, wall_skew) =
            (Clock::new(&mut self.rng, self.now), self.rng.u64(..100 * SECOND));
        let now =
            Now { elapsed: clock.read(self.now), wall_ms: (self.now + wall_skew) / MILLISECOND };
        let host = &mut self.servers[server];
        (host.run, host.paused_until) = (host.run + 1, 0);
        let replica = Replica::new(host.config.clone(), recovered, self.rng.u64(..), now);
        host.process = Some(Process {
            contacts: replica.contacts(),
            replica,
            storage,
            batch: Vec::new(),
            queued: Vec::new(),
            snapshot: None,
            clock,
            wall_skew,
            inbox: Vec::new(),
            wake_at: NEVER,
            checked: Zxid(0),
            leads: None,
        });
        self.wake(server, self.now);
        self.dial_peers(server);
    }

    /// Stops a server at a random step of its disk work, and leaves it down.
    pub fn stop(&mut self, server: usize, how: Trip) {
        self.crash(server, how);
        self.servers[server].is_held_down = true;
    }

    /// Whether a server is running.
    pub fn is_up(&self, server: usize) -> bool {
        self.servers[server].process.is_some()
    }

    /// Changes the values in every entry that a server receives. It must notice, and halt.
    pub fn alter(&mut self, server: usize) {
        self.servers[server].is_altered = true;
    }

    /// Stops a server's process from running for `time`. Its clock goes on.
    pub fn pause(&mut self, server: usize, time: Micros) {
        self.servers[server].paused_until = self.now + time;
        self.wake(server, self.now);
    }

    pub(super) fn start_unless_held(&mut self, server: usize) {
        if !self.servers[server].is_held_down {
            self.start(server);
        }
    }

    pub(super) fn crash(&mut self, server: usize, how: Trip) {
        self.interrupt_disk_work(server, how);
        self.die(server, how);
    }

    /// Ends the process, if there is one, and has it restarted some time later.
    pub(super) fn die(&mut self, server: usize, how: Trip) {
        trace!(self, "server {server} dies: {how:?}");
        let host = &mut self.servers[server];
        if how == Trip::PowerCut {
            host.disk.lose_power();
        }
        if host.process.is_some() && !host.is_first_release() {
            host.ran_newest_until = Some(self.now);
        }
        (host.process, host.run) = (None, host.run + 1);
        self.drop_links(server);
        self.drop_clients(server);
        let downtime = span(&mut self.rng, 10 * MILLISECOND, 2 * SECOND);
        self.agenda.add(self.now + downtime, Event::Start(server));
    }

    pub(super) fn schedule(&mut self, server: usize, at: Micros, event: ServerEvent) {
        self.agenda.add(at, Event::Server { server, run: self.servers[server].run, event });
    }

    pub(super) fn handle_server(&mut self, server: usize, event: ServerEvent) {
        let Some(process) = &mut self.servers[server].process else { return };
        match event {
            ServerEvent::Wake if process.wake_at <= self.now => {
                process.wake_at = NEVER;
                self.turn(server);
            }
            ServerEvent::Wake => {}
            ServerEvent::BatchDone => self.finish_batch(server),
            ServerEvent::SnapshotDone => self.finish_snapshot(server),
            ServerEvent::Exit => self.crash(server, Trip::Kill),
        }
    }

    /// Hands the replica an input: mostly at once, and sometimes together with later ones.
    pub(super) fn feed(&mut self, server: usize, input: Input) {
        let Some(process) = &mut self.servers[server].process else { return };
        process.inbox.push(input);
        if self.rng.u8(..8) == 0 {
            let delay = self.jitter(self.shape.latency);
            self.wake(server, self.now + delay);
        } else {
            self.turn(server);
        }
    }

    fn wake(&mut self, server: usize, at: Micros) {
        let process = self.servers[server].process.as_mut();
        if let Some(process) = process.filter(|process| at < process.wake_at) {
            process.wake_at = at;
            self.schedule(server, at, ServerEvent::Wake);
        }
    }

    fn turn(&mut self, server: usize) {
        let Server { process: Some(process), paused_until, is_altered, .. } =
            &mut self.servers[server]
        else {
            return;
        };
        if self.now < *paused_until {
            let at = *paused_until;
            return self.wake(server, at);
        }
        let wall_ms = (self.now + process.wall_skew) / MILLISECOND;
        let (now, mut effects) =
            (Now { elapsed: process.clock.read(self.now), wall_ms }, Vec::new());
        process.inbox.drain(..).for_each(|input| process.replica.step(now, input));
        match process.replica.flush(now, &mut effects) {
            Ok(()) => {}
            Err(Halt::Diverged { .. }) if *is_altered => return self.stop(server, Trip::Kill),
            Err(halt) => {
                self.check(server);
                return self.attend_to(server, &halt);
            }
        }
        let deadline = process.clock.when(process.replica.deadline());
        assert!(deadline > self.now, "server {server} would spin: its deadline has passed");
        self.wake(server, deadline);
        for effect in effects {
            match effect {
                Effect::Contacts(contacts) => self.set_contacts(server, *contacts),
                Effect::Disk(jobs) => self.queue_jobs(server, jobs),
                Effect::Deliver(connection, delivery) => self.deliver(server, connection, delivery),
                Effect::Send { to, message } => {
                    self.observe(server, to.0 as usize, &message);
                    self.send(server, to.0 as usize, message);
                }
            }
        }
        self.check(server);
        if let Some(replica) = self.replica(server).filter(|_| !self.servers[server].is_altered) {
            self.ledger.check_members(server, replica);
        }
    }

    fn check(&mut self, server: usize) {
        let is_first_release = self.servers[server].is_first_release();
        let Server { process: Some(process), is_altered: false, vouched, .. } =
            &mut self.servers[server]
        else {
            return;
        };
        let (state, leads) = (process.replica.state(), process.replica.established_epoch());
        let is_new_leader = leads.is_some() && process.leads != leads;
        process.leads = leads;
        if let Some(epoch) = leads.filter(|_| is_new_leader) {
            self.ledger.established(server, epoch);
        }
        if state.zxid != process.checked {
            trace!(self, "server {server} applied {}", state.zxid);
            assert!(state.zxid > process.checked, "server {server} went back to {}", state.zxid);
            process.checked = state.zxid;
            self.ledger.applied(server, &process.replica, self.now, &mut self.reach);
            self.operator.has_run_first_release |= is_first_release && process.replica.is_serving();
            let own =
                state.members.as_ref().and_then(|members| members.get(ServerId(server as u64)));
            assert!(
                own.zip(vouched.joined).is_none_or(|(own, joined)| own.joined <= joined),
                "server {server} has become a later member with its id, and kept its files"
            );
        }
        if is_new_leader {
            self.note(server, Path::Established);
        }
    }

    fn observe(&mut self, from: usize, to: usize, message: &Message) {
        match message {
            Message::Ballot(ballot)
                if ballot.stance == Stance::Leading { is_established: false }
                    && self.network.is_first_peer(from, to) =>
            {
                self.note(from, Path::Elected)
            }
            Message::Up { message: ToLeader::Promise, .. } => self.note(from, Path::Promised),
            Message::Up { message: ToLeader::Synced, .. } => {
                let [follower, leader] = [from, to].map(|it| self.servers[it].is_first_release());
                self.reach.note_if(follower && !leader, Path::LedOlder);
                self.reach.note_if(leader && !follower, Path::LedNewer);
                self.note(from, Path::Synced)
            }
            Message::Down { message: ToLearner::KeepUpTo(last), .. }
                if self.replica(to).is_some_and(|learner| learner.history().last() == *last) =>
            {
                self.note(to, Path::Diff)
            }
            _ => {}
        }
    }
}
