//! Storage for nodes that can be frozen cheaply for a snapshot.

use std::sync::Arc;

use super::znode::Znode;

/// The first write to a block after a freeze copies this many nodes. With its two reference
/// counts a block just fills 2 KiB, so the allocator has nothing to round up.
const BLOCK_NODES: usize = ((2 << 10) - 16) / size_of::<Option<Znode>>();

/// Where a node is stored. It differs between servers, so nothing replicated depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(pub u32);

pub type Block = Arc<[Option<Znode>; BLOCK_NODES]>;

#[derive(Default)]
pub struct Slab {
    blocks: Vec<Block>,
    free: Vec<Slot>,
}

impl Slab {
    pub fn len(&self) -> usize {
        self.blocks.len() * BLOCK_NODES - self.free.len()
    }

    pub fn get(&self, Slot(index): Slot) -> &Znode {
        let cell = &self.blocks[index as usize / BLOCK_NODES][index as usize % BLOCK_NODES];
        cell.as_ref().expect("an indexed slot holds a node")
    }

    pub fn get_mut(&mut self, slot: Slot) -> &mut Znode {
        self.cell(slot).as_mut().expect("an indexed slot holds a node")
    }

    pub fn insert(&mut self, node: Znode) -> Slot {
        let slot = self.free.pop().unwrap_or_else(|| self.grow());
        *self.cell(slot) = Some(node);
        slot
    }

    pub fn remove(&mut self, slot: Slot) -> Znode {
        self.free.push(slot);
        self.cell(slot).take().expect("an indexed slot holds a node")
    }

    /// The nodes as they are now. Later writes copy the blocks that they touch.
    pub fn freeze(&self) -> Vec<Block> {
        self.blocks.clone()
    }

    fn cell(&mut self, Slot(index): Slot) -> &mut Option<Znode> {
        &mut Arc::make_mut(&mut self.blocks[index as usize / BLOCK_NODES])
            [index as usize % BLOCK_NODES]
    }

    fn grow(&mut self) -> Slot {
        let first =
            u32::try_from(self.blocks.len() * BLOCK_NODES).expect("memory ends before 2^32 nodes");
        self.blocks.push(Arc::new([const { None }; BLOCK_NODES]));
        self.free.extend((first + 1..first + BLOCK_NODES as u32).rev().map(Slot));
        Slot(first)
    }
}
