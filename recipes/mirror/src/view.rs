//! The immutable values that readers get.

use std::fmt;

use zabra_core::{Bytes, Node, SessionId, Zxid};

use crate::nodes::Nodes;

/// A mirrored node: its value, and the part of its metadata that a mirror keeps current.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The write that created the node. Sorting by it gives creation order.
    pub czxid: Zxid,
    /// The write that last set its value.
    pub mzxid: Zxid,
    /// When it was created, in Unix milliseconds by the leader's clock.
    pub ctime: u64,
    /// When its value was last set, in Unix milliseconds by the leader's clock.
    pub mtime: u64,
    /// How often its value has been set.
    pub version: u64,
    /// The session whose end deletes it, if it is ephemeral.
    pub ephemeral_owner: Option<SessionId>,
    /// The value.
    pub data: Bytes,
}

impl From<Node> for Entry {
    fn from(Node { data, stat, .. }: Node) -> Self {
        Self {
            czxid: stat.czxid,
            mzxid: stat.mzxid,
            ctime: stat.ctime,
            mtime: stat.mtime,
            version: stat.version,
            ephemeral_owner: stat.ephemeral_owner,
            data,
        }
    }
}

/// The mirrored nodes at one moment. It never changes, and clones are cheap.
///
/// Paths are whole paths, as the client knows them. The default view is empty.
#[derive(Clone, Default)]
pub struct View {
    pub(crate) nodes: Nodes,
    pub(crate) is_stale: bool,
}

impl View {
    /// The node at `path`, in O(log n).
    pub fn get(&self, path: &str) -> Option<&Entry> {
        self.nodes.get(path)
    }

    /// The names and contents of the children of `path`, in byte order of their names.
    pub fn children<'a>(
        &'a self,
        path: &str,
    ) -> impl Iterator<Item = (&'a str, &'a Entry)> + use<'a> {
        self.nodes.children(path)
    }

    /// Every node with its path, in byte order, so a parent comes before its children.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.nodes.iter()
    }

    /// How many nodes there are, counting the mirrored path itself.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether the mirrored path does not exist.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the mirror had lost touch with the ensemble, or not yet caught up again, when
    /// this view was taken. A silent server is noticed within about half the session timeout.
    pub fn is_stale(&self) -> bool {
        self.is_stale
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_stale { "stale " } else { "" })?;
        f.debug_map().entries(self.iter()).finish()
    }
}
