//! This server, apart from its role: the parts that every role works on.

use std::sync::Arc;
use std::time::Duration;

use super::clients::Clients;
use super::message::{Ballot, Message, Rank, Stance};
use super::store::Store;
use super::{Effect, Halt, Now};
use crate::server::ServerConfig;
use crate::server::state::entry::Txn;
use crate::server::state::{Applied, NodeEvent, RULES};
use crate::server::storage::Recovered;
use crate::{Epoch, ServerId, SessionId, Zxid};

pub struct Local {
    pub config: Arc<ServerConfig>,
    pub now: Duration,
    pub wall_ms: u64,
    pub rng: fastrand::Rng,
    pub store: Store,
    pub clients: Clients,
    pub heard: Hearsay,
    /// Messages to peers, which leave at the next flush.
    pub outbox: Vec<Effect>,
    pub halt: Option<Halt>,
    pub expired_sessions: u64,
    node_events: Vec<NodeEvent>,
}

/// What peers have said that bears on later elections. A restart forgets it.
#[derive(Default)]
pub struct Hearsay {
    /// The ensemble has committed something.
    pub of_commit: bool,
    /// The highest epoch that a server wishing to join had accepted.
    pub highest_epoch: Epoch,
    pub election_round: u64,
}

impl Local {
    pub fn new(config: Arc<ServerConfig>, recovered: Recovered, seed: u64, now: Now) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut local = Self {
            clients: Clients::new(config.clone(), rng.fork()),
            store: Store::new(config.clone(), recovered, rng.fork()),
            config,
            now: now.elapsed,
            wall_ms: now.wall_ms,
            rng,
            heard: Hearsay::default(),
            outbox: Vec::new(),
            halt: None,
            expired_sessions: 0,
            node_events: Vec::new(),
        };
        local.check_rules();
        local
    }

    pub fn send(&mut self, to: ServerId, message: Message) {
        self.outbox.push(Effect::Send { to, message });
    }

    pub fn broadcast(&mut self, ballot: &Ballot) {
        for peer in self.config.clone().peers() {
            self.send(peer.id, Message::Ballot(Box::new(ballot.clone())));
        }
    }

    pub fn ballot(&self, rank: Rank, stance: Stance) -> Ballot {
        let (cluster, knows_commit) = (self.store.cluster(), self.store.knows_commit());
        Ballot { cluster, knows_commit, rank, stance }
    }

    /// Rule: a server that may have lost what it acknowledged does not vote, or it could help
    /// elect a leader that lacks it. A blank one votes only while the ensemble itself seems new.
    pub fn may_vote(&self) -> bool {
        let meta = &self.store.meta;
        let was_wiped =
            meta.current_epoch == Epoch(0) && (self.store.knows_commit() || self.heard.of_commit);
        self.config.is_voter(self.config.id) && !meta.is_repairing && !was_wiped
    }

    /// Applies the log up to `committed`, telling `on_open` of each new session and its timeout.
    ///
    /// Rule: only committed entries reach the state, so no tree or snapshot ever has to be undone.
    pub fn commit(&mut self, committed: Zxid, mut on_open: impl FnMut(SessionId, Duration)) {
        while self.halt.is_none()
            && let Some(entry) = self.store.history.take_unapplied(committed)
        {
            let state = &mut self.store.state;
            assert_eq!(entry.previous, state.zxid, "entries are applied in order, none left out");
            let is_new_session =
                matches!(&entry.txn, Txn::Attach(attach) if attach.resumes.is_none());
            self.clients.before_apply(state, &entry.txn);
            let applied = state.apply(entry, &mut self.node_events);
            if let Applied::Attached { session: Some(id), .. } = applied
                && is_new_session
            {
                on_open(id, state.sessions[&id].timeout());
            }
            self.clients.after_apply(state, applied, &self.node_events);
            self.check_rules();
        }
        self.store.after_commit();
    }

    pub fn check_rules(&mut self) {
        if self.store.state.rules > RULES {
            self.halt = Some(Halt::NewerRules(self.store.state.rules));
        }
    }
}
