//! The one true log. The first server to apply an entry commits it; all others must agree.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use zabra_core::protocol::codec::Cbor;
use zabra_core::server::state::entry::{Entry, Txn, Write};
use zabra_core::server::state::{Applied, State};
use zabra_core::{Epoch, SessionId, Zxid};

use super::model::{Model, Step, Verdict, WriteId, writer_of};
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

struct Proposal {
    encoded: Bytes,
    /// A bit for each server whose disk has ever held it durably.
    holders: u32,
}

#[derive(Default)]
struct Session {
    generation: u64,
    is_closed: bool,
    /// Its client asked for the close, and gave up the lease first.
    is_released: bool,
    lease_ends: Micros,
}

struct Issued {
    /// The write that its session issued before it.
    after: Option<WriteId>,
    applied: Option<(Index, Verdict)>,
}

pub struct Ledger {
    voters: usize,
    pub commits: Vec<Commit>,
    proposals: BTreeMap<Zxid, Proposal>,
    epochs: BTreeSet<Epoch>,
    /// A plain replay of the log, which has seen no snapshot, restart or truncation.
    replay: State,
    sessions: BTreeMap<SessionId, Session>,
    writes: Vec<Issued>,
}

impl Ledger {
    pub fn new(voters: usize) -> Self {
        let replay = State::default();
        let (digest, model) = (replay.digest(), Model::default());
        Self {
            voters,
            commits: vec![Commit { zxid: Zxid(0), digest, model, steps: Vec::new() }],
            proposals: BTreeMap::new(),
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

    /// Notes an entry that some server has added to its log.
    pub fn proposed(&mut self, encoded: &Bytes) {
        let zxid = zxid_of(encoded);
        let new = || Proposal { encoded: encoded.clone(), holders: 0 };
        let known = self.proposals.entry(zxid).or_insert_with(new);
        assert!(known.encoded == *encoded, "two different entries have zxid {zxid}");
    }

    pub fn made_durable(&mut self, server: usize, zxid: Zxid) {
        let proposal = self.proposals.get_mut(&zxid);
        proposal
            .unwrap_or_else(|| panic!("server {server} holds {zxid}, which nobody proposed"))
            .holders |= 1 << server;
    }

    /// Checks a server's state, committing whatever it is the first to have applied.
    pub fn applied(&mut self, server: usize, state: &State, now: Micros, reach: &mut Reach) {
        let (mut fresh, mut zxid) = (Vec::new(), state.zxid);
        while zxid > self.last().zxid {
            let Proposal { encoded, holders } = &self.proposals[&zxid];
            let copies = (holders % (1 << self.voters)).count_ones() as usize;
            assert!(
                copies > self.voters / 2,
                "not durable on a majority: server {server} applied {zxid}, which {copies} voters hold"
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

    pub fn is_closed(&mut self, id: SessionId) -> bool {
        self.session(id).is_closed
    }

    fn session(&mut self, id: SessionId) -> &mut Session {
        self.sessions.get_mut(&id).unwrap_or_else(|| panic!("session {id} was never committed"))
    }

    fn commit(&mut self, entry: Entry, now: Micros, reach: &mut Reach) {
        let (zxid, mut model) = (entry.zxid, self.last().model);
        reach.note(Path::Committed);
        if zxid.counter() == u32::MAX {
            reach.note(Path::CounterEnded);
        }
        let steps = match &entry.txn {
            Txn::Write(write) => self.write(write, zxid, &mut model, reach),
            Txn::Close { session } => {
                self.close(*session, now, reach);
                model.close(*session)
            }
            Txn::Attach(attach) => {
                attach.resumes.into_iter().for_each(|id| self.session(id).generation += 1);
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

    fn close(&mut self, id: SessionId, now: Micros, reach: &mut Reach) {
        let session = self.session(id);
        if !std::mem::replace(&mut session.is_closed, true) {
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
        zxid: Zxid,
        model: &mut Model,
        reach: &mut Reach,
    ) -> Vec<Step> {
        let (id, session) = (writer_of(&write.changes[0]), self.session(write.session));
        if session.is_closed || session.generation != write.generation {
            reach.note(Path::StaleWrite);
            return Vec::new();
        }
        if self.outcome(id).is_some() {
            reach.note(Path::KeptResult);
            return Vec::new();
        }
        assert!(
            self.writes[id].after.is_none_or(|earlier| self.outcome(earlier).is_some()),
            "session order: write {id} overtook an earlier one, at {zxid}"
        );
        let verdict = model.write(&write.changes, write.session, zxid);
        let steps = verdict.clone().unwrap_or_default();
        self.writes[id].applied = Some((self.commits.len(), verdict));
        steps
    }
}

pub fn zxid_of(encoded: &[u8]) -> Zxid {
    Entry::peek_zxid(encoded).expect("a proposed entry decodes")
}
