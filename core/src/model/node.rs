//! What reads and creates return.

use bytes::Bytes;
use serde::Serialize;

use super::ids::{SessionId, Zxid};

/// A node's metadata, as in ZooKeeper but with 64-bit counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stat {
    /// The write that created the node.
    pub czxid: Zxid,
    /// The write that last set its value.
    pub mzxid: Zxid,
    /// The write that last created or deleted a child.
    pub pzxid: Zxid,
    /// When it was created, in Unix milliseconds by the leader's clock.
    pub ctime: u64,
    /// When its value was last set, in Unix milliseconds by the leader's clock.
    pub mtime: u64,
    /// How often its value has been set.
    pub version: u64,
    /// How often a child has been created or deleted.
    pub cversion: u64,
    /// How often its ACL has been set.
    pub aversion: u64,
    /// The session whose end deletes it, if it is ephemeral.
    pub ephemeral_owner: Option<SessionId>,
    /// The length of its value in bytes.
    pub data_length: u64,
    /// How many children it has.
    pub num_children: u64,
}

/// A node's value and metadata at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// The value.
    pub data: Bytes,
    /// The metadata.
    pub stat: Stat,
    /// Whether a ZooKeeper client stored null, which reads as an empty value here.
    pub is_null: bool,
}

/// A node that was just created.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Created {
    /// Its path, with the suffix if it is sequential.
    pub path: String,
    /// Its place among its siblings: how many children their parent had ever had before.
    pub place: u64,
    /// Its metadata.
    pub stat: Stat,
}

/// One entry of a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Child {
    /// The last part of its path.
    pub name: String,
    /// Its place in creation order, which is also the suffix of a sequential node.
    pub place: u64,
    /// Its content, if the listing asked for that and the caller may read it.
    pub node: Option<Node>,
}

/// A run of a node's children, all read at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// The children, in the direction asked for.
    pub children: Vec<Child>,
    /// Whether further children follow. Continue from the last one's place.
    pub has_more: bool,
    /// The parent's metadata.
    pub parent: Stat,
}
