//! An index of the quotas that the tree's nodes define, with what each subtree holds.
//!
//! It is derived from the nodes alone, so it is in no snapshot. [`room`](super::room) enforces it.

use hashbrown::HashMap;

use super::znode::Znode;
use crate::{Quota, path};

#[derive(Default)]
pub struct Quotas(HashMap<Box<str>, Quota>);

impl Quotas {
    pub fn get(&self, subtree: &str) -> Option<&Quota> {
        self.0.get(subtree)
    }

    /// In no fixed order.
    pub fn iter(&self) -> impl Iterator<Item = &Quota> {
        self.0.values()
    }

    /// The quotas that count a node at `path`, the innermost first.
    pub fn covering<'a>(&'a self, path: &str) -> impl Iterator<Item = &'a Quota> {
        let first = (!self.0.is_empty()).then_some(path);
        lineage(first).filter_map(|subtree| self.get(subtree))
    }

    /// Sets a subtree's limits from the node that holds them. `held` is its nodes and bytes.
    pub(super) fn define(&mut self, subtree: &str, limits: &Znode, held: (u64, u64)) {
        let mut quota = Quota { path: subtree.to_owned(), ..Quota::default() };
        quota.read_limits(limits.value());
        (quota.nodes.used, quota.bytes.used) = held;
        self.0.insert(subtree.into(), quota);
    }

    pub(super) fn remove(&mut self, subtree: &str) {
        self.0.remove(subtree);
    }

    /// Notes that `node` has added so many nodes and bytes.
    #[inline]
    pub(super) fn count(&mut self, node: &Znode, nodes: i64, bytes: i64) {
        for subtree in lineage((!self.0.is_empty()).then(|| node.path())) {
            if let Some(quota) = self.0.get_mut(subtree) {
                quota.nodes.used = quota.nodes.used.saturating_add_signed(nodes);
                quota.bytes.used = quota.bytes.used.saturating_add_signed(bytes);
            }
        }
    }
}

/// A path, and then its ancestors.
fn lineage(first: Option<&str>) -> impl Iterator<Item = &str> {
    std::iter::successors(first, |path| path::parent(path))
}
