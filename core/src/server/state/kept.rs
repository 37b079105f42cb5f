//! The results of a session's latest writes, oldest first.
//!
//! Every server keeps each one, and hardly any is asked for again. So they lie encoded, back to
//! back, and need no allocation of their own.

use std::collections::VecDeque;

use crate::protocol::Reply;
use crate::protocol::codec::{Cbor, Malformed, cbor_struct, put_array};

/// Room that a session may keep however few results it has.
const SPARE_BYTES: usize = 8 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kept {
    /// The weight of the request, which bounds that of its result.
    pub weight: u32,
    pub reply: Reply,
}
cbor_struct!(Kept { weight, reply });

#[derive(Clone, Debug, Default)]
pub struct Results {
    encoded: Vec<u8>,
    /// How much at the front of `encoded` is forgotten.
    forgotten: usize,
    /// The weight and the encoded length of each.
    sizes: VecDeque<(u32, usize)>,
}

impl Results {
    pub fn count(&self) -> usize {
        self.sizes.len()
    }

    pub fn push(&mut self, kept: &Kept) {
        let start = self.encoded.len();
        kept.encode(&mut self.encoded);
        self.sizes.push_back((kept.weight, self.encoded.len() - start));
    }

    /// Returns its weight.
    pub fn forget_oldest(&mut self) -> Option<u32> {
        let (weight, length) = self.sizes.pop_front()?;
        self.forgotten += length;
        if self.forgotten >= self.live().len() {
            self.encoded.drain(..std::mem::take(&mut self.forgotten));
            self.encoded.shrink_to(SPARE_BYTES.max(4 * self.encoded.len()));
        }
        Some(weight)
    }

    /// The newest has age zero.
    pub fn at_age(&self, age: usize) -> Option<Reply> {
        let (_, length) = self.sizes.iter().nth_back(age)?;
        let newer = self.sizes.iter().rev().take(age).map(|(_, length)| length).sum::<usize>();
        let end = self.encoded.len() - newer;
        Kept::from_cbor(&self.encoded[end - length..end]).ok().map(|kept| kept.reply)
    }

    fn live(&self) -> &[u8] {
        &self.encoded[self.forgotten..]
    }
}

impl PartialEq for Results {
    fn eq(&self, other: &Self) -> bool {
        self.live() == other.live()
    }
}

impl Eq for Results {}

impl Cbor for Results {
    fn encode(&self, out: &mut Vec<u8>) {
        put_array(self.count(), out);
        out.extend_from_slice(self.live());
    }

    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        let mut results = Self::default();
        Vec::<Kept>::decode(input)?.iter().for_each(|kept| results.push(kept));
        Ok(results)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_are_found_and_stored_as_a_plain_list_would_be() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut results, mut plain) = (Results::default(), Vec::new());
        for weight in 0..2000 {
            if rng.bool() {
                let reply = Reply::Paths(vec!["x".repeat(rng.usize(..1000))]);
                plain.push(Kept { weight, reply });
                results.push(&plain[plain.len() - 1]);
            } else {
                let oldest = (!plain.is_empty()).then(|| plain.remove(0).weight);
                assert_eq!(results.forget_oldest(), oldest);
            }
            let age = rng.usize(..=plain.len());
            assert_eq!(results.at_age(age), plain.iter().nth_back(age).map(|it| it.reply.clone()));
            assert_eq!(results.to_cbor(), plain.to_cbor());
            assert_eq!(Results::from_cbor(&plain.to_cbor()).unwrap(), results);
        }
        while results.forget_oldest().is_some() {}
        assert!(results.encoded.capacity() <= SPARE_BYTES);
    }
}
