//! One node's children in creation order, in about five bytes each.

use std::collections::BTreeMap;
use std::ops::Bound::{self, Included, Unbounded};

use super::slab::{Slab, Slot};
use super::znode::Znode;

/// Children with neighbouring places share one entry of the map.
const PLACES_PER_RUN: u64 = 64;

/// No run is empty, and each is in order of place. The places themselves stay in the nodes.
#[derive(Default)]
pub struct Siblings(BTreeMap<u64, Vec<Slot>>);

impl Siblings {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, nodes: &Slab, slot: Slot) {
        let place = nodes.get(slot).stamps().place;
        let run = self.0.entry(place / PLACES_PER_RUN).or_default();
        // A new child is the last, so this seldom looks further than one.
        let before = run.iter().rposition(|other| nodes.get(*other).stamps().place < place);
        run.insert(before.map_or(0, |index| index + 1), slot);
    }

    pub fn remove(&mut self, place: u64, slot: Slot) {
        let key = place / PLACES_PER_RUN;
        if let Some(run) = self.0.get_mut(&key) {
            run.retain(|other| *other != slot);
            if run.is_empty() {
                self.0.remove(&key);
            }
        }
    }

    /// The children whose places lie strictly between the bounds that are given.
    pub fn range<'a>(
        &'a self,
        nodes: &'a Slab,
        (after, before): (Option<u64>, Option<u64>),
    ) -> impl DoubleEndedIterator<Item = &'a Znode> {
        let run_of = |place: Option<u64>| -> Bound<u64> {
            place.map_or(Unbounded, |place| Included(place / PLACES_PER_RUN))
        };
        self.0.range((run_of(after), run_of(before))).flat_map(move |(_, run)| {
            let count_below =
                |limit: u64| run.partition_point(|slot| nodes.get(*slot).stamps().place < limit);
            let start =
                after.map_or(0, |after| after.checked_add(1).map_or(run.len(), count_below));
            run[start..before.map_or(run.len(), count_below).max(start)]
                .iter()
                .map(|slot| nodes.get(*slot))
        })
    }
}
