//! Whether there is room for a write: under its quotas, and in an ensemble that is full.
//!
//! From version 2 a write is judged as a whole, once its steps have run, by what it added in the
//! end. So whatever frees space works, in any order of steps.

use std::collections::BTreeMap;

use super::tree::{NODE_OVERHEAD_BYTES, Tree};
use super::znode::{Life, Znode};
use crate::model::quota::QUOTA_ROOT;
use crate::protocol::{Change, Code};
use crate::{Allowance, SessionId};

/// The reserve is this fraction of what the tree held when it became full, and at least so much.
const RESERVE_DIVISOR: u64 = 16;
const MIN_RESERVE_BYTES: u64 = 1 << 20;
/// A session whose ephemeral nodes take more gets nothing past a limit, so that one client cannot
/// use up the reserve.
const MAX_SESSION_BYTES: u64 = 256 << 10;

/// What a full tree may still grow by.
#[derive(Clone, Copy, Debug)]
pub struct Reserve {
    /// The tree's footprint when it became full.
    pub full_at: u64,
}

impl Reserve {
    pub fn size(self) -> u64 {
        (self.full_at / RESERVE_DIVISOR).max(MIN_RESERVE_BYTES)
    }

    pub fn used(self, tree: &Tree) -> u64 {
        tree.footprint().saturating_sub(self.full_at)
    }
}

/// What became of a node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edit {
    Created,
    /// It was missing above a node to create.
    CreatedAsParent,
    Resized {
        from: usize,
    },
    Deleted,
}

#[derive(Clone, Copy, Default)]
struct Growth {
    all: i64,
    /// Without the writer's ephemeral nodes, and the containers made on the way to a node.
    lasting: i64,
    /// The first step that added any.
    step: Option<u32>,
}

impl Growth {
    fn add(&mut self, amount: i64, is_lasting: bool, step: u32) {
        self.all += amount;
        self.lasting += if is_lasting { amount } else { 0 };
        self.step = self.step.or((amount > 0).then_some(step));
    }
}

#[derive(Default)]
struct SubtreeGrowth {
    nodes: Growth,
    bytes: Growth,
    has_deleted: bool,
}

/// Adds up what one write does to the room that is left.
pub struct Tally {
    session: SessionId,
    reserve: Option<Reserve>,
    pub step: u32,
    footprint: Growth,
    has_deleted: bool,
    /// It has stored something other than a bare container or a quota.
    has_stored: bool,
    has_grown_ephemerals: bool,
    parent_bytes: u64,
    subtrees: BTreeMap<String, SubtreeGrowth>,
}

impl Tally {
    /// `None` if nothing limits these changes.
    pub fn open(
        tree: &Tree,
        session: SessionId,
        reserve: Option<Reserve>,
        changes: &[Change],
    ) -> Option<Box<Self>> {
        let has_quota = |change: &Change| tree.quotas().covering(change.path()).next().is_some();
        (reserve.is_some() || changes.iter().any(has_quota)).then(|| {
            Box::new(Self {
                session,
                reserve,
                step: 0,
                footprint: Growth::default(),
                has_deleted: false,
                has_stored: false,
                has_grown_ephemerals: false,
                parent_bytes: 0,
                subtrees: BTreeMap::new(),
            })
        })
    }

    pub fn note(&mut self, tree: &Tree, node: &Znode, edit: Edit) {
        let length = node.value().len() as i64;
        let (nodes, bytes) = match edit {
            Edit::Created | Edit::CreatedAsParent => (1, length),
            Edit::Resized { from } => (0, length - from as i64),
            Edit::Deleted => (-1, -length),
        };
        let footprint =
            bytes + nodes * (node.path_bytes().len() as i64 + NODE_OVERHEAD_BYTES as i64);
        let is_container = node.life() == Life::Container;
        let is_own = node.owner() == Some(self.session);
        let is_lasting = !(is_own || (is_container && edit == Edit::CreatedAsParent));
        let is_exempt = (is_container && length == 0) || node.path().starts_with(QUOTA_ROOT);
        self.footprint.add(footprint, is_lasting, self.step);
        self.has_deleted |= edit == Edit::Deleted;
        self.has_stored |= footprint > 0 && is_lasting && !is_exempt;
        self.has_grown_ephemerals |= footprint > 0 && is_own;
        self.parent_bytes += if edit == Edit::CreatedAsParent { footprint as u64 } else { 0 };
        for quota in tree.quotas().covering(node.path()) {
            let growth = self.subtrees.entry(quota.path.clone()).or_default();
            growth.nodes.add(nodes, is_lasting, self.step);
            growth.bytes.add(bytes, is_lasting, self.step);
            growth.has_deleted |= edit == Edit::Deleted;
        }
    }

    /// Judges the write by the tree that it has left. A refusal names a step.
    pub fn judge(&self, tree: &Tree) -> Result<(), (Code, u32)> {
        let refuse = |code, growth: Growth| Err((code, growth.step.unwrap_or_default()));
        for (path, grown) in &self.subtrees {
            let Some(quota) = tree.quotas().get(path) else { continue };
            for (growth, allowance) in [(grown.nodes, quota.nodes), (grown.bytes, quota.bytes)] {
                // A queue's take moves a node and adds a claim. Without it nothing would drain.
                let is_move = || grown.has_deleted && growth.lasting <= 0 && self.is_modest(tree);
                if (growth.all > 0 || growth.lasting > 0) && is_exceeded(allowance) && !is_move() {
                    return refuse(Code::QuotaExceeded, growth);
                }
            }
        }
        // Trading ephemeral nodes for lasting ones is growth too. A move to a longer path is not.
        let grows = self.footprint.all > 0 || self.footprint.lasting >= NODE_OVERHEAD_BYTES as i64;
        match self.reserve {
            Some(reserve) if grows && !self.fits(tree, reserve) => {
                refuse(Code::Full, self.footprint)
            }
            _ => Ok(()),
        }
    }

    /// Half of the reserve is kept for writes that add nothing lasting, as locks are.
    fn fits(&self, tree: &Tree, reserve: Reserve) -> bool {
        let share = if self.footprint.lasting <= 0 {
            reserve.size()
        } else if self.has_deleted || !self.has_stored {
            reserve.size() / 2
        } else {
            return false;
        };
        reserve.used(tree) <= share && self.is_modest(tree)
    }

    fn is_modest(&self, tree: &Tree) -> bool {
        // The containers that it makes count too, though no session owns them.
        let mut total = self.parent_bytes;
        !self.has_grown_ephemerals
            || tree.owned_by(self.session).all(|node| {
                total +=
                    (node.path_bytes().len() + node.value().len()) as u64 + NODE_OVERHEAD_BYTES;
                total <= MAX_SESSION_BYTES
            })
    }
}

fn is_exceeded(allowance: Allowance) -> bool {
    allowance.hard.is_some_and(|limit| allowance.used > limit)
}
