//! The nodes and their indexes. The rules for changing them are in `changes`.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use compact_str::CompactString;
use hashbrown::{HashMap, HashSet};

use super::access::{StoredAcl, store};
use super::path_index::PathIndex;
use super::quotas::Quotas;
use super::siblings::Siblings;
use super::slab::{Block, Slab, Slot};
use super::znode::{Counters, Stamps, Znode};
use crate::model::quota::{LIMITS_NODE, STATS_NODE};
use crate::{Acl, Node, Permissions, SessionId, Zxid, path};

/// Lists the members, in the form that ZooKeeper's clients read.
pub const CONFIG_NODE: &str = "/zookeeper/config";

/// The nodes that ZooKeeper's clients expect, with places that no other child can take.
pub const BUILT_IN: [(&str, u64); 4] = [
    ("/", 0),
    ("/zookeeper", u64::MAX),
    (CONFIG_NODE, u64::MAX - 1),
    ("/zookeeper/quota", u64::MAX),
];

/// What a node is taken to cost beyond its path and value.
pub const NODE_OVERHEAD_BYTES: u64 = 160;

/// The tree counts the values that are longer than this.
pub const LONG_VALUE_BYTES: usize = 4 << 10;

pub struct Tree {
    nodes: Slab,
    by_path: PathIndex,
    /// By the parent's path, then in creation order.
    children: HashMap<CompactString, Siblings>,
    ephemerals: BTreeSet<(SessionId, Zxid, Slot)>,
    reapable: BTreeSet<(u64, Slot)>,
    acls: HashSet<Arc<Vec<Acl>>>,
    quotas: Quotas,
    digest: u64,
    data_bytes: u64,
    long_values: u64,
}

impl Tree {
    /// A tree without even a root, to [`load`](Self::load) nodes into.
    pub fn bare() -> Self {
        Self {
            nodes: Slab::default(),
            by_path: PathIndex::default(),
            children: HashMap::new(),
            ephemerals: BTreeSet::new(),
            reapable: BTreeSet::new(),
            acls: HashSet::new(),
            quotas: Quotas::default(),
            digest: 0,
            data_bytes: 0,
            long_values: 0,
        }
    }

    /// The tree of a new ensemble.
    pub fn initial() -> Self {
        let mut tree = Self::bare();
        for (path, place) in BUILT_IN {
            let mut node = Znode::new(path, Some(Bytes::new()), Stamps::new(place, Zxid(0), 0));
            match BUILT_IN.iter().filter(|(other, _)| path::parent(other) == Some(path)).count() {
                0 => {}
                children => node.counters_mut().children = children as u64,
            }
            if path == CONFIG_NODE {
                node.set_acl(store(vec![Acl::anyone(Permissions::READ)]));
            }
            tree.insert(node);
        }
        tree
    }

    pub fn node_count(&self) -> u64 {
        self.nodes.len() as u64
    }

    pub fn ephemeral_count(&self) -> u64 {
        self.ephemerals.len() as u64
    }

    /// Bytes of paths and values.
    pub fn data_bytes(&self) -> u64 {
        self.data_bytes
    }

    pub fn has_long_values(&self) -> bool {
        self.long_values > 0
    }

    /// Roughly the memory that the nodes take.
    pub fn footprint(&self) -> u64 {
        self.data_bytes + self.node_count() * NODE_OVERHEAD_BYTES
    }

    /// The sum of every node's digest.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    pub fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    /// A node as clients see it. The one that tells what a quota's subtree holds is always current.
    pub fn read(&self, node: &Znode) -> Node {
        let mut shown = node.node();
        if let Some(quota) = node.quota_subtree(STATS_NODE).and_then(|it| self.quotas.get(it)) {
            (shown.data, shown.is_null) = (quota.stats_text().into(), false);
            shown.stat.data_length = shown.data.len() as u64;
        }
        shown
    }

    pub fn find(&self, path: &str) -> Option<Slot> {
        self.by_path.find(&self.nodes, path)
    }

    pub fn get(&self, path: &str) -> Option<&Znode> {
        self.find(path).map(|slot| self.nodes.get(slot))
    }

    pub fn at(&self, slot: Slot) -> &Znode {
        self.nodes.get(slot)
    }

    /// The children of `path` whose places lie strictly between those given, oldest first.
    pub fn children(
        &self,
        path: &str,
        places: (Option<u64>, Option<u64>),
    ) -> impl DoubleEndedIterator<Item = &Znode> + use<'_> {
        self.children
            .get(path)
            .into_iter()
            .flat_map(move |siblings| siblings.range(&self.nodes, places))
    }

    pub fn count_descendants(&self, path: &str) -> u64 {
        if path == "/" {
            return self.node_count() - 1;
        }
        let mut count = 0;
        self.visit_descendants(path, |_| count += 1);
        count
    }

    /// Counts what each quota's subtree holds, after nodes were added before their parents.
    pub fn recount(&mut self) {
        let limits = self.quotas.iter().filter_map(|quota| self.find(&quota.node(LIMITS_NODE)));
        let limits: Vec<Slot> = limits.collect();
        self.quotas = Quotas::default();
        limits.into_iter().for_each(|slot| self.index_quota(slot));
    }

    /// A session's nodes, in an order that differs between servers.
    pub fn owned_by(&self, session: SessionId) -> impl Iterator<Item = &Znode> {
        self.slots_of(session).map(|slot| self.at(slot))
    }

    pub fn count_owned_by(&self, session: SessionId) -> u64 {
        self.slots_of(session).count() as u64
    }

    /// A session's oldest `count` nodes, and all that were created with the last of them, in an
    /// order that is the same on every server.
    pub fn oldest_owned_by(&self, session: SessionId, count: usize) -> Vec<Slot> {
        let last = self.slots_of(session).nth(count.saturating_sub(1));
        let until = last.map_or(Zxid(u64::MAX), |slot| self.at(slot).stamps().czxid);
        let mut slots: Vec<Slot> = self
            .slots_of(session)
            .take_while(|slot| self.at(*slot).stamps().czxid <= until)
            .collect();
        slots.sort_by_key(|slot| (self.at(*slot).stamps().czxid, self.at(*slot).path_bytes()));
        slots
    }

    /// The containers and TTL nodes that are due at `time_ms`.
    pub fn reapable(&self, time_ms: u64) -> impl Iterator<Item = &Znode> {
        self.reapable.range(..=(time_ms, Slot(u32::MAX))).map(|&(_, slot)| self.at(slot))
    }

    pub fn freeze(&self) -> Vec<Block> {
        self.nodes.freeze()
    }

    /// Adds a node whose path is not yet in the tree. Its parent's counters are the caller's.
    pub fn insert(&mut self, node: Znode) -> Slot {
        self.add(node, PathIndex::insert)
    }

    /// Adds a node of a snapshot. None is found by its path until [`end_load`](Self::end_load).
    pub fn load(&mut self, node: Znode) {
        self.add(node, PathIndex::defer);
    }

    /// Returns whether each path came once. If not, the tree must be dropped.
    #[must_use]
    pub fn end_load(&mut self) -> bool {
        let is_whole = self.by_path.settle(&self.nodes);
        if is_whole {
            self.recount();
        }
        is_whole
    }

    fn add(&mut self, mut node: Znode, index: impl FnOnce(&mut PathIndex, &str, Slot)) -> Slot {
        node.set_acl(self.intern(node.acl().clone()));
        self.digest = self.digest.wrapping_add(node.digest());
        let slot = self.nodes.insert(node);
        let node = self.nodes.get(slot);
        let (path, bytes) = (node.path(), node.value().len());
        self.data_bytes += (path.len() + bytes) as u64;
        self.long_values += count_long(bytes);
        index(&mut self.by_path, path, slot);
        if let Some(parent) = path::parent(path) {
            self.children.entry_ref(parent).or_default().insert(&self.nodes, slot);
        }
        self.ephemerals.extend(node.owner().map(|owner| (owner, node.stamps().czxid, slot)));
        self.reapable.extend(node.reap_time().map(|time| (time, slot)));
        self.quotas.count(node, 1, bytes as i64);
        self.index_quota(slot);
        slot
    }

    pub fn remove(&mut self, slot: Slot) -> Znode {
        let node = self.nodes.remove(slot);
        let (path, bytes, stamps) = (node.path(), node.value().len(), node.stamps());
        self.digest = self.digest.wrapping_sub(node.digest());
        self.data_bytes -= (path.len() + bytes) as u64;
        self.long_values -= count_long(bytes);
        self.by_path.remove(path, slot);
        if let Some(parent) = path::parent(path)
            && let Some(siblings) = self.children.get_mut(parent)
        {
            siblings.remove(stamps.place, slot);
            if siblings.is_empty() {
                self.children.remove(parent);
            }
        }
        if let Some(owner) = node.owner() {
            self.ephemerals.remove(&(owner, stamps.czxid, slot));
        }
        self.move_reap_time(slot, node.reap_time(), None);
        self.quotas.count(&node, -1, -(bytes as i64));
        if let Some(subtree) = node.quota_subtree(LIMITS_NODE) {
            self.quotas.remove(subtree);
        }
        node
    }

    /// Changes a node in any way but its path, place and life.
    pub fn modify(&mut self, slot: Slot, change: impl FnOnce(&mut Znode)) {
        self.edit(slot, |node| {
            let before = node.digest();
            change(node);
            node.digest().wrapping_sub(before)
        });
    }

    /// Gives a node a new value, as of `zxid`.
    pub fn set(&mut self, slot: Slot, data: Option<Bytes>, zxid: Zxid, time_ms: u64) {
        let restamp = |old: Stamps| Stamps {
            mzxid: zxid,
            mtime: time_ms,
            version: old.version.wrapping_add(1),
            ..old
        };
        self.edit(slot, |node| node.set(data, restamp));
    }

    /// Changes only a node's counters, at a cost that does not depend on its value.
    pub fn modify_counters(&mut self, slot: Slot, change: impl FnOnce(&mut Counters)) {
        let node = self.nodes.get_mut(slot);
        let reap_time = node.reap_time();
        self.digest = self.digest.wrapping_add(node.count(change));
        let new_reap_time = node.reap_time();
        self.move_reap_time(slot, reap_time, new_reap_time);
    }

    /// `change` returns what it adds to the node's digest.
    fn edit(&mut self, slot: Slot, change: impl FnOnce(&mut Znode) -> u64) {
        let node = self.nodes.get_mut(slot);
        let (bytes, reap_time) = (node.value().len(), node.reap_time());
        self.digest = self.digest.wrapping_add(change(node));
        let growth = node.value().len() as i64 - bytes as i64;
        self.data_bytes = self.data_bytes.wrapping_add_signed(growth);
        self.long_values = self.long_values - count_long(bytes) + count_long(node.value().len());
        self.quotas.count(node, 0, growth);
        let new_reap_time = node.reap_time();
        self.move_reap_time(slot, reap_time, new_reap_time);
        self.index_quota(slot);
    }

    /// Shares one copy among the nodes that have the same ACL.
    pub fn intern(&mut self, acl: StoredAcl) -> StoredAcl {
        let acl = acl?;
        if self.acls.len() == self.acls.capacity() {
            self.acls.retain(|acl| Arc::strong_count(acl) > 1);
            self.acls.reserve(self.acls.len() + 1);
        }
        Some(self.acls.get_or_insert(acl).clone())
    }

    fn slots_of(&self, session: SessionId) -> impl Iterator<Item = Slot> {
        let all = (session, Zxid(0), Slot(0))..=(session, Zxid(u64::MAX), Slot(u32::MAX));
        self.ephemerals.range(all).map(|&(.., slot)| slot)
    }

    fn visit_descendants(&self, path: &str, mut visit: impl FnMut(&Znode)) {
        let mut parents = vec![path];
        while let Some(parent) = parents.pop() {
            for child in self.children(parent, (None, None)) {
                visit(child);
                parents.extend((child.counters().children > 0).then(|| child.path()));
            }
        }
    }

    /// Takes the limits from a node, if it holds a quota's. A new quota counts its subtree.
    #[inline]
    fn index_quota(&mut self, slot: Slot) {
        let limits = self.nodes.get(slot);
        if let Some(subtree) = limits.quota_subtree(LIMITS_NODE) {
            let known = self.quotas.get(subtree).map(|quota| (quota.nodes.used, quota.bytes.used));
            let held = known.unwrap_or_else(|| self.measure(subtree));
            self.quotas.define(subtree, limits, held);
        }
    }

    /// The nodes at and below `path`, and the bytes of their values.
    fn measure(&self, path: &str) -> (u64, u64) {
        let Some(top) = self.get(path) else { return (0, 0) };
        let (mut nodes, mut bytes) = (1, top.value().len() as u64);
        self.visit_descendants(path, |node| {
            (nodes, bytes) = (nodes + 1, bytes + node.value().len() as u64)
        });
        (nodes, bytes)
    }

    fn move_reap_time(&mut self, slot: Slot, old: Option<u64>, new: Option<u64>) {
        if let Some(old) = old {
            self.reapable.remove(&(old, slot));
        }
        self.reapable.extend(new.map(|new| (new, slot)));
    }
}

fn count_long(value_bytes: usize) -> u64 {
    (value_bytes > LONG_VALUE_BYTES).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_knows_of_a_long_value_however_that_comes_and_goes() {
        let value = |length| Some(Bytes::from(vec![0; length]));
        let mut tree = Tree::initial();
        let slot = tree.insert(Znode::new("/a", value(LONG_VALUE_BYTES + 1), Stamps::default()));
        assert!(tree.has_long_values());
        for (length, is_long) in [(LONG_VALUE_BYTES, false), (1 << 20, true), (1 << 19, true)] {
            tree.set(slot, value(length), Zxid(1), 0);
            assert_eq!(tree.has_long_values(), is_long);
        }
        tree.remove(slot);
        assert!(!tree.has_long_values());
    }
}
