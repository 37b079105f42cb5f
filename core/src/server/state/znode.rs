//! One node as the tree stores it.

use xxhash_rust::xxh3::xxh3_64;

use super::access::StoredAcl;
use super::value::Value;
use crate::limits::{MAX_FIRST_PATH_BYTES, MAX_VALUE_BYTES};
use crate::protocol::codec::{Cbor, Malformed, cbor_enum, cbor_struct, put_text, take_text};
use crate::{Acl, Node, SessionId, Stat, Version, Zxid};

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
    pub path: Box<str>,
    pub data: Value,
    /// Its key among its siblings.
    pub place: u64,
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub ctime: u64,
    pub mtime: u64,
    pub version: u64,
    extras: Option<Box<Extras>>,
}
cbor_struct!(Znode { path, data, place, czxid, mzxid, ctime, mtime, version, extras });

/// What an open, persistent leaf does without. Most nodes of a large tree are such leaves.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Extras {
    counters: Counters,
    life: Life,
    acl: StoredAcl,
}
cbor_struct!(Extras { counters, life, acl });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counters {
    pub pzxid: Zxid,
    /// Children ever created, which is also the next child's place.
    pub created: u64,
    pub children: u64,
    pub aversion: u64,
}
cbor_struct!(Counters { pzxid, created, children, aversion });

impl Znode {
    /// An empty, open, persistent node.
    pub fn new(path: Box<str>, place: u64, zxid: Zxid, time_ms: u64) -> Self {
        Self {
            path,
            data: Value::Copied(Box::default()),
            place,
            czxid: zxid,
            mzxid: zxid,
            ctime: time_ms,
            mtime: time_ms,
            version: 0,
            extras: None,
        }
    }

    pub fn value(&self) -> &[u8] {
        self.data.get().unwrap_or_default()
    }

    pub fn counters(&self) -> Counters {
        let unused = Counters { pzxid: self.czxid, created: 0, children: 0, aversion: 0 };
        self.extras.as_ref().map_or(unused, |extras| extras.counters)
    }

    pub fn counters_mut(&mut self) -> &mut Counters {
        &mut self.extras_mut().counters
    }

    pub fn life(&self) -> Life {
        self.extras.as_ref().map_or(Life::Persistent, |extras| extras.life)
    }

    pub fn set_life(&mut self, life: Life) {
        if life != self.life() {
            self.extras_mut().life = life;
        }
    }

    pub fn acl(&self) -> &StoredAcl {
        self.extras.as_ref().map_or(&None, |extras| &extras.acl)
    }

    pub fn set_acl(&mut self, acl: StoredAcl) {
        if acl.is_some() || self.acl().is_some() {
            self.extras_mut().acl = acl;
        }
    }

    pub fn owner(&self) -> Option<SessionId> {
        match self.life() {
            Life::Ephemeral(owner) => Some(owner),
            _ => None,
        }
    }

    pub fn stat(&self) -> Stat {
        let Counters { pzxid, created, children, aversion } = self.counters();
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
        Node { data: self.data.to_bytes(), stat: self.stat(), is_null: self.data.get().is_none() }
    }

    /// From when, in Unix milliseconds, the leader should delete it.
    pub fn reap_time(&self) -> Option<u64> {
        let Counters { created, children, .. } = self.counters();
        match self.life() {
            Life::Container if children == 0 && created > 0 => Some(0),
            Life::Ttl { millis } if children == 0 => Some(self.mtime.saturating_add(millis)),
            _ => None,
        }
    }

    /// Its share of the tree's digest: one term for its content and one for its counters, so
    /// that a change to its children need not read its value.
    pub fn content_digest(&self) -> u64 {
        let acl = self.acl().as_ref().map_or(0, |acl| xxh3_64(&acl.to_cbor()));
        let life = match self.life() {
            Life::Persistent => 0,
            Life::Container => 1,
            Life::Ephemeral(SessionId(number)) | Life::Ttl { millis: number } => number,
        };
        mix([
            xxh3_64(self.path.as_bytes()),
            xxh3_64(self.value()),
            acl,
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
        let Counters { pzxid, created, children, aversion } = self.counters();
        mix([self.czxid.0, self.place, pzxid.0, created, children, aversion])
    }

    fn extras_mut(&mut self) -> &mut Extras {
        let counters = self.counters();
        self.extras
            .get_or_insert_with(|| Box::new(Extras { counters, life: Life::Persistent, acl: None }))
    }
}

/// Hashes numbers the same way on every machine and in every release.
pub fn mix(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, |hash: u64, number| {
        (hash ^ number).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    })
}

impl Cbor for Box<str> {
    fn encode(&self, out: &mut Vec<u8>) {
        put_text(self, out);
    }

    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        take_text(input).map(Self::from)
    }
}

/// The first version that holds such a node, and reads its ACL as it is meant.
pub fn version_for(path: &str, value: &[u8], acl: &[Acl]) -> Version {
    let is_large = path.len() > MAX_FIRST_PATH_BYTES || value.len() > MAX_VALUE_BYTES;
    let for_size = if is_large { Version::SECOND } else { Version::FIRST };
    acl.iter().map(Acl::needs).fold(for_size, Version::max)
}
