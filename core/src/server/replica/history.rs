//! The end of the log, in memory: what is yet to be applied, and what lagging servers may need.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};

use crate::Zxid;
use crate::server::state::entry::Entry;

const ARENA_BYTES: usize = 64 << 10;

/// Counts entries from the start of this process, so it is stable while the front is trimmed.
pub type Position = u64;

#[derive(Default)]
pub struct History {
    /// The zxid before the first entry held. It has been applied.
    base: Zxid,
    first: Position,
    encoded: VecDeque<(Zxid, Bytes)>,
    bytes: usize,
    /// The last entries of `encoded`, decoded.
    unapplied: VecDeque<Entry>,
    arena: BytesMut,
}

impl History {
    /// The history that follows a snapshot.
    pub fn after(base: Zxid) -> Self {
        Self { base, ..Self::default() }
    }

    pub fn last(&self) -> Zxid {
        self.encoded.back().map_or(self.base, |(zxid, _)| *zxid)
    }

    pub fn start(&self) -> Position {
        self.first
    }

    pub fn end(&self) -> Position {
        self.first + self.encoded.len() as u64
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Copies an encoded entry beside those before it, so that it needs no allocation of its own.
    pub fn pack(&mut self, encoded: &[u8]) -> Bytes {
        if self.arena.capacity() < encoded.len() {
            self.arena = BytesMut::with_capacity(ARENA_BYTES.max(encoded.len()));
        }
        self.arena.extend_from_slice(encoded);
        self.arena.split().freeze()
    }

    /// Adds an entry, unless it fails to follow the last. Rule: a log never has a gap.
    #[must_use]
    pub fn push(&mut self, entry: Entry, encoded: Bytes) -> bool {
        let follows = entry.previous == self.last()
            && entry.zxid > entry.previous
            && entry.committed <= entry.previous;
        if follows {
            self.bytes += encoded.len();
            self.encoded.push_back((entry.zxid, encoded));
            self.unapplied.push_back(entry);
        }
        follows
    }

    /// The next entry to apply, if it is no later than `committed`.
    pub fn take_unapplied(&mut self, committed: Zxid) -> Option<Entry> {
        self.unapplied.pop_front_if(|entry| entry.zxid <= committed)
    }

    pub fn unapplied(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.unapplied.iter()
    }

    /// The entries from `position` on, which must still be held.
    pub fn from(&self, position: Position) -> impl Iterator<Item = &(Zxid, Bytes)> {
        assert!((self.first..=self.end()).contains(&position), "entry {position} is not held");
        self.encoded.range((position - self.first) as usize..)
    }

    /// The position of the first entry after `zxid`.
    pub fn position_after(&self, zxid: Zxid) -> Position {
        self.first + self.encoded.partition_point(|(other, _)| *other <= zxid) as u64
    }

    /// The last zxid held that is no later than `zxid`.
    pub fn floor(&self, zxid: Zxid) -> Option<Zxid> {
        match self.position_after(zxid) - self.first {
            0 => (self.base <= zxid).then_some(self.base),
            count => Some(self.encoded[count as usize - 1].0),
        }
    }

    /// The last zxid of each epoch from `applied` on.
    pub fn epoch_ends(&self, applied: Zxid) -> Vec<Zxid> {
        let mut ends = vec![applied];
        for entry in &self.unapplied {
            ends.pop_if(|end| end.epoch() == entry.zxid.epoch());
            ends.push(entry.zxid);
        }
        ends
    }

    /// The last entry that another log shares with this one, if it is still held. One leader
    /// writes each epoch, so two logs with entries of one epoch agree up to the shorter run.
    pub fn last_shared(&self, epoch_ends: &[Zxid]) -> Option<Zxid> {
        epoch_ends
            .iter()
            .rev()
            .find_map(|end| self.floor(*end).filter(|own| own.epoch() == end.epoch()))
    }

    /// Drops the entries after `last`, none of which may have been applied.
    pub fn truncate(&mut self, last: Zxid) {
        while self.unapplied.pop_back_if(|entry| entry.zxid > last).is_some() {
            self.bytes -= self.encoded.pop_back().map_or(0, |(_, encoded)| encoded.len());
        }
    }

    /// Drops applied entries until `max_bytes` are left, but none from `keep_from` on.
    pub fn trim(&mut self, max_bytes: usize, keep_from: Option<Position>) {
        while self.bytes > max_bytes
            && self.encoded.len() > self.unapplied.len()
            && keep_from.is_none_or(|position| self.first < position)
            && let Some((zxid, encoded)) = self.encoded.pop_front()
        {
            self.base = zxid;
            self.first += 1;
            self.bytes -= encoded.len();
        }
    }
}
