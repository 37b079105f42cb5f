//! One server's whole protocol, ZAB, as a deterministic state machine.
//!
//! Time, a random seed, messages and disk completions go in through [`Replica::step`]. After any
//! number of inputs, [`Replica::flush`] acts on them together and gives the effects to perform,
//! so batches form from whatever was already waiting. Nothing here does I/O or reads a clock.

mod clients;
mod contacts;
mod disk_queue;
mod election;
mod follower;
mod history;
mod leader;
mod local;
pub mod message;
mod proposal;
mod status;
mod store;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

pub use clients::{
    Caller, ClientInput, ConnectionId, DRAINED_BYTES, Delivery, Dialect, LARGE_REQUEST_BYTES,
    PARTING_TIME, Survey, charge, weight_of_writes,
};
pub use contacts::Contacts;
use election::Election;
use follower::Follower;
pub use history::History;
use leader::Leader;
use local::Local;
use message::{Ballot, Introduction, Message, Stance, ToLeader, ToLearner};

use super::ServerConfig;
use super::metrics::Metrics;
use super::state::State;
use super::state::members::Members;
use super::storage::{Job, Recovered};
use crate::{Epoch, ServerId, Status, Version, Zxid};

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// A monotonic clock. Every deadline is on it.
    pub elapsed: Duration,
    /// Unix milliseconds, only stamped on entries.
    pub wall_ms: u64,
}

pub enum Input {
    Peer {
        from: ServerId,
        message: Message,
    },
    /// There is a new link to this peer; whatever was on an earlier one may be lost.
    LinkUp(ServerId, Box<Introduction>),
    LinkDown(ServerId),
    /// This many more of the jobs handed to the disk are durable.
    DiskDone(usize),
    /// The background snapshot is written, or has failed and left nothing.
    SnapshotEnded,
    Client(ConnectionId, ClientInput),
    /// The server is about to stop: it gives up its role now, so that nobody waits for a timeout.
    Retire,
}

pub enum Effect {
    /// Dropped if there is no link.
    Send {
        to: ServerId,
        message: Message,
    },
    /// To be done in order, and reported with [`Input::DiskDone`].
    Disk(Vec<Job>),
    Deliver(ConnectionId, Delivery),
    /// Replaces the last. Links that are up stay up.
    Contacts(Box<Contacts>),
}

/// Why a server stopped by itself.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Halt {
    #[error(
        "a write to the disk failed: {0}; nothing acknowledged is lost, so repair the disk and start again"
    )]
    Disk(String),
    #[error(
        "this server's tree differs from that of its leader, server {leader}, at {zxid}; \
         keep a copy of both servers' files, then empty this one's directories and start it again"
    )]
    Diverged { leader: ServerId, zxid: Zxid },
    #[error(
        "the leader, server {leader}, lacks writes up to {applied} that this server holds as committed; \
         stop the ensemble, and restore it from this server's data or a backup"
    )]
    HistoryConflict { leader: ServerId, applied: Zxid },
    #[error(
        "the ensemble is at version {0}, which is newer than this release; install a release of \
         zabra that supports version {0}"
    )]
    Outdated(Version),
    #[error(
        "server {0} was removed from the ensemble; to bring it back, empty its directories, run \
         `zabra member add`, and start it with --join"
    )]
    Removed(ServerId),
    #[error("the server was stopped")]
    Stopped,
}

/// A role's wish to hand over to another.
enum Transition {
    Look(&'static str),
    Follow(ServerId),
    Lead,
    /// Look, and let this server stand first.
    MakeWay(ServerId),
    /// The leader's committed list lacks this server.
    Rejected {
        as_of: Zxid,
    },
    Stop(Halt),
}

enum Role {
    Looking(Election),
    Following(Follower),
    Leading(Box<Leader>),
    Retired,
}

pub struct Replica {
    local: Local,
    role: Role,
    /// Roles in a row that ended before they served.
    failures: u32,
    foreign_peers: BTreeSet<ServerId>,
    has_explained_abstaining: bool,
    has_explained_rejection: bool,
    has_compared_members: bool,
}

impl Replica {
    pub fn new(config: Arc<ServerConfig>, recovered: Recovered, seed: u64, now: Now) -> Self {
        let mut local = Local::new(config, recovered, seed, now);
        let role = Role::Looking(Election::new(&mut local, 0, false));
        local.clients.stop_serving();
        Self {
            local,
            role,
            failures: 0,
            foreign_peers: BTreeSet::new(),
            has_explained_abstaining: false,
            has_explained_rejection: false,
            has_compared_members: false,
        }
    }

    /// Takes one input. Its effects come from the next [`flush`](Self::flush).
    pub fn step(&mut self, now: Now, input: Input) {
        self.local.set_time(now);
        if self.local.halt.is_none()
            && let Err(transition) = self.take(input)
        {
            self.change_role(transition);
        }
    }

    /// Acts on the inputs and the time, and appends what is to be done to `effects`.
    ///
    /// # Errors
    /// The server must stop, and do nothing more.
    pub fn flush(&mut self, now: Now, effects: &mut Vec<Effect>) -> Result<(), Halt> {
        self.local.set_time(now);
        while self.local.halt.is_none()
            && let Err(transition) = self.advance()
        {
            self.change_role(transition);
        }
        if let Some(halt) = &self.local.halt {
            return Err(halt.clone());
        }
        if std::mem::take(&mut self.local.store.has_news) {
            self.spread_news(effects);
        }
        let local = &mut self.local;
        let jobs = local.store.disk.take(now.elapsed);
        effects.extend((!jobs.is_empty()).then_some(Effect::Disk(jobs)));
        effects.append(&mut local.outbox);
        local.clients.flush(&local.store.state, effects);
        Ok(())
    }

    /// When to flush again if no input comes.
    pub fn deadline(&self) -> Duration {
        let rest = if self.is_behind() {
            Duration::from_micros(100)
        } else {
            self.local.config.timing.heartbeat
        };
        let soon = self.local.now + rest;
        soon.min(match &self.role {
            Role::Looking(election) => election.deadline(),
            Role::Following(follower) => follower.deadline(),
            Role::Leading(leader) => leader.deadline(&self.local),
            Role::Retired => soon,
        })
    }

    /// Whether so many of its clients' writes are in flight that it should be given no more.
    pub fn is_saturated(&self) -> bool {
        self.local.clients.is_saturated()
    }

    /// Whether it has put off heavy reads, or what they held up, to let other work in first.
    pub fn is_behind(&self) -> bool {
        self.local.clients.is_behind()
    }

    /// The weight of all its clients' writes so far, and of those among them that have ended.
    pub fn write_totals(&self) -> (u64, u64) {
        self.local.clients.write_totals()
    }

    pub fn is_serving(&self) -> bool {
        self.local.clients.is_serving()
    }

    pub fn state(&self) -> &State {
        &self.local.store.state
    }

    /// The members in force, committed or not.
    pub fn members(&self) -> &Members {
        self.local.store.members()
    }

    /// The entries held in memory, applied or not.
    pub fn history(&self) -> &History {
        &self.local.store.history
    }

    /// The epoch that this server leads with a majority's backing, if it does.
    pub fn established_epoch(&self) -> Option<Epoch> {
        match &self.role {
            Role::Leading(leader) => leader.established_epoch(),
            _ => None,
        }
    }

    pub fn survey(&self, limit: usize) -> Survey {
        self.local.clients.survey(self.state(), limit)
    }

    pub fn status(&self) -> Status {
        match &self.role {
            Role::Looking(_) | Role::Retired => status::of_other(&self.local, None),
            Role::Following(follower) => status::of_other(&self.local, Some(follower.leader)),
            Role::Leading(leader) => status::of_leader(&self.local, leader),
        }
    }

    /// Without the times that only its driver can take.
    pub fn metrics(&self) -> Metrics {
        status::metrics(&self.local, self.status())
    }

    pub fn contacts(&self) -> Contacts {
        Contacts::of(&self.local)
    }

    /// Tells the dialler and the clients of the members.
    fn spread_news(&mut self, effects: &mut Vec<Effect>) {
        effects.push(Effect::Contacts(Box::new(self.contacts())));
        let Local { config, store, clients, .. } = &mut self.local;
        let (listed, stored) = (store.listed_members(), store.members());
        let cluster = store.cluster().map(|cluster| cluster.0);
        clients.announce(cluster, store.committed_members().client_addresses());
        if stored.is_stored()
            && !std::mem::replace(&mut self.has_compared_members, true)
            && !config.is_joining
            && contacts::contradicts(listed, stored)
        {
            tracing::warn!(
                settings = %listed,
                ensemble = %stored,
                "the members in the settings differ from the ensemble's, and are not believed; correct the settings, or change the ensemble with `zabra member`"
            );
        }
    }

    fn take(&mut self, input: Input) -> Result<(), Transition> {
        let local = &mut self.local;
        match input {
            Input::Peer { from, message } => self.receive(from, message)?,
            Input::LinkUp(peer, introduction) => {
                if introduction.supports < local.store.version() {
                    tracing::warn!(server = %peer, version = %local.store.version(), "a server's release is too old for the ensemble's version; install this one there");
                }
                local.links.insert(peer, *introduction);
                self.reset_link(peer)?
            }
            Input::LinkDown(peer) => {
                local.links.remove(&peer);
                self.reset_link(peer)?
            }
            Input::DiskDone(count) => local.store.disk.finish(local.now, count),
            Input::SnapshotEnded => local.store.snapshot_ended(),
            Input::Client(connection, input) => {
                local.clients.step(&local.store.state, connection, input)
            }
            Input::Retire => {
                self.leave_role("the server is stopping");
                self.local.clients.dismiss_all();
                self.role = Role::Retired;
            }
        }
        Ok(())
    }

    fn advance(&mut self) -> Result<(), Transition> {
        let local = &mut self.local;
        match &mut self.role {
            Role::Retired => Ok(()),
            Role::Looking(election) => election.advance(local),
            // A server whose disk hangs would go on answering heartbeats while nothing commits.
            _ if local.store.disk.stalled_for(local.now) > local.config.timing.disk_timeout => {
                Err(Transition::Look("this server's disk has stalled"))
            }
            Role::Following(follower) => follower.advance(local),
            Role::Leading(leader) => leader.advance(local),
        }
    }

    fn receive(&mut self, from: ServerId, message: Message) -> Result<(), Transition> {
        let local = &mut self.local;
        match (&mut self.role, message) {
            (_, Message::Ballot(ballot)) => self.hear(from, *ballot),
            (Role::Leading(leader), Message::Up { attempt, message }) => {
                leader.receive(local, from, attempt, message)?
            }
            (Role::Following(follower), Message::Down { attempt, message })
                if follower.is_attempt(from, attempt) =>
            {
                follower.receive(local, message)?;
            }
            (_, Message::Up { attempt, message: ToLeader::Join(_) }) => {
                local.send(from, Message::Down { attempt, message: ToLearner::Leave })
            }
            // Left over from a role that has ended.
            _ => {}
        }
        Ok(())
    }

    fn hear(&mut self, from: ServerId, ballot: Ballot) {
        let local = &mut self.local;
        let is_foreign = local.store.is_foreign(ballot.cluster);
        if is_foreign && self.foreign_peers.insert(from) {
            tracing::error!(
                server = %from,
                "ignoring a server whose data is from another ensemble; check the peer addresses, or empty the wrong directory"
            );
        }
        local.heard.of_commit |= ballot.knows_commit;
        if !is_foreign {
            local.meet(ballot.standing);
        }
        let answer = match &mut self.role {
            Role::Looking(election) if !is_foreign => return election.hear(local, from, ballot),
            Role::Looking(_) | Role::Retired => return,
            _ if !matches!(ballot.stance, Stance::Looking(_)) => return,
            Role::Leading(leader) => leader.ballot(local),
            Role::Following(_) => local.ballot(local.store.rank(), Stance::Abstaining),
        };
        local.send(from, Message::Ballot(Box::new(answer)));
    }

    fn reset_link(&mut self, peer: ServerId) -> Result<(), Transition> {
        match &mut self.role {
            Role::Looking(election) => {
                election.forget(peer);
                election.resend();
            }
            Role::Following(follower) if follower.leader == peer => {
                return Err(Transition::Look("the link to the leader broke"));
            }
            Role::Leading(leader) => leader.forget(peer),
            Role::Following(_) | Role::Retired => {}
        }
        Ok(())
    }

    fn change_role(&mut self, transition: Transition) {
        self.role = match transition {
            Transition::Look(reason) => Role::Looking(self.begin_election(reason)),
            Transition::MakeWay(successor) => {
                let mut election = self.begin_election("the leader hands over");
                election.make_way(&self.local, successor);
                Role::Looking(election)
            }
            Transition::Rejected { as_of } => {
                self.take_rejection(as_of);
                Role::Looking(self.begin_election("this server is not a member"))
            }
            Transition::Stop(halt) => {
                self.local.halt = Some(halt);
                Role::Retired
            }
            Transition::Follow(leader) => {
                let local = &mut self.local;
                let own = local.store.members().get(local.config.id);
                if !local.may_vote()
                    && own.is_some_and(|own| own.is_voter)
                    && !self.has_explained_abstaining
                {
                    self.has_explained_abstaining = true;
                    tracing::info!(
                        "this server's data is missing or damaged; it votes once the leader has caught it up"
                    );
                }
                tracing::debug!(%leader, "joining a leader");
                local.broadcast(&local.ballot(local.store.rank(), Stance::Abstaining));
                Role::Following(Follower::new(local, leader))
            }
            Transition::Lead => {
                tracing::info!(rank = ?self.local.store.rank(), "elected by a majority");
                Role::Leading(Box::new(Leader::new(&mut self.local)))
            }
        };
    }

    fn begin_election(&mut self, reason: &str) -> Election {
        let was_leader = matches!(self.role, Role::Leading(_));
        self.leave_role(reason);
        self.local.elections += 1;
        Election::new(&mut self.local, self.failures, was_leader)
    }

    /// Rule: a server gives up only on a committed list that is later than its own addition. A
    /// deposed leader may not have heard of that.
    fn take_rejection(&mut self, as_of: Zxid) {
        let id = self.local.config.id;
        if self.local.store.meta.joined.is_some_and(|joined| joined <= as_of) {
            self.local.halt = Some(Halt::Removed(id));
        } else if !std::mem::replace(&mut self.has_explained_rejection, true) {
            tracing::warn!("the leader knows no member {id}; add it with `zabra member add`");
        }
    }

    fn leave_role(&mut self, reason: &str) {
        let local = &mut self.local;
        match &self.role {
            Role::Following(follower) => follower.send(local, ToLeader::Leave),
            Role::Leading(leader) => leader.dismiss_all(local),
            Role::Looking(_) | Role::Retired => {}
        }
        if local.clients.is_serving() {
            tracing::info!(reason, epoch = %local.store.meta.current_epoch, "no longer serving");
            local.clients.stop_serving();
            self.failures = 0;
        } else {
            tracing::debug!(reason, "giving up before serving");
            self.failures = self.failures.saturating_add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::MemberConfig;

    const START: Now = Now { elapsed: Duration::ZERO, wall_ms: 0 };

    fn sole_voter() -> ServerConfig {
        let id = ServerId(1);
        let own =
            MemberConfig { id, peer_address: String::new(), client_address: None, is_voter: true };
        ServerConfig::new(id, vec![own], "unused".into())
    }

    #[test]
    fn a_joining_server_whose_log_has_no_members_does_not_lead_by_its_settings() {
        for is_joining in [false, true] {
            let mut recovered = Recovered::default();
            (recovered.meta.accepted_epoch, recovered.meta.current_epoch) = (Epoch(1), Epoch(1));
            let config = ServerConfig { is_joining, ..sole_voter() };
            let mut replica = Replica::new(config.into(), recovered, 0, START);
            replica.flush(START, &mut Vec::new()).unwrap();
            assert_eq!(matches!(replica.role, Role::Leading(_)), !is_joining);
        }
    }

    #[test]
    fn a_state_made_under_a_newer_version_halts_the_server() {
        let flush_under = |version| {
            let mut recovered = Recovered::default();
            recovered.state.version = version;
            Replica::new(sole_voter().into(), recovered, 0, START).flush(START, &mut Vec::new())
        };
        let newer = Version(Version::NEWEST.0 + 1);
        assert_eq!(flush_under(Version::NEWEST), Ok(()));
        assert_eq!(flush_under(newer), Err(Halt::Outdated(newer)));
    }
}
