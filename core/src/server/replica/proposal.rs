//! Entries on their way from a leader to a learner.

use bytes::Bytes;

use crate::protocol::codec::{Cbor, Malformed};
use crate::server::state::entry::Entry;

/// These size the list of entries, so that it seldom has to move.
const USUAL_ENTRY_BYTES: usize = 160;
const MAX_RESERVED: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    /// Back to back.
    encoded: Bytes,
    decoded: Option<Vec<(Entry, Bytes)>>,
}

impl Proposal {
    pub fn new(encoded: impl Into<Bytes>) -> Self {
        Self { encoded: encoded.into(), decoded: None }
    }

    pub fn encoded(&self) -> &[u8] {
        &self.encoded
    }

    /// Does the work of [`into_entries`](Self::into_entries) on the thread that received it.
    pub fn decode_ahead(&mut self) {
        self.decoded = self.entries().ok();
    }

    /// Each entry, with its bytes for the log.
    pub fn into_entries(mut self) -> Result<Vec<(Entry, Bytes)>, Malformed> {
        self.decoded.take().map_or_else(|| self.entries(), Ok)
    }

    fn entries(&self) -> Result<Vec<(Entry, Bytes)>, Malformed> {
        let mut rest = &self.encoded[..];
        let mut entries = Vec::with_capacity((rest.len() / USUAL_ENTRY_BYTES).min(MAX_RESERVED));
        while !rest.is_empty() {
            let start = rest;
            let entry = Entry::decode(&mut rest)?;
            entries.push((entry, self.encoded.slice_ref(&start[..start.len() - rest.len()])));
        }
        Ok(entries)
    }
}

impl Cbor for Proposal {
    fn encode(&self, out: &mut Vec<u8>) {
        self.encoded.encode(out);
    }

    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        Bytes::decode(input).map(Self::new)
    }
}
