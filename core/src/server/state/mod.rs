//! The replicated state, and the pure function that applies a log entry to it.

pub mod access;
mod changes;
pub mod entry;
mod kept;
pub mod members;
mod path_index;
mod quotas;
mod record;
mod room;
pub mod session;
mod siblings;
mod slab;
pub mod snapshot;
pub mod tree;
pub mod znode;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use changes::NodeEvent;
use changes::{Author, Editor};
use entry::{Attach, ClusterId, Entry, Txn, Write};
use members::Members;
use room::Reserve;
use session::{Admission, Session};
use tree::{CONFIG_NODE, Tree};

use crate::protocol::{Change, Reply};
use crate::{ServerId, SessionId, Version, Zxid};

pub struct State {
    /// The last entry applied.
    pub zxid: Zxid,
    pub cluster: Option<ClusterId>,
    /// Rule: an entry is applied by the version in force at its zxid, never by the binary's.
    pub version: Version,
    /// `None` while the members come from each server's settings.
    pub members: Option<Arc<Members>>,
    /// From version 2, while the tree is full.
    pub reserve: Option<Reserve>,
    pub tree: Tree,
    /// Shared with snapshots in progress, and copied on the next write.
    pub sessions: BTreeMap<SessionId, Arc<Session>>,
}

/// What an entry meant for the connection that sent it.
#[derive(Debug)]
pub enum Applied {
    Nothing,
    /// `session` is `None` if the one to resume has ended, or the password is wrong.
    Attached {
        origin: ServerId,
        ticket: u64,
        session: Option<SessionId>,
    },
    /// It has ended, but for its last nodes.
    Closing(SessionId),
    Closed(SessionId),
    /// `is_repeat` if the reply is a kept result, and nothing changed.
    Written {
        session: SessionId,
        reply: Reply,
        is_repeat: bool,
    },
    /// The write broke the rules of numbering, and nothing changed.
    Misnumbered(SessionId),
}

impl Default for State {
    fn default() -> Self {
        Self {
            zxid: Zxid(0),
            cluster: None,
            version: Version::FIRST,
            members: None,
            reserve: None,
            tree: Tree::initial(),
            sessions: BTreeMap::new(),
        }
    }
}

impl State {
    /// Applies a committed entry. The result depends on nothing but the state and the entry,
    /// and no entry makes it panic. `node_events` is left holding what watches may hear of.
    pub fn apply(&mut self, entry: Entry, node_events: &mut Vec<NodeEvent>) -> Applied {
        node_events.clear();
        self.zxid = entry.zxid;
        // The reserve starts from what the tree holds, which may be far past the leader's limit.
        self.reserve = ((1..=self.tree.footprint()).contains(&entry.max_data_bytes)
            && self.version > Version::FIRST)
            .then(|| self.reserve.unwrap_or(Reserve { full_at: self.tree.footprint() }));
        match entry.txn {
            Txn::Begin { cluster, version } => {
                self.cluster.get_or_insert(cluster);
                self.version = self.version.max(version);
                Applied::Nothing
            }
            Txn::Members { version, members } => {
                self.publish(&members, entry.time_ms, node_events);
                (self.version, self.members) = (self.version.max(version), Some(members));
                Applied::Nothing
            }
            Txn::Attach(attach) => {
                let session = self.attach(&attach);
                Applied::Attached { origin: attach.origin, ticket: attach.ticket, session }
            }
            Txn::Close { session } => {
                self.sessions.remove(&session);
                self.delete_owned(session, usize::MAX, entry.time_ms, node_events);
                Applied::Closed(session)
            }
            Txn::Closing { session: id, nodes } => {
                if let Some(session) = self.sessions.get_mut(&id).map(Arc::make_mut) {
                    (session.is_closing, session.generation) =
                        (true, session.generation.wrapping_add(1));
                }
                self.delete_owned(id, nodes as usize, entry.time_ms, node_events);
                Applied::Closing(id)
            }
            Txn::Write(write) => self.write(write, entry.time_ms, entry.is_full, node_events),
            Txn::Reap { path } => {
                let is_due = |slot: &_| {
                    self.tree.at(*slot).reap_time().is_some_and(|due| due <= entry.time_ms)
                };
                if let Some(slot) = self.tree.find(&path).filter(is_due) {
                    Editor::new(&mut self.tree, node_events, entry.zxid, entry.time_ms)
                        .unlink(slot);
                }
                Applied::Nothing
            }
        }
    }

    /// A checksum that is equal on all servers at one zxid.
    pub fn digest(&self) -> u64 {
        let members = self.members.as_ref().map_or(0, |members| members.zxid.0);
        let full_at = self.reserve.map_or(0, |reserve| reserve.full_at);
        self.digest_with(members ^ full_at)
    }

    /// `later` stands for all that version 1 lacks.
    fn digest_with(&self, later: u64) -> u64 {
        let cluster = self.cluster.map_or(0, |cluster| cluster.0);
        znode::mix([self.tree.digest(), self.sessions.len() as u64, cluster ^ later])
    }

    /// Brings the config node up to date with `members`.
    fn publish(&mut self, members: &Members, time_ms: u64, node_events: &mut Vec<NodeEvent>) {
        let lines = members.config_lines();
        let is_news = self.members.as_ref().is_none_or(|before| before.config_lines() != lines);
        let Some(slot) = self.tree.find(CONFIG_NODE).filter(|_| is_news) else { return };
        let text =
            if lines.is_empty() { lines } else { format!("{lines}version={:x}", self.zxid.0) };
        if self.tree.at(slot).value() != text.as_bytes() {
            Editor::new(&mut self.tree, node_events, self.zxid, time_ms).set(
                slot,
                CONFIG_NODE.to_owned(),
                Some(text.into()),
            );
        }
    }

    fn delete_owned(
        &mut self,
        session: SessionId,
        count: usize,
        time_ms: u64,
        node_events: &mut Vec<NodeEvent>,
    ) {
        let owned = self.tree.oldest_owned_by(session, count);
        let mut editor = Editor::new(&mut self.tree, node_events, self.zxid, time_ms);
        owned.into_iter().for_each(|slot| editor.unlink(slot));
    }

    fn attach(&mut self, attach: &Attach) -> Option<SessionId> {
        let Some(id) = attach.resumes else {
            // As in ZooKeeper, the top byte names the server that opened it.
            let mut id = SessionId(attach.origin.0 << 56 ^ self.zxid.0);
            while id.0 == 0 || self.sessions.contains_key(&id) {
                id.0 = id.0.wrapping_add(1);
            }
            self.sessions.insert(
                id,
                Arc::new(Session::new(
                    id,
                    Some(attach.password),
                    attach.timeout_ms,
                    attach.is_native,
                )),
            );
            return Some(id);
        };
        let session = Arc::make_mut(
            self.sessions.get_mut(&id).filter(|session| session.may_be_resumed_by(attach))?,
        );
        session.generation = session.generation.wrapping_add(1);
        // A native client's lease rests on the timeout that it was first granted.
        if !session.is_native {
            session.timeout_ms = attach.timeout_ms;
        }
        Some(id)
    }

    fn write(
        &mut self,
        write: Write,
        time_ms: u64,
        is_full: bool,
        node_events: &mut Vec<NodeEvent>,
    ) -> Applied {
        let Write { session: id, generation, number, confirmed, caller, changes } = write;
        // Rule: a write from a connection that the session has left, or from an ended session, does
        // nothing. So none overtakes a later one, and no ephemeral node outlives its owner.
        let Some(session) =
            self.sessions.get_mut(&id).filter(|session| session.generation == generation)
        else {
            return Applied::Nothing;
        };
        let author = Author {
            session: id,
            credentials: &caller,
            may_not_grow: is_full && self.version == Version::FIRST,
            reserve: self.reserve,
            version: self.version,
        };
        let editor = Editor::new(&mut self.tree, node_events, self.zxid, time_ms);
        if !session.is_native {
            return Applied::Written {
                session: id,
                reply: editor.write(&author, changes),
                is_repeat: false,
            };
        }
        let (session, weight) = (Arc::make_mut(session), changes.iter().map(Change::weight).sum());
        match session.admit(number, confirmed, weight) {
            Admission::Apply => {
                let reply = session.keep(weight, editor.write(&author, changes));
                Applied::Written { session: id, reply, is_repeat: false }
            }
            Admission::Repeat(reply) => Applied::Written { session: id, reply, is_repeat: true },
            Admission::Refuse => Applied::Misnumbered(id),
        }
    }
}
