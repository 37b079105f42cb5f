//! ZooKeeper's tree, as its files describe it.
//!
//! A snapshot is fuzzy: each node is as it was at some moment while the file was written. The log
//! from the start of that time repairs it, because transactions hold results, so for each field
//! the last one to write it wins. That needs a create to replace a node that is there already, and
//! no step to depend on other nodes; so the tree is a flat map, which need not be a tree until
//! the replay is over.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use zabra_core::{Acl, Zxid, path};

use super::txn::{Step, Txn};

/// The owner of a container.
pub(crate) const CONTAINER: i64 = i64::MIN;
/// The owner of a TTL node is this, with the milliseconds in its low five bytes.
pub(crate) const TTL_MARK: i64 = 0xff << 56;
pub(crate) const TTL_MILLIS: i64 = (1 << 40) - 1;

#[derive(Debug, Default)]
pub(super) struct Node {
    pub data: Option<Bytes>,
    /// `None` if it was set after the snapshot's table was written.
    pub acl: Option<Arc<[Acl]>>,
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub pzxid: Zxid,
    pub ctime: i64,
    pub mtime: i64,
    pub version: i32,
    /// ZooKeeper stores this as `cversion`, and derives the one that clients see.
    pub children_created: i32,
    pub aversion: i32,
    pub owner: i64,
}

impl Node {
    pub fn last_write(&self) -> Zxid {
        self.czxid.max(self.mzxid).max(self.pzxid)
    }
}

#[derive(Debug, Default)]
pub(super) struct Tree {
    pub nodes: HashMap<String, Node>,
    /// Timeouts in milliseconds, by session.
    pub sessions: BTreeMap<i64, i32>,
    owned: HashMap<i64, HashSet<String>>,
    /// Most nodes share a few ACLs.
    acls: HashSet<Arc<[Acl]>>,
}

impl Tree {
    pub fn insert(&mut self, path: String, node: Node) {
        self.remove(&path);
        if node.owner != 0 {
            self.owned.entry(node.owner).or_default().insert(path.clone());
        }
        self.nodes.insert(path, node);
    }

    pub fn apply(&mut self, txn: Txn) {
        let Txn { session, zxid, time, steps, .. } = txn;
        for step in steps {
            match step {
                Step::OpenSession { timeout_ms } => drop(self.sessions.insert(session, timeout_ms)),
                Step::CloseSession { paths } => {
                    self.sessions.remove(&session);
                    paths.iter().for_each(|path| self.delete(path, zxid));
                    let unlisted = self.owned.remove(&session).unwrap_or_default();
                    unlisted.iter().for_each(|path| self.delete(path, zxid));
                }
                Step::Create { path, data, acl, owner, nth } => {
                    if let Some(parent) = self.parent_of(&path)
                        && nth > parent.children_created
                    {
                        (parent.children_created, parent.pzxid) = (nth, zxid);
                    }
                    let node = Node {
                        data: data.map(Bytes::copy_from_slice),
                        acl: Some(self.share(acl)),
                        czxid: zxid,
                        mzxid: zxid,
                        pzxid: zxid,
                        ctime: time,
                        mtime: time,
                        version: 0,
                        children_created: 0,
                        aversion: 0,
                        owner,
                    };
                    self.insert(path.into_owned(), node);
                }
                Step::Delete { path } => self.delete(&path, zxid),
                Step::SetData { path, data, version } => {
                    if let Some(node) = self.nodes.get_mut(&*path) {
                        node.data = data.map(Bytes::copy_from_slice);
                        (node.version, node.mzxid, node.mtime) = (version, zxid, time);
                    }
                }
                Step::SetAcl { path, acl, version } => {
                    let acl = self.share(acl);
                    if let Some(node) = self.nodes.get_mut(&*path) {
                        (node.acl, node.aversion) = (Some(acl), version);
                    }
                }
            }
        }
    }

    /// Whether ZooKeeper would give this tree the digest `expected`. It hashes paths in Java's
    /// default charset, which is ASCII where no locale is set, and does not record which it used.
    pub fn has_digest(&self, expected: u64) -> bool {
        let as_ascii = |path: &str| path.replace(|c: char| !c.is_ascii(), "?");
        self.digest(str::to_owned) == expected || self.digest(as_ascii) == expected
    }

    /// The sum of each node's CRC-32, leaving out those below `/zookeeper`.
    fn digest(&self, encode: impl Fn(&str) -> String) -> u64 {
        let counted = self.nodes.iter().filter(|(path, _)| !path.starts_with("/zookeeper/"));
        let checksums = counted.map(|(path, node)| {
            let mut crc = flate2::Crc::new();
            crc.update(encode(if path == "/" { "" } else { path }).as_bytes());
            crc.update(node.data.as_deref().unwrap_or_default());
            for zxid in [node.czxid, node.mzxid, node.pzxid] {
                crc.update(&zxid.0.to_be_bytes());
            }
            for time in [node.ctime, node.mtime] {
                crc.update(&time.to_be_bytes());
            }
            for count in [node.version, node.children_created, node.aversion] {
                crc.update(&count.to_be_bytes());
            }
            crc.update(&node.owner.to_be_bytes());
            u64::from(crc.sum())
        });
        checksums.fold(0, u64::wrapping_add)
    }

    fn delete(&mut self, path: &str, zxid: Zxid) {
        if let Some(parent) = self.parent_of(path) {
            parent.pzxid = parent.pzxid.max(zxid);
        }
        self.remove(path);
    }

    fn remove(&mut self, path: &str) {
        if let Some(node) = self.nodes.remove(path)
            && let Some(paths) = self.owned.get_mut(&node.owner)
        {
            paths.remove(path);
        }
    }

    fn parent_of(&mut self, path: &str) -> Option<&mut Node> {
        self.nodes.get_mut(path::parent(path)?)
    }

    fn share(&mut self, acl: Vec<Acl>) -> Arc<[Acl]> {
        self.acls.get(&*acl).cloned().unwrap_or_else(|| {
            let shared = Arc::<[Acl]>::from(acl);
            self.acls.insert(shared.clone());
            shared
        })
    }
}
