//! Finds a node's slot by its path. The paths themselves stay in the nodes.

use std::hash::BuildHasher;

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use super::slab::{Slab, Slot};

/// The index is split, so that growing one part never stalls the server for long.
const SHARDS: usize = 64;

#[derive(Clone, Default)]
struct Shard {
    table: HashTable<(u32, Slot)>,
    deferred: Vec<(u32, Slot)>,
}

pub struct PathIndex {
    hasher: DefaultHashBuilder,
    shards: Vec<Shard>,
}

impl Default for PathIndex {
    fn default() -> Self {
        Self { hasher: DefaultHashBuilder::default(), shards: vec![Shard::default(); SHARDS] }
    }
}

impl PathIndex {
    pub fn find(&self, nodes: &Slab, path: &str) -> Option<Slot> {
        let (shard, hash) = self.hash(path);
        let is_it = |&(other, slot): &(u32, Slot)| {
            other == hash && nodes.get(slot).path_bytes() == path.as_bytes()
        };
        self.shards[shard].table.find(widen(hash), is_it).map(|&(_, slot)| slot)
    }

    /// `path` must not be in the index.
    pub fn insert(&mut self, path: &str, slot: Slot) {
        let (shard, hash) = self.hash(path);
        self.shards[shard].table.insert_unique(widen(hash), (hash, slot), rehash);
    }

    pub fn remove(&mut self, path: &str, slot: Slot) {
        let (shard, hash) = self.hash(path);
        let found = self.shards[shard].table.find_entry(widen(hash), |&(_, other)| other == slot);
        if let Ok(entry) = found {
            entry.remove();
        }
    }

    /// Notes a path that counts only after [`settle`](Self::settle). One shard at a time fits in
    /// the processor's cache, so a large tree then loads at the pace of a small one.
    pub fn defer(&mut self, path: &str, slot: Slot) {
        let (shard, hash) = self.hash(path);
        self.shards[shard].deferred.push((hash, slot));
    }

    /// Takes in the deferred paths. Returns whether each was new.
    pub fn settle(&mut self, nodes: &Slab) -> bool {
        self.shards.iter_mut().all(|Shard { table, deferred }| {
            table.reserve(deferred.len(), rehash);
            std::mem::take(deferred).into_iter().all(|(hash, slot)| {
                let is_it = |&(other, at): &(u32, Slot)| {
                    other == hash && nodes.get(at).path_bytes() == nodes.get(slot).path_bytes()
                };
                let Entry::Vacant(entry) = table.entry(widen(hash), is_it, rehash) else {
                    return false;
                };
                entry.insert((hash, slot));
                true
            })
        })
    }

    fn hash(&self, path: &str) -> (usize, u32) {
        let hash = self.hasher.hash_one(path);
        ((hash >> 32) as usize % SHARDS, hash as u32)
    }
}

/// The table picks a bucket by a hash's low bits and filters by its high ones.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

fn rehash(&(hash, _): &(u32, Slot)) -> u64 {
    widen(hash)
}

#[cfg(test)]
mod tests {
    use super::super::znode::{Stamps, Znode};
    use super::*;

    #[test]
    fn deferred_paths_are_found_once_settled_and_a_repeat_is_told() {
        let (mut nodes, mut index) = (Slab::default(), PathIndex::default());
        let defer = |nodes: &mut Slab, index: &mut PathIndex, number: u32| {
            let path = format!("/{number}");
            index.defer(&path, nodes.insert(Znode::new(&path, None, Stamps::default())));
        };
        (0..1000).for_each(|number| defer(&mut nodes, &mut index, number));
        assert!(index.settle(&nodes));
        for path in (0..1000).map(|number| format!("/{number}")) {
            assert_eq!(nodes.get(index.find(&nodes, &path).unwrap()).path(), path);
        }
        [1000, 1000].into_iter().for_each(|number| defer(&mut nodes, &mut index, number));
        assert!(!index.settle(&nodes));
    }
}
