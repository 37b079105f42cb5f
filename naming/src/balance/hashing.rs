//! Consistent hashing: a key falls in a slot, and a slot goes to the instance that bids lowest.
//!
//! This is weighted rendezvous hashing. A bid depends only on the slot and the bidder, so an
//! instance that comes or goes moves no slot between others. Finding the lowest takes a pass
//! over all instances, so each slot remembers its owner. The hashes and the number of slots must
//! never change: consumers of different releases have to agree.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};

const SLOTS: usize = 1 << 16;
const UNKNOWN: u32 = u32::MAX;
/// With more new bidders than this, owners are found again on demand rather than all at once.
const MAX_CHALLENGERS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Claimant {
    seed: u64,
    weight: u32,
}

impl Claimant {
    pub fn new(address: &str, weight: u32) -> Self {
        Self { seed: hash(address.as_bytes()), weight }
    }
}

pub(super) struct Slots {
    claimants: Vec<Claimant>,
    owners: Vec<AtomicU32>,
}

impl Slots {
    pub fn new(claimants: Vec<Claimant>) -> Self {
        Self { claimants, owners: (0..SLOTS).map(|_| AtomicU32::new(UNKNOWN)).collect() }
    }

    /// The slots among `claimants`. An owner that is still there need only beat the newcomers.
    pub fn successor(&self, claimants: Vec<Claimant>) -> Self {
        let mut newcomers: HashMap<Claimant, u32> = claimants.iter().copied().zip(0..).collect();
        let moved_to: Vec<_> = self.claimants.iter().map(|old| newcomers.remove(old)).collect();
        let challengers: Vec<u32> = newcomers.into_values().collect();
        let next = Self::new(claimants);
        if challengers.len() <= MAX_CHALLENGERS {
            for (slot, owner) in self.owners.iter().enumerate() {
                if let Some(&Some(owner)) = moved_to.get(owner.load(Ordering::Relaxed) as usize) {
                    next.settle(slot, std::iter::once(owner).chain(challengers.iter().copied()));
                }
            }
        }
        next
    }

    /// The index of the claimant that has `key`. There must be one at least.
    #[inline]
    pub fn owner_of(&self, key: &[u8]) -> usize {
        let slot = hash(key) as usize % SLOTS;
        match self.owners[slot].load(Ordering::Relaxed) {
            UNKNOWN => self.settle(slot, 0..self.claimants.len() as u32) as usize,
            owner => owner as usize,
        }
    }

    fn settle(&self, slot: usize, bidders: impl Iterator<Item = u32>) -> u32 {
        let salt = mix(slot as u64);
        let (mut owner, mut lowest) = (UNKNOWN, f64::INFINITY);
        for index in bidders {
            let Claimant { seed, weight } = self.claimants[index as usize];
            let (draw, weight) =
                ((mix(seed ^ salt) >> 11) as f64 / (1u64 << 53) as f64, f64::from(weight));
            // A bid is at least draw / weight, which rules out most without a logarithm.
            if draw < lowest * weight {
                let bid = -(-draw).ln_1p() / weight;
                if bid < lowest {
                    (owner, lowest) = (index, bid);
                }
            }
        }
        self.owners[slot].store(owner, Ordering::Relaxed);
        owner
    }
}

/// FNV-1a, mixed. The standard library's hashers may differ between releases.
#[inline]
fn hash(bytes: &[u8]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    mix(bytes.iter().fold(0xcbf2_9ce4_8422_2325, step))
}

/// The finaliser of SplitMix64.
#[inline]
fn mix(mut value: u64) -> u64 {
    value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}
