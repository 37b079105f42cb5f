//! The one true log. The first server to apply an entry commits it; all others must agree.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use zabra_core::protocol::Code;
use zabra_core::protocol::codec::Cbor;
use zabra_core::server::replica::Replica;
use zabra_core::server::state::entry::{Entry, Txn, Write};
use zabra_core::server::state::members::Members;
use zabra_core::server::state::{Applied, State};
use zabra_core::{Epoch, EventKind, SessionId, Version, Zxid};

use super::model::{Author, Model, Place, Step, Verdict, WriteId, client_of, writer_of};
use crate::reach::{Path, Reach};
use crate::time::Micros;

/// A place in the committed log. Zero is the empty state.
pub type Index = usize;

pub struct Commit {
    pub zxid: Zxid,
    pub digest: u64,
    /// The keys as this entry left them.
    pub model: Model,
    pub steps: Vec<Step>,
}

#[derive(Clone)]
pub struct Proposal {
    encoded: Bytes,
    /// The members and the version of a log that ends in it.
    pub members: Arc<Members>,
    pub version: Version,
    /// A bit for each server whose disk has ever held it durably.
    holders: u32,
}

#[derive(Default)]
struct Session {
    generation: u64,
    is_closed: bool,
    /// Its client asked for the close, and gave up the lease first.
    is_released: bool,
    /// The operator has ordered its close, so its client may be told of the end beforehand.
    is_condemned: bool,
    lease_ends: Micros,
}

struct Issued {
    /// The write that its session issued before it.
    after: Option<WriteId>,
    applied: Option<(Index, Verdict)>,
}

pub struct Ledger {
    /// The committed list, and the later ones that some log has held.
    lists: Vec<Arc<Members>>,
    pub commits: Vec<Commit>,
    proposals: BTreeMap<Zxid, Proposal>,
    has_proposed_upgrade: bool,
    epochs: BTreeSet<Epoch>,
    /// A plain replay of the log, which has seen no snapshot, restart or truncation.
    replay: State,
    sessions: BTreeMap<SessionId, Session>,
    writes: Vec<Issued>,
}

impl Ledger {
    pub fn new(founders: Members) -> Self {
        let replay = State::default();
        let (digest, model) = (replay.digest(), Model::default());
        let (members, version) = (Arc::new(founders), Version::FIRST);
        let start = Proposal { encoded: Bytes::new(), members, version, holders: 0 };
        Self {
            lists: vec![start.members.clone()],
            commits: vec![Commit { zxid: Zxid(0), digest, model, steps: Vec::new() }],
            proposals: BTreeMap::from([(Zxid(0), start)]),
            has_proposed_upgrade: false,
            epochs: BTreeSet::new(),
            replay,
            sessions: BTreeMap::new(),
            writes: Vec::new(),
        }
    }

    pub fn end(&self) -> Index {
        self.commits.len() - 1
    }

    pub fn last(&self) -> &Commit {
        &self.commits[self.end()]
    }

    pub fn index_of(&self, zxid: Zxid) -> Index {
        let index = self.commits.binary_search_by_key(&zxid, |commit| commit.zxid);
        index.unwrap_or_else(|_| {
            panic!("committed logs differ: {zxid} was applied, but is not in the log")
        })
    }

    pub fn established(&mut self, server: usize, epoch: Epoch) {
        assert!(
            self.epochs.insert(epoch),
            "two leaders: server {server} also established epoch {epoch}"
        );
    }

    /// The committed members.
    pub fn members(&self) -> &Arc<Members> {
        &self.lists[0]
    }

    /// The lists that are in force somewhere, or may come to be.
    pub fn live_lists(&self) -> impl Iterator<Item = &Arc<Members>> {
        self.lists.iter()
    }

    pub fn has_proposed_upgrade(&self) -> bool {
        self.has_proposed_upgrade
    }

    /// Notes an entry that some server has added to its log. If it is a new list of members, this
    /// gives the entry before it, and that list.
    pub fn proposed(&mut self, encoded: &Bytes) -> Option<(Proposal, Arc<Members>)> {
        let zxid = zxid_of(encoded);
        if let Some(known) = self.proposals.get(&zxid) {
            assert!(known.encoded == *encoded, "two different entries have zxid {zxid}");
            return None;
        }
        let entry = Entry::from_cbor(encoded).expect("a proposed entry decodes");
        let before = self.proposals[&entry.previous].clone();
        let mut proposal = Proposal { encoded: encoded.clone(), holders: 0, ..before.clone() };
        if let Txn::Members { version, members } = entry.txn {
            assert!(
                entry.committed >= before.members.zxid && entry.committed.epoch() == zxid.epoch(),
                "{zxid} changes the members too soon, with only {} committed",
                entry.committed
            );
            (proposal.version, proposal.members) = (version, members.clone());
            self.lists.push(members);
            self.has_proposed_upgrade = true;
        }
        let news = (proposal.members.zxid == zxid).then(|| (before, proposal.members.clone()));
        self.proposals.insert(zxid, proposal);
        news
    }

    /// Checks that a server counts by the list that its log ends in.
    pub fn check_members(&self, server: usize, replica: &Replica) {
        let (last, in_force) = (replica.history().last(), replica.members());
        let wanted = &self.proposals[&last].members;
        assert!(
            last == Zxid(0) || in_force.zxid == wanted.zxid,
            "server {server} counts by the list of {}, though its log ends in that of {}",
            in_force.zxid,
            wanted.zxid
        );
    }

    pub fn made_durable(&mut self, server: usize, zxid: Zxid) {
        let proposal = self.proposals.get_mut(&zxid);
        proposal
            .unwrap_or_else(|| panic!("server {server} holds {zxid}, which nobody proposed"))
            .holders |= 1 << server;
    }

    /// Checks a server's state, committing whatever it is the first to have applied.
    pub fn applied(&mut self, server: usize, replica: &Replica, now: Micros, reach: &mut Reach) {
        let state = replica.state();
        let (mut fresh, mut zxid) = (Vec::new(), state.zxid);
        while zxid > self.last().zxid {
            let Proposal { encoded, holders, .. } = &self.proposals[&zxid];
            let is_majority = |end: Zxid| {
                let voters = self.proposals[&end].members.voters().map(|voter| voter.id.0);
                let voters = voters.fold(0_u32, |bits, id| bits | 1 << id);
                (holders & voters).count_ones() > voters.count_ones() / 2
            };
            // Its leader may have proposed the next list since, in the same turn.
            assert!(
                is_majority(replica.history().last()) || is_majority(state.zxid),
                "not durable on a majority: server {server} applied {zxid}, which {holders:#b} hold"
            );
            let entry = Entry::from_cbor(encoded).expect("a proposed entry decodes");
            zxid = entry.previous;
            fresh.push(entry);
        }
        assert!(
            fresh.is_empty() || zxid == self.last().zxid,
            "a committed entry is lost: server {server} applied {} without {}",
            state.zxid,
            self.last().zxid
        );
        for entry in fresh.into_iter().rev() {
            if self.epochs.last() > Some(&entry.zxid.epoch()) {
                reach.note(Path::Inherited);
            }
            self.commit(entry, now, reach);
        }
        assert!(
            state.digest() == self.commits[self.index_of(state.zxid)].digest,
            "digests differ: server {server} at {}",
            state.zxid
        );
    }

    pub fn issue_write(&mut self, after: Option<WriteId>) -> WriteId {
        self.writes.push(Issued { after, applied: None });
        self.writes.len() - 1
    }

    /// Where a write took effect, and what it should have done.
    pub fn outcome(&self, write: WriteId) -> Option<&(Index, Verdict)> {
        self.writes[write].applied.as_ref()
    }

    pub fn lease_renewed(&mut self, id: SessionId, until: Micros, now: Micros) {
        let session = self.session(id);
        session.lease_ends = session.lease_ends.max(until);
        assert!(
            !session.is_closed || session.is_released || until <= now,
            "a lease outlives its session: {id} is closed, and was renewed"
        );
    }

    pub fn release(&mut self, id: SessionId) {
        self.session(id).is_released = true;
    }

    pub fn condemn(&mut self, id: SessionId) {
        self.session(id).is_condemned = true;
    }

    /// A leader says so once it has decided on the close, which may then wait its turn.
    pub fn may_be_called_expired(&mut self, id: SessionId, now: Micros) -> bool {
        let Session { is_closed, is_condemned, is_released, lease_ends, .. } = *self.session(id);
        is_closed || is_condemned || is_released || lease_ends <= now
    }

    pub fn is_closed(&mut self, id: SessionId) -> bool {
        self.session(id).is_closed
    }

    /// Whether a session is ending in steps.
    pub fn has_closing_session(&self) -> bool {
        self.replay.sessions.values().any(|session| session.is_closing)
    }

    fn session(&mut self, id: SessionId) -> &mut Session {
        self.sessions.get_mut(&id).unwrap_or_else(|| panic!("session {id} was never committed"))
    }

    fn commit(&mut self, entry: Entry, now: Micros, reach: &mut Reach) {
        let (zxid, mut model) = (entry.zxid, self.last().model.clone());
        reach.note(Path::Committed);
        if zxid.counter() == u32::MAX {
            reach.note(Path::CounterEnded);
        }
        let steps = match &entry.txn {
            Txn::Write(write) => self.write(write, &entry, &mut model, reach),
            Txn::Reap { path } => {
                let step = model.reap(path, entry.time_ms);
                reach.note_if(
                    step.is_some_and(|it| it.place == Place::Queue),
                    Path::ContainerReaped,
                );
                reach.note_if(step.is_some_and(|it| it.place != Place::Queue), Path::TtlReaped);
                step.into_iter().collect()
            }
            Txn::Members { members, .. } => self.take_members(members, reach),
            Txn::Close { session } => {
                self.close(*session, now, reach);
                model.close(*session, usize::MAX)
            }
            Txn::Closing { session, nodes } => {
                self.close(*session, now, reach);
                reach.note(Path::ClosedInSteps);
                model.close(*session, *nodes as usize)
            }
            Txn::Attach(attach) => {
                // The leader puts zero in the place of a session that may not be resumed.
                let resumed = attach.resumes.filter(|id| *id != SessionId(0));
                resumed.into_iter().for_each(|id| self.session(id).generation += 1);
                Vec::new()
            }
            _ => Vec::new(),
        };
        if let Applied::Attached { session: Some(id), .. } =
            self.replay.apply(entry, &mut Vec::new())
        {
            self.sessions.entry(id).or_default();
        }
        self.commits.push(Commit { zxid, digest: self.replay.digest(), model, steps });
    }

    fn take_members(&mut self, after: &Members, reach: &mut Reach) -> Vec<Step> {
        let before = self.members().clone();
        self.lists.retain(|list| list.zxid >= after.zxid);
        self.lists.sort_by_key(|list| list.zxid);
        let (had, has) = (before.voters().count(), after.voters().count());
        reach.note_if(!before.is_stored(), Path::Upgraded);
        reach.note_if(has > had, Path::VoteGiven);
        reach.note_if(has < had, Path::VoteTaken);
        reach.note_if(after.voters().all(|voter| voter.joined > Zxid(0)), Path::AllReplaced);
        let published = if before.is_stored() { before.config_lines() } else { String::new() };
        let is_news = published != after.config_lines();
        is_news.then_some(Step::new(Place::Config, EventKind::Changed)).into_iter().collect()
    }

    fn close(&mut self, id: SessionId, now: Micros, reach: &mut Reach) {
        let session = self.session(id);
        if !std::mem::replace(&mut session.is_closed, true) {
            reach.note_if(session.is_condemned, Path::Evicted);
            reach.note(if session.is_released { Path::Closed } else { Path::Expired });
            assert!(
                session.is_released || session.lease_ends <= now,
                "a lease outlives its session: {id} was closed {} us early",
                session.lease_ends - now
            );
        }
    }

    /// In the model, a write takes effect the first time that a current connection sends it.
    fn write(
        &mut self,
        write: &Write,
        &Entry { zxid, time_ms, .. }: &Entry,
        model: &mut Model,
        reach: &mut Reach,
    ) -> Vec<Step> {
        let (id, session) = (writer_of(&write.changes[0]), self.session(write.session));
        if session.is_closed || session.generation != write.generation {
            reach.note(Path::StaleWrite);
            return Vec::new();
        }
        if self.outcome(id).is_some() {
            let is_numbered = self.replay.sessions[&write.session].is_native;
            assert!(is_numbered, "a ZooKeeper client's write took effect twice: {id}, at {zxid}");
            reach.note(Path::KeptResult);
            return Vec::new();
        }
        assert!(
            self.writes[id].after.is_none_or(|earlier| self.outcome(earlier).is_some()),
            "session order: write {id} overtook an earlier one, at {zxid}"
        );
        let client = write.caller.proven().first().and_then(client_of);
        let version = self.proposals[&zxid].version;
        let author = Author { session: write.session, client, zxid, time_ms, version };
        let verdict = model.write(&write.changes, &author);
        reach.note_if(matches!(verdict, Err((Code::QuotaExceeded, _))), Path::QuotaExceeded);
        reach.note_if(matches!(verdict, Err((Code::Denied, _))), Path::Denied);
        let steps = verdict.clone().unwrap_or_default();
        self.writes[id].applied = Some((self.commits.len(), verdict));
        steps
    }
}

pub fn zxid_of(encoded: &[u8]) -> Zxid {
    Entry::peek_zxid(encoded).expect("a proposed entry decodes")
}
