//! This server, apart from its role: the parts that every role works on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::clients::Clients;
use super::contacts::is_unrelated;
use super::leader::{decline, name_servers};
use super::message::{Ballot, Introduction, Message, Rank, Stance, Standing};
use super::store::Store;
use super::{Effect, Halt, Now};
use crate::protocol::{Code, Reply};
use crate::server::ServerConfig;
use crate::server::metrics::Histogram;
use crate::server::state::entry::Txn;
use crate::server::state::members::MemberRecord;
use crate::server::state::{Applied, NodeEvent};
use crate::server::storage::Recovered;
use crate::{Epoch, ServerId, SessionId, Version, Zxid};

pub struct Local {
    pub config: Arc<ServerConfig>,
    pub now: Duration,
    pub wall_ms: u64,
    pub rng: fastrand::Rng,
    pub store: Store,
    pub clients: Clients,
    /// The peers that it has a link to, members or not.
    pub links: BTreeMap<ServerId, Introduction>,
    pub heard: Hearsay,
    /// Messages to peers, which leave at the next flush.
    pub outbox: Vec<Effect>,
    /// Its data seemed to be another ensemble's at the start, and no leader has taken it in since.
    pub is_misplaced: bool,
    /// When this server last began to hand over.
    pub handed_over_at: Option<Duration>,
    pub halt: Option<Halt>,
    pub elections: u64,
    pub expired_sessions: u64,
    pub commit_times: Histogram,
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
            links: BTreeMap::new(),
            heard: Hearsay::default(),
            outbox: Vec::new(),
            is_misplaced: false,
            handed_over_at: None,
            halt: None,
            elections: 0,
            expired_sessions: 0,
            commit_times: Histogram::default(),
            node_events: Vec::new(),
        };
        local.set_time(now);
        local.check_version();
        local.inherit_superuser(None);
        let (listed, stored) = (local.store.listed_members(), local.store.committed_members());
        if !local.config.is_joining && is_unrelated(listed, stored) {
            tracing::error!(settings = %listed, data = %stored, "the data seems to be from another ensemble, so this server will not lead; correct `data_dir` or `members`");
            local.is_misplaced = true;
        }
        local
    }

    pub fn set_time(&mut self, now: Now) {
        (self.now, self.wall_ms) = (now.elapsed, now.wall_ms);
        self.clients.set_time(now.elapsed);
    }

    pub fn send(&mut self, to: ServerId, message: Message) {
        self.outbox.push(Effect::Send { to, message });
    }

    pub fn broadcast(&mut self, ballot: &Ballot) {
        let send = |&to| Effect::Send { to, message: Message::Ballot(Box::new(ballot.clone())) };
        self.outbox.extend(self.links.keys().map(send));
    }

    pub fn ballot(&self, rank: Rank, stance: Stance) -> Ballot {
        let (cluster, knows_commit) = (self.store.cluster(), self.store.knows_commit());
        Ballot { cluster, knows_commit, rank, stance, standing: self.store.standing() }
    }

    /// Rule: a server that may have lost what it acknowledged does not vote, or it could help
    /// elect a leader that lacks it. A blank one votes only while the ensemble itself seems new.
    ///
    /// One that is gaining its vote backs candidates too: their logs may have given it already.
    pub fn may_vote(&self) -> bool {
        let meta = &self.store.meta;
        let is_new = !self.store.knows_commit() && !self.heard.of_commit && !self.config.is_joining;
        let was_wiped = meta.current_epoch == Epoch(0) && !is_new;
        self.is_listed(|own| own.is_voter || own.will_vote()) && !meta.is_repairing && !was_wiped
    }

    /// Rule: a voter stands until the loss of its vote is committed. It may have the only log
    /// that the others can back, though it no longer counts itself.
    ///
    /// Rule: the settings of a server that joins only say whom to dial, so it never counts by them.
    pub fn may_stand(&self) -> bool {
        let has_list = self.store.members().is_stored() || !self.config.is_joining;
        has_list && self.may_vote() && self.is_listed(|own| own.is_voter) && !self.is_misplaced
    }

    /// The newest version that a server supports, if this one has a link to it.
    pub fn supported_by(&self, id: ServerId) -> Option<Version> {
        let own = (id == self.config.id).then_some(self.config.supports);
        own.or_else(|| self.links.get(&id).map(|peer| peer.supports))
    }

    /// The refusal to finish an upgrade, if a member is known to support less than this server.
    pub fn outdated_members(&self) -> Option<Reply> {
        let newest = self.config.supports;
        let ids = self.store.members().list.iter().map(|member| member.id);
        let is_outdated = |id: &ServerId| self.supported_by(*id).is_some_and(|it| it < newest);
        let outdated: Vec<ServerId> = ids.filter(is_outdated).collect();
        let reason = format!(
            "{} {} too old for version {newest}; install the new release there first",
            name_servers(&outdated),
            if outdated.len() == 1 { "is" } else { "are" }
        );
        (!outdated.is_empty()).then(|| decline(Code::NeedsUpgrade, reason))
    }

    /// An ensemble in which any server began on an earlier release is not new.
    pub fn meet(&mut self, peer: Standing) {
        if self.store.meta.is_founder && !peer.is_founder && !self.store.members().is_stored() {
            self.store.meta.is_founder = false;
            self.store.save_meta();
        }
    }

    /// A server that joined with no superuser in its settings takes the leader's, and keeps it
    /// until it is given another. Otherwise every new member would be a way round it.
    pub fn inherit_superuser(&mut self, of_leader: Option<String>) {
        if self.config.super_digest.is_some() {
            return;
        }
        if self.config.is_joining
            && of_leader.is_some()
            && self.store.meta.super_digest != of_leader
        {
            self.store.meta.super_digest = of_leader;
            self.store.save_meta();
        }
        self.clients.set_superuser(self.store.meta.super_digest.clone());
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
            self.store.has_news |= matches!(entry.txn, Txn::Members { .. });
            self.clients.before_apply(state, &entry.txn);
            let applied = state.apply(entry, &mut self.node_events);
            if let Applied::Attached { session: Some(id), .. } = applied
                && is_new_session
            {
                on_open(id, state.sessions[&id].timeout());
            }
            self.clients.after_apply(state, applied, &self.node_events);
            self.check_version();
        }
        self.store.after_commit();
    }

    fn check_version(&mut self) {
        if self.store.state.version > self.config.supports {
            self.halt = Some(Halt::Outdated(self.store.state.version));
        }
    }

    /// Whether this server has such a record in the list in force, or in the committed one.
    fn is_listed(&self, is_so: impl Fn(&MemberRecord) -> bool) -> bool {
        let (id, joined) = (self.config.id, self.store.meta.joined);
        let lists = [self.store.members(), self.store.committed_members()];
        lists.iter().any(|members| members.recognise(id, joined).is_some_and(&is_so))
    }
}
