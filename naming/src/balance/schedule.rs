//! One round of smooth weighted round robin, worked out in advance.

use std::collections::BTreeMap;

/// Weights that need a longer round than this, or than 16 turns each, are rounded to fit.
const MAX_TURNS: u64 = 1 << 16;

/// The indices of `weights`, each as often as its weight asks and evenly spaced.
pub(super) fn schedule(weights: &[u32]) -> Vec<u32> {
    let unit = u64::from(weights.iter().copied().fold(0, gcd).max(1));
    let total: u64 = weights.iter().map(|weight| u64::from(*weight) / unit).sum();
    let length = total.min(MAX_TURNS.max(16 * weights.len() as u64));

    // Equals share their turns in rotation; apart, all of theirs would fall due together.
    let mut equals: BTreeMap<u64, Vec<u32>> = BTreeMap::new();
    for (index, weight) in (0..).zip(weights) {
        let turns = (u64::from(*weight) / unit * length + total / 2) / total;
        equals.entry(turns.max(1)).or_default().push(index);
    }
    let mut round = Vec::new();
    for (turns, members) in equals {
        let shared = turns * members.len() as u64;
        let due = (0..shared).map(|turn| ((2 * turn + 1) << 31) / shared);
        round.extend(due.zip(members.into_iter().cycle()));
    }
    round.sort_by_key(|(due, _)| *due);
    round.into_iter().map(|(_, index)| index).collect()
}

fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}
