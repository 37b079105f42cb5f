//! One node as the tree stores it.

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::access::StoredAcl;
pub use super::record::Stamps;
use super::record::{MAX_RECORD_PATH_BYTES, Parts, Record};
use crate::limits::{MAX_FIRST_PATH_BYTES, MAX_VALUE_BYTES};
use crate::model::quota::QUOTA_ROOT;
use crate::protocol::codec::{
    Cbor, Fields, Malformed, cbor_enum, cbor_struct, put_array, put_bytes_or_null, put_text,
    take_bytes_or_null, take_text,
};
use crate::{Acl, Node, Quota, SessionId, Stat, Version, Zxid};

/// Up to this size, copying a value for a reader costs about as much as sharing it.
const MAX_COPIED_BYTES: usize = 256;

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
    record: Record,
    extras: Option<Box<Extras>>,
}

/// What an open, persistent leaf with a small value does without. Most nodes of a large tree are
/// such leaves.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Extras {
    traits: Traits,
    /// A large value, in place of the record's.
    shared: Option<Box<Bytes>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Traits {
    counters: Counters,
    life: Life,
    acl: StoredAcl,
}
cbor_struct!(Traits { counters, life, acl });

impl Traits {
    fn usual(czxid: Zxid) -> Self {
        Self { counters: Counters::unused(czxid), life: Life::Persistent, acl: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counters {
    pub pzxid: Zxid,
    /// Children ever created, which is also the next child's place.
    pub created: u64,
    pub children: u64,
    pub aversion: u64,
}
cbor_struct!(Counters { pzxid, created, children, aversion });

impl Counters {
    fn unused(czxid: Zxid) -> Self {
        Self { pzxid: czxid, created: 0, children: 0, aversion: 0 }
    }
}

impl Znode {
    /// An open, persistent node. `None` is ZooKeeper's null.
    pub fn new(path: &str, data: Option<Bytes>, stamps: Stamps) -> Self {
        let (record, shared) = pack(path.as_bytes(), data, stamps);
        let mut node = Self { record, extras: None };
        node.share(shared);
        node
    }

    pub fn path(&self) -> &str {
        str::from_utf8(self.path_bytes()).expect("a path was text when it was stored")
    }

    /// Quicker than [`path`](Self::path).
    #[inline]
    pub fn path_bytes(&self) -> &[u8] {
        self.record.strings().0
    }

    /// The subtree that it describes, if it is a quota's node called `name`.
    #[inline]
    pub fn quota_subtree(&self, name: &str) -> Option<&str> {
        let may_be_one = self.path_bytes().starts_with(QUOTA_ROOT.as_bytes());
        may_be_one.then(|| Quota::subtree_of(self.path(), name))?
    }

    /// Null reads as empty.
    #[inline]
    pub fn value(&self) -> &[u8] {
        self.shared()
            .map(|shared| &shared[..])
            .or_else(|| self.record.strings().1)
            .unwrap_or_default()
    }

    #[inline]
    pub fn stamps(&self) -> Stamps {
        self.record.stamps()
    }

    /// Replaces its value, and makes its stamps from the old ones, whose `place` and `czxid` must
    /// stay. Returns what that adds to its digest.
    pub fn set(&mut self, data: Option<Bytes>, restamp: impl FnOnce(Stamps) -> Stamps) -> u64 {
        let Parts { path, data: old_data, stamps: old_stamps } = self.parts();
        let (identity, stamps) = (self.identity_digests(), restamp(old_stamps));
        let growth = content_digest(identity, data.as_deref(), stamps)
            .wrapping_sub(content_digest(identity, old_data, old_stamps));
        let (record, shared) = pack(path, data, stamps);
        self.record = record;
        self.share(shared);
        growth
    }

    #[inline]
    pub fn counters(&self) -> Counters {
        self.extras
            .as_ref()
            .map_or_else(|| Counters::unused(self.stamps().czxid), |it| it.traits.counters)
    }

    pub fn counters_mut(&mut self) -> &mut Counters {
        &mut self.extras_mut().traits.counters
    }

    pub fn life(&self) -> Life {
        self.extras.as_ref().map_or(Life::Persistent, |extras| extras.traits.life)
    }

    pub fn set_life(&mut self, life: Life) {
        if life != self.life() {
            self.extras_mut().traits.life = life;
        }
    }

    pub fn acl(&self) -> &StoredAcl {
        self.extras.as_ref().map_or(&None, |extras| &extras.traits.acl)
    }

    pub fn set_acl(&mut self, acl: StoredAcl) {
        if acl.is_some() || self.acl().is_some() {
            self.extras_mut().traits.acl = acl;
        }
    }

    pub fn owner(&self) -> Option<SessionId> {
        match self.life() {
            Life::Ephemeral(owner) => Some(owner),
            _ => None,
        }
    }

    pub fn stat(&self) -> Stat {
        self.stat_of(self.parts())
    }

    pub fn node(&self) -> Node {
        let parts = self.parts();
        let copy = || Bytes::copy_from_slice(parts.data.unwrap_or_default());
        let data = self.shared().map_or_else(copy, Bytes::clone);
        Node { data, stat: self.stat_of(parts), is_null: parts.data.is_none() }
    }

    /// From when, in Unix milliseconds, the leader should delete it.
    pub fn reap_time(&self) -> Option<u64> {
        let Traits { counters: Counters { created, children, .. }, life, .. } =
            self.extras.as_ref()?.traits;
        match life {
            Life::Container if children == 0 && created > 0 => Some(0),
            Life::Ttl { millis } if children == 0 => {
                Some(self.stamps().mtime.saturating_add(millis))
            }
            _ => None,
        }
    }

    /// Its share of the tree's digest: one term for its content and one for its counters, so
    /// that a change to its children need not read its value.
    pub fn digest(&self) -> u64 {
        let Parts { data, stamps, .. } = self.parts();
        content_digest(self.identity_digests(), data, stamps)
            .wrapping_add(counters_digest(stamps, self.counters()))
    }

    /// Returns what the change adds to its digest.
    pub fn count(&mut self, change: impl FnOnce(&mut Counters)) -> u64 {
        let (stamps, counters) = (self.stamps(), self.counters_mut());
        let before = counters_digest(stamps, *counters);
        change(counters);
        counters_digest(stamps, *counters).wrapping_sub(before)
    }

    #[inline]
    fn shared(&self) -> Option<&Bytes> {
        self.extras.as_ref()?.shared.as_deref()
    }

    fn share(&mut self, shared: Option<Box<Bytes>>) {
        if shared.is_some() || self.shared().is_some() {
            self.extras_mut().shared = shared;
            let usual = Extras { traits: Traits::usual(self.stamps().czxid), shared: None };
            self.extras.take_if(|extras| **extras == usual);
        }
    }

    #[inline]
    fn parts(&self) -> Parts<'_> {
        let (path, data) = self.record.strings();
        let data = self.shared().map(|shared| &shared[..]).or(data);
        Parts { path, data, stamps: self.stamps() }
    }

    #[inline]
    fn stat_of(&self, Parts { data, stamps, .. }: Parts<'_>) -> Stat {
        let Stamps { czxid, mzxid, ctime, mtime, version, .. } = stamps;
        let Counters { pzxid, created, children, aversion } = self.counters();
        Stat {
            czxid,
            mzxid,
            pzxid,
            ctime,
            mtime,
            version,
            // Every create counts, and so does the delete of each child that is gone.
            cversion: created.saturating_mul(2).saturating_sub(children),
            aversion,
            ephemeral_owner: self.owner(),
            data_length: data.unwrap_or_default().len() as u64,
            num_children: children,
        }
    }

    /// Of its path, ACL and life.
    fn identity_digests(&self) -> [u64; 3] {
        let acl = self.acl().as_ref().map_or(0, |acl| xxh3_64(&acl.to_cbor()));
        let life = match self.life() {
            Life::Persistent => 0,
            Life::Container => 1,
            Life::Ephemeral(SessionId(number)) | Life::Ttl { millis: number } => number,
        };
        [xxh3_64(self.path_bytes()), acl, life]
    }

    fn extras_mut(&mut self) -> &mut Extras {
        let usual = || Traits::usual(self.record.stamps().czxid);
        self.extras.get_or_insert_with(|| Box::new(Extras { traits: usual(), shared: None }))
    }
}

fn pack(path: &[u8], mut data: Option<Bytes>, stamps: Stamps) -> (Record, Option<Box<Bytes>>) {
    let shared = data.take_if(|data| data.len() > MAX_COPIED_BYTES).map(Box::new);
    (Record::pack(Parts { path, data: data.as_deref(), stamps }), shared)
}

fn content_digest([path, acl, life]: [u64; 3], data: Option<&[u8]>, stamps: Stamps) -> u64 {
    let Stamps { place, czxid, mzxid, ctime, mtime, version } = stamps;
    let value = xxh3_64(data.unwrap_or_default());
    mix([path, value, acl, life, place, czxid.0, mzxid.0, ctime, mtime, version])
}

fn counters_digest(Stamps { czxid, place, .. }: Stamps, counters: Counters) -> u64 {
    let Counters { pzxid, created, children, aversion } = counters;
    mix([czxid.0, place, pzxid.0, created, children, aversion])
}

/// Hashes numbers the same way on every machine and in every release.
pub fn mix(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, |hash: u64, number| {
        (hash ^ number).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    })
}

impl Cbor for Znode {
    fn encode(&self, out: &mut Vec<u8>) {
        let Parts { data, stamps, .. } = self.parts();
        let Stamps { place, czxid, mzxid, ctime, mtime, version } = stamps;
        put_array(9, out);
        put_text(self.path(), out);
        put_bytes_or_null(data, out);
        [place, czxid.0, mzxid.0, ctime, mtime, version].iter().for_each(|it| it.encode(out));
        // A large value alone is no reason to store any traits.
        match self.extras.as_ref().filter(|extras| extras.traits != Traits::usual(czxid)) {
            Some(extras) => extras.traits.encode(out),
            None => None::<Traits>.encode(out),
        }
    }

    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        let mut fields = Fields::begin(input)?;
        let path = fields.next_by(input, take_text)?;
        if path.len() > MAX_RECORD_PATH_BYTES {
            return Err(Malformed("a shorter path"));
        }
        let data = fields.next_by(input, take_bytes_or_null)?;
        let stamps = Stamps {
            place: fields.next(input)?,
            czxid: fields.next(input)?,
            mzxid: fields.next(input)?,
            ctime: fields.next(input)?,
            mtime: fields.next(input)?,
            version: fields.next(input)?,
        };
        // A small value goes straight from the input into the record.
        let mut node = if data.is_some_and(|data| data.len() > MAX_COPIED_BYTES) {
            Self::new(path, data.map(Bytes::copy_from_slice), stamps)
        } else {
            Self {
                record: Record::pack(Parts { path: path.as_bytes(), data, stamps }),
                extras: None,
            }
        };
        if let Some(traits) = fields.next(input)? {
            node.extras_mut().traits = traits;
        }
        fields.end(input).map(|()| node)
    }
}

/// The first version that holds such a node, and reads its ACL as it is meant.
pub fn version_for(path: &str, value: &[u8], acl: &[Acl]) -> Version {
    let is_large = path.len() > MAX_FIRST_PATH_BYTES || value.len() > MAX_VALUE_BYTES;
    let for_size = if is_large { Version::SECOND } else { Version::FIRST };
    acl.iter().map(Acl::needs).fold(for_size, Version::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_of_any_size_or_null_replaces_any_other_and_leaves_no_trace() {
        let sizes = [0, 1, MAX_COPIED_BYTES, MAX_COPIED_BYTES + 1];
        let values = sizes.map(|size| Some(Bytes::from(vec![7; size]))).into_iter().chain([None]);
        let first = Stamps::new(3, Zxid(4), 5);
        let later = Stamps { mzxid: Zxid(6), mtime: 7, version: 1, ..first };
        for (old, new) in values.clone().flat_map(|a| values.clone().map(move |b| (a.clone(), b))) {
            let (mut node, fresh) =
                (Znode::new("/a", old, first), Znode::new("/a", new.clone(), later));
            assert_eq!(
                node.digest().wrapping_add(node.set(new.clone(), |_| later)),
                fresh.digest()
            );
            assert_eq!(node, fresh);
            assert_eq!(Znode::from_cbor(&node.to_cbor()), Ok(fresh));
            let Node { data, is_null, .. } = node.node();
            assert_eq!((!is_null).then_some(data), new);
        }
    }
}
