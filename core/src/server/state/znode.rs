//! One node as the tree stores it.

use std::sync::Arc;

use bytes::Bytes;
use compact_str::CompactString;
use crc32c::{crc32c, crc32c_append};

use super::access::StoredAcl;
use crate::protocol::codec::{Cbor, Malformed, cbor_enum, cbor_struct, put_text, take_text};
use crate::{Acl, Node, SessionId, Stat, Zxid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Persistent,
    Ephemeral(SessionId),
    Container,
    Ttl { millis: u64 },
}
cbor_enum!(Life { 0 => Persistent, 1 => Ephemeral(owner), 2 => Container, 3 => Ttl { millis } });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Znode {
    pub path: CompactString,
    /// `None` is ZooKeeper's null.
    pub data: Option<Bytes>,
    pub acl: StoredAcl,
    pub life: Life,
    /// Its key among its siblings.
    pub place: u64,
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub ctime: u64,
    pub mtime: u64,
    pub version: u64,
    pub rare: Option<Box<Rare>>,
}
cbor_struct!(Znode { path, data, acl, life, place, czxid, mzxid, ctime, mtime, version, rare });

/// The counters that most nodes never use, kept apart to save memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rare {
    pub pzxid: Zxid,
    /// Children ever created, which is also the next child's place.
    pub created: u64,
    pub children: u64,
    pub aversion: u64,
}
cbor_struct!(Rare { pzxid, created, children, aversion });

impl Znode {
    /// An empty, open, persistent node.
    pub fn new(path: CompactString, place: u64, zxid: Zxid, time_ms: u64) -> Self {
        Self {
            path,
            data: Some(Bytes::new()),
            acl: None,
            life: Life::Persistent,
            place,
            czxid: zxid,
            mzxid: zxid,
            ctime: time_ms,
            mtime: time_ms,
            version: 0,
            rare: None,
        }
    }

    pub fn value(&self) -> &[u8] {
        self.data.as_deref().unwrap_or_default()
    }

    pub fn rare(&self) -> Rare {
        let unused = Rare { pzxid: self.czxid, created: 0, children: 0, aversion: 0 };
        self.rare.as_deref().copied().unwrap_or(unused)
    }

    pub fn rare_mut(&mut self) -> &mut Rare {
        let rare = self.rare();
        self.rare.get_or_insert_with(|| Box::new(rare))
    }

    pub fn owner(&self) -> Option<SessionId> {
        match self.life {
            Life::Ephemeral(owner) => Some(owner),
            _ => None,
        }
    }

    pub fn stat(&self) -> Stat {
        let Rare { pzxid, created, children, aversion } = self.rare();
        Stat {
            czxid: self.czxid,
            mzxid: self.mzxid,
            pzxid,
            ctime: self.ctime,
            mtime: self.mtime,
            version: self.version,
            // Every create counts, and so does the delete of each child that is gone.
            cversion: created.saturating_mul(2).saturating_sub(children),
            aversion,
            ephemeral_owner: self.owner(),
            data_length: self.value().len() as u64,
            num_children: children,
        }
    }

    pub fn node(&self) -> Node {
        Node {
            data: self.data.clone().unwrap_or_default(),
            stat: self.stat(),
            is_null: self.data.is_none(),
        }
    }

    /// From when, in Unix milliseconds, the leader should delete it.
    pub fn reap_time(&self) -> Option<u64> {
        let Rare { created, children, .. } = self.rare();
        match self.life {
            Life::Container if children == 0 && created > 0 => Some(0),
            Life::Ttl { millis } if children == 0 => Some(self.mtime.saturating_add(millis)),
            _ => None,
        }
    }

    /// Its share of the tree's digest: one term for its content and one for its counters, so
    /// that a change to its children need not read its value.
    pub fn content_digest(&self) -> u64 {
        let acl = self.acl.as_ref().map_or(0, |acl| crc32c(&acl.to_cbor()));
        let text = crc32c_append(crc32c(self.path.as_bytes()), self.value());
        let life = match self.life {
            Life::Persistent => 0,
            Life::Container => 1,
            Life::Ephemeral(SessionId(number)) | Life::Ttl { millis: number } => number,
        };
        mix([
            text.into(),
            acl.into(),
            life,
            self.place,
            self.czxid.0,
            self.mzxid.0,
            self.ctime,
            self.mtime,
            self.version,
        ])
    }

    pub fn counters_digest(&self) -> u64 {
        let Rare { pzxid, created, children, aversion } = self.rare();
        mix([self.czxid.0, self.place, pzxid.0, created, children, aversion])
    }
}

/// Hashes numbers the same way on every machine and in every release.
pub fn mix(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, |hash: u64, number| {
        (hash ^ number).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    })
}

impl Cbor for CompactString {
    fn encode(&self, out: &mut Vec<u8>) {
        put_text(self, out);
    }

    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        take_text(input).map(Self::new)
    }
}

impl Cbor for Arc<Vec<Acl>> {
    fn encode(&self, out: &mut Vec<u8>) {
        Vec::encode(self, out);
    }

    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        Vec::decode(input).map(Arc::new)
    }
}
