//! Weighted sampling in constant time, by Walker's alias method.

use std::hint::select_unpredictable;

/// Columns of equal height, each shared by its own index and at most one other.
pub(super) struct Alias(Vec<Column>);

#[derive(Clone, Copy)]
struct Column {
    /// The column's own share of it, out of 2^32.
    own: u32,
    other: u32,
}

impl Alias {
    pub fn new(weights: &[u32]) -> Self {
        let count = weights.len() as u64;
        // Scaled by the count, a column's height is the total, and all is exact in integers.
        let height: u64 = weights.iter().copied().map(u64::from).sum();
        let mut left: Vec<u64> = weights.iter().map(|weight| u64::from(*weight) * count).collect();
        let (mut short, mut tall): (Vec<_>, Vec<_>) =
            (0..weights.len()).partition(|index| left[*index] < height);
        let mut columns: Vec<_> = (0..count as u32).map(|other| Column { own: 0, other }).collect();
        while let (Some(low), Some(&high)) = (short.pop(), tall.last()) {
            let own = ((u128::from(left[low]) << 32) / u128::from(height)) as u32;
            columns[low] = Column { own, other: high as u32 };
            left[high] -= height - left[low];
            if left[high] < height {
                short.extend(tall.pop());
            }
        }
        Self(columns)
    }

    /// The index that 64 random bits stand for.
    #[inline]
    pub fn sample(&self, random: u64) -> usize {
        let index = (((random >> 32) * self.0.len() as u64) >> 32) as usize;
        let Column { own, other } = self.0[index];
        select_unpredictable((random as u32) < own, index, other as usize)
    }
}
