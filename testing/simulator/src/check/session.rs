//! Checks all that one client is told against the ledger.
//!
//! The log is the witness of linearizability: each write, and each linearizable read, must have
//! its place in it between its issue and its reply, and must return what the model does there.

use std::collections::BTreeMap;

use zabra_core::protocol::{Code, Heard, Query, Reply, Request, WatchId, WatchKind};
use zabra_core::{EventKind, Zxid};

use super::ledger::{Index, Ledger};
use super::model::{KEYS, Node, Place, QUEUE, Step, is_reported, key_of, writer_of};
use crate::reach::{Path, Reach};

/// What was true when a request was issued.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub committed: Index,
    connections: u64,
}

struct Watch {
    kind: WatchKind,
    /// `None` is the root.
    key: Option<usize>,
    /// Its owner has been told of everything up to here.
    told: Index,
}

impl Watch {
    /// What it should hear after `told`, up to `end`.
    fn due<'a>(&'a self, ledger: &'a Ledger, end: Index) -> impl Iterator<Item = (Zxid, &'a Step)> {
        let commits = ledger.commits[..=end].iter().skip(self.told + 1);
        commits.flat_map(|commit| commit.steps.iter().map(|step| (commit.zxid, step))).filter(
            |(_, step)| {
                let is_about_a_child = step.kind != EventKind::Changed
                    && matches!(step.place, Place::Key(_) | Place::Queue);
                self.key.is_none_or(|key| Place::Key(key) == step.place)
                    && (self.kind != WatchKind::Children || is_about_a_child)
            },
        )
    }
}

#[derive(Default)]
pub struct SessionCheck {
    connections: u64,
    /// The latest state that any reply or event reflected.
    seen: Index,
    /// The latest state seen by a read that was not resent.
    read: Index,
    watches: BTreeMap<WatchId, Watch>,
}

impl SessionCheck {
    pub fn ticket(&self, ledger: &Ledger) -> Ticket {
        Ticket { committed: ledger.end(), connections: self.connections }
    }

    pub fn connected(&mut self) {
        self.connections += 1;
    }

    /// Only persistent watches go on into the next session.
    pub fn ended(&mut self) {
        self.watches.retain(|_, watch| !watch.kind.is_one_shot());
    }

    pub fn forget_watches(&mut self) {
        self.watches.clear();
    }

    pub fn watch_count(&self) -> usize {
        self.watches.len()
    }

    /// The oldest watch, with its path and kind.
    pub fn oldest_watch(&self) -> Option<(WatchId, &'static str, WatchKind)> {
        let (id, watch) = self.watches.first_key_value()?;
        Some((*id, watch.key.map_or("/", |key| KEYS[key]), watch.kind))
    }

    pub fn answered(
        &mut self,
        ledger: &Ledger,
        ticket: Ticket,
        request: &Request,
        zxid: Zxid,
        reply: &Reply,
    ) {
        let index = self.advance(ledger, zxid);
        for (id, watch) in &mut self.watches {
            if let Some((missed, step)) = watch.due(ledger, index).next() {
                panic!(
                    "a watch missed a change: {id:?} has not heard {step:?} of {missed}, before a reply at {zxid}"
                );
            }
            watch.told = index;
        }
        match request {
            Request::Write { changes, .. } => {
                let id = writer_of(&changes[0]);
                let Some((applied, verdict)) = ledger.outcome(id).filter(|(at, _)| *at <= index)
                else {
                    panic!("an acknowledged write is missing: write {id}, answered at {zxid}");
                };
                assert!(
                    is_reported(verdict, ledger.commits[*applied].zxid, reply),
                    "a wrong reply: write {id} should give {verdict:?}, and gave {reply:?}"
                );
                assert!(
                    self.read < *applied,
                    "session order: a read saw write {id}, issued after it"
                );
            }
            Request::Read { query, is_linearizable } => {
                assert!(
                    !is_linearizable || index >= ticket.committed,
                    "a stale linearizable read: it saw {zxid}, after {} was committed",
                    ledger.commits[ticket.committed].zxid
                );
                if ticket.connections == self.connections {
                    self.read = index;
                }
                self.read(ledger, index, query, reply);
            }
            Request::Order(_) => {}
            other => panic!("a reply to {other:?}"),
        }
    }

    pub fn heard(&mut self, ledger: &Ledger, events: &[Heard], reach: &mut Reach) {
        let mut by_watch: BTreeMap<WatchId, Vec<_>> = BTreeMap::new();
        for Heard { watch, event } in events {
            by_watch.entry(*watch).or_default().push((event.zxid, event.path.clone(), event.kind));
        }
        for (id, heard) in by_watch {
            let (zxid, _, kind) = heard[0];
            let index = self.advance(ledger, zxid);
            let watch = self.watches.get_mut(&id);
            let watch =
                watch.unwrap_or_else(|| panic!("a watch that is not set fired: {id:?} at {zxid}"));
            let due: Vec<_> = watch
                .due(ledger, index)
                .map(|(at, step)| (at, step.place.path(), step.kind))
                .collect();
            let (path, is_right) = match due.first() {
                _ if kind == EventKind::Resync => (Path::WatchResynced, true),
                Some((at, ..)) if watch.kind.is_one_shot() && *at < zxid => {
                    (Path::WatchCaughtUp, true)
                }
                _ if watch.kind.is_one_shot() => {
                    (Path::WatchFired, heard.len() == 1 && !due.is_empty())
                }
                _ => (Path::WatchFired, heard == due),
            };
            assert!(
                is_right,
                "a watch heard wrongly: {id:?} should hear {due:?}, and heard {heard:?}"
            );
            reach.note(path);
            watch.told = index;
            if watch.kind.is_one_shot() {
                self.watches.remove(&id);
            }
        }
    }

    fn advance(&mut self, ledger: &Ledger, zxid: Zxid) -> Index {
        let (index, before) = (ledger.index_of(zxid), ledger.commits[self.seen].zxid);
        assert!(index >= self.seen, "a session went back in time: it saw {zxid} after {before}");
        self.seen = index;
        index
    }

    fn read(&mut self, ledger: &Ledger, index: Index, query: &Query, reply: &Reply) {
        let (model, nodes) = (&ledger.commits[index].model, ledger.commits[index].model.keys);
        let key = (query.path() != "/").then(|| key_of(query.path()));
        let node = key.and_then(|key| nodes[key]);
        let lists = |is_listed: &dyn Fn(&str) -> bool| {
            let keys = KEYS.into_iter().zip(nodes.map(|node| node.is_some()));
            keys.chain([(QUEUE, model.has_queue())])
                .all(|(path, exists)| exists == is_listed(&path[1..]))
        };
        let is_right = match (query, reply) {
            (Query::Get { .. }, Reply::Node(seen)) => {
                node == Some(Node::seen(&seen.data, &seen.stat))
            }
            (
                Query::Get { .. } | Query::CountDescendants { .. },
                Reply::Refused { code: Code::NoNode, .. },
            ) => node.is_none(),
            (Query::CountDescendants { .. }, Reply::Count(0)) => node.is_some(),
            (Query::Exists { .. }, Reply::Stat(stat)) => {
                node.map(|node| node.mzxid()) == stat.as_ref().map(|stat| stat.mzxid)
            }
            (Query::List { .. }, Reply::Page(page)) => {
                lists(&|name| page.children.iter().any(|child| child.name == name))
            }
            (Query::List { .. }, Reply::Names(names)) => {
                lists(&|name| names.iter().any(|listed| listed == name))
            }
            (Query::Watch { .. }, Reply::Done) | (Query::Unwatch { .. }, Reply::Count(_)) => true,
            _ => false,
        };
        assert!(is_right, "a wrong read: {query:?} gave {reply:?}, where the keys are {nodes:?}");
        let (id, kind) = match *query {
            Query::Get { watch: Some(id), .. } if node.is_some() => (id, WatchKind::Data),
            Query::Exists { watch: Some(id), .. } => (id, WatchKind::Data),
            Query::List { watch: Some(id), .. } => (id, WatchKind::Children),
            Query::Watch { id, kind, .. } => (id, kind),
            Query::Unwatch { id, .. } => {
                self.watches.remove(&id);
                return;
            }
            _ => return,
        };
        self.watches.insert(id, Watch { kind, key, told: index });
    }
}
